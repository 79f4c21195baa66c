"""OpenCFU (Debian's package) as the baseline for colony counts."""

import csv
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.io.annotations.masks import numbered, read_mask
from monai_multipath.io.images.files import read_image
from monai_multipath.io.images.picture import ball_diameter
from monai_multipath.metrics.tallies import tally
from monai_multipath.objects.geometry import moments
from monai_multipath.objects.matching import match_annotations
from monai_multipath.utils.files import write_bytes

POLARITIES = ("bil", "reg", "inv")
LEAST_RADII = (3, 10)


def tallies_by_setting(data: Path, only: tuple[str, ...], cache: Path) -> dict[str, list[list[float]]]:
    """Each plate's found, true and matched colonies. OpenCFU gives centres, so masks are matched as boxes."""
    cache.mkdir(parents=True, exist_ok=True)
    tallies: dict[str, list[list[float]]] = {f"-a -m auto -d {d} -r {r}": [] for d in POLARITIES for r in LEAST_RADII}
    for case in read_layouts([data]).cases:
        if only and case.name not in only:
            continue
        picture, upright = read_image(case.image), cache / "upright.bmp"
        Image.fromarray(np.moveaxis(picture.pixels, 0, -1)).save(upright)
        boxes = _boxes_of(case.mask) if case.mask else case.annotations.in_pixels(picture.shape).extents()
        for setting, rows in tallies.items():
            printed = cache / f"{case.name}{setting.replace(' ', '')}.csv"
            if not printed.exists():
                done = subprocess.run(["opencfu", "-i", upright, *setting.split()], capture_output=True)
                if done.returncode:
                    print(f"opencfu {setting} fails on {case.name}, and so finds nothing there", flush=True)
                write_bytes(printed, b"" if done.returncode else done.stdout)
            found = np.zeros(picture.shape, np.int32)
            for label, row in enumerate(csv.DictReader(printed.read_text().splitlines()), start=1):
                if int(row["IsValid"]):
                    found[int(float(row["Y"])), int(float(row["X"]))] = label
            rows.append(tally(match_annotations(found, boxes, centres_only=True)))
    return tallies


def _boxes_of(mask: Path) -> np.ndarray:
    sizes, centres, _ = moments(numbered(read_mask(mask).pixels[0]))
    return np.tile(centres[:, ::-1] + 0.5, 2) + ball_diameter(sizes, 2)[:, None] / 2 * (-1, -1, 1, 1)
