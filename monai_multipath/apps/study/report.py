"""The study's tables, figures and page."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.options import StudyOptions
from ...io.tables.csv_writer import table_bytes
from ...utils.files import write_bytes
from ...utils.terminal import say
from ..reports.figures import accuracy_by_bin, side_by_side
from ..reports.page import Section, write_page
from ..reports.typeset import markdown, write_table
from .examples import example_rows
from .paper import paper_score
from .plan import StudyPlan
from .runs import Run
from .statistics import Outcome, paired_interval

Outcomes = dict[tuple[str, str], Outcome]
COUNTINGS = {"separate": "objects separated", "components": "connected components (paper)"}
SCORED = {
    "held-out": "Scores come from folds that chose neither the epoch nor a threshold.",
    "paper": "These are the paper's best-epoch scores: each fold also chose its epoch, which flatters them.",
}
PUBLISHED = (
    "Columns marked (paper) are from Jumutc et al., 2022: best-epoch scores over five folds, of networks with 10 M "
    "parameters that trained for up to 200 epochs."
)


def write_study(runs: Sequence[Run], plan: StudyPlan, options: StudyOptions, folder: Path) -> list[dict[str, Any]]:
    """Write a study's tables, figures and report.

    Args:
        runs: all its runs, finished.
        plan: its plan.
        options: its options.
        folder: its folder.

    Returns:
        The rows of ``results.csv``.
    """
    outcomes = {
        (data, network): Outcome([run.result() for run in runs if (run.data.name, run.network) == (data, network)])
        for data in plan.data
        for network in options.networks
    }
    results = [_result(data, network, outcome, plan, options) for (data, network), outcome in outcomes.items()]
    write_bytes(folder / "results.csv", table_bytes(results))
    spread = f"mean ± standard deviation over {options.folds} folds"
    tables = {
        "table2": (
            f"Dice over all classes, background included: {spread}.",
            _by_network(outcomes, "dice_all_classes", plan, options),
        ),
        "table3": (f"Foreground Dice: {spread}.", _by_network(outcomes, "dice", plan, options)),
        "table4": ("Counts of all held-out images.", _counting(outcomes)),
        "objects": (f"Object F1: {spread}.", _by_network(outcomes, "f1", plan, options)),
        "differences": (
            "Paired differences with 95% intervals, not adjusted for their number.",
            _differences(outcomes),
        ),
    }
    for name, (caption, rows) in tables.items():
        if rows and any(column.endswith(" (paper)") for column in rows[0]):
            tables[name] = (f"{caption} {PUBLISHED}", rows)
    sections = []
    for name, (caption, rows) in tables.items():
        if rows:
            write_table(folder / "tables" / name, rows, f"{caption} {SCORED[options.protocol]}")
            sections.append(Section(name.replace("table", "table ").capitalize(), rows, caption))
    for data in plan.data:
        own = {network: outcomes[data, network] for network in options.networks}
        countings = own[options.networks[0]].countings
        counts = {
            COUNTINGS[way].capitalize(): {network: o.counts(way) for network, o in own.items()} for way in countings
        }
        examples = example_rows([run for run in runs if run.data.name == data and run.fold == 0], options)
        sections += [
            Section(
                f"{data}: accuracy by count bin", picture=accuracy_by_bin(counts, folder / f"figures/{data}-bins.png")
            ),
            Section(f"{data}: predictions", picture=side_by_side(examples, folder / f"figures/{data}-predictions.png")),
        ]
    steps = ", ".join(f"{each.epochs * each.steps_per_epoch} on {data}" for data, each in plan.data.items())
    write_page(
        folder / "report.html",
        "Comparison of networks",
        f"{SCORED[options.protocol]} Steps a run: {steps}.",
        sections=sections,
    )
    caption, rows = tables["table3"] if tables["table3"][1] else tables["objects"]
    say(f"{caption} {SCORED[options.protocol]}\n{markdown(rows)}The tables, figures and report.html are in {folder}.")
    return results


def _result(data: str, network: str, outcome: Outcome, plan: StudyPlan, options: StudyOptions) -> dict[str, Any]:
    each, row = plan.data[data], dict[str, Any](network=network, data=data)
    for measure in ("dice", "dice_all_classes", "f1"):
        scores = outcome.by_fold(measure)
        row |= {measure: float(scores.mean()), f"{measure}_sd": float(scores.std(ddof=1))}
    row |= {
        name: outcome.pooled(name, outcome.countings[0])
        for name in ("count_error", "mae", "accuracy_at_3", "accuracy_at_20")
    }
    return (
        row
        | each.costs[network].model_dump()
        | {
            "seconds_per_run": float(np.mean([fold["seconds"] for fold in outcome.folds])),
            "steps": each.epochs * each.steps_per_epoch,
            "folds": options.folds,
            "score": "best epoch on the scored fold (flattering)" if options.protocol == "paper" else "held out",
        }
    )


def _by_network(outcomes: Outcomes, measure: str, plan: StudyPlan, options: StudyOptions) -> list[dict[str, Any]]:
    """Tabulate ``measure`` for each data set whose labels give it, beside the paper's. Costs are for the first."""
    rows: dict[str, dict[str, Any]] = {}
    for (data, network), outcome in outcomes.items():
        scores, cost = outcome.by_fold(measure), plan.data[data].costs[network]
        if not np.isnan(scores).any():
            seconds = round(np.mean([fold["seconds"] for fold in outcome.folds]))
            costs = {
                "Parameters": f"{cost.parameters / 1e6:.2f} M",
                "GFLOP": f"{cost.gflop:.1f}",
                "Seconds a run": seconds,
            }
            row = rows.setdefault(network, {"Network": network} | costs)
            row[data] = f"{scores.mean():.4f} ± {scores.std(ddof=1):.4f}"
            published = {name: paper_score(measure, data, name, options.recipe) for name in options.networks}
            if any(published.values()):
                score = published[network]
                row[f"{data} (paper)"] = f"{score[0]:.4f} ± {score[1]:.4f}" if score else ""
    return list(rows.values())


def _counting(outcomes: Outcomes) -> list[dict[str, Any]]:
    columns = {
        "MAE": "mae",
        "Accuracy@3": "accuracy_at_3",
        "Accuracy@20": "accuracy_at_20",
        "Count error": "count_error",
    }
    return [
        {"Data": data, "Network": network, "Counting": COUNTINGS[counting]}
        | {title: round(outcome.pooled(statistic, counting), 3) for title, statistic in columns.items()}
        for (data, network), outcome in outcomes.items()
        for counting in outcome.countings
    ]


def _differences(outcomes: Outcomes) -> list[dict[str, Any]]:
    rows = []
    for measure, (one, other) in itertools.product(
        ("dice", "f1", "mae"), itertools.combinations(reversed(outcomes), 2)
    ):
        differences = outcomes[one].by_fold(measure) - outcomes[other].by_fold(measure)
        if one[0] == other[0] and not np.isnan(differences).any():
            mean, low, high = (round(value, 4) for value in paired_interval(differences))
            rows.append(
                {"Data": one[0], "Measure": measure, "Network": one[1], "Minus": other[1]}
                | {"Difference": mean, "Low": low, "High": high, "Clear": "yes" if low > 0 or high < 0 else "no"}
            )
    return rows
