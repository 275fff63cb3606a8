"""Find gap-closing candidates as least-cost paths through the probability raster."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray
from rasterio.windows import Window

from roadseg.common.jit import compile_kernel
from roadseg.graph.bridging.selection import BridgeCandidate
from roadseg.graph.cleanup.endpoints import fit_end_lines
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph
from roadseg.raster.road_raster import RoadRaster
from roadseg.raster.windows import pad_window

_SEARCH_RADIUS_M = 60.0
# The cost per metre is (threshold / probability) ** 2, so this allows 24 m at threshold / 5 and 6 m at threshold / 10.
_MAX_COST = 600.0
_MIN_HEADING_COSINE = math.cos(math.radians(60))
_CELL_SIZE_M = 1.0  # finer rasters are subsampled to about this spacing


class _SearchTask(NamedTuple):
    """The dead ends in one block, and the graph points near them."""

    window: Window
    starts: ndarray  # (dead_ends,) point indices
    start_pixels: ndarray  # (dead_ends, 2) columns and rows in `window`
    headings: ndarray  # (dead_ends, 2)
    targets: ndarray  # (targets,) point indices, sorted by row
    target_pixels: ndarray  # (targets, 2) columns and rows in `window`


def find_least_cost_candidates(
    roads: RoadRaster,
    threshold: float,
    map_function: Callable[..., Iterator[list[BridgeCandidate]]],
    block_px: int,
    graph: SkeletonGraph,
    dead_ends: ndarray,
) -> list[BridgeCandidate]:
    """Return the least-cost path to a road from each of the half-edges `dead_ends`, if it costs under `_MAX_COST`.

    `map_function` is an executor's `map`. It runs one task for each block of `block_px` that contains a dead end.
    """
    results = map_function(partial(_search_block, roads, threshold), _generate_tasks(block_px, graph, dead_ends))
    return [candidate for candidates in results for candidate in candidates]


def _generate_tasks(block_px: int, graph: SkeletonGraph, dead_ends: ndarray) -> Iterator[_SearchTask]:
    starts = graph.endpoint_indices[dead_ends]
    _, headings = fit_end_lines(graph, dead_ends)
    start_pixels = (graph.points.xy[starts] / graph.pixel_size_m).astype(np.int64)
    indices_by_block = defaultdict(list)
    for index, (column, row) in enumerate((start_pixels // block_px).tolist()):
        indices_by_block[row, column].append(index)
    edge_tree = _index_edge_bounds(graph)
    halo_px = math.ceil((_SEARCH_RADIUS_M + 4 * max(_CELL_SIZE_M, graph.max_pixel_size_m)) / min(graph.pixel_size_m))
    for _, indices in sorted(indices_by_block.items()):
        corner, extent = start_pixels[indices].min(axis=0), np.ptp(start_pixels[indices], axis=0) + 1
        window = pad_window(Window(*corner.tolist(), *extent.tolist()), halo_px)
        window_start, window_stop = corner - halo_px, corner + extent + halo_px
        edges = np.sort(edge_tree.query(shapely.box(*window_start, *window_stop)))
        targets = np.concatenate([graph.path[graph.offsets[edge] : graph.offsets[edge + 1]] for edge in edges])
        target_pixels = (graph.points.xy.take(targets, axis=0) / graph.pixel_size_m).astype(np.int64) - window_start
        order = np.argsort(target_pixels[:, 1], kind="stable")
        yield _SearchTask(
            window,
            starts[indices],
            start_pixels[indices] - window_start,
            headings[indices],
            targets[order],
            target_pixels.take(order, axis=0),
        )


def _index_edge_bounds(graph: SkeletonGraph) -> shapely.STRtree:
    """Return a spatial index of the edges' bounding boxes, in pixel coordinates."""
    xy = graph.points.xy.take(graph.path, axis=0)
    lower, upper = (ufunc.reduceat(xy, graph.offsets[:-1]) / graph.pixel_size_m for ufunc in (np.minimum, np.maximum))
    return shapely.STRtree(shapely.box(*lower.T, *upper.T))


