"""``configs/settings.json``: all that is needed, beside the weights, to predict with a trained model."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from .errors import UserError, describe_invalid
from .files import write_json

FORMAT_VERSION = 2
# Version 1 differs only in lacking `thresholds.usual_size`, whose default keeps its predictions.
READABLE_VERSIONS = (1, FORMAT_VERSION)
SETTINGS_FILE = Path("configs", "settings.json")
WEIGHTS_FILE = Path("models", "model.pt")

LabelKind = Literal["instances", "binary", "classes"]
Counting = Literal["separate", "components"]
NormalisationMethod = Literal["percentile", "zscore", "plate"]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Scale = Annotated[float, Field(ge=0.01, le=8)]
Side = Annotated[int, Field(ge=1, le=4096)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NetworkSpec(Strict):
    """A class from ``monai_multipath.networks`` or ``monai.networks.nets``, and its arguments."""

    name: str
    args: dict[str, JsonValue]

    @field_validator("args")
    @classmethod
    def _only_words(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        # A fine-tuned bundle's configs repeat these, and there `$`, `@`, `%` or `_target_` would be code.
        if re.search(r'[$@%\\]|"_', json.dumps(args)):
            raise ValueError("a network's arguments are numbers, plain words and lists of them")
        return args


class Normalisation(Strict):
    method: NormalisationMethod = "percentile"
    noise_floor: Annotated[float, Field(ge=0)] = 0
    """An image's range counts as at least this many times its noise, so blank images stay flat."""


class Thresholds(Strict):
    foreground: Share = 0.5
    prominence: Share = 0.15
    """Two peaks of the depth map are two objects if the map dips this far below the lower between them."""
    usual_size: Annotated[int, Field(ge=1)] | None = None
    """In pixels. The map of a larger object is bumpier, so it needs a deeper dip and takes in its fragments."""
    min_size: Annotated[int, Field(ge=0)] = 0
    """In pixels at the working scale."""
    confidence: Share = 0


class Settings(Strict):
    format_version: Literal[2] = 2
    network: NetworkSpec
    spatial_dims: Literal[2, 3]
    channels: Annotated[int, Field(ge=1, le=256)]
    labels: LabelKind
    class_values: list[Annotated[int, Field(ge=1)]] = Field(default=[1], min_length=1)
    """The value that each foreground class has in the label files."""
    counting: Counting
    normalisation: Normalisation
    scale: Scale = 1
    spacing: list[Positive] | None = None
    """Volumes are resampled to this spacing before ``scale`` applies."""
    resize: Side | None = None
    """Every side is resized to this length, as in the paper. It overrules ``scale`` and ``spacing``."""
    dish_pixels: Side | None = None
    """For plates: the dish is found and scaled to this diameter."""
    object_diameter: Positive | None = None
    """Of the typical training object, in pixels at the working scale."""
    crop: list[Side]
    size_multiple: Annotated[int, Field(ge=1, le=256)] = 1
    thresholds: Thresholds = Thresholds()

    @property
    def classes(self) -> int:
        """Background included."""
        return len(self.class_values) + 1

    @property
    def out_channels(self) -> int:
        return self.classes + (self.counting == "separate")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.crop) != self.spatial_dims or len(self.spacing or self.crop) != self.spatial_dims:
            raise ValueError(f"crop and spacing need {self.spatial_dims} values each")
        needed = {"spatial_dims": self.spatial_dims, "in_channels": self.channels, "out_channels": self.out_channels}
        for name, value in needed.items():
            if self.network.args.get(name) != value:
                raise ValueError(f"the network's {name} must be {value}")
        return self

    def save(self, folder: Path) -> None:
        write_json(folder / SETTINGS_FILE, self.model_dump())

    @classmethod
    def load(cls, folder: Path) -> "Settings":
        path = folder / SETTINGS_FILE
        if not path.is_file():
            raise UserError(f"{folder} is not a trained model: it has no {SETTINGS_FILE.as_posix()}.")
        try:
            content = json.loads(path.read_bytes())
            version = content["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is not a JSON object that states its format_version.") from error
        if version not in READABLE_VERSIONS:
            raise UserError(
                f"{path} has format version {version!r} and this release reads up to {FORMAT_VERSION}; "
                "upgrade monai-multipath."
            )
        try:
            return cls.model_validate(content | {"format_version": FORMAT_VERSION})
        except ValidationError as error:
            raise UserError(f"{path} is not valid: {describe_invalid(error)}.") from error
