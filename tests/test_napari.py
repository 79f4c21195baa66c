"""The napari plugin's logic, on stand-ins for layers. benchmarks/napari_plugin.py drives napari itself."""

import ast
import configparser
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from support import cells

from monai_multipath import Predictor
from monai_multipath.apps.napari.layers import NO_UNIT, LayerImage, segment_layer
from monai_multipath.inference.flags import EMPTY_CHANNEL
from monai_multipath.utils.errors import UserError


def layer(data, scale, units="pixel", rgb=False):
    axes = len(scale)
    return SimpleNamespace(
        name="image", data=data, rgb=rgb, multiscale=isinstance(data, list), scale=np.array(scale),
        units=(units,) * axes if isinstance(units, str) else units, translate=np.arange(axes), rotate=np.eye(axes),
        shear=np.zeros(axes * (axes - 1) // 2), affine=SimpleNamespace(affine_matrix=np.eye(axes + 1)),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("shape", "given", "chosen", "expected"),
    [
        ((8, 9), {"scale": (500, -500), "units": "nanometer"}, {}, ((1, 8, 9), (0.5, 0.5), "um", "")),
        ((8, 9, 4), {"scale": (2, 2), "rgb": True}, {"unit": "mm"}, ((3, 8, 9), (2, 2), "mm", "")),
        ((3, 8, 9), {"scale": (4, 2, 2), "units": "micrometer"}, {}, ((1, 3, 8, 9), (4, 2, 2), "um", "")),
        ((3, 8, 9), {"scale": (1, 2, 2), "units": ("pixel", "um", "um")}, {}, ((1, 3, 8, 9), (1, 2, 2), "", "um")),
        ((2, 8, 9), {"scale": (1, 1, 1)}, {"first_axis": "channels"}, ((2, 8, 9), (1, 1), "", "")),
        ((5, 3, 8, 9), {"scale": (60, 1, 1, 1)}, {"first_axis": "frames"}, ((1, 3, 8, 9), (1, 1, 1), "", "")),
    ],
)
def test_a_layers_axes_scale_and_units_are_read(shape, given, chosen, expected):
    picture = LayerImage.of(layer([np.zeros(shape), None], **given), **chosen).picture()
    assert (picture.pixels.shape, picture.spacing, picture.unit, picture.plane_unit) == expected and not picture.notes


def test_labels_have_no_axis_for_channels_and_further_axes_are_refused():
    placement = LayerImage.of(layer(np.zeros((2, 3, 8, 9)), (1, 4, 2, 2)), "channels").placement
    assert (placement["scale"].tolist(), placement["translate"].tolist()) == ([4, 2, 2], [1, 2, 3])
    assert [np.shape(placement[name]) for name in ("rotate", "shear", "affine")] == [(3, 3), (3,), (4, 4)]
    with pytest.raises(UserError, match="frames or channels"):
        LayerImage.of(layer(np.zeros((2, 3, 8, 9)), (1, 1, 1, 1)))


@pytest.mark.slow
def test_each_label_has_the_row_of_its_number_through_all_frames(model):
    image, blank = cells()[0], np.random.default_rng(0).normal(30, 3, (64, 80)).astype(np.uint8)
    frames = LayerImage.of(layer(np.stack([blank, image, image]), (1, 2, 2)), "frames")
    result = segment_layer(frames, Predictor(model))
    features = result.features
    assert features["frame"][1:].tolist() == [2] * 6 + [3] * 6 and features.iloc[0].isna().all()
    assert features["pixels"][1:].tolist() == np.bincount(result.labels.ravel())[1:].tolist()
    assert result.report[0] == "12 objects in 3 frames" and result.report.count(f"Note: {NO_UNIT}") == 1


@pytest.mark.slow
def test_a_stack_is_measured_in_the_layers_unit_and_its_flags_are_shown(model):
    stack = LayerImage.of(layer(np.stack([cells()[0]] * 3), (4, 2, 2), "micrometer"))
    features = segment_layer(stack, Predictor(model)).features[1:]
    assert features["volume"].tolist() == (16 * features["pixels"]).tolist() and set(features["unit"]) == {"um"}
    empty = LayerImage.of(layer(np.stack([np.full((64, 80), 30), cells()[0]]), (1, 1, 1)), "channels")
    result = segment_layer(empty, Predictor(model, channel=1))
    assert result.report[:2] == ["0 objects", f"Check: {EMPTY_CHANNEL}"]


def test_the_entry_point_leads_to_the_manifest_and_that_to_the_panel(pytestconfig):
    setup = configparser.ConfigParser()
    setup.read(pytestconfig.rootpath / "setup.cfg")
    name, _, place = setup["options.entry_points"]["napari.manifest"].split()
    package, file = place.split(":")
    manifest = yaml.safe_load((files(package) / file).read_bytes())
    assert manifest["name"] == name == setup["metadata"]["name"] and file in setup["options.package_data"][package]
    module, panel = manifest["contributions"]["commands"][0]["python_name"].removeprefix(f"{package}.").split(":")
    source = ast.parse((files(package) / f"{module}.py").read_bytes())
    assert panel in [node.name for node in source.body if isinstance(node, ast.ClassDef)]
