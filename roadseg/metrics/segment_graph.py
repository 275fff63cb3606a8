"""The graph that the metrics use: edges between junctions and dead ends, made of straight segments, in metres.

A vertex is any distinct coordinate, and a node is a vertex at the end of an edge. A half-edge is one end of an edge,
numbered `2 * edge + side`, where side 0 is node u and side 1 is node v.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from roadseg.common.jit import compile_kernel
from roadseg.metrics.segments import (
    compute_bounding_boxes,
    compute_cross_products,
    compute_dot_products,
    compute_lengths,
    extract_segments,
    interpolate_points,
    view_as_complex,
)

JOIN_TOLERANCE_M = 0.05
_EPSILON_M = 1e-6  # Distances that differ by less than this are equal.


class EdgePositions(NamedTuple):
    """Positions on the edges of a SegmentGraph. A missing position has segment index -1 and an infinite offset."""

    segment_indices: ndarray
    offsets_m: ndarray  # from the start of the edge that contains the segment


@dataclass(frozen=True, eq=False)
class SegmentGraph:
    """An undirected graph. Segments are stored edge by edge, from u to v, in an order set only by their coordinates."""

    segments: ndarray  # (segment_count, 2, 2)
    segment_vertices: ndarray  # (segment_count, 2): vertex ids
    segment_offsets_m: ndarray  # (segment_count,): distance from the start of the edge to the start of the segment
    segment_edges: ndarray  # (segment_count,): edge indices
    first_segments: ndarray  # (edge_count + 1,): index of each edge's first segment, followed by segment_count
    edge_nodes: ndarray  # (edge_count, 2): nodes u and v
    edge_lengths_m: ndarray  # (edge_count,)
    node_count: int

    @classmethod
    def from_lines(cls, lines: ndarray) -> SegmentGraph:
        return cls.from_segments(extract_segments(lines))

    @classmethod
    def from_segments(cls, segments: ndarray) -> SegmentGraph:
        """Connect `segments` at shared endpoints, and where a dead end is within JOIN_TOLERANCE_M of a segment."""
        points, vertex_ids = np.unique(view_as_complex(segments.reshape(-1, 2)), return_inverse=True)
        points = points.view(np.float64).reshape(-1, 2)
        graph = _build_graph(points, vertex_ids.reshape(-1, 2))
        joined_pairs = _join_dead_ends(graph, points)
        return graph if joined_pairs is None else _build_graph(points, joined_pairs)

    def __len__(self) -> int:
        """Return the number of edges."""
        return len(self.edge_lengths_m)

    @cached_property
    def segment_lengths_m(self) -> ndarray:
        return compute_lengths(self.segments)

    @cached_property
    def _spatial_index(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.linestrings(self.segments))

    def query_segments(self, segments: ndarray, radius_m: float) -> ndarray:
        """Return (2, pair_count) indices into `segments` and `self.segments`, for boxes within `radius_m`."""
        return self._spatial_index.query(shapely.linestrings(compute_bounding_boxes(segments, radius_m)))

    def get_half_edge_positions(self) -> EdgePositions:
        """Return the positions of both ends of every edge, indexed by half-edge."""
        segment_indices = np.column_stack([self.first_segments[:-1], self.first_segments[1:] - 1])
        offsets_m = np.column_stack([np.zeros(len(self)), self.edge_lengths_m])
        return EdgePositions(segment_indices.ravel(), offsets_m.ravel())

    def find_positions(self, edge_indices: ndarray, offsets_m: ndarray) -> EdgePositions:
        """Return the positions that are `offsets_m` from the start of the edges `edge_indices`."""
        edge_starts_m = np.cumsum(self.edge_lengths_m) - self.edge_lengths_m  # with all edges concatenated
        segment_starts_m = edge_starts_m[self.segment_edges] + self.segment_offsets_m
        segment_indices = np.searchsorted(segment_starts_m, edge_starts_m[edge_indices] + offsets_m, side="right") - 1
        first, last = self.first_segments[edge_indices], self.first_segments[edge_indices + 1] - 1
        return EdgePositions(np.clip(segment_indices, first, last), offsets_m)

    def get_coordinates(self, positions: EdgePositions) -> ndarray:
        """Return the (n, 2) coordinates of `positions`."""
        indices = positions.segment_indices
        fractions = (positions.offsets_m - self.segment_offsets_m[indices]) / self.segment_lengths_m[indices]
        return interpolate_points(self.segments[indices], fractions)

    def project_points(self, points: ndarray, radius_m: float) -> tuple[ndarray, EdgePositions, ndarray]:
        """Project (n, 2) `points` onto every segment within `radius_m`.

        Returns, for each such pair, the point index, the nearest position on the segment and the distance in metres.
        """
        point_indices, segment_indices = self.query_segments(np.stack([points, points], axis=1), radius_m)
        starts, lengths_m = self.segments[segment_indices, 0], self.segment_lengths_m[segment_indices]
        directions = (self.segments[segment_indices, 1] - starts) / lengths_m[:, None]
        relative_points = points[point_indices] - starts
        projections_m = compute_dot_products(relative_points, directions)
        clamped_m = np.clip(projections_m, 0, lengths_m)
        distances_m = np.hypot(projections_m - clamped_m, compute_cross_products(relative_points, directions))
        offsets_m = self.segment_offsets_m[segment_indices] + clamped_m
        in_range = distances_m <= radius_m + _EPSILON_M
        positions = EdgePositions(segment_indices[in_range], offsets_m[in_range])
        return point_indices[in_range], positions, distances_m[in_range]

    def snap_points(self, source: SegmentGraph, positions: EdgePositions, snap_m: float) -> EdgePositions:
        """Return the nearest position on this graph for each of `positions` on `source`; missing beyond `snap_m`."""
        point_count = len(positions.segment_indices)
        point_indices, candidates, distances_m = self.project_points(source.get_coordinates(positions), snap_m)
        min_distances_m = np.full(point_count, np.inf)
        np.minimum.at(min_distances_m, point_indices, distances_m)
        is_farther = distances_m > min_distances_m[point_indices] + _EPSILON_M

        # Ties go to the segment most parallel to the source segment, then to the one with the closest endpoints.
        targets = self.segments[candidates.segment_indices]
        sources = source.segments[positions.segment_indices[point_indices]]
        cross_products = compute_cross_products(targets[:, 1] - targets[:, 0], sources[:, 1] - sources[:, 0])
        skews_m = (np.abs(cross_products) / self.segment_lengths_m[candidates.segment_indices]).round(6)
        endpoint_distances_m = np.abs(targets - sources).sum(axis=(1, 2))
        order = np.lexsort((candidates.segment_indices, endpoint_distances_m, skews_m, is_farther, point_indices))
        best = order[np.flatnonzero(np.diff(point_indices[order], prepend=-1))]

        snapped = EdgePositions(np.full(point_count, -1), np.full(point_count, np.inf))
        snapped.segment_indices[point_indices[best]] = candidates.segment_indices[best]
        snapped.offsets_m[point_indices[best]] = candidates.offsets_m[best]
        return snapped


def _build_graph(points: ndarray, vertex_pairs: ndarray) -> SegmentGraph:
    """Build a graph from (n, 2) `vertex_pairs` of indices into `points`, without duplicate or zero-length segments."""
    low_ids = np.minimum(vertex_pairs[:, 0], vertex_pairs[:, 1])
    high_ids = np.maximum(vertex_pairs[:, 0], vertex_pairs[:, 1])
    pair_keys = np.sort((low_ids * len(points) + high_ids)[low_ids != high_ids])
    unique_keys = pair_keys[np.diff(pair_keys, prepend=-1) != 0]
    vertex_pairs = np.column_stack(np.divmod(unique_keys, max(len(points), 1)))

    endpoints_by_vertex = np.argsort(vertex_pairs.ravel(), kind="stable")
    degrees = np.bincount(vertex_pairs.ravel(), minlength=len(points))
    segment_vertices, segment_offsets_m, segment_edges, edge_lengths_m = _merge_chains(
        vertex_pairs, compute_lengths(points[vertex_pairs]), endpoints_by_vertex, degrees
    )
    first_segments = np.searchsorted(segment_edges, np.arange(len(edge_lengths_m) + 1))
    end_vertices = np.column_stack(
        [segment_vertices[first_segments[:-1], 0], segment_vertices[first_segments[1:] - 1, 1]]
    )
    is_node = np.zeros(len(points), bool)
    is_node[end_vertices] = True
    return SegmentGraph(
        segments=points[segment_vertices],
        segment_vertices=segment_vertices,
        segment_offsets_m=segment_offsets_m,
        segment_edges=segment_edges,
        first_segments=first_segments,
        edge_nodes=(np.cumsum(is_node) - 1)[end_vertices],
        edge_lengths_m=edge_lengths_m,
        node_count=int(is_node.sum()),
    )


@compile_kernel
def _merge_chains(
    vertex_pairs: ndarray, pair_lengths_m: ndarray, endpoints_by_vertex: ndarray, degrees: ndarray
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Merge the segments that meet at vertices of degree 2 into edges.

    `endpoints_by_vertex` lists the segment endpoints, numbered `2 * segment + side`, sorted by vertex id.
    Returns the SegmentGraph fields segment_vertices, segment_offsets_m, segment_edges and edge_lengths_m.
    """
    segment_count = len(vertex_pairs)
    segment_vertices, segment_edges = np.empty((segment_count, 2), np.int64), np.empty(segment_count, np.int64)
    segment_offsets_m, edge_lengths_m = np.zeros(segment_count), np.zeros(segment_count)
    sorted_indices, is_visited = np.empty(2 * segment_count, np.int64), np.zeros(segment_count, np.bool_)
    for index in range(2 * segment_count):
        sorted_indices[endpoints_by_vertex[index]] = index
    output_index = edge_count = 0
    # After the first pass only rings without a junction remain. Every vertex of such a ring becomes a node.
    for is_ring_pass in range(2):
        for endpoint in endpoints_by_vertex:
            is_interior = degrees[vertex_pairs[endpoint // 2, endpoint % 2]] == 2
            if is_visited[endpoint // 2] or (is_interior and not is_ring_pass):
                continue
            while True:
                segment, side = endpoint // 2, endpoint % 2
                is_visited[segment] = True
                next_vertex = vertex_pairs[segment, 1 - side]
                segment_vertices[output_index, 0] = vertex_pairs[segment, side]
                segment_vertices[output_index, 1] = next_vertex
                segment_edges[output_index] = edge_count
                segment_offsets_m[output_index] = edge_lengths_m[edge_count]
                edge_lengths_m[edge_count] += pair_lengths_m[segment]
                output_index += 1
                if is_ring_pass or degrees[next_vertex] != 2:
                    break
                # The two endpoints at next_vertex are adjacent in endpoints_by_vertex. Continue with the other one.
                arrival_index = sorted_indices[endpoint ^ 1]
                endpoint = endpoints_by_vertex[arrival_index - 1]
                if arrival_index == 0 or vertex_pairs[endpoint // 2, endpoint % 2] != next_vertex:
                    endpoint = endpoints_by_vertex[arrival_index + 1]
            edge_count += 1
    return segment_vertices, segment_offsets_m, segment_edges, edge_lengths_m[:edge_count]


def _join_dead_ends(graph: SegmentGraph, points: ndarray) -> ndarray | None:
    """Return the vertex pairs of `graph` with dead ends joined to the segments they touch, or None if none touches."""
    end_positions = graph.get_half_edge_positions()
    half_edge_nodes = graph.edge_nodes.ravel()
    dead_ends = np.flatnonzero(np.bincount(half_edge_nodes)[half_edge_nodes] == 1)
    dead_end_vertices = graph.segment_vertices[end_positions.segment_indices[dead_ends], dead_ends % 2]
    point_indices, contacts, _ = graph.project_points(points[dead_end_vertices], JOIN_TOLERANCE_M)

    # Every dead end touches the last few centimetres of its own edge, which is not a connection.
    half_edges = dead_ends[point_indices]
    is_other_edge = graph.segment_edges[contacts.segment_indices] != half_edges // 2
    path_lengths_m = np.abs(contacts.offsets_m - end_positions.offsets_m[half_edges])
    is_join = is_other_edge | (path_lengths_m > 2 * JOIN_TOLERANCE_M)
    if not is_join.any():
        return None
    vertex_ids, segment_indices = dead_end_vertices[point_indices][is_join], contacts.segment_indices[is_join]

    # A dead end close to an endpoint of the segment is merged with that vertex. Any other splits the segment.
    from_start_m = contacts.offsets_m[is_join] - graph.segment_offsets_m[segment_indices]
    to_end_m = graph.segment_lengths_m[segment_indices] - from_start_m
    is_merge = np.minimum(from_start_m, to_end_m) <= JOIN_TOLERANCE_M
    nearest_vertices = graph.segment_vertices[segment_indices, (to_end_m < from_start_m).astype(np.int64)]
    vertex_pairs = _insert_vertices(
        graph.segment_vertices, segment_indices[~is_merge], from_start_m[~is_merge], vertex_ids[~is_merge]
    )
    return _label_vertex_components(len(points), vertex_ids[is_merge], nearest_vertices[is_merge])[vertex_pairs]


def _insert_vertices(
    vertex_pairs: ndarray, segment_indices: ndarray, offsets_m: ndarray, vertex_ids: ndarray
) -> ndarray:
    """Return `vertex_pairs` with each of `vertex_ids` inserted into its segment, in the order of `offsets_m`."""
    segment_count = len(vertex_pairs)
    all_indices = np.arange(segment_count)
    parent_indices = np.concatenate([all_indices, segment_indices, all_indices])
    all_offsets_m = np.concatenate([np.zeros(segment_count), offsets_m, np.full(segment_count, np.inf)])
    order = np.lexsort((all_offsets_m, parent_indices))
    parent_indices = parent_indices[order]
    path = np.concatenate([vertex_pairs[:, 0], vertex_ids, vertex_pairs[:, 1]])[order]
    return np.column_stack([path[:-1], path[1:]])[parent_indices[:-1] == parent_indices[1:]]


def _label_vertex_components(vertex_count: int, first_ids: ndarray, second_ids: ndarray) -> ndarray:
    """Return the lowest id in each vertex's connected component, where `first_ids[i]` is linked to `second_ids[i]`."""
    labels = np.arange(vertex_count)
    while (labels[first_ids] != labels[second_ids]).any():
        min_labels = np.minimum(labels[first_ids], labels[second_ids])
        np.minimum.at(labels, first_ids, min_labels)
        np.minimum.at(labels, second_ids, min_labels)
    return labels
