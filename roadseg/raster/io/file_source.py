"""A raster file or URL as a RasterSource, with retries, change detection and one-line errors."""

import os
import re
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from roadseg.common.atomic_write import describe_missing_path
from roadseg.common.source_names import get_display_name, get_local_path, is_remote
from roadseg.errors import InputError
from roadseg.geo.remote import (
    GDAL_ERRORS,
    call_with_credentials,
    call_with_retries,
    configure_http,
    convert_to_gdal_path,
    describe_remote_error,
    get_root_message,
    invalidate_cache,
)
from roadseg.raster.io.dataset_pool import dataset_pool
from roadseg.raster.io.dataset_source import DatasetSource
from roadseg.raster.io.gdal_env import MIN_CACHE_BYTES, configure_gdal, open_dataset
lazy from roadseg.geo.download import fetch_version_headers

# Reading a window of a striped file decodes full rows. Caching the rows of one row of inference blocks avoids
# decoding them again for each block.
_CACHED_ROWS = 5000
_MAX_CACHE_BYTES = 640 << 20
_MAX_VRT_DEPTH = 8


class FileSource(DatasetSource):
    """A raster file or URL. Pickling stores only the header, and the receiving process reopens the file."""

    path: str

    def __init__(self, path_or_url: str | os.PathLike[str]) -> None:
        self._location = os.fspath(path_or_url)
        self.name = get_display_name(self._location)
        self.is_remote = is_remote(self._location)
        self.path = _resolve_gdal_path(self._location)
        self._file_names = [self.path]
        self._remote_paths = [self.path] if self.is_remote else []
        self._is_striped = False
        self._cache_bytes = MIN_CACHE_BYTES
        self._initialize_process_state()
        self._call_with_dataset(self._read_header, is_opening=True)
        self._initial_fingerprint = self.get_fingerprint()
        if self._remote_paths and not self.is_remote:
            self._initialize_process_state()  # the sources of a VRT are known only now

    def read(self, bands: tuple[int, ...], window: Window, overview_factor: int = 1) -> ndarray:
        return self._call_with_dataset(partial(self._read_bands, bands=bands, window=window), overview_factor)

    def get_overview_size(self, factor: int) -> tuple[int, int]:
        # Read from the file, because the rounding varies by writer.
        if factor not in self._overview_sizes:
            self._overview_sizes[factor] = self._call_with_dataset(lambda dataset: dataset.shape[::-1], factor)
        return self._overview_sizes[factor]

    def reserve_row_cache(self, row_count: int) -> bool:
        required_bytes = min(row_count, self.height) * self._bytes_per_row if self._is_striped else 0
        self._cache_bytes = max(self._cache_bytes, min(required_bytes, _MAX_CACHE_BYTES))
        return required_bytes <= _MAX_CACHE_BYTES

    def get_fingerprint(self) -> list[Any]:
        """Return values that change when the file, a sidecar file or a local source of a VRT changes."""
        if self.is_remote:
            return [self.name, fetch_version_headers(self._location)]
        return [self.path, *map(_get_file_version, self._file_names)]

    def check_unchanged(self) -> None:
        fingerprint = self.get_fingerprint()
        # Missing headers mean that the request failed, which is no evidence of a change.
        if fingerprint != self._initial_fingerprint and not (
            self.is_remote and not (fingerprint[1] and self._initial_fingerprint[1])
        ):
            raise self._create_changed_error()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_source_id", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._initialize_process_state()

    def _initialize_process_state(self) -> None:
        """Create the attributes that are specific to this process."""
        self._source_id = uuid.uuid4().hex
        self._lock = threading.Lock()
        # GDAL's cache may hold earlier contents of a URL. It is invalidated on the first read.
        self._stale_paths = self._remote_paths
        # A worker on another machine may have its own copy of the file, with another modification time.
        self._local_version = None if self.is_remote else _get_file_version(self.path)
        weakref.finalize(self, dataset_pool.close_datasets, self._source_id)

    def _read_header(self, dataset: DatasetReader) -> None:
        super()._read_header(dataset)
        self._overview_sizes = {1: (self.width, self.height)}
        self._file_names = _list_files(dataset) or [self.path]
        self._remote_paths = list(filter(is_remote, self._file_names))
        self._is_striped = dataset.block_shapes[0][1] >= dataset.width
        self._bytes_per_row = self.width * self.band_count * self.dtype.itemsize
        if self._is_striped or dataset.driver == "VRT":
            self._cache_bytes = int(np.clip(self._bytes_per_row * _CACHED_ROWS, MIN_CACHE_BYTES, _MAX_CACHE_BYTES))
        if self.is_remote:
            invalidate_cache([path for path in self._remote_paths if path != self.path])

    def _call_with_dataset[Result](
        self, function: Callable[[DatasetReader], Result], overview_factor: int = 1, *, is_opening: bool = False
    ) -> Result:
        def call_once() -> Result:
            with self._borrow_dataset(overview_factor) as dataset:
                return function(dataset)

        try:
            return call_with_retries(call_once, self._remote_paths) if self._remote_paths else call_once()
        except GDAL_ERRORS as error:
            describe_error = self._describe_open_error if is_opening else self._describe_read_error
            # GDAL's messages contain the URL with its credentials, so a remote error is not chained.
            cause = None if self._remote_paths else error
            raise InputError(f"{self.name}: {describe_error(get_root_message(error))}") from cause
        finally:
            if self._local_version and _get_file_version(self.path) != self._local_version:
                raise self._create_changed_error()

    @contextmanager
    def _borrow_dataset(self, overview_factor: int) -> Iterator[DatasetReader]:
        """Yield an open dataset for the exclusive use of the calling thread, and then return it to the pool."""
        level = self.overview_levels[overview_factor] if overview_factor > 1 else None
        if self._stale_paths:
            with self._lock:
                invalidate_cache(self._stale_paths)
                self._stale_paths = []
        # Each open dataset caches its own strips, so all threads share one dataset of a striped file under a lock.
        lock = self._lock if self._is_striped else nullcontext()
        # A VRT with local sources, besides itself, needs their sidecar files.
        skip_sidecars = bool(self._remote_paths) and len(self._file_names) <= len(self._remote_paths) + 1
        # Opening a VRT can open its sources, before they are known to be remote.
        may_use_http = self._remote_paths or self.path.lower().endswith(".vrt")
        http_context = configure_http(skip_sidecars=skip_sidecars) if may_use_http else nullcontext()
        with lock, configure_gdal(cache_bytes=self._cache_bytes), http_context:
            dataset = dataset_pool.acquire_dataset(self._source_id, level)
            if dataset is None:
                open_file = partial(open_dataset, self.path, **({} if level is None else {"overview_level": level}))
                dataset = call_with_credentials(self._location, open_file) if self.is_remote else open_file()
            try:
                yield dataset
            except BaseException:
                dataset.close()
                raise
            dataset_pool.release_dataset(self._source_id, level, dataset)

    def _create_changed_error(self) -> InputError:
        return InputError(f"{self.name}: changed while it was being read; run again when nothing writes to it")

    def _describe_open_error(self, gdal_message: str) -> str:
        if self.is_remote and "not recognized" not in gdal_message:
            return describe_remote_error("cannot be opened", gdal_message)
        path = Path(self.path)
        if not self.is_remote:
            if path.is_dir():
                return "is a directory; pass the raster files in it"
            if not path.exists():
                return describe_missing_path(path, "file")
            if not os.access(path, os.R_OK):
                return "cannot be read; check its permissions"
            if not path.stat().st_size:
                return "is empty; copy or download it again"
        if "not recognized" in gdal_message:
            return "is not a raster; pass a GeoTIFF or another format that GDAL reads"
        return self._describe_read_error(gdal_message)

    def _describe_read_error(self, gdal_message: str) -> str:
        if self.is_remote:
            return describe_remote_error("the download failed", gdal_message)
        if "No such file" in gdal_message and not is_remote(gdal_message):
            return f"refers to a missing file ({gdal_message}); restore that file"
        if self._remote_paths:
            return describe_remote_error("refers to a URL that cannot be read", gdal_message)
        return f"is damaged or truncated ({gdal_message}); copy or download it again"


