"""Write GraphML for `osmnx.load_graphml`, with the nodes and edges of `RoadNetwork.to_networkx`.

The XML is streamed. `networkx.write_graphml` builds the whole element tree in memory and is several times slower.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from roadseg.graph.attributes import Attributes, get_value_type
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.antimeridian import wrap_longitudes
from roadseg.graph.formats.metadata import METADATA_KEY, get_coordinate_decimals, round_coordinates, serialize_metadata
from roadseg.graph.formats.xml_text import XML_DECLARATION, escape_xml
from roadseg.graph.osmnx_graph import build_edge_columns, generate_edges, generate_nodes

_LOCAL_CRS_WKT = 'LOCAL_CS["local metres",UNIT["metre",1]]'
_FIXED_KEYS = {
    "graph": ("crs", "simplified", METADATA_KEY),
    "node": ("x", "y", "street_count"),
    "edge": ("reversed", "geometry"),
}
_TYPE_NAMES = {str: "string", float: "double", int: "long", bool: "boolean"}


def write_graphml(network: BaseNetwork, path: Path) -> None:
    network = wrap_longitudes(network)
    columns = build_edge_columns(network)
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(_generate_header(network, columns))
        stream.writelines(_generate_elements(network, columns))
        stream.write("</graph>\n</graphml>\n")


def _generate_header(network: BaseNetwork, columns: Attributes) -> Iterator[str]:
    """Yield the keys and the graph's attributes.

    `osmnx.load_graphml` fails on a value that is not a string, so a column's real type is in the key's description.
    """
    yield f'{XML_DECLARATION}<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for scope, names in _FIXED_KEYS.items():
        for name in names:
            yield f'<key id="{name}" for="{scope}" attr.name="{name}" attr.type="string"/>\n'
    for index, (name, column) in enumerate(columns.items()):
        description = f"<desc>{_TYPE_NAMES[get_value_type(column)]}</desc>"
        yield f'<key id="d{index}" for="edge" attr.name="{escape_xml(name)}" attr.type="string">{description}</key>\n'
    crs = network.crs.to_string() if network.crs else _LOCAL_CRS_WKT
    attributes = {"crs": escape_xml(crs), "simplified": True, METADATA_KEY: escape_xml(serialize_metadata(network))}
    yield f'<graph edgedefault="directed">{_format_attributes(attributes)}\n'


def _generate_elements(network: BaseNetwork, columns: Attributes) -> Iterator[str]:
    """Yield the nodes, then the edges. An edge's id is its NetworkX key: its index among its parallel edges."""
    rounded, decimals = round_coordinates(network), get_coordinate_decimals(network)
    for node, attributes in generate_nodes(rounded):
        yield f'<node id="{node}">{_format_attributes(attributes)}</node>\n'
    lines = rounded.lines()
    geometries = shapely.to_wkt(lines, decimals), shapely.to_wkt(shapely.reverse(lines), decimals)
    columns_by_key = {f"d{index}": _escape_column(column) for index, column in enumerate(columns.values())}
    edge_counts: Counter[tuple[int, int]] = Counter()
    for u, v, attributes in generate_edges(network, columns_by_key, *geometries):
        yield f'<edge source="{u}" target="{v}" id="{edge_counts[u, v]}">{_format_attributes(attributes)}</edge>\n'
        edge_counts[u, v] += 1


def _escape_column(column: np.ndarray) -> np.ndarray:
    if column.dtype != object:
        return column
    return np.array([None if value is None else escape_xml(value) for value in column], object)


def _format_attributes(attributes: Mapping[str, Any]) -> str:
    return "".join([f'<data key="{key}">{value}</data>' for key, value in attributes.items()])
