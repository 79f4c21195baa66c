"""The scores that ``evaluate`` reports, for one image and for a data set."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.handlers import MeanDice
from monai.metrics import DiceMetric, compute_hausdorff_distance, compute_surface_dice

from ..datasets.truth import Truth
from ..io.annotations.masks import UNKNOWN
from ..io.images.picture import ball_diameter
from ..objects.matching import Matching, match_truth
from ..postprocessing.separating import Objects
from .confusion import confusion_of, summarise_confusion
from .tallies import FOUND, MATCHED, STATISTICS, TRUE, tally

SIZE_EDGES = (0, 5, 10, 20, 40, 80, np.inf)


class ForegroundDice(MeanDice):
    """``MeanDice`` without the background, which scores a false positive on an empty image as 0, not NaN.

    Args:
        num_classes: the number of classes, background included.
        output_transform: takes the engine's output to ``(y_pred, y)``.
    """

    def __init__(self, num_classes: int, output_transform: Callable[[Any], Any] = lambda output: output) -> None:
        super().__init__(output_transform=output_transform)
        self.metric_fn = DiceMetric(include_background=False, ignore_empty=False, num_classes=num_classes)


class _ClassScore(NamedTuple):
    """The scores of one class in one image. All are NaN if the class is in neither the prediction nor the truth."""

    dice: float = np.nan
    hd95: float = np.nan
    surface_dice: float = np.nan


@dataclass(frozen=True)
class Score:
    """One image's scores. Those that its labels cannot give, such as Dice from boxes, are NaN."""

    tally: list[float]
    dice: float = np.nan
    background_dice: float = np.nan
    by_size: np.ndarray | None = None
    """The numbers of true objects and of matched ones, in each bin of diameter."""
    by_class: tuple[_ClassScore, ...] = ()
    """For each foreground class, if surfaces were scored."""
    unit: str = "px"
    """Of the distances in ``by_class``."""
    confusion: np.ndarray | None = None
    """The objects by their true and their predicted class, for a model of several; see :func:`confusion_of`."""

    @property
    def wrong_classes(self) -> int:
        """The number of matched objects that have the wrong class."""
        return 0 if self.confusion is None else int(self.confusion[1:, 1:].sum() - self.confusion[1:, 1:].trace())

    @property
    def mistakes(self) -> float:
        """The number of false, missed and misclassified objects or, if only a count is known, how far off it is."""
        found, true, matched = (self.tally[column] for column in (FOUND, TRUE, MATCHED))
        return abs(found - true) if np.isnan(matched) else found + true - 2 * matched + self.wrong_classes


