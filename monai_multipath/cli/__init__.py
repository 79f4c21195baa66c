"""The ``monai-multipath`` command. Heavy imports wait until a command runs, so that ``--help`` answers at once."""

import io
import sys

import typer

from ..utils.errors import is_out_of_memory, plain_cause
from . import commands

app = typer.Typer(
    help="Segment and count cells and bacterial colonies with the Multi-Path U-Net.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in ("count", "predict", "review", "check", "train", "evaluate", "compare", "export", "bundle", "upgrade"):
    app.command()(getattr(commands, name))


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. An error that a user can act on ends it with one sentence.

    Args:
        arguments: the words after the program's name; by default those of the process.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack the letters of a file's name.
    try:
        app(arguments, prog_name="monai-multipath")
    except Exception as error:
        if is_out_of_memory(error):
            sys.exit("Error: the machine ran out of memory.")
        cause = plain_cause(error)
        if cause is None:
            raise
        sys.exit(f"Error: {cause}")
