import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo


def bundle(
    name: Annotated[str, Argument(help="cell_segmentation or colony_counting.")],
    copy: Annotated[Path | None, Option(help="Copy the bundle to this new or empty folder.")] = None,
) -> None:
    """Print an installed bundle's folder, or copy it."""
    from ..core.errors import UserError
    from ..core.installed import find_bundle

    folder = find_bundle(name)
    if copy:
        if copy.exists() and (copy.is_file() or any(copy.iterdir())):
            raise UserError(f"{copy} is not empty; choose a new folder.")
        shutil.copytree(folder, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
    echo(copy or folder)
