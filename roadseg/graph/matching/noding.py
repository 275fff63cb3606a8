"""Noding: turn arbitrary lines into a network whose edges meet only at shared end nodes."""

import logging
from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from roadseg.graph.attributes import DERIVED_COLUMNS, list_values
from roadseg.graph.formats.reader import VectorLayer
from roadseg.graph.matching.editing import create_network, move_nodes, split_at_points, split_segments
from roadseg.graph.matching.geometry import (
    SegmentTree,
    get_endpoints,
    get_segments,
    snap_to_endpoints,
    view_as_complex,
)
from roadseg.graph.matching.plane import MetricPlane
from roadseg.graph.network import RoadNetwork
from roadseg.graph.road_classes import find_grade_separated, get_highway_classes

COINCIDENCE_TOLERANCE_M = 0.05  # files round coordinates to about 1 cm
# A file with at least this many junctions per unnoded crossing has its topology already. Salt Lake City has 14.
_MIN_JUNCTIONS_PER_OVERPASS = 5
# A temporary attribute, under a name that no file has: whether a line was drawn without regard to the others' nodes.
_IS_UNNODED_COLUMN = "\0is_unnoded"

_logger = logging.getLogger("roadseg")


def node_layer(
    layer: VectorLayer, *, snap_m: float = COINCIDENCE_TOLERANCE_M, join_crossings: bool = False
) -> RoadNetwork:
    """Return the lines of `layer` as a noded network with their attributes, in the same CRS.

    Lines are split at shared vertices. OSM data, whose topology is explicit, is not changed otherwise. In other
    data, repeated segments are removed, dead ends are snapped to a line within `snap_m`, and crossings become
    junctions unless they are overpasses. With `join_crossings`, only attributes identify overpasses.
    """
    attributes = {name: values for name, values in layer.attributes.items() if name not in DERIVED_COLUMNS}
    attributes[_IS_UNNODED_COLUMN] = _find_edited_lines(layer)
    network = create_network(layer.geometries, layer.crs, attributes)
    if layer.osm is None:
        plane = MetricPlane(network)
        network = _split_at_shared_vertices(drop_repeated_segments(plane.network))
        network = _snap_nodes(network, max(snap_m, COINCIDENCE_TOLERANCE_M))
        network = _cluster_nodes(_split_at_crossings(network, join_crossings), COINCIDENCE_TOLERANCE_M)
        network = plane.restore_network(drop_repeated_segments(network))
    else:
        network = _split_at_shared_vertices(network)
    attributes = {name: values for name, values in network.attributes.items() if name != _IS_UNNODED_COLUMN}
    return replace(network, attributes=attributes, footprint=layer.footprint, osm=layer.osm)


def find_motorways(network: RoadNetwork) -> ndarray:
    """Flag the edges that no road crosses at grade, whether or not the bridges are tagged."""
    return get_highway_classes(network.attributes, len(network)) == "motorway"


def _find_edited_lines(layer: VectorLayer) -> ndarray:
    """Flag the lines that a GIS editor added (null node ids), and detected roads, which have no overpasses."""
    is_edited = np.zeros(len(layer.geometries), bool)
    for name, is_null_when_edited in (("u", True), ("bridged_m", False)):
        if name in layer.attributes:
            is_edited[[(value is None) == is_null_when_edited for value in list_values(layer.attributes[name])]] = True
    return is_edited


def _flag_snapped_edges(network: RoadNetwork, snapped_nodes: ndarray) -> RoadNetwork:
    is_snapped = np.isin([network.u, network.v], snapped_nodes).any(0)
    is_unnoded = network.attributes[_IS_UNNODED_COLUMN] | is_snapped
    return replace(network, attributes={**network.attributes, _IS_UNNODED_COLUMN: is_unnoded})


def _split_at_shared_vertices(network: RoadNetwork) -> RoadNetwork:
    _, vertex_ids, counts = np.unique(view_as_complex(network.coordinates), return_inverse=True, return_counts=True)
    return split_at_points(network, counts[vertex_ids] > 1)[0]


def drop_repeated_segments(network: RoadNetwork) -> RoadNetwork:
    """Keep the first of the segments that join the same two vertices, as in a graph with an edge per direction."""
    segments = get_segments(network)
    vertex_ids = np.unique(view_as_complex(network.coordinates), return_inverse=True)[1]
    pairs = np.sort(vertex_ids[segments[:, None] + [0, 1]], axis=1)
    first_segments = segments[np.unique(pairs[:, 0] * len(vertex_ids) + pairs[:, 1], return_index=True)[1]]
    if len(first_segments) == len(segments):
        return network
    is_first = np.zeros(len(vertex_ids), bool)
    is_first[first_segments] = True
    parts, first_points = split_at_points(network, is_first != np.roll(is_first, 1))
    return parts.select_edges(is_first[first_points])


