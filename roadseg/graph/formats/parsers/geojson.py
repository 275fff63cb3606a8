"""Parse GeoJSON and GeoJSON sequences.

GDAL's parser is not used: it drops foreign members such as METADATA_KEY, and pyogrio's import of pandas is slow.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from shapely.geometry import shape

from roadseg.errors import InputError
from roadseg.graph.formats.metadata import METADATA_KEY
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest, build_attributes

MAX_NESTING_DEPTH = 32

# What precedes a JSON text: whitespace, RFC 8142's record separator, a byte order mark of a concatenated file, or the
# country code column of Microsoft's road detections.
_SEPARATOR_PATTERN = re.compile(r"[\s\x1e\ufeff]*+(?:\w++\t(?={))?")


def parse_geojson(data: bytes, request: ReadRequest) -> RawLayer | None:
    """Parse one JSON text or a sequence of them. Return None for other JSON formats, such as Esri JSON and TopoJSON."""
    try:
        documents = list(_generate_documents(_decode_text(data), request))
        if len(documents) == 1 and not _is_geojson(documents[0]):
            return None
        return _build_layer(documents, request)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from error
    except RecursionError:
        raise InputError(
            f"{request.name}: is nested more than {MAX_NESTING_DEPTH} levels deep, which is the limit; "
            "export it as a FeatureCollection of simple geometries"
        ) from None


def _decode_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:  # Older Windows programs write their code page instead of UTF-8.
        return data.decode("cp1252", errors="replace")


def _generate_documents(text: str, request: ReadRequest) -> Iterator[Any]:
    object_hook = None if request.with_attributes else _create_property_filter(request)
    decode = json.JSONDecoder(object_hook=object_hook, strict=False).raw_decode
    position = 0
    while (separator := _SEPARATOR_PATTERN.match(text, position)) and separator.end() < len(text):
        document, position = decode(text, separator.end())
        yield from document if isinstance(document, list) else [document]


def _create_property_filter(request: ReadRequest) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return a hook that discards unused properties. In a city's OSM export they use more memory than the lines."""
    select_columns = cache(request.select_columns)

    def filter_properties(json_object: dict[str, Any]) -> dict[str, Any]:
        if "geometry" in json_object and type(properties := json_object.get("properties")) is dict and properties:
            keys = select_columns(tuple(properties))
            json_object["properties"] = {key: properties[key] for key in keys} if keys else None
        return json_object

    return filter_properties


def _is_geojson(document: Any) -> bool:
    return isinstance(document, dict) and document.get("type") not in (None, "Topology")


def _build_layer(documents: list[Any], request: ReadRequest) -> RawLayer:
    parts: list[Any] = []
    records: list[dict[str, Any]] = []
    _collect_parts(documents, {}, parts, records, MAX_NESTING_DEPTH)
    header = documents[0] if documents else {}
    crs, metadata = _get_legacy_crs(header), header.get(METADATA_KEY)
    attributes = build_attributes(records, request)
    return RawLayer(_build_geometries(parts), crs, attributes, metadata, defaults_to_wgs84=True)


def _collect_parts(
    json_objects: list[Any], record: dict[str, Any], parts: list[Any], records: list[dict[str, Any]], max_depth: int
) -> None:
    """Append each simple geometry in `json_objects` to `parts`, and the properties of its feature to `records`.

    A part is a line's list of positions, another geometry's object, or None for a null geometry. A MultiLineString is
    exploded here, because shapely would reject all of it for one part with a single point.
    """
    if max_depth == 0:
        raise RecursionError
    for json_object in json_objects:
        geometry, properties = json_object, record
        if json_object and ("geometry" in json_object or json_object.get("type") in (None, "Feature")):
            geometry, properties = json_object.get("geometry"), json_object.get("properties") or {}
        match geometry["type"] if geometry else None:
            case "LineString":
                new_parts = [geometry["coordinates"]]
            case "MultiLineString":
                new_parts = geometry["coordinates"] or [None]
            case "FeatureCollection":
                _collect_parts(geometry["features"], properties, parts, records, max_depth - 1)
                continue
            case "GeometryCollection":
                _collect_parts(geometry["geometries"] or [None], properties, parts, records, max_depth - 1)
                continue
            case _:
                new_parts = [geometry]
        parts += new_parts
        records += [properties] * len(new_parts)


def _build_geometries(parts: list[Any]) -> ndarray:
    """Return a geometry for each part, or None. Lines are built in one call."""
    geometries = np.full(len(parts), None)
    line_indices = [index for index, part in enumerate(parts) if type(part) is list and len(part) > 1]
    with np.errstate(invalid="ignore"):  # the caller reports NaN coordinates
        if line_indices:
            geometries[line_indices] = _build_lines([parts[index] for index in line_indices])
        for index, part in enumerate(parts):
            if part and type(part) is not list:
                geometries[index] = shape(part)
    return geometries


def _build_lines(lines: list[list[Any]]) -> ndarray:
    positions = list(chain.from_iterable(lines))
    if set(map(type, positions)) != {list} or min(dimensions := set(map(len, positions))) < 2:
        raise ValueError("a position is not an array of at least 2 numbers")
    if dimensions != {2}:
        positions = [position[:2] for position in positions]
    points = np.fromiter(chain.from_iterable(positions), np.float64, 2 * len(positions)).reshape(-1, 2)
    return shapely.linestrings(points, indices=np.repeat(np.arange(len(lines)), list(map(len, lines))))


def _get_legacy_crs(document: dict[str, Any]) -> str | None:
    """Return the definition in the `crs` member, which GeoJSON had before RFC 7946."""
    properties = (document.get("crs") or {}).get("properties", {})
    return properties.get("name") or (f"EPSG:{properties['code']}" if "code" in properties else properties.get("href"))
