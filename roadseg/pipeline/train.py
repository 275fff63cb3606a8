"""The work of `roadseg train`: from imagery and labels to weights, or to a pack."""

import logging
import shutil
import zlib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from roadseg.common.atomic_write import check_output_path
from roadseg.common.output_lock import lock_outputs
from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.errors import InputError, OutputError, UsageError
from roadseg.model.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE
from roadseg.model.devices import select_device, set_thread_count
from roadseg.model.weights.metadata import WeightsMetadata, get_default_weights_path, read_weights_metadata
from roadseg.parallel.executor import ThreadExecutor
from roadseg.training import distributed, history
from roadseg.training.checkpoint import Checkpoint, compute_fingerprints, describe_run
from roadseg.training.data.holdout import hold_out_validation
from roadseg.training.data.pack import PACK_SUFFIX, PackDataset, is_pack, require_avif_codec, write_pack
from roadseg.training.data.sample_cache import SampleCache
from roadseg.training.data.samples import DatasetOptions, DataSplit, MapFunction, SampleSet, compute_set_probabilities
from roadseg.training.initialization import InitialModel, initialize_model
from roadseg.training.loop import RunPaths, run_training_loop
from roadseg.training.recipes import Recipe, build_recipe
from roadseg.training.teacher import add_teacher_probabilities
from roadseg.training.trainer import Trainer
from roadseg.training.validation import AplsFunction

_MIN_TILE_PX = 128  # the smallest `tile_px` that a weights file may declare

_logger = logging.getLogger("roadseg")


class Dataset(Protocol):
    """A source of samples: `DirectoryDataset` or `PackDataset`."""

    @property
    def input_paths(self) -> list[Path]: ...

    def read_split(
        self, resolution_m: float, cache: SampleCache, map_function: MapFunction, progress: ProgressCallback
    ) -> DataSplit: ...


@dataclass(frozen=True)
class TrainingOptions:
    """The model and the recipe to train. None selects a field's default."""

    architecture_name: str | None = None
    stage_layouts: str | None = None
    scan_pattern: str | None = None
    init: str | None = None  # a path, or "none" for random weights
    recipe_name: str | None = None
    recipe_overrides: Mapping[str, Any] = field(default_factory=dict)  # keyed by the field names of `Recipe`
    threshold: float | None = None
    resolution_m: float | None = None
    teacher_path: Path | None = None

    @property
    def init_path(self) -> Path | None:
        """The initial weights, or None for random ones. The default is the architecture's bundled weights, if any."""
        if self.init is not None:
            return None if self.init == "none" else Path(self.init)
        default_path = get_default_weights_path()
        if self.architecture_name in (None, DEFAULT_ARCHITECTURE):
            return default_path
        bundled_paths = {name: default_path.with_stem(name) for name in ARCHITECTURES}
        path = bundled_paths.get(self.architecture_name or "")
        return path if path and path.exists() else None


def open_dataset(options: DatasetOptions) -> Dataset:
    """Return the dataset that `options` specifies. The geospatial libraries are imported only if it is not a pack."""
    paths = [*options.training_paths, *options.validation_paths]
    pack_path = next(filter(is_pack, paths), None)
    if pack_path is None:
        try:
            from roadseg.training.data.dataset import DirectoryDataset
        except ModuleNotFoundError as error:
            raise UsageError(
                f"{paths[0]}: reading imagery requires {error.name}; install it, or pass a {PACK_SUFFIX} file"
            ) from error
        return DirectoryDataset(options)
    if paths != [pack_path] or options != DatasetOptions(
        options.training_paths, allow_unlabelled=options.allow_unlabelled
    ):
        raise UsageError(f"{pack_path}: a pack must be the only input; omit other DATA, --val and the input options")
    return PackDataset(pack_path)


def load_samples(
    dataset: Dataset, resolution_m: float, output_path: Path, jobs: int | None, progress: ProgressCallback
) -> DataSplit:
    """Read `dataset` at `resolution_m` with `jobs` threads, into a temporary file on the disk of `output_path`."""
    with closing(SampleCache(output_path)) as cache:
        return dataset.read_split(resolution_m, cache, ThreadExecutor(jobs).map, progress)


def _count_samples(sample_sets: list[SampleSet]) -> int:
    return sum(len(sample_set.samples) for sample_set in sample_sets)


