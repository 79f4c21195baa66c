"""How many corrections the model saves after it has learned from those made in the review page."""

from pathlib import Path

import numpy as np
from harness import arguments, evaluate, ours, read_json, show
from scipy import ndimage

from monai_multipath.apps.review import Change, Review
from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.datasets.truth import load_truth
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.matching import match_truth
from monai_multipath.objects.outlines import outlines


def correct(review: Review, case: Case) -> None:
    """Do what a person would who knows the truth: remove, click, and draw where a click does not give the object."""
    truth = load_truth(case, read_image(case.image), "instances", [1])
    dish = next(iter(review.result(case.name).layout.vessels), None)
    review.originals.prepare_outlines(review.current.stored[case.name], review.shared(), dish).result()
    # An outline can replace one that two objects shared, and then the other is missing.
    for action in ("add", "draw", "draw", "draw"):
        result = review.result(case.name)
        matching = match_truth(result.labels(), truth)
        if wrong := result.ids[result.counted][matching.found_ids[~matching.found] - 1].tolist():
            review.apply(Change(action="remove", image=case.name, ids=wrong))
        for label in np.flatnonzero(~matching.true) + 1:
            if (mask := truth.labels == label).sum() > 3:
                middle = np.add(ndimage.center_of_mass(mask)[::-1], 0.5)
                points = [middle.tolist()] if action == "add" else next(outlines(mask.astype(int))).tolist()
                review.apply(Change(action=action, image=case.name, points=points))
    review.apply(Change(action="done", image=case.name))


def learning(title: str, model: str, taught: Path, which: slice, tested: Path) -> None:
    cases, results, run = read_layouts([taught]).cases, given.out / title, given.out / f"{title}-run"
    chosen = cases[which][:5]
    if not run.exists():
        ours("predict", *(case.image[0] for case in chosen), "--model", model, "--out", results)
        review = Review(results)
        for case in chosen:
            correct(review, case)
            print(f"{title}: {case.name} is corrected to {review.result(case.name).counted.sum()}", flush=True)
        ours("train", results, "--out", run, "--minutes", 5)
    others = [word for case in cases if taught == tested and case not in chosen for word in ("--only", case.name)]
    needed = []
    for name, each in (("before", model), ("after", run)):
        rows = evaluate(tested, each, given.out / f"{title}-{name}", *others)["per_image"]
        needed.append(sum(row["found"] + row["true"] - 2 * row["matched"] for row in rows))
        show(f"{title}: corrections needed on {len(rows)} other images, {name}", needed[-1])
    show(f"{title}: share saved", 1 - needed[1] / needed[0], at_least=1 / 3)
    helped = read_json(run / "training.json")["comparison"]["helped"]
    print(f"{title}: the page's verdict is", {True: "better", False: "no better", None: "too few to tell"}[helped])


given = arguments(__doc__, "plates", "cells")

if "plates" in given.parts:
    for first in range(4):
        learning(f"agar-{first + 1}", "colonies", given.data / "agar", slice(first, None, 4), given.data / "agar")
if "cells" in given.parts:
    learning("tnbc", "cells", given.data / "cells/tnbc/train", slice(None, None, 9), given.data / "cells/tnbc/test")
