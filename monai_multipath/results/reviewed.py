"""The reviewed images of a results folder as a data set, which ``train``, ``check`` and ``evaluate`` read."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ..core.installed import SHIPPED_MODELS
from ..core.settings import SETTINGS_FILE
from ..datasets.datalists import REVIEWED_LIST
from ..io.images.files import label_file_name, read_image, suffix_of, write_labels
from ..io.images.folders import RESULTS_MARKER
from ..io.images.picture import Picture
from ..io.images.tiff import write_image
from ..objects.outlines import fill_area
from ..preprocessing.channels import select_channels
from ..preprocessing.stacks import projected, slice_of, slices_first, stack_order
from ..utils.errors import UserError
from ..utils.files import write_json
from .corrected import Corrected
from .inputs import original_of
from .record import Entry, Shared, file_key

IGNORED = 65535
SURROUNDINGS = 1.1
TAUGHT_SLICES = 5
LEARNED_FOLDER = "models"
"""In a results folder: the runs that the review page has trained."""


def models_of(results: Path, shared: Shared) -> tuple[str, ...]:
    """Find the models that made a folder's results: where they were, among its own, or among the shipped ones.

    Args:
        results: the results folder.
        shared: what the folder's images have in common.

    Returns:
        Each model's folder or name.

    Raises:
        UserError: if one is no longer there.
    """
    found = []
    for place, name in zip_longest(shared.models, shared.method.model.split(" + "), fillvalue=""):
        places = (place, str(results / LEARNED_FOLDER / name), name)
        found.append(next((p for p in places if p in SHIPPED_MODELS or (p and Path(p, SETTINGS_FILE).is_file())), ""))
    if not all(found):
        raise UserError(f"The model {shared.method.model}, which made these results, is no longer where it was.")
    return tuple(found)


def write_examples(
    results: Path, entry: Entry, corrected: Corrected, labels: np.ndarray, shared: Shared
) -> list[dict[str, str]]:
    """Write a reviewed image's labels for training. A stack gives a 2D model a few of its slices.

    Args:
        results: the results folder.
        entry: the image's entry.
        corrected: its corrected result.
        labels: that result's label image.
        shared: what the folder's images have in common.

    Returns:
        Items of a datalist: one for the image or for each of its parts, and none if its file has gone.
    """
    source, folder = original_of(entry, results), (results / REVIEWED_LIST).parent
    if source is None:
        return []
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RESULTS_MARKER).touch()
    classes = corrected.classes_of(labels)
    planes = {"label": classes if shared.writes_classes else labels.copy()}
    planes |= {"classes": classes} if shared.classes and not shared.writes_classes else {}
    for area in corrected.exclusions:
        for plane in planes["label"].reshape(-1, *labels.shape[-2:]):
            fill_area(plane, [np.array(area)], IGNORED)
    parts, options, model = corrected.layout.boundaries(), corrected.options, shared.method.model_settings[0]
    if len(corrected.details.get("channel_names", ())) > 3:
        # A model that learns does not choose a channel by its name, and can take no more than three.
        options = options | {"channel": corrected.channels}
    is_stack = labels.ndim > int(str(model["spatial_dims"]))
    # A data set names whole files.
    is_own_file = not (source.scene or source.frame or source.file_sets)
    is_part = len(parts) > 1 or is_stack or not is_own_file or options.get("channel") or options.get("stack")
    picture = _as_segmented(read_image(source), options, model) if is_part or labels.ndim == 3 else None
    windows: list[tuple[Any, ...]] = [()]
    if len(parts) > 1:
        windows = [part.window(SURROUNDINGS, labels.shape) for part in parts]
    elif picture and is_stack:
        order = stack_order(picture)
        planes = {name: slices_first(plane, order) for name, plane in planes.items()}
        # A data set may not hold the same pixels twice.
        taught = _slices_to_teach(slices_first(labels, order))
        windows = list({slice_of(picture, index).pixels.tobytes(): (index,) for index in taught}.values())
    lines = []
    for number, window in enumerate(windows):
        key, image, like = file_key(entry.key) + f"-{number}" * bool(window), source.path, picture
        if picture and is_part:
            like = slice_of(picture, *window) if is_stack else replace(picture, pixels=picture.pixels[:, *window])
            image = folder / f"{key}-image.tif"
            write_image(image, like)
        # Relative where it can be, so that the results folder can move.
        inside = image.resolve().is_relative_to(results.resolve())
        path = Path("../..", image.resolve().relative_to(results.resolve())) if inside else image
        lines.append({"image": path.as_posix()} | ({"group": file_key(entry.key)} if window else {}))
        for name, plane in planes.items():
            suffix = suffix_of(Path(label_file_name(image.name, 3))) if plane[window].ndim == 3 else ".tif"
            lines[-1][name] = f"{key}{suffix}" if name == "label" else f"{key}-{name}{suffix}"
            frame = like if like and plane[window].ndim == 3 else Picture(plane[window][None])
            write_labels(folder / lines[-1][name], plane[window], frame, image)
    return lines


def _slices_to_teach(labels: np.ndarray) -> list[int]:
    """Neighbouring slices teach the same, so these are spread over the objects' pixels."""
    filled = np.cumsum(np.count_nonzero(labels, axis=(1, 2)))
    return np.unique(np.searchsorted(filled, (np.arange(TAUGHT_SLICES) + 0.5) / TAUGHT_SLICES * filled[-1])).tolist()


def _as_segmented(picture: Picture, options: Mapping[str, Any], model: Mapping[str, Any]) -> Picture:
    picture, chosen = projected(picture, options.get("stack")), options.get("channel")
    if not chosen:
        return picture
    pixels = select_channels(picture, model["channels"], chosen, any_stains=model.get("any_stains", False))
    return replace(picture, pixels=pixels, rgb=False)


def write_list(results: Path, examples: list[dict[str, str]], classes: Mapping[int, str]) -> None:
    """Write the datalist of the reviewed images, or remove it if there are none.

    Args:
        results: the results folder.
        examples: what :func:`write_examples` returned.
        classes: the classes' names by their values.
    """
    if examples:
        named = {str(value): name for value, name in classes.items()} | {str(IGNORED): "ignore"}
        write_json(results / REVIEWED_LIST, {"labels": named, "training": examples})
    else:
        (results / REVIEWED_LIST).unlink(missing_ok=True)
