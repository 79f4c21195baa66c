"""Labelled crops for the cell and nucleus models: real and synthetic, and in many looks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import measure

from monai_multipath.io.annotations.masks import numbered
from monai_multipath.preprocessing.intensity import VALUE_RANGE, offset_and_unit
from monai_multipath.utils.synthetic import Field, soft_step

from .simulation import microscopes
from .simulation.artefacts import counting_grid, spoil
from .simulation.fields import Target, choose, simulate_field
from .simulation.layouts import Layout
from .simulation.specimen import Specimen, blur
from .sources import DONORS, NORMALISATION, SHARES, STAINED_IN_COLOUR, RealImage

TARGET_SHARES: list[tuple[Target, float]] = [("cells", 0.6), ("nuclei", 0.4)]
BLANK_SHARE = 0.08
SYNTHETIC_SHARE = {"cells": 0.6, "nuclei": 0.36}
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
        target = target or choose(field, TARGET_SHARES)
        make = self._synthetic if field.chance(SYNTHETIC_SHARE[target]) else self._real
        image, labels = _blank(field) if field.chance(BLANK_SHARE) else make(field, diameter, target)
        image, hidden = spoil(field, _recoloured(field, image), diameter)
        image = np.broadcast_to(image.clip(*VALUE_RANGE), (3, field.side, field.side)).astype(np.float32)
        return Crop(image, {kind: numbered(ids * ~hidden) for kind, ids in labels.items()})

    def _any(self, field: Field, shares: Mapping[str, float]) -> tuple[str, RealImage]:
        kind = choose(field, [(kind, share) for kind, share in shares.items() if kind in self.images])
        return kind, self.images[kind][field.random.integers(len(self.images[kind]))]

    def _synthetic(self, field: Field, diameter: float, target: Target) -> Crop:
        outlines = donor = None
        if target == "cells" and field.chance(0.15):
            outlines = _cut(field, self._any(field, {"usiigaci": 3, "endothelium": 1})[1], diameter)[1]
        if field.chance(0.4):
            real = self._any(field, dict.fromkeys(DONORS, 1))[1]
            pixels, labels = _cut(Field(field.random, 96), real, diameter)
            donor = ((pixels[0] - real.levels[0]) / real.levels[1], labels) if labels.any() else None
        pixels, labels_of = simulate_field(field, target, diameter, outlines, donor)
        is_fluorescent = np.median(pixels) < pixels.mean()
        if list(labels_of) == ["nuclei"] and len(pixels) == 1 and field.chance(0.45):
            pixels, labels_of["nuclei"] = _overlaid(field, _normalised(pixels), labels_of["nuclei"], diameter)
        # A stack's channels are scaled one by one, and a photo's together.
        parts = pixels[:, None] if is_fluorescent and field.chance(0.4) else [pixels]
        return Crop(np.concatenate(list(map(_normalised, parts))), labels_of)

    def _real(self, field: Field, diameter: float, target: Target) -> Crop:
        kind, real = self._any(field, SHARES[target])
        pixels, labels = _cut(field, real, diameter)
        if kind in STAINED_IN_COLOUR and len(pixels) == 3:
            return Crop(_normalised(_restained(field, pixels / 255, labels, kind)), {target: labels})
        image = (pixels - real.levels[0]) / real.levels[1]
        if target == "nuclei" and kind != "cytology" and labels.any():
            image, labels = _in_tissue(field, image[:1], labels, diameter)
        elif len(image) == 3:
            image = image[field.random.permutation(3)]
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
    if field.chance(0.3):
        pitch, off_centre = (
            field.between(12, 70),
            np.hypot(*(np.stack([field.rows, field.columns]).T - field.somewhere()).T),
        )
        grid = counting_grid(field, pitch, pitch * field.between(0.015, 0.05))
        image = random.uniform(0.5, 0.8) + image / 5 + field.between(0.1, 0.45) * grid / (np.abs(grid).max() + 1e-3)
        image *= soft_step(field.side * field.between(0.45, 1.5) - off_centre, field.between(1, 30))
    nothing = np.zeros(image.shape, np.int32)
    return Crop(image[None], {"cells": nothing, "nuclei": nothing})


def _cut(field: Field, real: RealImage, diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """A window, turned and stretched at random, whose objects have ``diameter``. Too small an image is mirrored."""
    random, side = field.random, field.side
    size, zoom = (
        np.array(real.labels.shape[::-1]),
        diameter / real.diameter * np.exp(random.normal(0, 0.09) * np.r_[1, -1]),
    )
    angle = random.uniform(0, 2 * np.pi) if (size * zoom).min() > 1.1 * side and field.chance(0.8) else 0.0
    room = int(side * (abs(np.sin(angle)) + abs(np.cos(angle)))) + 2 * bool(angle)
    extent, centre = np.minimum(size, room / zoom), random.uniform(0, size)
    if len(real.spots) and field.chance(0.8):
        centre = real.spots[random.integers(len(real.spots))] + random.uniform(-0.3, 0.3, 2) * extent
    corner = (centre - extent / 2).clip(0, size - extent)
    box, shape = (*corner, *np.minimum(size, corner + extent)), np.rint(extent * zoom).clip(1, room).astype(int)
    missing, edge, planes = [(0, room - n) for n in shape[::-1]], (room - side) // 2, []
    for plane in real.planes:
        smooth = plane.mode == "F"
        plane = plane.resize(tuple(shape), Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST, box)
        plane = Image.fromarray(np.pad(plane, missing, "symmetric"))
        plane = plane.rotate(np.degrees(angle), Image.Resampling.BICUBIC if smooth else Image.Resampling.NEAREST)
        planes.append(np.asarray(plane)[edge : edge + side, edge : edge + side])
    return np.stack(planes[:-1]), numbered(measure.label(planes[-1]) if np.any(missing) else planes[-1])


def _normalised(pixels: np.ndarray) -> np.ndarray:
    offset, unit = offset_and_unit(np.ascontiguousarray(pixels, np.float32), NORMALISATION)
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


def _in_tissue(field: Field, image: np.ndarray, labels: np.ndarray, diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """Real stained nuclei as they are, or crowded, spotted, unevenly bright, hazy or set into a section."""
    if field.chance(0.3):
        image, labels = _overlaid(field, image, labels, diameter)
    specimen = Specimen(field, Layout(labels, labels, diameter / 2, "tissue"))
    ground = np.median(image[0][labels == 0]) if (labels == 0).any() else 0
    if field.chance(0.15):
        image = ground + (image - ground) * specimen.chromocentres()
    if field.chance(0.12):  # A few outshine the rest.
        image = ground + (image - ground) * (1 + field.between(1, 20) * blur(specimen.some(0.08), 0.8) ** 2)
    if field.chance(0.75):
        return image, labels
    dna = (image[0] - ground).clip(0)
    dna = dna / (np.median(dna[labels > 0]) + 1e-3)
    haze = dna + field.between(0.2, 1) * blur(dna.T[::-1] + dna[::-1], diameter * field.between(0.25, 0.6))
    shown = microscopes.section(specimen, dna) if field.chance(0.3) else haze[None]
    return _normalised(microscopes.record(specimen, shown)), labels


def _overlaid(field: Field, image: np.ndarray, labels: np.ndarray, diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """Add shining nuclei from turned copies of the image, which overlap the others in part, as in a thick section."""
    if not 0 < np.count_nonzero(labels) < labels.size:
        return image, labels
    light = image[0] - np.median(image[0][labels == 0])
    own, most = (
        labels * ~np.isin(labels, np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]),
        field.between(0.15, 0.45),
    )
    for turns in field.random.permutation(3)[: field.random.integers(1, 4)] + 1:
        added, glow = np.rot90(own, turns), np.rot90(light, turns)
        sizes = np.bincount(added.ravel())
        added = added * (np.bincount(added.ravel(), (labels > 0).ravel()) < most * sizes)[added]
        glow = blur(glow * blur(ndimage.maximum_filter(added > 0, 3), 0.7), diameter * field.between(0.01, 0.05))
        glow *= field.between(0.45, 1.2)
        under = (image[0] - np.median(image[0][labels == 0])).clip(0) if (labels == 0).any() else image[0]
        image = image + glow - field.random.uniform(0.2, 1) * np.minimum(glow, under)
        # Where two overlap, each keeps the part that is nearer to its own middle.
        wins = blur(added > 0, diameter / 6) > blur(labels > 0, diameter / 6)
        labels = np.where((added > 0) & ((labels == 0) | wins), added + labels.max(), labels)
    return image, numbered(labels)


def _relit(field: Field, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A grey image of cells as it is, or with other halos, in relief, glowing or inverted."""
    if field.chance(0.2):
        image = image + field.random.uniform(-0.7, 0.5) * (blur(image[0], field.between(2, 8)) - np.median(image))
    if field.chance(0.06):
        down, across = np.gradient(blur(image[0], field.between(0.6, 1.5)))
        angle = field.random.uniform(0, 7)
        return _normalised((down * np.sin(angle) + across * np.cos(angle))[None])
    if field.chance(0.08):
        glow = blur(np.exp(field.random.normal(0, 0.5, labels.max() + 1))[labels] * (labels > 0), field.between(0.7, 2))
        return _normalised(glow * (0.15 + np.abs(image - np.median(image))) + field.between(0.05, 0.3) * image)
    return 1 - image if field.chance(0.18) else image


def _recoloured(field: Field, image: np.ndarray) -> np.ndarray:
    random = field.random
    if len(image) == 1 and np.median(image) < 0.3 and field.chance(0.14):  # One stain, saved in its colour.
        colour = np.eye(3)[random.integers(3)] + field.chance(0.5) * random.random(3) ** 2
        return image * colour.clip(0, 1)[:, None, None]
    if len(image) == 1 and field.chance(0.08):  # A colour camera's cast takes up most of the range.
        contrast = field.between(0.3, 0.9)
        return contrast * image * random.uniform(0.7, 1, (3, 1, 1)) + random.uniform(0, 1 - contrast, (3, 1, 1))
    return image
