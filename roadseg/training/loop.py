"""The resumable training loop, with validation, checkpoints and selection of the best weights."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch

from roadseg.errors import RoadsegError
from roadseg.model.inference.predictor import Predictor
from roadseg.model.weights.metadata import WeightsMetadata
from roadseg.model.weights.serialization import save_weights
from roadseg.training.checkpoint import Checkpoint
from roadseg.training.data.loader import BatchLoader
from roadseg.training.data.samples import DataSplit
from roadseg.training.distributed import get_rank
from roadseg.training.history import LOSS_KEY, STEP_KEY, LogRow, is_last_row_best
from roadseg.training.trainer import Trainer
from roadseg.training.validation import AplsFunction, validate_model

_CHECKPOINT_INTERVAL_STEPS = 100
# A short run is validated often enough to plot, and a long run seldom enough that validation costs little.
_MIN_VALIDATION_COUNT = 6
_MAX_VALIDATION_INTERVAL_STEPS = 1000


@dataclass(frozen=True)
class RunPaths:
    """The files of the run whose output is `weights`."""

    weights: Path

    @property
    def last_weights(self) -> Path:
        return self.weights.with_suffix(f".last{self.weights.suffix}")

    @property
    def log_csv(self) -> Path:
        return self.weights.with_suffix(".log.csv")

    @property
    def log_plot(self) -> Path:
        return self.weights.with_suffix(".log.png")

    @property
    def checkpoint(self) -> Path:
        return self.weights.with_name(f".{self.weights.name}.training") / "checkpoint.safetensors"


def run_training_loop(
    trainer: Trainer,
    metadata: WeightsMetadata,
    split: DataSplit,
    paths: RunPaths,
    *,
    log: list[LogRow],
    fingerprints: dict[str, str],
    compute_apls: AplsFunction | None,
    on_step: Callable[[int], None],
    on_checkpoint: Callable[[list[LogRow]], None],
) -> None:
    """Train from `trainer.step` to the last step of `trainer.recipe`, and append to `log`.

    `paths.weights` receives the weights with the best validation scores, or the latest weights if `split` has no
    validation sets. `on_step` receives the number of completed steps, and `on_checkpoint` the log so far.
    Under torchrun, only rank 0 validates and writes files.
    """
    recipe = trainer.recipe
    validation_interval = min(_MAX_VALIDATION_INTERVAL_STEPS, max(1, recipe.step_count // _MIN_VALIDATION_COUNT))
    losses = []
    unsaved_best = None
    batches = BatchLoader(split.training, recipe, trainer.device).iterate_batches(trainer.step)
    while trainer.step < recipe.step_count:
        try:
            losses.append(trainer.run_step(*next(batches)))
        except torch.OutOfMemoryError as error:
            raise RoadsegError(f"{trainer.device}: out of memory; reduce --batch or --crop") from error
        on_step(trainer.step)
        # The learning rate of step 1 is almost 0, so validating it makes the initial weights a candidate for the best.
        should_validate = trainer.step % validation_interval == 0 or trainer.step in (1, recipe.step_count)
        should_checkpoint = should_validate or trainer.step % _CHECKPOINT_INTERVAL_STEPS == 0
        if get_rank() != 0 or not should_checkpoint:
            continue

        row: LogRow = {STEP_KEY: trainer.step, LOSS_KEY: fmean(losses)}
        losses.clear()
        if should_validate and split.validation:
            predictor = Predictor(trainer.averaged_model, trainer.device)
            row |= validate_model(predictor, metadata, split.validation, compute_apls)
        log.append(row)
        step_metadata = replace(metadata, training={**metadata.training, **row})
        if not split.validation or is_last_row_best(log):
            unsaved_best = copy.deepcopy(trainer.averaged_model), step_metadata
        if trainer.step == 1 and recipe.step_count > 1:
            continue  # Write nothing yet, so that a run that diverges immediately leaves existing outputs intact.

        if unsaved_best:
            save_weights(paths.weights, *unsaved_best)
            unsaved_best = None
        save_weights(paths.last_weights, trainer.averaged_model, step_metadata)
        Checkpoint(paths.checkpoint, step_metadata, log, fingerprints, trainer.get_checkpoint_tensors()).write_file()
        on_checkpoint(log)
