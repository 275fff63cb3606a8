"""Connect the unmatched parts of a network to the network that they were matched against. Both are in metres."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree

from roadseg.graph.matching.editing import move_nodes, split_segments
from roadseg.graph.matching.geometry import (
    Projections,
    SegmentTree,
    compute_norms,
    get_endpoints,
    snap_to_endpoints,
    view_as_complex,
)
from roadseg.graph.matching.matcher import MATCH_TOLERANCE_M, SAMPLE_SPACING_M
from roadseg.graph.matching.noding import (
    COINCIDENCE_TOLERANCE_M,
    drop_repeated_segments,
    find_motorways,
    select_representatives,
)
from roadseg.graph.network import RoadNetwork
from roadseg.graph.road_classes import find_grade_separated

_CONTACT_RADIUS_M = MATCH_TOLERANCE_M + SAMPLE_SPACING_M
_TOUCH_DISTANCE_M = 1.0  # any node this near a reference road joins it
_MAX_EXTENSION_M = 10.0  # of a dead end that points at a reference road
_MIN_EXTENSION_COSINE = np.cos(np.radians(60))
# An end joins an existing junction or dead end that is at most this much farther away than the nearest road.
_NODE_PREFERENCE_M = 5.0
_VERTEX_SNAP_M = 1.5
_JUNCTION_MERGE_M = 3.0
_OVERPASS_CLEARANCE_M = 1.0
_MIN_RAMP_COSINE = np.cos(np.radians(30))  # a road that meets a motorway at a larger angle passes over or under it


class Junctions(NamedTuple):
    """Points on the reference at which it must be split."""

    segments: ndarray
    points: ndarray  # (n, 2)


class JunctionBuilder:
    """Snaps roads to `reference`, without moving it and without joining its bridges and tunnels."""

    def __init__(self, reference: RoadNetwork) -> None:
        self.reference = reference
        self._tree = SegmentTree(reference)
        is_separated = find_grade_separated(reference.attributes, len(reference))
        self._is_separated = is_separated[self._tree.point_edges]  # by segment
        self._is_motorway = find_motorways(reference)[self._tree.point_edges]
        self._degrees = np.full(len(reference.coordinates), 2)  # by point
        degrees = reference.nodes()[1]
        self._degrees[reference.offsets[:-1]] = degrees[reference.u]
        self._degrees[reference.offsets[1:] - 1] = degrees[reference.v]

    def snap_unmatched_parts(self, parts: RoadNetwork, is_matched: ndarray) -> tuple[RoadNetwork, Junctions]:
        """Return the unmatched `parts`, joined to the reference where they meet a matched part, cross it or near it."""
        contact_points = find_contact_points(parts, is_matched)
        roads = parts.select_edges(~is_matched)
        crossings = self._tree.find_crossings(roads)
        roads = split_segments(roads, crossings.query_segments, crossings.points)
        positions, degrees = roads.nodes()
        is_contact = np.isin(view_as_complex(positions), view_as_complex(np.vstack([contact_points, crossings.points])))
        radii_m = np.where(is_contact, _CONTACT_RADIUS_M, np.where(degrees == 1, _MAX_EXTENSION_M, _TOUCH_DISTANCE_M))
        pairs = self._tree.project_points(positions, radii_m)

        inward_vectors = _compute_inward_vectors(roads)
        nodes = pairs.query_indices
        advances_m = -np.vecdot(pairs.points - positions[nodes], inward_vectors[nodes])
        is_ahead = advances_m >= _MIN_EXTENSION_COSINE * pairs.distances
        is_candidate = is_contact[nodes] | is_ahead | (pairs.distances <= _TOUCH_DISTANCE_M)
        vectors = np.diff(get_endpoints(self.reference, pairs.segments), axis=1)[:, 0]
        is_ramp = np.abs(np.vecdot(vectors, inward_vectors[nodes])) >= _MIN_RAMP_COSINE * compute_norms(vectors)
        is_overpass = self._is_separated[pairs.segments] | (self._is_motorway[pairs.segments] & ~is_ramp)
        joined_nodes, junctions = self._select_junctions(positions, pairs, is_candidate, is_overpass)

        # A node on an overpass would look like a junction to programs that compare coordinates.
        on_overpass = nodes[is_overpass & (pairs.distances <= 4 * COINCIDENCE_TOLERANCE_M)]
        positions[on_overpass] += _OVERPASS_CLEARANCE_M * inward_vectors[on_overpass]
        positions[joined_nodes] = junctions.points
        return _renode_moved_segments(move_nodes(roads, positions), roads.coordinates), junctions

    def join_roads(self, roads: RoadNetwork, junctions: Junctions) -> tuple[RoadNetwork, RoadNetwork]:
        """Split `roads` and the reference at the `junctions` that `roads` use, and where snapping made them cross."""
        is_used = np.isin(view_as_complex(junctions.points), view_as_complex(roads.nodes()[0]))
        crossings = self._tree.find_crossings(roads, COINCIDENCE_TOLERANCE_M)
        is_joined = ~(self._is_separated | self._is_motorway)[crossings.segments]
        segments = np.concatenate([junctions.segments[is_used], crossings.segments[is_joined]])
        points = np.vstack([junctions.points[is_used], crossings.points[is_joined]])
        roads = split_segments(roads, crossings.query_segments[is_joined], crossings.points[is_joined])
        return drop_repeated_segments(roads), split_segments(self.reference, segments, points)

    def _select_junctions(
        self, positions: ndarray, pairs: Projections, is_candidate: ndarray, is_overpass: ndarray
    ) -> tuple[ndarray, Junctions]:
        """Return the nodes to join and their junctions, given the `pairs` of a node and a nearby reference segment."""
        nodes, segments = pairs.query_indices, pairs.segments
        nearest = pairs.select_nearest(is_candidate)
        nearest_m = np.full(len(positions), np.inf)
        nearest_m[nearest.query_indices] = nearest.distances

        # Each pair offers two targets: the nearest point of the segment, and its nearer end if that is a node.
        endpoints = get_endpoints(self.reference, segments)
        vertices = segments + compute_norms(endpoints - pairs.points[:, None]).argmin(1)
        vertex_points, vertex_degrees = self.reference.coordinates[vertices], self._degrees[vertices]
        is_at_grade = is_candidate & ~is_overpass
        # A road whose nearest line is an overpass passes it. It can only continue a dead end, which may be a bridge's.
        is_grounded = np.zeros(len(positions), bool)
        is_grounded[nodes[is_at_grade & (pairs.distances <= nearest_m[nodes] + COINCIDENCE_TOLERANCE_M)]] = True
        is_vertex_allowed = np.where(
            is_at_grade,
            (vertex_degrees == 1) | ((vertex_degrees > 2) & is_grounded[nodes]),
            is_candidate & (vertex_degrees == 1) & (compute_norms(vertex_points - pairs.points) <= _VERTEX_SNAP_M),
        )
        vertex_costs_m = compute_norms(vertex_points - positions[nodes]) - _NODE_PREFERENCE_M
        vertex_costs_m[~is_vertex_allowed | (vertex_costs_m > nearest_m[nodes])] = np.inf
        costs_m = np.minimum(vertex_costs_m, np.where(is_at_grade & is_grounded[nodes], pairs.distances, np.inf))
        targets = np.where(
            (vertex_costs_m <= costs_m)[:, None],
            vertex_points,
            snap_to_endpoints(pairs.points, endpoints, _VERTEX_SNAP_M),
        )
        order = np.lexsort((costs_m, nodes))
        best = Projections(nodes[order], segments[order], targets[order], costs_m[order]).select_nearest(
            np.isfinite(costs_m[order])
        )
        return best.query_indices, self._merge_junctions(Junctions(best.segments, best.points))

    def _merge_junctions(self, junctions: Junctions) -> Junctions:
        """Merge nearby junctions on one edge, preferably at a vertex, so that a crossroads has one node."""
        segments, points = junctions
        pairs = KDTree(points).query_pairs(_JUNCTION_MERGE_M, output_type="ndarray")
        pairs = pairs[np.equal(*self._tree.point_edges[segments[pairs.T]])]
        is_vertex = (get_endpoints(self.reference, segments) == points[:, None]).all(2)
        priorities = (is_vertex * (1 + (self._degrees[segments[:, None] + [0, 1]] != 2))).max(1)
        rows = select_representatives(pairs[:, 0], pairs[:, 1], priorities)
        return Junctions(segments[rows], points[rows])


def find_contact_points(parts: RoadNetwork, is_matched: ndarray) -> ndarray:
    """Return the nodes of the matched `parts`, where unmatched parts are in contact with the other network."""
    return parts.nodes()[0][np.union1d(parts.u[is_matched], parts.v[is_matched])]


def _renode_moved_segments(roads: RoadNetwork, previous_points: ndarray) -> RoadNetwork:
    """Remove repeated segments, and node the crossings of segments with an end that is not in `previous_points`."""
    roads = drop_repeated_segments(roads)
    tree = SegmentTree(roads)
    crossings = tree.find_crossings(roads)
    segments = np.stack([crossings.query_segments, crossings.segments])
    is_moved = ~np.isin(view_as_complex(roads.coordinates), view_as_complex(previous_points))
    is_separated = find_grade_separated(roads.attributes, len(roads)) | find_motorways(roads)
    is_joined = (segments[0] < segments[1]) & (is_moved[segments] | is_moved[segments + 1]).any(0)
    is_joined &= ~is_separated[tree.point_edges[segments]].any(0)
    return split_segments(roads, segments[:, is_joined].ravel(), np.tile(crossings.points[is_joined], (2, 1)))


def _compute_inward_vectors(network: RoadNetwork) -> ndarray:
    """Return, for each node, the unit vector along the first segment of one of its edges."""
    vectors = np.zeros_like(network.nodes()[0])
    for nodes, ends, step in ((network.u, network.offsets[:-1], 1), (network.v, network.offsets[1:] - 1, -1)):
        vectors[nodes] = network.coordinates[ends + step] - network.coordinates[ends]
    return vectors / compute_norms(vectors)[:, None]
