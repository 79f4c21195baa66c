"""Export models for bioimage.io, then validate and run them with bioimageio.core, which must be installed.

Each package gets real images, resized as its README says, and the README's own function makes the objects.
"""

import argparse
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
from harness import ours, show

from monai_multipath import Predictor
from monai_multipath.core.installed import SAMPLE
from monai_multipath.inference.onnx_backend import onnx_runtime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True, help="Packages that are in it are not written again.")
parser.add_argument("--model", nargs=2, action="append", metavar=("MODEL", "IMAGE"), help="May be repeated.")
given = parser.parse_args()
NUCLEI, PLATE = SAMPLE / "images/A09_s1.tif", Path(__file__).parents[1] / "docs/plate.jpg"
SHIPPED = {"nuclei": NUCLEI, "cells": NUCLEI, "colonies": PLATE}


def refuse_network(event: str, _: tuple[object, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("A package must validate without a network.")


sys.addaudithook(refuse_network)
onnx_runtime()  # Before bioimageio.core imports it with its telemetry on.
import bioimageio.core as core  # noqa: E402

failed = False
for model, image in given.model or SHIPPED.items():
    path = given.out / f"{Path(model).name}.zip"
    if not path.exists():
        ours("export", model, "--out", path, *(() if model in SHIPPED else ("--author", "A. Name", "--license", "MIT")))
    description = core.load_description(path)
    summary = core.test_model(description)
    print(f"{path.name}: bioimageio.core {core.__version__} says {summary.status}", flush=True)
    for problem in summary.errors:
        print(f"  {problem.loc}: {problem.msg}")
    failed |= summary.status != "passed"

    predictor = Predictor(model, precision="float32")
    prepared = predictor.prepare(image)
    raw = np.stack([prepared.grid.to_working(channel) for channel in prepared.picture.pixels])
    raw = np.broadcast_to(raw, (1, predictor.settings.channels, *raw.shape[1:]))
    tensor = core.Tensor(raw.copy(), [axis.id for axis in description.inputs[0].axes])
    sample = core.predict(model=description, inputs={"raw": tensor})
    manual, names = zipfile.ZipFile(path).read("README.md").decode(), {}
    exec(re.findall(r"```python(.*?)```", manual, re.DOTALL)[0], names)
    labels = names["objects"](**{str(name): maps.data.values[0] for name, maps in sample.members.items()})
    own = predictor.segment(predictor.maps(prepared), prepared)
    ours_inside, theirs = prepared.grid.to_working(own.labels > 0) > 0.5, labels > 0
    show(f"  Objects in {Path(image).name} by the package", labels.max())
    show("  Objects by predict", own.count)
    show("  Dice between the two", 2 * (ours_inside & theirs).sum() / (ours_inside.sum() + theirs.sum()))
sys.exit(failed)
