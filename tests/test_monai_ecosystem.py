"""What MONAI's own tools expect of the package and its bundles."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from monai.handlers import HausdorffDistance, MeanDice
from monai.transforms import LoadImage, SaveImage

import monai_multipath
from monai_multipath.core.installed import BUNDLES
from monai_multipath.engines import Evaluator
from monai_multipath.io.images.files import read_image
from monai_multipath.metrics import ObjectScore

FOLDERS = sorted(path.parent for path in BUNDLES.glob("*/configs"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:builtin type")
def test_monai_reads_and_writes_through_itk(tmp_path):
    image = SimpleITK.GetImageFromArray(np.arange(24, dtype=np.int16).reshape(2, 3, 4))
    image.SetSpacing((0.5, 1, 2))
    image.SetOrigin((7, 8, 9))
    SimpleITK.WriteImage(image, tmp_path / "a.mha")
    loaded = LoadImage(reader="ITKReader", ensure_channel_first=True)(tmp_path / "a.mha")
    SaveImage(tmp_path, output_postfix="copy", output_ext=".mha", separate_folder=False)(loaded)
    original, copy = (read_image(tmp_path / name) for name in ("a.mha", "a_copy.mha"))
    np.testing.assert_array_equal(copy.pixels, original.pixels)
    np.testing.assert_allclose(copy.affine, original.affine)


@pytest.mark.parametrize(
    ("metric", "best"), [(MeanDice(), 2), (ObjectScore("f1"), 2), (HausdorffDistance(), 1), (ObjectScore("mae"), 1)]
)
def test_our_evaluator_keeps_the_highest_score_and_the_lowest_error(metric, best):
    evaluator = Evaluator(device="cpu", val_data_loader=[0], network=None, key_val_metric={"key": metric})
    assert evaluator.metric_cmp_fn(best, 3 - best) and not evaluator.metric_cmp_fn(3 - best, best)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_bundles_metadata_states_the_tested_versions(folder):
    pins = re.findall(r"^([\w-]+)==(\S+)", (Path(__file__).parents[1] / "constraints.txt").read_text(), re.MULTILINE)
    tested = {name.lower(): version for name, version in pins} | {"monai-multipath": monai_multipath.__version__}
    metadata = json.loads((folder / "configs/metadata.json").read_text())
    stated = {name: metadata[f"{name.replace('torch', 'pytorch')}_version"] for name in ("monai", "torch", "numpy")}
    assert (stated | metadata["required_packages_version"]).items() <= tested.items()
    assert metadata["version"] == next(iter(metadata["changelog"]))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_bundles_data_licence_names_the_sources_of_its_model_card(folder):
    card = BUNDLES / folder.name.replace("cell_segmentation", "whole_cells") / "docs/README.md"
    sources = re.findall(r"`([\w-]+/[\w.-]+)`.*\| (?:MIT|CC|BSD)[^|]*\|$", card.read_text("utf-8"), re.MULTILINE)
    licence = (folder / "docs/data_license.txt").read_text("utf-8")
    assert [name for name in sources if name not in licence] == []
