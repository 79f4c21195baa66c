"""Ten minutes of training with default settings, scored on test/, beside a stock MONAI UNet given the same time."""

import csv
from pathlib import Path

import numpy as np
import tifffile
from harness import arguments, evaluate, ours, show, train
from scipy import ndimage

from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.images.files import read_image

TARGETS = {"bbbc039": (0.965, 0.95, 0.04), "dsb2018": (0.88, 0.83, 0.12)}
SMALLEST_BACKGROUND = 48
MARGIN = 5


def cut_backgrounds(data: Path, folder: Path) -> None:
    """The largest square of each image that keeps clear of every labelled object."""
    folder.mkdir(exist_ok=True)
    for case in read_layouts([data]).cases:
        room = ndimage.distance_transform_cdt(np.pad(read_image(case.mask).pixels[0] == 0, 1))[1:-1, 1:-1]
        (row, column), half = np.unravel_index(room.argmax(), room.shape), room.max() - MARGIN
        if 2 * half >= SMALLEST_BACKGROUND:
            square = read_image(case.image).pixels[:, row - half : row + half, column - half : column + half]
            tifffile.imwrite(folder / f"{case.name}.tif", np.moveaxis(square, 0, -1).squeeze())


def counts(images: Path, model: Path | str, out: Path, *options: object) -> dict[str, int]:
    ours("predict", images, "--model", model, "--out", out, *options)
    with (out / "counts.csv").open() as file:
        return {row["image"]: int(row["count"]) for row in csv.DictReader(file)}


given = arguments(__doc__, "ours", "unet", "shipped")
for name, (dice, f1, count_error) in TARGETS.items():
    test, blanks = given.data / name / "test", given.out / f"{name}-backgrounds"
    cut_backgrounds(test, blanks)
    for part in given.parts:
        title, model, held = f"{name}, {part}", given.out / f"{name}-{part}", part == "ours"
        if part == "shipped":
            model = "nuclei"
        else:
            record = train(
                given.data / name / "train", model, "--minutes", 10, *(() if held else ("--network", "UNet"))
            )
            show(f"{title}: seconds", record["seconds_taken"])
            show(f"{title}: steps, to the nearest epoch", record["epochs_done"] * record["steps_per_epoch"])
        scores = evaluate(test, model, given.out / f"{name}-{part}-scores")
        show(f"{title}: Dice", scores["dice"], at_least=dice if held else None)
        show(f"{title}: F1", scores["f1"], at_least=f1 if held else None)
        show(f"{title}: count error", scores["count_error"], at_most=count_error if held else None)
        show(f"{title}: SEG", scores["seg"])
        if part == "unet":
            continue
        found = counts(blanks, model, given.out / f"{name}-{part}-backgrounds")
        show(f"{title}: objects in {len(found)} cuts of background", sum(found.values()), at_most=0)
        if held:
            whole = {row["image"]: row["found"] for row in scores["per_image"]}
            tiled = counts(test / "images", model, given.out / f"{name}-tiled", "--tile", 192)
            show(
                f"{title}: count difference, 192 px tiles to whole",
                sum(abs(tiled[image] - count) for image, count in whole.items()) / sum(whole.values()),
                at_most=0.01,
            )
