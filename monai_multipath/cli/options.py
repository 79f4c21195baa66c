"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Data = Annotated[list[Path], Argument(help="Folders of labelled images.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
Models = Annotated[list[Path], Option("--model", help="A run's folder, nuclei or colonies. Repeat it for an ensemble.")]
Labels = Annotated[Literal["instances", "binary", "classes"] | None, Option(help="What the masks' values mean.")]
Masks = Annotated[Literal["silver", "gold"] | None, Option(help="Which Cell Tracking Challenge masks to use.")]
Groups = Annotated[
    str | None, Option(help="Keep related images together: a regular expression or a CSV of image and group.")
]
Counting = Annotated[
    Literal["separate", "components"] | None, Option(help="Separate touching objects, or count as the paper does.")
]
Recipe = Annotated[Literal["default", "paper"] | None, Option(help="Our training recipe or the paper's.")]
Size = Annotated[Literal["small", "paper"] | None, Option(help="The networks' size.")]
Seed = Annotated[int | None, Option(help="Of every random choice; 0 by default.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1; by default a CUDA GPU if there is one.")]
Precision = Annotated[Literal["auto", "float32", "bfloat16"] | None, Option(help="The network's number format.")]
Flips = Annotated[bool, Option("--flips", help="Average over mirror images: four times the work in 2D.")]
Tile = Annotated[int | None, Option(help="The side of a prediction tile, in pixels.")]
Channel = Annotated[int | None, Option(help="Use only this channel, counted from 1.")]
Diameter = Annotated[float | None, Option(help="The objects' usual width in pixels, if unlike the model's.")]
Rois = Annotated[bool, Option("--rois", help="Also write ImageJ ROIs.")]
Geojson = Annotated[bool, Option("--geojson", help="Also write QuPath GeoJSON.")]


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments without those left unset, so that the bundle's defaults apply."""
    return {name: value for name, value in arguments.items() if value is not None}
