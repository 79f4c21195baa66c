"""Find more like this: searching a folder for objects like a person's examples, and accepting the offers."""

import itertools
import os
import secrets
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from ...core.settings import Strict
from ...inference.tiling import NETWORK_WITH_FEATURES
from ...io.annotations.masks import numbered
from ...io.images.folders import natural_order
from ...io.images.picture import ball_diameter
from ...objects.outlines import svg_path
from ...objects.runs import ID, ROW, START, STOP, packed, patch_of, runs_of, unpacked
from ...preprocessing.grid import Grid
from ...results.journal import FIRST_ADDED_ID, SIMILAR, Shape
from ...results.record import Shared, file_key
from ...utils.errors import UserError, counted, plain_cause
from ..colonies.corrected import CorrectedPlate
from ..colonies.layout import Vessel
from . import gestures
from .editing import Editor
from .likeness import FEWEST_EXAMPLES, LEAST_LIKENESS, USUAL_LIKENESS, Finder, Marked
from .originals import MOST_FEATURE_PIXELS
from .outlining import on_image
from .session import Review, version_of

MOST_CONFIDENCE = 0.99  # A confidence of 1 marks the objects that a person made or kept.
MOST_NAMED = 3
WRONG_SCALE = 3  # A factor.
_DONE = "marked as done"


class Examples(NamedTuple):
    """The ids of the objects that a person added to an image and removed from it, one by one."""

    added: list[int]
    removed: list[int]


class Choice(Strict):
    """Which offers a person accepts.

    Attributes:
        image: the name of the image in view, whose Undo then takes all of them back.
        likeness: the least that an offer must have.
        declined: the numbers of the offers to leave out.
    """

    image: str
    likeness: Annotated[float, Field(ge=LEAST_LIKENESS, le=1)] = USUAL_LIKENESS
    declined: frozenset[int] = frozenset()


class _Offer(Strict):
    """Adds a ``shape``, or removes the object with the id ``removes``. Its ``number`` is unique in the search."""

    number: int
    likeness: float
    shape: Shape | None = None
    removes: int = 0


class _Offers(Strict):
    """One image's offers, with the version of its outlines and the numbers of its edits when they were made."""

    version: str
    edits: list[int]
    offers: list[_Offer]


class _Part(NamedTuple):
    """An image or one of its dishes. ``ids`` are those of ``marked.kept``, and ``removed`` is from ``_removed``."""

    marked: Marked
    grid: Grid
    ids: np.ndarray
    removed: np.ndarray


def examples_in(result: CorrectedPlate) -> Examples:
    """List an image's examples. Accepted offers are none, and nor is an outline that only replaces another.

    Args:
        result: the image's, with its corrections.

    Returns:
        The examples.
    """
    made = {shape.id for edit in result.edits for shape in edit.add if shape.id in edit.confirm}
    added = [s.id for edit in result.edits if edit.action in ("add", "draw") and not edit.remove for s in edit.add]
    removed = [key for edit in result.edits if edit.action == "remove" for key in edit.remove]
    return Examples([key for key in added if key in result.shapes], [key for key in removed if key not in made])


def refusal(result: CorrectedPlate, shared: Shared) -> str:
    """Tell why an image cannot be searched.

    Args:
        result: the image's.
        shared: what the folder's images have in common.

    Returns:
        The reason, or an empty text if it can.
    """
    if not result.geometry:
        return "it has too many objects to be corrected"
    if result.geometry.is_volume:
        return "stacks and volumes cannot be searched"
    models: list[Any] = shared.method.model_settings
    if not models:
        return "its results do not say what the model was; count it again"
    name = models[0]["network"]["name"]
    return "" if name == NETWORK_WITH_FEATURES else f"the network {name} gives no features"