def _search_block(roads: RoadRaster, threshold: float, task: _SearchTask) -> list[BridgeCandidate]:
    probabilities = roads.read(task.window).centre
    pixel_size_m = np.array(roads.grid.pixel_size_m)
    stride = np.maximum(np.rint(_CELL_SIZE_M / pixel_size_m), 1).astype(np.int64)
    cell_size_m = stride * pixel_size_m
    radius_px = (np.ceil(_SEARCH_RADIUS_M / cell_size_m).astype(np.int64) + 1) * stride
    with np.errstate(divide="ignore"):
        cost_table = (threshold * 255 / np.arange(256)) ** 2
    (target_columns, target_rows), candidates = task.target_pixels.T.copy(), []
    for start, pixel, heading in zip(task.starts.tolist(), task.start_pixels, task.headings, strict=True):
        (left, top), (right, bottom) = pixel - radius_px, pixel + radius_px + 1
        patch = np.ascontiguousarray(probabilities[top : bottom : stride[1], left : right : stride[0]])
        first, last = target_rows.searchsorted((top, bottom))
        columns = target_columns[first:last] - (left - stride[0] // 2)
        nearby = np.flatnonzero((columns >= 0) & (columns < patch.shape[1] * stride[0]))
        rows = target_rows[first + nearby] - (top - stride[1] // 2)
        target_grid = np.full(patch.shape, -1, np.int32)
        target_grid[rows // stride[1], columns[nearby] // stride[0]] = task.targets[first + nearby]
        costs, (predecessors, path) = np.full(patch.size, _MAX_COST), np.empty((2, patch.size), np.int64)
        cost, target, cell_count = _find_least_cost_path(
            patch, target_grid, cost_table, cell_size_m, heading, costs, predecessors, path
        )
        if target >= 0:
            rows, columns = np.divmod(path[:cell_count][::-1], patch.shape[1])
            patch_origin = left + task.window.col_off, top + task.window.row_off
            xy = (np.column_stack([columns, rows]) * stride + patch_origin + 0.5) * pixel_size_m
            candidates.append(BridgeCandidate(cost, start, target, xy, patch[rows, columns]))
    return candidates


@compile_kernel(error_model="numpy")
def _find_least_cost_path(
    patch: ndarray,
    target_grid: ndarray,
    cost_table: ndarray,
    cell_size_m: ndarray,
    heading: ndarray,
    costs: ndarray,
    predecessors: ndarray,
    path: ndarray,
) -> tuple[float, int, int]:
    """Run Dijkstra's algorithm from the centre of `patch`, in a cone around `heading`, until a target is adjacent.

    `cost_table` maps the probabilities in `patch` to costs per metre. `target_grid` holds point indices, or -1.
    `costs` is filled with `_MAX_COST`. The path's flat indices are written to `path` in reverse order.
    Returns the cost, the target (-1 if none costs under `_MAX_COST`), and the path's cell count.
    """
    (height, width), x_size_m, y_size_m = patch.shape, cell_size_m[0], cell_size_m[1]
    start = height // 2 * width + width // 2
    heap = [(0.0, start)]
    while heap:
        cost, cell = heapq.heappop(heap)
        row, column = cell // width, cell % width
        if cost > costs[cell] or not (0 < row < height - 1 and 0 < column < width - 1):
            continue
        for neighbor in range(9):
            row_step, column_step = neighbor // 3 - 1, neighbor % 3 - 1
            next_row, next_column = row + row_step, column + column_step
            x, y = (next_column - width // 2) * x_size_m, (next_row - height // 2) * y_size_m
            if x * heading[0] + y * heading[1] <= _MIN_HEADING_COSINE * math.sqrt(x * x + y * y):
                continue
            if cell != start and target_grid[next_row, next_column] >= 0:
                cell_count = 0
                while cell != start:
                    path[cell_count], cell, cell_count = cell, predecessors[cell], cell_count + 1
                return cost, target_grid[next_row, next_column], cell_count
            step_m = math.sqrt((column_step * x_size_m) ** 2 + (row_step * y_size_m) ** 2)
            next_cost = cost + step_m * cost_table[patch[next_row, next_column]]
            next_cell = next_row * width + next_column
            if next_cell != cell and next_cost < costs[next_cell]:
                costs[next_cell], predecessors[next_cell] = next_cost, cell
                heapq.heappush(heap, (next_cost, next_cell))
    return 0.0, -1, 0
