"""``evaluate`` and ``check``: the jobs on labelled images."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..apps.reports.data_sheet import write_data_sheet
from ..core.installed import SAMPLE
from ..core.options import EvaluateOptions, LabelKind, PathLike, Paths
from ..core.settings import Settings
from ..datasets.cases import case_of_item
from ..datasets.check.checking import DataCheck, check_data
from ..datasets.layouts import MaskQuality
from ..datasets.truth import load_truth
from ..inference.detections import PredictedPart
from ..inference.predictor import Predictor
from ..results.folder import ResultsFolder
from ..results.hashes import hash_of_input
from ..results.jobs import Item, method_of, run_job
from ..results.record import Entry, now
from ..results.tables import run_summary
from ..utils import ranks
from ..utils.errors import UserError
from ..utils.terminal import say


def evaluate(data: Paths, model: Paths, out: PathLike, **options: Any) -> dict[str, Any]:
    """Score a model on labelled images.

    Args:
        data: data set folders or datalists.
        model: a run's folder or a shipped model's name; or several, which are averaged.
        out: the folder for the scores and their page.
        options: the fields of ``EvaluateOptions``.

    Returns:
        The content of ``metrics.json``.

    Raises:
        UserError: if the data has problems, or an image cannot be scored.
    """
    chosen = EvaluateOptions.checked(**options | {"dataset_dir": data, "model": model, "output_dir": out})
    ranks.join_process_group()
    predictor = Predictor.from_options(chosen.model or (), chosen)
    return run_job(EvaluationJob(list_cases(chosen, predictor.settings), predictor, chosen))


def check(
    data: PathLike, out: PathLike | None = None, labels: LabelKind | None = None, masks: MaskQuality = "silver"
) -> DataCheck:
    """Find all of a data set's problems.

    Args:
        data: a data set's folder or datalist.
        out: a folder for ``report.html``, which shows each image with its labels.
        labels: what the masks' values mean; by default that is inferred.
        masks: which Cell Tracking Challenge masks to use.

    Returns:
        The findings, and a summary of each image.
    """
    found = check_data([Path(data)], labels, masks)
    if out:
        folder = ResultsFolder(Path(out))
        with folder.opened():
            folder.refuse_strangers(["report.html"])
            with folder.writing("report.html") as path:
                write_data_sheet(found, path)
    return found


def list_cases(options: EvaluateOptions, settings: Settings) -> list[Item]:
    """Check a data set for scoring a model.

    Args:
        options: the user's options.
        settings: the model's settings.

    Returns:
        An item for each image, or for each test image if the data set names any.

    Raises:
        UserError: if the data has problems.
    """
    labels = options.labels or ("classes" if settings.classes > 2 and settings.labels == "classes" else None)
    found = check_data(options.dataset_dir or [SAMPLE], labels, options.masks, options.only, scoring=True)
    found.require_clean()
    notes = [finding.message for finding in found.findings]
    if not options.only and (tests := [record for record in found.records if record.case.subset == "test"]):
        notes += [f"Only the data set's {len(tests)} test images are scored."] * (len(tests) < len(found.records))
        found = replace(found, records=tests)
    if settings.classes > 2:
        found = found.numbered_as(settings.class_values, settings.class_names)
        notes += ["Objects are scored whatever their class."] * (len(found.class_values) == 1)
    else:
        found = found.without_object_classes()
    say("\n".join([*notes, found.summary()]))
    reading = {"labels": found.labels, "class_values": found.class_values}
    return [
        {"name": record.case.name, "image": record.case.image, "case": record.case, **reading}
        for record in found.records
    ]


class EvaluationJob:
    """Score labelled images one by one, and write the scores once all are done.

    Args:
        items: those of :func:`list_cases`, or each with the files of an ``image`` and its ``label``.
        predictor: is what is scored.
        options: where the results go.
        config_edits: how a bundle's config changes the predictions, for the record.
    """

    def __init__(
        self,
        items: Sequence[Item],
        predictor: Predictor,
        options: EvaluateOptions,
        config_edits: Mapping[str, Any] | None = None,
    ) -> None:
        from ..apps.reports.evaluation import EvaluationReport  # Its scores are MONAI's.

        if options.stack not in (None, "join"):
            raise UserError("A stack's labels are 3D, so it is scored with its slices joined; leave stack out.")
        settings = predictor.settings
        self.items = [item if "case" in item else _with_case(item, options.labels, settings) for item in items]
        self.predictor, self.method = predictor, method_of(predictor, config_edits)
        self.folder = ResultsFolder(options.output_dir or Path("results"))
        self.report = EvaluationReport(settings, [item["name"] for item in self.items], self.folder)
        self.result: dict[str, Any] = {}
        self._failures: list[str] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Open the folder, and write the scores on leaving. Until then, what it holds is left as it is.

        Yields:
            Once, while the images are scored.

        Raises:
            UserError: if any image failed.
        """
        with self.folder.opened():
            ranks.on_main(self._refuse_losing_results)
            yield
            shares = ranks.gather((self.report.scores, self._failures))
            if failures := [cause for _, failed in shares for cause in failed]:
                raise UserError("\n".join(failures))  # A score of the images that happened to work would flatter.
            self.report.scores = {name: score for scores, _ in shares for name, score in scores.items()}
            self.result, summary = ranks.on_main(lambda: self.report.finish(self._run()))
        where = f"The results are in {self.folder.path}; open report.html to check them."
        say("\n".join([summary, *self.folder.describe_diverted(), where]))

    def pending(self) -> Iterator[Item]:
        """List the work.

        Yields:
            This rank's items.
        """
        yield from ranks.my_share(self.items)

    def add(self, item: Item, parts: Iterable[PredictedPart]) -> None:
        """Score and draw one image.

        Args:
            item: one of the job's items.
            parts: the image's parts, with their maps.
        """
        result, picture = self.predictor.gather(parts)
        truth = load_truth(item["case"], picture, item["labels"], item["class_values"])
        self.report.add(item["name"], picture, result, truth, result.spacing)

    def fail(self, item: Item, cause: str) -> None:
        """Note why an image cannot be scored.

        Args:
            item: one of the job's items.
            cause: the message for the user.
        """
        self._failures.append(cause)

    def _refuse_losing_results(self) -> None:
        self.folder.refuse_strangers(self.report.FILES)
        if self.folder.is_ours("metrics.json"):
            earlier = [
                row["image"] for row in json.loads((self.folder.path / "metrics.json").read_bytes())["per_image"]
            ]
            if others := sorted(set(earlier) - set(self.report.names)):
                raise UserError(
                    f"{self.folder.path} holds the scores of other images, such as {others[0]}; choose another folder."
                )

    def _run(self) -> dict[str, Any]:
        entries = []
        for position, item in enumerate(self.items):
            files = item["case"].image
            place: dict[str, Any] = {"path": str(files[0].resolve()), "sha256": hash_of_input(*files)}
            entries.append(Entry(name=item["name"], position=position, date=now(), **place))
        return run_summary(self.method, entries)


def _with_case(item: Item, labels: LabelKind | None, settings: Settings) -> Item:
    case = case_of_item(item)
    reading = {"labels": labels or settings.labels, "class_values": settings.class_values}
    return {"name": case.name, "image": case.image, "case": case, **reading}
