"""The settings of prediction and evaluation."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from ..core.running_config import Options
from ..core.settings import Counting, LabelKind, Positive
from ..data.layouts import MaskQuality
from ..inference.precision import Precision
from ..plates.concentration import COUNTABLE


class ModelOptions(Options):
    PATHS = ("dataset_dir", "output_dir", "model", "plates")

    dataset_dir: list[Path] | None = None
    output_dir: Path | None = None
    model: list[Path] | None = None
    flips: bool = False
    tile: Annotated[int, Field(ge=32)] | None = None
    counting: Counting | None = None
    channel: PositiveInt | None = None
    diameter: Positive | None = None
    pixel_size: Positive | None = None
    dish_mm: Positive = 90
    device: str | None = None
    precision: Precision = "auto"


class PredictOptions(ModelOptions):
    rois: bool = False
    geojson: bool = False
    plates: Path | None = None
    countable: tuple[PositiveInt, PositiveInt] = COUNTABLE

    @model_validator(mode="after")
    def _rising_range(self) -> Self:
        if self.countable[0] > self.countable[1]:
            raise ValueError("countable is the lowest count, then the highest")
        return self


class EvaluateOptions(ModelOptions):
    labels: LabelKind | None = None
    masks: MaskQuality = "silver"
    only: list[str] = Field(default=[])
