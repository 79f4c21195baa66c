"""Measuring outlines that are kept: those that a person adds, and all of a corrected image under other settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.options import MEASURING
from ..inference.predictor import Predictor
from ..io.images.picture import Picture
from ..measure.colours import sample_colours
from ..measure.segmentation import BRIGHT_FIELD, Segmentation
from ..measure.shapes import measure_objects
from ..objects.runs import unpacked
from ..postprocessing.separating import Objects
from ..preprocessing.intensity import photo_range
from .corrected import Corrected, Replay
from .geometry import Geometry
from .journal import Edit
from .record import Entry, Shared
from .tables import image_row, total_rows


def details_of(result: Segmentation) -> dict[str, Any]:
    """Gather what the record keeps of how an image was measured.

    Args:
        result: the image's.

    Returns:
        Part of an entry's details, as JSON holds it.
    """
    return {
        "layout": result.layout.model_dump(),
        "dark_stains": result.dark_stains,
        "backgrounds": result.backgrounds,
        "contents": result.contents.stored(),
        "coverage": result.coverage and result.coverage.stored(),
    }


def is_measured_alike(one: Entry, other: Entry) -> bool:
    """Compare the options of two results of one image.

    Args:
        one: a result.
        other: the other.

    Returns:
        Whether they would give the same outline the same measurements.
    """
    first, second = (entry.method.options if entry.method else {} for entry in (one, other))
    return all(first.get(name) == second.get(name) for name in MEASURING)


class ShapeMeasurer:
    """Measures single objects as the others of a result were.

    Args:
        result: with its geometry.
        picture: the image, if its file is at hand. Without it, objects have no intensity.
    """

    def __init__(self, result: Corrected, picture: Picture | None) -> None:
        assert result.geometry
        self.result, self.geometry, self.picture = result, result.geometry, picture

    def __call__(self, runs: np.ndarray, kind: int, confidence: float) -> dict[str, Any]:
        """Return an object's row of ``objects.csv``, from a window that holds its ring and its neighbours."""
        result, geometry, picture = self.result, self.geometry, self.picture
        ring: Any = result.entry.row.get("ring_width")
        margin = 2 * int(ring or 0) + 1
        if result.contents.nuclei is not None:  # Whose a nucleus is depends on all of it.
            margin += max(side.stop - side.start for side in geometry.box(runs))
        box = geometry.box(runs, margin)
        labels = (geometry.labels(runs, box) > 0).astype(np.int32)
        if ring:
            labels[(labels == 0) & (geometry.labels(result.runs, box) > 0)] = 2
        pixels = picture.pixels[:, *box] if picture else labels[None]
        objects = Objects(labels, np.full(labels.max(), float(confidence)), np.full(labels.max(), kind))
        channels = result.channels if picture else None
        table = measure_objects(objects, geometry.blank(pixels), geometry.spacing, channels, ring)
        table = {name: each for name, each in table.items() if picture or not ("intensity" in name or "ratio" in name)}
        table |= result.contents.within(box).measure(labels, pixels if picture else None, geometry.spacing, ring)
        values = {name: each[0].item() for name, each in table.items()}
        values |= {name: values[name] + box[axis].start for name, axis in zip("xyz", geometry.axes, strict=False)}
        spans = zip(geometry.box(runs), geometry.shape, strict=True)
        values["touches_edge"] = int(any(span.start == 0 or span.stop == side for span, side in spans))
        if picture and "colour" in result.details["objects"]:
            values["colour"] = str(sample_colours(labels, pixels, table, *self._range).codes()[0])
        return {name: value for name, value in values.items() if value == value}

    @cached_property
    def _range(self) -> tuple[float, float]:
        assert self.picture
        return photo_range(self.picture.pixels)


def measured_anew(
    kept: Corrected,
    history: Sequence[Edit],
    predictor: Predictor,
    found: Segmentation,
    picture: Picture,
    shared: Shared,
) -> dict[str, Any]:
    """Measure a corrected image's outlines as a job measures its own.

    Args:
        kept: the model's result that the corrections refer to, with them.
        history: the image's edits. The objects of those that are undone are measured too, since they can return.
        predictor: the job's.
        found: the job's own result for the image.
        picture: the image.
        shared: describes the job.

    Returns:
        What :func:`with_measurements` takes from the latest result's details.
    """
    assert kept.geometry
    entry, before, geometry = kept.entry, kept.details["objects"], kept.geometry
    labels = np.ascontiguousarray(geometry.labels(unpacked(geometry.runs)))
    objects = Objects(labels, np.array(before["confidence"], float), np.array(before["class"], int))
    result = predictor.measured(objects, picture, kept.layout_under(found.layout, predictor))
    table = {column: values.tolist() for column, values in result.objects.items()}
    if "colour_group" in before and kept.options.get("colours") == predictor.colours:
        table["colour_group"] = before["colour_group"]  # These are the groups that a person saw.
    told = {
        name: entry.row[name] for name in ("flags", "count_low", "count_high", "scale_diameter") if name in entry.row
    }
    row = image_row(entry, result, picture.seconds, shared.count_columns) | told
    row, regions = total_rows(row, table, shared.count_columns, result.layout, coverage=found.coverage)
    of_reading = [note for note in found.notes if not (note.is_flag or note.threshold_channels or note == BRIGHT_FIELD)]
    notes = dict.fromkeys([*(note for note in entry.notes if note.is_flag), *of_reading, *result.notes])
    outcome = {"row": row, "regions": regions, "columns": list(table), "channels": result.channels}
    entry = entry.model_copy(update=outcome | {"method": shared.method, "notes": list(notes)})
    details = {"objects": table, **details_of(replace(result, coverage=found.coverage))}
    anew = {"entry": entry.model_dump(), "details": details, "spacing": result.spacing, "shapes": {}}
    measure = ShapeMeasurer(Corrected(*with_measurements(kept.details, {"remeasured": anew}, kept.edits)), picture)
    shapes = {
        str(shape.id): measure(
            unpacked(shape.runs), int(str(shape.values["class"])), float(str(shape.values["confidence"]))
        )
        for edit in history
        for shape in edit.add
    }
    return anew | {"shapes": shapes}


def with_measurements(kept: Mapping[str, Any], latest: Mapping[str, Any], edits: Sequence[Edit]) -> Replay:
    """Put a later job's measurements into a corrected result.

    Args:
        kept: the details of the result that the edits refer to.
        latest: the details of the later job's result.
        edits: the image's edits.

    Returns:
        The arguments of :class:`Corrected`.
    """
    anew = latest["remeasured"]
    geometry = Geometry(**kept["geometry"] | {"spacing": anew["spacing"]}).model_dump()
    details = {**kept, **anew["details"], "geometry": geometry, "view": latest.get("view", kept["view"])}

    def measured(edit: Edit) -> Edit:
        shapes = [
            shape.model_copy(update={"values": {"colour_group": shape.values.get("colour_group")} | values})
            if (values := anew["shapes"].get(str(shape.id)))
            else shape
            for shape in edit.add
        ]
        return edit.model_copy(update={"add": shapes})

    return Entry.model_validate(anew["entry"]), details, list(map(measured, edits))
