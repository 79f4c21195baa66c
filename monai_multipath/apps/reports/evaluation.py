"""What ``evaluate`` writes: ``metrics.json``, ``cases.csv`` and a page of the images, worst first."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.settings import Settings
from ...datasets.truth import Truth
from ...inference.predictor import Segmentation
from ...io.annotations.masks import value_name
from ...io.images.picture import Picture
from ...io.tables.csv_writer import table_bytes
from ...metrics.scores import Score, class_maps, score_image, summarise
from ...metrics.tallies import FOUND, MATCHED, STATISTICS, TRUE
from ...objects.matching import Matching
from ...postprocessing.separating import Objects
from ...results.folder import ResultsFolder
from ...utils.errors import counted
from ...visualize import DOUBTFUL, FALSE, GOOD, MISSED, class_colours, class_legend, class_titles
from .page import Section, card_html, card_view, provenance, write_page

TITLES = {
    "dice": "Foreground Dice, mean of images",
    "hd95": "HD95 ({unit}), mean of classes",
    "surface_dice": "Surface Dice, mean of classes",
    "precision": "Object precision",
    "recall": "Object recall",
    "f1": "Object F1",
    "class_f1": "Object F1 with the right class",
    "class_accuracy": "Right class, of matched objects",
    "seg": "SEG",
    "count_error": "Count error",
    "mae": "Mean absolute error of counts",
    "accuracy_at_3": "Accuracy@3",
    "accuracy_at_20": "Accuracy@20",
}
MATCHING_RULE = "Objects match masks at an IoU of 0.5, dots that lie on them, and boxes of about their place and size."
CLASS_RULE = (
    "Each score is a mean over the images in which the class is true or found. Where it is only one of these, "
    "both Dice scores are 0 and HD95 is the image's diagonal. Surface Dice tolerates one pixel of the coarsest axis."
)
OBJECT_CLASS_RULE = (
    "An object is right if it matches a labelled object of its own class. Labelled objects without a class, and the "
    "objects that match them, are left out."
)
CONFUSION_RULE = "Each row shows what the labelled objects of one class were found as."


class EvaluationReport:
    """Score each image as it is predicted, then write the data set's results.

    Args:
        settings: the model's.
        names: all images, in the order of the tables.
        folder: is open. Each image's part of the page waits in its staging folder, so that memory stays flat.

    Attributes:
        scores: by image.
    """

    FILES = ("metrics.json", "cases.csv", "report.html", "run.json")

    def __init__(self, settings: Settings, names: Sequence[str], folder: ResultsFolder) -> None:
        self.settings, self.names, self.folder, self.class_names = settings, names, folder, settings.class_names
        self.scores: dict[str, Score] = {}
        self._cards = {name: folder.staging / f"card-{number}" for number, name in enumerate(names)}

    def add(self, name: str, picture: Picture, result: Segmentation, truth: Truth, spacing: Sequence[float]) -> None:
        """Score and draw one image.

        Args:
            name: the image's name.
            picture: the image as it was read.
            result: the model's result.
            truth: the image's ground truth.
            spacing: a pixel's sides, in the result's unit.
        """
        objects = Objects(result.labels, result.objects["confidence"], result.objects["class"])
        labels, counting = self.settings.labels, self.settings.counting
        is_semantic = labels == "classes" or (labels == "binary" and counting == "components")
        surfaces = spacing if is_semantic else None
        self.scores[name], matching = score_image(objects, truth, self.settings.classes, surfaces, result.unit)
        view = card_view(picture, self._layers(objects, truth, matching), result.objects, len(self.names))
        self.folder.require_present()
        self._cards[name].write_bytes(
            card_html(name, self._caption(self.scores[name]), result.flags, result.unit, view)
        )

    def finish(self, run: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """Write the scores and their page.

        Args:
            run: the content of ``run.json``.

        Returns:
            The metrics, and lines to print.
        """
        scores = {name: self.scores[name] for name in self.names}
        metrics = summarise(list(scores.values()))
        named = zip(self.settings.class_values, self._titles, metrics["by_class"], strict=False)
        metrics["by_class"] = [{"class": title, "value": value, **row} for value, title, row in named]
        if not any(row["true"] for row in metrics["objects_by_class"]):  # The labels give no object a class.
            metrics |= {"class_f1": None, "objects_by_class": []}
        named = zip(self.settings.class_values, self._titles, metrics["objects_by_class"], strict=False)
        metrics["objects_by_class"] = [{"class": title, "value": value, **row} for value, title, row in named]
        metrics["per_image"] = [self._row(name, score) for name, score in scores.items()]
        contents = {
            "metrics.json": _json(metrics),
            "cases.csv": table_bytes(metrics["per_image"]),
            "run.json": _json(run),
        }
        for name, content in contents.items():
            with self.folder.writing(name) as path:
                path.write_bytes(content)
        unit = metrics["distance_unit"]
        known = {title.format(unit=unit): metrics[key] for key, title in TITLES.items() if metrics[key] is not None}
        by_dice = self.settings.writes_classes
        worst = sorted(
            scores, key=lambda name: (0 if by_dice else -scores[name].mistakes, np.nan_to_num(scores[name].dice))
        )
        summary = f"The model {run['model']} on {counted(len(scores), 'image')}, worst first."
        cards, sections = (self._cards[name].read_bytes() for name in worst), _sections(metrics, known)
        with self.folder.writing("report.html") as path:
            write_page(path, "Evaluation", summary, cards, sections, self._legend(), method=provenance(run))
        if self.settings.classes > 2:
            known |= {f"Dice of {row['class']}": row["dice"] for row in metrics["by_class"] if row["images"]}
        if self.settings.classifies_objects:
            rows = metrics["objects_by_class"]
            known |= {f"Object F1 of {row['class']}": row["f1"] for row in rows if row["f1"] is not None}
        return metrics, "\n".join(f"{title:32} {value:.4f}" for title, value in known.items())

    @property
    def _titles(self) -> list[str]:
        return class_titles(self.settings.class_values, self.class_names)

    @property
    def _shows_regions(self) -> bool:
        return self.settings.classes > 2 and not self.settings.classifies_objects

    def _layers(self, objects: Objects, truth: Truth, matching: Matching | None) -> list[tuple[np.ndarray, np.ndarray]]:
        if matching is None or truth.labels is None:
            return [(objects.labels, np.full(len(objects), GOOD))]
        if self._shows_regions:
            found, true = class_maps(objects, truth, self.settings.classes)
            classes = range(1, self.settings.classes)
            return [(true, class_colours(classes, pale=True)), (found, class_colours(classes))]
        colours = np.zeros(len(objects), int)
        colours[matching.found_ids - 1] = np.where(matching.found, GOOD, FALSE)
        if self.settings.classifies_objects and truth.object_classes is not None:
            partners = matching.found_ids[matching.partners[matching.true]] - 1
            own = truth.object_classes[matching.true]
            colours[partners[(own > 0) & (own != objects.classes[partners])]] = DOUBTFUL
        return [(objects.labels, colours), (truth.labels, np.where(matching.true, 0, MISSED))]

    def _legend(self) -> dict[int, str]:
        if not self._shows_regions:
            wrong_class = {DOUBTFUL: "found, with the wrong class"} if self.settings.classifies_objects else {}
            return {GOOD: "found", **wrong_class, FALSE: "false", MISSED: "missed"}
        found, true = (class_legend(self.settings.class_values, self.class_names, pale) for pale in (False, True))
        legend: dict[int, str] = {}
        for (full, title), pale in zip(found.items(), true, strict=True):
            legend |= {full: f"{title}, found", pale: f"{title}, true"}
        return legend

    def _caption(self, score: Score) -> str:
        if self._shows_regions and score.by_class:
            named = zip(self._titles, score.by_class, strict=True)
            parts = [f"{title} {one.dice:.3f}" for title, one in named if not np.isnan(one.dice)]
            return f"Dice: {', '.join(parts)}." if parts else "Nothing is labelled or found."
        found, true, matched = (score.tally[column] for column in (FOUND, TRUE, MATCHED))
        caption = f"{true} labelled, {found} found"
        caption += "." if np.isnan(matched) else f": {matched} right, {found - matched} false, {true - matched} missed."
        caption += f" The class is wrong for {score.wrong_classes}." if score.wrong_classes else ""
        return caption if np.isnan(score.dice) else f"{caption} Dice {score.dice:.3f}."

    def _row(self, name: str, score: Score) -> dict[str, Any]:
        values = {"found": score.tally[FOUND], "true": score.tally[TRUE], "matched": score.tally[MATCHED]}
        values |= {key: STATISTICS[key](np.array([score.tally])) for key in ("precision", "recall", "f1", "seg")}
        values |= {"dice": score.dice, "background_dice": score.background_dice}
        if self.settings.classifies_objects:
            has_classes = score.confusion is not None and score.confusion[1:].any()
            values["wrong_class"] = score.wrong_classes if has_classes else np.nan
        for value, one in zip(self.settings.class_values, score.by_class, strict=False):
            values |= {f"{key}_class_{value_name(value)}": figure for key, figure in one._asdict().items()}
        row = {"image": name} | {key: None if np.isnan(value) else value for key, value in values.items()}
        return row | ({"distance_unit": score.unit} if score.by_class else {})


def _json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def _sections(metrics: Mapping[str, Any], known: Mapping[str, float]) -> list[Section]:
    unit = metrics["distance_unit"] or "the images' units differ"
    headings = {"class": "class", "images": "images", "dice": "Dice", "hd95": f"HD95 ({unit})"}
    headings["surface_dice"] = "surface Dice"
    by_class = [{heading: row[key] for key, heading in headings.items()} for row in metrics["by_class"]]
    rows = metrics["objects_by_class"]
    columns = {"class": "class", "true": "labelled", "found": "found", "right": "right"}
    columns |= {"precision": "precision", "recall": "recall", "f1": "F1"}
    objects = [{heading: row[key] for key, heading in columns.items()} for row in rows]
    confusion = [
        {"class": row["class"]}
        | {f"as {other['class']}": count for other, count in zip(rows, row["found_as"], strict=True)}
        | {"missed": row["true"] - sum(row["found_as"])}
        for row in rows
    ]
    sections = [
        Section("Scores", [{"measure": title, "value": value} for title, value in known.items()], MATCHING_RULE),
        Section("Objects by class", objects, OBJECT_CLASS_RULE),
        Section("Confusion of classes", confusion, CONFUSION_RULE),
        Section("Scores by class", by_class, CLASS_RULE),
        Section("Recall by size", metrics["recall_by_size"]),
    ]
    return [section for section in sections if section.rows]
