"""Pixel grids, and conversion between pixel coordinates and world coordinates.

Pixel coordinates are (column, row), and the centre of the first pixel is (0.5, 0.5). World coordinates are (x, y) in
a CRS. Both are passed as float arrays of shape (n, 2).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from affine import Affine
from numpy import ndarray
from pyproj import CRS, Geod
from shapely import Geometry

from roadseg.errors import InputError, UsageError
from roadseg.geo.crs import WGS84
from roadseg.geo.reprojection import get_x_period, reproject_points, unwrap_longitudes

# The contiguous United States at 1 m/px is 4,600,000 px wide.
MAX_SIDE_PX = 5_000_000
MIN_PIXEL_SIZE_M = 0.001
MAX_PIXEL_SIZE_M = 100.0


@dataclass(frozen=True)
class Grid:
    """The size in pixels, geotransform and CRS of a raster. If `crs` is None, world coordinates are local metres."""

    width: int
    height: int
    transform: Affine
    crs: CRS | None

    @classmethod
    def create_local(cls, width: int, height: int, pixel_size_m: float) -> Grid:
        """Return a grid without a CRS, in which x = column * pixel_size_m and y = -row * pixel_size_m."""
        return cls(width, height, Affine.scale(pixel_size_m, -pixel_size_m), None)

    def to_world(self, pixel_points: ndarray) -> ndarray:
        """Convert pixel coordinates to world coordinates in `crs`."""
        return apply_affine(self.transform, pixel_points)

    @property
    def centre_px(self) -> tuple[float, float]:
        """The pixel coordinates of the centre of the grid."""
        return self.width / 2, self.height / 2

    @cached_property
    def pixel_size_m(self) -> tuple[float, float]:
        """The ground distance between adjacent columns and between adjacent rows, at the centre of the grid."""
        points = self.to_world(np.add([[0, 0], [1, 0], [0, 1]], self.centre_px))
        if self.crs is None:
            x_size_m, y_size_m = np.hypot(*(points[1:] - points[0]).T)
        else:
            lon, lat = reproject_points(points, self.crs, WGS84).T
            _, _, (x_size_m, y_size_m) = Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])
        return float(x_size_m), float(y_size_m)


def check_grid_size(name: str, grid: Grid, remedy: str = "select a part of it with --bounds") -> None:
    """Raise an InputError that names the raster `name` and suggests `remedy` if a side exceeds MAX_SIDE_PX."""
    if max(grid.width, grid.height) > MAX_SIDE_PX:
        raise InputError(
            f"{name}: size {grid.width:,} x {grid.height:,} px exceeds the limit of {MAX_SIDE_PX:,} px per side; "
            f"check its header and coordinates, or {remedy}"
        )


def validate_pixel_size(pixel_size_m: float | None) -> None:
    """Raise UsageError if the option `pixel_size_m` is given and outside the supported range."""
    if pixel_size_m is not None and not MIN_PIXEL_SIZE_M <= pixel_size_m <= MAX_PIXEL_SIZE_M:
        raise UsageError(
            f"--pixel-size must be from {MIN_PIXEL_SIZE_M:g} to {MAX_PIXEL_SIZE_M:g} metres, got {pixel_size_m:g}"
        )


def check_grid_pixel_size(name: str, grid: Grid) -> None:
    """Raise an InputError that names the raster `name` if a side of its pixels is outside the supported range."""
    if (size_m := min(grid.pixel_size_m)) < MIN_PIXEL_SIZE_M * 0.99:
        raise InputError(
            f"{name}: resolution {size_m:.2g} m/px is below the limit of {MIN_PIXEL_SIZE_M:g} m/px, which suggests "
            "degrees labelled as metres; correct its CRS"
        )
    if (size_m := max(grid.pixel_size_m)) > MAX_PIXEL_SIZE_M * 1.01:
        raise InputError(
            f"{name}: resolution {size_m:.0f} m/px exceeds the limit of {MAX_PIXEL_SIZE_M:g} m/px; "
            "check its CRS and geotransform, or use a finer raster"
        )


def crop_grid(grid: Grid, left: int, top: int, width: int, height: int) -> Grid:
    """Return the grid of a window of `grid`. The window may extend beyond it."""
    return Grid(width, height, grid.transform @ Affine.translation(left, top), grid.crs)


def resize_grid(grid: Grid, width: int, height: int) -> Grid:
    """Return a grid of `width` x `height` pixels with the extent of `grid`."""
    return Grid(width, height, grid.transform @ Affine.scale(grid.width / width, grid.height / height), grid.crs)


def apply_affine(transform: Affine, points: ndarray) -> ndarray:
    """Apply `transform` to `points`, shape (n, 2)."""
    a, b, c, d, e, f = transform[:6]
    x, y = points[:, 0], points[:, 1]
    return np.column_stack([a * x + b * y + c, d * x + e * y + f])


def sample_border(width: float, height: float, points_per_side: int = 16) -> ndarray:
    """Return pixel coordinates in ring order along the border of a raster, shape (4 * points_per_side, 2)."""
    ring = shapely.box(0, 0, 1, 1).exterior.segmentize(1 / points_per_side)
    return shapely.get_coordinates(ring)[:-1] * (width, height)


def project_points_to_pixels(points: ndarray, crs: CRS | None, grid: Grid) -> ndarray:
    """Convert world coordinates in `crs` to pixel coordinates of `grid`, unwrapping longitudes around its centre."""
    world_points = reproject_points(points, crs, grid.crs)
    if period := get_x_period(grid.crs):
        centre_x, _ = grid.transform @ grid.centre_px
        world_points = unwrap_longitudes(world_points, centre_x, period)
    return apply_affine(~grid.transform, world_points)


def project_geometries_to_pixels(geometries: Geometry | ndarray, crs: CRS | None, grid: Grid) -> Geometry | ndarray:
    """Apply `project_points_to_pixels` to the vertices of a geometry or an array of geometries."""
    return shapely.transform(geometries, lambda points: project_points_to_pixels(points, crs, grid))


def get_search_boxes(grid: Grid, crs: CRS | None, margin_px: ndarray | float) -> list[Geometry]:
    """Return boxes in `crs` that contain `grid` padded by `margin_px`, for spatial queries.

    If x is periodic in `crs`, the bounding box is repeated one period to the west and to the east, so that a query
    finds geometries on either side of the antimeridian. The list is empty if `grid` is outside the domain of `crs`.
    """
    padded_size = np.array([grid.width, grid.height]) + 2 * margin_px
    border = reproject_points(grid.to_world(sample_border(*padded_size) - margin_px), grid.crs, crs)
    if not np.isfinite(border).all():
        return []
    if period := get_x_period(crs):
        # Relative to the previous point, unlike `unwrap_longitudes`: a grid may span more than half a period.
        border[:, 0] = np.unwrap(border[:, 0], period=period)
    (west, south), (east, north) = border.min(axis=0), border.max(axis=0)
    return [shapely.box(west + shift, south, east + shift, north) for shift in sorted({-period, 0, period})]
