"""The real images of the cell and nucleus models: their kinds, and how often each kind is drawn."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from monai_multipath.core.settings import Normalisation
from monai_multipath.datasets.cases import Case
from monai_multipath.datasets.layouts import read_layouts
from monai_multipath.inference.scale import usual_diameter
from monai_multipath.io.annotations.masks import numbered
from monai_multipath.io.images.files import read_image
from monai_multipath.preprocessing.grid import resize
from monai_multipath.preprocessing.intensity import offset_and_unit

from .simulation.fields import Target
from .simulation.specimen import Look

NORMALISATION = Normalisation(noise_floor=50)
SETS = (
    "bbbc039", "dsb2018", "cells/dsb2018_rest", "cells/tnbc", "cells/cellbindb", "cells/kromp", "cells/aitslab_nuclei",
    "cells/usiigaci", "cells/bbbc030", "cells/baby_yeast", "cells/cheetah_ecoli", "cells/chula_blood", "cells/axons",
    "cells/endothelium", "cells/mdck_zo1", "cells/fly_epithelium", "cells/codex_tissue", "cells/ecoli_fluo",
    "cells/bacillus_membrane", "cells/paramecium",
)  # fmt: skip
LABELS = Path(__file__).parent / "labels"
"""Model-labelled masks for some images of ``cells_unlabelled``, in a folder for each kind."""
DNA_OF = {
    "xyc_8bit__dapi_tublin_1": "xyc_8bit__dapi_tublin_0",
    "xyc_8bit__tub_h2b_cecog_battery_0": "xyc_8bit__tub_h2b_cecog_battery_1",
    "xyc_8bit__membranes_nuclei_0": "xyc_8bit__membranes_nuclei_1",
    "xyc_8bit__membranes_nuclei_big_0": "xyc_8bit__membranes_nuclei_big_1",
}
# By how much each kind can teach, which goes by its different fields and not by its objects. Some masks of ecoli_fluo
# lie well inside their cells.
SHARES: dict[Target, dict[str, float]] = {
    "cells": {
        "usiigaci": 26, "bbbc030": 10, "chula_blood": 4, "cheetah_ecoli": 6, "baby_yeast": 3, "axons": 2, "mIF": 3,
        "endothelium": 7, "mdck_zo1": 3, "fly_epithelium": 2, "codex_tissue": 2, "ecoli_fluo": 1,
        "bacillus_membrane": 2, "paramecium": 2, "a549": 7, "a549_flat": 10, "tubulin": 10,
        "membranes": 6,
    },
    "nuclei": {
        "tnbc": 15, "histology": 14, "HE": 3, "cytology": 4, "ssDNA": 4, "DAPI": 6, "fluorescence": 15,
        "rare fluorescence": 8, "bbbc039": 4, "aitslab_nuclei": 3, "kromp_tissue": 9, "kromp": 12, "nuset": 3,
        "cultured": 3,
    },
}  # fmt: skip
STAINED_IN_COLOUR = ("tnbc", "histology", "HE", "chula_blood")
CROWDED = {
    "usiigaci": 0.55, "bbbc030": 0.7, "baby_yeast": 0.5, "chula_blood": 0.2, "tnbc": 0.25, "histology": 0.2,
    "DAPI": 0.6, "fluorescence": 0.4, "rare fluorescence": 0.4, "bbbc039": 0.45, "aitslab_nuclei": 0.4, "kromp": 0.35,
    "kromp_tissue": 0.2, "a549": 0.75, "a549_flat": 0.5, "nuset": 0.3, "cultured": 0.5,
}  # fmt: skip
"""The share of a kind's crops into which more of its objects are pasted."""
IN_RELIEF = ("bbbc030",)  # Their shadows all fall one way.
DONORS: dict[Look, dict[str, float]] = {
    "chromatin": dict.fromkeys(("fluorescence", "bbbc039", "aitslab_nuclei", "kromp", "DAPI", "nuset", "cultured"), 1),
    "cytoplasm": {"tubulin": 1},
    "phase contrast": {"a549_flat": 3, "a549": 1, "usiigaci": 2},
}
OUTLINED = {"usiigaci": 5, "a549_flat": 2, "tubulin": 2, "endothelium": 2}  # Shapes for the simulator.
LEFT_OUT = ("kromp_tissue", "kromp", "endothelium", "ecoli_fluo", "paramecium", "bacillus_membrane")
"""Whole sources on which designs are compared and the learning curve is drawn. Only the last stage trains on them."""
SHARED_SHAPE = (520, 696)  # BBBC039's fields, some of which are in the Data Science Bowl too.
VALIDATION_STEP = 10


