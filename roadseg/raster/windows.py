"""Arithmetic on rasterio windows with integer offsets, and the array types of windowed reads."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from rasterio.windows import Window

from roadseg.geo.grid import Grid

# Pixels, shape (bands, rows, columns), and their boolean valid mask, shape (rows, columns). Invalid pixels are 0.
MaskedPixels = tuple[ndarray, ndarray]
WindowReader = Callable[[Window], MaskedPixels]

_ROUNDING_TOLERANCE_PX = 1e-6


def get_full_window(grid: Grid) -> Window:
    """Return the window that covers all of `grid`."""
    return Window(0, 0, grid.width, grid.height)


def round_window(window: Window) -> Window:
    """Round the offsets and the size of `window` to Python integers."""
    return Window(*(round(value) for value in window.flatten()))


def intersect_windows(first: Window, second: Window) -> Window | None:
    """Return the intersection of two windows, or None if it is empty."""
    left, top = max(first.col_off, second.col_off), max(first.row_off, second.row_off)
    width = min(first.col_off + first.width, second.col_off + second.width) - left
    height = min(first.row_off + first.height, second.row_off + second.height) - top
    return Window(left, top, width, height) if width > 0 and height > 0 else None


def shift_window(window: Window, column_offset: int, row_offset: int) -> Window:
    """Translate `window` by a number of columns and rows."""
    return Window(window.col_off + column_offset, window.row_off + row_offset, window.width, window.height)


def pad_window(window: Window, margin_px: int) -> Window:
    """Extend `window` by `margin_px` on all four sides."""
    left, top, width, height = window.flatten()
    return Window(left - margin_px, top - margin_px, width + 2 * margin_px, height + 2 * margin_px)


def get_bounding_window(points: ndarray, margin_px: float = 0.0) -> Window:
    """Return the smallest window that contains the pixel coordinates `points`, shape (n, 2), plus `margin_px`."""
    left, top = (int(value) for value in np.floor(points.min(axis=0) - margin_px + _ROUNDING_TOLERANCE_PX))
    right, bottom = (int(value) for value in np.ceil(points.max(axis=0) + margin_px - _ROUNDING_TOLERANCE_PX))
    return Window(left, top, right - left, bottom - top)


def get_window_slices(inner: Window, outer: Window) -> tuple[slice, slice]:
    """Return the row and column slices that select `inner` from an array that covers `outer`."""
    top, left = inner.row_off - outer.row_off, inner.col_off - outer.col_off
    return slice(top, top + inner.height), slice(left, left + inner.width)


def create_invalid_pixels(window: Window, band_count: int, dtype: np.dtype | type) -> MaskedPixels:
    """Return zero pixels of the size of `window` and an all-False valid mask."""
    shape = (window.height, window.width)
    return np.zeros((band_count, *shape), dtype), np.zeros(shape, bool)


def paste_pixels(target: MaskedPixels, target_window: Window, source: MaskedPixels, source_window: Window) -> None:
    """Copy `source` into `target` in place. `target_window` must contain `source_window`."""
    pixels, valid_mask = target
    slices = get_window_slices(source_window, target_window)
    pixels[:, *slices], valid_mask[slices] = source


def get_sample_windows(width: int, height: int, window_shape: tuple[int, int], max_per_axis: int) -> list[Window]:
    """Return evenly spaced, disjoint windows in a raster of `width` x `height` pixels.

    `window_shape` is (rows, columns), and is clipped to the raster. There are at most `max_per_axis` ** 2 windows.
    """

    def compute_offsets(axis_length: int, window_length: int) -> list[int]:
        count = max(1, min(max_per_axis, axis_length // window_length))
        return [max(0, (2 * index + 1) * axis_length // (2 * count) - window_length // 2) for index in range(count)]

    row_count, column_count = min(window_shape[0], height), min(window_shape[1], width)
    return [
        Window(left, top, column_count, row_count)
        for top in compute_offsets(height, row_count)
        for left in compute_offsets(width, column_count)
    ]
