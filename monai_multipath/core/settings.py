"""``configs/settings.json``: all that is needed, beside the weights, to predict with a trained model."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from ..migrations.models import upgraded_settings
from ..utils.errors import UserError, describe_invalid
from ..utils.files import write_json
from .options import Counting, LabelKind, NormalisationMethod, Positive, Scale, Share, Side

FORMAT_VERSION = 4
READABLE_VERSIONS = (1, 2, 3, FORMAT_VERSION)
SETTINGS_FILE = Path("configs", "settings.json")
WEIGHTS_FILE = Path("models", "model.pt")
RECORD_FILE = Path("training.json")

# MONAI's transforms that a model may carry: they change values alone, by arguments that are plain numbers.
INTENSITY_TRANSFORMS = (
    "AdjustContrastd", "ClipIntensityPercentilesd", "GaussianSharpend", "GaussianSmoothd", "HistogramNormalized",
    "MedianSmoothd", "NormalizeIntensityd", "SavitzkyGolaySmoothd", "ScaleIntensityd", "ScaleIntensityFixedMeand",
    "ScaleIntensityRanged", "ScaleIntensityRangePercentilesd", "ShiftIntensityd", "StdShiftIntensityd",
    "ThresholdIntensityd",
)  # fmt: skip
PREPROCESSING = {
    "channels", "blend_channels", "colour", "normalisation", "transforms_before", "transforms_after",
    "scale", "spacing", "resize", "dish_pixels", "finds_scale",
}  # fmt: skip
"""The settings that decide the network's input."""
INFERERS = ("SimpleInferer", "SlidingWindowInferer")


class Strict(BaseModel):
    """A frozen record that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Component(Strict):
    """A network, transform or inferer by the name of its class, with plain arguments.

    Attributes:
        name: of the class.
        args: its keyword arguments, as JSON values.
    """

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][\w.]*$")]
    args: dict[str, JsonValue] = {}

    @field_validator("args")
    @classmethod
    def _only_words(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        # A fine-tuned bundle's configs repeat these, and there `$`, `@`, `%` or `_target_` would be code.
        if re.search(r'[$@%\\]|"_', json.dumps(args)):
            raise ValueError("arguments are numbers, plain words and lists of them")
        return args


class Normalisation(Strict):
    """How an image's values are brought to the network's range."""

    method: NormalisationMethod = "percentile"
    noise_floor: Annotated[float, Field(ge=0)] = 0
    """An image's range counts as at least this many times its noise, so blank images stay flat."""
    window: tuple[float, float] | None = None
    """For ``window`` and ``ct``: values are clipped to this range."""
    offset: float = 0
    unit: Positive = 1
    """For ``window`` and ``ct``: what is subtracted from the clipped values, and what they are then divided by."""

    @property
    def is_fixed(self) -> bool:
        """Whether every image is treated alike, whatever its own brightness."""
        return self.method in ("window", "ct", "none")

    @property
    def dtype(self) -> str:
        """The number type of the network's input. Half precision halves a mosaic's memory, but not for raw values."""
        return "float32" if self.method == "none" else "float16"


class Thresholds(Strict):
    """What turns the network's maps into objects."""

    foreground: Share = 0.5
    prominence: Share = 0.15
    """Two peaks of the depth map are two objects if the map dips this far below the lower between them."""
    usual_size: Annotated[int, Field(ge=1)] | None = None
    """In pixels. The map of a larger object is bumpier, so it needs a deeper dip and takes in its fragments."""
    min_size: Annotated[int, Field(ge=0)] = 0
    """In pixels at the working scale."""
    confidence: Share = 0


class StoredClassifier(Strict):
    """The weights of the false-positive classifier in ``apps/colonies/classifier``."""

    weights: Annotated[str, Field(max_length=100_000, repr=False)]
    """Little-endian ``float32`` in Base64."""
    below: Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=5, max_length=5)]
    above: Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=5, max_length=5)]
    """What each source of doubt adds to the count's range on either side."""


