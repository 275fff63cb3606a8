"""The working grid on which the model runs: north-up, with square ground pixels of the model's resolution."""

import numpy as np
from affine import Affine
from numpy import ndarray
from pyproj import CRS, Geod

from roadseg.geo.crs import WGS84, create_stereographic_crs
from roadseg.geo.grid import Grid, crop_grid, sample_border
from roadseg.geo.reprojection import reproject_points
from roadseg.raster.windows import get_bounding_window

# Tolerated relative scale errors. Training augments scale over a much wider range than either.
_MAX_DISTORTION = 0.05
_MAX_SCALE_ROUNDING = 0.02


def create_working_grid(native_grid: Grid, resolution_m: float, pixel_points: ndarray | None = None) -> Grid:
    """Return the working grid for a raster, in its own CRS unless that CRS distorts it by more than _MAX_DISTORTION.

    Args:
        native_grid: The grid of the raster.
        resolution_m: The target pixel size.
        pixel_points: Pixel coordinates in `native_grid`, shape (n, 2). If they span an area, the result covers
            only their bounding box.
    """
    extent_points = None
    if pixel_points is not None and len(pixel_points) and np.ptp(pixel_points, axis=0).all():
        extent_points = native_grid.to_world(pixel_points)
        native_grid = crop_grid(native_grid, *get_bounding_window(pixel_points).flatten())
    border = native_grid.to_world(sample_border(native_grid.width, native_grid.height))
    if extent_points is None:
        extent_points = border

    if native_grid.crs is not None and _measure_distortion(border, native_grid.crs) > _MAX_DISTORTION:
        crs = _create_centred_crs(native_grid)
        return create_north_up_grid(reproject_points(extent_points, native_grid.crs, crs), crs, resolution_m)

    x_per_column, x_per_row, _, y_per_column, y_per_row, _ = native_grid.transform[:6]
    if abs(x_per_row) + abs(y_per_column) < 1e-9 * abs(x_per_column):  # axis-aligned
        pixel_sizes_m = native_grid.pixel_size_m
        pixel_counts = (native_grid.width, native_grid.height)
    elif abs(x_per_column) + abs(y_per_row) < 1e-9 * abs(x_per_row):  # rotated by 90 degrees
        pixel_sizes_m = native_grid.pixel_size_m[::-1]
        pixel_counts = (native_grid.height, native_grid.width)
    else:
        return create_north_up_grid(extent_points, native_grid.crs, resolution_m)
    width, height = (
        max(1, round(pixel_count / _round_scale_factor(resolution_m / pixel_size_m)))
        for pixel_count, pixel_size_m in zip(pixel_counts, pixel_sizes_m, strict=True)
    )
    return _create_bounding_grid(border, width, height, native_grid.crs)


def create_north_up_grid(points: ndarray, crs: CRS | None, resolution_m: float) -> Grid:
    """Return a north-up grid with pixels of `resolution_m` over the bounding box of `points`, shape (n, 2)."""
    # A trial grid measures the ground size of the box, whatever the unit of the CRS.
    trial_side_px = 1000
    trial_grid = _create_bounding_grid(points, trial_side_px, trial_side_px, crs)
    width, height = (max(1, round(size_m * trial_side_px / resolution_m)) for size_m in trial_grid.pixel_size_m)
    return _create_bounding_grid(points, width, height, crs)


def _create_centred_crs(grid: Grid) -> CRS:
    """Return a conformal projection in metres, centred on `grid`."""
    longitude, latitude = reproject_points(grid.to_world(np.array([grid.centre_px])), grid.crs, WGS84)[0].tolist()
    return create_stereographic_crs(round(longitude, 4), round(latitude, 4))


def _create_bounding_grid(points: ndarray, width: int, height: int, crs: CRS | None) -> Grid:
    """Return a north-up grid of `width` x `height` pixels over the bounding box of `points`."""
    (west, south), (east, north) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return Grid(width, height, Affine((east - west) / width, 0, west, 0, (south - north) / height, north), crs)


def _round_scale_factor(factor: float) -> float:
    """Round a downsampling `factor` that is nearly an integer, because averaging whole pixels blurs least."""
    return round(factor) if abs(round(factor) - factor) < _MAX_SCALE_ROUNDING * factor else factor


def _measure_distortion(border: ndarray, crs: CRS) -> float:
    """Return the maximum shear or relative scale variation of `crs` along `border`, shape (n, 2)."""
    step = np.ptp(border, axis=0).max() / 1000
    points = border + (border.mean(axis=0) - border) / 100  # moved inwards to avoid the poles
    origins, x_neighbors, y_neighbors = (
        reproject_points(points + offset, crs, WGS84).T for offset in ((0, 0), (step, 0), (0, step))
    )
    ellipsoid = Geod(ellps="WGS84")
    x_azimuths, _, x_distances_m = ellipsoid.inv(*origins, *x_neighbors)
    y_azimuths, _, y_distances_m = ellipsoid.inv(*origins, *y_neighbors)
    shear = np.abs(np.cos(np.radians(x_azimuths - y_azimuths))).max()
    scale_variations = (np.ptp(distances) / np.mean(distances) / 2 for distances in (x_distances_m, y_distances_m))
    return float(max(shear, *scale_variations))
