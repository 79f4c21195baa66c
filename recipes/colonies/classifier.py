"""Fitting the colony model's false-positive classifier to its detections on real, degraded and synthetic plates."""

import multiprocessing
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_multipath import Predictor
from monai_multipath.apps.colonies.classifier.fitting import LabelledPlate, fit_classifier, fit_range, thinned
from monai_multipath.apps.colonies.classifier.network import CANDIDATE_THRESHOLDS, FalsePositiveClassifier
from monai_multipath.apps.colonies.classifier.steps import candidates_in
from monai_multipath.apps.colonies.detection.dish import Dish
from monai_multipath.apps.colonies.detection.vessels import find_dish
from monai_multipath.apps.colonies.simulation.plate import ASSAYS, simulate_plate
from monai_multipath.apps.colonies.simulation.spoiling import spoil
from monai_multipath.core.installed import COLONY_BUNDLE
from monai_multipath.core.settings import Settings
from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference.detections import PredictedPart
from monai_multipath.io.annotations.masks import numbered
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import Picture
from monai_multipath.objects.geometry import moments
from monai_multipath.objects.matching import match_annotations

from .plates import KEPT_FOR_MEASURING, photos, read_boxes

SPOILT_COPIES = {"makrai": 14, "autocellseg": 3, "psi": 3, "fluopi": 3}
FAINT_COPIES = {"makrai": 10, "autocellseg": 3, "psi": 2, "fluopi": 2}
DRAWN_PLATES, OTHER_ASSAYS = 90, 80  # Without the latter, it would remove dyed spots and plaques.
WEIGHTS = {"real": 2.0, "spoilt": 1.0, "faint": 1.5, "drawn": 0.7}
FOLDS = {"psi": 0, "autocellseg": 1}  # The other sources are the third.
# More false finds than this are drawn condensation, which no eye could tell from colonies either.
MOST_FALSE_FINDS = 250
NO_BOXES = np.zeros((0, 4))


class RealPlate(NamedTuple):
    """``truth`` is the colonies' boxes, or the case that holds them."""

    source: str
    image: Path
    truth: np.ndarray | Case
    doubtful: np.ndarray = NO_BOXES


class Example(NamedTuple):
    """``judged`` leaves pieces of colonies unknown, since they are growth; ``true`` is the plate's count."""

    kind: str
    fold: int
    judged: LabelledPlate
    true: int


def real_plates(data: Path) -> Iterator[RealPlate]:
    boxes, doubtful = read_boxes("boxes.csv"), read_boxes("doubtful.csv")
    for row in photos("training"):
        if (name := row["image"]) in boxes:
            image = data / "plates_unlabelled/images" / name
            yield RealPlate(row["source"], image, boxes[name], doubtful.get(name, NO_BOXES))
    for source in ("makrai", "autocellseg"):
        for case in read_layouts([data / source]).cases:
            if case.name not in KEPT_FOR_MEASURING:
                yield RealPlate(source, data / source / "images" / case.name, case)


def dots_of(labels: np.ndarray) -> np.ndarray:
    return np.tile(moments(numbered(labels.clip(0)))[1][:, ::-1] + 0.5, 2)


@cache
def predictor() -> Predictor:
    os.environ["OMP_NUM_THREADS"] = "1"  # Each core has a process of its own.
    return Predictor("colonies", device="cpu")


def judge(kind: str, fold: int, pixels: np.ndarray, colonies: np.ndarray, doubtful: np.ndarray) -> Example:
    prepared = predictor().prepare(Picture(pixels, rgb=True))
    objects, candidates = candidates_in(PredictedPart(prepared, predictor().maps(prepared)), predictor().settings)
    corner, zoom = np.array([side.start for side in prepared.grid.window])[::-1], prepared.grid.zoom[::-1]
    middles = (colonies[:, :2] + colonies[:, 2:]) / 2
    middles = middles[((middles > 0) & (middles < pixels.shape[:0:-1])).all(axis=1)]
    verdicts = np.zeros(len(objects))
    if len(objects):
        matched = match_annotations(objects.labels, np.tile((middles - corner) * zoom, 2)).found
        clumps = ndimage.maximum(ndimage.label(objects.labels)[0], objects.labels, np.arange(1, len(objects) + 1))
        centres = (moments(objects.labels)[1][:, None, ::-1] + 0.5) / zoom + corner
        in_doubt = ((centres >= doubtful[:, :2]) & (centres <= doubtful[:, 2:])).all(axis=2).any(axis=1)
        verdicts = np.select([matched, in_doubt | np.isin(clumps, clumps[matched])], [1, np.nan], 0)
    return Example(kind, fold, LabelledPlate(candidates, verdicts, WEIGHTS[kind]), len(middles))


