"""The bundles in MONAI Label, in MONAI Deploy, and under the model zoo's checks.

Install each consumer first, as docs/monai.md says. Label and Deploy need different versions of pydicom, so choose the
parts that the environment can run. Label's server listens on 127.0.0.1 only.
"""

import io
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from harness import arguments, read_json, show
from monai import bundle
from PIL import Image

from monai_multipath import Predictor
from monai_multipath.core.installed import BUNDLES, SHIPPED_MODELS, STOCK_BUNDLE

SCHEMA = Path(__file__).parents[1] / "tests/data/bundle-metadata-schema.json"
ZOO_FILES = ("LICENSE", "configs/inference.json", "docs/README.md", "docs/data_license.txt", "models/model.pt")
CROP = np.s_[:260, :348]


def holds(name: str, condition: Any) -> None:
    show(name, bool(condition), at_least=1)


def stock_mask(folder: Path, image: Path, pretrained: bool) -> np.ndarray:
    """What ``multipath_unet`` predicts under MONAI's own command."""
    with tempfile.TemporaryDirectory() as out:
        settings = {"datalist": [str(image)], "output_dir": out, "pretrained": pretrained}
        bundle.run(config_file=str(folder / "configs/inference.json"), logging_file=False, **settings)
        return np.asarray(Image.open(Path(out, f"{image.stem}_seg.png")))


def write_studies(source: Path, folder: Path, count: int = 5) -> Path:
    """Lay out fields with binary labels as Label stores them. Returns one more field, which has no label."""
    (folder / "labels/final").mkdir(parents=True)
    for index, path in enumerate(sorted((source / "images").iterdir())[: count + 1]):
        name = f"{path.stem}.png"
        Image.fromarray(tifffile.imread(path)[CROP]).save(folder / name)
        if index < count:
            mask = np.asarray(Image.open(source / "labels" / name))[CROP] > 0
            Image.fromarray(mask.astype(np.uint8)).save(folder / "labels/final" / name)
    return folder / name


