"""The plates' lines as they stand, after every sheet that was given and all that was typed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ....core.notes import Note
from ....core.settings import Strict
from ....results.journal import Edit
from .shared import PlateShared
from .sheet import Plating

ABOUT_SAMPLES = ("sample", "sheet", "rule")
CFU_SETTINGS = ("rule", "countable", "control")
Plate = tuple[str, str]
"""An image's key and a region. A plate without a photo has no key, and a number of its own."""


class BoundSheet(Strict):
    """A sheet as the journal holds it.

    Attributes:
        lines: in which each image is named by its key.
        names: the key that each of its images' names stood for.
        newest: the position of the last image that the folder had then.
    """

    name: str
    sha256: str
    lines: list[Plating]
    names: dict[str, str] = {}
    notes: list[Note] = []
    newest: int


def sample_key(name: str) -> str:
    """Reduce a sample's name to what tells it from others.

    Args:
        name: as it was typed.

    Returns:
        The name in lower case, without spaces.
    """
    return "".join(name.casefold().split())


def by_sample(lines: Iterable[Plating]) -> dict[str, list[Plating]]:
    """Gather lines by :func:`sample_key`.

    Args:
        lines: plates' lines.

    Returns:
        Each sample's lines, in order.
    """
    groups = defaultdict(list)
    for line in lines:
        groups[sample_key(line.sample)].append(line)
    return groups


def typed_values(lines: Mapping[Plate, Plating | None]) -> dict[str, Any]:
    """Spell lines that a person typed or cleared as an edit's values.

    Args:
        lines: each plate's new line, or ``None`` to clear it.

    Returns:
        The values for the journal.
    """
    return {"lines": [[*plate, line and asdict(line)] for plate, line in lines.items()]}


def count_alone(plate: Plate, count: int | None, too_numerous: bool) -> Plating:
    """Make the line of a plate that has a person's count and belongs to no sample.

    Args:
        plate: the image's key and the region.
        count: the count, if there is one.
        too_numerous: whether the plate is too numerous to count.

    Returns:
        The line.
    """
    return Plating(plate[0], "", 1.0, 1.0, count=count, too_numerous=too_numerous, region=plate[1])


