"""ONNX Runtime gives PyTorch's answers without importing it, and both engines can be called from several threads."""

import inspect
import io
import pickle
import shutil
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from support import REAL_PLATE, TINY_PATHWAYS, cells, finish, start

from monai_multipath import Predictor, networks
from monai_multipath.core.installed import CELL_BUNDLE, SAMPLE
from monai_multipath.core.options import PredictorOptions
from monai_multipath.core.settings import Settings
from monai_multipath.inference import load_model
from monai_multipath.inference.backends import load_models, make_backend
from monai_multipath.inference.batching import Batcher
from monai_multipath.inference.model import make_network
from monai_multipath.inference.onnx_backend import OnnxBackend
from monai_multipath.inference.torch_backend import TorchBackend, activate
from monai_multipath.inference.unet_graph import DEFAULTS
from monai_multipath.inference.weights import read_weights
from monai_multipath.utils import machine
from monai_multipath.utils.errors import UserError

CPU = torch.device("cpu")
TINY = {"pathways": TINY_PATHWAYS, "norm": "batch"}


def stored(folder, name="MultiPathUNet", dims=2, fields=None, **args):
    """A model's folder in which every weight and statistic is random."""
    torch.manual_seed(0)
    network = {"name": name, "args": {"spatial_dims": dims, "in_channels": 2, "out_channels": 3, **args}}
    settings = Settings(
        network=network, spatial_dims=dims, channels=2, labels="instances", counting="separate", normalisation={},
        crop=[32] * dims, size_multiple=16, **fields or {},
    )  # fmt: skip
    state = make_network(settings.network).state_dict()
    for tensor in state.values():
        if tensor.ndim == 1:
            tensor += 0.5 * torch.rand_like(tensor)
    settings.save(folder)
    (folder / "models").mkdir()
    torch.save(state, folder / "models/model.pt")
    return folder


def backend_of(folder, **options):
    [model] = load_models(folder, trust=False)
    return make_backend(model, model.settings, PredictorOptions(**{"device": "cpu"} | options))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    "network",
    [
        TINY,
        TINY | {"stem_stride": 2, "deep_supervision": True},
        TINY | {"stem_stride": 3, "act": "RELU", "layer_norm": False},
        {"pathways": "medium", "norm": "batch"},
        {"pathways": "small"},
        {"pathways": "sam2", "norm": "batch"},
        {"pathways": [{"window": [2, 1], "widths": [5, 7]}], "norm": None, "act": "leakyrelu"},
        {"pathways": [[8, [4]], [2, [4, 4, 4]], [8, [6]]], "norm": "instance"},
        {"dims": 3, "pathways": [[[4, 4, 1], [4]], [[2, 2, 1], [4, 8]]], "norm": "batch", "stem_stride": 2},
        {"dims": 3, "pathways": TINY_PATHWAYS},
        {"name": "PlainUNet", "features": [4, 8]},
    ],
)
def test_the_graph_is_the_network(tmp_path, network):
    backend, model = backend_of(stored(tmp_path, **network), tile=256), load_model(tmp_path)
    assert isinstance(backend, OnnxBackend)
    for size in ((37, 50, 9), (1, 2, 3)):
        image = noise(2, *size[: model.settings.spatial_dims])
        with torch.no_grad():
            logits = model.network(torch.from_numpy(image)[None])
        # Instance norm magnifies rounding where a map is nearly constant, as that of a few pixels is.
        close = {"atol": 0.02 if size[0] == 1 and "batch" not in network.values() else 1e-3}
        np.testing.assert_allclose(backend.logits(image), logits[0], **close)
        np.testing.assert_allclose(backend.maps(image), activate(logits, model.settings)[0], **close)


@pytest.mark.parametrize("name", DEFAULTS)
def test_the_graph_knows_every_argument_and_default(name):
    parameters = inspect.signature(getattr(networks, name)).parameters
    assert DEFAULTS[name] == {argument: parameter.default for argument, parameter in parameters.items()}


@pytest.mark.parametrize("options", [{}, {"flips": True}, {"tile": 64}])
@pytest.mark.parametrize("norm", ["batch", "instance"])
def test_both_engines_tile_and_flip_alike(tmp_path, norm, options):
    ours, model = backend_of(stored(tmp_path, pathways=TINY_PATHWAYS, norm=norm), **options), load_model(tmp_path)
    theirs, image = TorchBackend(model.network, model.settings, CPU, "float32", **options), noise(2, 70, 90)
    np.testing.assert_allclose(ours.maps(image), theirs.maps(image), atol=1e-3)
    if options.get("flips") and norm == "batch":
        np.testing.assert_allclose(ours.maps(image[:, ::-1, :64])[:, ::-1], ours.maps(image[:, :, :64]), atol=1e-3)


