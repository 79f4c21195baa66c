"""Finding masks whose values are probably not meant as they would be read."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ...core.settings import LabelKind
from ...io.annotations.masks import WHITES, MaskSummary, value_name
from ..cases import Finding

Masks = Mapping[Path, MaskSummary]
FEWEST_DOTS = 5


class Fault(NamedTuple):
    """Something that seems wrong with a label.

    Attributes:
        text: a sentence without its end, which names the file, the cause and the fix.
        if_meant: the kind of labels for which the file would be right; by default, the kind that was decided.
        is_certain: whether the file is wrong even if the user stated the kind of labels.
    """

    text: str
    if_meant: LabelKind | None = None
    is_certain: bool = False

    def finding(self, kind: LabelKind, is_stated: bool) -> Finding:
        """Report the fault.

        Args:
            kind: the kind of labels that was decided.
            is_stated: whether the user stated it.

        Returns:
            A problem, or only a note if the fault is uncertain and the user stated the kind.
        """
        if self.is_certain:
            return Finding(f"{self.text}.")
        if is_stated:
            return Finding(f"{self.text}, unless that is meant.", is_problem=False)
        return Finding(f"{self.text}, or add --labels {self.if_meant or kind} if that is meant.")


def mask_faults(masks: Masks, kind: LabelKind | None) -> dict[Path, Fault]:
    """Check a data set's masks.

    Args:
        masks: each mask's statistics, by its file.
        kind: what they hold, or ``None`` if that could not be decided.

    Returns:
        At most one fault for each file.
    """
    # Confluent cells leave no background either.
    is_confluent = kind == "instances" and any(summary.main_pieces < 2 * summary.ids for summary in masks.values())
    if masks and not is_confluent and not any(summary.has_zero for summary in masks.values()):
        return dict([_without_background(masks, kind)])
    by_path = dict(_stray_binary(masks, kind)) | dict(_unfilled(masks, kind)) | dict(_surrounded(masks, kind))
    return {path: by_path[path] for path in masks if path in by_path}


def _without_background(masks: Masks, kind: LabelKind | None) -> tuple[Path, Fault]:
    """One fault for the whole data set."""
    path, summary = max(masks.items(), key=lambda entry: bool(entry[1].surround))
    files = f"{path} has" if len(masks) == 1 else f"{path} and all other masks have"
    which = f" (here {value_name(summary.surround)})" if summary.surround and summary.ids > 1 else ""
    text = f"{files} no background, so every pixel would be part of an object; save the background{which} as 0"
    return path, Fault(text, "classes", is_certain=kind in ("binary", "instances"))


def _surrounded(masks: Masks, kind: LabelKind | None) -> Iterator[tuple[Path, Fault]]:
    surrounds = [summary.surround for summary in masks.values()]
    for path, summary in masks.items():
        # One class can fill a tile of tissue, but hardly most tiles.
        if not summary.surround or (kind == "classes" and surrounds.count(summary.surround) <= len(masks) / 2):
            continue
        value = value_name(summary.surround)
        if summary.ids == 1 and summary.has_zero:
            text = f"looks black on white: {value} lies all around patches of 0; invert it, so that the background is 0"
        else:
            text = f"has {value} where a background would be, which makes that an object; save the background as 0"
        yield path, Fault(f"{path} {text}")


def _unfilled(masks: Masks, kind: LabelKind | None) -> Iterator[tuple[Path, Fault]]:
    for path, summary in masks.items():
        if summary.is_hollow and kind != "classes":
            yield path, Fault(f"{path} holds only outlines, so the objects' insides would be background; fill them")
        elif summary.pieces >= FEWEST_DOTS and summary.diameter < 1.5 and kind != "classes":
            yield path, Fault(f"{path} marks each object with one pixel; give such dots as a CSV file with x and y")


def _stray_binary(masks: Masks, kind: LabelKind | None) -> Iterator[tuple[Path, Fault]]:
    beside_others = {value for summary in masks.values() if summary.ids > 1 for value in summary.values}
    for path, summary in masks.items():
        if kind == "instances" and summary.main_pieces >= 2 * summary.ids > 0:
            if summary.ids == 1:
                cause = f"is a binary mask, so among instance masks its {summary.pieces} objects would count as one"
            else:
                cause = f"has {summary.pieces} objects but only {summary.ids} ids, so most would not be counted"
            # An edge or a neighbour can cut a few objects in two, but not each into many.
            is_certain = summary.main_pieces >= 4 * summary.ids
            yield path, Fault(f"{path} {cause}; give each object its own id", is_certain=is_certain)
        elif kind == "classes" and beside_others and summary.ids == 1:
            (value,) = summary.values
            if value in WHITES and value not in beside_others:
                cause = f"is a binary mask among masks of classes, so {value_name(value)} would be a class of its own"
                yield path, Fault(f"{path} {cause}; give its objects their classes' values")
