"""Real crops for the cell models: warping and pasting keep the labels on their objects."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from skimage import measure

from monai_multipath.inference.scale import usual_diameter
from monai_multipath.utils.synthetic import Field
from recipes.cells.cutting import crowded, cut
from recipes.cells.sources import CROWDED, DONORS, LABELS, OUTLINED, SHARES


def discs(side, pitch=50):
    """An image of bright discs 20 px wide on a grey background."""
    rows, columns = np.indices((side, side)) % pitch - pitch / 2
    labels = measure.label(np.hypot(rows, columns) < 10).astype(np.int32)
    planes = [Image.fromarray(np.float32(0.2 + (labels > 0))), Image.fromarray(labels)]
    return SimpleNamespace(labels=labels, planes=planes, diameter=20, spots=np.argwhere(labels)[:, ::-1])


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("side", [100, 400])
@pytest.mark.parametrize("angle", [0, 0.8, 4])
def test_a_warped_window_has_no_empty_corner_and_its_labels_follow_its_pixels(side, angle):
    pixels, labels = cut(Field(np.random.default_rng(side), 192), discs(side), 30, angle)
    assert np.mean(pixels < 0.1) < 0.001 and overlap(pixels[0] > 0.7, labels > 0) > 0.9
    assert usual_diameter(labels) == pytest.approx(30, rel=0.15)


@pytest.mark.parametrize("cover", [0, 1])
def test_pasted_objects_are_labelled_and_in_one_piece(cover):
    real = discs(200)
    window, added = (np.asarray(real.planes[0])[None], real.labels), 0
    for seed in range(4):
        image, labels = crowded(Field(np.random.default_rng(seed), 200), [window], 20, cover)
        assert overlap(image[0] > 0.5, labels > 0) > 0.95 and measure.label(labels).max() == labels.max()
        added += labels.max() - real.labels.max()
    assert added > 40


def test_every_kind_that_is_named_or_model_labelled_is_drawn():
    named = {*CROWDED, *OUTLINED, *(kind for kinds in DONORS.values() for kind in kinds)}
    labelled = {mask.parent.name for mask in LABELS.glob("*/*.png")}
    assert labelled and named | labelled <= {*SHARES["cells"], *SHARES["nuclei"]}
