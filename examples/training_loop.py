"""The network in a hand-written MONAI training loop, on the sample that is installed with the package."""

import argparse

import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric
from monai.utils import set_determinism

from monai_multipath.core.installed import SAMPLE
from monai_multipath.networks import MultiPathUNet
from monai_multipath.transforms import ReadImaged

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
epochs = parser.parse_args().epochs
set_determinism(0)

keys = ("image", "label")
files = [{"image": path, "label": SAMPLE / f"labels/{path.stem}.png"} for path in sorted(SAMPLE.glob("images/*.tif"))]
prepare = transforms.Compose(
    [
        ReadImaged(keys, label_keys="label"),
        transforms.ScaleIntensityRanged("image", a_min=120, a_max=1000, b_min=0, b_max=1),
        transforms.AsDiscreted("label", threshold=0.5),
    ]
)
augment = [transforms.RandSpatialCropSamplesd(keys, 64, num_samples=4), transforms.RandFlipd(keys, prob=0.5)]
loader = DataLoader(CacheDataset(files[1:], transforms.Compose([prepare, *augment]), progress=False), shuffle=True)

network = MultiPathUNet(spatial_dims=2, in_channels=1, out_channels=2, pathways="small", norm="batch", dropout=0)
loss_function = DiceCELoss(softmax=True, to_onehot_y=True)
optimizer = torch.optim.AdamW(network.parameters(), 3e-3)
for _ in range(epochs):
    for batch in loader:
        optimizer.zero_grad()
        loss_function(network(batch["image"]), batch["label"]).backward()
        optimizer.step()

held_out = prepare(files[0])
with torch.no_grad():
    mask = network.eval()(held_out["image"][None]).argmax(1, keepdim=True)  # Any size: the network pads inside.
dice = DiceMetric(include_background=False, ignore_empty=False, num_classes=2)
dice(mask, held_out["label"][None])
print(f"Foreground Dice on a held-out image: {float(dice.aggregate()):.3f}")
