"""Reprojecting points and geometries, unwrapping longitudes and densifying polygons.

`points` are float arrays of shape (n, 2), with x (easting or longitude) first.
"""

from functools import lru_cache

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS, Transformer
from shapely import Geometry

from roadseg.geo.crs import get_metres_per_unit

# A straight segment in one CRS is a curve in another. At this length the deviation is about 1 cm.
MAX_SEGMENT_LENGTH_M = 500.0
_MAX_POLYGON_SEGMENT_COUNT = 100_000
_WEB_MERCATOR_RADIUS_M = 6_378_137.0


def reproject_points(points: ndarray, source_crs: CRS | None, target_crs: CRS | None) -> ndarray:
    """Reproject `points`. Those outside the domain of a projection become infinite.

    Return `points` itself if either CRS is None or the two are equal.
    """
    if source_crs is None or target_crs is None or source_crs == target_crs:
        return points
    return np.column_stack(_get_transformer(source_crs.srs, target_crs.srs).transform(points[:, 0], points[:, 1]))


def reproject_geometries(
    geometries: Geometry | ndarray, source_crs: CRS | None, target_crs: CRS | None
) -> Geometry | ndarray:
    """Reproject the vertices of a geometry or an array of geometries, without densifying."""
    return shapely.transform(geometries, lambda points: reproject_points(points, source_crs, target_crs))


def reproject_polygon(polygon: Geometry, source_crs: CRS | None, target_crs: CRS | None) -> Geometry:
    """Densify, reproject and repair `polygon`. The result is empty if a vertex is outside the projection's domain."""
    if source_crs != target_crs:
        polygon = densify_polygon(
            polygon,
            get_metres_per_unit(source_crs),
            MAX_SEGMENT_LENGTH_M / 2,
            max_segment_count=_MAX_POLYGON_SEGMENT_COUNT,
        )
        polygon = reproject_geometries(polygon, source_crs, target_crs)
    if not np.isfinite(shapely.get_coordinates(polygon)).all():
        return shapely.Polygon()
    return polygon if polygon.is_valid else repair_polygons(polygon)


def densify_polygon(
    polygon: Geometry,
    metres_per_unit: float,
    max_segment_m: float = MAX_SEGMENT_LENGTH_M,
    *,
    max_segment_count: int | None = None,
) -> Geometry:
    """Insert vertices into `polygon` so that its boundary keeps its position when reprojected.

    Args:
        polygon: A polygon or multipolygon.
        metres_per_unit: The ground length of one unit of its coordinates.
        max_segment_m: The maximum segment length of the result.
        max_segment_count: If given, segments may be as long as the perimeter divided by this count, which bounds
            the number of vertices inserted into a very large polygon.
    """
    max_length = max_segment_m / metres_per_unit
    if max_segment_count is not None:
        max_length = max(max_length, polygon.length / max_segment_count)
    return shapely.segmentize(polygon, max_length)


def densify_by_extent(polygon: Geometry, segments_per_side: int) -> Geometry:
    """Densify a polygon in any unit, to `segments_per_side` segments per mean side of its bounding box."""
    if polygon.is_empty:
        return polygon
    return shapely.segmentize(polygon, polygon.envelope.length / 4 / segments_per_side)


def repair_polygons(geometry: Geometry) -> Geometry:
    """Return `geometry` made valid, without the parts that collapse to lines or points."""
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def unwrap_longitudes(points: ndarray, reference_x: float | None = None, period: float = 360.0) -> ndarray:
    """Return a copy of `points` in which each x is within half a `period` of `reference_x`.

    `reference_x` defaults to the x of the first point. A geometry that crosses the antimeridian becomes continuous,
    with longitudes beyond 180 degrees.
    """
    x = points[:, 0]
    with np.errstate(invalid="ignore"):  # points outside a projection's domain are infinite
        period_counts = np.round((x - (x[:1] if reference_x is None else reference_x)) / period)
        return np.column_stack([x - period * period_counts, points[:, 1]])


def get_x_period(crs: CRS | None) -> float:
    """Return the interval at which x repeats in a geographic CRS or Web Mercator, and 0 for any other `crs`."""
    if crs is None:
        return 0.0
    if crs.is_geographic:
        return round(2 * np.pi / crs.axis_info[0].unit_conversion_factor, 6)
    return 2 * np.pi * _WEB_MERCATOR_RADIUS_M if "Pseudo-Mercator" in crs.name else 0.0


@lru_cache(maxsize=16)
def _get_transformer(source_definition: str, target_definition: str) -> Transformer:
    # Cached by definition string: hashing a CRS exports its WKT, which is slower than a typical reprojection.
    return Transformer.from_crs(source_definition, target_definition, always_xy=True)
