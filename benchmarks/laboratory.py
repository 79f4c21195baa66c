"""The shipped models on scans of several dishes, red and white yeast, Z-stacks and films."""

import csv
import shutil
from pathlib import Path

import numpy as np
import tifffile
from harness import arguments, ours, show
from PIL import Image, ImageOps

from monai_multipath import Predictor
from monai_multipath.apps.colonies.detection.vessels import find_dish
from monai_multipath.apps.colonies.simulation import simulate_plate
from monai_multipath.io.images.files import read_image
from monai_multipath.objects.matching import match_objects

SCANS = {
    "yeast": [f"plates_unlabelled/images/psi_set2_Plate_{number}.jpg" for number in range(1, 7)],
    "rig": [f"autocellseg/images/{kind}_{number}.jpg" for kind in ("control", "light") for number in (1, 2, 3)],
    "agar": "agar/images",
}
# A pixel of yeast is red if its red is this many times its green. A colony is pure if nearly all its pixels agree.
REDNESS, PURE = 1.45, 0.85


def counts_in(results: Path) -> list[int]:
    return [int(row["count"]) for row in csv.DictReader((results / "counts.csv").read_text().splitlines())]


def write_scan(photos: list[Path], folder: Path) -> None:
    """Write the photos alone, and pasted unchanged into two rows of three, all without loss."""
    images = [ImageOps.exif_transpose(Image.open(photo)).convert("RGB") for photo in photos]
    width, height = (max(sides) for sides in zip(*(image.size for image in images), strict=True))
    scan = Image.new("RGB", (3 * width, 2 * height), (20, 20, 20))
    (folder / "alone").mkdir(parents=True)
    for index, image in enumerate(images):
        image.save(folder / f"alone/{index}.tif")
        scan.paste(image, (index % 3 * width, index // 3 * height))
    scan.save(folder / "scan.tif")


given = arguments(__doc__, "scans", "rims", "colours", "embryos", "films")

if "scans" in given.parts:
    for name, listed in SCANS.items():
        photos = sorted((given.data / listed).iterdir())[:6] if isinstance(listed, str) else listed
        shutil.rmtree(folder := given.out / f"scan-{name}", ignore_errors=True)
        write_scan([given.data / photo for photo in photos], folder)
        seconds = [
            ours("count", folder / each, "--out", folder / f"{each}-results").seconds for each in ("alone", "scan.tif")
        ]
        alone, together = (np.array(counts_in(folder / f"{each}-results")) for each in ("alone", "scan.tif"))
        print(f"{name}: alone {alone}, in the scan {together}")
        show(f"{name}: largest difference of a dish's count", np.max(abs(together - alone) / alone), at_most=0.03)
        show(f"{name}: the scan's time over that of six photos", seconds[1] / seconds[0], at_most=2)

if "rims" in given.parts:
    errors = []
    for seed in range(1000, 1100):
        plate = simulate_plate(np.random.default_rng(seed), 700)
        dish = find_dish(plate.pixels)
        rim = np.rint(dish.outline()).astype(int) if dish else np.zeros((0, 2), int)
        seen = rim[((rim >= 0) & (rim < plate.radius.shape)).all(axis=1)]
        errors.append(np.abs(plate.radius[*seen.T] - 1).max() if len(seen) else np.inf)
    show("100 drawn plates: share whose rim is within 2% all round", np.mean(np.array(errors) <= 0.02), at_least=0.95)
    show("The same: the worst", max(errors))

if "colours" in given.parts:
    predictor, verdicts = Predictor("colonies"), []
    for path in sorted((given.data / "plates_unlabelled/images").glob("psi_*")):
        picture = read_image(path)
        result, (red, green, _) = predictor(picture), picture.pixels
        shares = np.bincount(result.labels.ravel(), (red > REDNESS * green).ravel())[1:] / result.objects["pixels"]
        groups = result.objects["colour_group"]
        print(
            f"{path.name:24}",
            {str(name): int(n) for name, n in zip(*np.unique(groups, return_counts=True), strict=True)},
        )
        verdicts += [("red", group) for group in groups[shares > PURE]]
        verdicts += [("white", group) for group in groups[shares < 1 - PURE]]
    for colour in ("red", "white"):
        named = [group == colour for kind, group in verdicts if kind == colour]
        show(f"{len(named)} colonies that are {colour} by their pixels: share named so", np.mean(named), at_least=0.95)

if "embryos" in given.parts:
    for nuclei in (8, 16):
        result = Predictor("nuclei")(given.data / f"embryo_3d/images/{nuclei}_cell_stage.tif")
        truth = tifffile.imread(given.data / f"embryo_3d/labels/{nuclei}_cell_stage.tif")
        show(f"The embryo of {nuclei} nuclei: count", result.count, at_least=nuclei, at_most=nuclei)
        show("The same: nuclei matched at an IoU of 0.5", match_objects(result.labels, truth).true.sum())

if "films" in given.parts:
    fields, peaks = (
        [read_image(path).pixels[0] for path in sorted((given.data / "bbbc039/train/images").iterdir())[:10]],
        [],
    )
    for frames in (20, 200):
        series = given.out / f"film-{frames}.tif"
        tifffile.imwrite(series, np.stack(fields * (frames // 10)), imagej=True, metadata={"axes": "TYX"})
        shutil.rmtree(series.with_suffix(""), ignore_errors=True)
        peaks.append(
            ours("predict", series, "--model", "nuclei", "--diameter", 30, "--out", series.with_suffix("")).gigabytes
        )
        show(f"A film of {frames} frames: peak memory in GB", peaks[-1])
    show("Ten times the frames: times the memory", peaks[1] / peaks[0], at_most=1.1)
