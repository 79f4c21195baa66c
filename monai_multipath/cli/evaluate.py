from typing import Annotated

from typer import Option

from .options import (
    Channel,
    Counting,
    Data,
    Device,
    Diameter,
    Flips,
    Labels,
    Masks,
    Models,
    Out,
    Precision,
    Tile,
    given,
)
from .start_up import heavy_imports


def evaluate(
    data: Data,
    model: Models,
    out: Out,
    labels: Labels = None,
    masks: Masks = None,
    only: Annotated[list[str] | None, Option(help="Score this image alone; may be repeated.")] = None,
    diameter: Diameter = None,
    channel: Channel = None,
    flips: Flips = False,
    counting: Counting = None,
    tile: Tile = None,
    device: Device = None,
    precision: Precision = None,
) -> None:
    """Score a model on labelled images."""
    arguments = given(locals())
    with heavy_imports():
        from .. import api

    api.evaluate(**arguments)
