"""Measure the CPU time of a training step of the `full` recipe on one core, and of its parts.

    python -m benchmarks.training_step [--steps N]

The token mixer layouts alternate, so that changes in the machine's load affect them equally.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.timing import DATA_DIRECTORY
from roadseg.common.progress import ignore_progress
from roadseg.model.runtime_config import configure_runtime
from roadseg.pipeline.train import load_samples, open_dataset
from roadseg.training.data.loader import BatchLoader
from roadseg.training.data.samples import DatasetOptions
from roadseg.training.initialization import initialize_model
from roadseg.training.recipes import RECIPES
from roadseg.training.trainer import Trainer

RECIPE = RECIPES["full"]
STAGE_LAYOUTS = ("ii,mm,mmmaaa,mm", "mm,mm,mmmaaa,mm")
IMAGE_COUNT = 8


def record_durations(function: Callable[..., Any], durations_s: list[float]) -> Callable[..., Any]:
    """Return `function`, wrapped to append the CPU time of each call to `durations_s`."""

    def call_function(*arguments: Any) -> Any:
        start_s = time.process_time()
        result = function(*arguments)
        durations_s.append(time.process_time() - start_s)
        return result

    return call_function


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=15, help="steps for each layout; the median is printed")
    arguments = parser.parse_args()
    configure_runtime()
    torch.set_num_threads(1)
    image_paths = sorted((DATA_DIRECTORY / "training/deepglobe/train/images").iterdir())[:IMAGE_COUNT]
    dataset = open_dataset(DatasetOptions(image_paths))
    loader = BatchLoader(
        load_samples(dataset, 1.0, Path(tempfile.gettempdir(), "samples"), None, ignore_progress).training, RECIPE
    )
    durations_s: dict[tuple[str, str], list[float]] = defaultdict(list)
    trainers = {}
    for layout in STAGE_LAYOUTS:
        trainer = Trainer(initialize_model(None, stage_layouts=layout).model, RECIPE, (), torch.device("cpu"))
        trainer.optimizer.step = record_durations(trainer.optimizer.step, durations_s[layout, "optimizer"])
        trainers[layout] = trainer
    for step in range(arguments.steps):
        for layout, trainer in trainers.items():
            seed, batch = record_durations(loader.load_batch, durations_s[layout, "sampling"])(step)
            record_durations(trainer.run_step, durations_s[layout, "step"])(seed, batch)

    megapixel_count = RECIPE.batch_size * RECIPE.crop_px**2 / 1e6
    for layout in STAGE_LAYOUTS:
        sampling_s, step_s, optimizer_s = (
            median(durations_s[layout, key]) for key in ("sampling", "step", "optimizer")
        )
        total_s = sampling_s + step_s
        parts = (
            f"sampling {sampling_s:.3f} s, model and loss {step_s - optimizer_s:.3f} s, optimizer {optimizer_s:.3f} s"
        )
        print(f"{layout}: {total_s:.3f} s per step, {megapixel_count / total_s:.2f} Mpx/s ({parts})")


if __name__ == "__main__":
    main()
