"""Convert a road network to the nodes and directed edges of an OSMnx graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
lazy from networkx import MultiDiGraph

from roadseg.graph.attributes import Attributes, list_values, normalize_column, rename_conflicting_columns
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.road_classes import UNKNOWN_ROAD_CLASS, get_directions, get_highway_classes

# The attributes that define OSMnx's data model or are keywords of NetworkX, and those that OSMnx parses as numbers.
_RESERVED_NAMES = ("osmid", "length", "reversed", "geometry", "id", "key")
_NUMERIC_NAMES = ("bearing", "grade", "grade_abs", "speed_kph", "travel_time")
# `osmnx.add_edge_speeds` fails on a graph without any `maxspeed`, so roads of unknown class then get these tags.
ASSUMED_SPEED_TAGS = {"maxspeed": "30", "source:maxspeed": "roadseg"}


def build_graph(network: BaseNetwork) -> MultiDiGraph:
    graph = MultiDiGraph(crs=network.crs.to_string() if network.crs else None, simplified=True)
    graph.add_nodes_from(generate_nodes(network))
    lines = network.lines()
    graph.add_edges_from(generate_edges(network, build_edge_columns(network), lines, shapely.reverse(lines)))
    return graph


def generate_nodes(network: BaseNetwork) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each node's id and attributes."""
    coordinates, degrees = network.nodes()
    for node, ((x, y), degree) in enumerate(zip(coordinates.tolist(), degrees.tolist(), strict=True)):
        yield node, {"x": x, "y": y, "street_count": degree}


def build_edge_columns(network: BaseNetwork) -> Attributes:
    """Return the attributes that both directions of each edge share."""
    columns = network.get_columns()
    classes = get_highway_classes(columns, len(network))
    columns = {name: values for name, values in columns.items() if name not in ("u", "v")}
    stored_classes = list_values(columns.get("highway", classes))
    columns["highway"] = normalize_column(
        [stored or inferred or UNKNOWN_ROAD_CLASS for stored, inferred in zip(stored_classes, classes, strict=True)]
    )
    if not any(list_values(columns.get("maxspeed", np.empty(0)))):
        is_unknown = (columns["highway"] == UNKNOWN_ROAD_CLASS).tolist()
        for name, value in ASSUMED_SPEED_TAGS.items():
            columns[name] = np.array([value if is_assumed else None for is_assumed in is_unknown], object)
    columns["oneway"] = get_directions(columns, len(network)) != 0
    text_names = [name for name in _NUMERIC_NAMES if name in columns and columns[name].dtype.kind in "Ob"]
    columns = rename_conflicting_columns(columns, [*_RESERVED_NAMES, *text_names])
    return {"osmid": np.arange(len(network)), "length": columns["length_m"], **columns}


def generate_edges(
    network: BaseNetwork, columns: Attributes, geometries: ndarray, reversed_geometries: ndarray
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield the source, target and attributes of each permitted direction of each edge. Nulls are omitted."""
    rows = zip(*map(list_values, columns.values()), strict=True)
    directions = get_directions(network.attributes, len(network)).tolist()
    for edge, (u, v, row) in enumerate(zip(network.u.tolist(), network.v.tolist(), rows, strict=True)):
        attributes = {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        if directions[edge] >= 0:
            yield u, v, {"geometry": geometries[edge], "reversed": False, **attributes}
        if directions[edge] <= 0:
            yield v, u, {"geometry": reversed_geometries[edge], "reversed": directions[edge] == 0, **attributes}
