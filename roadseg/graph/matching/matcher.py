"""Match the segments of one network to near, parallel segments of another. Both are in the same metric plane."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree

from roadseg.errors import InputError
from roadseg.graph.matching.editing import rebuild_edges, split_at_points
from roadseg.graph.matching.geometry import compute_cross_products, compute_norms, get_endpoints, get_segments
from roadseg.graph.network import RoadNetwork

SAMPLE_SPACING_M = 4.0
# A map may have one line for a dual carriageway, or be misaligned with the imagery locally.
MATCH_TOLERANCE_M = 12.0
MAX_MATCHED_LENGTH_KM = 100_000
_MIN_PARALLEL_COSINE = np.cos(np.radians(45))
# In the search space, two headings that differ by `angle` are `2 * _HEADING_WEIGHT_M * sin(angle)` apart.
_HEADING_WEIGHT_M = 8.0
# Distance beyond the end of a segment counts this many times, so that a road's continuation does not match the road.
_OVERSHOOT_WEIGHT = 4.0
_QUERY_BATCH_SIZE = 100_000
# An unmatched road that merges with a matched one at an acute angle is followed down to this distance from it.
_MERGE_DISTANCE_M = 2.0
_MIN_CONVERGENCE_M = 0.1 * SAMPLE_SPACING_M  # per sample, or about 6 degrees
# It is also followed to the end of its edge if that is near, although it may match a crosswalk or a slip road there.
_MAX_TAIL_SAMPLES = 3


class Matches(NamedTuple):
    """The match of each query segment."""

    distances_m: ndarray  # infinite without a match
    normals: ndarray  # (n, 2), the unit normal of the matched segment
    displacements_m: ndarray  # along the normal, from the query segment's midpoint to the matched segment


class RoadMatcher:
    """An index of the positions and headings along the part of `network` that is near the box of `query_network`."""

    def __init__(self, network: RoadNetwork, query_network: RoadNetwork) -> None:
        endpoints = get_endpoints(network, get_segments(network))
        margin_m = 3 * MATCH_TOLERANCE_M  # includes the largest offset that is corrected
        lower = query_network.coordinates.min(0, initial=np.inf) - margin_m
        upper = query_network.coordinates.max(0, initial=-np.inf) + margin_m
        endpoints = endpoints[((endpoints.max(1) >= lower) & (endpoints.min(1) <= upper)).all(1)]
        vectors = endpoints[:, 1] - endpoints[:, 0]
        lengths_m = compute_norms(vectors)
        check_matched_length(lengths_m.sum())
        counts = np.ceil(lengths_m / SAMPLE_SPACING_M).astype(np.int64)
        self._headings, self._half_lengths_m = vectors / lengths_m[:, None], lengths_m / counts / 2
        self._segments = np.repeat(np.arange(len(counts)), counts)
        sample_numbers = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[self._segments]
        fractions = (sample_numbers + 0.5) / counts[self._segments]
        midpoints = endpoints[self._segments, 0] + fractions[:, None] * vectors[self._segments]
        keys = _create_search_keys(midpoints, self._headings[self._segments])
        self._tree = KDTree(keys, leafsize=32, balanced_tree=False, compact_nodes=False)

    def match_segments(self, endpoints: ndarray) -> Matches:
        """Match short segments, given by `endpoints` of shape (n, 2, 2)."""
        vectors = endpoints[:, 1] - endpoints[:, 0]
        midpoints, headings = endpoints.mean(1), vectors / np.maximum(compute_norms(vectors), 1e-12)[:, None]
        _, samples = self._tree.query(
            _create_search_keys(midpoints, headings), distance_upper_bound=MATCH_TOLERANCE_M + _HEADING_WEIGHT_M
        )
        rows = np.flatnonzero(samples < self._tree.n)
        segments, differences = self._segments[samples[rows]], self._tree.data[samples[rows], :2] - midpoints[rows]
        directions = self._headings[segments]
        matches = Matches(np.full(len(endpoints), np.inf), np.zeros((len(endpoints), 2)), np.zeros(len(endpoints)))
        matches.normals[rows] = directions[:, ::-1] * [-1, 1]
        matches.displacements_m[rows] = compute_cross_products(directions, differences)
        overshoots_m = (np.abs(np.vecdot(directions, differences)) - self._half_lengths_m[segments]).clip(0)
        distances_m = np.hypot(matches.displacements_m[rows], _OVERSHOOT_WEIGHT * overshoots_m)
        is_parallel = np.abs(np.vecdot(directions, headings[rows])) >= _MIN_PARALLEL_COSINE
        matches.distances_m[rows] = np.where(is_parallel & (distances_m <= MATCH_TOLERANCE_M), distances_m, np.inf)
        return matches

    def split_by_match(self, network: RoadNetwork) -> tuple[RoadNetwork, ndarray]:
        """Split the edges of `network` where they start or stop matching, and flag the matched parts."""
        dense, original_indices = network.densify_edges(SAMPLE_SPACING_M)
        is_unmatched = _extend_to_merge_points(self._measure_distances(dense))
        is_cut = is_unmatched != np.roll(is_unmatched, 1)
        is_kept = is_cut.copy()
        is_kept[original_indices] = True
        point_edges = dense.get_point_edge_indices()[is_kept]
        parts, first_points = split_at_points(
            rebuild_edges(dense, dense.coordinates[is_kept], point_edges), is_cut[is_kept]
        )
        return parts, ~is_unmatched[is_kept][first_points]

    def measure_matched_lengths(self, network: RoadNetwork) -> ndarray:
        """Return the matched length of each edge."""
        dense, _ = network.densify_edges(SAMPLE_SPACING_M)
        return _sum_segment_lengths(dense, np.isfinite(self._measure_distances(dense)))

    def measure_distant_lengths(self, network: RoadNetwork) -> ndarray:
        """Return the length of each edge that is beyond the matching tolerance of every road, of any heading."""
        dense, _ = network.densify_edges(SAMPLE_SPACING_M)
        is_distant = np.zeros(len(dense.coordinates), bool)
        for batch in _list_segment_batches(dense):
            # A heading of zero length is equally far from all headings.
            keys = _create_search_keys(get_endpoints(dense, batch).mean(1), np.zeros((len(batch), 2)))
            distances, _ = self._tree.query(keys, distance_upper_bound=np.hypot(MATCH_TOLERANCE_M, _HEADING_WEIGHT_M))
            is_distant[batch] = np.isinf(distances)
        return _sum_segment_lengths(dense, is_distant)

    def _measure_distances(self, dense: RoadNetwork) -> ndarray:
        """Return the match distance of the segment that starts at each point, and NaN for each edge's last point."""
        distances_m = np.full(len(dense.coordinates), np.nan)
        for batch in _list_segment_batches(dense):
            distances_m[batch] = self.match_segments(get_endpoints(dense, batch)).distances_m
        return distances_m


