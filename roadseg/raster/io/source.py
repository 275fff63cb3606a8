"""The interface of a raster that is read in windows, whether it is a file, a URL or an object in memory."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from affine import Affine
from numpy import ndarray
from rasterio.windows import Window


class RasterSource(ABC):
    """The header of a raster, and thread-safe reads that raise InputError. Picklable. Create it with `open_source`."""

    name: str  # to show in messages
    path: str | None = None  # the GDAL path, or None for an object in memory
    is_remote: bool = False
    width: int
    height: int
    band_count: int
    dtype: np.dtype
    transform: Affine = Affine.identity()
    crs: Any = None
    gcps: tuple[Any, Any] = ((), None)  # the ground control points and their CRS
    rpcs: Any = None
    rpc_default_height_m: float | None = None
    nodata: float | None = None
    has_mask_band: bool = False
    color_interpretations: tuple[str, ...]
    descriptions: tuple[str, ...]  # in lower case
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    nbits: int | None = None
    palette: ndarray | None = None  # an RGBA lookup table, shape (4, values)
    tags: dict[str, str]
    is_lossy: bool = False
    overview_levels: dict[int, int]  # the level index of each usable overview, keyed by its decimation factor

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def read(self, bands: tuple[int, ...], window: Window, overview_factor: int = 1) -> ndarray:
        """Read the 1-based `bands` in `window` of an overview into a new array of shape (bands, rows, columns)."""

    @abstractmethod
    def read_mask_band(self, window: Window, overview_factor: int = 1) -> ndarray:
        """Read the mask band in `window` of an overview into a new boolean array that is True for valid pixels."""

    @abstractmethod
    def get_fingerprint(self) -> list[Any]:
        """Return values that change when the pixels change."""

    def get_overview_size(self, factor: int) -> tuple[int, int]:
        """Return the width and height of the overview with the decimation `factor`."""
        return -(-self.width // factor), -(-self.height // factor)

    def reserve_row_cache(self, row_count: int) -> bool:
        """Enlarge GDAL's cache for `row_count` rows of a striped file. Return False if they do not fit."""
        return True

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise InputError if a file of the raster has changed since it was opened."""
