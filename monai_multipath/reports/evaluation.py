"""What ``evaluate`` writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..core.files import write_json
from ..core.settings import Settings
from ..metrics.scores import Score, score_image, summarise
from ..metrics.tallies import FOUND, MATCHED, TRUE
from ..objects.truth import without_unknown
from ..transforms.files import Item
from .drawing import FALSE, GOOD, MISSED
from .page import Section, card, write_page
from .spool import Part, spool

TITLES = {
    "dice": "Foreground Dice, mean of images",
    "precision": "Object precision",
    "recall": "Object recall",
    "f1": "Object F1",
    "seg": "SEG",
    "count_error": "Count error",
    "mae": "Mean absolute error of counts",
    "accuracy_at_3": "Accuracy@3",
    "accuracy_at_20": "Accuracy@20",
}


@dataclass
class EvaluationReport:
    settings: Settings
    model_name: str
    names: Sequence[str]

    def files(self) -> list[str]:
        return ["metrics.json", "report.html"]

    def add(self, item: Item, folder: Path) -> tuple[Score, Part]:
        objects, truth = item["objects"], item["truth"]
        score, matching = score_image(objects, truth, self.settings.classes)
        caption = f"found {score.tally[FOUND]} of {score.tally[TRUE]} true"
        layers = [(objects.labels, np.full(len(objects), GOOD))]
        if matching:
            found = without_unknown(objects.labels, truth)
            colours = np.zeros(len(objects), int)
            colours[np.unique(found[found > 0]) - 1] = np.where(matching.found, GOOD, FALSE)
            layers = [(found, colours), (truth.labels, np.where(matching.true, 0, MISSED))]
            caption = f"{caption}: {(~matching.true).sum()} missed, {(~matching.found).sum()} false"
        caption += "" if np.isnan(score.dice) else f", Dice {score.dice:.3f}"
        html = card(
            item["name"], caption, item["flags"], item["picture"], layers, item["table"], item["unit"], len(self.names)
        )
        return score, spool(folder, html)

    def finish(
        self, entries: Mapping[str, tuple[Score, Part]], failures: Mapping[str, str], folder: Path
    ) -> tuple[Any, str]:
        if failures:  # A score of the images that happened to work would flatter.
            raise UserError("\n".join(failures.values()))
        scores = {name: entries[name][0] for name in self.names}
        metrics = summarise(list(scores.values()))
        metrics["per_image"] = [_row(name, score) for name, score in scores.items()]
        write_json(folder / "metrics.json", metrics)
        known = {title: metrics[key] for key, title in TITLES.items() if metrics[key] is not None}
        rule = "Objects match at IoU 0.5; with boxes or dots, by a found centre at the mark."
        sections = [Section("Scores", [{"measure": title, "value": value} for title, value in known.items()], rule)]
        sections += [Section("Recall by size", metrics["recall_by_size"])] if metrics["recall_by_size"] else []
        by_dice = self.settings.labels == "classes"
        worst = sorted(
            scores, key=lambda name: (0 if by_dice else -scores[name].mistakes, np.nan_to_num(scores[name].dice))
        )
        summary = f"The model {self.model_name} on {len(scores)} images, worst first."
        legend = {GOOD: "found", FALSE: "false", MISSED: "missed"}
        write_page(
            folder / "report.html", "Evaluation", summary, (entries[name][1] for name in worst), sections, legend
        )
        return metrics, "\n".join(f"{title:32} {value:.4f}" for title, value in known.items())


def _row(name: str, score: Score) -> dict[str, Any]:
    values = {"found": score.tally[FOUND], "true": score.tally[TRUE], "matched": score.tally[MATCHED]}
    values |= {"dice": score.dice, "background_dice": score.background_dice}
    return {"image": name} | {key: None if np.isnan(value) else value for key, value in values.items()}