class Search:
    """Goes through one image or all, and gathers offers to add and to remove objects.

    Only one image is in memory at a time, and the offers wait in a temporary file.

    Args:
        review: the open folder.
        name: the image that has the examples.
        everywhere: whether to go on to all other images that are not done.

    Attributes:
        key: tells it from other searches.

    Raises:
        UserError: if the image has too few examples, or it or the model cannot be searched.
    """

    def __init__(self, review: Review, name: str, everywhere: bool = False) -> None:
        self.review, self.key = review, secrets.token_hex(8)
        with review.reading:
            self._shared, self._examples = review.shared(), review.result(name)
            others = [entry.name for entry in review.current.listed() if entry.method and entry.name != name]
        if reason := refusal(self._examples, self._shared):
            raise UserError(f"Nothing can be offered for {name}: {reason}.")
        if max(map(len, examples_in(self._examples))) < FEWEST_EXAMPLES:
            raise UserError(f"First add at least {FEWEST_EXAMPLES} missed objects, or remove as many false ones.")
        self._diameter = _corrected_diameter(self._examples, self._shared)
        self._names = [name, *sorted(others, key=natural_order) * everywhere]
        self._searched, self._numbers, self._is_running, self._is_stopped = 0, itertools.count(), True, False
        self._found: list[dict[str, Any]] = []
        self._problems: list[str] = []
        self._passed_over, self._places = defaultdict[str, list[str]](list), dict[str, int]()
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def run(self) -> None:
        """Search the images in turn, the one with the examples first. Another thread may follow the progress."""
        try:
            finder = self._search_first()
            for name in self._names[1:]:
                if self._is_stopped:
                    break
                self._search_other(name, finder)
        except Exception as error:  # Nobody else would hear of it, in a thread.
            self._problems.append(str(plain_cause(error) or repr(error)))
        finally:
            self._is_running = False

    def stop(self) -> None:
        """End the search after the image that it is at."""
        self._is_stopped = True

    def progress(self, known: int = 0) -> dict[str, Any]:
        """Say how far the search has come.

        Args:
            known: how many images with offers to leave out, from the first.

        Returns:
            What the page gets as JSON. Of each offer it has only the number and the likeness.
        """
        state = {"key": self.key, "isRunning": self._is_running, "searched": self._searched, "total": len(self._names)}
        notes = [
            f"Passed over {', '.join(names) if len(names) <= MOST_NAMED else counted(len(names), 'image')}: {reason}."
            for reason, names in list(self._passed_over.items())
        ]
        return state | {"images": self._found[known:], "notes": notes, "problems": list(self._problems)}

    def view(self, name: str) -> list[dict[str, Any]]:
        """Describe the offers that still fit an image.

        Args:
            name: the image's name.

        Returns:
            What the page gets as JSON.
        """
        with self.review.reading:
            offers = self._standing(name, self.review.result(name)) if name in self._places else []
        return [
            offer.model_dump(exclude={"shape"}) | (_outline(offer.shape) if offer.shape else {}) for offer in offers
        ]

    def accept(self, choice: Choice) -> dict[str, int]:
        """Put offers in the journal as one step. Those that no longer fit their image are left out.

        Args:
            choice: which offers.

        Returns:
            The numbers of objects ``added`` and ``removed``, and of the ``images`` that changed.

        Raises:
            UserError: if the search has not ended, or no offer is left.
        """
        if self._is_running:
            raise UserError("Wait until the search has ended, or stop it.")
        review, current = self.review, self.review.current
        with review.reading, current.journal.changing():
            current.refresh()
            edits: dict[str, dict[str, Any]] = {choice.image: {}}
            made, ids = {"added": 0, "removed": 0, "images": 0}, itertools.count(current.journal.next_id)
            for name in (entry.name for entry in current.listed() if entry.method and entry.name in self._places):
                offers = self._standing(name, result := review.result(name))
                offers = [o for o in offers if o.likeness >= choice.likeness and o.number not in choice.declined]
                if not offers:
                    continue
                shapes = [_renamed(offer.shape, next(ids)) for offer in offers if offer.shape]
                removed = [offer.removes for offer in offers if offer.removes]
                edits[name] = {"base": review.base_of(name, result), "add": shapes, "remove": removed}
                made = {key: made[key] + n for key, n in zip(made, (len(shapes), len(removed), 1), strict=True)}
            if not made["images"]:
                raise UserError("There is no offer to accept.")
            for name, edit in edits.items():
                edit |= {"action": SIMILAR, "image": current.stored[name].key, "sha256": current.stored[name].sha256}
            current.journal.append_batch(list(edits.values()))
            self._places = {}
        return made

    def _search_first(self) -> Finder:
        name, result = self._names[0], self._examples
        parts = list(self._parts(name, result, examples_in(result)))
        if not (taught := [marked for marked, *_ in parts if marked.added.any() or marked.removed.any()]):
            raise UserError("The objects that you changed are no examples; add some missed ones, or remove false ones.")
        finder = Finder(taught)
        if result.reviewed_at:
            self._passed_over[_DONE].append(name)
        else:
            self._offer(name, result, parts, finder)
        self._searched += 1
        return finder

    def _search_other(self, name: str, finder: Finder) -> None:
        try:
            result = self.review.result(name)
            if reason := _DONE if result.reviewed_at else refusal(result, self._shared):
                self._passed_over[reason].append(name)
            else:
                self._offer(name, result, self._parts(name, result, Examples([], [])), finder)
        except UserError as error:
            self._passed_over[str(error).replace(name, "the image").rstrip(".")].append(name)
        self._searched += 1

    def _parts(self, name: str, result: CorrectedPlate, examples: Examples) -> Iterator[_Part]:
        entry, removed = self.review.current.stored[name], _removed(result)
        false = removed[np.isin(removed[:, ID], examples.removed)]
        vessels: list[Vessel | None] = [*result.layout.vessels] or [None]
        for vessel in vessels:
            _, (prepared, _), scene = self.review.originals.seen(entry, self._shared, vessel, self._diameter)
            if scene is None:
                raise UserError(f"The model sees {name} at over {MOST_FEATURE_PIXELS // 10**6} megapixels, too many.")
            grid = prepared.grid
            inside = vessel.dish.radius_at(*grid.image_positions()) < 1 if vessel else np.ones(grid.shape, bool)
            there, gone = (_on_grid(runs, grid) * inside for runs in (result.runs, false))
            # An object that was removed to make room for a better outline was not false.
            keys, index = np.unique(gone[gone > 0], return_inverse=True)
            gone[np.isin(gone, keys[2 * np.bincount(index, there[gone > 0] > 0) > np.bincount(index)])] = 0
            added = there * np.isin(there, examples.added)
            kept = there * np.isin(there, np.setdiff1d(result.ids[result.counted], examples.added))
            classes = result.table["class"][np.isin(result.ids, added[added > 0])]
            marked = Marked(scene, inside & (there == 0), numbered(kept), numbered(added), numbered(gone), classes)
            yield _Part(marked, grid, np.unique(kept[kept > 0]), removed)

    def _offer(self, name: str, result: CorrectedPlate, parts: Iterable[_Part], finder: Finder) -> None:
        offers, settled = list[_Offer](), set(result.ids[result.confirmed].tolist())
        for part in parts:
            scores = zip(part.ids.tolist(), finder.false_objects(part.marked).tolist(), strict=True)
            found: list[tuple[float, dict[str, Any]]] = [
                *((score, {"removes": key}) for key, score in scores if score >= LEAST_LIKENESS and key not in settled),
                *((score, {"shape": shape}) for score, shape in _additions(result, part, finder)),
            ]
            offers += [_Offer(number=next(self._numbers), likeness=round(min(1, s), 3), **each) for s, each in found]
        # Measuring hundreds of objects takes seconds, so the image in view shows its outlines before that.
        if is_first := name == self._names[0]:
            self._store(name, result, offers)
        editor = Editor(result, self.review.originals.picture(self.review.current.stored[name]), FIRST_ADDED_ID)
        measured = [_measured(offer, editor) if offer.shape else offer for offer in offers]
        self._store(name, result, [offer for offer in measured if offer], is_new=not is_first)

    def _store(self, name: str, result: CorrectedPlate, offers: list[_Offer], is_new: bool = True) -> None:
        if is_new and not offers:
            return
        stored = _Offers(version=version_of(result), edits=[edit.number for edit in result.edits], offers=offers)
        with self._lock:
            self._places[name] = self._file.seek(0, os.SEEK_END)
            self._file.write(stored.model_dump_json().encode() + b"\n")
        brief = [(offer.number, offer.likeness, offer.removes) for offer in offers]
        self._found += [{"key": file_key(self.review.current.stored[name].key), "offers": brief}] * is_new

    def _standing(self, name: str, result: CorrectedPlate) -> list[_Offer]:
        """An image's offers, without those that a person's changes since, or a new count, have overtaken."""
        with self._lock:
            self._file.seek(self._places[name])
            stored = _Offers.model_validate_json(self._file.readline())
        if stored.version != version_of(result) or result.reviewed_at:
            return []
        if stored.edits == [edit.number for edit in result.edits]:
            return stored.offers
        removable = set(result.ids[result.counted & ~result.confirmed].tolist())
        return [o for o in stored.offers if (_has_room(o.shape, result) if o.shape else o.removes in removable)]


