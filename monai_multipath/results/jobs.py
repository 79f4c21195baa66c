"""What ``predict`` and ``evaluate`` share: taking a job's images through a predictor."""

import hashlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from ..core.options import MeasureOptions, PredictorOptions
from ..core.settings import Settings
from ..core.steps import unused_options
from ..inference.detections import PredictedPart
from ..inference.predictor import Predictor
from ..utils.errors import UserError, causes, is_out_of_memory
from ..utils.files import sha256_of
from ..utils.terminal import progress_bar
from .record import Method

Item = dict[str, Any]
LARGE_IMAGE = (
    25_000_000  # Pixels. No other image is read beside such a one, so two mosaics are never in memory at once.
)


class Job(Protocol):
    """Work on a list of images, whether our own loop or a MONAI evaluator runs the network.

    Attributes:
        items: the images that are still to do.
        predictor: what segments them.
        result: what the finished job gives back.
    """

    items: list[Item]
    predictor: Predictor
    result: Any

    def running(self) -> AbstractContextManager[None]:
        """Open the output folder, and finish it on leaving.

        Returns:
            A context for the length of the job.
        """

    def pending(self) -> Iterator[Item]:
        """List the work.

        Returns:
            The items that this process still has to do.
        """

    def add(self, item: Item, parts: Iterable[PredictedPart]) -> None:
        """Take the network's maps for one item. Several threads may do so at once.

        Args:
            item: one of the job's items.
            parts: the image's parts, with their maps.
        """

    def fail(self, item: Item, cause: str) -> None:
        """Take the reason why one item cannot be done.

        Args:
            item: one of the job's items.
            cause: the message for the user.
        """


def method_of(predictor: Predictor, config_edits: Mapping[str, Any] | None = None) -> Method:
    """Describe a predictor for the record.

    Args:
        predictor: the loaded model with its options.
        config_edits: how a bundle's config changes the predictions, for the record.

    Returns:
        The model, its settings and the options that affect the results.
    """
    options = {k: v for k, v in predictor.as_json(PredictorOptions).items() if k not in ("device", "trust")}
    options |= predictor.as_json(MeasureOptions)
    if predictor.measurer.drawn:
        file = Path(str(predictor.regions)).resolve()
        options |= {"regions": str(file), "the regions' SHA-256": sha256_of(file)}
    unused = unused_options(predictor.settings)
    options = {name: value for name, value in options.items() if value is not None and name not in unused}
    return Method(
        model=predictor.name,
        weights_sha256=[model.weights_sha256 for model in predictor.models],
        model_settings=[_described(model.settings) for model in predictor.models],
        options=options | {f"the config's {key}": value for key, value in (config_edits or {}).items()},
    )


def _described(settings: Settings) -> dict[str, Any]:
    """A classifier's weights would be repeated for every image, so their hash stands in."""
    digest = settings.classifier and hashlib.sha256(settings.classifier.model_dump_json().encode()).hexdigest()
    return settings.model_dump(mode="json", exclude={"format_version"}) | {"second_look": digest}


@contextmanager
def failing_alone(job: Job, item: Item) -> Iterator[None]:
    """Hand the job whatever goes wrong with one image, so that the others finish. A failure to write stops it.

    Args:
        job: the job.
        item: one of the job's items.

    Yields:
        Once, while the image is worked on.
    """
    try:
        yield
    except Exception as error:
        plain = next((cause for cause in causes(error) if isinstance(cause, UserError | OSError)), None)
        if is_out_of_memory(error):
            job.fail(item, f"Cannot use {item['name']}: it needs more memory than is free; cut it into parts.")
        elif isinstance(plain, UserError):
            job.fail(item, str(plain) if str(plain).startswith("Cannot ") else f"{item['name']}: {plain}")
        elif plain:
            raise
        else:
            job.fail(item, f"Cannot use {item['name']}: {list(causes(error))[-1]!r}.")


def run_job(job: Job, is_cancelled: Callable[[], bool] = bool) -> Any:
    """Do a job with its own predictor, several images at a time.

    Args:
        job: the job.
        is_cancelled: is asked before each image.

    Returns:
        The job's ``result``.
    """
    predictor, reading, stopped = job.predictor, threading.Lock(), threading.Event()

    def until_stopped(parts: Iterable[PredictedPart]) -> Iterator[PredictedPart]:
        for part in parts:
            if stopped.is_set():
                raise KeyboardInterrupt  # Ctrl-C reaches only the main thread, which is waiting for this one.
            yield part

    def work(item: Item) -> None:
        with failing_alone(job, item), ExitStack() as turn:
            turn.enter_context(reading)
            picture = predictor.read(item["image"])
            if math.prod(picture.shape) < LARGE_IMAGE:
                turn.close()
            job.add(item, until_stopped(predictor.predict_parts(picture, item["name"])))

    with job.running(), ThreadPoolExecutor(predictor.concurrency) as pool, ExitStack() as leaving:
        leaving.callback(stopped.set)
        started = set[Future[None]]()
        for item in pending_with_progress(job):
            if len(started) >= predictor.concurrency:
                done, started = wait(started, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
            if is_cancelled():
                break
            started.add(pool.submit(work, item))
        for future in started:
            future.result()
    return job.result


def pending_with_progress(job: Job) -> Iterator[Item]:
    """Go through a job under a progress bar.

    Args:
        job: the job.

    Yields:
        Its pending items.
    """
    places = {item["name"]: place for place, item in enumerate(job.items)}
    with progress_bar(total=len(places), desc="Predicting", unit="image", leave=False, delay=1) as bar:
        for item in job.pending():
            bar.update(places[item["name"]] - bar.n)
            yield item