class RealImage:
    """A labelled image, which is read when it is first used."""

    def __init__(self, case: Case) -> None:
        self.case = case

    @cached_property
    def pixels(self) -> np.ndarray:
        """One channel or three, as stored. Two stains follow an empty channel."""
        pixels = read_image(self.case.image).pixels
        pixels = np.concatenate([0 * pixels[:1], pixels]) if len(pixels) == 2 else pixels
        return pixels if np.ptp(pixels, axis=0).any() else pixels[:1]

    @cached_property
    def labels(self) -> np.ndarray:
        """Ids from 1."""
        return numbered(read_image(self.case.mask).pixels[0])

    @cached_property
    def planes(self) -> list[Image.Image]:
        """The channels, then the labels, ready to be resampled."""
        return [*(Image.fromarray(plane.astype(np.float32)) for plane in self.pixels), Image.fromarray(self.labels)]

    @cached_property
    def diameter(self) -> float:
        """Of the usual object, in pixels."""
        return usual_diameter(self.labels) or 24

    @cached_property
    def levels(self) -> tuple[float, float]:
        """What prediction would subtract and divide by."""
        return offset_and_unit(self.pixels, NORMALISATION)

    @cached_property
    def spots(self) -> np.ndarray:
        """Places on objects, as columns and rows."""
        return np.argwhere(self.labels[::4, ::4])[:, ::-1] * 4


def real_images(data: Path) -> dict[str, list[RealImage]]:
    """List the training images by kind, without any that shows the same field as a test image."""
    tests = [
        image for folder in ("bbbc039", "dsb2018", "cells/dsb2018_stage1") for image in _in(data / folder / "test")
    ]
    known = np.stack([_thumbnail(image.pixels) for image in tests if image.pixels.shape[1:] == SHARED_SHAPE])
    kinds = defaultdict(list)
    for name in SETS:
        for image in _in(data / name / "train"):
            is_known = image.pixels.shape[1:] == SHARED_SHAPE and (known @ _thumbnail(image.pixels)).max() > 0.8
            if not is_known and not image.case.name.startswith("mmsCMOS"):  # Those two show blurred streaks.
                kinds[_kind(Path(name).name, image)].append(image)
    files = {path.stem: path for path in (data / "cells_unlabelled").glob("*/*.jpg")}
    for mask in sorted(LABELS.glob("*/*.png")):
        stains = tuple(files[name] for name in (mask.stem, DNA_OF.get(mask.stem)) if name)
        kinds[mask.parent.name].append(RealImage(Case(mask.stem, stains, mask)))
    return kinds


def split(images: list[RealImage]) -> tuple[list[RealImage], list[RealImage]]:
    """Return the images of one kind to train on, and those to validate on."""
    held_out = images[VALIDATION_STEP // 2 :: max(VALIDATION_STEP, len(images) // 6)]
    return [image for image in images if image not in held_out], held_out


def _in(folder: Path) -> list[RealImage]:
    return list(map(RealImage, read_layouts([folder]).cases))


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    small = resize(pixels[0], (26, 35)).ravel()
    small -= small.mean()
    return small / (np.linalg.norm(small) + 1e-9)


def _kind(source: str, image: RealImage) -> str:
    if source == "cellbindb":
        return Path(image.case.name).stem
    if source == "kromp" and image.case.name.startswith("Ganglio"):
        return "kromp_tissue"
    if not source.startswith("dsb2018"):
        return source
    if np.median(image.pixels) > 100:
        return "histology" if np.ptp(image.pixels, axis=0).max() > 10 else "cytology"
    return "fluorescence" if image.pixels.shape[1:] in ((256, 256), (360, 360)) else "rare fluorescence"
