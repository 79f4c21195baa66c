"""What the second pathway buys: five networks, cross-validated on all sources of cells at one object size.

Run it again to resume, or twice at once to use two cores. ``--parts tables`` reports on the folds that are done.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from harness import arguments, read_json
from PIL import Image
from scipy import stats

from monai_multipath.apps import study
from monai_multipath.apps.reports.typeset import markdown
from monai_multipath.apps.study.scoring import score_cases
from monai_multipath.apps.study.statistics import paired_interval
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference import Predictor
from monai_multipath.utils.files import write_json

NETWORKS = ("MultiPathUNet", "MultiPathUNet-one-pathway", "MultiPathUNet-attention", "DenseUNet", "MultiResUNet")
FOLDS, STEPS = 5, 2000
DIAMETER, MOST_ENLARGEMENT = 20, 2
MOST_OF_A_SOURCE = 132  # As many as dsb2018 has, or the rest of that contest would be most of the set.
# The start of the name that images of one patient, animal or film share.
RELATED = {"tnbc": r"\d+", "axons": r"sub-rat\d+", "baby_yeast": r"[^_]+_[^_]+", "cheetah_ecoli": r"Position\d+"}
Rows = list[dict[str, Any]]
Scores = dict[str, list[Rows]]
"""By network, each fold's images."""


def total(rows: Rows, key: str) -> int:
    return sum(row[key] for row in rows)


MEASURES: dict[str, Callable[[Rows], float]] = {
    "F1": lambda rows: 2 * total(rows, "matched") / max(1, total(rows, "found") + total(rows, "true")),
    "Dice": lambda rows: float(np.mean([row["dice"] for row in rows])),
    "Count error": lambda rows: sum(abs(row["found"] - row["true"]) for row in rows) / max(1, total(rows, "true")),
}


def pool(data: Path, subset: str, out: Path) -> None:
    """Join every source's ``subset`` folder, with each image resized so that its median object has one diameter."""
    if (out / "groups.csv").exists():
        return
    for kind in ("images", "labels"):
        (out / subset / kind).mkdir(parents=True, exist_ok=True)
    groups = ["image,group"]
    for folder in [data / "dsb2018" / subset, *sorted(data.glob(f"cells/*/{subset}"))]:
        source = folder.parent.name
        for case in read_layouts([folder]).cases[:MOST_OF_A_SOURCE]:
            image, labels, stem = Image.open(case.image[0]), Image.open(case.mask), case.image[0].stem
            ids = np.asarray(labels)
            areas = np.unique(ids[ids > 0], return_counts=True)[1]
            scale = min(MOST_ENLARGEMENT, DIAMETER / (2 * np.sqrt(np.median(areas) / np.pi))) if len(areas) else 1
            size, name = (round(scale * image.width), round(scale * image.height)), f"{source}-{stem}.png"
            image = image.convert("RGB") if image.mode == "RGBA" else image
            image.resize(size, Image.Resampling.BICUBIC).save(out / subset / "images" / name, compress_level=1)
            labels.resize(size, Image.Resampling.NEAREST).save(out / subset / "labels" / name)
            groups.append(f"{name},{source}-{re.match(RELATED.get(source, '.*'), stem)[0]}")
    (out / "groups.csv").write_text("\n".join(groups) + "\n")


def on_tests(out: Path, network: str, fold: int) -> Rows:
    """Score one run on the test folders, which chose nothing."""
    path = out / "tests" / network / f"fold-{fold}.json"
    if not path.exists():
        predictor = Predictor(out / "study/runs/cells-train" / network / f"fold-{fold}")
        write_json(path, score_cases(predictor, read_layouts([out / "pooled-test/cells/test"]).cases)["separate"])
    return read_json(path)["per_image"]


def interval_over_runs(differences: np.ndarray) -> tuple[float, float, float]:
    """The plain t interval. On fixed images it covers the chance of training, and not the choice of images."""
    reach = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return differences.mean(), differences.mean() - reach, differences.mean() + reach


