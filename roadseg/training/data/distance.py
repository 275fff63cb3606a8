"""The distance field of road centre lines, quantized to uint8."""

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_kernel

DISTANCE_STEP_M = 0.125
MAX_DISTANCE_STEPS = 255  # greater distances saturate at this value
MAX_DISTANCE_M = MAX_DISTANCE_STEPS * DISTANCE_STEP_M


@compile_kernel
def _update_distances(segments: ndarray, steps_per_px: float, distance: ndarray) -> None:
    """Lower each element of `distance`, in place, to its pixel centre's distance from the nearest of `segments`."""
    height, width = distance.shape
    radius_px = MAX_DISTANCE_STEPS / steps_per_px
    for x0, y0, x1, y1 in segments:
        dx, dy = x1 - x0, y1 - y0
        inverse_squared_length = 1 / max(dx * dx + dy * dy, 1e-12)
        top, bottom = max(0, int(min(y0, y1) - radius_px)), min(height, int(max(y0, y1) + radius_px) + 1)
        left, right = max(0, int(min(x0, x1) - radius_px)), min(width, int(max(x0, x1) + radius_px) + 1)
        for row in range(top, bottom):
            for column in range(left, right):
                x, y = column + 0.5 - x0, row + 0.5 - y0
                # The position of the nearest point on the segment: 0 at its start and 1 at its end.
                fraction = min(max((x * dx + y * dy) * inverse_squared_length, 0.0), 1.0)
                steps = np.sqrt((x - fraction * dx) ** 2 + (y - fraction * dy) ** 2) * steps_per_px
                distance[row, column] = min(distance[row, column], int(steps + 0.5))


def compute_distance_field(segments: ndarray, shape: tuple[int, ...], pixel_size_m: float) -> ndarray:
    """Return a uint8 array of `shape` with each pixel's distance from `segments`, in units of `DISTANCE_STEP_M`.

    `segments` is (n, 4): x0, y0, x1, y1 in pixels. They should be short, because the cost of each is proportional to
    the area of its bounding box.
    """
    distance = np.full(shape, MAX_DISTANCE_STEPS, np.uint8)
    _update_distances(segments, pixel_size_m / DISTANCE_STEP_M, distance)
    return distance
