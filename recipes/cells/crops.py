"""Labelled crops for the cell and nucleus models: real and synthetic, and in many looks."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from monai_multipath.preprocessing.intensity import VALUE_RANGE, offset_and_unit
from monai_multipath.utils.synthetic import Field, soft_step

from .cutting import Window, crowded, cut
from .simulation import microscopes
from .simulation.artefacts import counting_grid, spoil
from .simulation.fields import Target, choose, simulate_field
from .simulation.layouts import Layout, numbered
from .simulation.noise import QuickField
from .simulation.specimen import Look, Specimen, blur
from .sources import CROWDED, DONORS, IN_RELIEF, NORMALISATION, OUTLINED, SHARES, STAINED_IN_COLOUR, RealImage

TARGET_SHARES: list[tuple[Target, float]] = [("cells", 0.6), ("nuclei", 0.4)]
BLANK_SHARE = 0.05
SYNTHETIC_SHARE = {"cells": 0.55, "nuclei": 0.42}
STAINS = np.stack([microscopes.HAEMATOXYLIN, microscopes.EOSIN, np.cross(microscopes.HAEMATOXYLIN, microscopes.EOSIN)])


class Crop(NamedTuple):
    """A normalised image of three channels, and a label image for each kind of object whose outlines are known."""

    image: np.ndarray
    labels: dict[Target, np.ndarray]


class Crops:
    """Draws crops from real images, listed by kind, and from the simulator."""

    def __init__(self, images: Mapping[str, Sequence[RealImage]]) -> None:
        self.images = images

    def draw(self, field: Field, diameter: float, target: Target | None = None) -> Crop:
        """Draw a crop of the field's size, in which the usual cell or nucleus has ``diameter``."""
        field = QuickField(field.random, field.side)
        target = target or choose(field, TARGET_SHARES)
        make = self._synthetic if field.chance(SYNTHETIC_SHARE[target]) else self._real
        image, labels = _blank(field) if field.chance(BLANK_SHARE) else make(field, diameter, target)
        image, hidden = spoil(field, _recoloured(field, image), diameter)
        if np.ptp(image[:, ::4, ::4]) < 0.6 and field.chance(0.65):  # Prediction normalises last, and would stretch it.
            image = _normalised(image, field.between(1, 3))
        image = np.broadcast_to(image.clip(*VALUE_RANGE), (3, field.side, field.side)).astype(np.float32)
        return Crop(image, {kind: numbered(ids * ~hidden) for kind, ids in labels.items()} if hidden.any() else labels)

    def _any(self, field: Field, shares: Mapping[str, float]) -> tuple[str, RealImage]:
        kind = choose(field, [(kind, share) for kind, share in shares.items() if kind in self.images])
        return kind, self.images[kind][field.random.integers(len(self.images[kind]))]

    def _donor(self, field: Field, diameter: float, look: Look) -> Window | None:
        if not DONORS[look].keys() & self.images.keys():
            return None
        real, diameter = self._any(field, DONORS[look])[1], min(40, diameter)
        image, labels = _window(Field(field.random, int(4.5 * diameter)), real, diameter, 0)
        return (image[len(image) // 2], labels) if labels.any() else None

    def _synthetic(self, field: Field, diameter: float, target: Target) -> Crop:
        outlines = None
        if target == "cells" and field.chance(0.15):
            outlines = cut(field, self._any(field, OUTLINED)[1], diameter, field.random.uniform(0, 7))[1]
        pixels, labels_of = simulate_field(field, target, diameter, outlines, partial(self._donor, field, diameter))
        is_fluorescent = np.median(pixels[:, ::3, ::3]) < pixels.mean()
        if list(labels_of) == ["nuclei"] and len(pixels) == 1 and field.chance(0.45):
            window = pixels, labels_of["nuclei"]
            pixels, labels_of["nuclei"] = crowded(field, [window], diameter, field.random.uniform(0.1, 1))
        # A stack's channels are scaled one by one, and a photo's together.
        parts = pixels[:, None] if is_fluorescent and field.chance(0.4) else [pixels]
        # Prediction scales the brightness before it resizes, and in a larger image fine detail does not pass for noise.
        shrinking = field.between(1.5, 5) if labels_of[target].any() and field.chance(0.6) else 1
        return Crop(np.concatenate([_normalised(part, shrinking) for part in parts]), labels_of)

    def _real(self, field: Field, diameter: float, target: Target) -> Crop:
        kind, real = self._any(field, SHARES[target])
        angle = field.random.normal(0, 0.25)  # The batches turn it further, and a slanted window costs more.
        image, labels = _window(field, real, diameter, angle)
        if field.chance(CROWDED.get(kind, 0)):
            windows, source = [(image, labels)], real if kind in STAINED_IN_COLOUR else self._any(field, {kind: 1})[1]
            if len(source.pixels) == len(image) and (labels.max() < 8 or field.chance(0.3)):
                size = diameter * (field.between(0.5, 1.9) if field.chance(0.15) else 1)  # A second population.
                windows.append(_window(Field(field.random, min(field.side, int(5.5 * size))), source, size, angle))
            cover = 1 if kind in STAINED_IN_COLOUR else field.random.uniform(0.6 if target == "cells" else 0.1, 1.3)
            image, labels = crowded(field, windows, diameter, min(1, cover), kind not in IN_RELIEF)
        if kind in STAINED_IN_COLOUR and len(image) == 3:
            photo = (image * real.levels[1] + real.levels[0]) / 255
            return Crop(_normalised(_restained(field, photo, labels, kind)), {target: labels})
        if labels.any() and field.chance(0.3):  # As if the window were the whole image.
            image = _normalised(image, max(1, real.diameter / diameter))
        if target == "nuclei" and kind != "cytology" and labels.any():
            image = _in_tissue(field, image[:1], labels, diameter)
        elif len(image) == 3:
            image = _remixed(field, image)
        elif target == "cells":
            image = _relit(field, image, labels)
        return Crop(image, {target: labels})


def _blank(field: Field) -> Crop:
    """A camera's noise on uneven light, as it is or enlarged, or a counting grid alone in an eyepiece's circle."""
    random, side = field.random, round(field.side / field.between(1, 4) if field.chance(0.7) else field.side)
    noise = blur(random.standard_normal((side, side)), field.between(0.2, 1.2))
    noise = np.asarray(Image.fromarray(noise / noise.std()).resize((field.side,) * 2, Image.Resampling.BILINEAR))
    image = field.between(0.005, 0.07) * noise + field.between(0.002, 0.04) * field.clouds(field.between(20, 400))
    image = image + (random.uniform(0.02, 0.12) if field.chance(0.5) else random.uniform(0.1, 0.9))
    if field.chance(0.5):
        pitch, off_centre = (
            field.between(5, 90),
            np.hypot(*(np.stack([field.rows, field.columns]).T - field.somewhere()).T),
        )
        grid = counting_grid(field, pitch, pitch * field.between(0.015, 0.05))
        image = random.uniform(0.5, 0.8) + image / 5 + field.between(0.1, 0.45) * grid / (np.abs(grid).max() + 1e-3)
        image *= soft_step(field.side * field.between(0.45, 1.5) - off_centre, field.between(1, 30))
    nothing = np.zeros(image.shape, np.int32)
    return Crop(image[None], {"cells": nothing, "nuclei": nothing})


def _window(field: Field, real: RealImage, diameter: float, angle: float) -> Window:
    pixels, labels = cut(field, real, diameter, angle)
    return (pixels - real.levels[0]) / real.levels[1], labels


def _normalised(pixels: np.ndarray, shrinking: float = 1) -> np.ndarray:
    normalisation = NORMALISATION.model_copy(update={"noise_floor": NORMALISATION.noise_floor / shrinking})
    offset, unit = offset_and_unit(np.ascontiguousarray(pixels, np.float32), normalisation)
    return (pixels - offset) / unit


def _restained(field: Field, photo: np.ndarray, labels: np.ndarray, kind: str) -> np.ndarray:
    """A stained specimen in other dyes, or its haematoxylin as if it shone."""
    random = field.random
    amounts = np.einsum("cs,cyx->syx", np.linalg.inv(STAINS), -np.log(photo.clip(0.02)))
    if kind != "chula_blood" and field.chance(0.18):
        return (amounts[:1] + random.uniform(-0.1, 0.2) * amounts[1:2]).clip(0) ** random.uniform(0.8, 1.5)
    stains = (STAINS + random.normal(0, 0.07, (3, 3))) * np.exp(random.normal(0, 0.3, (3, 1)))
    if field.chance(0.2):  # Immunostained: pale tissue, in which some nuclei are brown.
        strengths = random.normal(random.normal(0.3, 0.7), 0.8, labels.max() + 1).clip(0, 1)
        brown = blur(strengths[labels] * (labels > 0), 1.5)
        dye = microscopes.HAEMATOXYLIN[:, None, None] * (1 - brown) + microscopes.DAB[:, None, None] * 1.5 * brown
        pale = (microscopes.HAEMATOXYLIN if field.chance(0.5) else microscopes.DAB) * random.uniform(0.05, 0.35)
        return np.exp(-amounts[0].clip(0) * dye * field.between(0.5, 1.3) - amounts[1] * pale[:, None, None])
    return np.exp(-np.einsum("sc,syx->cyx", stains, amounts))


def _in_tissue(field: Field, image: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Real stained nuclei as they are, or spotted, mottled, unevenly bright, hazy or set into a section."""
    specimen = Specimen(field, Layout(labels, labels, diameter / 2, "tissue"))
    ground = np.median(image[0][labels == 0][::7]) if (labels == 0).any() else 0
    if field.chance(0.22):
        image = ground + (image - ground) * specimen.chromocentres()
    if field.chance(0.25):
        image = ground + (image - ground) * _uneven(field, labels) * specimen.texture(field.between(0.03, 0.25))
    if field.chance(0.12):  # A few outshine the rest.
        image = ground + (image - ground) * (1 + field.between(1, 20) * blur(specimen.some(0.08), 0.8) ** 2)
    if field.chance(0.75):
        return image
    dna = (image[0] - ground).clip(0)
    dna = dna / (np.median(dna[labels > 0]) + 1e-3)
    haze = dna + field.between(0.2, 1) * blur(dna.T[::-1] + dna[::-1], diameter * field.between(0.25, 0.6))
    shown = microscopes.section(specimen, dna) if field.chance(0.3) else haze[None]
    return _normalised(microscopes.record(specimen, shown))


def _uneven(field: Field, labels: np.ndarray) -> np.ndarray:
    """A factor that makes each object, and what is just round it, brighter or dimmer."""
    logs = field.random.normal(-0.1, field.between(0.15, 0.55), labels.max() + 1)[labels] * (labels > 0)
    return np.exp(blur(logs, 2) / (blur(labels > 0, 2) + 0.02))


def _remixed(field: Field, image: np.ndarray) -> np.ndarray:
    """Stains of cells, with that of the DNA last: in other colours and strengths, or as one grey image."""
    image = image * np.exp(field.random.normal(0, 0.3, (3, 1, 1)))
    # Where there are three, as in tissue, no one stain shows all the cells.
    if np.ptp(image[0]) < 1e-3 and field.chance(0.65):
        return _normalised(image[1:2] + field.chance(0.2) * field.random.random() * image[2:])
    return image[field.random.permutation(3)]


def _relit(field: Field, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A grey image of cells as it is, or with other halos, in relief, glowing or inverted."""
    level = np.median(image[:, ::3, ::3])
    if field.chance(0.3):
        image = level + (image - level) * _uneven(field, labels)
    if field.chance(0.25):  # The bright halos and the dark bodies differ from one phase ring to another.
        image = level + (image - level) * np.where(image > level, field.between(0.5, 2), field.between(0.6, 1.6))
    if field.chance(0.2):
        image = image + field.random.uniform(-0.7, 0.5) * (blur(image[0], field.between(2, 8)) - level)
    if np.mean(labels > 0) < 0.8 and field.chance(0.03):
        down, across = np.gradient(blur(image[0], field.between(0.6, 1.5)))
        angle = field.random.uniform(0, 7)
        return _normalised((down * np.sin(angle) + across * np.cos(angle))[None])
    if field.chance(0.08):
        glow = blur(np.exp(field.random.normal(0, 0.5, labels.max() + 1))[labels] * (labels > 0), field.between(0.7, 2))
        return _normalised(glow * (0.15 + np.abs(image - level)) + field.between(0.05, 0.3) * image)
    return 1 - image if field.chance(0.12) else image


def _recoloured(field: Field, image: np.ndarray) -> np.ndarray:
    random = field.random
    if (
        len(image) == 1 and field.chance(0.14) and np.median(image) < min(0.25, image.mean() - 0.01)
    ):  # One stain, saved in its colour.
        colour = np.eye(3)[random.integers(3)] + field.chance(0.5) * random.random(3) ** 2
        return image * colour.clip(0, 1)[:, None, None]
    if len(image) == 1 and field.chance(0.05):  # In white light, halos and shadows have colours of their own.
        tints = random.normal(0, 0.06, (3, 1, 1)) * np.sin(field.between(4, 10) * image + random.uniform(0, 7))
        return image + tints + random.normal(0, 0.7, (3, 1, 1)) * (blur(image[0], field.between(1, 4)) - image)
    if len(image) == 1 and field.chance(0.08):  # A colour camera's cast takes up most of the range.
        contrast = field.between(0.4, 0.9)
        return contrast * image * random.uniform(0.7, 1, (3, 1, 1)) + random.uniform(0, 1 - contrast, (3, 1, 1))
    return image
