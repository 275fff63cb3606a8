"""Completeness and correctness: the length of each road network that is within a tolerance of the other."""

import numpy as np
from numpy import ndarray

from roadseg.metrics.match_counts import MatchCounts
from roadseg.metrics.segment_graph import SegmentGraph
from roadseg.metrics.segments import compute_cross_products, compute_dot_products, slice_segments


def compute_matched_lengths(prediction: SegmentGraph, truth: SegmentGraph, tolerance_m: float) -> MatchCounts:
    """Return the total and matched lengths in metres. Their recall is completeness, their precision correctness."""
    return MatchCounts(
        truth_total=float(truth.segment_lengths_m.sum()),
        prediction_total=float(prediction.segment_lengths_m.sum()),
        truth_matched=_sum_matched_length(truth, prediction, tolerance_m),
        prediction_matched=_sum_matched_length(prediction, truth, tolerance_m),
    )


def partition_segments(graph: SegmentGraph, reference: SegmentGraph, tolerance_m: float) -> tuple[ndarray, ndarray]:
    """Split the segments of `graph` into the parts within `tolerance_m` of `reference` and the remaining parts."""
    segment_indices, starts, ends = _find_matched_intervals(graph, reference, tolerance_m)
    segment_count = len(graph.segments)
    # A segment is unmatched from 0 to its first start, from each end to the next start, and from its last end to 1.
    gap_segments = np.concatenate([np.arange(segment_count), segment_indices])
    gap_starts = np.concatenate([np.zeros(segment_count), ends])
    gap_ends = np.concatenate([np.ones(segment_count), starts])
    gap_starts, gap_ends = (fractions[np.lexsort((fractions, gap_segments))] for fractions in (gap_starts, gap_ends))
    is_gap = gap_ends - gap_starts > 1e-6
    unmatched = slice_segments(graph.segments[np.sort(gap_segments)[is_gap]], gap_starts[is_gap], gap_ends[is_gap])
    return slice_segments(graph.segments[segment_indices], starts, ends), unmatched


def _sum_matched_length(graph: SegmentGraph, reference: SegmentGraph, tolerance_m: float) -> float:
    segment_indices, starts, ends = _find_matched_intervals(graph, reference, tolerance_m)
    return float((graph.segment_lengths_m[segment_indices] * (ends - starts)).sum())


def _find_matched_intervals(
    graph: SegmentGraph, reference: SegmentGraph, tolerance_m: float
) -> tuple[ndarray, ndarray, ndarray]:
    """Return the disjoint intervals of `graph` within `tolerance_m` of `reference`.

    The three arrays are each interval's segment index, and its start and end as fractions of the segment's length.
    """
    segment_indices, reference_indices = reference.query_segments(graph.segments, tolerance_m)
    starts, ends = _intersect_buffers(
        graph.segments[segment_indices],
        graph.segment_lengths_m[segment_indices],
        reference.segments[reference_indices],
        tolerance_m + 1e-9,
    )
    starts, ends = np.maximum(starts, 0), np.minimum(ends, 1)
    order = np.flatnonzero(starts < ends)
    order = order[np.lexsort((starts[order], segment_indices[order]))]
    segment_indices, starts, ends = segment_indices[order], starts[order], ends[order]
    # Adding 2 * segment index makes different segments' intervals disjoint, so one cumulative maximum merges them all.
    max_ends = np.maximum.accumulate(2 * segment_indices + ends)
    group_starts = np.flatnonzero(2 * segment_indices + starts > np.concatenate([[-1], max_ends[:-1]]))
    return segment_indices[group_starts], starts[group_starts], np.maximum.reduceat(ends, group_starts)


def _intersect_buffers(
    segments: ndarray, lengths_m: ndarray, reference_segments: ndarray, radius_m: float
) -> tuple[ndarray, ndarray]:
    """Intersect the infinite line through each segment with the buffer of the corresponding reference segment.

    Returns the entry and exit points as fractions of the segment's length, or NaN if there is no intersection.
    The buffer is the union of a rectangle and two discs. It is convex, so the intersection is one interval.
    """
    directions = segments[:, 1] - segments[:, 0]
    axes = reference_segments[:, 1] - reference_segments[:, 0]
    origins = segments[:, 0] - reference_segments[:, 0]
    axis_lengths_m = np.sqrt(compute_dot_products(axes, axes))
    max_cross = radius_m * axis_lengths_m
    axial_entries, axial_exits = _solve_interval(
        compute_dot_products(origins, axes), compute_dot_products(directions, axes), 0.0, axis_lengths_m**2
    )
    side_entries, side_exits = _solve_interval(
        compute_cross_products(origins, axes), compute_cross_products(directions, axes), -max_cross, max_cross
    )
    entries, exits = np.maximum(axial_entries, side_entries), np.minimum(axial_exits, side_exits)
    entries, exits = np.where(entries <= exits, [entries, exits], np.nan)
    for disc_centres in (-origins, axes - origins):
        with np.errstate(invalid="ignore"):  # NaN if the line does not intersect the disc
            half_chords = (
                np.sqrt(radius_m**2 - (compute_cross_products(disc_centres, directions) / lengths_m) ** 2) / lengths_m
            )
        midpoints = compute_dot_products(disc_centres, directions) / lengths_m**2
        entries, exits = np.fmin(entries, midpoints - half_chords), np.fmax(exits, midpoints + half_chords)
    return entries, exits


def _solve_interval(
    intercepts: ndarray, slopes: ndarray, lower_bounds: ndarray | float, upper_bounds: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the minimum and maximum t for which `lower_bounds <= intercepts + t * slopes <= upper_bounds`."""
    slopes = np.where(slopes == 0, 1e-30, slopes)
    at_lower, at_upper = (lower_bounds - intercepts) / slopes, (upper_bounds - intercepts) / slopes
    return np.minimum(at_lower, at_upper), np.maximum(at_lower, at_upper)