def create_pack(
    dataset_options: DatasetOptions,
    output_path: Path,
    *,
    resolution_m: float | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Write the samples that `train_model` would read to a pack, and return the result that `--json` prints."""
    dataset = open_dataset(dataset_options)
    resolution_m = resolution_m or WeightsMetadata.ground_resolution_m
    with lock_outputs([output_path]):
        check_output_path(output_path, overwrite=overwrite, input_paths=dataset.input_paths)
        require_avif_codec(output_path)
        split = load_samples(dataset, resolution_m, output_path, jobs, progress)
        write_pack(output_path, split, resolution_m, ThreadExecutor(jobs).map, progress)
    return {
        "pack": output_path,
        "training": _count_samples(split.training),
        "validation": _count_samples(split.validation),
    }


def _load_apls_function() -> AplsFunction | None:
    """Return the APLS of `roadseg evaluate` for arrays, or None if the geospatial libraries are not installed."""
    try:
        from roadseg.evaluation.runner import evaluate
    except (ImportError, SyntaxError, NameError):  # A pack may be trained on an older Python than evaluation supports.
        _logger.info("validation reports only IoU, because APLS requires a full installation of roadseg")
        return None

    def compute_apls(prediction: np.ndarray, truth: np.ndarray, threshold: float, pixel_size_m: float) -> float | None:
        return evaluate(prediction, truth, threshold=threshold, pixel_size_m=pixel_size_m, full_scale=1, jobs=1).apls

    return compute_apls


def _open_run(paths: RunPaths, input_paths: list[Path], *, resume: bool, overwrite: bool) -> Checkpoint | None:
    """Check that the outputs may be written, and return the checkpoint to continue from, if any."""
    resume = resume and paths.checkpoint.exists()
    if paths.checkpoint.exists() and not (resume or overwrite):
        raise OutputError(
            f"{paths.weights}: has a checkpoint of an unfinished run; "
            "continue with --resume, or restart with --overwrite"
        )
    for path in (paths.weights, paths.last_weights, paths.log_csv, paths.log_plot):
        check_output_path(path, overwrite=overwrite or resume, input_paths=input_paths)
    return Checkpoint.read_file(paths.checkpoint) if resume else None


def _initialize_run(options: TrainingOptions, checkpoint: Checkpoint | None) -> tuple[InitialModel, Recipe]:
    """Return the initial model, with the metadata that `options` set, and the recipe."""
    initial = initialize_model(
        options.init_path,
        architecture_name=options.architecture_name,
        stage_layouts=options.stage_layouts,
        scan_pattern=options.scan_pattern,
        seed=options.recipe_overrides.get("seed", 0),
    )
    if options.init is None and options.init_path is None:
        _logger.info("%s starts from random weights; pass a pretrained backbone as --init", options.architecture_name)
    default_recipe_name = "finetune" if initial.is_fully_pretrained else "full"
    # Built even when resuming, because this validates the options.
    recipe = build_recipe(options.recipe_name or default_recipe_name, **options.recipe_overrides)
    if checkpoint:
        recipe = checkpoint.get_recipe(options.recipe_name, options.recipe_overrides)
    metadata = replace(
        initial.metadata,
        threshold=options.threshold or initial.metadata.threshold,
        ground_resolution_m=options.resolution_m or initial.metadata.ground_resolution_m,
    )
    return replace(initial, metadata=metadata), recipe


def _drop_unlabelled_samples(split: DataSplit, data_path: Path) -> DataSplit:
    """Return `split` without the samples that require a teacher, which a pack may contain."""
    labelled_sets = [
        replace(sample_set, samples=[sample for sample in sample_set.samples if sample.has_labels])
        for sample_set in split.training
    ]
    training = [sample_set for sample_set in labelled_sets if sample_set.samples]
    if not training:
        raise InputError(f"{data_path}: has no labelled training samples; pass --teacher")
    if dropped_count := _count_samples(split.training) - _count_samples(training):
        _logger.info(
            "%s: %d samples without labels are skipped because there is no --teacher", data_path, dropped_count
        )
    return DataSplit(training, split.validation)


def _prepare_split(split: DataSplit, holdout_fraction: float) -> DataSplit:
    """Hold out validation data if `split` has none, and report how the data will be used."""
    if not split.validation:
        split = hold_out_validation(split, holdout_fraction)
        if split.validation:
            _logger.info(
                "validating on a held-out part of the training data; pass --val or --holdout 0 to train on all"
            )
        elif holdout_fraction:
            _logger.info("not validating, because there is too little labelled data to hold any out")
    if len(split.training) > 1:
        probabilities = zip(split.training, compute_set_probabilities(split.training), strict=True)
        _logger.info(
            "sampling probability per set: %s",
            ", ".join(f"{sample_set.name} {probability:.1%}" for sample_set, probability in probabilities),
        )
    return split


def _write_log(paths: RunPaths, log: list[history.LogRow], *, has_validation: bool) -> None:
    history.write_log_csv(paths.log_csv, log)
    if history.get_scores(log[-1]) or not has_validation:
        _logger.info("%s", ", ".join(f"{key} {round(value, 3)}" for key, value in log[-1].items()))
        if find_spec("matplotlib"):
            history.write_log_plot(paths.log_plot, log)


def _summarize_run(paths: RunPaths, log: list[history.LogRow], step_count: int) -> dict[str, Any]:
    """Return the `--json` result of a finished run, and warn if training did not improve on the initial weights."""
    best_row = read_weights_metadata(paths.weights).training
    best_step = best_row[history.STEP_KEY]
    if best_step == 1 and step_count > 1:
        _logger.warning(
            "%s: validation scores did not improve during training, so the weights of step 1 were saved; "
            "the last weights are in %s",
            paths.weights,
            paths.last_weights,
        )
    return {
        "weights": paths.weights,
        "last_weights": paths.last_weights,
        "log": paths.log_csv,
        "step": best_step,
        "steps": step_count,
        **history.get_scores(best_row),
        "initial_scores": history.get_scores(log[0]),
        "last_scores": history.get_scores(log[-1]),
    }


def train_model(
    dataset_options: DatasetOptions,
    options: TrainingOptions,
    output_path: Path,
    *,
    device_name: str = "auto",
    jobs: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Any] | None:
    """Write the best weights to `output_path`, with the last weights and the log next to it.

    Returns the result that `--json` prints. `resume` continues from the checkpoint of `output_path`, if there is one.
    Under torchrun, only rank 0 reads the checkpoint and writes files; the other ranks return None.
    """
    paths, teacher_path, is_rank_zero = RunPaths(output_path), options.teacher_path, distributed.get_rank() == 0
    dataset = open_dataset(replace(dataset_options, allow_unlabelled=teacher_path is not None))
    input_paths = [*dataset.input_paths, *filter(None, (options.init_path, teacher_path))]
    if teacher_path:
        read_weights_metadata(teacher_path)  # fails before the slow reading of the data
    device = select_device(device_name, distributed.get_local_rank())
    set_thread_count(jobs)

    with lock_outputs([output_path] if is_rank_zero else []), distributed.open_process_group(device):
        checkpoint = _open_run(paths, input_paths, resume=resume, overwrite=overwrite) if is_rank_zero else None
        checkpoint = distributed.broadcast_object(checkpoint)
        initial, recipe = _initialize_run(options, checkpoint)

        split = load_samples(dataset, initial.metadata.ground_resolution_m, output_path, jobs, progress)
        if not teacher_path:
            split = _drop_unlabelled_samples(split, dataset_options.training_paths[0])
        split = _prepare_split(split, recipe.holdout_fraction)
        if not checkpoint and "crop_px" not in options.recipe_overrides:
            sides_px = (max(sample.valid_mask.shape) for sample_set in split.training for sample in sample_set.samples)
            recipe = recipe.limit_crop_size(max(sides_px))
        metadata = replace(
            initial.metadata,
            training=describe_run(recipe, split, options.init_path, teacher_path),
            tile_px=max(recipe.crop_px, _MIN_TILE_PX) if recipe.predicts_at_crop_size else initial.metadata.tile_px,
        )
        fingerprints = compute_fingerprints(split, teacher_path, is_packed=isinstance(dataset, PackDataset))

        trainer = Trainer(initial.model, recipe, initial.pretrained_names, device)
        log = checkpoint.log if checkpoint else []
        if checkpoint:
            checkpoint.validate_run(metadata, split, fingerprints)
            trainer.load_checkpoint_tensors(checkpoint.tensors, int(log[-1][history.STEP_KEY]))
        del checkpoint  # frees its tensors
        if teacher_path:
            saved_path = paths.checkpoint.with_name(f"teacher-{zlib.crc32(repr(fingerprints).encode()):08x}.npz")
            training = add_teacher_probabilities(
                split.training,
                teacher_path,
                saved_path,
                should_save=is_rank_zero,
                device=device,
                progress=progress,
            )
            split = DataSplit(training, split.validation)

        if not find_spec("matplotlib"):
            _logger.info("%s: skipped without matplotlib; install roadseg's `train` extra", paths.log_plot)
        run_training_loop(
            trainer,
            metadata,
            split,
            paths,
            log=log,
            fingerprints=fingerprints,
            compute_apls=_load_apls_function() if split.validation and is_rank_zero else None,
            on_step=lambda step: progress("training", step, recipe.step_count),
            on_checkpoint=lambda rows: _write_log(paths, rows, has_validation=bool(split.validation)),
        )
        if not is_rank_zero:
            return None
        result = _summarize_run(paths, log, recipe.step_count)
        shutil.rmtree(paths.checkpoint.parent)
        return result
