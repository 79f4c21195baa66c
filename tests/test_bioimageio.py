"""The bioimage.io package, run as its own description says. benchmarks/bioimageio_core.py runs the real consumer."""

import hashlib
import io
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import yaml
from support import cli

from monai_multipath import Predictor, api
from monai_multipath.apps.bioimageio.credit import credit_for
from monai_multipath.apps.bioimageio.network import preprocessed, preprocessing_of
from monai_multipath.core.installed import CELL_BUNDLE, COLONY_BUNDLE, SAMPLE
from monai_multipath.core.settings import Normalisation, Settings
from monai_multipath.inference.onnx_backend import open_session
from monai_multipath.io.images.files import read_image
from monai_multipath.training.checkpoint import StoredRun
from monai_multipath.utils.errors import UserError


def as_specified(image, steps, axes="yx"):
    """The format's own definitions of its steps."""
    for step in steps:
        given = step["kwargs"]
        over = tuple(["batch", "channel", *axes].index(axis) for axis in given.get("axes", ()))
        if step["id"] == "scale_range":
            low, high = np.percentile(image, [given["min_percentile"], given["max_percentile"]], over, keepdims=True)
            image = (image - low) / (high - low)
        elif step["id"] == "zero_mean_unit_variance":
            image = (image - image.mean(over, keepdims=True)) / image.std(over, keepdims=True)
        elif step["id"] == "scale_linear":
            image = image * given["gain"] + given["offset"]
        else:
            image = image.clip(given["min"], given["max"])
    return image.astype(np.float32)


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    description, session = yaml.safe_load(files["rdf.yaml"]), open_session(files["weights.onnx"])
    steps = description["inputs"][0]["preprocessing"]
    return files, description, lambda raw: session.run(None, {"raw": as_specified(raw, steps)})


@pytest.mark.slow
def test_a_shipped_model_keeps_its_credit_and_its_manual_gives_the_predictors_count(tmp_path):
    assert cli("export", "nuclei", "--out", tmp_path / "a.zip") == 0
    files, description, run = unpacked(tmp_path / "a.zip")
    stated = re.findall(r"source: (\S+)\s+sha256: (\w+)", files["rdf.yaml"].decode())
    assert dict(stated) == {name: hashlib.sha256(files[name]).hexdigest() for name in files.keys() - {"rdf.yaml"}}
    assert description["license"] == "Apache-2.0" and "SAM 2" in description["cite"][-1]["text"]
    assert files["data_license.txt"] == (CELL_BUNDLE / "docs/data_license.txt").read_bytes()
    image, names = read_image(SAMPLE / "images/A09_s1.tif").pixels[:, :250, :301], {}
    exec(re.findall(r"```python(.*?)```", files["README.md"].decode(), re.DOTALL)[0], names)
    labels = names["objects"](*(maps[0] for maps in run(image.repeat(3, axis=0)[None])))
    own = Predictor("nuclei", diameter=24, precision="float32")(image)
    assert labels.max() == pytest.approx(own.count, abs=2) and ((labels > 0) == (own.labels > 0)).mean() > 0.98
    assert "exists already" in cli("export", "nuclei", "--out", tmp_path / "a.zip")


@pytest.mark.slow
def test_the_plate_models_package_normalises_against_the_agar_itself(tmp_path):
    api.export("colonies", tmp_path / "a.zip")
    files, description, run = unpacked(tmp_path / "a.zip")
    raw, *expected = (np.load(io.BytesIO(files[f"test_{name}.npy"])) for name in ("raw", "probabilities", "depth"))
    assert description["inputs"][0]["preprocessing"] == [] and np.ptp(expected[0][0, 1]) > 0.1
    np.testing.assert_allclose(np.hstack(run(raw)), np.hstack(expected), atol=1e-3)


@pytest.mark.parametrize("colour", [True, None])
@pytest.mark.parametrize(
    "normalisation",
    [{}, {"method": "zscore"}, {"method": "none"}, {"method": "ct", "window": (20, 200), "offset": 90, "unit": 30}],
)
def test_the_stated_preprocessing_is_the_models(normalisation, colour):
    changes = {"normalisation": Normalisation(**normalisation), "colour": colour}
    settings = Settings.load(CELL_BUNDLE).model_copy(update=changes)
    raw = np.float32(np.random.default_rng(0).uniform(0, [[[100]], [[200]], [[300]]], (3, 20, 30)))
    stated = as_specified(raw[None], preprocessing_of(settings))[0]
    np.testing.assert_allclose(stated, preprocessed(raw, settings), atol=1e-4)


def test_a_run_has_its_own_authors_and_credits_the_shipped_model_that_it_comes_from(tmp_path, pytestconfig):
    run = pytestconfig.rootpath / "tests/data/format-4/run"
    for name, parent in {"first": "nuclei", "second": "../first", "orphan": "../gone"}.items():
        stored = StoredRun.find(shutil.copytree(run, tmp_path / name))
        replace(stored, options=stored.options | {"from_model": parent}).save()
    scratch, second, orphan = (
        credit_for(each, ["Ada"], "mit") for each in (run, tmp_path / "second", tmp_path / "orphan")
    )
    assert (scratch.authors, scratch.licence, scratch.files, scratch.has_lost_origin) == (["Ada"], "MIT", {}, False)
    assert list(second.files) == ["LICENSE.txt", "data_license.txt"] and orphan.has_lost_origin
    for folder, authors, licence, message in [
        (run, [], "MIT", "give --author and --license"),
        (run, ["Ada"], "free", "not an SPDX identifier"),
        (run, ["Ada/Bo"], "MIT", "slash"),
        (COLONY_BUNDLE, ["Ada"], None, "has its own authors"),
    ]:
        with pytest.raises(UserError, match=message):
            credit_for(folder, authors, licence)
    assert "leave them out" in cli("export", run, "--out", tmp_path / "a.onnx", "--author", "Ada")
