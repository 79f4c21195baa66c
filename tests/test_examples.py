"""The examples, and export, which one of them needs."""

import runpy
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from monai import bundle
from PIL import Image
from support import QUICK, cli

from monai_multipath import api
from monai_multipath.core.installed import SAMPLE
from monai_multipath.inference import load_model
from monai_multipath.io.images.files import read_image

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        """The numbers that the example prints."""
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return [float(line.rpartition(": ")[2]) for line in lines if line.startswith(("Foreground", "Objects"))]

    return run


def test_training_loop(example):
    assert example("training_loop.py", "--epochs", 8)[0] > 0.8


def test_predict_with_bundle(example, model, data):
    by_monai, by_api, count = example("predict_with_bundle.py", model, data / "images/0.png")
    assert by_monai == pytest.approx(by_api, abs=0.01) and count == read_image(data / "labels/0.png").pixels.max()


def test_pathway_attribution(example, tmp_path):
    example("pathway_attribution.py", "--out", tmp_path / "maps.png")
    assert len(Image.open(tmp_path / "maps.png").getcolors(10**6)) > 400


def test_onnx_runtime_gives_the_same_count(example, tmp_path):
    assert cli("export", "nuclei", "--out", tmp_path / "nuclei.onnx") == 0
    image, labels = (read_image(SAMPLE / name).pixels for name in ("images/A09_s1.tif", "labels/A09_s1.png"))
    count = api.segment(image, "nuclei", precision="float32").count
    assert example("count_with_onnx.py", tmp_path / "nuclei.onnx") == [count]
    assert count == pytest.approx(labels.max(), rel=0.06)
    assert "exists already" in cli("export", "nuclei", "--out", tmp_path / "nuclei.onnx")


def test_a_stock_network_exports_at_free_sizes(tmp_path, data):
    api.export(api.train(data, tmp_path / "run", "UNet", **QUICK), tmp_path / "unet.pt2")
    assert torch.export.load(tmp_path / "unet.pt2").module()(torch.rand(5, 1, 23, 101)).shape == (5, 3, 23, 101)


def test_monais_own_exports_work(tmp_path, model):
    files = {name: str(model / path) for name, path in {
        "ckpt_file": "models/model.pt", "config_file": "configs/inference.json", "meta_file": "configs/metadata.json",
    }.items()}  # fmt: skip
    bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), **files)
    bundle.onnx_export("network_def", str(tmp_path / "model.onnx"), **files)
    image = torch.rand(1, 1, 64, 64)
    expected = load_model(model).network(image).detach()
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(image), expected)
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    from_onnx = session.run(None, {session.get_inputs()[0].name: image.numpy()})[0]
    torch.testing.assert_close(torch.from_numpy(from_onnx), expected, atol=1e-3, rtol=1e-3)
