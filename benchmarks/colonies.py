"""Colony counts against the boxes, beside OpenCFU at the best of several settings."""

from pathlib import Path

import numpy as np
from harness import arguments, evaluate, show, train
from opencfu import tallies_by_setting
from PIL import Image

from monai_multipath.apps.colonies.simulation import simulate_plate
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.metrics.tallies import STATISTICS

# Clear agar with 23 colonies, blood agar with 508, chocolate agar with 307. The shipped model never saw them.
HELD_OUT = ("sp11_img01.jpg", "sp22_img24.jpg", "sp23_img14.jpg")
SIMULATED_PLATES = 20
UNUSED_SEED = 2**31


def report(title: str, scores: dict[str, float], target: float | None = None) -> None:
    show(f"{title}: count error", scores["count_error"], at_most=target)
    show(f"{title}: F1", scores["f1"])


def pooled(tallies: list[list[float]]) -> dict[str, float]:
    return {name: STATISTICS[name](np.array(tallies)) for name in ("count_error", "f1")}


def simulated(folder: Path, stark: bool) -> Path:
    for number in range(SIMULATED_PLATES):
        plate = simulate_plate(np.random.default_rng([UNUSED_SEED, number]), clean=True, stark=stark)
        for kind, pixels in (("images", np.moveaxis(plate.pixels, 0, -1)), ("labels", plate.labels.astype(np.uint16))):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"{number}.png", compress_level=1)
    return folder


given = arguments(__doc__, "shipped", "fine-tuned", "opencfu")
agar = given.data / "agar"
sets = {"agar": (agar, (), 0.06), "makrai-unseen": (given.data / "makrai", HELD_OUT, 0.025)}
if {"shipped", "opencfu"} & set(given.parts):
    sets["simulated-clean"] = simulated(given.out / "clean", stark=False), (), 0.05
    sets["simulated-stark"] = simulated(given.out / "stark", stark=True), (), 0.05

if "shipped" in given.parts:
    for title, (data, only, target) in sets.items():
        chosen = [word for name in only for word in ("--only", name)]
        chosen += ["--labels", "instances"]  # The data check can take a simulated bench's specks for colonies.
        report(f"{title}, shipped model", evaluate(data, "colonies", given.out / title, *chosen), target)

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
    for title, (data, only, _) in sets.items():
        tallies = tallies_by_setting(data, only, given.out / "opencfu" / title)
        best = min(tallies, key=lambda setting: pooled(tallies[setting])["count_error"])
        report(f"{title}, opencfu {best}", pooled(tallies[best]))
