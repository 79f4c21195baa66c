"""The settings of a comparison."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ..api.catalogue import PAPER_ROWS, Recipe, Size
from ..core.running_config import Options
from ..core.settings import LabelKind, Positive
from ..data.layouts import MaskQuality
from ..inference.precision import Precision


class StudyOptions(Options):
    data: list[Path]
    networks: list[str] = Field(default=list(PAPER_ROWS), min_length=1)
    minutes: Positive | None = None
    epochs: PositiveInt | None = None
    folds: Annotated[int, Field(ge=2)] = 5
    size: Size = "small"
    protocol: Literal["held-out", "paper"] = "held-out"
    labels: LabelKind | None = None
    masks: MaskQuality = "silver"
    groups: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: str | None = None
    precision: Precision = "auto"

    @property
    def recipe(self) -> Recipe:
        return "paper" if self.protocol == "paper" else "default"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.epochs and self.minutes:
            raise ValueError("give epochs or minutes, not both")
        if len(set(self.networks)) < len(self.networks):
            raise ValueError("a network is named twice")
        return self
