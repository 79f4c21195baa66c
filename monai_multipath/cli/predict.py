from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Channel, Counting, Device, Diameter, Flips, Geojson, Models, Out, Precision, Rois, Tile, given
from .start_up import heavy_imports


def predict(
    images: Annotated[list[Path], Argument(help="Images and folders of images.")],
    model: Models,
    out: Out,
    diameter: Diameter = None,
    pixel_size: Annotated[float | None, Option(help="In micrometres, if the files do not say.")] = None,
    channel: Channel = None,
    rois: Rois = False,
    geojson: Geojson = False,
    flips: Flips = False,
    counting: Counting = None,
    tile: Tile = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Find, count and measure the objects in images."""
    arguments = given(locals())
    with heavy_imports():
        from .. import api

    api.predict(**arguments)
