"""Locate each dead end by fitting an end cap to the mask.

With a round cap, the centre line ends half a road width inside the mask. With a square cap, it ends with the mask.
"Axial" distances run along a dead end's outward heading, and "lateral" distances across it.
"""

import math

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_kernel, compile_subroutine
from roadseg.graph.cleanup.endpoints import encode_pixel_keys, find_dead_ends, find_preceding_key, fit_end_lines
from roadseg.graph.skeleton.block_skeleton import SparsePixels
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph

# The mask is sampled this far behind and ahead of the skeleton's endpoint: in road radii, and at least in pixels.
_SAMPLE_RANGE_RADII = 3.0
_MIN_SAMPLE_RANGE_PX = 8


def extend_dead_ends(graph: SkeletonGraph, mask_runs: SparsePixels) -> SkeletonGraph:
    """Extend each dead end to the centre of a round end cap, or to the face of a square one."""
    half_edges = find_dead_ends(graph)
    endpoints = graph.endpoint_indices[half_edges]
    _, headings = fit_end_lines(graph, half_edges)
    xy, radii_m = graph.points.xy[endpoints].astype(np.float64), graph.radii_m[half_edges // 2].astype(np.float64)
    run_keys, offsets_m = encode_pixel_keys(mask_runs), np.empty_like(xy)
    _fit_end_caps(xy, headings, radii_m, *graph.pixel_size_m, run_keys, mask_runs.values["length"], offsets_m)
    axial_m, lateral_m = offsets_m.T
    xy += axial_m[:, None] * headings + lateral_m[:, None] * headings[:, ::-1] * (-1, 1)
    needs_extension = axial_m > graph.max_pixel_size_m / 2
    graph, new_points = graph.add_points(endpoints[needs_extension], xy=xy[needs_extension])
    return graph.extend_half_edges(half_edges[needs_extension], new_points)


@compile_kernel
def _fit_end_caps(
    xy: ndarray,
    headings: ndarray,
    radii_m: ndarray,
    x_size_m: float,
    y_size_m: float,
    run_keys: ndarray,
    run_lengths: ndarray,
    offsets_m: ndarray,
) -> None:
    """Write to `offsets_m`, (n, 2), the axial and lateral offsets from each of `xy` to the fitted end of its road.

    The mask is run-length encoded: runs of `run_lengths` pixels start at the pixel keys `run_keys`.
    """
    pixel_size_m = max(x_size_m, y_size_m)
    for i in range(len(xy)):
        axial_range_m = max(_SAMPLE_RANGE_RADII * radii_m[i], _MIN_SAMPLE_RANGE_PX * pixel_size_m)
        lateral_range_m = 1.1 * radii_m[i] + 2 * pixel_size_m
        diagonal_m = math.hypot(axial_range_m, lateral_range_m)
        x, y, heading_x, heading_y = xy[i, 0], xy[i, 1], headings[i, 0], headings[i, 1]
        left, right = max(int((x - diagonal_m) / x_size_m), 0), int((x + diagonal_m) / x_size_m) + 1
        top, bottom = max(int((y - diagonal_m) / y_size_m), 0), int((y + diagonal_m) / y_size_m) + 1
        samples, sample_count = np.empty((max(bottom - top, 0) * max(right - left, 0), 3)), 0
        for row in range(top, bottom):
            run = find_preceding_key(run_keys, row << 32 | left)
            for column in range(left, right):
                dx, dy = (column + 0.5) * x_size_m - x, (row + 0.5) * y_size_m - y
                axial_m, lateral_m = dx * heading_x + dy * heading_y, dy * heading_x - dx * heading_y
                if abs(axial_m) < axial_range_m and abs(lateral_m) < lateral_range_m:
                    key = row << 32 | column
                    while run + 1 < len(run_keys) and run_keys[run + 1] <= key:
                        run += 1
                    samples[sample_count, 0], samples[sample_count, 1] = axial_m, lateral_m
                    samples[sample_count, 2] = 0 <= key - run_keys[run] < run_lengths[run]
                    sample_count += 1
        bin_counts = np.empty(int(axial_range_m / pixel_size_m) + 2)
        offsets_m[i, 0], offsets_m[i, 1] = _fit_end_cap(
            samples[:sample_count], bin_counts, axial_range_m, pixel_size_m, x_size_m * y_size_m
        )


@compile_subroutine
def _fit_end_cap(
    samples: ndarray, bin_counts: ndarray, axial_range_m: float, pixel_size_m: float, pixel_area_m2: float
) -> tuple[float, float]:
    """Fit a square and a round cap of the mask's area. Return the better fit's axial and lateral offset in metres.

    `samples` has one row per pixel: axial metres, lateral metres, and 1 for road or 0 for background.
    """
    # The pixels behind the endpoint give the road's width and centre. Those ahead are counted in axial bins.
    behind_count = lateral_sum_m = 0.0
    for i in range(len(bin_counts)):
        bin_counts[i] = 0
    for i in range(len(samples)):
        if samples[i, 0] < 0:
            behind_count += samples[i, 2]
            lateral_sum_m += samples[i, 2] * samples[i, 1]
        else:
            bin_counts[int(samples[i, 0] / pixel_size_m)] += samples[i, 2]
    if not behind_count:
        return 0.0, 0.0
    centre_m, half_width_m = lateral_sum_m / behind_count, behind_count * pixel_area_m2 / axial_range_m / 2
    # Road pixels beyond the first empty bin belong to another road.
    cap_count, end_bin = bin_counts[0], 1
    while bin_counts[end_bin]:
        cap_count, end_bin = cap_count + bin_counts[end_bin], end_bin + 1
    square_end_m = min(cap_count * pixel_area_m2 / (2 * half_width_m), end_bin * pixel_size_m)
    round_end_m = square_end_m - math.pi / 4 * half_width_m
    error_difference = 0.0  # the squared error of the round cap minus that of the square cap
    for i in range(len(samples)):
        axial_m, lateral_m, is_road = samples[i, 0], samples[i, 1] - centre_m, samples[i, 2]
        if abs(lateral_m) < half_width_m and axial_m < (end_bin + 1) * pixel_size_m:
            arc_m = round_end_m + math.sqrt(half_width_m**2 - lateral_m**2)
            square_coverage = min(max((square_end_m - axial_m) / pixel_size_m + 0.5, 0.0), 1.0)
            round_coverage = min(max((arc_m - axial_m) / pixel_size_m + 0.5, 0.0), 1.0)
            error_difference += (round_coverage - is_road) ** 2 - (square_coverage - is_road) ** 2
    # On a road two or three pixels wide the caps are indistinguishable, so similar errors interpolate between them.
    square_weight = min(max(0.5 + error_difference, 0.0), 1.0)
    return round_end_m + square_weight * (square_end_m - round_end_m), centre_m
