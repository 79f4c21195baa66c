"""Every option, declared once: the command line, the configs and the Python API all take them from here.

They are plain dataclasses, so that ``--help`` imports nothing heavy. ``None`` means that the data or the model decides.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from annotated_types import Ge, Gt, Interval, Len, MinLen

from ..utils.errors import UserError, describe_invalid, suggest

PathLike = str | Path
Paths = PathLike | Sequence[PathLike]
LabelKind = Literal["instances", "binary", "classes"]
Counting = Literal["separate", "components"]
NormalisationMethod = Literal["percentile", "zscore", "plate", "window", "ct", "none"]
Precision = Literal["auto", "float32", "bfloat16"]
Recipe = Literal["default", "paper"]
Size = Literal["small", "paper"]
RuleName = Literal["pooled", "iso7218", "bam"]
Stacking = Literal["join", "max", "mean", "frames"]
Count = Annotated[int, Ge(1)]
Share = Annotated[float, Interval(ge=0, le=1)]
Positive = Annotated[float, Gt(0)]
Scale = Annotated[float, Interval(ge=0.01, le=8)]
Side = Annotated[int, Interval(ge=1, le=4096)]
Seed = Annotated[int, Interval(ge=0, lt=2**32)]
# The last two say whether they have dropout, because plain MultiPathUNet has it under the paper's recipe only.
PAPER_ROWS = (
    "UNetPlusPlus",
    "PlainUNet",
    "DenseUNet",
    "MultiResUNet",
    "MultiPathUNet-no-dropout",
    "MultiPathUNet-dropout",
)
MEASURING = (
    "channel", "stack", "pixel_size", "z_step", "dish_mm", "plate_mm", "ring", "positive_in", "colours",
    "dab", "nuclei", "foci", "focus_diameter", "focus_height",
)  # fmt: skip
"""The options that change what is measured of an outline."""


def option(default: Any, meaning: str, flag: str | None = None) -> Any:
    """Declare an option.

    Args:
        default: its value if it is not given.
        meaning: its help text.
        flag: its name on the command line, where that differs.

    Returns:
        A dataclass field.
    """
    metadata = {"help": meaning, "flag": flag}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks its values and converts them to their types. A bad one raises ``UserError``."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            if "help" in declared.metadata:
                value = _converted(declared.name, getattr(self, declared.name), declared.type)
                object.__setattr__(self, declared.name, value)

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """Build the options, with a suggestion for a mistyped name.

        Args:
            given: values by name.

        Returns:
            The options.

        Raises:
            UserError: for an unknown name or a bad value.
        """
        known = [declared.name for declared in fields(cls)]
        for name in given:
            if name not in known:
                raise UserError(f"There is no setting '{name}'{suggest(name, known)}")
        return cls(**given)

    def values(self, of: "type[Options] | None" = None) -> dict[str, Any]:
        """List the options.

        Args:
            of: only those that this class declares; by default all.

        Returns:
            Their values by name.
        """
        return {declared.name: getattr(self, declared.name) for declared in fields(of or self)}

    def as_json(self, of: "type[Options] | None" = None) -> dict[str, Any]:
        """List the options as JSON would hold them.

        Args:
            of: only those that this class declares; by default all.

        Returns:
            Their values by name, with paths as text and tuples as lists.
        """
        return {name: _plain(value) for name, value in self.values(of).items()}


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """Where the network runs."""

    device: str | None = option(None, "Such as cpu or cuda:1; by default a CUDA GPU if there is one.")
    precision: Precision = option("auto", "The network's number format.")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """How a data set's labels are read."""

    labels: LabelKind | None = option(None, "What the masks' values mean. Instances ignores objects' classes.")
    masks: Literal["silver", "gold"] = option("silver", "Which Cell Tracking Challenge masks to use.")


@dataclass(frozen=True, kw_only=True)
class PredictorOptions(DeviceOptions):
    """How a model is applied to an image."""

    diameter: Positive | None = option(None, "The objects' usual width in pixels. The shipped models find it.")
    channel: Annotated[list[Count], Len(1, 2)] | None = option(
        None, "Segment on this channel, counted from 1; repeat it for the cells' and then the nuclei's."
    )
    stack: Stacking | None = option(
        None,
        "For a 2D model: join a stack's slices, which is the default, project them, or take them as a time series.",
    )
    wells: bool | None = option(None, "Whether the circles are a plate's wells or dishes.", "--wells/--no-wells")
    pixel_size: Positive | None = option(None, "Along X and Y, in micrometres. It overrules the files' own.")
    z_step: Positive | None = option(None, "Between slices, in micrometres. It overrules the files' own.")
    dish_mm: Positive = option(90, "A round dish's outer diameter.")
    plate_mm: Positive | None = option(None, "A rectangular plate's longer side; by default 128, or 120 for a square.")
    flips: bool = option(False, "Average over mirror images: four times the work in 2D.")
    counting: Counting | None = option(None, "Separate touching objects, or count as the paper does.")
    tile: Annotated[int, Ge(32)] | None = option(None, "The side of a prediction tile, in pixels.")
    trust: bool = option(False, "Let the model's folder name a network class of its own, which runs its code.")


