"""``count`` beside OpenCFU, the search for the scale, adding to a large folder, and start-up."""

import shutil
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from harness import measured, ours, show

from monai_multipath import Predictor
from monai_multipath.core.installed import CELL_BUNDLE
from monai_multipath.inference.scale import ScaleFinder
from monai_multipath.io.images.files import read_image

from .inputs import copies, ordinary_plates, small_images

OPENCFU = ("opencfu", "-a", "-d", "bil", "-m", "auto", "-i")
ALONE_STEP = 3  # Every third plate is also counted by a command of its own.
LARGE_FOLDER = 5000


def plates(data: Path, scratch: Path) -> None:
    photos, theirs = [], []
    for photo in (every := ordinary_plates(data)):
        with suppress(SystemExit):
            theirs.append(measured(*OPENCFU, photo).seconds)
            photos.append(photo)
    show("Plates that are left out, since OpenCFU crashes on them", len(every) - len(photos))
    ours("count", photos[1], "--out", scratch / "warm-up")
    whole = ours("count", copies(photos, scratch / "photos"), "--out", scratch / "all")
    show(f"OpenCFU on {len(photos)} ordinary plates, one command each: seconds", sum(theirs))
    show("OpenCFU on the median plate: seconds", statistics.median(theirs))
    show("count on their folder: seconds", whole.seconds)
    show("count on their folder, over OpenCFU's total", whole.seconds / sum(theirs), at_most=0.33)
    per_plate = whole.seconds / len(photos)
    show("count on their folder: a plate's share, over OpenCFU's median plate", per_plate / statistics.median(theirs))
    show("count on their folder: GB", whole.gigabytes, at_most=1)
    alone = [ours("count", photo, "--out", scratch / photo.name).seconds for photo in photos[::ALONE_STEP]]
    ratios = [one / other for one, other in zip(alone, theirs[::ALONE_STEP], strict=True)]
    show(f"count on one plate, the median of {len(alone)}: seconds", statistics.median(alone))
    show("count on one plate, over OpenCFU: the median plate", statistics.median(ratios), at_most=1)
    show("count on one plate, over OpenCFU: the total", sum(alone) / sum(theirs[::ALONE_STEP]), at_most=1)
    show("count on one plate, over OpenCFU: the worst plate", max(ratios))


def scale(data: Path, scratch: Path) -> None:
    """The baseline is told the diameter that the search has found, so both run the network at the same scale."""
    pictures = [read_image(path) for path in sorted((data / "dsb2018/test/images").iterdir())]
    pictures = [picture for picture in pictures if picture.shape == (256, 256)]
    warming = pictures[0].pixels[:, ::-1]  # Mirrored, since a predictor remembers its latest passes.
    (predictor := Predictor("nuclei"))(warming)
    began = time.perf_counter()
    diameters = [predictor(picture).scale_diameter for picture in pictures]
    searching = time.perf_counter() - began
    (predictor := Predictor("nuclei"))(warming)
    with patch.object(ScaleFinder, "diameter", side_effect=diameters):
        began = time.perf_counter()
        for picture in pictures:
            predictor(picture)
        told = time.perf_counter() - began
    show(f"nuclei on {len(pictures)} images of 256 x 256: seconds", searching)
    show("Finding their scale: its share on top of the rest", searching / told - 1, at_most=0.1)


def adding(data: Path, kept: Path) -> None:
    """The folder has its own copy of the model, so new weights do not outdate it. Each run adds one more image."""
    if not (kept / "model").exists():
        shutil.copytree(CELL_BUNDLE, kept / "model")
    images = small_images(data, kept / "images", LARGE_FOLDER)
    command = "predict", images, "--model", kept / "model", "--diameter", 30, "--out", kept / "results"
    ours(*command)
    count = len(list(images.iterdir()))
    small_images(data, images, count + 1)
    show(f"Adding one image to a folder of {count:,}: seconds", ours(*command).seconds, at_most=2)


def help(data: Path, scratch: Path) -> None:
    times = [measured(Path(sys.executable).with_name("monai-multipath"), "--help").seconds for _ in range(5)]
    show("monai-multipath --help: seconds", statistics.median(times), at_most=0.5)
