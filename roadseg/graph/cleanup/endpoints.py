"""Correct dead ends, which thinning bends towards a corner of the mask or stops short of the border.

The border is the raster's edge or nodata. Constants that end in `_RADII` are multiples of the local road radius.
"""

import math
from dataclasses import replace

import numpy as np
import shapely
from numpy import ndarray

from roadseg.common.jit import compile_loop, compile_subroutine
from roadseg.graph.skeleton.block_skeleton import SparsePixels
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph, normalize_vectors
from roadseg.graph.skeleton.tracing import trace_pixels

_MAX_END_BEND_RADII = 1.5  # the longest bend at the square end of a road
_FULL_RADIUS_FRACTION = 0.85
_MAX_BORDER_BEND_RADII = 12.0  # reached where a road meets the border at 10 degrees
_HEADING_FIT_RADII = 6.0
_MIN_HEADING_FIT_PX = 12
_MAX_CROSSING_LENGTH_RADII = 4.0
_SAMPLE_FRACTIONS = np.linspace(0, 1, 32)
_RAY_STEP_PX = 0.25


def find_dead_ends(graph: SkeletonGraph) -> ndarray:
    """Return the half-edges that start at a node of degree 1 away from the border."""
    return np.flatnonzero((graph.degrees == 1) & ~graph.points.is_near_border[graph.endpoint_indices])


