"""Read the formats that GDAL's vector drivers support."""

import json
import mmap
import re
import struct
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from numpy import ndarray
from pyogrio.errors import DataLayerError, DataSourceError

from roadseg.errors import InputError
from roadseg.graph.attributes import concatenate_attributes, list_values, normalize_column
from roadseg.graph.formats.kml import GDAL_FIELD_NAMES
from roadseg.graph.formats.metadata import METADATA_KEY
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest

# GDAL recognizes every valid file with one of these extensions.
_SUPPORTED_SUFFIXES = (".gpkg", ".shp", ".fgb", ".gdb", ".gml", ".kml", ".gpx")
# The layers of these formats are directories or kinds of line within one data set, so all of them are read.
_MERGED_LAYER_SUFFIXES = (".kml", ".gpx")
_PIXEL_GEOMETRY_COLUMN, _IMAGE_ID_COLUMN = "WKT_Pix", "ImageId"  # of a SpaceNet submission
_CSV_OPTIONS = {
    "GEOM_POSSIBLE_NAMES": f"WKT,geometry,geom,the_geom,wkb_geometry,wkt_geom,geometry_wkt,{_PIXEL_GEOMETRY_COLUMN}",
    "KEEP_GEOM_COLUMNS": "NO",
}
_KML_METADATA_PATTERN = re.compile(rb'<Data name="%s">\s*<value>([^<]*)<' % METADATA_KEY.encode())


def read_with_gdal(path: Path, request: ReadRequest) -> RawLayer:
    """Read the file or directory `path`, which must be safe for pyogrio (see `localize_input`)."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".csv", ".tsv"):
            return _read_csv(path, request)
        layer_types = dict(pyogrio.list_layers(path).tolist())
        if suffix in _MERGED_LAYER_SUFFIXES and request.layer not in layer_types:
            raw_layer = _merge_layers(
                [_read_layer(path, name, request) for name in _list_candidates(layer_types, request)]
            )
        else:
            raw_layer = _read_layer(path, _select_layer(layer_types, request), request)
    except (DataSourceError, DataLayerError) as error:
        if "not recognized" in str(error) and suffix not in _SUPPORTED_SUFFIXES:
            raise InputError(
                f"{request.name}: unsupported input format; convert it to GeoPackage, GeoJSON or GeoParquet"
            ) from error
        reason = str(error).replace(f"'{path}' ", "").replace(str(path.with_suffix("")), path.stem)
        raise ValueError(reason.partition("; It might")[0].rstrip(". \n")) from error
    return _clean_kml_layer(path, raw_layer) if suffix == ".kml" else raw_layer


def _list_candidates(layer_types: dict[str, str | None], request: ReadRequest) -> list[str]:
    """Return the layers that can hold the requested geometries. `layer_types` has GDAL's geometry type names."""
    return [
        layer
        for layer, layer_type in layer_types.items()
        if layer_type and (request.type_name in layer_type or layer_type.startswith(("Unknown", "Geometry")))
    ]


def _select_layer(layer_types: dict[str, str | None], request: ReadRequest) -> str:
    spatial_layers = [layer for layer, layer_type in layer_types.items() if layer_type]
    if not spatial_layers:
        raise InputError(f"{request.name}: contains no geometry; pass a vector file or a mask")
    if request.layer in spatial_layers:
        return request.layer
    # One --layer can apply to two files, so it is ignored for a single-layer file and for roadseg's own GeoPackage.
    if len(spatial_layers) == 1:
        return spatial_layers[0]
    candidates = _list_candidates(layer_types, request)
    if len(candidates) == 1 and (request.layer is None or candidates == ["edges"]):
        return candidates[0]
    if request.layer is None and candidates[:2] == ["lines", "multilinestrings"]:
        return "lines"  # ogr2ogr's conversion of OSM data, whose other line layers hold relations
    problem = "has several layers" if request.layer is None else f"has no layer {request.layer!r}"
    raise InputError(f"{request.name}: {problem}; choose one of {', '.join(spatial_layers)} with --layer")


