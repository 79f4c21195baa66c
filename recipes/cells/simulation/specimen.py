"""What drawn cells are made of: maps of thickness, membrane and chromatin, which any microscope can show."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from monai_multipath.objects.geometry import moments, rims
from monai_multipath.utils.synthetic import Field, soft_step

from .layouts import Layout, numbered

Look = Literal["chromatin", "cytoplasm", "phase contrast"]
Donor = Callable[[Look], tuple[np.ndarray, np.ndarray] | None]
"""Gives a plane of a real image with a look, and its labels, if it has one."""


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth a plane. A wide blur is done on a smaller copy, which is several times as fast."""
    if sigma < 3:
        return ndimage.gaussian_filter(plane, sigma, output=np.float32, truncate=3)
    step = max(1, min(int(sigma / 1.5), min(plane.shape) // 4))
    small = np.asarray(Image.fromarray(plane.astype(np.float32)).reduce(step))
    smooth = Image.fromarray(ndimage.gaussian_filter(small, sigma / step, truncate=3))
    return np.array(
        smooth.resize(plane.shape[::-1], Image.Resampling.BICUBIC, (0, 0, *np.divide(plane.shape[::-1], step)))
    )


class Specimen:
    """A layout's cells with their insides. Each map is about 1 where it is strong.

    ``donor`` gives real images, whose textures may fill the cells or the nuclei.
    """

    def __init__(self, field: Field, layout: Layout, donor: Donor | None = None) -> None:
        self.field, self.layout, self.radius, self.donor = field, layout, layout.radius, donor
        self.inside = layout.cells > 0
        self.is_smooth = layout.habit == "rod" or (layout.habit == "round" and field.chance(0.5))

    def each(self, spread: float) -> np.ndarray:
        """Give each cell a factor of its own, and the background 0."""
        factors = np.exp(self.field.random.normal(0, spread, self.layout.cells.max() + 1)).astype(np.float32)
        return factors[self.layout.cells] * self.inside

    def some(self, share: float) -> np.ndarray:
        """Choose a share of the cells."""
        return (self.field.random.random(self.layout.cells.max() + 1) < share)[self.layout.cells] & self.inside

    def fine(self, low: float, high: float) -> np.ndarray:
        """Draw noise whose features are between two shares of the cells' radius wide."""
        return self.field.clouds(max(1.3, self.radius * self.field.between(low, high)))

    def texture(self, strength: float) -> np.ndarray:
        """Draw a factor about 1, mottled at two scales."""
        return np.exp(np.float32(strength) * (self.fine(0.06, 0.25) + 0.7 * self.fine(0.25, 0.9)))

    def spots(self, low: float, high: float, rarity: float) -> np.ndarray:
        """Draw round spots, which are the fewer the higher ``rarity`` is."""
        return soft_step(self.fine(low, high) - rarity, 0.25)

    def real_texture(self, look: Look, share: float) -> np.ndarray | None:
        """In a share of the specimens, fill the nuclei or the cells from real ones. Each has a mean of 1."""
        labels = self.layout.nuclei if look == "chromatin" else self.layout.cells
        real = self.donor(look) if self.donor and labels.any() and self.field.chance(share) else None
        return _transplanted(self.field, labels, *real) if real else None

    def fibres(self) -> np.ndarray:
        """Draw wavy streaks of about unit spread."""
        field = self.field
        turned = (field.rows + 1j * field.columns) * np.complex64(np.exp(1j * field.random.uniform(0, 7)))
        waves = field.between(0.2, 1.5) * self.radius * field.clouds(self.radius * field.between(3, 8))
        return self._streaks(turned.real + waves, turned.imag)

    def filaments(self) -> np.ndarray:
        """Draw streaks that follow each cell: along it, out from its middle, or round it."""
        field, cells = self.field, self.layout.cells
        ids, places = cells.ravel(), field.rows + 1j * field.columns

        def mean(values: np.ndarray) -> np.ndarray:
            sums = np.bincount(ids, values.real.ravel()) + 1j * np.bincount(ids, values.imag.ravel())
            return (sums / np.bincount(ids).clip(1)).astype(np.complex64)

        offsets = places - mean(places)[cells]
        offsets *= np.exp(-0.5j * np.angle(mean(offsets**2)))[cells]
        across, along = offsets.imag, offsets.real
        if field.chance(0.55):
            across, along = np.angle(offsets) * 0.7 * self.radius, np.abs(offsets)
        elif field.chance(0.25):
            across, along = self.depth * self.radius, np.angle(offsets) * self.radius / 2
        return self._streaks(across + 17 * cells + 0.06 * self.radius * self.fine(0.4, 1), along + 29 * cells)

    def _streaks(self, across: np.ndarray, along: np.ndarray) -> np.ndarray:
        field = self.field
        streaks = field.clouds(max(1.3, self.radius * field.between(0.07, 0.35)), field.between(4, 15))
        # Mirrored at the edges, so that the pattern has no seams.
        rows, columns = (np.abs(each.astype(int) % (2 * field.side - 2) - field.side + 1) for each in (across, along))
        return streaks[rows, columns]

    @cached_property
    def dividing(self) -> np.ndarray:
        """The cells that have rounded up."""
        return np.isin(self.layout.cells, self.layout.dividing)

    @cached_property
    def contacts(self) -> np.ndarray:
        """Pixels that are not beside the background."""
        return self.inside & ~rims(self.inside)

    @cached_property
    def depth(self) -> np.ndarray:
        """From 0 on a cell's outline to 1 in its middle."""
        return _depth(self.layout.cells)

    @cached_property
    def nucleus(self) -> np.ndarray:
        """1 inside the nuclei."""
        return blur(self.layout.nuclei > 0, 0.6)

    @cached_property
    def body(self) -> np.ndarray:
        """The cells' thickness. Spread cells are thin at the edge and thick round the nucleus; others are domes."""
        field, depth = self.field, self.depth
        if self.layout.habit in ("rod", "round"):
            # People outline where the contrast has fallen to half, so the outline itself must not be too faint.
            floor, profile = field.random.uniform(0.25, 0.9), np.sqrt(depth * (2 - depth))
        else:
            floor = field.between(0.05, 0.9)
            near = blur(self.nucleus, self.radius * field.between(0.15, 0.5)) * field.random.uniform(0, 1.5)
            profile = depth ** field.between(0.4, 1.6) * field.random.uniform(0.3, 1) + near
            if field.chance(0.35):  # A thick middle in a thin lamella, which is wider in some cells than in others.
                middle = blur(depth + 0.6 * self.nucleus, self.radius / 10) + 0.08 * self.fine(0.3, 1)
                start = field.random.uniform(0.25, 0.65) * self.each(0.45)
                profile = (0.25 * profile + soft_step(middle - start, field.between(0.08, 0.35))) * self.inside
        body = (floor + (1 - floor) * profile) * self.each(field.between(0.04, 0.2 if self.is_smooth else 0.4))
        return np.where(self.dividing, field.random.uniform(1.3, 3) * np.sqrt(depth * (2 - depth)), body)

    @cached_property
    def membrane(self) -> np.ndarray:
        """The cells' outlines, of uneven strength, and in some specimens only where two cells meet."""
        field, cells = self.field, self.layout.cells
        lines = rims(cells).astype(np.float32)
        if field.chance(0.4):
            lines *= np.where(self.contacts, 1, np.float32(field.random.uniform(0.2, 0.8)))
        width = max(0.4, self.radius * field.between(0.03, 0.13))
        lines *= ndimage.maximum_filter(self.each(field.between(0.05, 0.8)), 3)
        if field.chance(0.25):  # Beaded, or with gaps.
            lines *= 0.2 + 1.2 * self.spots(0.15, 0.8, field.random.uniform(-0.8, 0.3))
        return blur(lines, width) * max(1, 1.2 * width) * self.texture(field.between(0.05, 0.4))

    @cached_property
    def cytoplasm(self) -> np.ndarray:
        """The body with its organelles: mottled, granular, fibrous or full of vacuoles."""
        field, body = self.field, self.body
        body = body * self.texture(field.between(0.01, 0.07) if self.is_smooth else field.between(0.04, 0.28))
        if not self.is_smooth and field.chance(0.55):
            granules = self.spots(0.07, 0.25, field.random.uniform(0.6, 1.8)) * (1 - self.nucleus)
            granules *= self.depth ** field.random.uniform(0, 1) * self.each(0.3).clip(max=1.4)
            body = body * (1 + field.random.uniform(-0.7, 2.2) * granules)
        if not self.is_smooth and field.chance(0.2):  # A network, as of mitochondria.
            tubes = np.exp(-8 * self.fine(0.15, 0.4) ** 2) * (1 - self.nucleus) * np.sqrt(self.depth)
            body = body * (0.8 + field.between(0.3, 2) * tubes)
        if self.layout.habit in ("spread", "sheet") and field.chance(0.4):
            body = body * np.exp(field.between(0.08, 0.4) * self.filaments())
        if field.chance(0.3 if self.layout.habit in ("round", "rod") else 0.12):
            body = body * (1 - field.random.uniform(0.2, 0.7) * self.spots(0.3, 0.7, 0.8) * (self.depth > 0.3))
        return body

    @cached_property
    def nucleoli(self) -> np.ndarray:
        """A few spots in each nucleus."""
        return self.spots(0.1, 0.28, self.field.random.uniform(0.8, 1.6)) * (blur(self.nucleus, self.radius / 10) > 0.8)

    def chromocentres(self) -> np.ndarray:
        """Draw a factor that puts bright spots into dimmer nuclei, as in mouse cells."""
        field, random, nuclei = self.field, self.field.random, self.layout.nuclei
        radius = np.sqrt(np.count_nonzero(nuclei) / max(1, len(np.unique(nuclei)) - 1) / np.pi) + 1
        count, spots = field.between(2, 30), np.zeros(nuclei.shape, np.float32)
        sigma = radius * field.between(0.2, 0.4) / np.sqrt(count)
        for size in (0.7, 1.25):
            seeds = (random.random(nuclei.shape) < count / (2 * np.pi * radius**2)) & (nuclei > 0)
            width = max(0.55, size * sigma)
            spots += np.tanh(2.5 * blur(seeds * random.uniform(0.3, 1, nuclei.shape), width) * 2 * np.pi * width**2)
        if field.chance(0.5):  # More heterochromatin lines the envelope.
            lining = blur(rims(nuclei) & (nuclei > 0), max(0.6, radius / 14)) * self.spots(0.1, 0.4, 0)
            spots += field.between(0.3, 1.5) * lining
        contrast = field.between(0.6, 5) * self.each(field.between(0.1, 0.6))
        return (1 + contrast * spots.clip(max=1.2) * self.nucleus) / (1 + 0.25 * contrast)

    @cached_property
    def chromatin(self) -> np.ndarray:
        """A stain of the DNA: even, speckled, with dark nucleoli, or hollow with a dense rim."""
        field, random, depth = self.field, self.field.random, _depth(self.layout.nuclei)
        edge = random.uniform(0.25, 1)
        stain = (edge + (1 - edge) * np.sqrt(depth * (2 - depth))) * self.texture(field.between(0.03, 0.35))
        if (real := self.real_texture("chromatin", 0.4)) is not None:
            stain = real
        else:
            if field.chance(0.35):
                hollow = soft_step(depth - random.uniform(0.15, 0.4), 0.15) * self.some(random.uniform(0.3, 1.3))
                stain *= 1 - random.uniform(0.3, 0.8) * hollow
            if field.chance(0.65):
                stain *= 1 + random.uniform(-0.7, 1.2) * self.nucleoli
        if field.chance(0.38):
            stain *= self.chromocentres()
        if self.layout.dividing:
            stain = np.where(self.dividing, random.uniform(1.2, 2.2) * self.texture(field.between(0.1, 0.5)), stain)
        stain *= (depth > 0) * self.each(field.between(0.08, 0.55))
        if field.chance(0.35):  # Some lie out of the focal plane.
            away = self.some(random.uniform(0.15, 0.6))
            stain = stain * ~away + 0.8 * blur(stain * away, self.radius * field.between(0.05, 0.16))
        return stain

    @cached_property
    def processes(self) -> np.ndarray:
        """Filopodia and neurites, which are too thin for anyone to outline."""
        field, random = self.field, self.field.random
        if self.layout.habit != "spread" or field.chance(0.6) or not (edge := self.inside & ~self.contacts).any():
            return np.zeros(self.inside.shape, np.float32)
        smooth, length = blur(self.inside, max(3, self.radius / 3)), field.between(0.3, 3)
        starts = random.choice(np.flatnonzero(edge), min(200, 1 + int(edge.sum() / self.radius / length / 3)))
        down, across = (slope.ravel()[starts] for slope in np.gradient(smooth))
        headings = np.arctan2(-down, -across)[:, None] + random.normal(0, 0.25, (len(starts), 6)).cumsum(1)
        steps = np.exp(1j * headings) * np.r_[0, np.ones(5)] * random.uniform(0.3, 1, (len(starts), 1))
        paths = (field.columns + 1j * field.rows).ravel()[starts, None] + steps.cumsum(1) * length * self.radius / 5

        def draw(pen: ImageDraw.ImageDraw) -> None:
            for path in 2 * paths + 1 + 1j:
                pen.line(path.view(float).tolist(), int(random.integers(90, 256)), max(1, round(self.radius / 7)))

        return field.sketch(draw, 0.5) * ~self.inside * field.between(0.25, 0.9)

    @cached_property
    def debris(self) -> np.ndarray:
        """Specks, flakes and threads, which are smaller or more ragged than cells."""
        field, random = self.field, self.field.random
        largest = min(self.radius * 0.25, 5) if self.inside.any() else field.between(1.5, 12)

        def draw(pen: ImageDraw.ImageDraw) -> None:
            for _ in range(int(field.between(1, 40))):
                size = largest * field.between(0.25, 1) * np.array([field.between(1, 3), 1])
                corners = (
                    random.normal(0, 1.2, (random.integers(4, 9), 2)) * size @ [1, 1j] * np.exp(7j * random.random())
                )
                points = np.stack([corners.real, corners.imag], 1) + 2 * field.somewhere()
                pen.polygon(points.ravel().tolist(), int(random.integers(60, 256)), int(random.integers(60, 256)))
            if field.chance(0.15):
                heading = random.uniform(0, 7) + random.normal(0, field.between(0.01, 0.4), 30).cumsum()
                path = np.stack([np.sin(heading), np.cos(heading)], 1).cumsum(0) * field.between(3, 20)
                pen.line((path - path[15] + 2 * field.somewhere()).ravel().tolist(), 200, int(random.integers(1, 5)))

        if field.chance(0.45):
            return np.zeros(self.inside.shape, np.float32)
        return field.sketch(draw, field.between(0.4, 1.5)) * field.between(0.2, 1.6) * self.texture(0.25)


def _transplanted(field: Field, objects: np.ndarray, pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fill each object from a real one, turned at random and stretched to fit. Its mean brightness becomes 1."""
    objects = numbered(objects)
    (_, centres, spreads), (sizes, real_centres, real_spreads) = moments(objects), moments(labels)
    # Large and oval ones fit best, if the window shows them whole.
    fit = (sizes / np.sqrt(np.linalg.det(real_spreads)) / (4 * np.pi)) ** 12 * sizes.clip(
        max=1.5 * np.median(sizes)
    ) ** 2
    edge = np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    fit[edge[edge > 0] - 1] *= 0.01
    chosen = field.random.choice(len(fit), len(centres), p=fit / fit.sum())
    turns = np.linalg.qr(field.random.normal(size=(len(centres), 2, 2))).Q
    warps = 0.88 * np.linalg.cholesky(real_spreads[chosen]) @ turns @ np.linalg.inv(np.linalg.cholesky(spreads))
    ids = objects[objects > 0] - 1
    places = real_centres[chosen][ids] + np.einsum("nij,nj->ni", warps[ids], np.argwhere(objects) - centres[ids])
    values = ndimage.map_coordinates(pixels, places.T, order=1, mode="nearest").clip(0.01)
    texture = np.zeros(objects.shape, np.float32)
    texture[objects > 0] = values / (np.bincount(ids, values) / np.bincount(ids))[ids]
    return texture


def _depth(labels: np.ndarray) -> np.ndarray:
    inside = labels > 0
    distance = ndimage.distance_transform_edt(inside & ~rims(labels)) + inside / 2
    peaks = np.full(labels.max() + 1, 0.5)
    np.maximum.at(peaks, labels.ravel(), distance.ravel())
    return (distance / peaks[labels]).astype(np.float32)
