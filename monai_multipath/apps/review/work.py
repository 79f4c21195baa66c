"""The slow work behind the page: counting, searching, learning, and writing the folder's files."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import TypeAdapter, ValidationError

from ...api import PredictionJob, Predictor
from ...api.prediction_job import shared_of
from ...core.options import PredictOptions
from ...core.settings import RECORD_FILE
from ...results.folder import require_inside
from ...results.inputs import original_of, originals_of
from ...results.jobs import run_job
from ...results.record import Entry
from ...results.reviewed import LEARNED_FOLDER, models_of
from ...utils.errors import UserError, counted, describe_invalid, plain_cause
from ...utils.files import FolderBusyError
from ...utils.terminal import muted
from ..colonies.results import can_teach
from .originals import predictor_options
from .session import Review
from .similar import Search

QUIET_SECONDS = 2.0  # Files are written once a person has paused for this long.
FEWEST_TO_LEARN = 2
LOG_FILE = ".learning.log"
PageSetting = Literal[
    "channel",
    "stack",
    "diameter",
    "ring",
    "positive_in",
    "wells",
    "dish_mm",
    "plate_mm",
    "pixel_size",
    "z_step",
    "colours",
    "dab",
    "nuclei",
    "foci",
    "focus_diameter",
    "focus_height",
]


def page_settings(text: str) -> dict[str, Any]:
    """Read the options that the page can set.

    Args:
        text: a JSON object.

    Returns:
        All of them by name, with defaults for those that were left out.

    Raises:
        UserError: for an unknown name or a bad value.
    """
    try:
        given = TypeAdapter(dict[PageSetting, Any]).validate_json(text)
    except ValidationError as error:
        raise UserError(f"The settings are not valid: {describe_invalid(error)}.") from error
    chosen = PredictOptions.checked(**given)
    return {name: getattr(chosen, name) for name in get_args(PageSetting)}


def learned_models(results: Path) -> list[dict[str, Any]]:
    """List a folder's finished fine-tunings, oldest first, each with its comparison with the model before it.

    Args:
        results: the results folder.

    Returns:
        What the page gets as JSON.
    """
    found = []
    records = (path for path in (results / LEARNED_FOLDER).glob(f"*/{RECORD_FILE}") if path.is_file())
    for path in sorted(records, key=lambda path: path.stat().st_mtime):
        record = json.loads(path.read_bytes())
        if "seconds_taken" in record:
            images = {side: len(record[f"{side}_images"]) for side in ("training", "validation")}
            comparison = record.get("comparison", {})
            # A model that is too little tested to be called better or worse may still be tried.
            comparison["offered"] = comparison.get("helped", False) is not False
            found.append({"name": path.parent.name, "path": str(path.parent), **images, **comparison})
    return found


class Work:
    """Does one folder's slow work, while the page goes on answering.

    Attributes:
        waiting: how many jobs are yet to end.
        problems: what went wrong with the latest work of each kind.
    """

    def __init__(self, review: Review) -> None:
        self.review, self._jobs, self._lock = review, ThreadPoolExecutor(1), threading.Lock()
        self.waiting, self.problems = 0, dict[str, str]()
        self._drops: dict[str, dict[str, Entry]] = {}
        self._is_queued = False
        self._timer: threading.Timer | None = None
        self._learning: tuple[subprocess.Popen[bytes], float, float] | None = None
        self._search: Search | None = None
        self._closed = False

    def status(self) -> dict[str, Any]:
        """Say what is going on.

        Returns:
            The number of jobs that are waiting, the progress of a fine-tuning, and any problems.
        """
        with self._lock:
            progress = None
            if self._learning:
                process, began, seconds = self._learning
                if process.poll() is None:
                    progress = round(min(0.99, (time.monotonic() - began) / (seconds + 15)), 2)
                else:
                    self._learning, log = None, (self.review.path / LOG_FILE).read_text("utf-8", "replace").strip()
                    last = log.rpartition("Error: ")[2] if "Error: " in log else "It ended before its time."
                    self.problems["learning"] = last if process.returncode else ""
            if self.problems.get("images") and not any(
                e.error and not e.is_waiting for e in self.review.current.listed()
            ):
                self.problems["images"] = ""
            return {
                "counting": self.waiting,
                "learning": progress,
                "problems": list(filter(None, self.problems.values())),
            }

    def export_soon(self) -> None:
        """Write the folder's files after the next pause."""
        with self._lock:
            if self._closed:
                return
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(QUIET_SECONDS, self._export)
            self._timer.daemon = True
            self._timer.start()

    def begin(self, model: str, settings: dict[str, Any]) -> None:
        """Choose the model and the settings, if the folder has no images yet.

        Args:
            model: a run's folder, or the name of a shipped model.
            settings: options of ``predict``, by name.
        """
        self.review.begin(lambda: shared_of(Predictor.from_options([model], PredictOptions.checked(**settings))))

    def add_image(self, path: Path, name: str, drop: str) -> list[str]:
        """List an uploaded file, and count it.

        Args:
            path: the received file.
            name: the name that it came under.
            drop: names the files that came together.

        Returns:
            Sentences on the images that the folder had already.
        """
        given = self.review.add_image(path, name)
        self._drops.setdefault(drop, {}).update(given if drop else {})
        stored = self.review.current.stored
        known = [f"{own} is here already, as {e.image}." for own, e in given.items() if stored[e.name].method]
        self.count_waiting()
        return known

    def add_sheet(self, path: Path, drop: str) -> list[str]:
        """Take a sheet, whose names mean the images that were dropped with it, in its own folder or below.

        Args:
            path: the received file.
            drop: names the files that came together.

        Returns:
            Sentences on what was left out of it.
        """
        came = {
            each.removeprefix(drop) + name: entry
            for each, images in list(self._drops.items())
            for name, entry in images.items()
            if drop and each.startswith(drop)
        }
        notes = self.review.add_sheet(path, came)
        self.export_soon()
        return [f"Note: {note}." for note in notes]

    def count_waiting(self) -> None:
        """Count the images that were dropped, or that a job did not reach."""
        with self._lock:
            if self._is_queued or self._closed:
                return
            self._is_queued, self.waiting = True, self.waiting + 1
        self._jobs.submit(self._count, None, {})

    def count_again(self, model: str, settings: dict[str, Any]) -> None:
        """Count all images with another model or other settings. Outlines that a person corrected stay.

        Args:
            model: a run's folder, or the name of a shipped model.
            settings: options of ``predict``, by name.

        Raises:
            UserError: if an image's file has moved or changed.
        """
        entries = self._listed()
        found = {item["name"] for item in self._items(entries)}
        if lost := [entry.image for entry in entries if entry.method and entry.image not in found]:
            raise UserError(
                f"The file of {lost[0]} has moved or changed, so not all images can be counted again. Drop it on this "
                "page, or remove it from the results."
            )
        with self._lock:
            self.waiting += 1
        self._jobs.submit(self._count, model, settings)

    def find_similar(self, name: str, everywhere: bool) -> Search:
        """Start to search for objects like those that a person added to an image or removed from it.

        Args:
            name: that image's name.
            everywhere: whether to go on to all other images.

        Returns:
            The search, which takes the place of any earlier one.

        Raises:
            UserError: if the image has too few examples, or it or the model cannot be searched.
        """
        search = Search(self.review, name, everywhere)
        with self._lock:
            earlier, self._search = self._search, search
        if earlier:
            earlier.stop()
        threading.Thread(target=search.run).start()
        return search

    def search(self, key: str) -> Search:
        """Get the latest search.

        Args:
            key: the one that the page knows it by.

        Returns:
            The search.

        Raises:
            UserError: if another has taken its place.
        """
        if not self._search or self._search.key != key:
            raise UserError("A newer search has replaced these offers, perhaps in another tab; search again.")
        return self._search

    def learn(self, minutes: float) -> None:
        """Start to fine-tune the folder's model on the images that are done.

        Args:
            minutes: the time that it may take.

        Raises:
            UserError: if too few images are done, or a fine-tuning is running.
        """
        review = self.review
        with review.reading:
            shared = review.shared()
            ready = [
                each
                for each in review.current.counted_entries(shared)
                if can_teach(each) and original_of(each, review.path)
            ]
        require_inside(review.path / LEARNED_FOLDER, review.path)
        if len(ready) < FEWEST_TO_LEARN:
            raise UserError(
                f"Learning needs at least {counted(FEWEST_TO_LEARN, 'image')} that are marked as done and whose files "
                f"are at hand, and there {'is 1' if len(ready) == 1 else 'are none'}."
            )
        review.export()
        runs = (review.path / LEARNED_FOLDER / f"learned-{number}" for number in range(1, 10**6))
        words = [f"--out={next(run for run in runs if not run.exists())}", f"--minutes={minutes}", "--", review.path]
        with self._lock:
            if self._learning:
                raise UserError("The model is learning already.")
            with (review.path / LOG_FILE).open("wb") as log:
                command = [sys.executable, "-P", "-m", "monai_multipath.cli", "train", *map(str, words)]
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            self._learning, self.problems["learning"] = (process, time.monotonic(), 60 * minutes), ""

    def stop_learning(self) -> None:
        """End a fine-tuning that is under way."""
        with self._lock:
            if self._learning:
                self._learning[0].terminate()
                self._learning[0].wait()
            self._learning = None

    def close(self) -> None:
        """Finish the image that is being counted, and leave the folder's files up to date."""
        self._closed = True
        self.stop_learning()
        if self._search:
            self._search.stop()
        self._jobs.shutdown(cancel_futures=True)
        self.review.originals.close()
        if self._timer:
            self._timer.cancel()
        with suppress(FolderBusyError):  # That job writes the tables when it ends.
            self.review.export()

    def _export(self) -> None:
        try:
            self.problems["files"] = " ".join(self.review.export())
        except FolderBusyError:
            self.export_soon()
        except (UserError, OSError) as error:
            self.problems["files"] = f"Your changes are saved, but the tables do not show them yet. {error}"
            self.export_soon()

    def _listed(self) -> list[Entry]:
        with self.review.reading:
            self.review.current.refresh()
            return self.review.current.listed()

    def _items(self, entries: list[Entry]) -> list[dict[str, Any]]:
        sources = originals_of(entries, self.review.current, self.review.path)
        return [{"name": name, "image": source} for name, source in sources.items()]

    def _count(self, model: str | None, settings: dict[str, Any]) -> None:
        """Count all images with a ``model``, or without one those that wait."""
        review, job = self.review, None
        with self._lock:
            self._is_queued &= model is not None
        try:
            entries = self._listed()
            if not (items := self._items([entry for entry in entries if model or entry.is_waiting])):
                return
            self.problems |= {"counting": ""} | ({"images": ""} if model else {})
            shared, kinds = review.shared(), {name.partition("/")[0] for entry in entries for name in entry.files}
            given = {kind: kind in kinds for kind in ("rois", "geojson", "probabilities")} | predictor_options(
                shared.method
            )
            options = PredictOptions.checked(output_dir=review.path, **given | settings)
            predictor = Predictor.from_options([model] if model else models_of(review.path, shared), options)
            with review.writing, muted():
                run_job(job := PredictionJob(items, predictor, options), lambda: self._closed)
        except FolderBusyError:
            self.problems["counting"] = "A command is counting in this folder; try again when it has ended."
        except Exception as error:  # Nobody else would hear of it, in this thread.
            with suppress(UserError):
                self._listed()
            self.problems["images" if job and job.failures else "counting"] = str(plain_cause(error) or repr(error))
        finally:
            with self._lock:
                self.waiting -= 1
