"""Read lines and polygons from vector files and Python objects."""

import logging
import os
import sys
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS
from pyproj.exceptions import CRSError
from shapely import GeometryType
from shapely.errors import ShapelyError
lazy from geopandas import GeoDataFrame, GeoSeries

from roadseg.common.source_names import get_display_name
from roadseg.errors import InputError, UsageError
from roadseg.geo.crs import WGS84, is_in_degree_range, parse_horizontal_crs
from roadseg.geo.grid import Grid
from roadseg.graph.attributes import MEASUREMENT_DECIMALS, Attributes, get_value_type
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.metadata import parse_footprint
from roadseg.graph.formats.parsers.files import DECOMPRESSORS, STDIN_PATH, read_file
from roadseg.graph.formats.parsers.files import VECTOR_SUFFIXES as VECTOR_SUFFIXES
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest
from roadseg.graph.osm_data import OsmWays
from roadseg.graph.road_classes import Selection, select_lines
lazy from roadseg.graph.formats.parsers.tables import convert_table

type VectorSource = str | os.PathLike[str] | GeoDataFrame | GeoSeries | shapely.Geometry | BaseNetwork

_GEOMETRY_TYPES = {"Line": GeometryType.LINESTRING, "Polygon": GeometryType.POLYGON}
# What the parsers raise for malformed contents. ElementTree's ParseError is a SyntaxError.
_PARSE_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError),
    *(EOFError, SyntaxError, zlib.error, ShapelyError),
)
_MAX_REASON_LENGTH = 200
_MAX_COORDINATE = 2e8  # the equator is 1.3e8 feet long
_MAX_MEDIAN_STEP_DEGREES = 0.01  # vertices that are closer than this cannot plausibly be in metres or feet
_logger = logging.getLogger("roadseg")


@dataclass(frozen=True)
class VectorLayer:
    """The geometries of one type that were read from a source."""

    geometries: ndarray  # 2D LineStrings or Polygons
    crs: CRS | None  # None for local metres or an unknown CRS
    footprint: shapely.Geometry | None = None  # the area that the source covers, in `crs`
    declares_crs: bool = True  # False if `crs` is unknown, a format's default, or inferred from the coordinates
    attributes: Attributes = field(default_factory=dict)  # one row per geometry; empty unless requested
    osm: OsmWays | None = None  # the objects of an OSM file, if attributes were requested


def read_lines(
    source: VectorSource,
    *,
    layer: str | None = None,
    selection: Selection = "roads",
    with_attributes: bool = False,
    pixel_grid: Grid | None = None,
) -> VectorLayer:
    """Read the LineStrings of `source`, exploding multi-part geometries.

    Args:
        source: A path, a URL, "-" for stdin, or an object for which `is_vector_object` is true.
        layer: The layer to read if there are several.
        selection: The lines to keep if attributes classify them: "roads" for those that motor vehicles use,
            "reference" for every highway, or "all". Only a reference has the bounds of an OSM extract as its footprint.
        with_attributes: Whether to return `attributes` and `osm`.
        pixel_grid: The grid for a SpaceNet submission, which is in pixel coordinates.
    """
    request = ReadRequest(get_vector_name(source), "Line", layer, with_attributes, pixel_grid)
    return _read_layer(source, request, selection)


def read_polygons(source: VectorSource, *, layer: str | None = None, with_attributes: bool = False) -> VectorLayer:
    """Read the Polygons of `source`, exploding multi-part geometries. The arguments are those of `read_lines`."""
    return _read_layer(source, ReadRequest(get_vector_name(source), "Polygon", layer, with_attributes), "all")


def is_vector_object(value: Any) -> bool:
    """Return True for a GeoDataFrame, a GeoSeries, a shapely geometry or a network, without importing GeoPandas."""
    if isinstance(value, shapely.Geometry | BaseNetwork):
        return True
    return "geopandas" in sys.modules and isinstance(value, GeoDataFrame | GeoSeries)


def get_vector_name(source: VectorSource) -> str:
    """Return the name of `source` for messages."""
    if not isinstance(source, str | os.PathLike):
        return f"<{type(source).__name__}>"
    return "stdin" if os.fspath(source) == STDIN_PATH else get_display_name(os.fspath(source))


def get_vector_suffix(path: str | Path) -> str:
    """Return the lower-case extension of a path or URL, ignoring a final `.gz` or `.bz2`."""
    name = Path(get_display_name(path).lower())
    return Path(name.stem).suffix if name.suffix in DECOMPRESSORS else name.suffix


def _read_layer(source: VectorSource, request: ReadRequest, selection: Selection) -> VectorLayer:
    name = request.name
    try:
        raw_layer = _read_raw_layer(source, request)
        crs = parse_horizontal_crs(raw_layer.crs) if raw_layer.crs else None
        footprint = parse_footprint(raw_layer.metadata)
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror or error}); check the path and the file") from error
    except CRSError as error:
        raise InputError(f"{name}: declares a CRS that PROJ does not recognize; use an EPSG code") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: has text that is not valid {error.encoding.upper()}; save it as UTF-8") from error
    except _PARSE_ERRORS as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{name}: is corrupt ({reason[:_MAX_REASON_LENGTH]}); export it again") from error
    if footprint is None and selection == "reference":
        footprint = raw_layer.extract_bounds

    geometries, rows = _select_geometries(raw_layer.geometries, request)
    is_kept = select_lines(raw_layer.attributes, len(raw_layer.geometries), selection)[rows]
    if not is_kept.all():
        kind = "roads for motor vehicles" if selection == "roads" else "highways"
        _logger.info("%s: excluded %d of %d lines, which are not %s", name, (~is_kept).sum(), len(is_kept), kind)
    attributes = raw_layer.attributes if request.with_attributes else {}
    attributes = _parse_measurements({key: values[rows[is_kept]] for key, values in attributes.items()})
    layer = VectorLayer(geometries[is_kept], crs, footprint, attributes=attributes, osm=raw_layer.osm)
    return _drop_invalid_footprint(name, _resolve_crs(name, layer, raw_layer))


