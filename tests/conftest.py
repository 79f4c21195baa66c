import gc
import hashlib
import os
import shutil
import signal
import socket

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from support import write_cells

from monai_multipath import api
from monai_multipath.inference import onnx_backend
from monai_multipath.training import saver

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore Ctrl-C, which tests send.


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="Leave the GPU visible, for tests/test_cuda.py.")


def pytest_configure(config):
    if not config.getoption("--cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The other tests expect a CPU's exact repeats, and its engine.


def pytest_collection_finish():
    # The imports have made a million objects that live to the end, which the collector would search again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def shared_sessions():
    """ONNX Runtime takes half a second to load a shipped model, so tests share the latest few that it has loaded."""
    load, loaded = onnx_backend.open_session, {}

    def open_session(onnx, initialisers=None):
        digest = hashlib.sha256(onnx)
        for array in (initialisers or {}).values():
            digest.update(array.tobytes())
        key = digest.digest(), onnx_backend.usable_cores()
        loaded[key] = loaded.pop(key, None) or (load(onnx, initialisers), initialisers)
        if len(loaded) > 6:
            del loaded[next(iter(loaded))]
        return loaded[key][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_backend, "open_session", open_session)
        yield


@pytest.fixture
def without_export(monkeypatch):
    """For tests of training that have no use for a run's ONNX graph, whose export is a third of a brief run."""
    monkeypatch.setattr(saver, "save_graph", lambda folder: False)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    connect = socket.socket.connect

    def local_only(self, address):
        assert self.family == socket.AF_UNIX or address[0] in ("127.0.0.1", "::1"), f"Tried to reach {address}"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", local_only)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # Here, so that a GPU's tests run without Playwright.

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program and not os.environ.get("CI"):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def made_once(tmp_path_factory, name, make):
    """Fill a folder that the processes of pytest-xdist share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(folder.with_suffix(".lock")):
        if not folder.with_suffix(".done").exists():
            make(folder)
            folder.with_suffix(".done").touch()
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return made_once(tmp_path_factory, "data", lambda folder: write_cells(folder, pairs=True))


@pytest.fixture(scope="session")
def model(data, tmp_path_factory):
    """Trained just long enough to separate the made-up cells."""
    options = {"epochs": 3, "steps_per_epoch": 50, "crop": 48, "batch_size": 4}
    return made_once(tmp_path_factory, "model", lambda folder: api.train(data, folder / "run", **options)) / "run"
