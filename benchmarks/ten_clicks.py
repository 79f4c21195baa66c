"""Find more like this: the corrections that a kind's other images need, before and after ten clicks on one image.

A simulated person who knows the labels opens the image with the most objects that are wholly missed or wholly false,
and clicks ten of them at random. Drawing round an object that a click outlines wrongly costs a click too. They then
search all images and accept every offer unseen, at the default likeness. A correction is a missed or a false object, so
a merged pair counts as up to three.

The `unseen` kinds did not shape the search. The `development` and `familiar` kinds did; the latter show what accepting
does to a good result.
"""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import arguments, ours, show
from scipy import ndimage

from monai_multipath.apps.review import Change, Review
from monai_multipath.apps.review.similar import Choice, Search
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.datasets.truth import load_truth
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.matching import match_truth
from monai_multipath.objects.outlines import outlines
from monai_multipath.objects.truth import Truth
from monai_multipath.utils.errors import UserError

CLICKS = 10
MOST_COVERED = 0.3  # Of an object that is wholly missed or wholly false.
# Each kind's model, folder, the start of its images' names, and how many of them to take.
KINDS = {
    "unseen": [
        ("colonies", "agar", "", 20),
        ("cells", "cells/vicar_qpi/test", "", 6),
        ("cells", "cells/omnipose/test", "", 7),
        ("nuclei", "cells/deepliif/test", "", 2),
    ],
    "development": [
        ("nuclei", "cells/paramecium/train", "", 4),
        ("nuclei", "cells/chula_blood/train", "", 5),
        ("colonies", "cells/chula_blood/train", "", 5),
        ("cells", "cells/kromp/train", "Ganglioneuroblastoma", 4),
    ],
    "familiar": [
        ("nuclei", "bbbc039/train", "", 5),
        ("cells", "cells/usiigaci/train", "", 4),
        ("colonies", "autocellseg", "light", 3),
    ],
}


class Errors(NamedTuple):
    """An image's number of corrections, the true ids that are wholly missed, and the ids that are wholly false."""

    corrections: int
    missed: list[int]
    false: list[int]


def errors_in(review: Review, name: str, truth: Truth) -> Errors:
    result = review.result(name)
    found, true = result.labels(), truth.labels.clip(0)
    matching = match_truth(found, truth)

    def bare(ids: np.ndarray, labels: np.ndarray, others: np.ndarray) -> np.ndarray:
        inside = labels > 0
        sizes, covered = (np.bincount(labels[inside], w, ids.max(initial=0) + 1) for w in (None, others[inside] > 0))
        return ids[covered[ids] < MOST_COVERED * sizes[ids]]

    missed, false = np.flatnonzero(~matching.true) + 1, matching.found_ids[~matching.found]
    false_ids = result.ids[result.counted][bare(false, found, true) - 1]
    return Errors(len(missed) + len(false), bare(missed, true, found).tolist(), false_ids.tolist())


def click(review: Review, name: str, truth: Truth, errors: Errors) -> None:
    dish = next(iter(review.result(name).layout.vessels), None)
    review.originals.prepare_outlines(review.current.stored[name], review.shared(), dish).result()
    todo, left = [("add", key) for key in errors.missed] + [("remove", key) for key in errors.false], CLICKS
    for action, key in (todo[index] for index in np.random.default_rng(0).permutation(len(todo))):
        if not left:
            break
        left -= 1
        if action == "remove":
            review.apply(Change(action=action, image=name, ids=[key]))
            continue
        mask = truth.labels == key
        box = ndimage.find_objects(mask.view(np.uint8))[0]
        corner, depth = np.array([box[1].start, box[0].start]), ndimage.distance_transform_edt(np.pad(mask[box], 1))
        try:
            point = corner + np.unravel_index(depth.argmax(), depth.shape)[::-1] - 0.5
            review.apply(Change(action="add", image=name, points=[point.tolist()]))
            if left and not match_truth(review.result(name).labels(), truth).true[key - 1]:
                left -= 1
                review.apply(Change(action="undo", image=name))
                points = corner + next(outlines(mask[box].astype(int)))
                review.apply(Change(action="draw", image=name, points=points.tolist()))
        except UserError:  # It lies on the rim, where the page takes no object.
            continue


def measure(part: str, model: str, folder: str, start: str, count: int) -> tuple[int, int]:
    title = f"{model} on {folder.removeprefix('cells/')}"
    cases = [case for case in read_layouts([given.data / folder]).cases if case.name.startswith(start)][:count]
    results: Path = given.out / title.replace("/", " ")
    shutil.rmtree(results, ignore_errors=True)
    ours("predict", *(case.image[0] for case in cases), "--model", model, "--out", results)
    review = Review(results)
    truths = {case.image[0].name: load_truth(case, read_image(case.image), "instances", [1]) for case in cases}
    before = {name: errors_in(review, name, truth) for name, truth in truths.items()}
    taught = max(before, key=lambda name: len(before[name].missed) + len(before[name].false))
    click(review, taught, truths[taught], before[taught])
    others = [name for name in truths if name != taught]
    needed = sum(before[name].corrections for name in others)
    show(f"{title}: corrections on {len(others)} other images, before", needed)
    show("  of those, objects wholly missed or false", sum(len(before[n].missed + before[n].false) for n in others))
    try:
        for everywhere in (False, True):
            began, search = time.process_time(), Search(review, taught, everywhere)
            search.run()
            if problems := search.progress()["problems"]:
                raise RuntimeError(problems)
            if everywhere:
                show("  CPU seconds for each image, in a search of all", (time.process_time() - began) / len(truths))
            else:
                show("  CPU seconds until the offers on the image itself", time.process_time() - began, at_most=2)
        made = search.accept(Choice(image=taught))
        print(f"  accepted: {made['added']} added and {made['removed']} removed, in {made['images']} images")
    except UserError as error:
        print(f"  {error}")
    after = sum(errors_in(review, name, truths[name]).corrections for name in others)
    show("  corrections after", after, at_most=needed / 2 if part == "unseen" else None)
    return needed, after


given = arguments(__doc__, *KINDS, models=("all", "plates", "cells"))
for part in given.parts:
    kinds = [kind for kind in KINDS[part] if given.models in ("all", "plates" if kind[0] == "colonies" else "cells")]
    needed, after = np.sum([measure(part, *kind) for kind in kinds], axis=0)
    show(
        f"All {part} kinds: corrections after, over those before",
        after / needed,
        at_most=0.5 if part == "unseen" else 1.1,
    )
