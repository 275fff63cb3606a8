"""Resample, smooth and simplify pixel paths into lines with few vertices."""

import math

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop, compile_subroutine
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph

# The moving average's half-window and the simplification tolerance: in road radii, and at least in pixels.
_HALF_WINDOW_RADII = 0.7
_MIN_HALF_WINDOW_PX = 3.0
_TOLERANCE_RADII = 0.08
_MIN_TOLERANCE_PX = 0.4
_MAX_TOLERANCE_PER_CHORD = 0.05  # keeps the simplified length of a tight curve within 1%
_AVERAGING_PASS_COUNT = 3
_BISECTION_POINT_COUNT = 4096


def smooth_edges(graph: SkeletonGraph) -> tuple[ndarray, ndarray]:
    """Return the smoothed vertices of all edges, (vertices, 2) metres, and the edges' offsets. Nodes do not move."""
    pixel_size_m = graph.max_pixel_size_m
    half_windows = np.rint(np.maximum(_HALF_WINDOW_RADII * graph.radii_m / pixel_size_m, _MIN_HALF_WINDOW_PX))
    tolerances_m = np.maximum(_TOLERANCE_RADII * graph.radii_m.astype(np.float64), _MIN_TOLERANCE_PX * pixel_size_m)
    sample_counts = np.maximum(np.ceil(graph.lengths_m / pixel_size_m), 4).astype(np.int64) + 1
    buffer_size = sample_counts.max(initial=0) + 1
    vertices, offsets = np.empty((sample_counts.sum(), 2)), np.zeros(len(graph) + 1, np.int64)
    _smooth_paths(
        graph.points.xy,
        graph.path,
        graph.offsets,
        graph.lengths_m,
        sample_counts,
        half_windows.astype(np.int64),
        tolerances_m,
        np.empty((5, buffer_size)),
        np.empty(buffer_size, np.int64),
        vertices,
        offsets,
    )
    return vertices[: offsets[-1]].copy(), offsets


@compile_loop
def _smooth_paths(
    xy: ndarray,
    path: ndarray,
    offsets: ndarray,
    lengths_m: ndarray,
    sample_counts: ndarray,
    half_windows: ndarray,
    tolerances_m: ndarray,
    scratch_buffers: ndarray,
    stack: ndarray,
    vertices: ndarray,
    vertex_offsets: ndarray,
) -> None:
    """Write each edge's smoothed line to `vertices`, and the edges' offsets in it to `vertex_offsets`."""
    line, prefix_sums = scratch_buffers[:4], scratch_buffers[4]  # rows of `line`: x, y and the residual of each
    for edge in range(len(offsets) - 1):
        count = sample_counts[edge]
        _resample_path(xy, path[offsets[edge] : offsets[edge + 1]], lengths_m[edge], line, count)
        # The smoothed residual is added back, because averaging alone shrinks curves.
        for row in range(4):
            if row < 2:
                for i in range(count):
                    line[row + 2, i] = line[row, i]
            _average_values(line[row], count, min(half_windows[edge], count // 4), prefix_sums)
            for i in range(count):
                line[row ^ 2, i] += -line[row, i] if row < 2 else line[row, i]
        vertex_count = _simplify_line(line, count, tolerances_m[edge], stack, vertices[vertex_offsets[edge] :])
        vertex_offsets[edge + 1] = vertex_offsets[edge] + vertex_count


@compile_subroutine
def _resample_path(xy: ndarray, path: ndarray, length_m: float, line: ndarray, count: int) -> None:
    """Write `count` evenly spaced points along `path` to the columns of `line`."""
    spacing_m, path_length_m, i = length_m / (count - 1), 0.0, 0
    for step in range(1, len(path)):
        x, y = xy[path[step - 1], 0], xy[path[step - 1], 1]
        dx, dy = xy[path[step], 0] - x, xy[path[step], 1] - y
        step_m = np.float64(math.sqrt(dx * dx + dy * dy))
        while i < count - 1 and (i * spacing_m <= path_length_m + step_m or step == len(path) - 1):
            fraction = (i * spacing_m - path_length_m) / max(step_m, 1e-9)
            line[0, i], line[1, i] = x + fraction * dx, y + fraction * dy
            i += 1
        path_length_m += step_m
    line[0, count - 1], line[1, count - 1] = xy[path[-1], 0], xy[path[-1], 1]


@compile_subroutine
def _average_values(values: ndarray, count: int, half_window: int, prefix_sums: ndarray) -> None:
    """Apply moving averages to `values[:count]`. The window narrows towards both ends, whose values do not change."""
    prefix_sums[0] = 0
    for _ in range(_AVERAGING_PASS_COUNT):
        for i in range(count):
            prefix_sums[i + 1] = prefix_sums[i] + values[i] - values[0]
        for i in range(1, count - 1):
            radius = min(half_window, min(i, count - 1 - i))
            values[i] = values[0] + (prefix_sums[i + radius + 1] - prefix_sums[i - radius]) / (2 * radius + 1)


@compile_subroutine
def _simplify_line(line: ndarray, count: int, tolerance_m: float, stack: ndarray, vertices: ndarray) -> int:
    """Write the Douglas-Peucker simplification of `line[:2, :count]` to `vertices`, and return the vertex count."""
    stack[0], stack_size, first, vertex_count = count - 1, 1, 0, 1
    vertices[0, 0], vertices[0, 1] = line[0, 0], line[1, 0]
    while stack_size:
        last = stack[stack_size - 1]
        dx, dy = line[0, last] - line[0, first], line[1, last] - line[1, first]
        inverse_squared_chord = 1 / max(dx * dx + dy * dy, 1e-12)
        chord_m = math.sqrt(dx * dx + dy * dy)
        max_squared_error = min(tolerance_m, max(_MAX_TOLERANCE_PER_CHORD * chord_m, tolerance_m / 3)) ** 2
        farthest = 0  # stays 0 if every point is within the tolerance
        for i in range(first + 1, last):
            x, y = line[0, i] - line[0, first], line[1, i] - line[1, first]
            fraction = min(max((x * dx + y * dy) * inverse_squared_chord, 0.0), 1.0)
            squared_error = (x - fraction * dx) ** 2 + (y - fraction * dy) ** 2
            if squared_error > max_squared_error:
                max_squared_error, farthest = squared_error, i
        if farthest:
            # Bisecting long ranges avoids quadratic time on a regular zigzag.
            stack[stack_size] = farthest if last - first < _BISECTION_POINT_COUNT else (first + last) // 2
            stack_size += 1
        else:
            vertices[vertex_count, 0], vertices[vertex_count, 1] = line[0, last], line[1, last]
            first, stack_size, vertex_count = last, stack_size - 1, vertex_count + 1
    return vertex_count
