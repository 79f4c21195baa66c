"""Synthetic plates, as training crops and as validation images."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from PIL import Image

from ...core.settings import Settings
from ...datasets.cases import Case
from ...datasets.truth import Truth, load_truth
from ...inference.pipeline import preprocess
from ...io.annotations.masks import numbered
from ...io.images.files import read_image
from ...io.images.picture import Picture
from ...training.pool import ItemPool
from ...transforms.crops import PLANES, training_transform
from ...transforms.files import Item
from ...transforms.preprocessing import MakeTargetsd, doubt_large_boxes, make_targets
from .detection.dish import DISH_MARGIN
from .simulation import cut_out_colonies, simulate_plate
from .simulation.plate import RealPlate, SimulatedPlate, simulate_on_photo
from .steps import against_agar

EVERYDAY_SHARE = 0.2  # With fewer, chains of dark colonies pass for print.
ON_PHOTO_SHARE = 0.25
MOST_REAL_PLATES = 40
DECOY_WEIGHT = 2  # With less, every dot passes for a colony. With more, small dark colonies pass for ink.
# Drawing a window takes longer than learning from it, so each serves several draws, among this many others.
WINDOWS_AT_ONCE, DRAWS_A_WINDOW = 96, 4
# Where whole plates must be simulated, this many serve at a time, for this many crops.
PLATES_AT_ONCE, CROPS_FROM_THEM = 8, 1024


def simulated_item(settings: Settings, seed: int, number: int) -> Item:
    """Simulate a whole plate to validate on. Every second one has no clutter.

    Args:
        settings: the model's settings.
        seed: the run's seed.
        number: the plate's number, from 0.

    Returns:
        An item with its ``image`` and ``truth``.
    """
    random = np.random.default_rng([seed, number, 1])
    plate = simulate_plate(random, settings.dish_pixels or 0, clean=number % 2 == 0, stark=number % 4 == 0)
    labels = numbered(plate.labels)
    image, truth = Picture(plate.pixels, rgb=True), Truth(int(labels.max()), labels)
    return {"image": image, "truth": truth}


class SimulatedPlates:
    """Simulates training crops of plates, prepared and augmented as the real ones are.

    Their colonies have no class, so they teach a model of several classes only where colonies are.

    Args:
        share: of a run's crops.
        settings: the model's.
        transform: the random transforms of the real crops.
        data: the real plates' datalist. They serve as backgrounds, and their colonies are cut out and used beside
            synthetic ones.
        seed: the run's.
    """

    def __init__(
        self, share: float, settings: Settings, transform: Compose, data: Sequence[Item] = (), seed: int = 0
    ) -> None:
        self.share, self.settings, self.transform = share, settings, training_transform(transform)
        self.cases, self._pool = [item["case"] for item in data][:MOST_REAL_PLATES], ItemPool(seed)

    def crop(self, random: np.random.Generator, draw: int) -> Any:
        """Make one crop.

        Args:
            random: the generator to draw from.
            draw: the draw's number. Neighbouring draws share a pool of synthetic images.

        Returns:
            What the transform makes of it.
        """
        settings = self.settings
        # Only the difference from the agar can be worked out from a window; all else depends on the whole photo.
        transformed = settings.transforms_before or settings.transforms_after or settings.resize
        if settings.normalisation.method == "plate" and not transformed:
            return self.transform(self._pool.draw(random, draw // DRAWS_A_WINDOW, WINDOWS_AT_ONCE, self._window))
        first = draw // CROPS_FROM_THEM * PLATES_AT_ONCE
        return self.transform(self._pool.draw(random, first, PLATES_AT_ONCE, self._whole_plate))

    @cached_property
    def _real(self) -> list[RealPlate]:
        return [plate for case in self.cases if (plate := read_real_plate(case, self.settings))]

    def _window(self, random: np.random.Generator) -> Item:
        return synthetic_window(random, self.settings, self._real)

    def _whole_plate(self, random: np.random.Generator) -> Item:
        settings, everyday = self.settings, random.random() < EVERYDAY_SHARE
        plate = simulate_plate(random, settings.dish_pixels or 0, None, _cut_outs(self._real), everyday, everyday)
        prepared = preprocess(Picture(plate.pixels, rgb=True), settings.model_copy(update={"blend_channels": True}))
        targets = MakeTargetsd(settings.classes, settings.counting == "separate", settings.object_diameter)
        item = targets({"prepared": prepared, "truth": Truth(int(plate.labels.max()), plate.labels)})
        item["image"] = torch.from_numpy(prepared.image.astype(np.float32))
        return {key: item[key] for key in (*PLANES, "spots") if key in item}


def read_real_plate(case: Case, settings: Settings) -> RealPlate | None:
    """Bring a labelled photo to the working grid, for the simulator to paint on.

    Args:
        case: the photo with its labels.
        settings: the model's.

    Returns:
        The plate, or ``None`` unless it has outlines, boxes or dots, and is an 8-bit grey or colour photo.
    """
    picture = read_image(case.image)
    truth = load_truth(case, picture, settings.labels, settings.class_values)
    if truth.labels is None or picture.pixels.dtype != np.uint8 or not (picture.rgb or len(picture.pixels) == 1):
        return None
    prepared = preprocess(picture, settings)
    grid, dish = prepared.grid, prepared.boundary
    photo = np.broadcast_to(np.stack([grid.to_working(plane) for plane in picture.pixels], -1), (*grid.shape, 3))
    radius = dish.radius_at(*grid.image_positions()) if dish else np.zeros(grid.shape)
    agar = np.median(photo[::4, ::4][radius[::4, ::4] <= max(0.8, radius[::4, ::4].min())], axis=0) / 255
    labels = truth.labels if truth.boxes is None else doubt_large_boxes(truth.labels, truth.boxes)
    planes = photo.round().astype(np.uint8), labels[grid.window][grid.nearest_pixels(1)], radius.astype(np.float32)
    cut_outs = cut_out_colonies(picture.pixels, numbered(truth.labels.clip(0))) if picture.rgb else []
    return RealPlate(Image.fromarray(planes[0]), Image.fromarray(planes[1]), Image.fromarray(planes[2]), agar, cut_outs)


def synthetic_window(random: np.random.Generator, settings: Settings, real: Sequence[RealPlate]) -> Item:
    """Simulate a crop of any kind of plate, or paint on a real one.

    Args:
        random: the source of every choice.
        settings: the model's, which give the crop's side and scale.
        real: backgrounds, and colonies to paste.

    Returns:
        What :func:`window_item` makes of it.
    """
    everyday, side, cut_outs = random.random() < EVERYDAY_SHARE, settings.crop[0], _cut_outs(real)
    dish_pixels = round((settings.dish_pixels or 0) * settings.scale * random.uniform(0.9, 1.08))
    if real and random.random() < ON_PHOTO_SHARE:
        plate = simulate_on_photo(random, real[int(random.integers(len(real)))], dish_pixels, side, cut_outs)
    else:
        plate = simulate_plate(random, dish_pixels, side, cut_outs, clean=everyday, stark=everyday)
    return window_item(random, settings, plate)


def window_item(random: np.random.Generator, settings: Settings, plate: SimulatedPlate) -> Item:
    """Prepare a window onto a plate for training.

    Args:
        random: chooses whether it is grey, and how much of the bench is blanked.
        settings: the model's.
        plate: the window, on the working grid.

    Returns:
        The network's input as ``image``, with the targets.
    """
    photo, median = plate.pixels / np.float32(255), plate.median
    monochrome = random.random() < 0.06 and np.ptp(photo.mean(axis=0)) > 0.25
    if monochrome or settings.channels == 1:
        photo = np.broadcast_to(photo.mean(axis=0), (settings.channels, *photo.shape[1:]))
        median = np.full(settings.channels, median.mean())
    image = against_agar(photo, median)
    if random.random() < 0.9:  # The rest are photos in which no dish was found.
        image *= plate.radius < DISH_MARGIN * random.uniform(0.96, 1.08)
    diameter = settings.object_diameter if settings.counting == "separate" else None
    targets = make_targets(plate.labels, None, settings.classes, diameter, np.ones(2))
    if diameter:
        weight, peaks = targets["weight"][0].numpy(), targets["depth"][0].numpy() == 1
        weight[plate.decoys] = DECOY_WEIGHT
        # Where a colony's middle lies beyond the window, its depth cannot be told from the part in view.
        peaks[1:-1, 1:-1] = False
        weight[np.isin(plate.labels, plate.labels[peaks])] = 0
    return targets | {"image": torch.from_numpy(image), "is_crop": True}


def _cut_outs(real: Sequence[RealPlate]) -> list[np.ndarray]:
    return [cut_out for plate in real for cut_out in plate.cut_outs]
