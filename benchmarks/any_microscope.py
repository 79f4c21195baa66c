"""The shipped cell and nucleus models on every test folder, without a diameter; at other scales; and fine-tuned."""

from pathlib import Path

import numpy as np
from harness import arguments, evaluate, show, train
from skimage import data as pictures
from skimage.util import view_as_blocks

from monai_multipath import Predictor, Segmentation
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference.flags import FEW_AND_LARGE, LOST
from monai_multipath.io.annotations.masks import numbered
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import Picture
from monai_multipath.preprocessing.grid import resize

SETS = {
    "nuclei": ("bbbc039", "dsb2018", "cells/dsb2018_stage1", "cells/tnbc", "cells/deepliif"),
    "cells": ("cells/bbbc030", "cells/usiigaci", "cells/vicar_qpi", "cells/omnipose"),
}
UNSEEN = ("deepliif", "vicar_qpi", "omnipose")
TARGETS = {"dsb2018_stage1": 0.84, "usiigaci": 0.70}
OVERLAPS = np.arange(0.5, 0.91, 0.05)
ZOOMS, IMAGES_A_SET = (0.4, 0.6, 1.7, 3), 3
PHOTOS = ("coffee", "page", "clock", "moon", "retina")  # None of these trained a model.


def examples(folder: Path) -> list[tuple[Picture, np.ndarray]]:
    cases = read_layouts([given.data / folder / "test"]).cases
    return [(read_image(case.image), numbered(read_image(case.mask).pixels[0]).astype(int)) for case in cases]


def matches(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The number of pairs above each of ``OVERLAPS``. Above 0.5 no object can be in two."""
    pairs, shared = np.unique(np.stack([found, true])[:, (found > 0) & (true > 0)], axis=1, return_counts=True)
    iou = shared / (np.bincount(found.ravel())[pairs[0]] + np.bincount(true.ravel())[pairs[1]] - shared)
    return (iou[:, None] > OVERLAPS).sum(axis=0)


def is_lost(result: Segmentation) -> bool:
    return bool({LOST, FEW_AND_LARGE} & set(result.flags))


def zoomed(picture: Picture, zoom: float) -> Picture:
    shape = tuple(round(side * zoom) for side in picture.shape)
    pixels = np.stack([resize(plane, shape) for plane in picture.pixels]).round().astype(picture.pixels.dtype)
    return Picture(pixels, rgb=picture.rgb)


given = arguments(__doc__, "accuracy", "scales", "lost", "fine-tuned")
predictors = {name: Predictor(name) for name in SETS}
folders = [(name, Path(folder)) for name, sets in SETS.items() for folder in sets]

far_off = []
for name, folder in folders * ("accuracy" in given.parts):
    results = [(predictors[name](picture), true) for picture, true in examples(folder)]
    counts = np.array([(result.count, true.max()) for result, true in results])
    f1 = 2 * sum(matches(result.labels, true) for result, true in results) / counts.sum()
    title = f"{name} on {folder.name}{' (no training image from its source)' * (folder.name in UNSEEN)}"
    show(f"{title}: F1", f1[0], at_least=TARGETS.get(folder.name))
    show("  mean F1 from 0.5 to 0.9", f1.mean())
    show("  count error", np.ptp(counts, axis=1).sum() / counts[:, 1].sum())
    show(f"  of {len(results)} images, flagged as unknown", sum(is_lost(result) for result, _ in results))
    show("  with any flag", sum(bool(result.flags) for result, _ in results))
    far_off += [bool(result.flags) for result, true in results if abs(result.count - true.max()) > true.max() / 2]
if far_off:
    show(f"Of {len(far_off)} images whose count is off by half, the share with a flag", np.mean(far_off), at_least=0.8)

if "scales" in given.parts:
    counts = np.array(
        [
            [predictors[name](zoomed(picture, zoom)).count for zoom in (1, *ZOOMS)]
            for name, folder in folders
            for picture, _ in examples(folder)[:IMAGES_A_SET]
        ]
    )
    for zoom, column in zip(ZOOMS, counts[:, 1:].T, strict=True):
        change = abs(column - counts[:, 0])
        show(
            f"{len(counts)} images at {zoom} times their size: change of counts",
            change.sum() / counts[:, 0].sum(),
            at_most=0.03,
        )
        show("  the median image's", np.median(change / counts[:, 0].clip(1)))

if "lost" in given.parts:
    photos = [getattr(pictures, name)() for name in PHOTOS] + sorted((given.data / "makrai/images").iterdir())[:3]
    wrong_model = {"cells": (), "nuclei": ("cells/usiigaci", "cells/omnipose")}
    for name, predictor in predictors.items():
        others = [picture for folder in wrong_model[name] for picture, _ in examples(Path(folder))]
        for title, images in (("photos", photos), ("images for the other model", others)):
            if images:
                show(f"{name}: of {len(images)} {title}, flagged", sum(is_lost(predictor(each)) for each in images))
        empty = []
        for picture, true in (each for folder in SETS[name] for each in examples(Path(folder))):
            rows, columns = (side // 128 * 128 for side in true.shape)
            for row, column in (
                np.argwhere(~view_as_blocks(true[:rows, :columns], (128, 128)).any(axis=(2, 3)))[:1] * 128
            ):
                empty.append(Picture(picture.pixels[:, row : row + 128, column : column + 128].copy(), rgb=picture.rgb))
        show(
            f"{name}: of {len(empty)} cuts of background, counted as empty", sum(not predictor(e).count for e in empty)
        )

if "fine-tuned" in given.parts:
    source = given.data / "cells/tnbc"
    names = [case.name for case in read_layouts([source / "train"]).cases]
    others = [word for name in names if name not in names[::9] for word in ("--exclude", name)]
    for title, options in (
        ("from cells, 5", ("--from", "cells", "--minutes", 5)),
        ("from scratch, 10", ("--minutes", 10)),
    ):
        run = given.out / title
        train(source / "train", run, *options, *others)
        show(
            f"Five images of tnbc, {title} minutes: F1",
            evaluate(source / "test", run, given.out / f"{title} scores")["f1"],
        )