def by_source(scores: Scores) -> dict[str, Scores]:
    def source(row: dict[str, Any]) -> str:
        return row["image"].partition("-")[0]

    return {"all": scores} | {
        name: {n: [[row for row in rows if source(row) == name] for rows in folds] for n, folds in scores.items()}
        for name in sorted({source(row) for rows in scores[NETWORKS[0]] for row in rows})
    }


def score_tables(title: str, scores: Scores, interval: Callable[[np.ndarray], tuple[float, ...]]) -> str:
    """Give the first network's mean over the runs, and each other's paired difference from it."""
    text = ""
    for name, measure in MEASURES.items():
        table = []
        for source, own in by_source(scores).items():
            values = {network: np.array([measure(rows) for rows in folds if rows]) for network, folds in own.items()}
            first, images = values.pop(NETWORKS[0]), {row["image"] for rows in own[NETWORKS[0]] for row in rows}
            row = {"Source": source, "Images": len(images), "Runs": len(first), NETWORKS[0]: f"{first.mean():.3f}"}
            for network, other in values.items():
                row[network] = f"{(other - first).mean():+.3f}"
                if len(first) > 1:
                    row[network] += " ({:+.3f} to {:+.3f})".format(*interval(other - first)[1:])
            table.append(row)
        text += f"\n## {title}: {name}, and each other network's less {NETWORKS[0]}'s\n\n{markdown(table)}"
    return text


def tables(out: Path) -> str:
    def path(network: str, fold: int) -> Path:
        return out / "study/scores/cells-train" / network / f"fold-{fold}/result.json"

    folds = [fold for fold in range(1, FOLDS + 1) if all(path(network, fold).exists() for network in NETWORKS)]
    if not folds:
        return "No fold is done yet."
    results = {network: [read_json(path(network, fold)) for fold in folds] for network in NETWORKS}
    plan, costs = read_json(out / "study/study.json")["data"]["cells-train"], []
    for network, own in results.items():
        seconds = [result["cpu_seconds"] for result in own if result["cpu_seconds"]]  # A resumed run has none.
        cost = plan["costs"][network]
        costs.append(
            {"Network": network, "Parameters": f"{cost['parameters']:,}", "GFLOP at 512 x 512": f"{cost['gflop']:.1f}"}
            | {"Processor seconds a run, median": round(np.median(seconds)) if seconds else ""}
        )
    held_out = {network: [result["separate"]["per_image"] for result in own] for network, own in results.items()}
    tests = {network: [on_tests(out, network, fold) for fold in folds] for network in NETWORKS}
    return (
        f"# {len(folds)} of {FOLDS} folds; {plan['epochs'] * plan['steps_per_epoch']} steps of {plan['batch_size']} "
        f"crops of {plan['crop'][0]} px\n\nIntervals are 95% ones, not adjusted for their number.\n\n{markdown(costs)}"
        + score_tables("Held-out folds, with Nadeau and Bengio's intervals", held_out, paired_interval)
        + score_tables("Test folders, with t intervals over the runs", tests, interval_over_runs)
    )


def main() -> None:
    given = arguments(__doc__, "train", "tables", size=("small", "paper"))
    out = given.out.resolve()
    with FileLock(out / ".lock"):
        for subset in ("train", "test"):
            pool(given.data, subset, out / f"pooled-{subset}" / "cells")
    if "train" in given.parts:
        pooled = out / "pooled-train/cells"
        options = {"networks": NETWORKS, "folds": FOLDS, "steps": STEPS, "groups": str(pooled / "groups.csv")}
        study.compare(pooled / "train", out / "study", labels="instances", size=given.size, **options)
    if "tables" in given.parts:
        text = tables(out)
        (out / "tables.md").write_text(text)
        print(text)


if __name__ == "__main__":
    main()
