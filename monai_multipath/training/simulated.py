"""Drawn plates, as training crops and as validation images."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose

from ..core.settings import Settings
from ..data.images import read_image
from ..data.intensity import against_agar
from ..data.masks import numbered
from ..data.picture import Picture
from ..inference.grid import DISH_MARGIN
from ..inference.preprocessing import preprocess
from ..objects.depth import WEIGHT_RANGE
from ..objects.truth import Truth, load_truth
from ..simulation import cut_out_colonies, simulate_plate
from ..transforms.crops import PLANES, training_transform
from ..transforms.files import Item
from ..transforms.preprocessing import MakeTargetsd, make_targets

SIMULATED_NAME = "simulated {}"
EVERYDAY_SHARE = 0.25  # With fewer, chains of dark colonies pass for print.
MOST_CUT_OUT_PLATES = 20
# Where whole plates must be drawn, this many serve at a time, for this many crops.
PLATES_AT_ONCE, CROPS_FROM_THEM = 8, 1024


def simulated_item(settings: Settings, seed: int, number: int) -> Item:
    """Draw a whole plate to validate on. Every second one has no clutter."""
    random = np.random.default_rng([seed, number, 1])
    plate = simulate_plate(random, settings.dish_pixels or 0, clean=number % 2 == 0, stark=number % 4 == 0)
    labels = numbered(plate.labels)
    image, truth = Picture(plate.pixels, rgb=True), Truth(int(labels.max()), labels)
    return {"name": SIMULATED_NAME.format(number), "image": image, "truth": truth}


class SimulatedPlates:
    """Draw training crops of plates, prepared and augmented as the real ones are.

    Args:
        share: of a run's crops.
        settings: the model's.
        transform: the random transforms of the real crops.
        data: the real plates' datalist. Their colonies are cut out and used beside drawn ones.
        seed: the run's.
    """

    def __init__(
        self, share: float, settings: Settings, transform: Compose, data: Sequence[Item] = (), seed: int = 0
    ) -> None:
        self.share, self.settings, self.transform = share, settings, training_transform(transform)
        self.cases, self.seed = [item["case"] for item in data][:MOST_CUT_OUT_PLATES], seed
        self._plates: dict[int, Item] = {}

    def crop(self, random: np.random.Generator, draw: int) -> Any:
        """Draw crop number ``draw``."""
        settings = self.settings
        # Only the difference from the agar can be worked out from a window; all else depends on the whole photo.
        transformed = settings.transforms_before or settings.transforms_after or settings.resize
        if settings.normalisation.method == "plate" and not transformed:
            return self.transform(self._window(random))
        number = draw // CROPS_FROM_THEM * PLATES_AT_ONCE + int(random.integers(PLATES_AT_ONCE))
        if number not in self._plates:
            self._plates = {n: plate for n, plate in self._plates.items() if abs(n - number) < PLATES_AT_ONCE}
            self._plates[number] = self._whole_plate(number)
        return self.transform(dict(self._plates[number]))

    @cached_property
    def _cut_outs(self) -> list[np.ndarray]:
        cut_outs = []
        for case in self.cases:
            picture = read_image(case.image)
            if picture.rgb and picture.pixels.dtype == np.uint8:
                labels = load_truth(case, picture, self.settings.labels, self.settings.class_values).labels
                cut_outs += [] if labels is None else cut_out_colonies(picture.pixels, numbered(labels))
        return cut_outs

    def _window(self, random: np.random.Generator) -> Item:
        settings, everyday = self.settings, random.random() < EVERYDAY_SHARE
        dish_pixels = round((settings.dish_pixels or 0) * settings.scale * random.uniform(0.9, 1.08))
        plate = simulate_plate(random, dish_pixels, settings.crop[0], self._cut_outs, clean=everyday, stark=everyday)
        photo, median = plate.pixels / np.float32(255), plate.median
        monochrome = random.random() < 0.06 and np.ptp(photo.mean(axis=0)) > 0.25
        if monochrome or settings.channels == 1:
            photo = np.broadcast_to(photo.mean(axis=0), (settings.channels, *photo.shape[1:]))
            median = np.full(settings.channels, median.mean())
        image = against_agar(photo, median)
        if random.random() < 0.9:  # The rest are photos in which no dish was found.
            image *= plate.radius < DISH_MARGIN * random.uniform(0.96, 1.08)
        diameter = settings.object_diameter if settings.counting == "separate" else None
        targets = make_targets(plate.labels, plate.labels > 0, settings.classes, diameter, np.ones(2))
        if diameter:
            weight, peaks = targets["weight"][0].numpy(), targets["depth"][0].numpy() == 1
            weight[plate.decoys] = WEIGHT_RANGE[1]  # As much as a pinpoint colony, or every dot would pass for one.
            # Where a colony's middle lies beyond the window, its depth cannot be told from the part that is drawn.
            peaks[1:-1, 1:-1] = False
            weight[np.isin(plate.labels, plate.labels[peaks])] = 0
        return targets | {"image": torch.from_numpy(image), "is_crop": True}

    def _whole_plate(self, number: int) -> Item:
        settings, random = self.settings, np.random.default_rng([self.seed, number, 3])
        everyday = random.random() < EVERYDAY_SHARE
        plate = simulate_plate(random, settings.dish_pixels or 0, None, self._cut_outs, everyday, everyday)
        prepared = preprocess(Picture(plate.pixels, rgb=True), settings.model_copy(update={"blend_channels": True}))
        targets = MakeTargetsd(settings.classes, settings.counting == "separate", settings.object_diameter)
        item = targets({"prepared": prepared, "truth": Truth(int(plate.labels.max()), plate.labels)})
        item["image"] = torch.from_numpy(prepared.image.astype(np.float32))
        return {key: item[key] for key in (*PLANES, "spots") if key in item}
