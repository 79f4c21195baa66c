"""ONNX Runtime gives PyTorch's answers without importing it, and both back ends can be called from several threads."""

import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from support import REAL_PLATE, TINY_PATHWAYS, cells, finish, start

from monai_multipath import Predictor
from monai_multipath.core.installed import CELL_BUNDLE, SAMPLE, SHIPPED_MODELS
from monai_multipath.core.options import PredictorOptions
from monai_multipath.core.settings import SETTINGS_FILE, WEIGHTS_FILE, Settings
from monai_multipath.inference import load_model, onnx_backend
from monai_multipath.inference.backends import load_models, make_backend
from monai_multipath.inference.batching import Batcher
from monai_multipath.inference.graph import GRAPH_FILE, StoredTensor
from monai_multipath.inference.model import StoredModel, make_network
from monai_multipath.inference.onnx_backend import OnnxBackend
from monai_multipath.inference.torch_backend import TorchBackend, activate
from monai_multipath.inference.tracing import save_graph
from monai_multipath.networks.padding import AnySizeNetwork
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
    save_graph(folder)
    return folder


def backend_of(folder, **options):
    [model] = load_models(folder, trust=False)
    return make_backend(model, model.settings, PredictorOptions(**{"device": "cpu"} | options))


def logits_in_pytorch(folder, image):
    with torch.no_grad():
        return load_model(folder).network(torch.from_numpy(image)[None])[0]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.slow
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
        TINY | {"act": "gelu", "norm": ["batch", {"eps": 0.1}]},
        {"name": "PlainUNet", "features": [4, 8]},
        {"name": "UNet", "channels": [4, 8], "strides": [2]},
        {"name": "SegResNet", "dims": 3, "blocks_down": [1, 1], "blocks_up": [1]},
    ],
)
def test_the_graph_is_the_network(tmp_path, network):
    backend, model = backend_of(stored(tmp_path, **network), tile=256, precision="float32"), load_model(tmp_path)
    assert isinstance(backend, OnnxBackend)
    pads_itself = isinstance(model.network, AnySizeNetwork)
    for size in ((37, 150, 9), (1, 2, 3)) if pads_itself else [(80, 32, 32)]:
        image = noise(2, *size[: model.settings.spatial_dims])
        with torch.no_grad():
            logits = model.network(torch.from_numpy(image)[None])
        # Instance norm magnifies rounding where a map is nearly constant, as that of a few pixels is.
        close = {"atol": 0.02 if size[0] == 1 and "batch" not in network.values() else 1e-3}
        np.testing.assert_allclose(backend.logits(image), logits[0], **close)
        np.testing.assert_allclose(backend.maps(image), activate(logits, model.settings)[0], **close)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"flips": True}, {"tile": 64}])
@pytest.mark.parametrize("norm", ["batch", "instance"])
def test_both_back_ends_tile_and_flip_alike(tmp_path, norm, options):
    ours, model = backend_of(stored(tmp_path, pathways=TINY_PATHWAYS, norm=norm), **options), load_model(tmp_path)
    theirs, image = TorchBackend(model.network, model.settings, CPU, "float32", **options), noise(2, 70, 90)
    np.testing.assert_allclose(ours.maps(image), theirs.maps(image), atol=1e-3)
    if options.get("flips") and norm == "batch":
        np.testing.assert_allclose(ours.maps(image[:, ::-1, :64])[:, ::-1], ours.maps(image[:, :, :64]), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "image"), [("nuclei", SAMPLE / "images/K12_s6.tif"), ("colonies", REAL_PLATE)])
def test_shipped_models_count_as_in_pytorch(name, image):
    ours, theirs = (Predictor(model, device="cpu", precision="float32") for model in (name, load_model(name)))
    one, other = ours(image), theirs(image)
    assert one.count == other.count > 0 and np.mean((one.labels > 0) != (other.labels > 0)) < 1e-4
    assert ours.models[0].weights_sha256 == theirs.models[0].weights_sha256
    torch.testing.assert_close(ours.models[0].network.state_dict(), theirs.models[0].network.state_dict())


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_a_predictor_can_be_sent_to_another_process(tmp_path, precision):
    predictor = Predictor(stored(tmp_path, **TINY), device="cpu", precision=precision, flips=True, tile=64)
    prepared = predictor.prepare(noise(2, 70, 30))
    assert np.array_equal(predictor.maps(prepared), pickle.loads(pickle.dumps(predictor)).maps(prepared))


@pytest.mark.slow
def test_pytorch_predicts_in_float32_by_default_where_the_cpu_has_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    onnx_runtime = Predictor("cells", device="cpu", precision="float32")
    pytorch = Predictor(load_model("cells"), device="cpu")
    prepared = onnx_runtime.prepare(cells()[0])
    assert isinstance(pytorch._backends[0], TorchBackend)
    np.testing.assert_allclose(pytorch.maps(prepared), onnx_runtime.maps(prepared), atol=1e-3)


