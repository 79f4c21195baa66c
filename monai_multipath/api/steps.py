"""The steps that the bundles' inference and evaluation configs are built from."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator

from ..core import ranks
from ..core.errors import UserError
from ..core.files import dated_folder
from ..core.installed import SAMPLE, members
from ..core.settings import Settings, Thresholds
from ..core.terminal import say
from ..data.check import DataCheck, check_data
from ..data.folders import find_images
from ..data.images import ITK, suffix_of
from ..inference.model import Model, load_model
from ..plates.sheet import read_sheet
from ..reports.evaluation import EvaluationReport
from ..reports.folder import staged_results
from ..reports.predictions import PredictionReport
from ..transforms.files import Item
from .options import EvaluateOptions, ModelOptions, PredictOptions

READ_AHEAD_BYTES = 64_000_000  # Two mosaics must not be in memory at once.


def load_models(options: ModelOptions, bundle_root: Path) -> list[Model]:
    """The bundle's own model unless others are named, with the options that change their settings applied."""
    ranks.join_process_group()
    return [_adjusted(load_model(name), options) for given in options.model or [bundle_root] for name in members(given)]


def _adjusted(model: Model, options: ModelOptions) -> Model:
    settings, changes = model.settings, dict[str, Any]()
    if options.counting == "separate" and settings.counting != "separate":
        raise UserError(f"The model {model.name} was not trained to separate objects.")
    if options.counting == "components":
        changes |= {"counting": "components", "thresholds": Thresholds(foreground=settings.thresholds.foreground)}
    if options.diameter:
        if not settings.object_diameter or settings.dish_pixels or settings.resize:
            raise UserError(f"The model {model.name} does not take its scale from the objects; leave diameter out.")
        changes["scale"] = min(8, settings.object_diameter / options.diameter)
    return replace(model, settings=settings.model_copy(update=changes))


def image_items(options: PredictOptions) -> list[Item]:
    found = find_images(options.dataset_dir or [SAMPLE / "images"])
    return [{"name": name, "image": source, "source": source.path} for name, source in found.items()]


def survey_for(options: EvaluateOptions, settings: Settings) -> DataCheck:
    labels = options.labels or ("classes" if settings.classes > 2 else None)
    found = check_data(options.dataset_dir or [SAMPLE], labels, options.masks, options.only, scoring=True)
    found.require_clean()
    say("\n".join([*(finding.message for finding in found.findings), found.summary()]))
    return replace(found, class_values=settings.class_values) if settings.classes > 2 else found


def case_items(found: DataCheck) -> list[Item]:
    return [{"name": record.case.name, "image": record.case.image, "case": record.case} for record in found.records]


def prediction_report(options: PredictOptions, models: list[Model], items: list[Item]) -> PredictionReport:
    names = [item["name"] for item in items]
    sheet = read_sheet(options.plates, names) if options.plates else ()
    return PredictionReport(
        models[0].settings, _names(models), names, options.rois, options.geojson, sheet, options.countable
    )


def evaluation_report(models: list[Model], items: list[Item]) -> EvaluationReport:
    return EvaluationReport(models[0].settings, _names(models), [item["name"] for item in items])


def _names(models: list[Model]) -> str:
    return " + ".join(model.name for model in models)


def run_report(
    evaluator: SupervisedEvaluator, report: PredictionReport | EvaluationReport, options: ModelOptions
) -> Any:
    """Run the evaluator and write the report. Images that cannot be used raise ``UserError`` once the rest are done."""
    folder = ranks.on_main(lambda: options.output_dir or dated_folder("results"))
    stream: Any = evaluator.data_loader
    entries: dict[str, Any] = {}
    with staged_results(folder, report.files()) as staging:

        @evaluator.on(IterationEvents.FORWARD_COMPLETED)
        def read_ahead() -> None:
            item = evaluator.state.batch
            written_by_itk = suffix_of(Path(item["name"])) in ITK  # Its lazy loading must stay in one thread.
            if item["picture"].pixels.nbytes < READ_AHEAD_BYTES and not written_by_itk:
                stream.read_ahead()

        @evaluator.on(Events.ITERATION_COMPLETED)
        def add() -> None:
            item = evaluator.state.batch | evaluator.state.output
            entries[item["name"]] = report.add(item, staging)
            evaluator.state.batch = evaluator.state.output = None  # A mosaic's arrays must not outlive it.

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Data iterator can not provide")  # Every image may fail.
            evaluator.run()
        shares = ranks.gather((entries, stream.failures))
        failures = {name: cause for _, failed in shares for name, cause in failed.items()}
        done = {name: entry for finished, _ in shares for name, entry in finished.items()}
        result, summary = ranks.on_main(lambda: report.finish(done, failures, staging))
    say(f"{summary}\nThe results are in {folder}; open report.html to check them.")
    if failures:
        raise UserError("\n".join(failures.values()))
    return result
