"""Find gap-closing candidates in a binary mask, from the heading of each dead end and its distance to other roads."""

import math

import numpy as np
import shapely
from numpy import ndarray

from roadseg.graph.bridging.selection import BridgeCandidate
from roadseg.graph.cleanup.endpoints import fit_end_lines
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph

_MAX_END_TO_END_GAP_M = 15.0
_MAX_END_TO_SIDE_GAP_M = 10.0  # beyond this, a dead end that faces a road is too often a cul-de-sac
_MIN_HEADING_COSINE = math.cos(math.radians(30))
# An opposing dead end is stronger evidence of a gap than the side of a road.
_END_TO_END_COST_PER_M = 1.0
_END_TO_SIDE_COST_PER_M = 2.0


def find_candidates_by_heading(graph: SkeletonGraph, dead_ends: ndarray) -> list[BridgeCandidate]:
    """Return straight candidates from the half-edges `dead_ends` to opposing dead ends, and to the first road ahead."""
    xy, starts = graph.points.xy, graph.endpoint_indices[dead_ends]
    origins = xy[starts].astype(np.float64)
    _, headings = fit_end_lines(graph, dead_ends)
    # The skeleton lies one radius inside the mask on each side of the gap.
    widths_m = 2 * graph.radii_m[dead_ends // 2]
    max_distance_m = _MAX_END_TO_END_GAP_M + widths_m
    hit_rays, hit_points = _find_first_hits(graph, origins, headings, max_distance_m)
    # A candidate must not cross a road, so the search stops just beyond the first one.
    hit_distance_m = np.hypot(*(xy[hit_points] - origins[hit_rays]).T)
    max_distance_m[hit_rays] = np.minimum(max_distance_m[hit_rays], hit_distance_m + 2 * graph.max_pixel_size_m)
    endpoints = shapely.points(origins)
    sources, targets = shapely.STRtree(endpoints).query(endpoints, "dwithin", max_distance_m)
    vectors = origins[targets] - origins[sources]
    projection_m = np.minimum((vectors * headings[sources]).sum(axis=1), -(vectors * headings[targets]).sum(axis=1))
    is_opposing = projection_m > _MIN_HEADING_COSINE * np.hypot(*vectors.T)
    sources, targets = sources[is_opposing], targets[is_opposing]
    is_near = hit_distance_m <= _MAX_END_TO_SIDE_GAP_M + widths_m[hit_rays] + graph.max_pixel_size_m
    return [
        *_build_straight_candidates(graph, starts[sources], starts[targets], _END_TO_END_COST_PER_M),
        *_build_straight_candidates(graph, starts[hit_rays[is_near]], hit_points[is_near], _END_TO_SIDE_COST_PER_M),
    ]


def _build_straight_candidates(
    graph: SkeletonGraph, starts: ndarray, targets: ndarray, cost_per_m: float
) -> list[BridgeCandidate]:
    candidates = []
    for start, target in zip(starts.tolist(), targets.tolist(), strict=True):
        start_xy, target_xy = graph.points.xy[[start, target]]
        length_m = math.dist(start_xy, target_xy)
        point_count = math.ceil(length_m / graph.max_pixel_size_m)
        xy = start_xy + (target_xy - start_xy) * (np.arange(1, point_count + 1) / (point_count + 1))[:, None]
        candidates.append(BridgeCandidate(cost_per_m * length_m, start, target, xy, np.zeros(point_count, np.uint8)))
    return candidates


def _find_first_hits(
    graph: SkeletonGraph, origins: ndarray, headings: ndarray, max_distance_m: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the indices of the rays that hit an edge within `max_distance_m`, and the first point that each hits."""
    cell_size_m = 1.5 * graph.max_pixel_size_m
    path_keys = _encode_cell_keys(graph.points.xy[graph.path], cell_size_m)
    order = np.argsort(path_keys, kind="stable")
    path_keys = path_keys[order]
    hit_points = np.full(len(origins), -1)
    # Steps of half a cell cannot skip over an edge. Starting two cells out avoids hitting the ray's own edge.
    for distance_m in np.arange(2 * cell_size_m, max_distance_m.max(initial=0), cell_size_m / 2):
        rays = np.flatnonzero((hit_points < 0) & (distance_m <= max_distance_m))
        for side in (-0.3, 0.3):
            lateral_offsets = side * cell_size_m * headings[rays, ::-1] * (1, -1)
            query_keys = _encode_cell_keys(origins[rays] + distance_m * headings[rays] + lateral_offsets, cell_size_m)
            indices = np.searchsorted(path_keys, query_keys).clip(max=len(path_keys) - 1)
            is_hit = path_keys[indices] == query_keys
            hit_points[rays[is_hit]] = graph.path[order[indices[is_hit]]]
    return np.flatnonzero(hit_points >= 0), hit_points[hit_points >= 0]


def _encode_cell_keys(xy: ndarray, cell_size_m: float) -> ndarray:
    """Return an int64 key for the square grid cell that contains each of `xy`."""
    return np.floor(xy[:, 1] / cell_size_m).astype(np.int64) * 2**32 + np.floor(xy[:, 0] / cell_size_m).astype(np.int64)
