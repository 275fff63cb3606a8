"""Write the tabular formats: GeoPackage, FlatGeobuf, Shapefile and GeoParquet."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import pyogrio
from geopandas import GeoDataFrame
from pyogrio.errors import DataLayerError, DataSourceError
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from roadseg.common.warning_filters import suppress_library_warnings
from roadseg.errors import OutputError
from roadseg.geo.file_access import localize_output
from roadseg.graph.attributes import rename_conflicting_columns
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.antimeridian import split_at_antimeridian
from roadseg.graph.formats.metadata import METADATA_KEY, serialize_metadata

_SQLITE_SIGNATURE = b"SQLite format 3\0"
_RESERVED_NAMES = {"GPKG": ("fid", "geom")}
_MAX_NAME_BYTES = {"ESRI Shapefile": 10}
_logger = logging.getLogger("roadseg")


def copy_geopackage(existing_path: Path, staged_path: Path) -> None:
    """Copy the GeoPackage at `existing_path`, if there is one, so that `write_layer` replaces only its own layer."""
    if not existing_path.is_file():
        return
    with existing_path.open("rb") as stream:
        if stream.read(len(_SQLITE_SIGNATURE)) != _SQLITE_SIGNATURE:
            return
    # Unlike a file copy, VACUUM INTO includes the write-ahead log of a file that is open in QGIS, and omits free pages.
    try:
        with closing(sqlite3.connect(f"{existing_path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("VACUUM INTO ?", [str(staged_path.absolute())])
    except sqlite3.Error as error:
        raise OutputError(
            f"{existing_path}: its other layers cannot be copied ({error}); delete it, or choose another output"
        ) from error


def write_layer(table: GeoDataFrame, path: Path, driver: str, **options: Any) -> None:
    """Write `table` with the GDAL `driver` and pyogrio's `options`. Raise OSError if the file is incomplete."""
    try:
        with localize_output(path) as safe_path, suppress_library_warnings:
            pyogrio.write_dataframe(table, safe_path, driver=driver, **options)
            is_complete = _is_layer_complete(table, safe_path, options.get("layer"))
    except (DataSourceError, DataLayerError) as error:
        raise OSError("GDAL failed to write the file") from error
    if not is_complete:
        raise OSError("GDAL wrote an incomplete file")


def _is_layer_complete(table: GeoDataFrame, path: Path, layer: str | None) -> bool:
    """Read the layer back, because GDAL does not report a write error that occurs while it closes the file."""
    info = pyogrio.read_info(path, layer=layer)
    if info["driver"] == "GPKG" and not info["capabilities"]["fast_spatial_filter"]:
        return False  # the spatial index is missing
    return pyogrio.read_dataframe(path, layer=layer).shape == table.shape


def _write_edges(network: BaseNetwork, path: Path, driver: str, **options: Any) -> None:
    table = network.to_geodataframe()
    names = {name: name for name in table.columns.drop("geometry")}
    reserved_names = ["geometry", *_RESERVED_NAMES.get(driver, ())]
    old_names = rename_conflicting_columns(names, reserved_names, _MAX_NAME_BYTES.get(driver))
    new_names = {old_name: new_name for new_name, old_name in old_names.items() if new_name != old_name}
    if new_names:
        changes = ", ".join(f"{old_name} to {new_name}" for old_name, new_name in new_names.items())
        _logger.warning("%s: renamed columns that %s cannot store: %s", path.name, driver, changes)
    write_layer(table.rename(columns=new_names), path, driver, geometry_type="LineString", **options)


def write_geopackage(network: BaseNetwork, path: Path) -> None:
    network = split_at_antimeridian(network)
    _write_edges(network, path, "GPKG", layer="edges", layer_metadata={METADATA_KEY: serialize_metadata(network)})
    write_layer(network.nodes_to_geodataframe(), path, "GPKG", layer="nodes", geometry_type="Point")


def write_flatgeobuf(network: BaseNetwork, path: Path) -> None:
    network = split_at_antimeridian(network)
    _write_edges(network, path, "FlatGeobuf", layer="edges", layer_metadata={METADATA_KEY: serialize_metadata(network)})


def write_shapefile(network: BaseNetwork, path: Path) -> None:
    _write_edges(split_at_antimeridian(network), path, "ESRI Shapefile")


def write_parquet(network: BaseNetwork, path: Path) -> None:
    network = split_at_antimeridian(network)
    # GeoPandas writes the GeoParquet schema metadata but cannot add keys to it, so pyarrow rewrites the table.
    buffer = pa.BufferOutputStream()
    network.to_geodataframe().to_parquet(buffer, compression=None, index=False)
    table = pq.read_table(buffer.getvalue())
    table = table.replace_schema_metadata({**table.schema.metadata, METADATA_KEY: serialize_metadata(network)})
    with path.open("wb") as stream:
        pq.write_table(table, stream)