@dataclass(frozen=True, kw_only=True)
class MeasureOptions(Options):
    """How the objects that were found are measured, and sorted into regions and kinds."""

    regions: str | None = option(
        None, "Count apart: halves, sectors:6, a grid such as 4x6, a file of ROIs or GeoJSON, or whole."
    )
    colours: list[str] | None = option(None, "A colour to sort into, such as blue; repeat it for each.", "--colour")
    ring: Annotated[float, Interval(ge=1, le=200)] | None = option(
        None, "The width in pixels of the ring round each object; by default a quarter of their diameter."
    )
    positive: list[str] | None = option(None, "A channel's threshold, such as 2=500 or dab=0.3; may be repeated.")
    positive_in: Literal["object", "ring"] | None = option(None, "Where it must be bright; by default the object.")
    dab: bool | None = option(None, "Separate haematoxylin and DAB, for the positive share and the H-score.")
    nuclei: Count | None = option(None, "Pair each cell with its nucleus, which this channel shows.")
    foci: list[Count] | None = option(None, "Count the bright spots in each object in this channel; may be repeated.")
    focus_diameter: Annotated[float, Interval(ge=2, le=100)] | None = option(None, "In pixels; 5 by default.")
    focus_height: Positive | None = option(None, "The least by which a focus outshines its surroundings.")


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    """What a job reads and where it writes."""

    dataset_dir: list[Path] | None = option(None, "The input; by default the sample that comes with the package.")
    output_dir: Path | None = option(None, "The folder to write to.")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(MeasureOptions, PredictorOptions, JobOptions):
    """The options of ``predict`` and ``count``."""

    model: list[Path] | None = option(None, "A run's folder, cells, nuclei or colonies; repeat to average.")
    pattern: str | None = option(
        None, "How files are named, such as '*_{well}_s{site}_w{channel}'; 'none' reads each file alone."
    )
    rois: bool = option(False, "Also write ImageJ ROIs.")
    geojson: bool = option(False, "Also write QuPath GeoJSON.")
    probabilities: bool = option(False, "Also write the network's probabilities, at each image's size.")
    least_diameter: Annotated[float, Ge(0)] | None = option(None, "Leave out smaller objects; in the tables' unit.")
    largest_diameter: Annotated[float, Ge(0)] | None = option(None, "Leave out larger objects; 0 lifts the limit.")
    least_roundness: Share | None = option(None, "Leave out objects whose minor over major axis is less.")
    least_confidence: Share | None = option(None, "Leave out objects of a lower confidence.")
    exclude_edge: bool | None = option(
        None, "Leave out the objects that the image's edge cuts.", "--exclude-edge/--include-edge"
    )
    track: bool | None = option(None, "Link objects through frames and divisions.", "--track/--no-track")
    track_distance: Positive | None = option(
        None, "The farthest move between frames, in the tables' unit; by default 1.5 diameters."
    )
    conditions: Path | None = option(None, "A sheet of wells or images and their condition, or a plate map.")
    plates: Path | None = option(None, "A sheet of image, sample, dilution and volume, for CFU/mL.")
    countable: tuple[Count, Count] | None = option(None, "The countable range; by default the rule's.")
    rule: RuleName | None = option(None, "For CFU/mL: pooled (the default), ISO 7218:2007 or the FDA's BAM of 2001.")
    control: str | None = option(None, "The negative control among the conditions, or the sample for log reductions.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.countable and self.countable[0] > self.countable[1]:
            raise UserError("The countable range is the lowest count, then the highest.")
        if self.largest_diameter and (self.least_diameter or 0) > self.largest_diameter:
            raise UserError("The least diameter is above the largest, so nothing would count.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(PredictorOptions, LabelOptions, JobOptions):
    """The options of ``evaluate``."""

    model: list[Path] | None = option(None, "A run's folder, cells, nuclei or colonies; repeat to average.")
    only: list[str] = option([], "Score this image alone; may be repeated.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(DeviceOptions, LabelOptions):
    """What a training run and a comparison share."""

    minutes: Positive | None = option(None, "Fit all the work to this time.")
    epochs: Count | None = option(None, "Train for this many epochs, reproducibly.")
    seed: Seed = option(0, "Of every random choice.")
    groups: str | None = option(None, "Keep related images together: a regular expression or a CSV of image and group.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs and self.minutes:
            raise UserError("Give epochs or minutes, not both.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(RunOptions, JobOptions):
    """The options of ``train``."""

    from_model: Path | None = option(None, "Fine-tune a run's folder, cells, nuclei or colonies.", "--from")
    trust: bool = option(False, "Let the model to fine-tune name a network class of its own, which runs its code.")
    resume: bool = option(False, "Continue the run in the output folder with its own options, or start it.")

    exclude: list[str] = option([], "An image to leave out; may be repeated.")
    validation_images: list[str] = option([], "An image to validate on; may be repeated.", "--validate-on")
    validation_share: Annotated[float, Interval(gt=0, le=0.5)] = option(0.15, "Of the images.")

    counting: Counting | None = option(None, "Separate touching objects, or count as the paper does.")
    channels: Count | None = option(None, "Of the network's input; 1 turns colour to grey.")
    normalisation: NormalisationMethod | None = option(None, "Of each image's brightness.")
    window: tuple[float, float] | None = option(None, "The values that become 0 and 1, such as -57 164 for CT.")
    scale: Scale | None = option(None, "Resize images by this factor for the network.")
    resize: Side | None = option(None, "Resize every side to this length, as the paper does.")
    dish_pixels: Annotated[int, Interval(ge=128, le=4096)] | None = option(None, "For plates: the dish's width.")

    crop: list[Side] | None = option(None, "The side of a training crop; repeat it for each axis.")
    batch_size: Count | None = option(None, "Crops in a step, for each process.")
    steps_per_epoch: Count | None = option(None, "Steps between checkpoints.")
    val_interval: Count | None = option(None, "Epochs between validations.")
    learning_rate: Positive | None = option(None, "At its highest.")
    augment: Annotated[float, Interval(ge=0, le=3)] = option(1, "Strength of augmentation: 0 none, 2 strong.")
    simulated_share: Share | None = option(None, "For plates: the share of crops that are simulated.")
    tune: bool = option(True, "Tune thresholds, and try the mean with a parent's weights.", "--tune/--no-tune")
    workers: Annotated[int, Ge(0)] | None = option(None, "Processes that prepare crops.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window and (self.window[0] >= self.window[1] or self.normalisation not in (None, "window")):
            raise UserError("A window is its lowest value, then its highest, and needs no other normalisation.")
        if self.normalisation == "window" and not self.window:
            raise UserError("The window normalisation needs its two values, such as --window -57 164.")


@dataclass(frozen=True, kw_only=True)
class StudyOptions(RunOptions):
    """The options of ``compare``."""

    data: list[Path] = option([], "Folders of labelled images.")
    networks: Annotated[list[str], MinLen(1)] = option(
        list(PAPER_ROWS), "By name; repeat it. By default the paper's six.", "--network"
    )
    folds: Annotated[int, Ge(2)] = option(5, "Of the cross-validation.")
    steps: Count | None = option(None, "Train every run for exactly this many steps.")
    size: Size = option("small", "The networks' size.")
    protocol: Literal["held-out", "paper"] = option("held-out", "Ours, or the paper's flattering one.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.networks)) < len(self.networks):
            raise UserError("A network is named twice.")
        if self.steps and (self.epochs or self.minutes):
            raise UserError("Give only one of steps, epochs and minutes.")

    @property
    def recipe(self) -> Recipe:
        """The training recipe that goes with the protocol."""
        return "paper" if self.protocol == "paper" else "default"


def _converted(name: str, value: Any, annotation: Any) -> Any:
    from pydantic import ValidationError

    kinds = [annotation, *get_args(annotation)]
    kinds += [inner for kind in kinds for inner in get_args(kind)]
    if isinstance(value, bool) and bool not in kinds:
        raise UserError(f"The setting '{name}' needs a value.")
    if isinstance(value, str) and value == "null":
        value = None
    if name == "device" and type(value).__name__ == "device":
        value = str(value)  # A torch.device, recognised without importing torch.
    if any(get_origin(kind) is list for kind in kinds) and not isinstance(value, list | tuple | None):
        value = [value]
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UserError(f"The settings are not valid: {describe_invalid(error, name)}.") from error


@cache
def _adapter(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, Path) else value


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe how settings have changed.

    Args:
        before: the earlier values. A name that they lack counts as unchanged.
        now: the present values.

    Returns:
        A phrase with both values for each change.
    """

    def shown(value: Any) -> str:
        return "not set" if value in (None, []) else str(value)

    return [
        f"{name} was {shown(before[name])} and is now {shown(value)}"
        for name, value in now.items()
        if before.get(name, value) != value
    ]
