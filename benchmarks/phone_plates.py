"""The shipped colony model on laboratories that it never saw: counts, ranges and flags, and plates painted empty."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import arguments, show
from scipy import ndimage
from skimage import draw

from monai_multipath import Predictor
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import Picture

LABELS = Path(__file__).parents[1] / "recipes/colonies/labels"
UNSEEN_MAKRAI = ("sp11_img01.jpg", "sp22_img24.jpg", "sp23_img14.jpg")
TARGETS = {"agar": 0.07, "makrai": 0.03}
FEW = 20


def plates(data: Path) -> list[tuple[str, Path, np.ndarray]]:
    """Each plate's source, file and boxes."""
    found, boxes = [], defaultdict(list)
    for source in ("agar", "makrai"):
        for case in read_layouts([data / source]).cases:
            if source == "agar" or case.name in UNSEEN_MAKRAI:
                found.append(
                    (source, data / source / "images" / case.name, case.marks.on(read_image(case.image)).extents())
                )
    for row in csv.DictReader((LABELS / "boxes.csv").read_text().splitlines()):
        boxes[row["image"]] += [float(row[side]) for side in ("xmin", "ymin", "xmax", "ymax") if row[side]]
    for row in csv.DictReader((LABELS / "photos.csv").read_text().splitlines()):
        if row["subset"] == "test" and (name := row["image"]) in boxes:
            found.append((row["source"], data / "plates_unlabelled/images" / name, np.reshape(boxes[name], (-1, 4))))
    return found


def painted_out(picture: Picture, boxes: np.ndarray) -> Picture:
    """Fill each colony, with its halo, smoothly from the agar round it."""
    hole = np.zeros(picture.shape, bool)
    for left, top, right, bottom in boxes:
        radii = 0.7 * (bottom - top) + 4, 0.7 * (right - left) + 4
        hole[draw.ellipse((top + bottom) / 2, (left + right) / 2, *radii, hole.shape)] = True
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    filled = ndimage.uniform_filter(picture.pixels[:, *nearest].astype(np.float32), 25, axes=(1, 2))
    return Picture(np.where(hole, filled.round(), picture.pixels).astype(np.uint8), rgb=True)


given = arguments(__doc__, "counts", "painted")
predictor, all_plates = Predictor("colonies"), plates(given.data)

if "counts" in given.parts:
    rows = []
    for source, path, boxes in all_plates:
        result = predictor(path)
        rows.append((source, len(boxes), result.count, *(result.count_range or (np.nan, np.nan)), bool(result.flags)))
        print(f"{path.name:36}{len(boxes):5}{result.count:5}  {result.count_range}  {' | '.join(result.flags)}")
    sources, true, found, low, high, flagged = map(np.array, zip(*rows, strict=True))
    miss = abs(found - true)
    for source in dict.fromkeys(sources):
        error = miss[sources == source].sum() / true[sources == source].sum()
        show(f"{source}: count error", error, at_most=TARGETS.get(source))
    show(f"{(true < FEW).sum()} plates of under {FEW} colonies: mean miss", miss[true < FEW].mean(), at_most=1.5)
    show(
        f"{len(rows)} plates: share whose range holds the count", np.mean((low <= true) & (true <= high)), at_least=0.85
    )
    right = miss <= 0.1 * true
    show(f"{right.sum()} plates within 10%: share flagged", flagged[right].mean(), at_most=0.1)
    show(f"{(~right).sum()} others: share flagged", flagged[~right].mean())
    show(f"{(~flagged).sum()} plates without a flag: count error", miss[~flagged].sum() / true[~flagged].sum())

if "painted" in given.parts:
    counts = np.array([predictor(painted_out(read_image(path), b)).count for s, path, b in all_plates if s in TARGETS])
    show(
        f"{len(counts)} plates with their colonies painted out: share that count 0", np.mean(counts == 0), at_least=0.9
    )
    show("The same: mean count", counts.mean())