def _read_raw_layer(source: VectorSource, request: ReadRequest) -> RawLayer:
    if isinstance(source, str | os.PathLike):
        return read_file(os.fspath(source), request)
    if isinstance(source, shapely.Geometry):
        return RawLayer(np.array([source], object), None, defaults_to_wgs84=True)
    if isinstance(source, BaseNetwork):
        metadata = {"local": source.crs is None, "footprint": source.footprint}
        needs_columns = request.with_attributes or request.select_columns(source.attributes)
        return RawLayer(
            source.lines(), source.crs, source.get_columns() if needs_columns else {}, metadata, osm=source.osm
        )
    if is_vector_object(source):
        return convert_table(source, request)
    raise UsageError(
        "vector input must be a path, a URL, a GeoDataFrame, a GeoSeries, a shapely geometry or a RoadNetwork, "
        f"got {type(source).__name__}"
    )


def _select_geometries(geometries: ndarray, request: ReadRequest) -> tuple[ndarray, ndarray]:
    """Explode `geometries`. Return the 2D parts of the requested type, and each one's index in `geometries`."""
    name, type_name = request.name, request.type_name.lower()
    is_null = shapely.is_missing(geometries) | shapely.is_empty(geometries)
    parts, rows = geometries[~is_null], np.flatnonzero(~is_null)
    while (shapely.get_type_id(parts) >= GeometryType.MULTIPOINT).any():
        parts, parent_indices = shapely.get_parts(parts, return_index=True)
        rows = rows[parent_indices]
    part_types = shapely.get_type_id(parts)
    part_types[part_types == GeometryType.LINEARRING] = GeometryType.LINESTRING
    is_selected = (part_types == _GEOMETRY_TYPES[request.type_name]) & ~shapely.is_empty(parts)
    if not is_selected.any() and request.type_name == "Line" and (part_types == GeometryType.POLYGON).any():
        raise InputError(f"{name}: contains polygons and no lines; pass centre lines or a rasterized mask")
    skipped_count = int(is_null.sum()) + len(set(rows[~is_selected].tolist()))
    if skipped_count == 1:
        _logger.warning("%s: skipped 1 feature that is null or not a %s", name, type_name)
    elif skipped_count:
        _logger.warning("%s: skipped %d features that are null or not %ss", name, skipped_count, type_name)
    parts = parts[is_selected]
    return shapely.force_2d(parts) if (shapely.get_coordinate_dimension(parts) > 2).any() else parts, rows[is_selected]


def _parse_measurements(attributes: Attributes) -> Attributes:
    """Convert roadseg's measurements to floats. OSM and CSV store them as text, and other writers drop `.0`."""
    for name in attributes.keys() & MEASUREMENT_DECIMALS:
        if get_value_type(attributes[name]) in (str, int):
            with suppress(ValueError):  # another column of the same name, such as a `confidence` of "high"
                attributes[name] = np.array([None if value == "" else value for value in attributes[name]], np.float64)
    return attributes


def _drop_invalid_footprint(name: str, layer: VectorLayer) -> VectorLayer:
    """Drop a footprint that cannot be in the layer's CRS. ogr2ogr and QGIS reproject a file but not its metadata."""
    if layer.footprint is None or layer.footprint.is_empty:
        return layer
    limit = 540 if layer.crs and layer.crs.is_geographic else _MAX_COORDINATE  # longitudes may be unwrapped
    is_in_range = np.abs(layer.footprint.bounds).max() <= limit
    extent = shapely.box(*shapely.total_bounds(layer.geometries)) if len(layer.geometries) else None
    if is_in_range and (extent is None or extent.intersects(layer.footprint.envelope)):
        return layer
    _logger.warning("%s: has all its roads outside its stored footprint, so the footprint is ignored", name)
    return replace(layer, footprint=None)


def _resolve_crs(name: str, layer: VectorLayer, raw_layer: RawLayer) -> VectorLayer:
    """Validate the coordinates against the CRS. If the file declares none, infer whether they are in degrees."""
    points = shapely.get_coordinates(layer.geometries)
    max_x, max_y = np.abs(points).max(axis=0, initial=0)
    if not (max_x < _MAX_COORDINATE and max_y < _MAX_COORDINATE):  # comparisons with NaN are false
        raise InputError(f"{name}: has coordinates that are NaN or exceed {_MAX_COORDINATE:g}; remove those features")
    if (raw_layer.metadata or {}).get("local"):
        return replace(layer, crs=None)
    if layer.crs:
        is_geographic = layer.crs.is_geographic
    else:
        is_geographic = len(points) > 1 and np.median(np.abs(np.diff(points, axis=0))) < _MAX_MEDIAN_STEP_DEGREES
    can_be_degrees = is_in_degree_range((max_x, max_y))
    if is_geographic and not can_be_degrees:
        has_swapped_axes = max_x <= 90 and max_y <= 180
        if has_swapped_axes or layer.crs:
            remedy = "put longitude before latitude" if has_swapped_axes else "correct the file's CRS"
            raise InputError(
                f"{name}: coordinates reach x={max_x:g}, y={max_y:g}, outside the range of longitude and latitude; "
                f"{remedy}"
            )
    if layer.crs is None:
        is_wgs84 = can_be_degrees and (raw_layer.defaults_to_wgs84 or is_geographic)
        return replace(layer, crs=WGS84 if is_wgs84 else None, declares_crs=False)
    return layer