@contextmanager
def label_server(folder: Path, bundles: list[Path]) -> Iterator[Any]:
    """Serve copies of bundles with Label's own app for them. Yields a client."""
    import httpx

    command, app = [sys.executable, "-m", "monailabel.main"], folder / "monaibundle"
    subprocess.run([*command, "apps", "--download", "--name", "monaibundle", "--output", folder], check=True)
    for source in bundles:
        shutil.copytree(source, app / "model" / source.name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command += ["start_server", "--app", str(app), "--studies", str(folder / "studies"), "--host", "127.0.0.1"]
    command += ["--port", port, "--conf", "models", ",".join(source.name for source in bundles)]
    command += ["--conf", "zoo_source", "local", "--conf", "sam2", "false"]
    with (folder / "server.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while "Uvicorn running" not in (folder / "server.log").read_text():
                if server.poll() is not None:
                    sys.exit(f"The server did not start; see {log.name}.")
                time.sleep(1)
            hooks: Any = {"response": [httpx.Response.raise_for_status]}
            yield httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False, event_hooks=hooks)
        finally:
            server.terminate()


def label(data: Path, out: Path) -> None:
    folder = Path(tempfile.mkdtemp(prefix="label-", dir=out)).resolve()
    image = write_studies(data / "bbbc039/train", folder / "studies")
    with label_server(folder, [SHIPPED_MODELS["nuclei"], STOCK_BUNDLE]) as client:

        def served(name: str, **params: Any) -> np.ndarray:
            query = {"image": image.stem, "output": "image"}
            reply = client.post(f"/infer/{name}", params=query, data={"params": json.dumps(params)})
            return np.asarray(Image.open(io.BytesIO(reply.content)))

        def compare(root: Path, when: str) -> np.ndarray:
            mask, title = served(root.name), f"Label, {root.name}, {when} training"
            if root.name == STOCK_BUNDLE.name:
                expected = stock_mask(root, image, pretrained=when == "before")
            else:
                found = Predictor(root, precision="float32")(image)
                expected, count = found.classes, int(served(root.name, instance_ids=True).max())
                show(f"{title}: objects", count, at_least=found.count, at_most=found.count)
            show(f"{title}: pixels as predicted", (mask == expected).mean(), at_least=0.9999)
            return mask

        for name, info in client.get("/info/").json()["models"].items():
            root = folder / "monaibundle/model" / name
            if not root.is_dir():
                continue
            holds(f"Label, {name}: the one class is the foreground", info["labels"] == {"foreground": 1})
            before = compare(root, "before")
            client.post(f"/train/{name}", json={"max_epochs": 1})
            while (status := client.get("/train/").json()["status"]) in ("SUBMITTED", "RUNNING"):
                time.sleep(3)
            holds(f"Label, {name}: training ends well", status == "DONE")
            show(f"Label, {name}: pixels that training changed", (compare(root, "after") != before).sum(), at_least=1)


def deployed(folder: Path, image: np.ndarray) -> np.ndarray:
    """Run an application that passes an image in memory through Deploy's bundle operator."""
    from monai.deploy import core
    from monai.deploy.conditions import CountCondition
    from monai.deploy.operators.monai_bundle_inference_operator import IOMapping, MonaiBundleInferenceOperator

    results = []

    class Source(core.Operator):
        def setup(self, spec: Any) -> None:
            spec.output("image")

        def compute(self, inputs: Any, outputs: Any, context: Any) -> None:
            outputs.emit(core.Image(image), "image")

    class Sink(core.Operator):
        def setup(self, spec: Any) -> None:
            spec.input("pred")

        def compute(self, inputs: Any, outputs: Any, context: Any) -> None:
            results.append(inputs.receive("pred"))

    class App(core.Application):
        def compose(self) -> None:
            segment = MonaiBundleInferenceOperator(
                self,
                app_context=core.AppContext({}),
                bundle_path=folder,
                input_mapping=[IOMapping("image", core.Image, core.IOType.IN_MEMORY)],
                output_mapping=[IOMapping("pred", np.ndarray, core.IOType.IN_MEMORY)],
                name="segment",
            )
            self.add_flow(Source(self, CountCondition(self, 1), name="source"), segment)
            self.add_flow(segment, Sink(self, name="sink"))

    App([]).run()
    return results[0]


def deploy(data: Path, out: Path) -> None:
    field = tifffile.imread(min((data / "bbbc039/train/images").iterdir()))[CROP]
    cells = np.asarray(Image.open(min((data / "cells/bbbc030/train/images").iterdir())))
    plate = np.asarray(Image.open(SCHEMA.parent / "real-plate/plate.jpg"))
    for name, image in (("nuclei", field), ("cells", cells), ("colonies", plate)):
        ids, found = deployed(SHIPPED_MODELS[name], image), Predictor(name, precision="float32")(image)
        show(f"Deploy, {name}: objects", len(np.unique(ids[ids > 0])), at_least=found.count, at_most=found.count)
        show(f"Deploy, {name}: pixels as predicted", ((ids > 0) == (found.labels > 0)).mean(), at_least=0.9999)
    Image.fromarray(field).save(out / "field.png")
    same = stock_mask(STOCK_BUNDLE, out / "field.png", pretrained=True) == deployed(STOCK_BUNDLE, field.T)[0].T
    show("Deploy, multipath_unet: pixels as predicted", same.mean(), at_least=0.9999)


def zoo(data: Path, out: Path) -> None:
    """What the zoo's ci/verify_bundle.py asks of a new bundle. MONAI's own functions raise if a check fails."""
    for root in sorted(path.parent for path in BUNDLES.glob("*/configs")):
        title, metadata = f"Zoo, {root.name}", read_json(root / "configs/metadata.json")
        files = {"meta_file": str(root / "configs/metadata.json"), "config_file": str(root / "configs/inference.json")}
        holds(f"{title}: has its files", all((root / name).is_file() for name in ZOO_FILES))
        holds(f"{title}: the changelog has the version", metadata["version"] in metadata["changelog"])
        stated = {name: metadata[f"{name.replace('torch', 'pytorch')}_version"] for name in ("monai", "torch", "numpy")}
        stated |= metadata["required_packages_version"]
        holds(f"{title}: states these versions", all(version(n).split("+")[0] == v for n, v in stated.items()))
        bundle.verify_metadata(files["meta_file"], str(SCHEMA))
        bundle.verify_net_in_out("network_def", **files, bundle_root=str(root))
        workflow = bundle.create_workflow(workflow_type="inference", logging_file=False, **files, bundle_root=str(root))
        holds(f"{title}: has the properties for inference", workflow.check_properties() == [])
        script, weights = out / f"{root.name}.ts", root / "models/model.pt"
        script.unlink(missing_ok=True)
        bundle.ckpt_export("network_def", str(script), str(weights), **files, bundle_root=str(root))
        network = bundle.load(root.name, bundle_dir=root.parent, workflow_type="inference").eval()
        image = torch.rand(1, metadata["network_data_format"]["inputs"]["image"]["num_channels"], 70, 90)
        with torch.no_grad():
            error = (torch.jit.load(script).eval()(image) - network(image)).abs().max()
        show(f"{title}: TorchScript's largest error", float(error), at_most=1e-3)


given = arguments(__doc__, "label", "deploy", "zoo")
for part in (label, deploy, zoo):
    if part.__name__ in given.parts:
        part(given.data, given.out)
