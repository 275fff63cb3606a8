"""Type checks of the arguments of `evaluate`, and opening those that are rasters in memory."""

import os
from typing import Any, TypeIs

from roadseg.errors import UsageError
lazy from roadseg.raster.io.source import RasterSource
lazy from roadseg.raster.io.source_factory import is_raster_object, open_source
lazy from roadseg.raster.masks.reader import read_grid

_INPUT_TYPES = (
    "a path, a URL, a NumPy array, a tensor, a rasterio dataset, a rioxarray DataArray, a RoadNetwork, "
    "a GeoDataFrame, a GeoSeries or a shapely geometry"
)


def is_path(value: object) -> TypeIs[str | os.PathLike[str]]:
    """Return True for a path or URL."""
    return isinstance(value, (str, os.PathLike))


def open_mask_object(value: Any, name: str) -> RasterSource:
    """Open the input `name`, which is neither a path nor a vector object. Raises UsageError unless it is a raster."""
    if not is_raster_object(value):
        raise UsageError(f"{name} must be {_INPUT_TYPES}, got {type(value).__name__}")
    return open_source(value, name=name)


def open_raster_object(value: Any, name: str) -> Any:
    """Return a raster object as a RasterSource, and a path or None unchanged. Raises UsageError otherwise."""
    return value if value is None or is_path(value) else open_source(value, name=name)


def georeference_arrays(values: dict[str, Any], transform: Any, source_crs: Any) -> list[Any]:
    """Return `values`, given by argument name, with `transform` and `source_crs` applied to the arrays among them.

    An input that has its own georeferencing keeps it. Raises UsageError if the two arguments apply to no input.
    """
    if transform is None and source_crs is None:
        return list(values.values())
    sources = {
        name: open_source(value, transform=transform, source_crs=source_crs, name=name)
        for name, value in values.items()
        if is_raster_object(value) and read_grid(open_source(value, name=name)) is None
    }
    if not sources:
        raise UsageError(
            "transform and source_crs apply only to arrays without georeferencing; for vectors, pass assume_crs"
        )
    return list((values | sources).values())
