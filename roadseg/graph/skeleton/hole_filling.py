"""Find the small holes in a road mask, each of which thinning would turn into a loop."""

import math

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop, compile_subroutine

# A hole surrounded by other holes has enough adjacent road only after those are filled.
ITERATION_COUNT = 2
_MAX_HOLE_SIZE_M = 6.0
_HOLE_SIZE_LIMITS_PX = (12, 32)  # clamps _MAX_HOLE_SIZE_M for very coarse and very fine pixels
_MIN_ROAD_FRACTION = 0.7
_MIN_NOTCH_SPAN_PX = 16


def get_max_hole_size_px(pixel_size_m: float) -> int:
    """Return the largest width or height of a hole that is filled."""
    lower_px, upper_px = _HOLE_SIZE_LIMITS_PX
    return min(max(math.ceil(_MAX_HOLE_SIZE_M / pixel_size_m), lower_px), upper_px)


def get_halo_px(max_hole_size_px: int) -> int:
    """Return the largest distance at which the mask affects whether a pixel is filled."""
    return ITERATION_COUNT * (3 * max_hole_size_px + 2) + max_hole_size_px + 1


def find_small_holes(
    image: ndarray, valid_mask: ndarray, width: int, road_indices: ndarray, max_size_px: int
) -> ndarray:
    """Return the indices of all pixels of small holes in the flat `image`, which is set at `road_indices`.

    A hole qualifies if it is at most `max_size_px` across and smaller than the road around it. The second condition
    preserves the blocks of a dense street grid and the island of a small roundabout. A notch, which is a hole that
    borders on pixels that are not `valid_mask`, can qualify too.
    """
    hole_indices = np.empty(len(image), np.int32)  # pages that are never written use no physical memory
    visited = np.zeros((max_size_px, 2 * max_size_px), np.int64)
    rows, columns = np.empty((2, visited.size), np.int64)
    return hole_indices[: _collect_holes(image, valid_mask, width, road_indices, visited, rows, columns, hole_indices)]


@compile_loop
def _collect_holes(
    image: ndarray,
    valid_mask: ndarray,
    width: int,
    road_indices: ndarray,
    visited: ndarray,
    rows: ndarray,
    columns: ndarray,
    hole_indices: ndarray,
) -> int:
    """Write the result of `find_small_holes` to `hole_indices`, and return its size."""
    max_size_px = len(visited)
    margin, output_size = 3 * max_size_px + 2, 0
    for pixel in road_indices:
        if image[np.uint64(pixel + width)] & image[np.uint64(pixel + 1)]:
            continue
        # Each hole is seeded once, at its first pixel in row-major order, which has road or nodata above and left.
        for seed in (pixel + width, pixel + 1):
            if image[seed] or not valid_mask[seed] or (valid_mask[seed - width] and seed == pixel + 1):
                continue
            if valid_mask[seed - 1] and not image[seed - 1]:
                continue
            if not margin * width <= seed < len(image) - margin * width:
                continue
            # Most seeds are on the side of a road. A ray rejects them much faster than a flood fill.
            ray_px = 1
            while ray_px <= max_size_px and valid_mask[seed + ray_px * width] > image[seed + ray_px * width]:
                ray_px += 1
            if ray_px > max_size_px or not margin <= seed % width < width - margin:
                continue
            area, is_notch = _flood_fill_hole(image, valid_mask, width, seed, visited, rows, columns)
            span = 2 * math.ceil(math.sqrt(area)) + 2
            if is_notch:
                # The wedge between two roads that leave the raster together is a notch too, so require more road.
                span = min(max(2 * span, _MIN_NOTCH_SPAN_PX), 2 * max_size_px + 2)
            min_fraction = _MIN_ROAD_FRACTION if area > 3 or is_notch else 0.5
            if not area:
                continue
            if _count_adjacent_road(image, width, seed, rows, columns, area, span) >= min_fraction * span:
                for i in range(area):
                    hole_indices[output_size + i] = seed + rows[i] * width + columns[i]
                output_size += area
    return output_size


@compile_subroutine
def _flood_fill_hole(
    image: ndarray, valid_mask: ndarray, width: int, seed: int, visited: ndarray, rows: ndarray, columns: ndarray
) -> tuple[int, bool]:
    """Write a hole's pixels, relative to `seed`, to `rows` and `columns`.

    Returns the hole's area and whether it borders on nodata. The area is 0 if the hole is too large or has a pixel
    before `seed`. `visited` is a scratch buffer that is marked with `seed`, so it needs no clearing between holes.
    """
    max_size_px = len(visited)
    rows[0] = columns[0] = left = right = queue_index = 0
    visited[0, max_size_px] = seed
    area, is_notch = 1, False
    while queue_index < area:
        for row_step, column_step in ((-1, 0), (0, -1), (0, 1), (1, 0)):
            row, column = rows[queue_index] + row_step, columns[queue_index] + column_step
            offset = row * width + column
            if image[seed + offset]:
                continue
            if not valid_mask[seed + offset]:
                is_notch = True
                continue
            left, right = min(left, column), max(right, column)
            if offset < 0 or row >= max_size_px or right - left >= max_size_px:
                return 0, False
            if visited[row, max_size_px + column] != seed:
                visited[row, max_size_px + column] = seed
                rows[area], columns[area] = row, column
                area += 1
        queue_index += 1
    return area, is_notch


@compile_subroutine
def _count_adjacent_road(
    image: ndarray, width: int, seed: int, rows: ndarray, columns: ndarray, area: int, span: int
) -> int:
    """Count the road pixels within `span` of each side of a hole. Return min(max(left, right), max(above, below))."""
    row_sum = column_sum = min_column = max_column = max_row = 0
    for i in range(area):
        row_sum, column_sum, max_row = row_sum + rows[i], column_sum + columns[i], max(max_row, rows[i])
        min_column, max_column = min(min_column, columns[i]), max(max_column, columns[i])
    row, column = row_sum // area, column_sum // area
    left, right = seed + row * width + min_column, seed + row * width + max_column
    top, bottom = seed + column, seed + max_row * width + column
    left_count = right_count = above_count = below_count = 0
    for step in range(1, span + 1):
        left_count += image[left - step]
        right_count += image[right + step]
        above_count += image[top - step * width]
        below_count += image[bottom + step * width]
    return min(max(left_count, right_count), max(above_count, below_count))
