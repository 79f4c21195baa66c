"""Training crops, from data prepared on disk, so that its size is no limit."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Compose, Randomizable
from PIL import Image
from torch.utils.data import Dataset

from ..core.terminal import with_progress
from ..data.images import write_labels
from ..data.masks import numbered
from ..data.picture import Picture
from ..simulation import cut_out_colonies, simulate_plate
from ..transforms.files import Item
from ..transforms.simulated import simulated_crop
from .job import Job

SPOTS_PER_IMAGE = 2000
BYTES_IN_MEMORY = 64_000_000
PARTS = ("image", "label", "spots")


class CropDataset(Dataset[Item]):
    """Crop number ``n`` depends on the seed and ``n`` alone: not on workers, ranks or where a run was resumed.

    Args:
        job: the run.
        preparation: the transforms without chance, run once for each image.
        transform: the random transforms, run for each crop.
    """

    def __init__(self, job: Job, preparation: Compose, transform: Compose) -> None:
        self.preparation, self.transform = preparation, transform
        self.data, self.simulated_plates, self.folder = job.split.kept, job.simulated_validation, job.cache
        self.settings, self.seed, self.simulated_share = job.settings, job.options.seed, job.simulated_share
        self._random_state = _shared_random_state(transform)
        self._cut_outs: list[np.ndarray] | None = None
        self._in_memory: dict[tuple[int, str], np.ndarray] = {}

    def prepare(self) -> None:
        """Fill the folder, which every start empties, so nothing in it is ever stale."""
        self.folder.mkdir(parents=True)
        cut_outs, prepared_bytes = [], 0
        for index, case in enumerate(with_progress(self.data, "Preparing")):
            item = self.preparation({"name": case.name, "image": case.image, "case": case})
            spots = _spots(item["label"], self.settings.classes)
            for part, array in zip(PARTS, (item["image"].numpy(), item["label"], spots), strict=True):
                np.save(self._path(index, part), array)
                prepared_bytes += array.nbytes
                if prepared_bytes < BYTES_IN_MEMORY:
                    self._in_memory[index, part] = array
            picture = item["picture"]
            if self.simulated_share and picture.rgb and picture.pixels.dtype == np.uint8:
                cut_outs += cut_out_colonies(picture.pixels, numbered(item["truth"].labels))
        np.save(self.folder / "cut_outs.npy", np.array(cut_outs))
        for number, case in enumerate(self.simulated_plates):
            plate = simulate_plate(
                np.random.default_rng([self.seed, number, 1]),
                self.settings.dish_pixels or 0,
                clean=number % 2 == 0,
                stark=number % 4 == 0,
            )
            Image.fromarray(np.moveaxis(plate.pixels, 0, -1)).save(case.image[0], compress_level=1)
            write_labels(case.image[0].with_suffix(".tif"), plate.labels, Picture(plate.pixels))

    def _path(self, index: int, part: str) -> Path:
        return self.folder / f"{index}.{part}.npy"

    def _array(self, index: int, part: str) -> np.ndarray:
        held = self._in_memory.get((index, part))
        return np.load(self._path(index, part), mmap_mode="r") if held is None else held

    def __getitem__(self, draw: int) -> Item:
        random = np.random.default_rng([self.seed, draw])
        if random.random() < self.simulated_share:
            if self._cut_outs is None:
                self._cut_outs = list(np.load(self.folder / "cut_outs.npy"))
            return simulated_crop(random, self.settings, self._cut_outs)
        index = _shuffled(len(self.data), self.seed, draw // len(self.data))[draw % len(self.data)]
        item = {part: self._array(index, part) for part in PARTS}
        self._random_state.seed(int(random.integers(2**32)))
        return self.transform(item)


def _shared_random_state(transform: Compose) -> np.random.RandomState:
    """One generator for all steps. ``Compose.set_random_state`` makes a new one each, which costs as much as a crop."""
    state = np.random.RandomState()

    def share(step: Any) -> None:
        if isinstance(step, Compose):
            step.R = state
            for inner in step.transforms:
                share(inner)
        elif isinstance(step, Randomizable):
            step.set_random_state(state=state)

    share(transform)
    return state


def _spots(label: np.ndarray, classes: int) -> np.ndarray:
    """Places on objects to centre crops on. The loss's weights make small objects as likely as large ones."""
    odds = (label[: classes - 1].max(axis=0) > 0.5) * label[-1].astype(float) ** 2
    if not odds.any():
        return np.zeros((0, odds.ndim), int)
    chosen = np.random.default_rng(0).choice(odds.size, SPOTS_PER_IMAGE, p=odds.ravel() / odds.sum())
    return np.stack(np.unravel_index(chosen, odds.shape), axis=1)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, lap: int) -> np.ndarray:
    return np.random.default_rng([seed, lap, 2]).permutation(count)
