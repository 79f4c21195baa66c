"""Gathering the small tiles that several threads ask for into one batch, since one alone leaves a GPU idle."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

LARGEST_BATCH = 16


class Batcher:
    """Runs one batch at a time. Tiles that arrive meanwhile form the next ones, so none waits for a batch to fill.

    The size of a batch follows from its tiles' shape alone, and empty places are filled with zeros. A GPU's kernels are
    chosen by that size and round differently, so a result would otherwise depend on the tiles that came with it.

    Args:
        run: takes a batch and returns one.
        pixels: the most pixels in a batch of several tiles.
    """

    def __init__(self, run: Callable[[np.ndarray], np.ndarray], pixels: int) -> None:
        self.run, self.pixels = run, pixels
        self.waiting: dict[Future[np.ndarray], np.ndarray] = {}
        self._running = False
        self._changed = threading.Condition()

    def __call__(self, tile: np.ndarray) -> np.ndarray:
        """Run a tile, together with any of the same shape that are waiting.

        Args:
            tile: as (channels, *size).

        Returns:
            Its part of the batch's result.
        """
        own, size = Future[np.ndarray](), max(1, min(LARGEST_BATCH, self.pixels // tile[0].size))
        with self._changed:
            self.waiting[own] = tile
            try:
                self._changed.wait_for(lambda: own.done() or not self._running)
            finally:
                self.waiting.pop(own, None)
            if own.done():
                return own.result()
            alike = [result for result, other in self.waiting.items() if other.shape == tile.shape][: size - 1]
            batch = {own: tile} | {result: self.waiting.pop(result) for result in alike}
            self._running = True
        try:
            tiles = np.zeros((size, *tile.shape), tile.dtype)
            np.stack(list(batch.values()), out=tiles[: len(batch)])
            for result, logits in zip(batch, self.run(tiles), strict=False):
                result.set_result(logits)
        finally:
            # After a failure the others are not done, and each tries for itself.
            with self._changed:
                self._running = False
                self._changed.notify_all()
        return own.result()
