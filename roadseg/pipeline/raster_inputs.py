"""Conversion of the raster argument of `roadseg.predict` and `roadseg.vectorize` to the inputs of a job."""

import os
from collections.abc import Iterator, Sequence, Set
from typing import Any

from roadseg.errors import UsageError
from roadseg.raster.io.source_factory import is_raster_object, open_source
from roadseg.raster.io.stac import is_stac_item


def open_raster_inputs(value: Any, argument_name: str, *, transform: Any, source_crs: Any) -> list[Any]:
    """Return one raster, or a collection of them, as a list of paths, STAC items and `RasterSource` objects.

    `transform` and `source_crs` georeference a single array. Raises `UsageError` for any other type.
    """
    is_collection = isinstance(value, Sequence | Set | Iterator) and not isinstance(value, str | bytes)
    values = list(value) if is_collection else [value]
    has_georeferencing_arguments = transform is not None or source_crs is not None
    if has_georeferencing_arguments and not (
        len(values) == 1 and is_raster_object(values[0]) and hasattr(values[0], "ndim")
    ):
        raise UsageError(
            f"transform and source_crs apply only if {argument_name} is one array; "
            "omit them for a file, a dataset or a list"
        )
    return [
        item
        if isinstance(item, str | os.PathLike) or is_stac_item(item)
        else open_source(item, transform=transform, source_crs=source_crs, name=argument_name)
        for item in values
    ]
