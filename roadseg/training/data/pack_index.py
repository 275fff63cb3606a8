"""A pack's `index.json`: its stored keys, and the checks that it must pass before any sample is decoded."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from roadseg.errors import InputError
from roadseg.training.data.samples import SET_WEIGHT_RANGE, Sample, is_number_in_range

# Version 3 adds set weights and samples without labels. A pack that has neither is written as version 2.
_BASE_VERSION, _LATEST_VERSION = 2, 3
_MAX_STRETCH_VALUE = float(np.finfo(np.float32).max)

# Fields may be renamed; the keys must not change within a format version.
_VERSION_KEY = "version"
_RESOLUTION_KEY = "resolution_m"
SPLIT_KEYS = ("training", "validation")
_WEIGHTS_KEY = "weights"
_UNLABELLED_KEY = "unlabelled"  # of an entry; absent if false
_STORED_KEY_BY_ENTRY_FIELD = {
    "member_name": "name",
    "stretch_low": "low",
    "stretch_high": "high",
    "stretch_gamma": "gamma",
    "is_8_bit": "is_8_bit",
    "is_surface": "is_surface",
    "pixel_size_m": "pixel_m",
}


def require_valid(is_valid: object, problem: str) -> None:
    """Raise ValueError with `problem` unless `is_valid`. `PackDataset` reports it as a corrupt pack."""
    if not is_valid:
        raise ValueError(problem)


@dataclass(frozen=True)
class IndexEntry:
    """The metadata of one sample."""

    member_name: str  # of the sample's archive members, without the suffix
    stretch_low: tuple[float, ...]
    stretch_high: tuple[float, ...]
    stretch_gamma: float
    is_8_bit: bool
    is_surface: bool
    pixel_size_m: float
    has_labels: bool

    @classmethod
    def from_sample(cls, member_name: str, sample: Sample) -> Self:
        return cls(
            member_name=member_name,
            stretch_low=sample.stretch.low,
            stretch_high=sample.stretch.high,
            stretch_gamma=sample.stretch.gamma,
            is_8_bit=sample.pixels.dtype == np.uint8,
            is_surface=sample.is_surface,
            pixel_size_m=sample.pixel_size_m,
            has_labels=sample.has_labels,
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any], resolution_m: float) -> Self:
        fields = {field: stored[key] for field, key in _STORED_KEY_BY_ENTRY_FIELD.items()}
        entry = cls(**fields, has_labels=not stored.get(_UNLABELLED_KEY))
        require_valid(isinstance(entry.member_name, str), "name must be a string")
        require_valid(type(entry.is_8_bit) is type(entry.is_surface) is bool, "is_8_bit and is_surface must be Boolean")
        require_valid(len(entry.stretch_low) in (1, 3), "low must have 1 or 3 values")
        for low, high in zip(entry.stretch_low, entry.stretch_high, strict=True):
            is_finite = all(is_number_in_range(value, -_MAX_STRETCH_VALUE, _MAX_STRETCH_VALUE) for value in (low, high))
            require_valid(is_finite and low < high, "low must be finite and less than high")
        require_valid(is_number_in_range(entry.stretch_gamma, 0.1, 10), "gamma must be from 0.1 to 10")
        is_near_resolution = is_number_in_range(entry.pixel_size_m, resolution_m / 4, resolution_m * 4)
        require_valid(is_near_resolution, "pixel_m must be within a factor of 4 of resolution_m")
        return entry

    def to_dict(self) -> dict[str, Any]:
        stored = {key: getattr(self, field) for field, key in _STORED_KEY_BY_ENTRY_FIELD.items()}
        return stored if self.has_labels else {**stored, _UNLABELLED_KEY: True}


EntriesBySet = dict[str, list[IndexEntry]]


@dataclass(frozen=True)
class PackIndex:
    resolution_m: float
    training: EntriesBySet
    validation: EntriesBySet
    weight_by_set: dict[str, float]  # of the training sets whose weight is not 1

    def to_json(self) -> str:
        has_unlabelled = any(not entry.has_labels for entries in self.training.values() for entry in entries)
        version = _LATEST_VERSION if has_unlabelled or self.weight_by_set else _BASE_VERSION
        stored: dict[str, Any] = {_VERSION_KEY: version, _RESOLUTION_KEY: self.resolution_m}
        for key, sets in zip(SPLIT_KEYS, (self.training, self.validation), strict=True):
            stored[key] = {name: [entry.to_dict() for entry in entries] for name, entries in sets.items()}
        if self.weight_by_set:
            stored[_WEIGHTS_KEY] = self.weight_by_set
        return json.dumps(stored)

    @classmethod
    def from_json(cls, content: bytes, pack_path: Path, resolution_m: float) -> Self:
        """Parse an index. Raises InputError for another version or resolution, and other exceptions if corrupt."""
        stored = json.loads(content)
        version, pack_resolution_m = stored[_VERSION_KEY], stored[_RESOLUTION_KEY]
        require_valid(type(version) is int, "version must be an integer")
        require_valid(is_number_in_range(pack_resolution_m, 0.1, 10), "resolution_m must be from 0.1 to 10")
        if version not in (_BASE_VERSION, _LATEST_VERSION):
            raise InputError(
                f"{pack_path}: has pack format {version}, expected {_BASE_VERSION} or {_LATEST_VERSION}; "
                "create it again with --pack"
            )
        if pack_resolution_m != resolution_m:
            raise InputError(
                f"{pack_path}: has a resolution of {pack_resolution_m:g} m/px, expected {resolution_m:g} m/px; "
                f"pass --resolution {pack_resolution_m:g}"
            )
        training, validation = (
            {name: [IndexEntry.from_dict(item, resolution_m) for item in items] for name, items in stored[key].items()}
            for key in SPLIT_KEYS
        )
        entry_lists = [*training.values(), *validation.values()]
        require_valid(training and all(entry_lists), "there must be a training set, and every set must have a sample")
        # Otherwise a small index could have the same members decoded any number of times.
        names = [entry.member_name for entries in entry_lists for entry in entries]
        require_valid(len(set(names)) == len(names), "sample names must be unique")
        weight_by_set = stored.get(_WEIGHTS_KEY, {})
        are_weights_valid = all(is_number_in_range(weight, *SET_WEIGHT_RANGE) for weight in weight_by_set.values())
        require_valid(are_weights_valid, "a set's weight is out of range")
        return cls(resolution_m, training, validation, weight_by_set)
