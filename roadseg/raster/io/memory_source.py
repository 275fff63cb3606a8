"""Arrays and open rasterio datasets as a RasterSource."""

import threading
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from roadseg.errors import InputError, UsageError
from roadseg.geo.remote import GDAL_ERRORS, get_root_message
from roadseg.raster.io.dataset_source import DatasetSource
from roadseg.raster.io.gdal_env import configure_gdal
from roadseg.raster.io.source import RasterSource

# An array with at most this many columns and more bands is assumed to have its bands last.
_MAX_TRAILING_BAND_COUNT = 16


class ArraySource(RasterSource):
    """An ndarray, a masked array or a lazily loaded DataArray. It is neither copied nor modified."""

    def __init__(self, array: Any, name: str, **header: Any) -> None:
        """`array` has shape (rows, columns) or (bands, rows, columns). `header` sets attributes of RasterSource."""
        _validate_array(array, name)
        self.name = name
        self._array = array
        self.band_count, self.height, self.width = (1, *array.shape)[-3:]
        self.dtype = _get_read_dtype(array.dtype)
        self.nbits = 1 if array.dtype.kind == "b" else None
        self.has_mask_band = bool(np.ma.is_masked(array))
        self.color_interpretations = ("undefined",) * self.band_count
        self.descriptions = ("",) * self.band_count
        self.scales, self.offsets = (1.0,) * self.band_count, (0.0,) * self.band_count
        self.tags, self.overview_levels = {}, {}
        vars(self).update(header)
        self._fingerprint = uuid.uuid4().hex  # never matches the cached blocks of another call

    def read(self, bands: tuple[int, ...], window: Window, overview_factor: int = 1) -> ndarray:
        return (
            self._slice_window(window, overview_factor)[np.subtract(bands, 1)]
            .view(ndarray)
            .astype(self.dtype, copy=False)
        )

    def read_mask_band(self, window: Window, overview_factor: int = 1) -> ndarray:
        # As for a nodata value, a pixel is invalid only if all bands are masked.
        return ~np.ma.getmaskarray(self._slice_window(window, overview_factor)).all(axis=0)

    def get_fingerprint(self) -> list[Any]:
        return [self._fingerprint]

    def _slice_window(self, window: Window, step: int) -> ndarray:
        slices = (slice(start * step, stop * step, step) for start, stop in window.toranges())
        pixels = np.asanyarray(self._array[..., *slices])
        return pixels if pixels.ndim == 3 else pixels[None]


class OpenDatasetSource(DatasetSource):
    """A dataset that cannot be reopened by name, such as a WarpedVRT. Pickling converts it to an ArraySource."""

    def __init__(self, dataset: DatasetReader, name: str) -> None:
        self.name = name
        self._dataset = dataset
        self._lock = threading.Lock()
        self._fingerprint = uuid.uuid4().hex
        self._call_with_dataset(self._read_header)

    def get_fingerprint(self) -> list[Any]:
        return [self._fingerprint]

    def __reduce__(self) -> tuple[Any, ...]:
        window = Window(0, 0, self.width, self.height)
        pixels = self.read(tuple(range(1, self.band_count + 1)), window)
        if self.has_mask_band:
            pixels = np.ma.masked_array(pixels, np.broadcast_to(~self.read_mask_band(window), pixels.shape))
        header = {name: value for name, value in vars(self).items() if name not in ("_dataset", "_lock")}
        return ArraySource, (pixels, self.name), header

    def _call_with_dataset[Result](self, function: Callable[[DatasetReader], Result]) -> Result:
        with self._lock, configure_gdal():
            if self._dataset.closed:
                raise InputError(f"{self.name}: the rasterio dataset is closed; pass it inside its `with` block")
            try:
                return function(self._dataset)
            except GDAL_ERRORS as error:
                raise InputError(f"{self.name}: cannot be read ({get_root_message(error)}); check its source") from None


def _validate_array(array: Any, name: str) -> None:
    shape = tuple(array.shape)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{name}: dtype must be boolean, integer or floating-point, got {array.dtype}")
    if len(shape) not in (2, 3) or not all(shape):
        raise UsageError(f"{name}: shape must be (rows, columns) or (bands, rows, columns), got {shape}")
    if len(shape) == 3 and shape[2] <= _MAX_TRAILING_BAND_COUNT < shape[0]:
        raise UsageError(
            f"{name}: shape must be (bands, rows, columns), got {shape}; convert it with np.moveaxis(array, -1, 0)"
        )


def _get_read_dtype(dtype: np.dtype) -> np.dtype:
    """Return the data type that a GeoTIFF of an array of `dtype` would have."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype.newbyteorder("=")
