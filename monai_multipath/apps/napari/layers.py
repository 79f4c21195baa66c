"""From an image layer to a labels layer. Layers are read by their attributes, so nothing here imports napari."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas

from ...core.notes import Note
from ...inference.predictor import Predictor
from ...io.images.picture import Picture, check_size, common_unit, from_array
from ...io.images.scenes import affine_of
from ...results.tables import stored_class_values
from ...utils.errors import UserError, counted

FirstAxis = Literal["slices", "frames", "channels"]
NO_UNIT = Note("dropped", "the layer's scale has no unit, so sizes are in pixels")


@dataclass(frozen=True, eq=False)
class LayerImage:
    """What an image layer held when it was read, so that another thread can use it while the layer changes.

    Attributes:
        name: the layer's.
        data: its array at full resolution, which may be lazy.
        rgb: whether the array's last axis holds colours.
        first_axis: what the first axis holds, if the layer has more than two.
        spacing: a pixel's sides along the spatial axes.
        units: of those sides.
        placement: the keywords that lay a labels layer on this one.
    """

    name: str
    data: Any
    rgb: bool
    first_axis: FirstAxis | None
    spacing: Sequence[float]
    units: Sequence[str]
    placement: dict[str, Any]

    @classmethod
    def of(cls, layer: Any, first_axis: FirstAxis = "slices", unit: str | None = None) -> "LayerImage":
        """Read a layer, without loading its pixels.

        Args:
            layer: a ``napari.layers.Image``.
            first_axis: what the first of three or four axes holds. Of four, the second holds slices.
            unit: that of the layer's scale, in place of the layer's own ``units``.

        Returns:
            The layer's content.

        Raises:
            UserError: if the layer's axes cannot be taken in that way.
        """
        axes = len(layer.scale)
        first = first_axis if axes > 2 else None
        other_axes = int(first in ("frames", "channels"))
        if axes - other_axes > 3:
            hint = "say whether the first holds frames or channels" if axes == 4 else "split it into layers"
            raise UserError(f"The layer {layer.name} has {axes} axes; {hint}.")
        if first == "channels" and layer.rgb:
            raise UserError(f"The channels of the layer {layer.name} are its colours, and not its first axis.")
        start = int(first == "channels")
        placement = {name: getattr(layer, name)[start:] for name in ("scale", "translate", "units")}
        placement |= {
            "rotate": layer.rotate[start:, start:],
            "shear": layer.shear[start * (axes - 1) :],  # The rows of an upper triangle, one after another.
            "affine": layer.affine.affine_matrix[start:, start:],
        }
        spacing = np.abs(layer.scale[other_axes:]).tolist()
        units = [unit or str(each) for each in layer.units[other_axes:]]
        data = layer.data[0] if layer.multiscale else layer.data
        return cls(layer.name, data, layer.rgb, first, spacing, units, placement)

    def picture(self, frame: int = 0) -> Picture:
        """Load the image, or one of its frames.

        Args:
            frame: the index along the first axis, if that holds frames.

        Returns:
            The image with the layer's scale.

        Raises:
            UserError: if it is too large, or holds anything but finite numbers.
        """
        data, dims = self.data[frame] if self.first_axis == "frames" else self.data, len(self.spacing)
        check_size(data.shape[self.first_axis == "channels" :][:dims])
        array = np.moveaxis(np.asarray(data)[..., :3], -1, 0) if self.rgb else np.asarray(data)
        unit, factors = common_unit(self.units)
        plane_unit = ""
        if not unit and dims == 3:
            plane_unit, factors[1:] = common_unit(self.units[1:])
        notes = (NO_UNIT,) * (not (unit or plane_unit) and set(self.spacing) != {1})
        affine = affine_of(np.multiply(self.spacing, factors).tolist())
        picture = from_array(array, dims)
        return replace(picture, affine=affine, unit=unit, plane_unit=plane_unit, rgb=self.rgb, notes=notes)


@dataclass(frozen=True, eq=False)
class LayerResult:
    """The objects in a layer.

    Attributes:
        labels: their ids, which go on from one frame to the next.
        features: the columns of ``objects.csv``, with a row for each id from 0.
        keywords: the others of ``Viewer.add_labels``.
        report: lines for the user: the count, then the flags, then the other notes.
    """

    labels: np.ndarray
    features: pandas.DataFrame
    keywords: dict[str, Any]
    report: list[str]


def segment_layer(image: LayerImage, predictor: Predictor) -> LayerResult:
    """Find and measure the objects in a layer, frame by frame if it has frames.

    Args:
        image: the layer's content.
        predictor: the model with its options.

    Returns:
        The content of a labels layer.

    Raises:
        UserError: if the model cannot take the image.
    """
    has_frames = image.first_axis == "frames"
    planes, tables, notes, count = [], [], list[Note](), 0
    for frame in range(image.data.shape[0] if has_frames else 1):
        result = predictor.gather(predictor.predict_parts(image.picture(frame), f"the layer {image.name}"))[0]
        ids, classes = (
            result.objects["object"] + count,
            stored_class_values(predictor.settings)[result.objects["class"]],
        )
        columns = result.objects | {"object": ids, "class": classes, "unit": result.unit}
        tables.append(pandas.DataFrame(({"frame": frame + 1} if has_frames else {}) | columns, index=ids))
        planes.append(np.where(result.labels > 0, result.labels + count, 0).astype(np.int32))
        notes, count = notes + result.notes, count + result.count
    notes = list(dict.fromkeys(notes))
    flags, others = ([note.text for note in notes if note.is_flag == wanted] for wanted in (True, False))
    summary = counted(count, "object") + f" in {counted(len(planes), 'frame')}" * has_frames
    if result.count_range and not has_frames and len(set(result.count_range)) > 1:
        summary += " (likely {} to {})".format(*result.count_range)
    report = [summary, *(f"Check: {flag}" for flag in flags), *(f"Note: {note}" for note in others)]
    # napari finds a label's row by its position, so the first row is the background's, and is empty.
    table = pandas.concat(tables)
    features = table.astype(dict.fromkeys(table.select_dtypes("integer"), "Int64")).reindex(range(count + 1))
    keywords = image.placement | {
        "name": f"{image.name} {predictor.name}",
        "metadata": {"model": predictor.name, "flags": flags, "notes": others},
    }
    return LayerResult(np.stack(planes) if has_frames else planes[0], features, keywords, report)