def _corrected_diameter(result: CorrectedPlate, shared: Shared) -> float | None:
    """The objects' usual width, if a person's additions show that the model found the wrong scale."""
    if "scale_diameter" not in result.entry.row or not examples_in(result).added or not result.counted.any():
        return None
    found: Any = result.entry.row["scale_diameter"] or shared.method.model_settings[0]["object_diameter"]
    usual = float(ball_diameter(np.median(result.table["pixels"][result.counted]), 2))
    return None if 1 / WRONG_SCALE < usual / found < WRONG_SCALE else usual


def _additions(result: CorrectedPlate, part: _Part, finder: Finder) -> Iterator[tuple[float, Shape]]:
    """The likeness and the outline of each object that could be added. Its only values are its place and class."""
    was_removed, offered = _on_grid(part.removed, part.grid) > 0, result.runs[:0]
    for patch, likeness, kind in finder.missed_objects(part.marked):
        outline = on_image(patch, part.grid) if was_removed[patch.box][patch.mask].mean() < 0.3 else None
        if outline := outline and gestures.without(outline, result.runs, offered):
            runs = runs_of(outline.mask, outline.top, outline.left)
            y, x = (np.argwhere(outline.mask).mean(axis=0) + np.array([outline.top, outline.left])).tolist()
            if result.allows(np.array([x]), np.array([y]))[0]:
                offered, values = np.concatenate([offered, runs]), {"x": x, "y": y, "class": kind}
                yield likeness, Shape(id=0, runs=packed(runs), path=svg_path(outline), values=values)


