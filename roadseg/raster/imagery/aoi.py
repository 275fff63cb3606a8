"""The area of interest that `--bounds` and `--aoi` select."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy import ndarray
from pyproj import CRS
from rasterio import features
from rasterio.windows import Window
from shapely import Geometry

from roadseg.errors import InputError, UsageError
from roadseg.geo.crs import WGS84, is_in_degree_range
from roadseg.geo.grid import Grid, get_search_boxes, project_geometries_to_pixels, sample_border
from roadseg.geo.reprojection import densify_by_extent, repair_polygons, reproject_points
from roadseg.raster.windows import get_bounding_window, get_full_window, intersect_windows

# `Any` stands for a GeoDataFrame, a GeoSeries or another object with `__geo_interface__`.
type AoiInput = tuple[Geometry, CRS | None] | Geometry | Any

_SEGMENTS_PER_SIDE = 256  # densification before reprojection
_MIN_AREA_PX = 0.5


@dataclass(frozen=True)
class AreaOfInterest:
    """A polygon or multipolygon in pixel coordinates of `grid`."""

    polygon: Geometry
    grid: Grid

    @classmethod
    def from_options(
        cls, scene_name: str, grid: Grid, bounds: Sequence[float] | None, aoi: AoiInput | None
    ) -> AreaOfInterest | None:
        """Return the intersection of `grid`, `bounds` and `aoi`, or None if neither option is given.

        `aoi` is any input of `parse_aoi`. Raise InputError if the intersection is empty.
        """
        if bounds is None and aoi is None:
            return None
        option_values = {
            "--bounds": None if bounds is None else parse_bounds(bounds, grid),
            "--aoi": None if aoi is None else parse_aoi(aoi),
        }
        polygon = shapely.box(0, 0, grid.width, grid.height)
        for option, value in option_values.items():
            if value is not None:
                polygon = repair_polygons(polygon.intersection(cls.from_polygons(*value, grid).polygon))
                if polygon.area < _MIN_AREA_PX:
                    raise InputError(
                        f"{scene_name}: {option} does not intersect it; its extent is {_format_extent(grid)}"
                    )
        return cls(polygon, grid)

    @classmethod
    def from_polygons(cls, polygons: Geometry, crs: CRS | None, grid: Grid) -> AreaOfInterest:
        """Convert `polygons` in `crs` to pixel coordinates of `grid`. They need not intersect it."""
        crs = crs and CRS.from_user_input(crs)
        polygons = repair_polygons(polygons)
        # Clipped before reprojection, because the projection of the grid may be undefined far from it.
        search_boxes = get_search_boxes(grid, crs, 0.1 * np.array([grid.width, grid.height]))
        clipped_parts = (repair_polygons(polygons.intersection(box)) for box in search_boxes)
        pixel_parts = [
            repair_polygons(project_geometries_to_pixels(densify_by_extent(part, _SEGMENTS_PER_SIDE), crs, grid))
            for part in clipped_parts
        ]
        return cls(shapely.union_all(pixel_parts), grid)

    def to_grid(self, grid: Grid) -> AreaOfInterest:
        """Return the same ground area in pixel coordinates of another `grid`."""
        world_polygon = shapely.transform(densify_by_extent(self.polygon, _SEGMENTS_PER_SIDE), self.grid.to_world)
        return AreaOfInterest(repair_polygons(project_geometries_to_pixels(world_polygon, self.grid.crs, grid)), grid)

    def get_window(self, margin_px: float = 0.0) -> Window:
        """Return the bounding window of the polygon plus `margin_px`, clipped to `grid` but at least one pixel."""
        window = get_bounding_window(shapely.get_coordinates(self.polygon), margin_px)
        return intersect_windows(window, get_full_window(self.grid)) or Window(0, 0, 1, 1)

    def rasterize_window(self, window: Window) -> ndarray:
        """Return a boolean mask of the pixels of `window` whose centres are inside the polygon."""
        left, top, width, height = window.flatten()
        box = shapely.box(left, top, left + width, top + height)
        if self.polygon.disjoint(box) or self.polygon.contains(box):
            return np.full((height, width), self.polygon.intersects(box))
        # Shifted and flipped, because rasterio warns about an identity transform.
        polygon = shapely.transform(self.polygon, lambda points: (points - (left - 1, top - 1)) * (1, -1))
        return features.geometry_mask([polygon], (height, width), Affine(1, 0, 1, 0, -1, -1), invert=True)


def parse_bounds(bounds: Sequence[float], grid: Grid) -> tuple[Geometry, CRS | None]:
    """Return `bounds` (west, south, east, north) as a box and its CRS.

    The CRS is WGS 84 if `grid` is georeferenced and the values are in the range of degrees, and otherwise that of
    `grid`. In degrees, west may exceed east for a box that crosses the antimeridian.
    """
    west, south, east, north = bounds
    is_in_degrees = grid.crs is not None and is_in_degree_range(bounds)
    if is_in_degrees and west > 0 > east and west - east > 180:
        east += 360
    if not (west < east and south < north and np.isfinite(bounds).all()):
        raise UsageError(
            "--bounds must be finite west, south, east and north with west < east and south < north, "
            f"got {' '.join(map(str, bounds))}"
        )
    return shapely.box(west, south, east, north), WGS84 if is_in_degrees else grid.crs


def parse_aoi(aoi: AoiInput) -> tuple[Geometry, CRS | None]:
    """Return the union of the polygons in `aoi`, and its CRS. A CRS of None means that of the raster.

    A geometry without a CRS is in WGS 84 if its coordinates are in the range of degrees. A tuple of a geometry and
    a CRS is returned unchanged.
    """
    if isinstance(aoi, tuple) and len(aoi) == 2 and isinstance(aoi[0], Geometry):
        return aoi
    if hasattr(aoi, "total_bounds"):  # a GeoDataFrame or a GeoSeries
        geometries, crs = aoi.geometry.to_numpy(), aoi.crs
    elif isinstance(aoi, Geometry):
        geometries, crs = [aoi], None
    elif hasattr(aoi, "__geo_interface__"):
        items = aoi.__geo_interface__.get("features", [aoi.__geo_interface__])
        geometries, crs = [shapely.geometry.shape(item) for item in items if item.get("geometry", True)], None
    else:
        raise UsageError(
            f"aoi must be a path, a URL, a shapely geometry, a GeoDataFrame or a GeoSeries, got {type(aoi).__name__}"
        )
    geometries = np.array(geometries, object)
    if not np.isfinite(shapely.get_coordinates(geometries)).all():
        raise UsageError("aoi must have finite coordinates, got NaN or infinity")
    parts = shapely.get_parts(repair_polygons(shapely.force_2d(geometries)))
    polygon = shapely.union_all(parts[shapely.area(parts) > 0])
    if polygon.is_empty:
        raise UsageError("aoi must contain a polygon; buffer lines and points first")
    return polygon, crs or (WGS84 if is_in_degree_range(polygon.bounds) else None)


def _format_extent(grid: Grid) -> str:
    border = reproject_points(grid.to_world(sample_border(grid.width, grid.height)), grid.crs, WGS84)
    bounds = " ".join(f"{value:.5f}" for value in (*border.min(axis=0), *border.max(axis=0)))
    return f"{bounds} (west, south, east, north in {'local metres' if grid.crs is None else 'degrees'})"
