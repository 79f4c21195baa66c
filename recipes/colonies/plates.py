"""The real plates of the colony model: which train it, which validate it, and which are kept for measuring."""

import csv
import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np

LABELS = Path(__file__).parent / "labels"
# Large colonies that press on each other. On the other plates, a disc in each box is outline enough.
OUTLINES, UNKNOWN_IN_OUTLINES = LABELS / "sp04_img03.png", 255
KEPT_FOR_MEASURING = ("sp11_img01.jpg", "sp22_img24.jpg", "sp23_img14.jpg")
# The network never trains on these, so its mistakes on them are those that it makes on new plates.
VALIDATION = (
    "sp23_img03.jpg", "psi_set1_Plate_5.jpg", "psi_set2_Plate_6.jpg",
    "fluopi_sfGFP_data_image_0000.jpg", "fluopi_sfGFP_data_image_0039.jpg",
    "control_1.jpg", "control_2.jpg", "control_3.jpg", "light_1.jpg", "light_2.jpg", "light_3.jpg",
)  # fmt: skip


def read_boxes(name: str) -> dict[str, np.ndarray]:
    """Read one of the files of boxes, by image."""
    boxes = defaultdict(list)
    for row in csv.DictReader((LABELS / name).read_text().splitlines()):
        boxes[row["image"]] += [float(row[side]) for side in ("xmin", "ymin", "xmax", "ymax") if row[side]]
    return {image: np.reshape(sides, (-1, 4)) for image, sides in boxes.items()}


def photos(subset: str) -> list[dict[str, str]]:
    """Return the rows of ``photos.csv`` for ``training`` or ``test``."""
    return [row for row in csv.DictReader((LABELS / "photos.csv").read_text().splitlines()) if row["subset"] == subset]


def write_model_labelled(data: Path, folder: Path) -> Path:
    """Make a COCO data set of the model-labelled training photos. Doubtful boxes become crowds, which teach nothing."""
    boxes, doubtful = read_boxes("boxes.csv"), read_boxes("doubtful.csv")
    names = [row["image"] for row in photos("training") if row["image"] in boxes]
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copyfile(data / "plates_unlabelled/images" / name, folder / "images" / name)
    annotations = [
        {"image_id": number, "bbox": [left, top, right - left, bottom - top], "iscrowd": int(marks is doubtful)}
        for number, name in enumerate(names)
        for marks in (boxes, doubtful)
        for left, top, right, bottom in marks.get(name, [])
    ]
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    (folder / "annotations.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return folder
