"""Measure a mask's radius and width at its skeleton pixels.

Both functions take a flat uint8 `image` with `width` columns, and pixels of `x_size_m` by `y_size_m`. They read up to
`radius_px` from each of `pixel_indices` without bounds checks, so the caller's halo must cover that distance.
"""

import math

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop

# Treating the longer chord as infinite above this ratio changes a width by less than 1.5%.
_MAX_CHORD_RATIO = 6


@compile_loop
def measure_radii(
    image: ndarray,
    width: int,
    pixel_indices: ndarray,
    x_size_m: float,
    y_size_m: float,
    radius_px: int,
    radii_m: ndarray,
) -> None:
    """Write to `radii_m` the radius of the largest disc of road centred on each of `pixel_indices`."""
    pixel_size_m = min(x_size_m, y_size_m)
    for i, pixel in enumerate(pixel_indices):
        min_squared_distance, column_limit = (radius_px * pixel_size_m) ** 2, radius_px
        for row in range(radius_px):
            squared_y = (row * y_size_m) ** 2
            if squared_y >= min_squared_distance:
                break
            above, below = np.uint64(pixel - row * width), np.uint64(pixel + row * width)
            for column in range(column_limit):
                step = np.uint64(column)
                if not (image[above - step] & image[above + step] & image[below - step] & image[below + step]):
                    min_squared_distance = min(min_squared_distance, squared_y + (column * x_size_m) ** 2)
                    column_limit = column  # a later row can be nearer only in an earlier column
                    break
        radii_m[i] = max(math.sqrt(min_squared_distance) - pixel_size_m / 2, pixel_size_m / 2)


@compile_loop
def measure_widths(
    image: ndarray,
    width: int,
    pixel_indices: ndarray,
    x_size_m: float,
    y_size_m: float,
    radius_px: int,
    widths_m: ndarray,
) -> None:
    """Write to `widths_m` the road width at each of `pixel_indices`, or NaN where `image` is not set.

    A straight road at any angle, with a horizontal chord x and a vertical chord y, is 1 / hypot(1/x, 1/y) wide.
    Unlike twice the radius, this has no one-pixel bias on roads that are an even number of pixels wide.
    """
    for i, pixel in enumerate(pixel_indices):
        # Each flag stays 1 until its direction reaches a pixel that is not road.
        left = right = up = down = image[pixel] & 1
        x_chord_px = y_chord_px = 1
        for step in range(1, radius_px):
            left &= image[pixel - step]
            right &= image[pixel + step]
            up &= image[pixel - step * width]
            down &= image[pixel + step * width]
            x_chord_px += left + right
            y_chord_px += up + down
            x_done = not (left | right) or x_chord_px * x_size_m > _MAX_CHORD_RATIO * y_chord_px * y_size_m
            if x_done and (not (up | down) or y_chord_px * y_size_m > _MAX_CHORD_RATIO * x_chord_px * x_size_m):
                break
        x_chord_m, y_chord_m = x_chord_px * x_size_m, y_chord_px * y_size_m
        if not image[pixel]:
            widths_m[i] = np.nan
        elif max(x_chord_m, y_chord_m) > _MAX_CHORD_RATIO * min(x_chord_m, y_chord_m):
            widths_m[i] = min(x_chord_m, y_chord_m)
        else:
            widths_m[i] = x_chord_m * y_chord_m / math.hypot(x_chord_m, y_chord_m)
