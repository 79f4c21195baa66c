"""The results folders that one server may open."""

import os
import threading
from pathlib import Path
from typing import Any

from ...core.installed import SHIPPED_MODELS, dated_folder, find_model, members, refuse_inside_package
from ...core.settings import Settings
from ...io.annotations.provenance import MANIFEST
from ...results.record import RECORD_FOLDER, SHARED_FILE, file_key
from ...utils.errors import UserError
from ...utils.terminal import shown_path
from .session import Review
from .work import Work, learned_models

SEARCH_DEPTH, MOST_SEARCHED = 3, 5000
TITLES = {"colonies": "Colonies on a plate", "cells": "Whole cells", "nuclei": "Nuclei"}


class Workspace:
    """One results folder; or, without one, a new folder and the results folders below the working directory.

    Args:
        results: the folder, which may be new.
        models: run folders to offer beside the shipped and the learned models.
    """

    def __init__(self, results: Path | None = None, models: tuple[Path, ...] = ()) -> None:
        first = Path(results or dated_folder("results")).resolve()
        refuse_inside_package(first)
        if first.is_file():
            raise UserError(f"{first} is a file; give the folder that holds the results.")
        self.folders = {file_key(str(path)): path for path in (first, *(() if results else _results_below(Path.cwd())))}
        self._models, self._open, self._lock = models, dict[str, Work](), threading.Lock()
        self.work(next(iter(self.folders)))

    def work(self, key: str) -> Work:
        """Open one of the folders, once.

        Args:
            key: the folder's key in ``folders``.

        Returns:
            The folder with its background work.
        """
        with self._lock:
            if key not in self.folders:
                raise UserError("That results folder is not one of this page's.")
            if key not in self._open:
                self._open[key] = Work(Review(self.folders[key]))
                self._open[key].export_soon()  # A crash may have left its files out of date.
                if any(entry.is_waiting for entry in self._open[key].review.current.listed()):
                    self._open[key].count_waiting()
            return self._open[key]

    def models(self) -> dict[str, str]:
        """List the models that may be used.

        Returns:
            Each one's title, by its name or folder.
        """
        learned = [(folder, model) for folder in self.folders.values() for model in learned_models(folder)]
        titles = {name: TITLES[name] for name in sorted(SHIPPED_MODELS, key=list(TITLES).index)}
        titles |= {str(path.resolve()): path.resolve().name for path in self._models}
        return titles | {m["path"]: f"{m['name']} of {folder.name}" for folder, m in learned if m["offered"]}

    def model(self, name: str) -> str:
        """Check a model that the page names.

        Args:
            name: its name or folder.

        Returns:
            The same name.

        Raises:
            UserError: if it is not one of :meth:`models`.
        """
        if name not in self.models():
            raise UserError("That model is not one of this page's.")
        return name

    def describe(self) -> dict[str, Any]:
        """List the folders and the models.

        Returns:
            What the page gets as JSON.
        """
        folders, models = {key: shown_path(path) for key, path in self.folders.items()}, self.models()
        for_plates = [name for name in models if Settings.load(find_model(members(name)[0])).dish_pixels]
        return {"folders": folders, "models": models, "plateModels": for_plates}

    def close(self) -> None:
        """End all work, and leave every folder's files up to date."""
        for work in self._open.values():
            work.close()


def _results_below(root: Path) -> list[Path]:
    """The folders that ``count`` or ``predict`` wrote, newest first."""
    found = []
    for _, (name, folders, files) in zip(range(MOST_SEARCHED), os.walk(root), strict=False):
        is_results = (MANIFEST in files and "counts.csv" in files) or os.path.isfile(
            Path(name, RECORD_FOLDER, SHARED_FILE)
        )
        found += [Path(name)] * is_results
        too_deep = is_results or len(Path(name).relative_to(root).parts) >= SEARCH_DEPTH
        folders[:] = [] if too_deep else sorted((f for f in folders if f[0] != "."), key=lambda f: "result" not in f)
    return sorted(found, key=lambda path: -path.stat().st_mtime)
