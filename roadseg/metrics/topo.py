"""The TOPO metric, which compares the locations reachable from seed points in two networks. See docs/metrics.md."""

import heapq

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_kernel
from roadseg.metrics.match_counts import MatchCounts
from roadseg.metrics.segment_graph import EdgePositions, SegmentGraph

SEED_SPACING_M = 50.0
SAMPLE_SPACING_M = 5.0
MAX_PATH_LENGTH_M = 300.0
_EPSILON_M = 1e-6  # Ensures that a sample point on a node is generated once despite floating-point error.


def compute_topo(prediction: SegmentGraph, truth: SegmentGraph, tolerance_m: float) -> MatchCounts:
    """Return sample point counts, summed over seeds. `tolerance_m` applies to snapping seeds and to matching points."""
    if not len(truth):
        return MatchCounts(0, 0, 0, 0)
    seeds = _generate_seeds(truth)
    snapped_seeds = prediction.snap_points(truth, seeds, tolerance_m)
    truth_sampler, prediction_sampler = _PathSampler(truth), _PathSampler(prediction)
    truth_count = prediction_count = match_count = 0
    for seed_segment, seed_offset_m, snapped_segment, snapped_offset_m in zip(*seeds, *snapped_seeds, strict=True):
        truth_points = truth_sampler.sample_points(seed_segment, seed_offset_m)
        truth_count += len(truth_points)
        if snapped_segment >= 0:
            predicted_points = prediction_sampler.sample_points(snapped_segment, snapped_offset_m)
            prediction_count += len(predicted_points)
            match_count += _count_matches(truth_points, predicted_points, tolerance_m)
    return MatchCounts(truth_count, prediction_count, match_count, match_count)


def _generate_seeds(graph: SegmentGraph) -> EdgePositions:
    """Return evenly spaced positions, about SEED_SPACING_M apart, along the concatenation of all edges."""
    edge_ends_m = np.cumsum(graph.edge_lengths_m)
    seed_count = max(1, round(edge_ends_m[-1] / SEED_SPACING_M))
    seeds_m = (np.arange(seed_count) + 0.5) * edge_ends_m[-1] / seed_count
    edge_indices = np.searchsorted(edge_ends_m, seeds_m)
    edge_starts_m = edge_ends_m - graph.edge_lengths_m
    return graph.find_positions(edge_indices, np.maximum(seeds_m - edge_starts_m[edge_indices], 0))


def _count_matches(left_points: ndarray, right_points: ndarray, tolerance_m: float) -> int:
    """Return the maximum number of one-to-one matches within `tolerance_m` between two (n, 2) point arrays."""
    first_neighbors, neighbors = _find_neighbors(left_points, right_points[right_points[:, 0].argsort()], tolerance_m)
    return _compute_matching_size(first_neighbors, neighbors, len(right_points))


class _PathSampler:
    """Generates the sample points of one graph, reusing its adjacency lists and distance buffer for every seed."""

    def __init__(self, graph: SegmentGraph) -> None:
        self._graph = graph
        half_edge_nodes = graph.edge_nodes.ravel()
        self._half_edges = np.argsort(half_edge_nodes, kind="stable")
        self._first_half_edges = np.searchsorted(half_edge_nodes[self._half_edges], np.arange(graph.node_count + 1))
        self._distances_m = np.full(graph.node_count, np.inf)

    def sample_points(self, segment_index: int, offset_m: float) -> ndarray:
        """Return (n, 2) coordinates: the seed, and each point whose path length is a multiple of SAMPLE_SPACING_M."""
        graph = self._graph
        edge_indices, offsets_m = _sample_positions(
            graph.segment_edges[segment_index],
            offset_m,
            graph.edge_nodes,
            graph.edge_lengths_m,
            self._half_edges,
            self._first_half_edges,
            self._distances_m,
        )
        return _interpolate_positions(
            edge_indices,
            offsets_m,
            graph.first_segments,
            graph.segment_offsets_m,
            graph.segment_lengths_m,
            graph.segments,
        )


