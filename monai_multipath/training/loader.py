"""Batches of training crops without end: cut on the CPU, then kept, reused and augmented on the device."""

import copy
import itertools
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from monai.transforms import Compose, Randomizable, RandomizableTrait
from torch.utils.data import DataLoader

from ..handlers.schedule import Clock
from ..inference.devices import send
from ..transforms.augment import RandArtefactd, RandBlankd, RandIntensityd
from ..transforms.crops import PLANES, RandWarpedCropd
from ..transforms.files import Item
from ..utils import ranks
from ..utils.errors import UserError
from .dataset import CropDataset
from .hyperparameters import GPU_FACTOR
from .pool import CropPool

STEPS_AT_ONCE = 8
MOST_WORKERS = 8
LANE_LENGTH = 2**32
# Interpolation blurs outlines, but never contradicts the label on this share of its foreground.
MOST_CONTRADICTED = 0.2


class Simulator(Protocol):
    """A source of synthetic training crops.

    Attributes:
        share: the share of a run's crops that it supplies.
        transform: the random transforms that it applies to each.
    """

    share: float
    transform: Any

    def crop(self, random: np.random.Generator, draw: int) -> Any:
        """Make one crop.

        Args:
            random: the draw's own generator.
            draw: the draw's number. Neighbouring draws may share a synthetic image.

        Returns:
            An item, or a list of them, as the data set's transform gives.
        """


class CropLoader:
    """Draw batches from a data set without end, starting where the run stands.

    A step's batch depends on the seed, the step and the rank alone, not on where a run was resumed. Only a GPU's
    simulated crops depend on the number of workers too.
    A :class:`RandIntensityd` at the end of the transforms is applied to whole batches, on the device.

    Args:
        dataset: any MONAI data set. If its transform gives several crops, all of them join the batch.
        batch_size: draws in a batch.
        clock: the run's.
        seed: of the order of the images and of every random transform.
        device: where the batches go.
        workers: processes that cut crops. On a CPU the network needs every core, so by default only a GPU gets any.
        cache_dir: for a :class:`CropDataset`.
        simulated: a source of synthetic crops to mix in.
        reuse: how many steps each crop serves, each time mirrored and lit anew. That takes our own random transforms
            and no others. By default it is 4 on a GPU if they allow it, and otherwise 1.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        clock: Clock,
        seed: int = 0,
        device: torch.device | None = None,
        workers: int | None = None,
        cache_dir: Path | None = None,
        simulated: Simulator | None = None,
        reuse: int | None = None,
    ) -> None:
        if isinstance(dataset, CropDataset):
            dataset.cache_dir = cache_dir
        self.dataset, self.batch_size, self.clock, self.seed = dataset, batch_size, clock, seed
        self.device = torch.device(device or "cpu")
        self.on_gpu = self.device.type == "cuda"
        self.workers = self.on_gpu * min(MOST_WORKERS, (os.cpu_count() or 1) // 2) if workers is None else workers
        sources: list[Any] = [dataset, simulated] if simulated and simulated.share else [dataset]
        steps = _random_steps(dataset.transform)
        alike = all(_random_steps(source.transform) == steps for source in sources)
        self._intensity = steps[-1] if alike and steps and type(steps[-1]) is RandIntensityd else None
        self._cropper = _mirroring_cropper(steps) if alike else None
        if reuse is not None and (reuse < 1 or (reuse > 1 and not self._cropper)):
            raise UserError(
                "The loader's reuse is 1 or more, and above 1 only where train::preprocessing holds our own transforms "
                "alone and they mirror crops."
            )
        # A GPU's batches are larger by this factor, so its run cuts as many crops as a CPU's.
        self.reuse = reuse or (GPU_FACTOR if self.on_gpu and self._cropper else 1)
        sources = list(map(_without_last_step, sources)) if self._intensity else sources
        self._draws = _Draws(seed, *sources, batch_size=batch_size, lanes=self.workers * self.on_gpu)  # type: ignore[misc]

    def __iter__(self) -> Iterator[Item]:
        batches = self._batches(self.clock.step)
        while True:
            # Making several steps' batches at once keeps their code and data in the CPU's cache. A thread that made
            # them during the steps would stall the network's threads, and cost more than it hid.
            yield from list(itertools.islice(batches, 1 if self.workers else STEPS_AT_ONCE))

    def _batches(self, first: int) -> Iterator[Item]:
        batches = CropPool(self._fresh_batches, self.reuse).batches(first)
        for step, batch in enumerate(batches, start=first):
            random = np.random.default_rng([self.seed, step, ranks.rank(), 4])
            if self._cropper and self.reuse > 1:
                batch = self._cropper.mirror_batch(batch, random)
            yield self._intensity.on_batch(batch, random) if self._intensity else batch

    def _fresh_batches(self, first: int) -> Iterator[Item]:
        loader = DataLoader(
            self._draws,
            self.batch_size,
            sampler=itertools.count(first * self.batch_size * ranks.world_size() + ranks.rank(), ranks.world_size()),
            num_workers=self.workers,
            collate_fn=_collate,
            multiprocessing_context="spawn" if self.workers else None,
            worker_init_fn=_ignore_lost_connections,
            pin_memory=self.on_gpu,
            generator=torch.Generator(),  # Its own, so that starting the loader leaves dropout's alone.
        )
        for batch in loader:
            yield {key: send(planes, self.device) for key, planes in batch.items()}


def _random_steps(transform: Any) -> list[Any]:
    """The steps from the first random one on, if they run in a fixed order."""
    steps = transform.transforms if type(transform) is Compose else ()
    return list(itertools.dropwhile(lambda step: not isinstance(step, RandomizableTrait), steps))


def _mirroring_cropper(steps: list[Any]) -> RandWarpedCropd | None:
    """Any other transform might be undone by a mirror, or lose its variety if it were not drawn for each use."""
    are_ours = steps and all(
        type(step) in (RandWarpedCropd, RandBlankd, RandArtefactd, RandIntensityd) for step in steps
    )
    return steps[0] if are_ours and isinstance(steps[0], RandWarpedCropd) and steps[0].mirrors else None


def _without_last_step(source: Any) -> Any:
    source = copy.copy(source)
    source.transform = copy.copy(source.transform)
    source.transform.transforms = source.transform.transforms[:-1]
    return source


def _ignore_lost_connections(_: int) -> None:
    """Ctrl-C can cut a worker off as it hands a batch over, which is no fault to print."""
    report = sys.excepthook
    sys.excepthook = lambda kind, *rest: None if issubclass(kind, ConnectionError) else report(kind, *rest)


class _Draws(torch.utils.data.Dataset[list[Item]]):
    def __init__(
        self, seed: int, dataset: Any, simulated: Simulator | None = None, batch_size: int = 1, lanes: int = 0
    ) -> None:
        self.dataset, self.seed, self.simulated = dataset, seed, simulated
        self.batch_size, self.lanes, self.ranks = batch_size, lanes, ranks.world_size()
        # One generator for all steps: `Compose.set_random_state` makes a new one each, which costs as much as a crop.
        self.random_state = np.random.RandomState()
        for transform in (dataset.transform, simulated and simulated.transform):
            _share(transform, self.random_state)

    def __getitem__(self, draw: int) -> list[Item]:
        random, size = np.random.default_rng([self.seed, draw]), len(self.dataset)
        is_simulated = random.random() < (self.simulated.share if self.simulated else 0)
        self.random_state.seed(int(random.integers(2**32)))
        if self.simulated and is_simulated:
            crops = self.simulated.crop(random, self._in_its_lane(draw))
        else:
            crops = self.dataset[int(_shuffled(size, self.seed, draw // size)[draw % size])]
        return crops if isinstance(crops, list) else [crops]

    def _in_its_lane(self, draw: int) -> int:
        """Give each worker's draws a range of their own. Neighbours share images, which all would make again."""
        if not self.lanes:
            return draw
        own, rank = divmod(draw, self.ranks)
        batch, place = divmod(own, self.batch_size)
        turn, lane = divmod(batch, self.lanes)
        return (rank * self.lanes + lane) * LANE_LENGTH + turn * self.batch_size + place


