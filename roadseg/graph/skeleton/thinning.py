"""Thin a mask to a skeleton one pixel wide, by Guo and Hall's algorithm.

Each pass has two parallel subiterations, and each subiteration reads a 3 x 3 neighborhood. After `pass_count` passes,
a pixel therefore depends only on the mask within `get_halo_px(pass_count)`, so blocks agree with the whole raster.
"""

import math

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop

# `evaluate` vectorizes masks with this module, so changing these constants changes scores.
MAX_ROAD_WIDTH_M = 40.0
_MIN_PASS_COUNT = 48
_MAX_PASS_COUNT = 256
_OUTLINE_PASS_COUNT = 3


def _is_deletable(neighborhood: int, subiteration: int) -> bool:
    """Apply the deletion rule. Bit `i` of `neighborhood` is the neighbor 45 * i degrees counterclockwise from east."""
    ring = [neighborhood >> (i + 4 * subiteration) % 8 & 1 for i in range(9)]
    sides = (0, 2, 4, 6)
    component_count = sum(not ring[i] and (ring[i + 1] or ring[i + 2]) for i in sides)
    pair_count = min(sum(ring[i] or ring[i + 1] for i in sides), sum(ring[i + 1] or ring[i + 2] for i in sides))
    is_deferred = ring[0] and (ring[1] or ring[2] or not ring[7])  # left to the other subiteration
    return component_count == 1 and pair_count in (2, 3) and not is_deferred


_DELETION_TABLE = np.array(
    [[_is_deletable(neighborhood, subiteration) for neighborhood in range(256)] for subiteration in (0, 1)]
)


def get_pass_count(pixel_size_m: float) -> int:
    """Return the number of passes that thins the widest road. A diagonal road loses only 1.4 px of width per pass."""
    return min(max(math.ceil(MAX_ROAD_WIDTH_M / pixel_size_m / math.sqrt(2)), _MIN_PASS_COUNT), _MAX_PASS_COUNT)


def get_halo_px(pass_count: int) -> int:
    """Return the largest distance at which the mask affects the result of `thin_mask` at a pixel."""
    return 2 * (pass_count + _OUTLINE_PASS_COUNT) + 2


def thin_mask(mask: ndarray, road_indices: ndarray, pass_count: int) -> ndarray:
    """Return the sorted flat indices of the skeleton of `mask`.

    `mask` must be false on its outermost rows and columns, and `road_indices` must equal `np.flatnonzero(mask)`.
    An area that `pass_count` passes cannot thin is too wide to be a road. It is replaced by the outline of its
    remainder, so that the roads that enter it stay connected.
    """
    if not len(road_indices):
        return road_indices
    flat_image, width = mask.view(np.uint8).flatten(), mask.shape[1]
    remaining = _run_thinning_passes(flat_image, width, road_indices, pass_count)
    interior = remaining
    for offset in (1, width, width + 1, width - 1):
        interior = interior[flat_image[interior - offset] & flat_image[interior + offset] != 0]
    if not len(interior):
        return remaining
    # Thinned lines can also form a solid patch, but only where the mask has many holes. So a pixel is cleared only if
    # its 3 x 3 neighborhood is still set and its 33 x 33 neighborhood was set in the original mask.
    crop = tuple(slice(max(0, axis.min() - 16), axis.max() + 17) for axis in np.divmod(interior, width))
    image, mask = flat_image.reshape(mask.shape)[crop], mask[crop]
    if min(mask.shape) > 32:
        is_solid = _erode_image(image, (1, 1))[15:-15, 15:-15] & _erode_image(mask, (1, 2, 4, 8, 16, 1))
        image[16:-16, 16:-16] &= ~is_solid
    return _run_thinning_passes(flat_image, width, remaining, _OUTLINE_PASS_COUNT)


def _erode_image(image: ndarray, shifts: tuple[int, ...]) -> ndarray:
    """Erode `image` by a square of side 1 + sum(shifts). The result has sum(shifts) fewer rows and columns."""
    for shift in shifts:
        image = image[shift:] & image[:-shift]
        image = image[:, shift:] & image[:, :-shift]
    return image


def _run_thinning_passes(image: ndarray, width: int, road_indices: ndarray, pass_count: int) -> ndarray:
    """Thin the flat `image` in place, and return those of `road_indices` that remain set."""
    # Appends are branchless: they always write, then increment the size by 0 or 1. That needs one spare element.
    frontier, deleted = np.empty((2, len(road_indices) + 1), np.int32)
    remaining_count = _thin_frontier(image, width, road_indices, pass_count, _DELETION_TABLE, frontier, deleted)
    return frontier[:remaining_count].astype(np.int64)


@compile_loop
def _thin_frontier(
    image: ndarray,
    width: int,
    road_indices: ndarray,
    pass_count: int,
    deletion_table: ndarray,
    frontier: ndarray,
    deleted: ndarray,
) -> int:
    """Thin `image`, write the remaining `road_indices` to `frontier`, and return their count.

    Only a frontier is visited: a pixel that neither subiteration deletes is inactive until a neighbor is deleted.
    A set pixel's value is 1 plus the number of subiterations that have yet to test it.
    """
    # With unsigned indices, numba omits its check for negative ones.
    one, stride = np.uint64(1), np.uint64(width)
    frontier_size = 0
    for road_index in road_indices:
        pixel = np.uint64(road_index)
        if image[pixel] and not (
            image[pixel - one] and image[pixel + one] and image[pixel - stride] and image[pixel + stride]
        ):
            image[pixel] = 3
            frontier[frontier_size] = road_index
            frontier_size += 1
    for subiteration in range(2 * pass_count):
        is_deletable = deletion_table[subiteration % 2]
        next_size = deleted_count = 0
        for i in range(frontier_size):
            pixel = np.uint64(frontier[i])
            up, down = pixel - stride, pixel + stride
            neighborhood = (image[pixel + one] != 0) | (image[up + one] != 0) << 1 | (image[up] != 0) << 2
            neighborhood |= (image[up - one] != 0) << 3 | (image[pixel - one] != 0) << 4 | (image[down - one] != 0) << 5
            neighborhood |= (image[down] != 0) << 6 | (image[down + one] != 0) << 7
            should_delete = is_deletable[neighborhood]
            image[pixel] -= 1
            deleted[deleted_count] = frontier[next_size] = pixel
            deleted_count += should_delete
            next_size += (image[pixel] > 1) & (not should_delete)
        for i in range(deleted_count):
            image[np.uint64(deleted[i])] = 0
        for i in range(deleted_count):
            pixel = np.uint64(deleted[i])
            up, down = pixel - stride, pixel + stride
            for neighbor in (up - one, up, up + one, pixel - one, pixel + one, down - one, down, down + one):
                frontier[next_size] = neighbor
                next_size += image[neighbor] == 1
                image[neighbor] = 3 * (image[neighbor] != 0)
        frontier_size = next_size
    remaining_count = 0
    for road_index in road_indices:
        frontier[remaining_count] = road_index
        image[np.uint64(road_index)] = image[np.uint64(road_index)] != 0
        remaining_count += image[np.uint64(road_index)]
    return remaining_count
