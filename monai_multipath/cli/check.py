from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from .options import Labels, Masks
from .start_up import heavy_imports


def check(
    data: Annotated[Path, Argument(help="A folder of labelled images.")],
    out: Annotated[Path, Option(help="The folder for the sheet of overlays.")] = Path("data-check"),
    labels: Labels = None,
    masks: Masks = None,
) -> None:
    """List all of a data set's problems and draw its labels."""
    with heavy_imports():
        from .. import api

    found = api.check(data, out, labels, masks or "silver")
    for finding in found.findings:
        echo(f"{'Problem' if finding.is_problem else 'Note'}: {finding.message}", err=finding.is_problem)
    echo(f"{found.summary()}\n{len(found.problems) or 'No'} problems. The labels are drawn in {out / 'report.html'}.")
    raise Exit(1 if found.problems else 0)
