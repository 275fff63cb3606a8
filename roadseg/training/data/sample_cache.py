"""A memory-mapped cache of samples, so that a dataset need not fit in memory."""

import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roadseg.common.atomic_write import wrap_write_errors
from roadseg.training.data.samples import DataSplit, Sample, SampleSet

_ALIGNMENT_BYTES = 16


class _ArrayLocation(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset_bytes: int

    def map_array(self, file_buffer: np.memmap) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, file_buffer, self.offset_bytes)


class CachedSample(NamedTuple):
    """A reference to a sample in a `SampleCache`. Both dictionaries are keyed by the field names of `Sample`."""

    array_locations: dict[str, _ArrayLocation]
    other_fields: dict[str, Any]

    def map_sample(self, file_buffer: np.memmap) -> Sample:
        """Return the sample, with its arrays as views of `file_buffer`."""
        arrays: dict[str, Any] = {
            name: location.map_array(file_buffer) for name, location in self.array_locations.items()
        }
        return Sample(**arrays, **self.other_fields)


CachedSets = Mapping[str, list[CachedSample]]  # keyed by set name


class SampleCache:
    """Stores samples in an anonymous temporary file, which the OS deletes even if the process is killed."""

    def __init__(self, output_path: Path) -> None:
        """Create the file on the file system of `output_path`: the system's temporary directory is often small."""
        self._directory = next(parent for parent in output_path.absolute().parents if parent.exists())
        self._lock = threading.Lock()
        with wrap_write_errors(self._directory):
            self._file = tempfile.TemporaryFile(prefix=".roadseg-", dir=self._directory, buffering=0)  # noqa: SIM115

    def add_array(self, array: np.ndarray) -> _ArrayLocation:
        """Append `array` to the file. Thread-safe."""
        with self._lock, wrap_write_errors(self._directory):
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT_BYTES))
            location = _ArrayLocation(array.shape, array.dtype, self._file.tell())
            np.ascontiguousarray(array).tofile(self._file)
        return location

    def add_sample(self, sample: Sample) -> CachedSample:
        """Append the arrays of `sample` to the file. Thread-safe."""
        fields = vars(sample)
        locations = {name: self.add_array(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        return CachedSample(locations, {name: value for name, value in fields.items() if name not in locations})

    def map_arrays(self, locations: list[_ArrayLocation]) -> list[np.ndarray]:
        """Return results of `add_array` as read-only memory maps, which remain valid after `close`."""
        file_buffer = np.memmap(self._file, mode="r")
        return [location.map_array(file_buffer) for location in locations]

    def map_split(self, training: CachedSets, validation: CachedSets, weight_by_set: Mapping[str, float]) -> DataSplit:
        """Return the samples as read-only memory maps. `weight_by_set` applies to `training`, with a default of 1."""
        file_buffer = np.memmap(self._file, mode="r")

        def map_sets(cached_sets: CachedSets, weights: Mapping[str, float]) -> list[SampleSet]:
            return [
                SampleSet(name, [cached.map_sample(file_buffer) for cached in cached_samples], weights.get(name, 1.0))
                for name, cached_samples in cached_sets.items()
            ]

        return DataSplit(map_sets(training, weight_by_set), map_sets(validation, {}))

    def close(self) -> None:
        self._file.close()