def _measured(offer: _Offer, editor: Editor) -> _Offer | None:
    assert offer.shape
    kind, confidence = int(str(offer.shape.values["class"])), min(offer.likeness, MOST_CONFIDENCE)
    shape = editor.offered(unpacked(offer.shape.runs), kind, confidence)
    return offer.model_copy(update={"shape": shape}) if shape else None


def _has_room(shape: Shape, result: CorrectedPlate) -> bool:
    patch, (x, y) = patch_of(unpacked(shape.runs)), (np.array([shape.values[axis]]) for axis in "xy")
    return not gestures.ids_under(patch, result.runs)[patch.mask].any() and bool(result.allows(x, y)[0])


def _outline(shape: Shape) -> dict[str, Any]:
    patch = patch_of(unpacked(shape.runs))
    height, width = patch.mask.shape
    return {"path": shape.path, "x": patch.left + width / 2, "y": patch.top + height / 2, "reach": max(height, width)}


def _renamed(shape: Shape, key: int) -> Shape:
    runs = unpacked(shape.runs)
    runs[:, ID] = key
    return shape.model_copy(update={"id": key, "runs": packed(runs)})


def _removed(result: CorrectedPlate) -> np.ndarray:
    """The runs of all objects that an image had and no longer has. They may overlap."""
    assert result.geometry
    own = unpacked(result.geometry.runs)
    shapes = [unpacked(shape.runs) for edit in result.edits for shape in edit.add if shape.id not in result.shapes]
    return np.concatenate([own[~np.isin(own[:, ID], result.ids)], *shapes])


def _on_grid(runs: np.ndarray, grid: Grid) -> np.ndarray:
    """Draw runs on the working grid, without an array of the image's size."""
    rows, columns = (np.rint(each.ravel()) for each in grid.image_positions())
    top, bottom = np.searchsorted(rows, [runs[:, ROW], runs[:, ROW] + 1])
    left, right = np.searchsorted(columns, [runs[:, START], runs[:, STOP]])
    sizes = (bottom - top) * (right - left)
    run = np.repeat(np.arange(len(runs)), sizes)
    down, across = np.divmod(np.arange(len(run)) - (np.cumsum(sizes) - sizes)[run], (right - left)[run])
    labels = np.zeros(grid.shape, np.int32)
    labels[top[run] + down, left[run] + across] = runs[run, ID]
    return labels
