"""Load a trained bundle with MONAI's own loader, and predict with it."""

import argparse
from pathlib import Path

import monai.bundle
import torch

from monai_multipath import api
from monai_multipath.core.installed import CELL_BUNDLE, SAMPLE
from monai_multipath.core.settings import Settings
from monai_multipath.transforms import ReadImaged, ToWorkingGridd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", nargs="?", type=Path, default=CELL_BUNDLE)
parser.add_argument("image", nargs="?", type=Path, default=SAMPLE / "images/A09_s1.tif")
arguments = parser.parse_args()

# MONAI's loader runs the folder's configs, so use it only on bundles that you trust.
network = monai.bundle.load(arguments.run.name, bundle_dir=arguments.run.parent, device="cpu").eval()
item = ReadImaged("image")({"image": arguments.image})
prepared = ToWorkingGridd(Settings.load(arguments.run))(item)["image"]
with torch.no_grad():
    logits = network(prepared[None].float())
print(f"Foreground by MONAI's loader: {(logits[0, 1] > logits[0, 0]).float().mean():.3f}")

# Ours reads only the weights and the settings, and goes on to objects.
result = api.segment(item["image"].numpy(), arguments.run)
print(f"Foreground by the API: {(result.labels > 0).mean():.3f}")
print(f"Objects: {result.count}")
