"""A folder's own images and its model, each loaded when it is first needed and kept for the images in view."""

import io
import json
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from ...core.options import MeasureOptions, PredictorOptions
from ...inference.detections import PredictedPart
from ...inference.predictor import Predictor
from ...inference.tiling import NETWORK_WITH_FEATURES
from ...io.annotations.polygons import Patch
from ...io.images.files import FileSet, read_image
from ...io.images.picture import Picture
from ...measure.segmentation import Segmentation
from ...preprocessing.stacks import projected
from ...results.inputs import original_of
from ...results.record import Entry, Method, Shared
from ...results.reviewed import models_of
from ...utils.errors import UserError
from ...visualize import preview, with_segmented_shown
from ..colonies.detection.dish import Dish
from ..colonies.layout import PlateLayout, Vessel
from .descriptors import Scene
from .outlining import outline_in_maps

LARGEST_SIDE = 4096
PATIENCE = 2.0  # Seconds that a click waits for the model, before it gets a fitted disc.
MOST_FEATURE_PIXELS = 10_000_000  # On the working grid. The features of as many take about 0.7 GB.


class Seen(NamedTuple):
    """The model's pass over an image or one of its dishes.

    Attributes:
        predictor: what made it.
        part: the network's input and its maps.
        scene: its features, unless the network gives none or the image is too large.
    """

    predictor: Predictor
    part: PredictedPart
    scene: Scene | None


def predictor_options(method: Method) -> dict[str, Any]:
    """Recover the options that made a result. A folder cannot ask that its model be trusted.

    Args:
        method: the result's method.

    Returns:
        Keywords of :class:`Predictor`.
    """
    known = (PredictorOptions().values() | MeasureOptions().values()).keys() - {"trust", "device"}
    return {name: value for name, value in method.options.items() if name in known}


