"""Drive the plugin in napari on real images, and save a screenshot of each. Without a screen, use xvfb-run."""

import time
from pathlib import Path

import napari
import numpy as np
import tifffile
from harness import arguments
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

from monai_multipath import Predictor
from monai_multipath.core.installed import CELL_BUNDLE, SAMPLE

given = arguments(__doc__)
viewer = napari.Viewer()
viewer.window.resize(1400, 850)
_, panel = viewer.window.add_plugin_dock_widget("monai-multipath", "Segment")


def settle() -> None:
    """Let the window draw."""
    loop = QEventLoop()
    QTimer.singleShot(500, loop.quit)
    loop.exec()


def press(**fields: object) -> float:
    """Fill in the panel and press its button. Returns the share of the wait in the window's longest freeze."""
    for name, value in fields.items():
        panel[name].value = value
    loop, timer, ticks = QEventLoop(), QTimer(interval=20), [time.monotonic()]
    timer.timeout.connect(lambda: loop.quit() if panel.segment.enabled else ticks.append(time.monotonic()))
    timer.start()
    panel.segment.native.click()
    loop.exec()
    return np.diff(ticks).max(initial=0) / max(ticks[-1] - ticks[0], 1e-9)


def segment(name: str, data: np.ndarray, layer: dict[str, object], **fields: object) -> napari.layers.Labels:
    viewer.screenshot(flash=False)  # Under Mesa, napari 0.10 can crash if it removes layers while its canvas is idle.
    viewer.layers.clear()
    image = viewer.add_image(data, name=name, **layer)
    viewer.dims.ndisplay = 3 if fields.get("first_axis") == "slices" else 2
    settle()
    frozen = press(image=image, **fields)
    print(f"{name}: {panel.report.value}\n  The longest freeze was {frozen:.0%} of the wait.", flush=True)
    labels = viewer.layers[-1]
    assert isinstance(labels, napari.layers.Labels)
    np.testing.assert_allclose(labels.extent.world, image.extent.world[:, -labels.ndim :])
    assert labels.features["object"][1:].tolist() == np.unique(labels.data)[1:].tolist()
    viewer.reset_view()
    return labels


def screenshot(name: str) -> None:
    settle()
    viewer.window.screenshot(str(given.out / f"{name}.png"), flash=False)


press()
assert panel.report.value == "Open an image first."

field = tifffile.imread(SAMPLE / "images/A09_s1.tif")
placed = {"scale": (0.65, 0.65), "units": "um", "translate": (40, 100), "rotate": 10}
labels = segment("U2OS", field, placed, model="nuclei")
np.testing.assert_array_equal(labels.data, Predictor("nuclei")(field).labels)
np.testing.assert_allclose(labels.features["area"][1:], np.bincount(labels.data.ravel())[1:] * 0.65**2)
row = labels.features.iloc[20]
status = str(labels.get_status(labels.data_to_world((row.y, row.x)), world=True))
assert f"pixels: {row.pixels}" in status, status
viewer.window.add_plugin_dock_widget("napari", "Features table widget")
screenshot("nuclei")

press(channel=2)
assert "no channel 2" in panel.report.value and viewer.layers[-1] is labels
panel.channel.value = 0

segment("plate", np.asarray(Image.open(Path(__file__).parents[1] / "docs/plate.jpg")), {}, model="colonies")
screenshot("plate")

own = {"model": "a trained run", "folder": CELL_BUNDLE}
labels = segment("frames", np.stack([field[:256, :256], field[-256:, -256:]]), {}, first_axis="frames", **own)
assert set(labels.features["frame"][1:]) == {1, 2}
segment("channels", np.stack([0 * field, field]), {"scale": (1, 2, 2)}, first_axis="channels", channel=2)
assert "no unit" in panel.report.value

# The data set does not state its voxels' size, so this one is made up.
embryo = tifffile.imread(given.data / "embryo_3d/images/16_cell_stage.tif")
labels = segment("embryo", embryo, {"scale": (2, 0.8, 0.8)}, first_axis="slices", scale_unit="um", channel=0)
np.testing.assert_allclose(labels.features["volume"][1:], np.bincount(labels.data.ravel())[1:] * 2 * 0.8**2)
viewer.camera.angles = (0, 25, 30)
screenshot("embryo")
viewer.close()
