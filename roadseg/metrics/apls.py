"""Average Path Length Similarity (APLS), as defined by the SpaceNet road challenge. See docs/metrics.md."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_kernel
from roadseg.metrics.segment_graph import EdgePositions, SegmentGraph
from roadseg.metrics.segments import enumerate_repeats
from roadseg.metrics.shortest_paths import ContractionHierarchy, Waypoints

DEFAULT_SNAP_M = 4.0
CONTROL_POINT_SPACING_M = 50.0
MAX_EXACT_CONTROL_POINTS = 10_000  # per network; above this, path origins are sampled
SAMPLE_SIZE = 4_000
SAMPLE_SEED = 0
_ORIGIN_BATCH_SIZE = 64


class AplsScores(NamedTuple):
    """Scores from 0 to 1, or None if both networks are empty. SpaceNet calls the prediction the proposal."""

    apls: float | None
    truth_onto_proposal: float | None
    proposal_onto_truth: float | None
    standard_error: float | None = None  # of `apls`; None unless path origins were sampled


def compute_apls(
    prediction: ndarray | SegmentGraph,
    truth: ndarray | SegmentGraph,
    *,
    snap_m: float = DEFAULT_SNAP_M,
    exact: bool = False,
) -> AplsScores:
    """Compare two road networks, each a SegmentGraph or an array of LineStrings, in one CRS whose unit is the metre.

    `snap_m` is the matching tolerance. `exact` disables sampling above MAX_EXACT_CONTROL_POINTS.
    """
    prediction, truth = (
        roads if isinstance(roads, SegmentGraph) else SegmentGraph.from_lines(roads) for roads in (prediction, truth)
    )
    if not len(prediction) or not len(truth):
        return AplsScores(0.0, 0.0, 0.0) if len(prediction) or len(truth) else AplsScores(None, None, None)
    prediction_hierarchy, truth_hierarchy = ContractionHierarchy(prediction), ContractionHierarchy(truth)
    forward, forward_error = _score_direction(truth_hierarchy, prediction_hierarchy, snap_m, exact)
    backward, backward_error = _score_direction(prediction_hierarchy, truth_hierarchy, snap_m, exact)
    denominator = forward + backward or 1.0
    standard_error = None
    if forward_error is not None or backward_error is not None:
        # Delta method: each direction's error is scaled by the partial derivative of the harmonic mean.
        scaled_errors = backward**2 * (forward_error or 0), forward**2 * (backward_error or 0)
        standard_error = 2 * math.hypot(*scaled_errors) / denominator**2
    return AplsScores(2 * forward * backward / denominator, forward, backward, standard_error)


def generate_control_points(graph: SegmentGraph) -> EdgePositions:
    """Return every node, and the points that divide each edge of 37.5 m or more into equal parts of at most 50 m."""
    end_positions = graph.get_half_edge_positions()
    node_half_edges = np.unique(graph.edge_nodes.ravel(), return_index=True)[1]
    # Rounding gives an edge of 100 m two parts regardless of the floating-point error in its length.
    relative_lengths = (graph.edge_lengths_m / CONTROL_POINT_SPACING_M).round(9)
    part_counts = np.where(relative_lengths >= 0.75, np.maximum(2, np.ceil(relative_lengths)), 1).astype(np.int64)
    edge_indices, point_numbers = enumerate_repeats(part_counts - 1)
    offsets_m = graph.edge_lengths_m[edge_indices] * (point_numbers + 1) / part_counts[edge_indices]
    interior_positions = graph.find_positions(edge_indices, offsets_m)
    return EdgePositions(
        np.concatenate([end_positions.segment_indices[node_half_edges], interior_positions.segment_indices]),
        np.concatenate([end_positions.offsets_m[node_half_edges], interior_positions.offsets_m]),
    )


def _score_direction(
    source: ContractionHierarchy, target: ContractionHierarchy, snap_m: float, exact: bool
) -> tuple[float, float | None]:
    """Return 1 minus the mean cost of the paths of `source` on `target`, and the standard error if it is sampled."""
    positions = generate_control_points(source.graph)
    control_points = source.create_waypoints(positions)
    snapped_points = target.create_waypoints(target.graph.snap_points(source.graph, positions, snap_m))
    point_count = len(control_points.edge_indices)
    use_all_points = exact or point_count <= MAX_EXACT_CONTROL_POINTS
    origins = np.arange(point_count) if use_all_points else _sample_origins(control_points, snapped_points)

    costs, path_counts = np.zeros(len(origins)), np.zeros(len(origins))
    for start in range(0, len(origins), _ORIGIN_BATCH_SIZE):
        batch = slice(start, start + _ORIGIN_BATCH_SIZE)
        source_distances_m = source.compute_distances(control_points.select_rows(origins[batch]))
        target_distances_m = target.compute_distances(snapped_points.select_rows(origins[batch]))
        costs[batch], path_counts[batch] = _sum_path_costs(
            origins[batch], source_distances_m, *control_points, target_distances_m, *snapped_points
        )

    mean_cost = float(costs.sum() / path_counts.sum())
    if len(origins) == point_count:
        return 1 - mean_cost, None
    # The variance of a ratio estimator, estimated from the difference between the two origins of each stratum.
    residuals = costs - mean_cost * path_counts
    variance = np.square(residuals[::2] - residuals[1::2]).sum() * (1 - len(origins) / point_count)
    return 1 - mean_cost, float(math.sqrt(variance) / path_counts.sum())


def _sample_origins(control_points: Waypoints, snapped_points: Waypoints) -> ndarray:
    """Return SAMPLE_SIZE control point indices, two from each stratum.

    The strata have equal sizes, and group the points by whether they were snapped and then by location.
    """
    order = np.lexsort((control_points.edge_indices, np.isinf(snapped_points.node_distances_m[:, 0])))
    stratum_count = SAMPLE_SIZE // 2
    # Unlike Generator, RandomState guarantees the same sequence in every NumPy release.
    random_keys = np.random.RandomState(SAMPLE_SEED).random_sample(len(order))
    strata = np.arange(len(order)) * stratum_count // len(order)
    stratum_starts = np.searchsorted(strata, np.arange(stratum_count))
    shuffled_order = order[np.lexsort((random_keys, strata))]
    return shuffled_order[np.column_stack([stratum_starts, stratum_starts + 1]).ravel()]


@compile_kernel(error_model="numpy")
def _sum_path_costs(
    origins: ndarray,
    source_distances_m: ndarray,
    source_edges: ndarray,
    source_ranks: ndarray,
    source_offsets_m: ndarray,
    target_distances_m: ndarray,
    target_edges: ndarray,
    target_ranks: ndarray,
    target_offsets_m: ndarray,
) -> tuple[ndarray, ndarray]:
    """Return the total cost and the number of the paths from each of `origins` to all control points.

    Each graph is given as the result of `compute_distances` for `origins`, followed by the fields of its Waypoints.
    """
    origin_count = len(origins)
    costs, path_counts = np.zeros(origin_count), np.zeros(origin_count)
    source_paths_m, target_paths_m = np.zeros(origin_count), np.zeros(origin_count)
    source_origins, target_origins = np.zeros((2, origin_count)), np.zeros((2, origin_count))
    for index, origin in enumerate(origins):
        source_origins[0, index], source_origins[1, index] = source_edges[origin], source_offsets_m[origin, 0]
        target_origins[0, index], target_origins[1, index] = target_edges[origin], target_offsets_m[origin, 0]
    for point in range(len(source_edges)):
        _compute_path_lengths(
            point, source_distances_m, source_edges, source_ranks, source_offsets_m, source_origins, source_paths_m
        )
        _compute_path_lengths(
            point, target_distances_m, target_edges, target_ranks, target_offsets_m, target_origins, target_paths_m
        )
        # Branch-free, so that the loop is vectorized. A NaN or infinite relative error costs 1.
        for index in range(origin_count):
            has_path = (source_paths_m[index] > 0) & (source_paths_m[index] < np.inf)
            relative_error = abs(source_paths_m[index] - target_paths_m[index]) / source_paths_m[index]
            costs[index] += (relative_error if relative_error < 1 else 1.0) if has_path else 0.0
            path_counts[index] += 1.0 if has_path else 0.0
    return costs, path_counts


@compile_kernel(inline="always")
def _compute_path_lengths(
    point: int,
    distances_m: ndarray,
    edge_indices: ndarray,
    node_ranks: ndarray,
    node_distances_m: ndarray,
    origins: ndarray,
    path_lengths_m: ndarray,
) -> None:
    """Fill `path_lengths_m` with the shortest path length from each origin to waypoint `point`.

    `origins` is (2, origin_count): the edge indices, and the offsets along those edges in metres.
    """
    u, v, edge = node_ranks[point, 0], node_ranks[point, 1], edge_indices[point]
    to_u_m, to_v_m = node_distances_m[point, 0], node_distances_m[point, 1]
    for index in range(len(path_lengths_m)):
        via_u_m, via_v_m = distances_m[u, index] + to_u_m, distances_m[v, index] + to_v_m
        via_node_m = via_u_m if via_u_m < via_v_m else via_v_m
        direct_m = abs(origins[1, index] - to_u_m)  # valid only if the origin is on the same edge
        path_lengths_m[index] = direct_m if (origins[0, index] == edge) & (direct_m < via_node_m) else via_node_m
