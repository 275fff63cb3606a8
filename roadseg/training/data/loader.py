"""The batch of each training step. It depends only on the seed, step and process rank, so resuming is exact."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator

from roadseg.training.data.crops import Batch, build_batch
from roadseg.training.data.samples import SampleSet
from roadseg.training.data.windows import CropWindows, read_crop_windows
from roadseg.training.distributed import get_rank
from roadseg.training.recipes import Recipe

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class BatchLoader:
    """Produces the batches that `recipe` specifies from `sample_sets`, on `device`."""

    sample_sets: list[SampleSet]
    recipe: Recipe
    device: torch.device = _CPU

    def _read_windows(self, step: int) -> tuple[CropWindows, Generator]:
        rng = np.random.default_rng((self.recipe.seed, step, get_rank()))
        batch_size, crop_px = self.recipe.get_batch_shape(step)
        return read_crop_windows(self.sample_sets, batch_size, crop_px, rng, flips_only=self.recipe.flips_only), rng

    def _build_batch(self, step: int, windows: CropWindows, rng: Generator) -> tuple[int, Batch]:
        _, crop_px = self.recipe.get_batch_shape(step)
        strength = self.recipe.get_augmentation_strength(step)
        return int(rng.integers(2**63)), build_batch(windows, crop_px, rng, self.device, augmentation_strength=strength)

    def load_batch(self, step: int) -> tuple[int, Batch]:
        """Return a seed for the model's random numbers, and the batch of `step`."""
        return self._build_batch(step, *self._read_windows(step))

    def iterate_batches(self, first_step: int) -> Iterator[tuple[int, Batch]]:
        """Yield `load_batch` of every step from `first_step`, while a thread reads the next step's windows."""
        with ThreadPoolExecutor(1, thread_name_prefix="roadseg-windows") as reader:
            future = reader.submit(self._read_windows, first_step)
            for step in range(first_step, self.recipe.step_count):
                windows, rng = future.result()
                future = reader.submit(self._read_windows, step + 1)
                yield self._build_batch(step, windows, rng)