@pytest.mark.parametrize(("name", "image"), [("nuclei", SAMPLE / "images/K12_s6.tif"), ("colonies", REAL_PLATE)])
def test_shipped_models_count_as_in_pytorch(name, image):
    ours, theirs = Predictor(name, device="cpu"), Predictor(load_model(name), device="cpu", precision="float32")
    one, other = ours(image), theirs(image)
    assert one.count == other.count > 0 and np.mean((one.labels > 0) != (other.labels > 0)) < 1e-4
    assert ours.models[0].weights_sha256 == theirs.models[0].weights_sha256
    torch.testing.assert_close(ours.models[0].network.state_dict(), theirs.models[0].network.state_dict())


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_a_predictor_can_be_sent_to_another_process(tmp_path, precision):
    predictor = Predictor(stored(tmp_path, **TINY), device="cpu", precision=precision, flips=True, tile=64)
    prepared = predictor.prepare(noise(2, 70, 30))
    assert np.array_equal(predictor.maps(prepared), pickle.loads(pickle.dumps(predictor)).maps(prepared))


def test_pytorch_gives_the_same_maps_by_default_where_the_cpu_has_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    onnx_runtime, pytorch = (Predictor(model, device="cpu") for model in ("cells", load_model("cells")))
    prepared = onnx_runtime.prepare(cells()[0])
    assert isinstance(pytorch._backends[0], TorchBackend)
    np.testing.assert_allclose(pytorch.maps(prepared), onnx_runtime.maps(prepared), atol=1e-3)


def test_a_network_that_was_changed_is_the_one_that_runs(tmp_path):
    predictor = Predictor(stored(tmp_path, **TINY), device="cpu")
    prepared = predictor.prepare(noise(2, 20, 30))
    predictor.models[0].network.head.bias.data[1] += 50
    assert Predictor(predictor.models, device="cpu").maps(prepared)[1].min() == 1 > predictor.maps(prepared)[1].max()


def test_the_graph_is_plain_onnx_that_holds_its_own_weights():
    model = onnx.load_from_string(load_models("nuclei", trust=False)[0].graph.onnx)
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    assert model.graph.initializer and all(each.raw_data and not each.external_data for each in model.graph.initializer)


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (TINY, {"precision": "bfloat16"}),
        (TINY | {"attention": True}, {}),
        (TINY | {"act": "gelu"}, {}),
        (TINY | {"norm": ["batch", {"eps": 0.1}]}, {}),
        (TINY | {"fields": {"inferer": {"name": "SimpleInferer"}}}, {}),
        ({"name": "UNet", "channels": [4, 8], "strides": [2]}, {}),
    ],
)
def test_pytorch_runs_what_the_graph_would_get_wrong(tmp_path, network, options):
    backend = backend_of(stored(tmp_path, **network), **options)
    assert isinstance(backend, TorchBackend) and backend.precision == options.get("precision", "float32")
    assert backend.maps(noise(2, 20, 30)).shape == (3, 20, 30)


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_a_missing_device_is_refused(device):
    with pytest.raises(UserError, match="not available"):
        Predictor("nuclei", device=device)