def from_real(number: int, plate: RealPlate, faint: bool) -> list[Example]:
    picture, colonies, fold = read_image(plate.image), plate.truth, FOLDS.get(plate.source, 2)
    if isinstance(colonies, Case):
        annotations = colonies.annotations
        colonies = annotations.on(picture).extents() if annotations else dots_of(read_image(colonies.mask).pixels[0])
    pixels = np.ascontiguousarray(np.broadcast_to(picture.pixels, (3, *picture.shape)))
    examples, dish = [] if faint else [judge("real", fold, pixels, colonies, plate.doubtful)], find_dish(pixels)
    for copy in range((FAINT_COPIES if faint else SPOILT_COPIES).get(plate.source, 0)):
        random = np.random.default_rng([number, copy, faint])
        photo, annotations = spoil(random, pixels, dish, np.vstack([colonies, plate.doubtful]), faint)
        parts = np.split(annotations, [len(annotations) - len(plate.doubtful)])
        examples.append(judge("faint" if faint else "spoilt", fold, photo, *parts))
    return examples


def drawn(number: int) -> list[Example]:
    random = np.random.default_rng([7, number])
    width, clean = int(random.choice([900, 1024, 1400])), random.random() < 0.5
    shares = np.array([assay.share for assay in ASSAYS[1:]])
    assay = ASSAYS[1 + random.choice(len(shares), p=shares / shares.sum())] if number >= DRAWN_PLATES else None
    plate = simulate_plate(random, width, clean=clean, stark=random.random() < 0.4, assay=assay)
    pixels, colonies = plate.pixels, dots_of(plate.labels)
    if clean and random.random() < 0.8:
        pixels, colonies = spoil(random, pixels, Dish(np.array(pixels.shape[1:]) / 2, np.eye(2) * width / 2), colonies)
    return [judge("drawn", number % 3, pixels, colonies, NO_BOXES)]


def gather(data: Path) -> list[Example]:
    with multiprocessing.get_context("spawn").Pool() as pool:
        plates = list(enumerate(real_plates(data)))
        lists = pool.starmap(from_real, [(*plate, False) for plate in plates], 1)
        lists += pool.map(drawn, range(DRAWN_PLATES + OTHER_ASSAYS), 1)
        lists += pool.starmap(from_real, [(*plate, True) for plate in plates], 1)
    return [each for some in lists for each in some if (each.judged.is_colony == 0).sum() <= MOST_FALSE_FINDS]


def with_range(look: FalsePositiveClassifier, examples: list[Example]) -> FalsePositiveClassifier:
    """Set the range on real plates, whole and thinned, each judged by a classifier that never saw its source."""
    random, plates = np.random.default_rng(0), []
    for fold in range(3):
        unaware = fit_classifier([each.judged for each in examples if each.fold != fold])
        for kind, _, judged, true in (each for each in examples if each.fold == fold and each.kind != "drawn"):
            plate = judged._replace(weight=1.0 if kind == "real" else 0.1)
            sparse = thinned(plate, random)
            plates += [(unaware, plate, true), (unaware, sparse, int((sparse.is_colony == 1).sum()))]
    below, above = fit_range(plates)
    return replace(look, below=below, above=above)


def add_classifier(data: Path, cache: Path) -> None:
    """Fit the classifier to the bundle's network, and put it into the bundle. ``cache`` keeps the features."""
    if not cache.exists():
        cache.write_bytes(pickle.dumps(gather(data)))
    examples = pickle.loads(cache.read_bytes())
    look = with_range(fit_classifier([each.judged for each in examples]), examples)
    settings = Settings.load(COLONY_BUNDLE)
    thresholds = settings.thresholds.model_copy(update=CANDIDATE_THRESHOLDS | {"confidence": 0.5})
    settings.model_copy(update={"classifier": look.stored(), "thresholds": thresholds}).save(COLONY_BUNDLE)
    print(f"Fitted to {len(examples)} plates. Range below: {look.below}; above: {look.above}.")