class Lines:
    """Replays what was said of plates and samples. A line stays until a later one for its plate or its sample.

    Args:
        shared: holds the lines and the settings that earlier formats stored.
        edits: those in force, in their order.

    Attributes:
        standing: each plate's line.
        listed: each plate's line by the sheets alone.
        sheets: all that were given.
        settings: the rule, the countable range and the control.
    """

    def __init__(self, shared: PlateShared, edits: Iterable[Edit]) -> None:
        self._numbers, self._of_control, self._dropped = itertools.count(), set[Plate](), list[Plate]()
        self._first = {line.key: line for line in shared.platings}
        self.standing = {self._plate(line): line for line in shared.platings}
        self.listed, self.sheets = dict(self.standing), list[BoundSheet]()
        self.settings = shared.model_dump(mode="json", include=set(CFU_SETTINGS))
        for edit in edits:
            self.apply(edit.values, edit.image)

    def apply(self, values: Mapping[str, Any], image: str = "") -> None:
        """Take one edit's values.

        Args:
            values: the edit's values.
            image: the key of the image that it concerns, if any.
        """
        if values.keys().isdisjoint(("lines", "sheet", "uncounted", "platings", *CFU_SETTINGS)):
            return
        self._of_control |= self._plates_of(self.settings["control"])
        self._apply_format_3(values)
        for key, region, line in values.get("lines", ()):
            self._put((key, region), line and self._as_reported(Plating(**line), (key, region)))
        if "sample" in values:
            for plate in self._plates_of(values["sample"]):
                self.standing[plate] = replace(self.standing[plate], sample=values["sample"])
        if line := self.standing.get(plate := (image, values.get("uncounted", "?"))):
            self._put(plate, replace(line, count=None, too_numerous=False) if line.sample else None)
        if "sheet" in values:
            self.sheets.append(BoundSheet(**values["sheet"]))
            self._take(self.sheets[-1].lines)
        if values.get("control", self.settings["control"]) != self.settings["control"]:
            self._of_control = set()
        self.settings |= {name: values[name] for name in CFU_SETTINGS if name in values}
        self._follow_control()

    def changed_by(self, lines: Sequence[Plating]) -> dict[str, list[Plating]]:
        """Compare a sheet with those given before.

        Args:
            lines: the sheet's lines.

        Returns:
            Its lines for each sample of which it says something new, by :func:`sample_key`.
        """
        listed = by_sample(self.listed.values())
        return {sample: own for sample, own in by_sample(lines).items() if own != listed.get(sample)}

    @property
    def notes(self) -> list[Note]:
        """What was left out of each sheet, by the latest one of its name."""
        return [note for sheet in {sheet.name: sheet for sheet in self.sheets}.values() for note in sheet.notes]

    def _take(self, lines: Sequence[Plating]) -> None:
        """A count that was typed in the page is a correction, which a line without a count does not replace."""
        changed = self.changed_by(lines)
        new = {self._plate(line): line for line in lines if sample_key(line.sample) in changed}
        typed = {
            plate: (line.count, line.too_numerous)
            for plate, line in self.standing.items()
            if plate[0] and line.is_counted and _count_of(line) != _count_of(self.listed.get(plate))
        }
        for held in (self.standing, self.listed):
            for plate in [plate for plate, line in held.items() if plate in new or sample_key(line.sample) in changed]:
                del held[plate]
            held |= new
        for plate, (count, too_numerous) in typed.items():
            if not (line := self.standing.get(plate) or count_alone(plate, None, False)).is_counted:
                self.standing[plate] = replace(line, count=count, too_numerous=too_numerous)

    def _as_reported(self, typed: Plating, plate: Plate) -> Plating:
        """The page has no cells for a unit or for colours, so a typed line keeps those of the one that it replaces."""
        before = self.standing.get(plate) or typed
        return replace(typed, unit=typed.unit or before.unit, targets=typed.targets or before.targets)

    def _follow_control(self) -> None:
        """When all of the control's plates have got another name, the control has it too."""
        control = self.settings["control"]
        if not control:
            return
        names = {self.standing[plate].sample for plate in self._plates_of(control)}
        if not names:
            names = {self.standing[plate].sample for plate in self._of_control & self.standing.keys()}
            names = {name for name in names if name and self._plates_of(name) <= self._of_control}
        self.settings["control"] = names.pop() if len(names) == 1 else control

    def _apply_format_3(self, values: Mapping[str, Any]) -> None:
        """There a typed line named the job's line that it stood in for, and all dropped counts were one list."""
        for name, (line, stood_in_for) in values.get("platings", {}).items():
            first = self._first.get(name)
            if (stood_in_for and Plating(**stood_in_for)) == first:
                before = [plate for plate, each in self.standing.items() if each.image and each.key == name]
                for plate in [self._plate(Plating(**line))] if line else before:
                    self._put(plate, line and Plating(**line))
        if "without_photos" in values:
            for plate in self._dropped:
                self._put(plate, None)
            added = {self._plate(line): line for line in (Plating(**each) for each in values["without_photos"])}
            self.standing, self._dropped = self.standing | added, list(added)

    def _plates_of(self, sample: str) -> set[Plate]:
        key = sample_key(sample)
        return {plate for plate, line in self.standing.items() if sample_key(line.sample) == key} if key else set()

    def _plate(self, line: Plating) -> Plate:
        return (line.image, line.region) if line.image else ("", str(next(self._numbers)))

    def _put(self, plate: Plate, line: Plating | None) -> None:
        if line:
            self.standing[plate] = line
        else:
            self.standing.pop(plate, None)


def _count_of(line: Plating | None) -> tuple[int | None, bool]:
    return (line.count, line.too_numerous) if line else (None, False)