class Settings(Strict):
    """A model's settings. With its weights they fix its predictions, preprocessing included."""

    model_config = ConfigDict(serialize_by_alias=True)

    format_version: Literal[4] = 4
    network: Component
    """A class of ``monai_multipath.networks`` or ``monai.networks.nets`` by its name, or any other by its path."""
    spatial_dims: Literal[2, 3]
    channels: Annotated[int, Field(ge=1, le=256)]
    blend_channels: bool = False
    """A one-channel model that was trained on colour images averages the colours of any image."""
    any_stains: bool = False
    """A three-channel model that takes stains in any order, and so also an image of two."""
    stain_names: list[Annotated[str, Field(min_length=1)]] = []
    """If the name of just one of a file's channels holds any of these, in any case, that channel is segmented."""
    colour: bool | None = None
    """The channels are a photo's colours and are scaled together, not each on its own. If unset, each file tells."""
    labels: LabelKind
    class_values: list[Annotated[int, Field(ge=1)]] = Field(default=[1], min_length=1)
    """The value that each foreground class has in the label files, or that its name was given."""
    class_names: dict[int, str] = {}
    """By value, where the data set named them."""
    counting: Counting
    normalisation: Normalisation
    transforms_before: list[Component] = []
    transforms_after: list[Component] = []
    """MONAI's intensity transforms, run on the image as it was read and on the normalised working image."""
    inferer: Component | None = None
    """One of MONAI's, in place of our tiles."""
    scale: Scale = 1
    spacing: list[Positive] | None = None
    """Volumes are resampled to this spacing before ``scale`` applies."""
    spacing_unit: Literal["mm", "um", ""] = ""
    resize: Side | None = None
    """Every side is resized to this length, as in the paper. It overrules ``scale`` and ``spacing``."""
    dish_pixels: Side | None = None
    """For plates: the dish is found and scaled to this diameter."""
    object_diameter: Positive | None = None
    """Of the typical training object, in pixels at the working scale."""
    finds_scale: bool = False
    """The model is for any microscope: it measures each image's objects, and brings them to ``object_diameter``."""
    crop: list[Side]
    size_multiple: Annotated[int, Field(ge=1, le=256)] = 1
    thresholds: Thresholds = Thresholds()
    classifier: StoredClassifier | None = Field(default=None, alias="second_look")
    """The false-positive classifier, whose probability becomes each object's confidence. Stored under its alias."""

    @property
    def application(self) -> Literal["colonies"] | None:
        """The application whose steps and simulator the model uses, if any."""
        return "colonies" if self.dish_pixels else None

    @property
    def working_side(self) -> int | None:
        """About how wide the working grid is in pixels, if that does not follow from the image's size."""
        return self.resize or self.dish_pixels

    @property
    def classes(self) -> int:
        """The number of classes, background included."""
        return len(self.class_values) + 1

    @property
    def out_channels(self) -> int:
        """The classes, then the depth map if objects are separated."""
        return self.classes + (self.counting == "separate")

    @property
    def writes_classes(self) -> bool:
        """Whether a result's label image holds classes. Objects that are separated keep their ids."""
        return self.labels == "classes" and self.counting != "separate"

    @property
    def classifies_objects(self) -> bool:
        """Whether the model both separates objects and tells several classes of them apart."""
        return self.counting == "separate" and self.classes > 2

    @property
    def target(self) -> Literal["cells", "nuclei"]:
        """What the scale is found by. A model that looks for its stain by name is one for nuclei."""
        return "nuclei" if self.stain_names else "cells"

    @property
    def takes_one_size(self) -> bool:
        """Whether the network is built for inputs of the crop's size alone, as ``UNETR`` is."""
        return "img_size" in self.network.args

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.crop) != self.spatial_dims or len(self.spacing or self.crop) != self.spatial_dims:
            raise ValueError(f"crop and spacing need {self.spatial_dims} values each")
        needed = {"spatial_dims": self.spatial_dims, "in_channels": self.channels, "out_channels": self.out_channels}
        for name, value in needed.items():
            if self.network.args.get(name, value) != value:
                raise ValueError(f"the network's {name} must be {value}")
        for transform in self.transforms_before + self.transforms_after:
            if transform.name not in INTENSITY_TRANSFORMS:
                raise ValueError(f"'{transform.name}' is none of the transforms {', '.join(INTENSITY_TRANSFORMS)}")
        if self.classifier and not (self.dish_pixels and self.counting == "separate" and self.channels in (1, 3)):
            raise ValueError(
                "second_look, the false-positive classifier, is for grey or colour plates whose colonies are separated"
            )
        separates_flat_objects = self.spatial_dims == 2 and self.counting == "separate" and self.object_diameter
        if self.finds_scale and (self.dish_pixels or self.resize or not separates_flat_objects):
            raise ValueError("finding the scale is for a 2D model that separates objects of a stated diameter")
        if self.inferer and self.inferer.name not in INFERERS:
            raise ValueError(f"'{self.inferer.name}' is none of the inferers {', '.join(INFERERS)}")
        return self

    def save(self, folder: Path) -> None:
        """Write ``configs/settings.json``.

        Args:
            folder: the model's folder.
        """
        write_json(folder / SETTINGS_FILE, self.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: Path) -> "Settings":
        """Read and check ``configs/settings.json`` of any released format.

        Args:
            folder: the model's folder.

        Returns:
            The settings in today's format.

        Raises:
            UserError: if the file is missing, invalid or from a later release.
        """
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
            return cls.model_validate(upgraded_settings(content) | {"format_version": FORMAT_VERSION})
        except ValidationError as error:
            raise UserError(f"{path} is not valid: {describe_invalid(error)}.") from error
