"""Checkpoints, and the checks that a resumed run continues the same training."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy import ndarray
from torch import Tensor

from roadseg.errors import InputError
from roadseg.model.weights.metadata import (
    TENSOR_CHECKSUM_KEY,
    WeightsMetadata,
    read_header,
    read_weights_metadata,
    serialize_architecture,
)
from roadseg.model.weights.serialization import read_tensors, write_tensors
from roadseg.training.data.samples import DataSplit
from roadseg.training.history import LogRow, get_iou_by_set
from roadseg.training.recipes import Recipe, deserialize_recipe, serialize_recipe

# Stored keys of `WeightsMetadata.training`, which also contains the latest log row.
_INIT_KEY = "init"  # file name of the initial weights, or None
_TEACHER_KEY = "teacher"  # file name of the teacher; absent without one
_DATA_KEY = "data"  # sample count of each training set
_RECIPE_KEY = "recipe"
# Stored keys of JSON values in a checkpoint's safetensors header.
_LOG_KEY = "log"
_FINGERPRINTS_KEY = "fingerprints"

# The settings of `_get_resume_settings` whose value can be passed directly to a command-line option.
_OPTION_BY_SETTING = {
    "resolution": "--resolution",
    "batch": "--batch",
    "crop_px": "--crop",
    "learning_rate": "--learning-rate",
    "holdout": "--holdout",
    "seed": "--seed",
}


def describe_run(recipe: Recipe, split: DataSplit, init_path: Path | None, teacher_path: Path | None) -> dict[str, Any]:
    """Return the provenance that a run stores in `WeightsMetadata.training`."""
    return {
        _INIT_KEY: init_path.name if init_path else None,
        _DATA_KEY: {sample_set.name: len(sample_set.samples) for sample_set in split.training},
        _RECIPE_KEY: serialize_recipe(recipe),
        **({_TEACHER_KEY: teacher_path.name} if teacher_path else {}),
    }


def _compute_checksum(arrays: Iterable[ndarray]) -> str:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return f"{checksum:08x}"


def compute_fingerprints(split: DataSplit, teacher_path: Path | None, *, is_packed: bool) -> dict[str, str]:
    """Return checksums of a run's inputs, keyed by a stored description of each.

    They cover content, so files may be copied or moved. A pack's lossy imagery has its own key, so that a pack can
    replace its source directories.
    """
    samples = [sample for sample_sets in split for sample_set in sample_sets for sample in sample_set.samples]
    label_arrays = (array for sample in samples for array in (sample.valid_mask, sample.road_coverage))
    return {
        "packed imagery" if is_packed else "imagery": _compute_checksum(sample.pixels for sample in samples),
        "labels": _compute_checksum(label_arrays),
        "set weights": _compute_checksum([np.array([sample_set.weight for sample_set in split.training], float)]),
        "teacher's weights": read_header(teacher_path).get(TENSOR_CHECKSUM_KEY, "") if teacher_path else "",
    }


def _get_resume_settings(metadata: WeightsMetadata, validation_names: Iterable[str]) -> dict[str, Any]:
    """Return the settings that must be equal in a resumed run and its checkpoint. The step count may differ."""
    recipe = deserialize_recipe(metadata.training[_RECIPE_KEY])
    return {
        "init": metadata.training[_INIT_KEY],  # determines which parameters have the pretrained learning rate
        "teacher": metadata.training.get(_TEACHER_KEY),
        **{f"architecture.{key}": value for key, value in serialize_architecture(metadata.architecture).items()},
        "resolution": metadata.ground_resolution_m,
        **serialize_recipe(replace(recipe, step_count=0)),
        "training_sets": metadata.training[_DATA_KEY],
        "validation_sets": sorted(set(validation_names)),
    }


@dataclass(frozen=True)
class Checkpoint:
    """The state of an unfinished run. It is picklable, and does not keep its file open or mapped."""

    path: Path
    metadata: WeightsMetadata
    log: list[LogRow]
    fingerprints: dict[str, str]  # from `compute_fingerprints`
    tensors: dict[str, Tensor]  # from `Trainer.get_checkpoint_tensors`

    @classmethod
    def read_file(cls, path: Path) -> Self:
        header = read_header(path)
        metadata, tensors = read_weights_metadata(path), read_tensors(path)
        return cls(
            path, metadata, json.loads(header[_LOG_KEY]), json.loads(header.get(_FINGERPRINTS_KEY, "{}")), tensors
        )

    def write_file(self) -> None:
        header = {_LOG_KEY: json.dumps(self.log), _FINGERPRINTS_KEY: json.dumps(self.fingerprints)}
        write_tensors(self.path, self.tensors, {**self.metadata.to_header(), **header})

    def get_recipe(self, name: str | None, overrides: Mapping[str, Any]) -> Recipe:
        """Return the stored recipe with `overrides` applied, so that changed defaults do not affect a resumed run.

        Raises InputError if `name` is given and is not that recipe's name.
        """
        recipe = deserialize_recipe(self.metadata.training[_RECIPE_KEY])
        if name not in (None, recipe.name):
            raise InputError(
                f"{self.path}: checkpoint has recipe={recipe.name}, got recipe={name}; "
                f"resume with --recipe {recipe.name}"
            )
        return replace(recipe, **overrides)

    def validate_run(self, metadata: WeightsMetadata, split: DataSplit, fingerprints: Mapping[str, str]) -> None:
        """Raise InputError if the settings or the inputs of the resumed run differ from the stored ones."""
        stored = _get_resume_settings(self.metadata, (name for row in self.log for name in get_iou_by_set(row)))
        requested = _get_resume_settings(metadata, (sample_set.name for sample_set in split.validation))
        for key, value in requested.items():
            if stored[key] != value:
                option = _OPTION_BY_SETTING.get(key)
                remedy = f"{option} {stored[key]}" if option else "the arguments that started the run"
                raise InputError(
                    f"{self.path}: checkpoint has {key}={stored[key]}, got {key}={value}; resume with {remedy}"
                )
        changed = [key for key, value in fingerprints.items() if self.fingerprints.get(key, value) != value]
        if changed:
            raise InputError(
                f"{self.path}: the {' and '.join(changed)} changed after this checkpoint was written; "
                "restore the files, or restart with --overwrite instead of --resume"
            )