class Originals:
    """Reads the images that a results folder was made from, and only files that are unchanged since.

    Args:
        results: the folder.
    """

    def __init__(self, results: Path) -> None:
        self.results, self._thread = results, ThreadPoolExecutor(1)
        self._maps: tuple[object, Future[Seen]] | None = None
        self._read, self._shown = lru_cache(2)(self._read_file), lru_cache(2)(self._show_file)
        self._predictor = lru_cache(1)(_load)

    def picture(self, entry: Entry) -> Picture | None:
        """Read an entry's image, or its projection, unless its file has gone or changed.

        Args:
            entry: the image's entry.

        Returns:
            The image, or ``None``.
        """
        return self._read(_File.of(entry))

    def jpeg(
        self, entry: Entry, box: Sequence[int] | None, side: int, channel: int | None = None, index: int | None = None
    ) -> bytes | None:
        """Draw a part of an image.

        Args:
            entry: the image's entry.
            box: left, top, right and bottom; by default all of it.
            side: the most pixels that a side may have.
            channel: show this one alone, counted from 1.
            index: a stack's slice; by default the middle one.

        Returns:
            The JPEG, or ``None`` if the file is not at hand.
        """
        image = self._shown(_File.of(entry), channel, index)
        if image is None:
            return None
        left, top, right, bottom = np.clip(box or (0, 0, *image.size), 0, image.size * 2).tolist()
        if right <= left or bottom <= top:
            raise UserError("That part lies outside the image.")
        zoom = min(1, min(side, LARGEST_SIDE) / max(right - left, bottom - top))
        size, file = (max(1, round(zoom * (right - left))), max(1, round(zoom * (bottom - top)))), io.BytesIO()
        image.resize(size, Image.Resampling.BOX, (left, top, right, bottom)).save(
            file, "jpeg", quality=93, subsampling=0
        )
        return file.getvalue()

    def prepare_outlines(self, entry: Entry, shared: Shared, vessel: Vessel | None) -> Future[Seen]:
        """Start to run the model on an image or one of its dishes, in place of any other that is still waiting.

        Args:
            entry: the image's entry.
            shared: what the folder's images have in common.
            vessel: the dish, if the image has any.

        Returns:
            The pass, once it is done.
        """
        wanted = _File.of(entry), shared.method, vessel
        if self._maps is None or self._maps[0] != wanted:
            if self._maps:
                self._maps[1].cancel()
            self._maps = wanted, self._thread.submit(self._run, entry, shared, vessel.dish if vessel else None)
        return self._maps[1]

    def seen(self, entry: Entry, shared: Shared, vessel: Vessel | None, diameter: float | None = None) -> Seen:
        """Run the model on an image or one of its dishes, unless that is the one in view, whose pass is kept.

        Args:
            entry: the image's entry.
            shared: what the folder's images have in common.
            vessel: the dish, if the image has any.
            diameter: the objects' width in pixels, in place of that which the model found.

        Returns:
            The pass.

        Raises:
            UserError: if the image's file or the model is not at hand.
        """
        kept = self._maps
        if kept and not diameter and kept[0] == (_File.of(entry), shared.method, vessel):
            with suppress(CancelledError, UserError):  # The file may be back since.
                return kept[1].result()
        return self._run(entry, shared, vessel.dish if vessel else None, diameter)

    def outline(
        self, entry: Entry, shared: Shared, layout: PlateLayout, point: Sequence[float], diameter: float | None
    ) -> Patch | None:
        """Ask the model for the outline at a point.

        Args:
            entry: the image's entry.
            shared: what the folder's images have in common.
            layout: the image's layout as it stands.
            point: x and y.
            diameter: the width of the image's usual object in pixels, if it has any.

        Returns:
            Its pixels, or ``None`` if the model cannot be run in time or sees nothing there.
        """
        vessel = layout.vessels[layout.nearest(np.array([point[::-1]]))[0]] if layout.vessels else None
        future = self.prepare_outlines(entry, shared, vessel)
        if not wait([future], PATIENCE).done or future.cancelled() or future.exception():
            return None
        predictor, (prepared, maps), _ = future.result()
        return outline_in_maps(point, maps, prepared.grid, predictor.settings, diameter)

    def count_within(self, entry: Entry, shared: Shared, dish: Dish) -> Segmentation:
        """Count a plate anew, with the dish where a person put it.

        Args:
            entry: the image's entry.
            shared: what the folder's images have in common.
            dish: the dish.

        Returns:
            The model's result for it.
        """
        predictor, part, _ = self._thread.submit(self._run, entry, shared, dish).result()
        return predictor.gather([part])[0]

    def close(self) -> None:
        """Give up the work that has not begun."""
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _run(self, entry: Entry, shared: Shared, dish: Dish | None, diameter: float | None = None) -> Seen:
        picture = self.picture(entry)
        if picture is None:
            raise UserError(f"The file of {entry.name} has moved or changed; add it again.")
        options = json.dumps(predictor_options(shared.method) | {"regions": None})
        predictor = self._predictor(models_of(self.results, shared), options)
        found: Any = entry.row.get("scale_diameter") if entry.method == shared.method else None
        prepared, settings = predictor.prepare(picture, entry.name, dish, diameter or found), predictor.settings
        if settings.network.name != NETWORK_WITH_FEATURES or prepared.image[0].size > MOST_FEATURE_PIXELS:
            return Seen(predictor, PredictedPart(prepared, predictor.maps(prepared)), None)
        features = predictor.features(prepared)
        return Seen(predictor, PredictedPart(prepared, features.maps), Scene(prepared.image, features, settings))

    def _read_file(self, file: "_File") -> Picture | None:
        entry = Entry(name="", position=0, path=file.path, sha256=file.sha256, scene=file.scene, frame=file.frame)
        entry = entry.model_copy(update={"file_set": file.file_set})
        source = original_of(entry, self.results)
        return projected(read_image(source), file.stack) if source else None

    def _show_file(self, file: "_File", channel: int | None, index: int | None) -> Image.Image | None:
        picture = self._read(file)
        if picture is None or (channel or 0) > len(picture.pixels):
            return None
        slices = picture.shape[0] if len(picture.shape) > 2 else 0
        index = min(slices // 2 if index is None else index, slices - 1) if slices else None
        whole = (
            Picture(picture.pixels[channel - 1 : channel]) if channel else with_segmented_shown(picture, file.channels)
        )
        return preview(whole, max(picture.shape), index)


class _File(NamedTuple):
    """What decides an entry's pixels."""

    path: str
    sha256: str
    scene: int | None
    frame: int | None
    stack: Any
    channels: tuple[int, ...]
    file_set: FileSet | None

    @classmethod
    def of(cls, entry: Entry) -> Self:
        """Take it from an entry."""
        stack = entry.method and entry.method.options.get("stack")
        channels = tuple(entry.channels or ())
        return cls(entry.path, entry.sha256, entry.scene, entry.frame, stack, channels, entry.file_set)


def _load(models: tuple[str, ...], options: str) -> Predictor:
    return Predictor(models, **json.loads(options))
