"""The commands. Each imports what it needs when it runs, and calls one function."""

import gc
import shutil
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, echo

from ..core.options import EvaluateOptions, LabelOptions, PredictOptions, Recipe, Size, StudyOptions, TrainOptions
from ..utils.errors import UserError, counted
from .options import with_options

Data = Annotated[list[Path], Argument(help="Folders of labelled images, or datalists.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
Models = Annotated[list[Path], Option("--model", help="A run's folder, cells, nuclei or colonies; repeat to average.")]
PLACES = ("dataset_dir", "output_dir")
_FOR_CELLS = ("diameter", "ring", "positive", "positive_in", "dab", "nuclei", "foci", "focus_diameter", "focus_height")


def _api(with_torch: bool = True) -> Any:
    """Import the API, by default with PyTorch and MONAI, and set this process up for it."""
    # Imports make a million objects that live to the end, which the collector would search again and again.
    gc.disable()
    try:
        from .. import api
        from ..utils.machine import reuse_freed_memory

        if with_torch:
            from ..inference import torch_backend  # noqa: F401
        if not gc.get_freeze_count():
            gc.freeze()
    finally:
        gc.enable()
    gc.set_threshold(20_000)  # A large folder's entries and edits live as long.
    reuse_freed_memory()
    return api


@with_options(PredictOptions, leave_out=(*PLACES, *_FOR_CELLS))
def count(
    photos: Annotated[list[Path], Argument(help="Photos or scans of plates, and folders of them.")],
    out: Out,
    **options: Any,
) -> None:
    """Count the colonies on plate photos."""
    _api(with_torch=False).count(photos, out, **options)


@with_options(PredictOptions, leave_out=(*PLACES, "plates", "countable", "rule"))
def predict(
    images: Annotated[list[Path], Argument(help="Images and folders of images.")],
    model: Models,
    out: Out,
    **options: Any,
) -> None:
    """Find, count and measure the objects in images."""
    _api(with_torch=False).predict(images, model, out, **options)


def review(
    results: Annotated[Path | None, Argument(help="A results folder, old or new; by default a new one.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="On this machine; by default any that is free.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in the browser.")] = True,
    model: Annotated[list[Path] | None, Option(help="A run's folder to offer too; may be repeated.")] = None,
) -> None:
    """See and correct results in the browser, add images, and let the model learn from the corrections."""
    _api(with_torch=False)
    from ..apps.review.server import serve
    from ..core.installed import find_model

    serve(results, port, browser, tuple(map(find_model, model or ())))


@with_options(LabelOptions)
def check(
    data: Annotated[Path, Argument(help="A folder of labelled images, or a datalist.")],
    out: Annotated[Path, Option(help="The folder for the sheet of overlays.")] = Path("data-check"),
    **options: Any,
) -> None:
    """List all of a data set's problems and draw its labels."""
    from .. import api

    found = api.check(data, out, **options)
    for finding in found.findings:
        echo(f"{'Problem' if finding.is_problem else 'Note'}: {finding.message}", err=finding.is_problem)
    problems = counted(len(found.problems), "problem") if found.problems else "No problems"
    echo(f"{found.summary()}\n{problems}. The labels are drawn in {out / 'report.html'}.")
    raise Exit(1 if found.problems else 0)


@with_options(TrainOptions, leave_out=PLACES)
def train(
    out: Out,
    data: Annotated[list[Path] | None, Argument(help="Labelled images, datalists or reviewed results.")] = None,
    plates: Annotated[bool, Option("--plates", help="The images are Petri dishes; needed only with masks.")] = False,
    network: Annotated[str | None, Option(help="One of ours or of MONAI's, by name.")] = None,
    size: Annotated[Size | None, Option(help="The network's size.")] = None,
    recipe: Annotated[Recipe | None, Option(help="Our training recipe or the paper's.")] = None,
    **options: Any,
) -> None:
    """Train a model on labelled images. What is left out is chosen from the data."""
    _api().train(data, out, network, size, recipe, plates, **options)


@with_options(EvaluateOptions, leave_out=PLACES)
def evaluate(data: Data, model: Models, out: Out, **options: Any) -> None:
    """Score a model on labelled images."""
    _api().evaluate(data, model, out, **options)


@with_options(StudyOptions)
def compare(data: Data, out: Out, **options: Any) -> None:
    """Cross-validate networks on the same folds. Run it again to resume."""
    _api()
    from ..apps import study

    study.compare(data, out, **options)


def export(
    model: Annotated[Path, Argument(help="A run's folder, cells, nuclei or colonies.")],
    out: Annotated[Path, Option(help="A name that ends in .onnx, .pt2 (torch.export) or .zip (bioimage.io).")],
    trust: Annotated[bool, Option("--trust", help="Let the model name a network class of its own.")] = False,
    author: Annotated[list[str] | None, Option(help="For bioimage.io: who trained the run; may be repeated.")] = None,
    license: Annotated[str | None, Option(help="For bioimage.io: the run's licence, such as CC-BY-4.0.")] = None,
) -> None:
    """Write a model's network for use without this package."""
    difference = _api(with_torch=False).export(model, out, trust, author or (), license)
    if out.suffix == ".zip":
        echo(f"Wrote {out}. Its README.md says how to scale an image for it, and how to make objects of its maps.")
    else:
        echo(f"Wrote {out}. At several sizes its logits differ from PyTorch's by at most {difference:.1e}.")


def bundle(
    name: Annotated[str, Argument(help="cell_segmentation, whole_cells, colony_counting or multipath_unet.")],
    copy: Annotated[Path | None, Option(help="Copy the bundle to this new or empty folder.")] = None,
) -> None:
    """Print an installed bundle's folder, or copy it."""
    from ..core.installed import find_bundle

    folder = find_bundle(name)
    if copy:
        if copy.exists() and (copy.is_file() or any(copy.iterdir())):
            raise UserError(f"{copy} is not empty; choose a new folder.")
        shutil.copytree(folder, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
    echo(copy or folder)


def upgrade(folder: Annotated[Path, Argument(help="A run's folder, or a copy of one of our bundles.")]) -> None:
    """Rewrite the MONAI configs that version 0.1 or 0.2 stored. The old ones are kept."""
    from ..migrations.configs import upgrade_configs

    echo("\n".join(upgrade_configs(folder)))