def check_matched_length(length_m: float) -> None:
    if length_m > 1000 * MAX_MATCHED_LENGTH_KM:
        raise InputError(
            f"{length_m / 1000:,.0f} km of road exceed the limit of {MAX_MATCHED_LENGTH_KM:,} km for matching; "
            "check the CRS, or split the files by region"
        )


def _create_search_keys(points: ndarray, headings: ndarray) -> ndarray:
    """Return (n, 4) keys. Doubling the angle of the unit `headings` makes opposite headings equal."""
    x, y = headings.T
    return np.column_stack([points, _HEADING_WEIGHT_M * (x * x - y * y), _HEADING_WEIGHT_M * 2 * x * y])


def _sum_segment_lengths(network: RoadNetwork, is_counted: ndarray) -> ndarray:
    return np.bincount(network.get_point_edge_indices(), network.segment_lengths_m * is_counted, len(network))


def _list_segment_batches(network: RoadNetwork) -> list[ndarray]:
    segments = get_segments(network)
    return np.split(segments, range(_QUERY_BATCH_SIZE, len(segments), _QUERY_BATCH_SIZE))


def _extend_to_merge_points(distances_m: ndarray) -> ndarray:
    """Flag the unmatched segments, and the matched ones over which an unmatched run converges on its match or ends.

    `distances_m` is infinite for unmatched segments, and NaN at the last point of each edge.
    """
    is_unmatched = np.isinf(distances_m)
    run_segments = np.flatnonzero(is_unmatched)
    for step in (-1, 1):
        front = run_segments
        while len(front):
            following_m = distances_m[front + step]
            is_converging = following_m < distances_m[front] - _MIN_CONVERGENCE_M
            ahead = (front[:, None] + step * np.arange(1, _MAX_TAIL_SAMPLES + 2)) % len(distances_m)
            is_tail = np.isnan(distances_m[ahead]).any(1) & np.isfinite(following_m)
            front = front[(following_m > _MERGE_DISTANCE_M) & (is_converging | is_tail)] + step
            is_unmatched[front] = True
    return is_unmatched
