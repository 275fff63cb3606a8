"""Opening any supported raster input as a RasterSource. torch and xarray are recognized without being imported."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy import ndarray
from rasterio.io import DatasetReader, DatasetReaderBase

from roadseg.common.source_names import get_display_name, is_remote
from roadseg.errors import UsageError
from roadseg.geo.crs import parse_crs
from roadseg.raster.io.file_source import FileSource
from roadseg.raster.io.memory_source import ArraySource, OpenDatasetSource
from roadseg.raster.io.source import RasterSource

# `Any` stands for a DataArray or a tensor, whose libraries may not be installed.
type RasterInput = str | os.PathLike[str] | RasterSource | DatasetReaderBase | ndarray | Any

_DEFAULT_ARRAY_NAME = "array"


def is_raster_object(value: object) -> bool:
    """Return True if `value` is a raster that `open_source` accepts, other than a path or URL."""
    return isinstance(value, (RasterSource, DatasetReaderBase)) or _is_array(value)


def open_source(
    value: RasterInput, *, transform: Affine | None = None, source_crs: Any = None, name: str | None = None
) -> RasterSource:
    """Return the raster `value` as a RasterSource. Only its header is read.

    Args:
        value: A path, a URL, a rasterio dataset, a DataArray, an ndarray or a tensor. A RasterSource is returned
            unchanged. An array has shape (rows, columns) or (bands, rows, columns).
        transform: The geotransform of an array. It does not apply to files and datasets.
        source_crs: The CRS of `transform`.
        name: The name of an object in messages and output file names, unless the object is read from a file.
    """
    if isinstance(value, RasterSource):
        return value
    if isinstance(value, (str, os.PathLike)):
        return FileSource(value)
    if isinstance(value, DatasetReaderBase):
        return _open_dataset(value, name)
    if not _is_array(value):
        raise UsageError(
            f"{name or 'a raster'} must be a path, a URL, a rasterio dataset, a rioxarray DataArray, a NumPy array "
            f"or a tensor, got {type(value).__name__}"
        )
    name = name or _DEFAULT_ARRAY_NAME
    header: dict[str, Any] = {}
    if _is_instance(value, "torch", "Tensor"):
        value = _convert_tensor(value)
    elif _is_instance(value, "xarray", "DataArray") and hasattr(value, "rio"):
        value, header = _read_data_array_header(value)
    if transform is not None:
        if not isinstance(transform, Affine):
            raise UsageError(f"transform must be an affine.Affine, such as dataset.transform, got {transform!r}")
        header["transform"] = transform
    if source_crs is not None:
        if "transform" not in header:
            raise UsageError(f"{name}: source_crs requires transform; pass both, or only pixel_size_m")
        header["crs"] = parse_crs(source_crs, "source_crs").srs  # type: ignore[union-attr]
    return ArraySource(value, name, **header)


def _is_array(value: object) -> bool:
    return (
        isinstance(value, ndarray)
        or _is_instance(value, "torch", "Tensor")
        or _is_instance(value, "xarray", "DataArray")
    )


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def _convert_tensor(tensor: Any) -> ndarray:
    needs_float32 = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16
    return (tensor.float() if needs_float32 else tensor).numpy(force=True)


def _open_dataset(dataset: DatasetReaderBase, name: str | None) -> RasterSource:
    """Reopen the file of `dataset` if that gives the same raster, because threads and workers can then share it."""
    is_plain_reader = type(dataset) is DatasetReader and not dataset.options
    if is_plain_reader and (Path(dataset.name).is_file() or is_remote(dataset.name)):
        return FileSource(dataset.name)
    is_unnamed = "/vsimem/" in dataset.name or not is_plain_reader
    return OpenDatasetSource(dataset, (name or "dataset") if is_unnamed else get_display_name(dataset.name))


def _read_data_array_header(array: Any) -> tuple[Any, dict[str, Any]]:
    """Return `array` with its dimensions in rasterio's order, and the attributes of RasterSource that it declares."""
    from rioxarray.exceptions import MissingSpatialDimensionError

    try:
        spatial_dimensions = (array.rio.y_dim, array.rio.x_dim)
    except MissingSpatialDimensionError:
        return array, {}
    header = {"crs": array.rio.crs, "nodata": array.rio.nodata}
    # The stored transform is more precise than one from the coordinates, but slicing with a step leaves it stale.
    stored, recalculated = array.rio.transform(), array.rio.transform(recalc=True)
    if not recalculated.is_identity:
        header["transform"] = stored if np.allclose(stored[:6], recalculated[:6], rtol=1e-7, atol=0) else recalculated
    header["tags"] = {key: str(value) for key, value in array.attrs.items()}

    array = array.squeeze([key for key, size in array.sizes.items() if size == 1 and key not in spatial_dimensions])
    array = array.transpose(..., *spatial_dimensions)
    band_count = array.shape[0] if array.ndim > 2 else 1
    band_labels = array[array.dims[0]].to_numpy() if array.ndim > 2 else np.ones(1, int)
    descriptions = np.atleast_1d(array.attrs.get("long_name", ()))
    if band_labels.dtype.kind in "OUT":
        descriptions = band_labels
    elif band_labels.dtype.kind in "iu" and 1 <= band_labels.min() <= band_labels.max() <= len(descriptions):
        descriptions = descriptions[band_labels - 1]  # `sel(band=...)` keeps the names of all bands
    if len(descriptions) == band_count:
        header["descriptions"] = tuple(str(text or "").strip().lower() for text in descriptions)
    if array.encoding.get("rasterio_dtype") == "uint8" and band_count > 3:
        # `masked=True` converts 8-bit data to floats, for which the default band order differs.
        header["color_interpretations"] = ("red", "green", "blue", *("undefined",) * (band_count - 3))
    for attribute, key in (("scales", "scale_factor"), ("offsets", "add_offset")):
        if key in array.attrs:
            header[attribute] = (float(array.attrs[key]),) * band_count
    return array, header
