"""Count objects with an exported network. First: monai-multipath export nuclei --out nuclei.onnx"""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from monai_multipath import Predictor
from monai_multipath.core.installed import SAMPLE
from monai_multipath.inference import onnx_runtime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("onnx", type=Path)
parser.add_argument("image", nargs="?", type=Path, default=SAMPLE / "images/A09_s1.tif")
parser.add_argument("--model", default="nuclei", help="The model that was exported.")
arguments = parser.parse_args()

# The predictor's steps before and after the network serve any runtime. Ours imports this one without telemetry.
predictor, session = Predictor(arguments.model), onnx_runtime().InferenceSession(str(arguments.onnx))
prepared, classes = predictor.prepare(arguments.image), predictor.settings.classes
# The network would pad by repeating the edge. The shipped cell models do better on a mirror image, as in `predict`.
(_, rows, columns), multiple = prepared.image.shape, predictor.settings.size_multiple
image = np.pad(prepared.image, [(0, 0), (0, -rows % multiple), (0, -columns % multiple)], "symmetric")
logits = session.run(None, {"image": image[None].astype(np.float32)})[0][0, :, :rows, :columns]
maps = np.concatenate([softmax(logits[:classes], axis=0), expit(logits[classes:])])
print(f"Objects: {predictor.segment(maps, prepared).count}")