def class_maps(objects: Objects, truth: Truth, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Rasterise the predicted and the true classes.

    Args:
        objects: the detections.
        truth: the image's ground truth, which must have a label image.
        classes: the number of classes, background included. With 2, every object is of class 1.

    Returns:
        The predicted and the true class of each pixel, with 0 in both where the truth is unknown.
    """
    assert truth.labels is not None
    found, true = (objects.class_map(), truth.class_map()) if classes > 2 else (objects.labels > 0, truth.labels > 0)
    is_known = (truth.labels != UNKNOWN) & ((true > 0) | (truth.labels == 0))
    return (found * is_known).astype(np.uint8), true.astype(np.uint8)


def score_image(
    objects: Objects, truth: Truth, classes: int, spacing: Sequence[float] | None = None, unit: str = "px"
) -> tuple[Score, Matching | None]:
    """Score one image's detections.

    Args:
        objects: the detections.
        truth: the image's ground truth.
        classes: the model's number of classes, background included.
        spacing: the pixel size along each axis. If it is given, each class's surface is scored too.
        unit: of ``spacing``.

    Returns:
        The scores, and the matching of objects, which is ``None`` if the truth is only a count.
    """
    if truth.labels is None:
        return Score([len(objects), truth.count, np.nan, np.nan, 0]), None
    matching = match_truth(objects.labels, truth)
    diameters = ball_diameter(matching.true_sizes, objects.labels.ndim)
    by_size = np.array([np.histogram(chosen, SIZE_EDGES)[0] for chosen in (diameters, diameters[matching.true])])
    confusion = confusion_of(matching, objects.classes, truth.object_classes, classes) if classes > 2 else None
    if truth.boxes is not None:
        return Score(tally(matching), by_size=by_size, confusion=confusion), matching
    if classes > 2 and (truth.classes is None or (spacing is None and not truth.is_regions)):
        classes, spacing = 2, None  # Single objects' classes are scored by object, so Dice is the whole foreground's.
    found, true = (torch.from_numpy(plane)[None, None] for plane in class_maps(objects, truth, classes))
    dice = np.asarray(DiceMetric(include_background=True, ignore_empty=False, num_classes=classes)(found, true))[0]
    by_class = tuple(
        _score_class(found == index, true == index, float(dice[index]), spacing)
        for index in range(1, classes)
        if spacing is not None
    )
    return Score(tally(matching), float(dice[1:].mean()), float(dice[0]), by_size, by_class, unit, confusion), matching


def _score_class(found: torch.Tensor, true: torch.Tensor, dice: float, spacing: Sequence[float]) -> _ClassScore:
    if not found.any() and not true.any():
        return _ClassScore()
    if not found.any() or not true.any():
        # There is no distance to measure, and leaving the image out would reward missing a class.
        diagonal = np.linalg.norm(np.multiply(true.shape[2:], spacing))
        return _ClassScore(0.0, float(diagonal), 0.0)
    steps = [float(step) for step in spacing]
    tolerance = max(steps) * (1 + 1e-5)  # MONAI rounds distances to float32.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*always_return_as_numpy")  # MONAI warns of its own call.
        hd95 = compute_hausdorff_distance(found, true, include_background=True, percentile=95, spacing=steps)
        surface_dice = compute_surface_dice(found, true, [tolerance], include_background=True, spacing=steps)
    return _ClassScore(dice, float(hd95), float(surface_dice))


def summarise(scores: Sequence[Score]) -> dict[str, Any]:
    """Pool the scores of a data set's images.

    Args:
        scores: from :func:`score_image`.

    Returns:
        The figures of ``metrics.json``, with ``None`` for those that the labels cannot give.
    """
    tallies = np.array([score.tally for score in scores], dtype=float)
    figures = {"dice": float(np.mean([score.dice for score in scores]))}
    figures |= {name: statistic(tallies) for name, statistic in STATISTICS.items()}
    return {
        "images": len(scores),
        "true_objects": int(tallies[:, TRUE].sum()),
        "found_objects": int(tallies[:, FOUND].sum()),
        **{name: None if np.isnan(value) else float(value) for name, value in figures.items()},
        "recall_by_size": _recall_by_size(scores),
        **_summarise_object_classes(scores, tallies),
        **_summarise_classes([score for score in scores if score.by_class]),
    }


def _recall_by_size(scores: Sequence[Score]) -> list[dict[str, Any]]:
    counts = [score.by_size for score in scores if score.by_size is not None]
    true, matched = sum(counts, np.zeros((2, len(SIZE_EDGES) - 1), int)).tolist()
    bins = [f"{low} to {high}" if high < np.inf else f"{low} and over" for low, high in itertools.pairwise(SIZE_EDGES)]
    return [
        {"diameter_px": name, "objects": objects, "recall": hits / objects}
        for name, objects, hits in zip(bins, true, matched, strict=True)
        if objects
    ]


def _summarise_object_classes(scores: Sequence[Score], tallies: np.ndarray) -> dict[str, Any]:
    confusions = [score.confusion for score in scores if score.confusion is not None]
    if len(confusions) < len(scores):
        return {"class_f1": None, "class_accuracy": None, "objects_by_class": []}
    right = tallies.copy()
    right[:, MATCHED] -= [score.wrong_classes for score in scores]
    return {"class_f1": STATISTICS["f1"](right), **summarise_confusion(np.sum(confusions, axis=0))}


def _summarise_classes(scores: Sequence[Score]) -> dict[str, Any]:
    units = {score.unit for score in scores}
    unit = units.pop() if len(units) == 1 else None
    rows: list[dict[str, Any]] = []
    for one_class in zip(*(score.by_class for score in scores), strict=True):
        present = [score for score in one_class if not np.isnan(score.dice)]
        row = {name: _mean([getattr(score, name) for score in present]) for name in _ClassScore._fields}
        if unit is None:  # Distances in different units have no mean.
            row["hd95"] = None
        rows.append({"images": len(present), **row})
    overall = {name: _mean([row[name] for row in rows if row[name] is not None]) for name in ("hd95", "surface_dice")}
    return {**overall, "distance_unit": unit, "by_class": rows}


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