def _cluster_nodes(network: RoadNetwork, snap_m: float) -> RoadNetwork:
    """Merge coincident nodes, and each dead end with the nearest node within `snap_m`, at the one of highest degree."""
    if not len(network):
        return network
    positions, degrees = network.nodes()
    nodes = np.arange(len(positions))
    distances_m, neighbors = KDTree(positions).query(positions, [2])
    distances_m, neighbors = distances_m[:, 0], neighbors[:, 0]
    is_merged = distances_m <= np.where(degrees == 1, snap_m, COINCIDENCE_TOLERANCE_M)
    # A short line is not a gap between its own ends.
    is_short = (network.lengths_m > COINCIDENCE_TOLERANCE_M) & (network.lengths_m <= 2 * snap_m)
    for ends, other_ends in ((network.u, network.v), (network.v, network.u)):
        is_merged[ends[is_short & (neighbors[ends] == other_ends) & (degrees[other_ends] < 3)]] = False
    if not is_merged.any():
        return network
    network = _flag_snapped_edges(network, nodes[is_merged & (degrees == 1)])
    return move_nodes(network, positions[select_representatives(nodes[is_merged], neighbors[is_merged], degrees)])


def select_representatives(first: ndarray, second: ndarray, priorities: ndarray) -> ndarray:
    """Cluster the items that the pairs (`first`, `second`) link. Return, for each item, its cluster's highest one."""
    links = coo_array((np.ones(len(first)), (first, second)), (len(priorities),) * 2)
    _, clusters = connected_components(links, directed=False)
    order = np.argsort(-priorities, kind="stable")
    return order[np.unique(clusters[order], return_index=True)[1]][clusters]


def _snap_nodes(network: RoadNetwork, snap_m: float) -> RoadNetwork:
    """Join each dead end to a line within `snap_m`, and every other node to a line that it lies on."""
    network = _cluster_nodes(network, snap_m)
    if not len(network):
        return network
    positions, degrees = network.nodes()
    tree = SegmentTree(network)
    pairs = tree.project_points(positions, np.where(degrees == 1, snap_m, COINCIDENCE_TOLERANCE_M))
    nodes, edges = pairs.query_indices, tree.point_edges[pairs.segments]
    own_edges = np.empty(len(positions), np.int64)
    own_edges[network.u] = own_edges[network.v] = np.arange(len(network))
    # The end of a short stub is near the edges at its base without being meant to join them.
    is_stub = (degrees == 1) & (network.lengths_m[own_edges] < 4 * snap_m)
    bases = np.where(is_stub, network.u[own_edges] + network.v[own_edges] - np.arange(len(positions)), -1)
    edge_nodes = np.stack([network.u[edges], network.v[edges]])
    is_adjacent = ((edge_nodes == nodes) | (edge_nodes == bases[nodes])).any(0)
    is_separated = find_grade_separated(network.attributes, len(network))
    pairs = pairs.select_nearest(~is_adjacent & (~is_separated[edges] | is_separated[own_edges[nodes]]))

    targets = snap_to_endpoints(pairs.points, get_endpoints(network, pairs.segments), COINCIDENCE_TOLERANCE_M)
    network = split_segments(_flag_snapped_edges(network, pairs.query_indices), pairs.segments, targets)
    new_positions = network.nodes()[0]  # sorted, because edits number the nodes by their coordinates
    snapped_nodes = np.searchsorted(view_as_complex(new_positions), view_as_complex(positions[pairs.query_indices]))
    new_positions[snapped_nodes] = targets
    return move_nodes(network, new_positions)


def _split_at_crossings(network: RoadNetwork, join_crossings: bool) -> RoadNetwork:
    tree = SegmentTree(network)
    crossings = tree.find_crossings(network, COINCIDENCE_TOLERANCE_M)
    segments = np.stack([crossings.query_segments, crossings.segments])
    edges = tree.point_edges[segments]
    is_separated = find_grade_separated(network.attributes, len(network)) | find_motorways(network)
    is_joined = (segments[0] < segments[1]) & ~is_separated[edges].any(0)
    if not join_crossings:
        is_joined[is_joined] = ~_find_untagged_overpasses(network, edges[:, is_joined])
    return split_segments(network, segments[:, is_joined].ravel(), np.tile(crossings.points[is_joined], (2, 1)))


def _find_untagged_overpasses(network: RoadNetwork, edge_pairs: ndarray) -> ndarray:
    """Flag the crossings of `edge_pairs`, (2, n), that the file's author left unnoded on purpose.

    That is the case if the file is noded almost everywhere, unless one of the two edges was added to it by hand.
    """
    degrees = network.nodes()[1]
    if (degrees > 2).sum() < _MIN_JUNCTIONS_PER_OVERPASS * edge_pairs.shape[1]:
        return np.zeros(edge_pairs.shape[1], bool)
    is_isolated = (degrees[network.u] == 1) & (degrees[network.v] == 1)
    is_overpass = ~(network.attributes[_IS_UNNODED_COLUMN] | is_isolated)[edge_pairs].any(0)
    if is_overpass.any():
        _logger.info(
            "treating %d crossings of an otherwise noded network as overpasses; convert --join-crossings joins them",
            is_overpass.sum(),
        )
    return is_overpass