def fit_end_lines(graph: SkeletonGraph, half_edges: ndarray, skip_m: ndarray | float = 0.0) -> tuple[ndarray, ndarray]:
    """Fit a line to the start of each half-edge after its first `skip_m`. Return centroids and outward headings."""
    fit_length_m = np.maximum(
        _HEADING_FIT_RADII * graph.radii_m[half_edges // 2], _MIN_HEADING_FIT_PX * graph.max_pixel_size_m
    )
    return graph.fit_lines_by_distance(half_edges, skip_m + np.zeros_like(fit_length_m), skip_m + fit_length_m)


def encode_pixel_keys(pixels: SparsePixels) -> ndarray:
    """Return the int64 keys `row << 32 | column`, which sort in row-major order."""
    return pixels.rows.astype(np.int64) << 32 | pixels.columns


@compile_subroutine
def find_preceding_key(keys: ndarray, key: int) -> int:
    """Return the index of the last of the sorted `keys` that is at most `key`, or 0 if there is none."""
    low, high = 0, len(keys)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if keys[middle] <= key else (low, middle)
    return low


def trim_bent_ends(graph: SkeletonGraph) -> SkeletonGraph:
    """Trim each dead end back to the first point at which the road has its full radius."""
    half_edges = find_dead_ends(graph)
    radius_m = graph.radii_m[half_edges // 2]
    steps = _sample_trim_steps(graph, half_edges, _MAX_END_BEND_RADII * radius_m)
    sampled_radii_m = graph.points.radius_m[graph.get_point_indices(half_edges[:, None], steps)]
    has_full_radius = sampled_radii_m >= _FULL_RADIUS_FRACTION * radius_m[:, None] - 0.25 * graph.max_pixel_size_m
    return graph.trim_half_edges(half_edges, steps[np.arange(len(half_edges)), has_full_radius.argmax(axis=1)])


def extend_edges_to_border(graph: SkeletonGraph, border_pixels: SparsePixels) -> SkeletonGraph:
    """Replace the bent end of each road that reaches the border with a straight segment to the border.

    In the result, `is_near_border` is true only for the new endpoints.
    """
    half_edges = np.flatnonzero(graph.degrees == 1)
    radius_m = graph.radii_m[half_edges // 2]
    steps = _sample_trim_steps(graph, half_edges, _MAX_BORDER_BEND_RADII * radius_m)
    is_interior = ~graph.points.is_near_border[graph.get_point_indices(half_edges[:, None], steps)]
    trim_steps = steps[np.arange(len(half_edges)), is_interior.argmax(axis=1)]
    trimmed_xy = graph.points.xy[graph.get_point_indices(half_edges, trim_steps)]
    bend_length_m = np.hypot(*(graph.points.xy[graph.endpoint_indices[half_edges]] - trimmed_xy).T)
    centroids, headings = fit_end_lines(graph, half_edges, bend_length_m)
    origins = centroids + headings * ((trimmed_xy - centroids) * headings).sum(axis=1, keepdims=True)

    # A stub, a short edge from a junction to the border, has no reliable heading. It is aimed at the midpoint of its
    # border crossing instead.
    straight_length_m = graph.lengths_m[half_edges // 2] - bend_length_m
    is_short = ~is_interior.any(axis=1) | (straight_length_m < _HEADING_FIT_RADII * radius_m)
    stubs = np.flatnonzero(is_short & ~is_interior[:, 0] & (graph.degrees[half_edges ^ 1] > 2))
    matched, midpoints = _match_border_crossings(graph, half_edges[stubs], border_pixels)
    stubs = stubs[matched]
    trim_steps[stubs] = np.where(is_interior[stubs].any(axis=1), trim_steps[stubs], steps[stubs, -1])
    origins[stubs] = midpoints
    headings[stubs] = normalize_vectors(midpoints - graph.points.xy[graph.endpoint_indices[half_edges[stubs] ^ 1]])

    reaches_border, xy = _intersect_border(
        graph, origins, headings, bend_length_m + 3 * radius_m, radius_m, encode_pixel_keys(border_pixels)
    )
    reaches_border[stubs] = True
    half_edges, xy, trim_steps = half_edges[reaches_border], xy[reaches_border], trim_steps[reaches_border]
    graph = replace(graph, points=graph.points._replace(is_near_border=np.zeros_like(graph.points.is_near_border)))
    graph, new_points = graph.trim_half_edges(half_edges, trim_steps).add_points(
        graph.endpoint_indices[half_edges], xy=xy, is_near_border=np.ones(len(half_edges), bool)
    )
    return graph.extend_half_edges(half_edges, new_points)


def _intersect_border(
    graph: SkeletonGraph,
    origins: ndarray,
    headings: ndarray,
    max_distance_m: ndarray,
    radius_m: ndarray,
    border_keys: ndarray,
) -> tuple[ndarray, ndarray]:
    """Return whether each ray hits a border pixel, and the hit's coordinates, or the origin if there is none."""
    rays = headings * (max_distance_m + 4 * graph.max_pixel_size_m)[:, None]
    lateral_offsets = headings[:, ::-1] * (0.5, -0.5) * radius_m[:, None]
    left, centre, right = hit_fractions = np.zeros((3, len(origins)))
    for side, side_fractions in zip((-1, 0, 1), hit_fractions, strict=True):
        origins_px = (origins + side * lateral_offsets) / graph.pixel_size_m
        _cast_rays(origins_px, rays / graph.pixel_size_m, border_keys, side_fractions)
    # The centre ray can pass through a notch in the mask. If both side rays hit, their mean replaces it.
    fractions = np.where(centre > 0, centre, (left + right) / 2 * (left * right > 0))
    return fractions > 0, origins + fractions[:, None] * rays


def _match_border_crossings(
    graph: SkeletonGraph, half_edges: ndarray, border_pixels: SparsePixels
) -> tuple[ndarray, ndarray]:
    """Match dead ends to border crossings, which are the chains of `border_pixels`.

    Returns the indices into `half_edges` of those that are the only match of a short, nearby crossing, and the
    midpoints of those crossings, (matches, 2).
    """
    path, offsets = trace_pixels(border_pixels.rows, border_pixels.columns)
    xy = (np.column_stack([border_pixels.columns, border_pixels.rows])[path] + 0.5) * graph.pixel_size_m
    crossings = shapely.linestrings(xy, indices=np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)))
    endpoints = shapely.points(graph.points.xy[graph.endpoint_indices[half_edges]])
    indices, nearest = shapely.STRtree(crossings).query_nearest(endpoints, all_matches=False)
    junction_radius_m = graph.points.radius_m[graph.endpoint_indices[half_edges[indices] ^ 1]]
    is_match = np.bincount(nearest)[nearest] == 1
    is_match &= shapely.length(crossings[nearest]) < _MAX_CROSSING_LENGTH_RADII * junction_radius_m
    is_match &= shapely.distance(endpoints[indices], crossings[nearest]) < junction_radius_m + graph.max_pixel_size_m
    midpoints = shapely.line_interpolate_point(crossings[nearest[is_match]], 0.5, normalized=True)
    return indices[is_match], shapely.get_coordinates(midpoints)


def _sample_trim_steps(graph: SkeletonGraph, half_edges: ndarray, max_distance_m: ndarray) -> ndarray:
    """Return evenly spaced step counts up to `max_distance_m`, (half_edges, samples).

    They are capped so that an edge keeps two points even if both of its ends are trimmed.
    """
    point_counts = np.diff(graph.offsets)[half_edges // 2]
    max_steps = np.where(graph.degrees[half_edges ^ 1] == 1, point_counts // 2 - 1, point_counts - 2)
    last_steps = np.minimum(graph.count_steps(half_edges, max_distance_m), max_steps)
    return np.rint(last_steps[:, None] * _SAMPLE_FRACTIONS).astype(np.int64)


@compile_loop
def _cast_rays(origins_px: ndarray, rays_px: ndarray, border_keys: ndarray, fractions: ndarray) -> None:
    """Write to `fractions` the fraction of each ray's length at which it last hits a border pixel, if it hits any."""
    if not len(border_keys):
        return
    for i in range(len(fractions)):
        step_count = math.ceil(math.hypot(rays_px[i, 0], rays_px[i, 1]) / _RAY_STEP_PX)
        for step in range(1, step_count):
            column = math.floor(origins_px[i, 0] + rays_px[i, 0] * step / step_count)
            row = math.floor(origins_px[i, 1] + rays_px[i, 1] * step / step_count)
            key = row << 32 | column
            if border_keys[find_preceding_key(border_keys, key)] == key:
                fractions[i] = step / step_count