def _resolve_gdal_path(location: str) -> str:
    """Return the path to open. That of a local file is absolute, because a worker has its own working directory."""
    if (local_path := get_local_path(location)) is None:
        return convert_to_gdal_path(location)
    # Any other text may be a GDAL connection string, such as `NETCDF:file.nc:variable`.
    return str(local_path) if os.path.lexists(local_path) else location


def _list_files(dataset: DatasetReader, depth: int = 0) -> list[str]:
    """Return the GDAL paths of the files that hold the pixels of `dataset`, including those of nested local VRTs."""
    # A GIS rewrites .aux.xml files to store statistics.
    file_names = [name for name in dataset.files if not name.endswith(".aux.xml")]
    for name in file_names[1:] if depth < _MAX_VRT_DEPTH else ():
        if name.lower().endswith(".vrt") and os.path.lexists(name):
            with suppress(*GDAL_ERRORS), open_dataset(name) as nested_dataset:
                file_names += _list_files(nested_dataset, depth + 1)
    return list(dict.fromkeys(file_names))


def _get_file_version(gdal_path: str) -> tuple[int, int] | None:
    """Return the size and modification time of a local file, or of the archive in /vsizip/scenes.zip/a.tif."""
    path, archive_count = re.subn(r"^/vsi(zip|gzip|tar)/", "", gdal_path)
    if archive_count:
        path = str(next(filter(os.path.isfile, Path(path).parents), path))
    with suppress(OSError, ValueError):
        stat = os.stat(path)  # noqa: PTH116
        return stat.st_size, stat.st_mtime_ns
    return None
