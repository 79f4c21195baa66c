"""One network on one fold of one data set."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import api
from ...core.options import StudyOptions
from ...core.settings import RECORD_FILE
from ...inference import Predictor
from ...training.checkpoint import StoredRun
from ...training.split import SharedData
from ...utils.files import write_json
from .data_sets import DataSet
from .plan import DataPlan, precision_of
from .scoring import score_cases

CACHE = ".cache"


@dataclass(frozen=True)
class Run:
    """One network on one fold of one data set.

    Attributes:
        study: the study's folder.
        data: the data set.
        network: its name in the study.
        fold: the fold's number.
    """

    study: Path
    data: DataSet
    network: str
    fold: int

    @property
    def model(self) -> Path:
        """The folder of the trained bundle."""
        return self.study / "runs" / self.data.name / self.network / f"fold-{self.fold + 1}"

    @property
    def scores(self) -> Path:
        """The folder of its scores on the fold."""
        return self.study / "scores" / self.model.relative_to(self.study / "runs")

    @property
    def is_done(self) -> bool:
        """Whether the run is trained and scored."""
        return (self.scores / "result.json").exists()

    def result(self) -> dict[str, Any]:
        """Read the run's scores.

        Returns:
            The content of its ``result.json``.
        """
        return json.loads((self.scores / "result.json").read_bytes())

    def carry_out(self, plan: DataPlan, options: StudyOptions) -> None:
        """Train the model or resume its training, then score the held-out fold.

        Args:
            plan: the training that all networks get on this data set.
            options: the study's options.
        """
        device, precision, stored = options.device, precision_of(options), StoredRun.find(self.model)
        is_new, began = not (stored and stored.has_begun), time.process_time()
        api.train(
            self.data.folder, self.model, self.network, options.size, options.recipe,
            checked=SharedData(**vars(self.data.checked), cache_dir=self.study / CACHE / self.data.name),
            resume=True, device=device, **self._options(plan, options) if is_new else {},
        )  # fmt: skip
        costs = {
            "cpu_seconds": round(time.process_time() - began, 1) if is_new else None,
            "seconds": json.loads((self.model / RECORD_FILE).read_bytes())["seconds_taken"],
        }
        predictor = Predictor(self.model, device=device, precision=precision)
        scores = score_cases(predictor, self.data.splits[self.fold].held_out)
        write_json(self.scores / "result.json", {"classes": predictor.settings.classes} | costs | scores)

    def _options(self, plan: DataPlan, options: StudyOptions) -> dict[str, Any]:
        """Give all networks of a fold one seed and each fold another, so the spread over folds includes the seed's."""
        chosen = plan.model_dump(include={"crop", "batch_size", "epochs", "steps_per_epoch"})
        chosen |= {"seed": (options.seed + self.fold) % 2**32, "simulated_share": 0, "precision": precision_of(options)}
        chosen |= {"masks": options.masks, "labels": self.data.checked.labels}
        split = self.data.splits[self.fold]
        if options.protocol == "paper":
            return chosen | {"validation_images": [case.name for case in split.held_out]}
        kept = {case.name for case in split.kept}
        others = [record.case.name for record in self.data.checked.records if record.case.name not in kept]
        return chosen | {"exclude": others, "val_interval": plan.epochs}