def _read_layer(path: Path, layer: str | None, request: ReadRequest, **open_options: str) -> RawLayer:
    info = pyogrio.read_info(path, layer=layer, **open_options)
    if info["driver"] == "ESRI Shapefile":
        _check_shapefile_sizes(path / f"{layer}.shp" if path.is_dir() else path)
    columns = request.select_columns(info["fields"].tolist())
    header, _, wkb_geometries, field_values = pyogrio.raw.read(
        path, layer=layer, columns=columns, force_2d=True, datetime_as_string=True, **open_options
    )
    if wkb_geometries is None:
        raise InputError(f"{request.name}: contains no geometry; store it as WKT in a column named `geometry`")
    if info["driver"] == "FlatGeobuf" and len(wkb_geometries) < info["features"]:
        raise ValueError(f"truncated after {len(wkb_geometries)} of {info['features']} features")
    attributes = {
        name: _convert_field(values, dtype)
        for name, dtype, values in zip(header["fields"], header["dtypes"], field_values, strict=True)
    }
    metadata = json.loads((info["layer_metadata"] or {}).get(METADATA_KEY, "{}"))
    return RawLayer(shapely.from_wkb(wkb_geometries, on_invalid="ignore"), header["crs"], attributes, metadata)


def _convert_field(values: ndarray, dtype_name: str) -> ndarray:
    """Normalize a field. pyogrio returns an integer or boolean field that has nulls as floats."""
    if values.dtype.kind == "f" and not dtype_name.startswith("float"):
        convert = bool if dtype_name == "bool" else int
        return normalize_column([None if value is None else convert(value) for value in list_values(values)])
    return normalize_column(values)


def _check_shapefile_sizes(path: Path) -> None:
    """Raise ValueError if a file is shorter than its header declares. GDAL reads the missing records as nulls."""
    for suffix in (".shp", ".shx", ".dbf"):
        for part_path in filter(Path.is_file, (path.with_suffix(suffix), path.with_suffix(suffix.upper()))):
            with part_path.open("rb") as stream:
                header = stream.read(28).ljust(28, b"\xff")
            if suffix == ".dbf":
                record_count, header_size, record_size = struct.unpack_from("<IHH", header, 4)
                declared_size = header_size + record_count * record_size
            else:
                declared_size = 2 * struct.unpack_from(">I", header, 24)[0]
            if (size := part_path.stat().st_size) < declared_size:
                raise ValueError(f"the {suffix} file is truncated to {size} of {declared_size} bytes")


def _merge_layers(layers: list[RawLayer]) -> RawLayer:
    geometries = np.concatenate([np.empty(0, object), *(layer.geometries for layer in layers)])
    attributes = concatenate_attributes([(layer.attributes, len(layer.geometries)) for layer in layers])
    # Both formats define many optional elements, for which GDAL always has a field.
    attributes = {name: values for name, values in attributes.items() if set(list_values(values)) - {None}}
    return RawLayer(geometries, "EPSG:4326", attributes)


def _clean_kml_layer(path: Path, raw_layer: RawLayer) -> RawLayer:
    """Drop the fields that describe rendering, and add the document's metadata, which GDAL does not expose."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        texts = _KML_METADATA_PATTERN.findall(data)
    metadata = json.loads(unescape(texts[0].decode())) if texts else None
    # GDAL's field `Name` is the placemark's name, so it appends 2 to an attribute with that name.
    new_names = {"name2": "name", "Name2": "Name", "NAME2": "NAME"} if metadata else {"Name": "name"}
    rendering_names = set(GDAL_FIELD_NAMES) - {"id", "description"}
    attributes = {
        new_names.get(name, name): values
        for name, values in raw_layer.attributes.items()
        if name not in rendering_names
    }
    return replace(raw_layer, attributes=attributes, metadata=metadata)


def _read_csv(path: Path, request: ReadRequest) -> RawLayer:
    with path.open("rb") as stream:
        is_in_pixels = _PIXEL_GEOMETRY_COLUMN.encode() in stream.readline(1 << 16)
    if not is_in_pixels:
        return _read_layer(path, None, request, **_CSV_OPTIONS)
    if (grid := request.pixel_grid) is None:
        raise InputError(
            f"{request.name}: is a SpaceNet submission in pixel coordinates ({_PIXEL_GEOMETRY_COLUMN}); "
            "score it with `evaluate --like IMAGE`"
        )
    raw_layer = _read_layer(path, None, replace(request, with_attributes=True), **_CSV_OPTIONS)
    image_ids = raw_layer.attributes.get(_IMAGE_ID_COLUMN, np.full(len(raw_layer.geometries), None))
    is_selected = image_ids == request.layer if len(set(image_ids)) > 1 else np.ones(len(image_ids), bool)
    if len(image_ids) and not is_selected.any():
        raise InputError(
            f"{request.name}: has the lines of {len(set(image_ids))} images; "
            f"choose an {_IMAGE_ID_COLUMN}, such as {image_ids[0]}, with --layer"
        )
    geometries = shapely.transform(raw_layer.geometries[is_selected], grid.to_world)
    attributes = {name: values[is_selected] for name, values in raw_layer.attributes.items()}
    return RawLayer(geometries, grid.crs, attributes, {"local": grid.crs is None})
