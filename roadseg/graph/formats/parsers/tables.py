"""Read GeoPandas objects, and GeoParquet with GeoPandas, because pyogrio's wheels have no Parquet driver."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from geopandas import GeoDataFrame, GeoSeries, read_parquet
from numpy import ndarray
from pandas import Series
from pyarrow import ArrowException
from pyarrow.parquet import read_schema

from roadseg.errors import InputError
from roadseg.graph.attributes import normalize_column
from roadseg.graph.formats.metadata import METADATA_KEY
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest


def convert_table(table: GeoDataFrame | GeoSeries, request: ReadRequest) -> RawLayer:
    if isinstance(table, GeoSeries):
        return RawLayer(table.to_numpy(), table.crs)
    if table.active_geometry_name not in table.columns:
        raise InputError(f"{request.name}: has no active geometry column; call set_geometry")
    columns = {str(name): column for name, column in table.items() if name != table.active_geometry_name}
    attributes = {name: _convert_column(columns[name]) for name in request.select_columns(columns)}
    return RawLayer(table.geometry.to_numpy(), table.crs, attributes)


def read_geoparquet(path: Path, request: ReadRequest) -> RawLayer:
    try:
        schema = read_schema(path)
        metadata = schema.metadata or {}
        if b"geo" not in metadata:
            raise InputError(f"{request.name}: is Parquet without GeoParquet metadata; export it as GeoParquet")
        geometry_name = json.loads(metadata[b"geo"])["primary_column"]
        names = request.select_columns(name for name in schema.names if name != geometry_name)
        table = read_parquet(path, columns=[*names, geometry_name], to_pandas_kwargs={"integer_object_nulls": True})
    except ArrowException as error:
        raise ValueError(str(error).replace(str(path), request.name)) from error
    return replace(convert_table(table, request), metadata=json.loads(metadata.get(METADATA_KEY.encode(), "{}")))


def _convert_column(column: Series) -> ndarray:
    is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fib"
    return normalize_column(
        np.where(column.isna(), np.array(None), column.astype(object)) if not is_numeric else column.to_numpy()
    )
