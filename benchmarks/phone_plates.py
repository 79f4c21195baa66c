"""The shipped colony model on laboratories that it never saw: counts, ranges and flags, and plates painted empty."""

import csv
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import arguments, show
from PIL import Image, ImageFilter
from scipy import ndimage
from skimage import draw

from monai_multipath import Predictor
from monai_multipath.apps.colonies.results import stated_count
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import Picture

LABELS = Path(__file__).parents[1] / "recipes/colonies/labels"
UNSEEN_MAKRAI = ("sp11_img01.jpg", "sp22_img24.jpg", "sp23_img14.jpg")
TARGETS = {"agar": 0.06, "makrai": 0.025}
FEW = 20
GOOD, BAD = 0.1, 0.2  # A good count is off by at most the first share, and a bad one by more than the second.
DEGRADED_SIDE = 1200
NOT_SPREAD = {
    "assays/not_countable": ("*",),
    "assays/arrays": ("*",),
    "plates_unlabelled/images": ("ast_*", "pyphe_*", "cellprofiler_1832*", "chang_Day_2*", "mcount_96*"),
}


def plates(data: Path, subset: str) -> list[tuple[str, Path, np.ndarray]]:
    """Each plate's source, file and boxes. Thresholds and flags are chosen on the subset ``training`` alone."""
    found, boxes = [], defaultdict(list)
    for source in ("agar", "makrai") if subset == "test" else ("makrai",):
        for case in read_layouts([data / source]).cases:
            if source == "agar" or (case.name in UNSEEN_MAKRAI) == (subset == "test"):
                found.append(
                    (
                        source,
                        data / source / "images" / case.name,
                        case.annotations.on(read_image(case.image)).extents(),
                    )
                )
    for row in csv.DictReader((LABELS / "boxes.csv").read_text().splitlines()):
        boxes[row["image"]] += [float(row[side]) for side in ("xmin", "ymin", "xmax", "ymax") if row[side]]
    for row in csv.DictReader((LABELS / "photos.csv").read_text().splitlines()):
        if row["subset"] == subset and (name := row["image"]) in boxes:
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


def degraded(picture: Picture) -> dict[str, np.ndarray]:
    """Make a copy that is out of focus by about 0.3 mm, and one that is dim, noisy and strongly compressed."""
    photo = Image.fromarray(np.moveaxis(picture.pixels, 0, -1))
    photo.thumbnail((DEGRADED_SIDE,) * 2)
    noise, file = np.random.default_rng(0).normal(0, 5, np.shape(photo)), io.BytesIO()
    Image.fromarray((0.35 * np.array(photo) + noise).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=40)
    blurred = photo.filter(ImageFilter.GaussianBlur(0.003 * min(photo.size)))
    return {"blurred": np.array(blurred), "dim": np.array(Image.open(file))}


def show_flags(title: str, results: list[tuple[int, int, list[str]]], has_targets: bool = False) -> None:
    """Print how many good and bad plates each flag marks, from each plate's true count, our count and flags."""
    good = [flags for true, found, flags in results if abs(found - true) <= GOOD * true]
    bad = [flags for true, found, flags in results if abs(found - true) > BAD * true]
    print(f"{title:62}{f'of {len(good)} good':>12}{f'of {len(bad)} bad':>12}")
    for flag in sorted({flag for *_, flags in results for flag in flags}):
        print(f"  {flag:60}{sum(flag in flags for flags in good):12}{sum(flag in flags for flags in bad):12}")
    on_good, on_bad = (sum(map(bool, each)) / max(1, len(each)) for each in (good, bad))
    show(f"{title}: share of the good plates flagged", on_good, at_most=0.1 if has_targets else None)
    show(f"{title}: share of the bad plates flagged", on_bad, at_least=2 / 3)


given = arguments(__doc__, "counts", "degraded", "not-spread", "painted", subset=("test", "training"))
predictor, all_plates = Predictor("colonies"), plates(given.data, given.subset)

if "counts" in given.parts:
    rows, results = [], []
    for source, path, boxes in all_plates:
        result = predictor(path)
        rows.append((source, len(boxes), result.count, *result.count_range, bool(result.flags)))
        results.append((len(boxes), result.count, result.flags))
        print(f"{path.name:36}{len(boxes):5}{result.count:5}  {result.count_range}  {' | '.join(result.flags)}")
    sources, true, found, low, high, flagged = map(np.array, zip(*rows, strict=True))
    miss = abs(found - true)
    for source in dict.fromkeys(sources):
        error = miss[sources == source].sum() / true[sources == source].sum()
        show(f"{source}: count error", error, at_most=TARGETS.get(source))
    show(f"{(true < FEW).sum()} plates of under {FEW} colonies: mean miss", miss[true < FEW].mean(), at_most=1.5)
    holds = np.mean((low <= true) & (true <= high))
    show(f"{len(rows)} plates: share whose range holds the count", holds, at_least=0.85)
    show(f"{(~flagged).sum()} plates without a flag: count error", miss[~flagged].sum() / true[~flagged].sum())
    show_flags("Photos as taken", results, has_targets=True)

if "degraded" in given.parts:
    copies = defaultdict(list)
    for _, path, boxes in all_plates:
        for kind, pixels in degraded(read_image(path)).items():
            result = predictor(pixels)
            copies[kind].append((len(boxes), result.count, result.flags))
    for kind, results in copies.items():
        show_flags(f"{kind.title()} copies", results)

if "not-spread" in given.parts:
    stated = []
    for folder, patterns in NOT_SPREAD.items():
        for path in (path for pattern in patterns for path in sorted((given.data / folder).glob(pattern))):
            result = predictor(path)
            stated.append(stated_count({"count": result.count, "flags": " | ".join(result.flags)}))
            print(f"{path.name:40}{stated[-1]:>14}  {' | '.join(result.flags)}")
    share = np.mean([isinstance(count, str) for count in stated])
    show(f"{len(stated)} antibiograms, arrays, drop plates and moulds: share without a number", share, at_least=1)

if "painted" in given.parts:
    counts = np.array([predictor(painted_out(read_image(path), b)).count for s, path, b in all_plates if s in TARGETS])
    show(
        f"{len(counts)} plates with their colonies painted out: share that count 0", np.mean(counts == 0), at_least=0.9
    )
    show("The same: mean count", counts.mean())
