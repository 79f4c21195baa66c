"""Colony counts against the boxes, beside OpenCFU (Debian's package) at the best of several settings."""

import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
from harness import arguments, evaluate, show, train
from PIL import Image

from monai_multipath.data.images import read_image
from monai_multipath.data.layouts import read_layouts
from monai_multipath.metrics.matching import match_objects
from monai_multipath.metrics.tallies import STATISTICS, tally
from monai_multipath.plates.simulator import simulate_plate

# Clear agar with 23 colonies, blood agar with 508, chocolate agar with 307. The shipped model never saw them.
HELD_OUT = ("sp11_img01.jpg", "sp22_img24.jpg", "sp23_img14.jpg")
OPENCFU_SETTINGS = [f"-a -m auto -d {polarity} -r {radius}" for polarity in ("bil", "reg", "inv") for radius in (3, 10)]
SIMULATED_PLATES = 20
UNUSED_SEED = 2**31


def report(title: str, scores: dict[str, float], target: float | None = None) -> None:
    show(f"{title}: count error", scores["count_error"], at_most=target)
    show(f"{title}: F1", scores["f1"])


def pooled(tallies: list[list[float]]) -> dict[str, float]:
    return {name: STATISTICS[name](np.array(tallies)) for name in ("count_error", "f1")}


def opencfu(data: Path, only: tuple[str, ...], setting: str, scratch: Path) -> dict[str, float]:
    tallies = []
    for case in read_layouts([data]).cases:
        if only and case.name not in only:
            continue
        picture = read_image(case.image)
        Image.fromarray(np.moveaxis(picture.pixels, 0, -1)).save(scratch, compress_level=1)
        printed = subprocess.run(
            ["opencfu", "-i", scratch, *setting.split()], capture_output=True, text=True, check=True
        )
        found = np.zeros(picture.shape, np.int32)
        for label, row in enumerate(csv.DictReader(printed.stdout.splitlines()), start=1):
            found[int(float(row["Y"])), int(float(row["X"]))] = label * int(row["IsValid"])
        tallies.append(tally(match_objects(found, case.marks.in_pixels(picture.shape).extents())))
    return pooled(tallies)


given = arguments(__doc__, "shipped", "simulated", "fine-tuned", "opencfu")
agar, makrai = given.data / "agar", given.data / "makrai"

if "shipped" in given.parts:
    report("agar, shipped model", evaluate(agar, "colonies", given.out / "agar"), 0.25)
    only = [word for name in HELD_OUT for word in ("--only", name)]
    report("makrai, three unseen plates", evaluate(makrai, "colonies", given.out / "makrai", *only), 0.12)

if "simulated" in given.parts:
    folder = given.out / "clean"
    shutil.rmtree(folder, ignore_errors=True)
    for number in range(SIMULATED_PLATES):
        plate = simulate_plate(np.random.default_rng([UNUSED_SEED, number]), clean=True)
        for kind, pixels in (("images", np.moveaxis(plate.pixels, 0, -1)), ("labels", plate.labels.astype(np.uint16))):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"{number}.png", compress_level=1)
    report(
        "Simulated clean plates (no proof of accuracy)", evaluate(folder, "colonies", given.out / "clean-scores"), 0.05
    )

if "fine-tuned" in given.parts:
    names, rows = [case.name for case in read_layouts([agar]).cases], []
    for half in range(2):
        scored, run = names[half::2], given.out / f"agar-half-{half}"
        train(
            agar, run, "--from", "colonies", "--minutes", 10, *(word for name in scored for word in ("--exclude", name))
        )
        only = [word for name in scored for word in ("--only", name)]
        rows += evaluate(agar, run, given.out / f"agar-half-{half}-scores", *only)["per_image"]
    report("agar, fine-tuned on the other half", pooled([[r["found"], r["true"], r["matched"]] for r in rows]), 0.10)

if "opencfu" in given.parts:
    for title, data, only in (("agar", agar, ()), ("makrai, three plates", makrai, HELD_OUT)):
        tried = {setting: opencfu(data, only, setting, given.out / "upright.png") for setting in OPENCFU_SETTINGS}
        best = min(tried, key=lambda setting: tried[setting]["count_error"])
        report(f"{title}, opencfu {best}", tried[best])
