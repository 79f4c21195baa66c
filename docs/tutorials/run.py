"""Run the tutorials from their Markdown. As a script, this remakes their pictures, which needs Chromium."""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from playwright.sync_api import sync_playwright

from monai_multipath.cli import main

HERE = Path(__file__).parent
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def run_tutorial(page: Path, folder: Path) -> dict[str, Any]:
    """Run a page's blocks in order, in an empty folder that stands for a clone, and return its Python variables."""
    for name in ("docs", "monai_multipath"):
        (folder / name).symlink_to(HERE.parents[1] / name)
    variables: dict[str, Any] = {}
    # `review` would otherwise open a browser and wait for Ctrl-C.
    with contextlib.chdir(folder), mock.patch("uvicorn.Server.run"), mock.patch("webbrowser.open"):
        for language, file, text in BLOCK.findall(page.read_text(encoding="utf-8")):
            if file:
                Path(file).write_text(text, encoding="utf-8")
            elif language == "python":
                exec(compile(text, page.name, "exec"), variables)
            else:
                for line in text.splitlines():
                    _run_command(line)
    return variables


def _run_command(line: str) -> None:
    program, *arguments = shlex.split(line, comments=True)
    if program != "monai-multipath":
        raise ValueError(f"A tutorial has a command that cannot be run: {line}")
    try:
        main(arguments)
    except SystemExit as stop:
        if stop.code:
            raise


def _photograph_review_page(results: Path) -> None:
    command = [sys.executable, "-m", "monai_multipath.cli", "review", str(results), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1400, "height": 820})
            page.goto(server.stdout.readline().split()[-1])
            page.wait_for_selector("#size:enabled")
            page.wait_for_timeout(3000)  # For the photo to be drawn.
            page.screenshot(path=HERE / "review.jpg", quality=80)
        finally:
            server.terminate()


if __name__ == "__main__":
    for tutorial in sorted(HERE.glob("*.md")):
        with tempfile.TemporaryDirectory() as work:
            run_tutorial(tutorial, Path(work))
            for picture in Path(work).glob("*.jpg"):
                shutil.copy(picture, HERE)
            for reviewed in Path(work).glob("plate-results"):
                _photograph_review_page(reviewed)
