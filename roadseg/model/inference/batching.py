"""The parts of tile inference that every engine shares: batching, a worker queue and test-time augmentation."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, islice, product
from types import ModuleType

import numpy as np
from numpy import ndarray

_MAX_CPU_WORKERS = 8  # more would contend for the GIL, so further cores become intra-op threads of each worker


def count_cpu_workers(core_count: int) -> int:
    """Return how many tiles `core_count` cores process at once. A tile per core stays in that core's cache."""
    return min(core_count, _MAX_CPU_WORKERS)


def average_augmentations[Array](predict: Callable[[Array], Array], batch: Array, library: ModuleType) -> Array:
    """Return the mean of `predict` over the 8 rotations and flips of `batch`. `library` is numpy or torch.

    `predict` maps (batch, height, width, 3) to (batch, outputs, height, width).
    """
    total = 0
    for is_flipped, quarter_turns in product((False, True), range(4)):
        augmented = library.rot90(library.flip(batch, (2,)) if is_flipped else batch, quarter_turns, (1, 2))
        unrotated = library.rot90(predict(augmented), -quarter_turns, (2, 3))
        total = total + (library.flip(unrotated, (3,)) if is_flipped else unrotated)
    return library.divide(total, 8)


class BatchPredictor(ABC):
    """A `TileModel` that returns probabilities. It is thread-safe, and concurrent calls share the workers of `pool`."""

    def __init__(self, pool: ThreadPoolExecutor, worker_count: int, batch_size: int) -> None:
        self._pool, self._worker_count, self.batch_size = pool, worker_count, batch_size

    def __call__(self, tiles: Iterable[ndarray]) -> Iterator[ndarray]:
        """Yield float32 probabilities, (outputs, height, width), for each uint8 tile, (height, width, 3), in order."""
        # A bounded queue, because `Executor.map` has no `buffersize` on Python 3.12.
        pending: deque[Future[ndarray]] = deque()
        try:
            for batch in self._iterate_batches(tiles):
                pending.append(self._pool.submit(self._predict_batch, batch))
                if len(pending) > self._worker_count:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def _iterate_batches(self, tiles: Iterable[ndarray]) -> Iterator[ndarray]:
        """Stack consecutive tiles of equal shape into batches of at most `batch_size`."""
        for _, same_shape_tiles in groupby(tiles, np.shape):
            while batch := list(islice(same_shape_tiles, self.batch_size)):
                yield np.stack(batch)

    @abstractmethod
    def _predict_batch(self, batch: ndarray) -> ndarray:
        """Return the probabilities, (batch, outputs, height, width), of `batch`. Runs on a worker thread."""