def test_a_network_that_was_changed_is_the_one_that_runs(tmp_path):
    predictor = Predictor(stored(tmp_path, **TINY), device="cpu")
    prepared = predictor.prepare(noise(2, 20, 30))
    predictor.models[0].network.head.bias.data[1] += 50
    assert Predictor(predictor.models, device="cpu").maps(prepared)[1].min() == 1 > predictor.maps(prepared)[1].max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "options"),
    [
        (TINY, {"precision": "bfloat16"}),
        (TINY | {"fields": {"inferer": {"name": "SimpleInferer"}}}, {}),
        ({"name": "BasicUNet", "features": [4] * 6}, {}),  # It branches on sizes.
        (TINY | {"attention": True}, {}),  # The exporter freezes its sizes.
    ],
)
def test_pytorch_runs_what_a_graph_would_get_wrong(tmp_path, network, options):
    backend = backend_of(stored(tmp_path, **network), **options)
    assert isinstance(backend, TorchBackend) and backend.precision == options.get("precision", "float32")
    assert backend.maps(noise(2, 20, 30)).shape == (3, 20, 30)


@pytest.mark.parametrize(
    "forward",
    [lambda self, x: x.digamma(), lambda self, x: x + torch.rand_like(x)],
    ids=["unsupported", "different"],
)
def test_a_failed_export_is_silent_and_leaves_no_graph(tmp_path, monkeypatch, capfd, forward):
    monkeypatch.setattr(torch.nn.LeakyReLU, "forward", forward)
    assert not (stored(tmp_path, **TINY) / GRAPH_FILE).exists() and capfd.readouterr() == ("", "")
    assert isinstance(backend_of(tmp_path), TorchBackend)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def new_weights(folder):
    state = torch.load(folder / WEIGHTS_FILE)
    torch.save(dict(reversed((state | {"head.bias": state["head.bias"] + 1}).items())), folder / WEIGHTS_FILE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        (new_weights, TorchBackend),
        (lambda run: edit_json(run / SETTINGS_FILE, lambda s: s["network"]["args"].update(act="relu")), TorchBackend),
        (lambda run: edit_json(run / GRAPH_FILE, lambda graph: graph["tensors"]["w0"].update(offset=0)), TorchBackend),
        (lambda run: (run / GRAPH_FILE).write_text("{"), TorchBackend),
        (lambda run: (run / GRAPH_FILE).unlink(), TorchBackend),
        (lambda run: edit_json(run / SETTINGS_FILE, lambda s: s["thresholds"].update(min_size=9)), OnnxBackend),
    ],
    ids=["weights", "network", "graph", "damaged", "missing", "thresholds"],
)
def test_an_edited_model_never_runs_a_stale_graph(tmp_path, edit, kind):
    edit(stored(tmp_path, **TINY))
    backend, image = backend_of(tmp_path), noise(2, 20, 30)
    assert isinstance(backend, kind)
    np.testing.assert_allclose(backend.logits(image), logits_in_pytorch(tmp_path, image), atol=1e-4)


def replace_graph(folder, **changes):
    """Store another graph with a valid fingerprint, as the folder's author could."""
    [model] = load_models(folder, trust=False)
    graph = model.graph.model_copy(update=changes).tied_to(model.settings, model.weights_sha256)
    (folder / GRAPH_FILE).write_text(graph.model_dump_json())


@pytest.mark.parametrize("place", ["initialiser", "constant"])
def test_a_graph_that_names_a_file_never_reaches_onnx_runtime(tmp_path, monkeypatch, place):
    folder = stored(tmp_path / "run", **TINY)
    np.float32([7, 8, 9]).tofile(tmp_path / "other.bin")
    tensor = onnx.numpy_helper.from_array(np.zeros(3, np.float32), "other")
    onnx.external_data_helper.set_external_data(tensor, "other.bin")
    tensor.ClearField("raw_data")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[3] image) => (float[3] logits) {logits = Add(image, other)}'
    )
    if place == "initialiser":
        model.graph.initializer.append(tensor)
    else:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["other"], value=tensor))
    replace_graph(folder, onnx={"float32": model.SerializeToString()}, tensors={})
    opened = []
    monkeypatch.setattr(onnx_backend, "open_session", lambda *arguments: opened.append(arguments))
    assert isinstance(backend_of(folder), TorchBackend) and not opened


