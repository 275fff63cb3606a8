"""Pixel-wise comparison of two masks on the ground truth's grid."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from rasterio.windows import Window, subdivide
from shapely import Geometry

from roadseg.geo.grid import Grid, sample_border
from roadseg.metrics.match_counts import MatchCounts
from roadseg.raster.resample import get_pixel_mapping, map_points, resample_roads
from roadseg.raster.road_raster import RoadPixels, RoadRaster
from roadseg.raster.windows import get_bounding_window, get_full_window, intersect_windows

_WINDOW_SIZE_PX = 2048


class EmptyRoadRaster(NamedTuple):
    """A RoadRaster in which every pixel is valid and none is road."""

    grid: Grid
    footprint: Geometry
    has_probabilities: bool = False

    def read(self, window: Window) -> RoadPixels:
        left, top, width, height = map(int, window.flatten())
        rows, columns = np.ogrid[top : top + height, left : left + width]
        valid_mask = ((rows >= 0) & (rows < self.grid.height)) & ((columns >= 0) & (columns < self.grid.width))
        zeros = np.zeros(valid_mask.shape, np.uint8)
        return RoadPixels(zeros, zeros, valid_mask)

    def get_footprint(self) -> Geometry:
        return self.footprint


class BinaryMask(NamedTuple):
    """A thresholded RoadRaster: a pixel is road if its surface probability is at least `threshold`."""

    raster: RoadRaster
    threshold: float = 0.5

    def read(self, grid: Grid, window: Window) -> tuple[ndarray, ndarray]:
        """Return the boolean road mask and valid mask of `window`, resampled to `grid`."""
        if grid == self.raster.grid:
            _, surface, valid_mask = self.raster.read(window)
        else:
            (surface,), valid_mask = resample_roads(self.raster, grid, ("surface",))(window)
        min_value = 255 * (self.threshold if self.raster.has_probabilities else 0.5)
        # Comparing uint8 pixels with a float would convert the whole array to float64.
        return surface >= (math.ceil(min_value) if surface.dtype == np.uint8 else min_value), valid_mask


def list_overlap_windows(prediction_grid: Grid, truth_grid: Grid) -> list[Window]:
    """Return disjoint windows of `truth_grid` that cover its intersection with `prediction_grid`."""
    if prediction_grid == truth_grid:
        return subdivide(get_full_window(truth_grid), _WINDOW_SIZE_PX, _WINDOW_SIZE_PX)
    border = sample_border(prediction_grid.width, prediction_grid.height)
    prediction_window = get_bounding_window(map_points(get_pixel_mapping(prediction_grid, truth_grid), border), 2)
    overlap = intersect_windows(prediction_window, get_full_window(truth_grid))
    return subdivide(overlap, _WINDOW_SIZE_PX, _WINDOW_SIZE_PX) if overlap else []


def count_road_pixels(
    prediction: BinaryMask | None,
    truth: BinaryMask,
    find_cell_indices: Callable[[ndarray], ndarray] | None,
    window: Window,
) -> dict[int, MatchCounts]:
    """Return the road pixel counts of `window` by cell index. A cell without road pixels may be absent.

    Only pixels that are valid in both masks count. `find_cell_indices` maps (n, 2) coordinates in the CRS of `truth`
    to cell indices, or to -1 to exclude them. If it is None, all pixels belong to cell 0.
    """
    grid = truth.raster.grid
    is_true, truth_valid = truth.read(grid, window)
    is_predicted, prediction_valid = prediction.read(grid, window) if prediction else (np.zeros_like(is_true), True)
    if not (np.all(prediction_valid) and truth_valid.all()):
        is_true &= prediction_valid & truth_valid
        is_predicted &= prediction_valid & truth_valid
    if find_cell_indices is None:
        true_count, predicted_count, both_count = (
            int(np.count_nonzero(selection)) for selection in (is_true, is_predicted, is_true & is_predicted)
        )
        return {0: MatchCounts(true_count, predicted_count, both_count, both_count)}

    pixel_indices = np.flatnonzero(is_true | is_predicted)
    is_true, is_predicted = is_true.ravel()[pixel_indices], is_predicted.ravel()[pixel_indices]
    rows, columns = np.divmod(pixel_indices, window.width)
    pixel_centres = np.column_stack([columns + window.col_off, rows + window.row_off]) + 0.5
    cell_indices = find_cell_indices(grid.to_world(pixel_centres))
    distinct_indices = np.unique(cell_indices)
    bins = np.searchsorted(distinct_indices, cell_indices)
    true_counts, predicted_counts, both_counts = (
        np.bincount(bins[selection], minlength=len(distinct_indices)).tolist()
        for selection in (is_true, is_predicted, is_true & is_predicted)
    )
    counts = map(MatchCounts, true_counts, predicted_counts, both_counts, both_counts, strict=True)
    return {index: item for index, item in zip(distinct_indices.tolist(), counts, strict=True) if index >= 0}
