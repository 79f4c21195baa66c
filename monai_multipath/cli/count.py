from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Counting, Device, Flips, Geojson, Out, Precision, Rois, given
from .start_up import heavy_imports


def count(
    photos: Annotated[list[Path], Argument(help="Photos of one plate each, and folders of them.")],
    out: Out,
    plates: Annotated[Path | None, Option(help="A CSV of image, sample, dilution and volume, for CFU/mL.")] = None,
    model: Annotated[list[Path] | None, Option(help="A run's folder, in place of the shipped model.")] = None,
    dish_mm: Annotated[float | None, Option(help="The dish's outer diameter; 90 by default.")] = None,
    countable: Annotated[tuple[int, int] | None, Option(help="The countable range; 10 300 by default.")] = None,
    rois: Rois = False,
    geojson: Geojson = False,
    flips: Flips = False,
    counting: Counting = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Count the colonies on plate photos."""
    arguments = given(locals())
    with heavy_imports():
        from .. import api

    api.count(**arguments)
