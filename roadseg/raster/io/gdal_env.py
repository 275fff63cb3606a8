"""GDAL configuration for reads and writes. Options that the user has set take precedence, and all are restored."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from rasterio.env import get_gdal_config, set_gdal_config

from roadseg.common.shared_context import SharedContext
from roadseg.common.warning_filters import suppress_library_warnings
from roadseg.geo.remote import apply_default_options

MIN_CACHE_BYTES = 64 << 20

_DEFAULT_OPTIONS = {
    # Without the first two, GDAL reads the missing part of a truncated JPEG or PNG as blank and reports no error.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GDAL_TIFF_INTERNAL_MASK": "YES",
}


@contextmanager
def _restore_cache_limit() -> Iterator[None]:
    original_bytes = get_gdal_config("GDAL_CACHEMAX")
    try:
        yield
    finally:
        set_gdal_config("GDAL_CACHEMAX", original_bytes)


class _BlockCacheLimit:
    """Limits GDAL's block cache, by default 5% of memory, while any thread is inside `reserve_bytes`.

    The limit is process-wide, so the thread-local `rasterio.Env` cannot restore it.
    """

    def __init__(self) -> None:
        self._restore_context = SharedContext(_restore_cache_limit)
        self._lock = threading.Lock()
        self._limit_bytes = 0

    @contextmanager
    def reserve_bytes(self, byte_count: int) -> Iterator[None]:
        """Set the limit to at least `byte_count`, unless the environment variable GDAL_CACHEMAX is set."""
        with self._restore_context:
            with self._lock:
                # The limit never decreases: reading one file would otherwise evict strips that another reuses.
                self._limit_bytes = max(self._limit_bytes, byte_count)
                if "GDAL_CACHEMAX" not in os.environ:
                    set_gdal_config("GDAL_CACHEMAX", self._limit_bytes)
            yield


_block_cache_limit = _BlockCacheLimit()


@contextmanager
def configure_gdal(*, cache_bytes: int = MIN_CACHE_BYTES) -> Iterator[None]:
    """Apply roadseg's GDAL options and a block cache of at least `cache_bytes`."""
    with _block_cache_limit.reserve_bytes(cache_bytes), apply_default_options(_DEFAULT_OPTIONS):
        yield


def open_dataset(*args: Any, **options: Any) -> Any:
    """Call `rasterio.open` with NotGeoreferencedWarning suppressed."""
    with suppress_library_warnings:
        return rasterio.open(*args, **options)
