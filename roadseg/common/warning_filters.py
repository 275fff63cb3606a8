"""Suppression of irrelevant library warnings, without changing the caller's warning filters.

rasterio and shapely temporarily ignore all warnings and then restore the previous filters. The filters are
process-wide, so if two threads do this concurrently, one of them restores the other's "ignore all" state.
Exiting `suppress_library_warnings` restores the caller's filters in that case too.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from roadseg.common.shared_context import SharedContext

# Warnings about missing georeferencing, which roadseg reports itself. They are matched by message instead of by
# class, because training from a pack must run without rasterio.
_IGNORED_MESSAGES = "Dataset has no geotransform|The given matrix is equal to Affine.identity|'crs' was not provided"


@contextmanager
def _install_filter() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _IGNORED_MESSAGES)
        yield


suppress_library_warnings = SharedContext(_install_filter)
