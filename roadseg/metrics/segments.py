"""Operations on line segments, stored as (segment_count, 2, 2) arrays indexed by segment, endpoint and axis.

Metrics depend only on the set of segments, so this representation discards feature order, direction and boundaries.
"""

import numpy as np
import shapely
from numpy import ndarray

EMPTY_SEGMENTS = np.empty((0, 2, 2))
_MAX_OUTSIDE_FRACTION = 0.1  # Manual edits may put this fraction of a file's road length outside its footprint.


def extract_segments(lines: ndarray) -> ndarray:
    """Return the segments of the LineStrings `lines`, each starting at its lexicographically smaller endpoint."""
    points, line_indices = shapely.get_coordinates(np.asarray(lines, dtype=object), return_index=True)
    start_indices = np.flatnonzero(line_indices[:-1] == line_indices[1:])
    segments = np.stack([points[start_indices], points[start_indices + 1]], axis=1)
    # A segment and its reverse must have the same rounding error when split, or they would no longer be duplicates.
    is_reversed = view_as_complex(segments[:, 0]) > view_as_complex(segments[:, 1])
    segments[is_reversed] = segments[is_reversed, ::-1]
    return segments


def view_as_complex(points: ndarray) -> ndarray:
    """Return (n, 2) `points` as n complex numbers, which NumPy sorts by x and then by y."""
    return np.ascontiguousarray(points).view(np.complex128)[:, 0]


def compute_dot_products(a: ndarray, b: ndarray) -> ndarray:
    """Return the row-wise dot product of two (n, 2) arrays."""
    return a[:, 0] * b[:, 0] + a[:, 1] * b[:, 1]


def compute_cross_products(a: ndarray, b: ndarray) -> ndarray:
    """Return the row-wise scalar cross product of two (n, 2) arrays."""
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]


def compute_lengths(segments: ndarray) -> ndarray:
    return np.hypot(segments[:, 1, 0] - segments[:, 0, 0], segments[:, 1, 1] - segments[:, 0, 1])


def interpolate_points(segments: ndarray, fractions: ndarray) -> ndarray:
    """Return the (n, 2) points at `fractions` of the segments' lengths. Fractions 0 and 1 give the exact endpoints."""
    starts, ends = segments[:, 0], segments[:, 1]
    return np.where(fractions[:, None] == 1, ends, starts + fractions[:, None] * (ends - starts))


def slice_segments(segments: ndarray, start_fractions: ndarray, end_fractions: ndarray) -> ndarray:
    """Return the part of each segment between two fractions of its length."""
    starts, ends = interpolate_points(segments, start_fractions), interpolate_points(segments, end_fractions)
    return np.stack([starts, ends], axis=1)


def enumerate_repeats(counts: ndarray) -> tuple[ndarray, ndarray]:
    """Repeat each index i `counts[i]` times, and number the repeats: [2, 0, 1] gives [0, 0, 2] and [0, 1, 0]."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]


def densify_segments(segments: ndarray, max_length: float) -> ndarray:
    """Split each segment into equal parts of at most `max_length`, in coordinate units."""
    part_counts = np.ceil(compute_lengths(segments) / max_length).astype(np.int64)
    segment_indices, part_indices = enumerate_repeats(part_counts)
    divisors = part_counts[segment_indices]
    return slice_segments(segments[segment_indices], part_indices / divisors, (part_indices + 1) / divisors)


def compute_bounding_boxes(segments: ndarray, margin: float = 0.0) -> ndarray:
    """Return the (n, 2, 2) minimum and maximum corners of each segment's bounding box, padded by `margin`."""
    starts, ends = segments[:, 0], segments[:, 1]
    return np.stack([np.minimum(starts, ends) - margin, np.maximum(starts, ends) + margin], axis=1)


def clip_segments(segments: ndarray, polygon: shapely.Geometry, tolerance: float = 0.02) -> ndarray:
    """Return the parts of `segments` inside `polygon`.

    Each segment is clipped separately, so that crossings do not become junctions. Because files round coordinates, a
    segment that extends less than `tolerance` outside is kept whole, and clipped parts up to that length are dropped.
    """
    min_corner, max_corner = np.reshape(polygon.bounds, (2, 2))
    # The lines of a mask without nodata are all inside its rectangular footprint.
    if ((segments >= min_corner) & (segments <= max_corner)).all() and polygon.covers(polygon.envelope):
        return segments
    boxes = compute_bounding_boxes(segments, tolerance)
    segments = segments[((boxes[:, 1] >= min_corner) & (boxes[:, 0] <= max_corner)).all(axis=1)]
    buffered_polygon = polygon.buffer(tolerance, join_style="mitre")
    shapely.prepare(buffered_polygon)
    lines = shapely.linestrings(segments)
    is_inside = shapely.covers(buffered_polygon, lines)
    other_lines = lines[~is_inside]
    crossing_lines = other_lines[shapely.intersects(buffered_polygon, other_lines)]
    clipped = extract_segments(shapely.get_parts(shapely.intersection(crossing_lines, polygon)))
    return np.concatenate([segments[is_inside], clipped[compute_lengths(clipped) > tolerance]])


def is_footprint_outdated(footprint: shapely.Geometry, segments: ndarray) -> bool:
    """Return True if more than 10% of the length of `segments` is outside `footprint`.

    GDAL copies a file's stored footprint unchanged when it reprojects the file or appends features to it.
    """
    shapely.prepare(footprint)
    lengths = compute_lengths(segments)
    is_outside = ~shapely.intersects_xy(footprint, segments.mean(axis=1))
    return bool(lengths[is_outside].sum() > _MAX_OUTSIDE_FRACTION * lengths.sum())
