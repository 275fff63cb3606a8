"""Convert a road network to OSM nodes and ways, connected to those of its OSM reference if it has one."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise
from typing import Any

import numpy as np
import shapely
from numpy import ndarray

from roadseg.geo.crs import METRES_PER_DEGREE
from roadseg.graph.attributes import MEASUREMENT_DECIMALS, list_values, normalize_column
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.antimeridian import wrap_longitudes
from roadseg.graph.osm_data import WAY_ID_COLUMN, OsmNode, OsmWay, OsmWays
from roadseg.graph.road_classes import (
    OTHER_TAGS_COLUMN,
    UNKNOWN_ROAD_CLASS,
    get_directions,
    get_highway_classes,
    parse_other_tags,
)
from roadseg.graph.strokes import find_strokes

TAG_PREFIX = "roadseg:"  # marks the tags that are not OSM's own

_PREFIXED_COLUMNS = (*MEASUREMENT_DECIMALS, "component", "source", "change")
_OMITTED_COLUMNS = ("u", "v", "length_m", "highway", OTHER_TAGS_COLUMN)
# The limits of the OSM API.
_MAX_WAY_NODES = 2000
_MAX_TAG_LENGTH = 255
_CONNECTION_TOLERANCE_M = 0.05  # OSM stores coordinates to about 1 cm


def build_osm_ways(network: BaseNetwork) -> OsmWays:
    """Return the OSM objects for `network`, which is in WGS 84. New objects have negative ids.

    Without a reference, each edge is one way. With one, the result has the complete reference ways that the network
    contains or touches, and the other edges are joined into streets.
    """
    network = wrap_longitudes(network)
    reference, has_reference = network.osm or OsmWays({}, {}), network.osm is not None
    ways = {}
    if has_reference and WAY_ID_COLUMN in network.attributes:
        way_ids = list_values(normalize_column(network.attributes[WAY_ID_COLUMN]))
        ways = {int(way_id): reference.ways[way_id] for way_id in way_ids if way_id in reference.ways}
        network = network.select_edges(np.array([way_id not in ways for way_id in way_ids], bool))

    point_ids = network.get_point_ids()
    points = np.empty((point_ids.max(initial=-1) + 1, 2))
    points[point_ids] = network.coordinates
    lowest_node_id = min([0, *(min(way.node_ids, default=0) for way in reference.ways.values())])
    node_ids = lowest_node_id - 1 - np.arange(len(points))
    ways |= _connect_to_reference(reference, network.nodes()[0], node_ids)

    nodes = {node_id: OsmNode(x, y, 0, {}) for node_id, (x, y) in zip(node_ids.tolist(), points.tolist(), strict=True)}
    for way in ways.values():
        nodes |= {node_id: reference.nodes[node_id] for node_id in way.node_ids if node_id in reference.nodes}
    new_way_ids = count(min([0, *reference.ways]) - 1, -1)
    ways |= zip(new_way_ids, _generate_new_ways(network, node_ids[point_ids], has_reference), strict=False)
    return OsmWays(ways, nodes)


def _connect_to_reference(reference: OsmWays, points: ndarray, node_ids: ndarray) -> dict[int, OsmWay]:
    """Connect the new nodes at `points` to the reference ways that they lie on, and return those ways.

    A node that coincides with a reference node takes its id, by an update of `node_ids`. Any other is inserted.
    """
    segments = [
        (way_id, index, first, second)
        for way_id, way in reference.ways.items()
        for index, (first, second) in enumerate(pairwise(way.node_ids))
        if first in reference.nodes and second in reference.nodes
    ]
    if not segments or not len(points):
        return {}
    scale = METRES_PER_DEGREE * np.array([np.cos(np.radians(points[:, 1].mean())), 1])
    ends = scale * [[reference.nodes[node_id][:2] for node_id in segment[2:]] for segment in segments]
    points = scale * points
    tree = shapely.STRtree(shapely.linestrings(ends))
    matches = tree.query_nearest(shapely.points(points), _CONNECTION_TOLERANCE_M, all_matches=False)

    ways, insertions = {}, defaultdict(list)
    for point, segment in matches.T.tolist():
        way_id, index, *end_ids = segments[segment]
        ways[way_id] = reference.ways[way_id]
        distances_m = np.hypot(*(ends[segment] - points[point]).T)
        if distances_m.min() <= _CONNECTION_TOLERANCE_M:
            node_ids[point] = end_ids[distances_m.argmin()]
        else:
            insertions[way_id].append((index, distances_m[0], int(node_ids[point])))
    for way_id, new_nodes in insertions.items():
        old_nodes = [(index, 0.0, node_id) for index, node_id in enumerate(ways[way_id].node_ids)]
        merged_ids = [node_id for *_, node_id in sorted(old_nodes + new_nodes)]
        ways[way_id] = ways[way_id]._replace(node_ids=merged_ids, is_modified=True)
    return ways


def _generate_new_ways(network: BaseNetwork, node_ids: ndarray, joins_streets: bool) -> Iterator[OsmWay]:
    """Yield the ways of `network`, given each point's node id. A way with too many nodes is split."""
    columns = network.get_columns()
    values = {name: list_values(column) for name, column in columns.items()}
    rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    measurement_names = [name for name in MEASUREMENT_DECIMALS if name in columns and columns[name].dtype.kind == "f"]
    classes = get_highway_classes(columns, len(network))
    strokes = [[(edge, False)] for edge in range(len(network))]
    if joins_streets:
        key_names = values.keys() - {"u", "v", *measurement_names}
        is_one_way = get_directions(columns, len(network)) != 0  # joining could reverse such an edge
        keys = [edge if is_one_way[edge] else tuple(row[name] for name in key_names) for edge, row in enumerate(rows)]
        strokes = find_strokes(network, keys)

    offsets, point_node_ids = network.offsets.tolist(), node_ids.tolist()
    for stroke in strokes:
        way_node_ids: list[int] = []
        for edge, is_reversed in stroke:
            way_node_ids[-1:] = point_node_ids[offsets[edge] : offsets[edge + 1]][:: -1 if is_reversed else 1]
        row = _merge_rows([rows[edge] for edge, _ in stroke], measurement_names)
        tags = _build_tags(row, classes[stroke[0][0]] or UNKNOWN_ROAD_CLASS)
        for start in range(0, len(way_node_ids) - 1, _MAX_WAY_NODES - 1):
            yield OsmWay(way_node_ids[start : start + _MAX_WAY_NODES], 0, tags)


def _merge_rows(rows: list[dict[str, Any]], measurement_names: list[str]) -> dict[str, Any]:
    """Return the attributes of a street: the sum of `bridged_m`, and the length-weighted mean of other measurements."""
    if len(rows) == 1:
        return rows[0]
    merged = dict(rows[0])
    for name in measurement_names:
        if pairs := [(row[name], max(row["length_m"], 0.01)) for row in rows if row[name] is not None]:
            values, lengths_m = zip(*pairs, strict=True)
            value = sum(values) if name == "bridged_m" else np.average(values, weights=lengths_m)
            merged[name] = round(float(value), MEASUREMENT_DECIMALS[name])
    return merged


def _build_tags(row: dict[str, Any], highway_class: str) -> dict[str, str]:
    tags = {"highway": highway_class} | parse_other_tags(row.get(OTHER_TAGS_COLUMN))
    for name, value in row.items():
        if value is not None and name not in _OMITTED_COLUMNS:
            text = ("yes" if value else "no") if isinstance(value, bool) else str(value)
            tags[TAG_PREFIX + name if name in _PREFIXED_COLUMNS else name] = text
    return {key[:_MAX_TAG_LENGTH]: text[:_MAX_TAG_LENGTH] for key, text in tags.items()}