def _share(step: Any, state: np.random.RandomState) -> None:
    if isinstance(step, Compose):
        step.R = state
        for inner in step.transforms:
            _share(inner, state)
    elif isinstance(step, Randomizable):
        step.set_random_state(state=state)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, lap: int) -> np.ndarray:
    return np.random.default_rng([seed, lap, 2]).permutation(count)


def _collate(draws: list[list[Item]]) -> Item:
    crops = [crop for draw in draws for crop in draw]
    keys = [key for key in PLANES if key in crops[0]]
    shapes = {tuple(crop[key].shape[1:]) for crop in crops for key in keys}
    if len(shapes) > 1:
        raise UserError(
            f"train::preprocessing gives images and targets of several sizes, {sorted(shapes)}; crop 'image' and "
            "'label' to one size, and with simulated crops to the size of the setting 'crop'."
        )
    batch = {key: np.stack([np.asarray(crop[key]) for crop in crops], dtype=np.float32) for key in keys}
    label, covered = batch["label"].round(out=batch["label"]) > 0, batch["coverage"].sum(1, keepdims=True)
    contradicted = (label & (covered == 0)) | (~label & (covered > 0.999))
    pairs = zip(map(np.count_nonzero, contradicted), map(np.count_nonzero, label), strict=True)
    if any(wrong > 16 + MOST_CONTRADICTED * foreground for wrong, foreground in pairs):
        raise UserError(
            "A transform in train::preprocessing changes 'label' but not 'coverage', 'depth' and 'weight', which go "
            "with it; add those to its keys."
        )
    return {key: torch.from_numpy(planes) for key, planes in batch.items()}