@pytest.mark.parametrize(
    "changes",
    [{"onnx": {"float32": b"not ONNX"}}, {"tensors": {"w0": StoredTensor(offset=0, dtype="float32", shape=(10**9,))}}],
)
def test_pytorch_takes_over_from_a_graph_that_does_not_load(tmp_path, changes):
    replace_graph(stored(tmp_path, **TINY), **changes)
    assert isinstance(backend_of(tmp_path), TorchBackend)


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_a_shipped_model_has_a_graph_that_does_not_repeat_its_weights(name):
    [model] = load_models(name, trust=False)
    assert isinstance(model, StoredModel) and isinstance(backend_of(name), OnnxBackend)
    assert (SHIPPED_MODELS[name] / GRAPH_FILE).stat().st_size < len(model.weights) / 30


@pytest.mark.slow
def test_int8_is_the_default_for_the_pretrained_pathway_and_does_not_depend_on_threads(monkeypatch):
    exact = Predictor("nuclei", device="cpu", precision="float32", diameter=24)
    image, results = exact.prepare(SAMPLE / "images/K12_s6.tif").image[:, :200, :280], []
    for threads in (1, 3):
        monkeypatch.setattr(onnx_backend, "usable_cores", lambda threads=threads: threads)
        results.append(backend_of("nuclei").maps(image))
    assert np.array_equal(*results)
    assert 1e-5 < np.abs(results[0] - backend_of("nuclei", precision="float32").maps(image)).mean(dtype=float) < 3e-3


def test_int8_weights_cannot_overflow_a_processor_without_vnni():
    [model] = load_models("nuclei", trust=False)
    graph = onnx.load_from_string(model.graph.onnx["int8"])
    names = [node.input[1] for node in graph.graph.node if node.op_type == "DynamicQuantizeMatMul"]
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnx_backend.open_session(graph.SerializeToString(), model.graph.initialisers(model.weights))
    largest = max(np.abs(weight.astype(int)).max() for weight in session.run(names, {"image": noise(1, 3, 64, 64)}))
    assert 0 < 2 * 255 * largest < 2**15


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("stem", [1, 2])
def test_features_are_the_input_of_the_head_whatever_the_tiles(tmp_path, stem, precision):
    folder, image, seen = stored(tmp_path, **TINY, stem_stride=stem), noise(2, 21, 601), []
    network = load_model(folder).network
    network.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].detach().numpy()))
    network(torch.from_numpy(image)[None])
    backend = backend_of(folder, tile=256, precision=precision)
    maps, features, stride = backend.features(image)
    assert stride == stem
    np.testing.assert_allclose(maps, backend.maps(image), atol=1e-3)
    rows, columns = (21, 601) if stem == 1 else (11, 301)
    np.testing.assert_allclose(features, seen[0][:, :rows, :columns], atol=1e-4 if precision == "float32" else 0.05)


@pytest.mark.parametrize(("shape", "padded"), [((200, 250), (224, 256)), ((50, 250), (192, 256))])
def test_a_model_for_any_stains_sees_an_image_mirrored_beyond_its_edges(shape, padded):
    backend, image = backend_of("nuclei"), noise(3, *shape)
    mirrored = np.pad(image, [(0, 0), (0, padded[0] - shape[0]), (0, padded[1] - shape[1])], "symmetric")
    assert np.array_equal(backend.logits(image), backend.run(mirrored)[:, : shape[0], : shape[1]])


def test_only_the_multipath_unet_has_features(tmp_path):
    with pytest.raises(UserError, match="gives no features"):
        backend_of(stored(tmp_path, "PlainUNet", features=[4, 8])).features(noise(2, 20, 30))


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_a_missing_device_is_refused(device):
    with pytest.raises(UserError, match="not available"):
        Predictor("nuclei", device=device)


@pytest.mark.slow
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


@pytest.mark.slow
def test_concurrency_follows_the_usable_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda process: range(12), raising=False)
    monkeypatch.setattr(machine, "CPU_QUOTA", tmp_path / "cpu.max")
    limits = [("", "max", 12, 8), ("3", "max", 3, 3), ("0", "max", 12, 8), ("40,2", "max", 12, 8)]
    for limit, quota, cores, images in [*limits, ("", 150, 2, 2), ("3", 500, 3, 3), ("", 2000, 12, 8)]:
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        machine.CPU_QUOTA.write_text(f"{quota} 100\n")
        assert (machine.usable_cores(), backend_of(CELL_BUNDLE).concurrency) == (cores, images)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "torch", "torch in batches"])
def test_threads_get_what_they_would_get_alone(tmp_path, kind):
    backend, model = backend_of(stored(tmp_path, pathways=TINY_PATHWAYS)), load_model(tmp_path)
    if kind != "onnx":
        backend = TorchBackend(model.network, model.settings, CPU, batch_pixels=4096 * ("batches" in kind))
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
