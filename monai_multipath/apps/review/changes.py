"""What the page can ask to change."""

from typing import Annotated, Literal

from pydantic import Field

from ...core.options import Count, RuleName, Share
from ...core.settings import Strict
from ...measure.regions import Division
from ..colonies.layout import Rim

Text = Annotated[str, Field(max_length=200)]


class Change(Strict):
    """What a person did.

    Attributes:
        image: its name; empty for all images. Without it, undo and redo are for the samples.
        version: of the model's result that they saw. If it is given and is no longer the image's, nothing is changed.
        points: the click or the stroke, as x and y in the image's pixels.
        slice: of a stack, from 0: the one that the points lie in.
        ids: the objects to remove or confirm, or in a stack to merge.
        kind: the class of a new object; by default the first.
        on: whether the image is too numerous to count, done or removed; or whether objects are tracked.
        region: the one that is too numerous, or whose line of the sheet it is; or the dish to divide.
        rim: the dish's centre, as row and column, and its axes. Without it the dish is removed.
        vessel: which dish, from 0. One past the last is a new one.
        regions: how to divide the image: as the option of that name says, or ``drawn``.
        division: how to divide all images.
        colour: the name to give to the objects at the points, in place of a class.
        examples: the name of each of some colours, by which all objects are sorted.
        threshold: above which an object is positive in ``channel``. Without it the automatic one applies again.
        least_diameter: in ``unit``. It and the other limits are those of :class:`ObjectFilter`.
        control: the sample for log reductions, or for the action ``control`` the negative control's condition.
        cells: a plate's line of the sheet, as it was typed.
    """

    action: Literal[
        "add", "remove", "confirm", "split", "merge", "draw", "exclude", "rim", "too numerous", "done", "filter",
        "sample", "rule", "undo", "redo", "divide", "name", "sort", "threshold", "discard", "control", "track",
    ]  # fmt: skip
    image: str = ""
    version: str = ""
    points: Annotated[list[tuple[float, float]], Field(max_length=20_000)] = []
    slice: Annotated[int, Field(ge=0)] = 0
    ids: list[int] = []
    kind: Count | None = None
    on: bool = True
    region: Text = ""
    rim: Rim | None = None
    vessel: Annotated[int, Field(ge=0)] = 0
    regions: Text = ""
    division: Division | None = None
    colour: Annotated[str, Field(max_length=40)] = ""
    examples: dict[
        Annotated[str, Field(pattern="^#[0-9a-f]{6}$")], Annotated[str, Field(min_length=1, max_length=40)]
    ] = {}
    channel: Count | Literal["dab"] = 1
    threshold: float | None = None
    least_diameter: Annotated[float, Field(ge=0)] = 0
    unit: Literal["px", "um", "mm"] = "px"
    largest_diameter: Annotated[float, Field(ge=0)] = 0
    least_roundness: Share = 0
    least_confidence: Share = 0
    exclude_edge: bool = False
    cells: dict[Literal["sample", "dilution", "volume", "replicate", "count"], Text] = {}
    rule: RuleName = "pooled"
    countable: tuple[Count, Count] | None = None
    control: Text = ""
