"""The settings of a training run. ``None`` means that the run chooses from the data."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ..core.running_config import Options
from ..core.settings import Counting, LabelKind, NormalisationMethod, Positive, Scale, Share, Side
from ..data.layouts import MaskQuality
from ..inference.precision import Precision


class TrainOptions(Options):
    PATHS = ("dataset_dir", "output_dir", "from_model")

    dataset_dir: list[Path] | None = None
    output_dir: Path | None = None
    from_model: Path | None = None
    resume: bool = False
    epochs: PositiveInt | None = None
    minutes: Positive | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    labels: LabelKind | None = None
    masks: MaskQuality = "silver"
    groups: str | None = None
    exclude: list[str] = Field(default=[])
    validation_images: list[str] = Field(default=[])
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.15

    counting: Counting | None = None
    channels: PositiveInt | None = None
    normalisation: NormalisationMethod | None = None
    scale: Scale | None = None
    resize: Side | None = None
    dish_pixels: Annotated[int, Field(ge=128, le=4096)] | None = None
    crop: list[Side] | None = None
    batch_size: PositiveInt | None = None
    steps_per_epoch: PositiveInt | None = None
    val_interval: PositiveInt | None = None
    learning_rate: Positive | None = None
    augment: Annotated[float, Field(ge=0, le=3)] = 1
    simulated_share: Share | None = None
    tune: bool = True

    device: str | None = None
    precision: Precision = "auto"
    workers: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs and self.minutes:
            raise ValueError("give epochs or minutes, not both")
        if self.resume and self.output_dir is None:
            raise ValueError("resume needs the run's output_dir")
        return self
