import os
import shutil
import signal
import socket

import pytest
import torch
from hypothesis import settings
from support import write_cells

from monai_multipath import api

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


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_cells(tmp_path_factory.mktemp("data"), pairs=True)


@pytest.fixture(scope="session")
def model(data, tmp_path_factory):
    """Trained just long enough to separate the made-up cells."""
    folder = tmp_path_factory.mktemp("model") / "run"
    return api.train(data, folder, epochs=3, steps_per_epoch=50, crop=48, batch_size=4)
