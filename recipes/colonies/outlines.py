"""Turn the boxes of Makrai's plate of large colonies into outlines, with SAM 2.1. It needs ``transformers``."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.images.files import read_image
from monai_multipath.networks.hiera import SAM2_REPOSITORY

from .plates import OUTLINES, UNKNOWN_IN_OUTLINES

UNBOXED = np.s_[205:345, 125:265]  # A colony that has no box lies here.
SIDE, MEAN, SPREAD = 1024, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # SAM's input.


@torch.no_grad()
def outline(model: torch.nn.Module, pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a label image of ``SIDE`` pixels each way. Where masks overlap, the box with the nearer middle wins."""
    photo = np.asarray(Image.fromarray(np.moveaxis(pixels, 0, -1)).resize((SIDE, SIDE)))
    image = torch.from_numpy((photo / 255 - MEAN) / SPREAD).float().permute(2, 0, 1)[None]
    boxes = boxes * np.tile(SIDE / np.array(pixels.shape[:0:-1]), 2)
    logits = model(image, input_boxes=torch.from_numpy(boxes).float()[None], multimask_output=False).pred_masks[0]
    masks = (F.interpolate(logits, SIDE, mode="bilinear")[:, 0] > 0).numpy()
    labels, nearest, places = np.zeros((SIDE, SIDE), np.uint8), np.full((SIDE, SIDE), np.inf), np.indices((SIDE, SIDE))
    for label, (mask, box) in enumerate(zip(masks, boxes, strict=True), 1):
        offsets = (places[::-1].T - (box[:2] + box[2:]) / 2) / (box[2:] - box[:2]) * 2
        out = np.linalg.norm(offsets, axis=-1).T
        mine = (
            (ndimage.binary_fill_holes(mask) | (out < 0.5)) & (np.abs(offsets).max(axis=-1).T < 1.1) & (out < nearest)
        )
        labels[mine], nearest[mine] = label, out[mine]
    labels[UNBOXED][labels[UNBOXED] == 0] = UNKNOWN_IN_OUTLINES
    return labels


def main() -> None:
    from transformers import Sam2Model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds makrai.")
    model = Sam2Model.from_pretrained(SAM2_REPOSITORY).eval()
    for case in read_layouts([parser.parse_args().data / "makrai"]).cases:
        if case.image[0].stem == OUTLINES.stem and case.annotations:
            picture = read_image(case.image)
            labels = Image.fromarray(outline(model, picture.pixels, case.annotations.on(picture).extents()))
            labels.resize(picture.shape[::-1], Image.Resampling.NEAREST).save(OUTLINES, optimize=True)


if __name__ == "__main__":
    main()
