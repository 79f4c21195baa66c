"""The ``monai-multipath`` command. Heavy imports wait until a command runs, so that ``--help`` answers at once."""

import io
import sys

import typer

from . import bundle, check, compare, count, evaluate, export, predict, train

app = typer.Typer(
    help="Segment and count cells and bacterial colonies with the Multi-Path U-Net.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    count.count,
    predict.predict,
    check.check,
    train.train,
    evaluate.evaluate,
    compare.compare,
    export.export,
    bundle.bundle,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack the letters of a file's name.
    try:
        app(arguments, prog_name="monai-multipath")
    except Exception as error:
        from ..core.errors import plain_cause

        cause = plain_cause(error)
        if cause is None:
            raise
        sys.exit(f"Error: {str(cause) or 'the machine ran out of memory.'}")
