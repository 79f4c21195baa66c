"""One network on one fold of one data set."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import api
from ..core.files import write_json
from ..core.options import StudyOptions
from ..core.settings import Settings
from .data_sets import DataSet
from .plan import DataPlan, precision_of


@dataclass(frozen=True)
class Run:
    """One network on one fold of one data set."""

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
        """Read the run's scores."""
        return json.loads((self.scores / "result.json").read_bytes())

    def carry_out(self, plan: DataPlan, options: StudyOptions) -> None:
        """Train, or go on training, then score the fold by our counting and by the paper's."""
        split = self.data.splits[self.fold]
        held_out, kept = [case.name for case in split.held_out], {case.name for case in split.kept}
        shared: dict[str, Any] = {"masks": options.masks, "device": options.device, "labels": self.data.checked.labels}
        shared["precision"] = precision_of(options)
        if options.protocol == "paper":
            choosing: dict[str, Any] = {"validation_images": held_out}
        else:
            others = [record.case.name for record in self.data.checked.records if record.case.name not in kept]
            choosing = {"exclude": others, "groups": options.groups, "val_interval": max(1, plan.epochs // 2)}
        api.train(
            self.data.folder, self.model, self.network, options.size, options.recipe,
            checked=self.data.checked,
            resume=True, seed=options.seed, simulated_share=0, **shared, **choosing,
            **plan.model_dump(include={"crop", "batch_size", "epochs", "steps_per_epoch"}),
        )  # fmt: skip
        settings = Settings.load(self.model)
        result = {
            "classes": settings.classes,
            "seconds": json.loads((self.model / "training.json").read_bytes())["seconds_taken"],
        }
        for counting in dict.fromkeys([settings.counting, "components"]):
            result[counting] = api.evaluate(
                self.data.folder, self.model, self.scores / counting, only=held_out, counting=counting, **shared
            )
        write_json(self.scores / "result.json", result)
