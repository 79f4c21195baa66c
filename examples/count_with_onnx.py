"""Count objects with ONNX Runtime in place of PyTorch. First: monai-multipath export nuclei --out nuclei.onnx"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from scipy.special import expit, softmax

from monai_multipath.core.installed import SAMPLE
from monai_multipath.core.settings import Settings
from monai_multipath.transforms import ReadImaged, ToWorkingGridd
from monai_multipath.transforms.to_objects import objects_on_image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("onnx", type=Path)
parser.add_argument("image", nargs="?", type=Path, default=SAMPLE / "images/A09_s1.tif")
arguments = parser.parse_args()

session = onnxruntime.InferenceSession(str(arguments.onnx))
settings = Settings.model_validate_json(session.get_modelmeta().custom_metadata_map["settings"])
item = ToWorkingGridd(settings)(ReadImaged("image", keep_type=True)({"image": arguments.image}))
logits = session.run(None, {"image": item["image"][None].float().numpy()})[0][0]
maps = np.concatenate([softmax(logits[: settings.classes], axis=0), expit(logits[settings.classes :])])
print(f"Objects: {len(objects_on_image(maps, item['grid'], item['dish'], settings))}")
