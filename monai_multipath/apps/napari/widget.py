"""The plugin's panel, which napari finds through ``napari.yaml``."""

from pathlib import Path
from typing import Any, get_args

import napari
from magicgui.widgets import ComboBox, Container, FileEdit, FloatSpinBox, PushButton, TextEdit, create_widget
from superqt.utils import create_worker  # napari's wrapper of this fails when a worker raises an error.

from ...core.installed import SHIPPED_MODELS
from ...inference.predictor import Predictor
from ...utils.errors import UserError
from .layers import FirstAxis, LayerImage, LayerResult, segment_layer

OWN_MODEL = "a trained run"
CHANNELS = [("automatic", 0), *((str(number), number) for number in range(1, 17))]
UNITS = [("the layer's own", None), ("micrometres", "um"), ("millimetres", "mm")]


class SegmentWidget(Container):
    """Runs a model on an image layer in another thread, and adds a labels layer with the measurements.

    Args:
        viewer: the viewer that the panel is docked in.
    """

    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer = viewer
        models = sorted(SHIPPED_MODELS, key=lambda name: name != "nuclei")
        fields = [
            create_widget(name="image", annotation=napari.layers.Image),
            ComboBox(name="model", choices=[*models, OWN_MODEL]),
            FileEdit(name="folder", mode="d", visible=False),
            ComboBox(name="first_axis", choices=get_args(FirstAxis), tooltip="Of a layer with three or four axes."),
            ComboBox(name="scale_unit", choices=UNITS, tooltip="The unit that the layer's scale is in."),
            ComboBox(name="channel", choices=CHANNELS, tooltip="Segment this channel alone."),
            FloatSpinBox(name="diameter", max=10_000, step=1, tooltip="The objects' usual width in pixels."),
            PushButton(name="segment", text="Segment"),
            TextEdit(name="report", label=" "),
        ]
        super().__init__(widgets=fields)
        self.report.read_only = True
        self.diameter.native.setSpecialValueText("automatic")
        self.model.changed.connect(lambda name: setattr(self.folder, "visible", name == OWN_MODEL))
        self.segment.clicked.connect(self._start)

    def _start(self) -> None:
        model: Path | str = self.folder.value if self.model.value == OWN_MODEL else self.model.value
        options = {
            "channel": [self.channel.value] if self.channel.value else None,
            "diameter": self.diameter.value or None,
        }
        try:
            if self.image.value is None:
                raise UserError("Open an image first.")
            image = LayerImage.of(self.image.value, self.first_axis.value, self.scale_unit.value)
        except UserError as error:
            self._fail(error)
            return
        self.segment.enabled, self.report.value = False, f"Segmenting {image.name}..."
        ends = {"returned": self._show, "errored": self._fail, "finished": self._finish}
        create_worker(_segment, image, model, options, _connect=ends)

    def _show(self, result: LayerResult) -> None:
        # In the 3D view, napari 0.10 cannot add labels that have features until the mouse has been over the canvas.
        self._viewer.add_labels(result.labels, **result.keywords).features = result.features
        self.report.value = "\n".join(result.report)

    def _fail(self, error: Exception) -> None:
        self.report.value = str(error) or type(error).__name__
        if not isinstance(error, UserError):
            raise error  # napari shows it with its traceback.

    def _finish(self) -> None:
        self.segment.enabled = True


def _segment(image: LayerImage, model: Path | str, options: dict[str, Any]) -> LayerResult:
    return segment_layer(image, Predictor.checked(model=model, **options))