def test_no_pytorch_is_imported_even_if_it_is_built_for_a_gpu_that_is_not_there(tmp_path, model, data):
    for name in ("torch", "monai", "onnx"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(f"raise SystemExit('{name} was imported')")
    (tmp_path / "torch/version.py").write_text("cuda = '13.0'\nhip = None")
    code = f"""
import os, sys
os.environ['CUDA_VISIBLE_DEVICES'] = ''
os.environ.pop('ORT_DISABLE_TELEMETRY', None)
sys.path.insert(0, {str(tmp_path)!r})
from monai_multipath import Predictor, api
from monai_multipath.cli import app
from monai_multipath.apps.review import server
app(['count', {str(REAL_PLATE)!r}, '--out', {str(tmp_path / "plate")!r}], standalone_mode=False)
image = {str(data / "images/0.png")!r}
app(['predict', image, '--model', {str(model)!r}, '--out', {str(tmp_path / "cells")!r}], standalone_mode=False)
assert Predictor('nuclei')(image).count and os.environ['ORT_DISABLE_TELEMETRY'] == '1'
"""
    finish(start("-c", code))
    assert (tmp_path / "plate/counts.csv").is_file() and (tmp_path / "cells/counts.csv").is_file()


@pytest.mark.parametrize(
    ("build", "failure", "devices"), [("13.0", 0, 1), ("13.0", 0, 0), ("13.0", 100, 1), ("", 0, 1)]
)
def test_a_gpu_is_the_default_if_the_driver_and_pytorch_have_one(monkeypatch, build, failure, devices):
    def count(pointer):
        pointer[0] = devices

    driver = SimpleNamespace(cuInit=lambda flags: failure, cuDeviceGetCount=count)
    monkeypatch.setattr(machine, "_torch_build", lambda: {"cuda": build})
    monkeypatch.setattr(machine.ctypes, "CDLL", lambda name: driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    backend = backend_of(CELL_BUNDLE, device=None)
    if build and devices and not failure:
        assert backend.device.type == "cuda" and backend.concurrency > 8
    else:
        assert isinstance(backend, OnnxBackend)


def test_concurrency_follows_the_usable_cores(monkeypatch):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda process: range(12), raising=False)
    for limit, cores, images in (("", 12, 8), ("3", 3, 3), ("0", 12, 8), ("40,2", 12, 8)):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert (machine.usable_cores(), backend_of(CELL_BUNDLE).concurrency) == (cores, images)


@pytest.mark.parametrize("engine", ["onnx", "torch", "torch in batches"])
def test_threads_get_what_they_would_get_alone(tmp_path, engine):
    backend, model = backend_of(stored(tmp_path, pathways=TINY_PATHWAYS)), load_model(tmp_path)
    if engine != "onnx":
        backend = TorchBackend(model.network, model.settings, CPU, batch_pixels=4096 * ("batches" in engine))
    images = [noise(2, 20 + seed % 3 * 30, 30, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(backend.logits, images))
    assert all(np.array_equal(backend.logits(image), logits) for image, logits in zip(images, together, strict=True))


@pytest.mark.parametrize("fails", [False, True])
def test_tiles_that_wait_form_one_batch_and_a_failure_is_only_its_own(fails):
    batches, began, go = [], threading.Event(), threading.Event()

    def run(batch):
        began.set()
        assert go.wait(60)
        batches.append((len(batch), np.count_nonzero(batch[:, 0, 0, 0])))
        if fails and len(batches) == 2:
            raise MemoryError
        return 2 * batch

    batcher = Batcher(run, pixels=16)
    tiles = [np.full((1, 2, 2 + 7 * (value == 5)), value) for value in range(1, 6)]
    tiles = tiles[:4] if fails else tiles
    with ThreadPoolExecutor(5) as pool:
        results = [pool.submit(batcher, tiles[0])]
        assert began.wait(60)
        results += [pool.submit(batcher, tile) for tile in tiles[1:]]
        while len(batcher.waiting) < len(tiles) - 1:
            time.sleep(0.001)
        go.set()
    assert sum(bool(result.exception()) for result in results) == fails
    assert all(each.exception() or np.array_equal(each.result(), 2 * t) for each, t in zip(results, tiles, strict=True))
    assert fails or sorted(batches) == [(1, 1), (4, 1), (4, 3)]


def saved(state, **options):
    torch.save(state, file := io.BytesIO(), **options)
    return file.getvalue()


def repacked(content, compression=zipfile.ZIP_STORED, **changes):
    source, file = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, changes.get(name.partition("/")[2]) or source.read(name))
    return file.getvalue()


def test_weights_are_read_in_any_layout():
    values = torch.rand(4, 3, 2, 2)
    state = {"last": values.to(memory_format=torch.channels_last), "half": values.half(), "part": values[1:, 1]}
    state |= {"count": torch.tensor(7), "double": values.double()}
    read = read_weights(saved(state))
    assert read.keys() == state.keys() and all(np.array_equal(read[name], state[name]) for name in state)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved({"a": torch.zeros(1).expand(10**6, 10**6)}), "larger than what is stored"),
        (repacked(saved({"a": torch.zeros(9)}), **{"data/0": b"1234"}), "larger than what is stored"),
        (repacked(saved({"a": torch.zeros(9)}), zipfile.ZIP_DEFLATED), "unpacks"),
        (repacked(saved({}), **{"data.pkl": pickle.dumps(print, 2)}), "not part of a plain tensor"),
        (repacked(saved({}), **{"data.pkl": b"\x80\x02}r\xff\xff\xff\x00."}), "LONG_BINPUT"),
        (saved({"a": torch.zeros(9)})[:-30], "not a zip"),
    ],
    ids=["expanded", "short", "compressed", "code", "index", "cut"],
)
def test_weights_that_are_not_plain_are_not_read(content, cause):
    with pytest.raises(ValueError, match=cause):
        read_weights(content)


def test_weights_that_only_pytorch_reads_still_load(tmp_path):
    path = stored(tmp_path / "run", **TINY) / "models/model.pt"
    older = shutil.copytree(tmp_path / "run", tmp_path / "older")
    (older / "models/model.pt").write_bytes(saved(torch.load(path), _use_new_zipfile_serialization=False))
    one, other = (backend_of(folder, precision="float32").maps(noise(2, 9, 9)) for folder in (tmp_path / "run", older))
    np.testing.assert_allclose(one, other, atol=1e-3)