@compile_kernel
def _sample_positions(
    seed_edge: int,
    seed_offset_m: float,
    edge_nodes: ndarray,
    edge_lengths_m: ndarray,
    half_edges: ndarray,
    first_half_edges: ndarray,
    distances_m: ndarray,
) -> tuple[ndarray, ndarray]:
    """Return the edge indices and offsets of the sample points within MAX_PATH_LENGTH_M of a seed.

    The half-edges at a node are `half_edges[first_half_edges[node] : first_half_edges[node + 1]]`. `distances_m` is a
    scratch buffer with one element per node. It must be infinite on entry, and is reset before returning.
    """
    # Dijkstra's algorithm from both nodes of the seed's edge. `[0][:0]` is an empty list that Numba can type.
    seed_to_node_m = (seed_offset_m, edge_lengths_m[seed_edge] - seed_offset_m)
    queue, visited_nodes = [(seed_to_node_m[0], edge_nodes[seed_edge, 0])], [0][:0]
    heapq.heappush(queue, (seed_to_node_m[1], edge_nodes[seed_edge, 1]))
    while queue:
        distance_m, node = heapq.heappop(queue)
        if distance_m < distances_m[node] and distance_m <= MAX_PATH_LENGTH_M + _EPSILON_M:
            distances_m[node] = distance_m
            visited_nodes.append(node)
            for half_edge in half_edges[first_half_edges[node] : first_half_edges[node + 1]]:
                edge, side = half_edge // 2, half_edge % 2
                heapq.heappush(queue, (distance_m + edge_lengths_m[edge], edge_nodes[edge, 1 - side]))

    # A traversal follows one edge from the seed or a node to the next node or the seed. Its fields are the edge, the
    # start offset, the path length at the start, the direction (-1 or 1), its length and the path length at the end.
    traversals = [
        (seed_edge, seed_offset_m, 0.0, 2.0 * side - 1, seed_to_node_m[side], distances_m[edge_nodes[seed_edge, side]])
        for side in range(2)
    ]
    for node in visited_nodes:
        for half_edge in half_edges[first_half_edges[node] : first_half_edges[node + 1]]:
            edge, side = half_edge // 2, half_edge % 2
            if edge == seed_edge:
                length_m, end_m = seed_to_node_m[side], 0.0
            else:
                length_m, end_m = edge_lengths_m[edge], distances_m[edge_nodes[edge, 1 - side]]
            traversals.append((edge, side * edge_lengths_m[edge], distances_m[node], 1.0 - 2 * side, length_m, end_m))

    edge_indices, offsets_m = [seed_edge], [seed_offset_m]
    for node in visited_nodes:
        if distances_m[node] > _EPSILON_M and (distances_m[node] + _EPSILON_M) % SAMPLE_SPACING_M <= 2 * _EPSILON_M:
            half_edge = half_edges[first_half_edges[node]]
            edge_indices.append(half_edge // 2)
            offsets_m.append(half_edge % 2 * edge_lengths_m[half_edge // 2])
        distances_m[node] = np.inf
    for edge, offset_m, start_m, direction, length_m, end_m in traversals:
        # The opposite traversals of an edge meet at this path length. Only the forward one may sample that point.
        meeting_m = (start_m + end_m + length_m) / 2 - (direction < 0) * 2 * _EPSILON_M
        stop_m = min(MAX_PATH_LENGTH_M, start_m + length_m - 2 * _EPSILON_M, meeting_m)
        first_step = int((start_m + _EPSILON_M) / SAMPLE_SPACING_M) + 1
        for step in range(first_step, int((stop_m + _EPSILON_M) / SAMPLE_SPACING_M) + 1):
            edge_indices.append(edge)
            offsets_m.append(offset_m + direction * (step * SAMPLE_SPACING_M - start_m))
    return np.array(edge_indices), np.array(offsets_m)


@compile_kernel
def _interpolate_positions(
    edge_indices: ndarray,
    offsets_m: ndarray,
    first_segments: ndarray,
    segment_offsets_m: ndarray,
    segment_lengths_m: ndarray,
    segments: ndarray,
) -> ndarray:
    """Return the (n, 2) coordinates at `offsets_m` along `edge_indices`. The other arrays are from the SegmentGraph."""
    points = np.empty((len(edge_indices), 2))
    segment = 0
    for index, edge in enumerate(edge_indices):
        # Consecutive points are usually adjacent on one edge, so the search starts at the previous point's segment.
        segment = min(max(segment, first_segments[edge]), first_segments[edge + 1] - 1)
        while segment > first_segments[edge] and segment_offsets_m[segment] > offsets_m[index]:
            segment -= 1
        while segment + 1 < first_segments[edge + 1] and segment_offsets_m[segment + 1] <= offsets_m[index]:
            segment += 1
        fraction = (offsets_m[index] - segment_offsets_m[segment]) / segment_lengths_m[segment]
        for axis in range(2):
            points[index, axis] = (1 - fraction) * segments[segment, 0, axis] + fraction * segments[segment, 1, axis]
    return points


@compile_kernel
def _find_neighbors(left_points: ndarray, right_points: ndarray, radius_m: float) -> tuple[ndarray, ndarray]:
    """Find the `right_points`, which must be sorted by x, within `radius_m` of each of `left_points`.

    Returns compressed sparse rows: the first neighbour of each left point, and the indices into `right_points`.
    """
    first_neighbors, neighbors = np.zeros(len(left_points) + 1, np.int64), [0][:0]
    right_xs = right_points[:, 0].copy()
    for left in range(len(left_points)):
        x, y = left_points[left, 0], left_points[left, 1]
        right = np.searchsorted(right_xs, x - radius_m)
        while right < len(right_xs) and right_xs[right] <= x + radius_m:
            if (right_xs[right] - x) ** 2 + (right_points[right, 1] - y) ** 2 <= radius_m**2:
                neighbors.append(right)
            right += 1
        first_neighbors[left + 1] = len(neighbors)
    return first_neighbors, np.array(neighbors)


@compile_kernel
def _compute_matching_size(first_neighbors: ndarray, neighbors: ndarray, right_count: int) -> int:
    """Return the size of a maximum bipartite matching, found by breadth-first search for augmenting paths.

    Unlike the size of a greedy matching, it does not depend on the order of the points.
    """
    left_count = len(first_neighbors) - 1
    left_by_right, right_by_left = np.full(right_count, -1), np.full(left_count, -1)
    visit_stamps, predecessors, queue = np.full(right_count, -1), np.full(right_count, -1), np.full(left_count, -1)
    match_count = 0
    for root in range(left_count):
        queue[0], head, tail, unmatched_right = root, 0, 1, -1
        while head < tail and unmatched_right < 0:
            for right in neighbors[first_neighbors[queue[head]] : first_neighbors[queue[head] + 1]]:
                # A point visited by a failed search is on no augmenting path until the matching changes.
                if visit_stamps[right] != match_count:
                    visit_stamps[right], predecessors[right] = match_count, queue[head]
                    if left_by_right[right] < 0:
                        unmatched_right = right
                        break
                    queue[tail] = left_by_right[right]
                    tail += 1
            head += 1
        match_count += unmatched_right >= 0
        # Invert the augmenting path, from its end back to the root.
        while unmatched_right >= 0:
            left = predecessors[unmatched_right]
            previous_right = right_by_left[left]
            left_by_right[unmatched_right], right_by_left[left] = left, unmatched_right
            unmatched_right = previous_right
    return match_count
