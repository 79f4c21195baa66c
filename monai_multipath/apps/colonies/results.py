"""A results folder with what people have said of its plates: rims, sheets, typed counts and verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...measure.bins import CLASS_NAMES, count_class
from ...results.current import CurrentResults, with_regions
from ...results.record import Entry, Shared, flags_in
from ...results.tables import NOTHING_FOUND
from .cfu.lines import ABOUT_SAMPLES, Lines
from .cfu.shared import PlateShared
from .cfu.sheet import Plating
from .corrected import CorrectedPlate
from .flags import NOT_COLONIES, OVERGROWN
from .layout import plate_class

TNTC, NOT_COUNTABLE = "TNTC", "not countable"


class PlateResults(CurrentResults):
    """Reads a results folder that may hold plates or sheets. One that holds neither reads as in the base class.

    A sheet can go with any model, so the commands and the review page open every folder with this class.
    """

    folder_actions = ABOUT_SAMPLES
    verdicts = (*CurrentResults.verdicts, "too numerous")

    def corrected(self, name: str) -> CorrectedPlate:
        """Apply its edits to an image.

        Args:
            name: an image that has a result.

        Returns:
            The corrected result, with its rims and verdicts.
        """
        return CorrectedPlate(*self._replay(name))

    def lines(self, job: Shared) -> Lines:
        """Replay the sheets and the typed lines.

        Args:
            job: what the images share, in case the folder has no record yet.

        Returns:
            The plates' lines, which name images by their keys.
        """
        return Lines(PlateShared.of(self.record.shared() or job), self.journal.in_force())

    def in_sheets(self, job: Shared) -> set[str]:
        """List the images that a line names.

        Args:
            job: as for :meth:`lines`.

        Returns:
            Their keys.
        """
        return {key for key, _ in self.lines(job).standing}

    def shared(self) -> PlateShared | None:
        """Read what the images share.

        Returns:
            That, with the plates' lines and the settings for CFU/mL as they stand, or ``None`` without a record.
        """
        shared = super().shared()
        if shared is None:
            return None
        lines, out = Lines(PlateShared.of(shared), self.journal.in_force()), {e.key for e in self.discarded()}
        names = {name: f"{name} (gone)" for name in self.stored} | {e.key: e.name for e in self.stored.values()}
        standing = (line for line in lines.standing.values() if line.image not in out)
        platings = [replace(line, image=names.get(line.image, line.image)) for line in standing]
        return PlateShared.of(
            shared, **lines.settings, platings=platings, passed_over=[*shared.passed_over, *lines.notes]
        )

    def counted_entries(self, shared: PlateShared, only: str | None = None) -> list[Entry]:
        """List :meth:`entries`, with the counts that were typed or came in a sheet.

        Args:
            shared: what :meth:`shared` returned.
            only: the name of the one image to list.

        Returns:
            Copies of the stored entries.
        """
        typed = defaultdict(list)
        for plating in (plating for plating in shared.platings if plating.is_counted):
            typed[plating.image].append(plating)
        return [_with_typed_counts(entry, typed[entry.name]) if entry.method else entry for entry in self.entries(only)]


def stated_count(row: Mapping[str, Any]) -> int | str | None:
    """Give a row's cell in ``counts.csv``.

    Args:
        row: an image's or a region's row.

    Returns:
        Its count, unless that would mislead. It is then ``TNTC`` for an overgrown plate whose number is low or whose
        flag a person let stand, and ``not countable`` for an antibiogram or an array that no person has checked.
    """
    flags, by_model = flags_in(row), row.get("counted_by", "model") == "model"
    if OVERGROWN in flags and not (by_model and CLASS_NAMES[count_class(row["count"])] == CLASS_NAMES[-1]):
        return TNTC
    return NOT_COUNTABLE if by_model and any(flag in NOT_COLONIES for flag in flags) else row.get("count")


def can_teach(entry: Entry) -> bool:
    """Tell whether an image can be trained on.

    Args:
        entry: the image as it stands.

    Returns:
        Whether a person has said that all of its objects are outlined, and it is not overgrown.
    """
    return bool(entry.row.get("reviewed")) and OVERGROWN not in entry.flags


def _with_typed_counts(entry: Entry, platings: Sequence[Plating]) -> Entry:
    typed = {plating.place_among(entry.rows): plating for plating in platings}
    rows = [_with_count(row, typed.get(place)) for place, row in enumerate(entry.rows)]
    if not entry.regions:
        return entry.model_copy(update={"row": rows[0]})
    entry = with_regions(entry, rows)
    total = {"count": sum(count for row in rows if isinstance(count := stated_count(row), int))}
    return entry.model_copy(
        update={"row": entry.row | total | ({"counted_by": "sheet"} if typed.keys() - {None} else {})}
    )


def _with_count(row: dict[str, Any], typed: Plating | None) -> dict[str, Any]:
    """A zero needs no review where a person has counted, or where the plate is overgrown."""
    flags = flags_in(row)
    if typed or OVERGROWN in flags:
        flags = [flag for flag in flags if flag != NOTHING_FOUND]
    if typed:
        flags = [flag for flag in flags if flag != OVERGROWN] + [OVERGROWN] * typed.too_numerous
        count = row["count"] if typed.count is None else typed.count
        derived = {"class": plate_class(count, flags), "count_low": None, "count_high": None}
        row = row | {"count": count, "counted_by": "sheet"} | {key: derived[key] for key in derived if key in row}
    return row | {"flags": " | ".join(flags)}
