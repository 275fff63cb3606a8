"""Write KML for Google Earth. GDAL's writers cannot store the footprint."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from numpy import ndarray

from roadseg.graph.attributes import get_value_type, list_values, rename_conflicting_columns
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.antimeridian import split_at_antimeridian
from roadseg.graph.formats.metadata import METADATA_KEY, get_coordinate_decimals, serialize_metadata
from roadseg.graph.formats.xml_text import XML_DECLARATION, escape_xml

# The fields in which GDAL reports KML's own elements. An attribute with such a name would be merged with the field.
GDAL_FIELD_NAMES = (
    *("id", "description", "timestamp", "begin", "end", "altitudeMode", "tessellate", "extrude", "visibility"),
    *("drawOrder", "icon", "snippet"),
)

_STYLE = '<Style id="road"><LineStyle><color>ff00d7ff</color><width>2</width></LineStyle></Style>'  # AABBGGRR
_TYPE_NAMES = {str: "string", float: "double", int: "int", bool: "bool"}
_MAX_INT32 = np.iinfo(np.int32).max


def write_kml(network: BaseNetwork, path: Path) -> None:
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(_generate_elements(split_at_antimeridian(network)))


def _generate_elements(network: BaseNetwork) -> Iterator[str]:
    columns = rename_conflicting_columns(network.get_columns(), GDAL_FIELD_NAMES)
    columns = {escape_xml(name): column for name, column in columns.items()}
    yield f'{XML_DECLARATION}<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>roads</name>\n{_STYLE}\n'
    metadata = escape_xml(serialize_metadata(network))
    yield f'<ExtendedData><Data name="{METADATA_KEY}"><value>{metadata}</value></Data></ExtendedData>\n'
    fields = "".join(
        f'<SimpleField name="{name}" type="{_get_type_name(column)}"/>' for name, column in columns.items()
    )
    yield f'<Schema name="edges" id="edges">{fields}</Schema>\n<Folder><name>edges</name>\n'

    rows = zip(*map(list_values, columns.values()), strict=True)
    for row, wkt in zip(rows, shapely.to_wkt(network.lines(), get_coordinate_decimals(network)), strict=True):
        data = "".join(
            f'<SimpleData name="{name}">{int(value) if isinstance(value, bool) else escape_xml(value)}</SimpleData>'
            for name, value in zip(columns, row, strict=True)
            if value is not None
        )
        coordinates = wkt.removeprefix("LINESTRING (").removesuffix(")").replace(" ", ",").replace(",,", " ")
        yield (
            f'<Placemark><styleUrl>#road</styleUrl><ExtendedData><SchemaData schemaUrl="#edges">{data}</SchemaData>'
            f"</ExtendedData><LineString><tessellate>1</tessellate><coordinates>{coordinates}</coordinates>"
            "</LineString></Placemark>\n"
        )
    yield "</Folder></Document></kml>\n"


def _get_type_name(column: ndarray) -> str:
    """Return the KML type of `column`. KML's integers have 32 bits, so larger ones, such as OSM ids, are text."""
    value_type = get_value_type(column)
    is_too_large = value_type is int and any(value and abs(value) > _MAX_INT32 for value in column.tolist())
    return _TYPE_NAMES[str if is_too_large else value_type]
