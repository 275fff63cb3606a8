"""Georeferencing a raster from its geotransform, ground control points (GCPs) or RPCs, or from user options."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy import ndarray
from pyproj import CRS
from pyproj.exceptions import ProjError

from roadseg.errors import InputError
from roadseg.geo.crs import WGS84, is_in_degree_range, parse_horizontal_crs
from roadseg.geo.grid import (
    Grid,
    apply_affine,
    check_grid_pixel_size,
    check_grid_size,
    sample_border,
    validate_pixel_size,
)
from roadseg.geo.remote import GDAL_ERRORS
from roadseg.geo.reprojection import reproject_points
from roadseg.raster.io.file_source import FileSource
from roadseg.raster.io.sensor_model import Elevation, SensorModel
from roadseg.raster.io.source import RasterSource
from roadseg.raster.resample import PixelMapping, get_pixel_mapping
from roadseg.raster.working_grid import create_north_up_grid

# Metadata tag of a raster that roadseg wrote in local metres, so that it can be read without --pixel-size.
LOCAL_TAG = "ROADSEG_LOCAL"
_MAX_AFFINE_ERROR_PX = 0.5
_MAX_CORNER_GCP_COUNT = 5
_logger = logging.getLogger("roadseg")


@dataclass(frozen=True)
class Georeference:
    """The position of a raster on the ground.

    Attributes:
        source: The raster.
        grid: Its own grid or, if `needs_warp`, a north-up grid that contains it.
        sensor_model: The raster's GCPs or RPCs, if no affine transform fits them.
    """

    source: RasterSource
    grid: Grid
    sensor_model: SensorModel | None = None

    @property
    def needs_warp(self) -> bool:
        return self.sensor_model is not None

    def get_fingerprint(self) -> list[Any]:
        """Return values that change with the terrain of the sensor model."""
        model = self.sensor_model
        return [model.height_m, model.dem and model.dem.get_fingerprint()] if model else []

    def compute_border(self) -> ndarray:
        """Return points along the border of the raster in the CRS of `grid`, shape (n, 2)."""
        border = sample_border(self.source.width, self.source.height)
        return self.sensor_model.map_points(border) if self.sensor_model else self.grid.to_world(border)

    def get_mapping_from(self, from_grid: Grid) -> PixelMapping:
        """Return the mapping from pixel coordinates of `from_grid` to pixel coordinates of the raster."""
        if (sensor_model := self.sensor_model) is None:
            return get_pixel_mapping(from_grid, self.grid)

        def map_to_source(pixel_points: ndarray) -> ndarray:
            world_points = reproject_points(from_grid.to_world(pixel_points), from_grid.crs, self.grid.crs)
            return sensor_model.map_points(world_points, inverse=True)

        return map_to_source


def resolve_georeference(
    source: RasterSource,
    pixel_size_m: float | None = None,
    reference_grid: Grid | None = None,
    elevation: Elevation | None = None,
) -> Georeference:
    """Return the georeference from `source`, else from a `reference_grid` of equal size, else in local metres.

    Local metres require `pixel_size_m`. If none of the three applies, raise InputError. `elevation` applies to RPCs.
    """
    validate_pixel_size(pixel_size_m)
    if georeference := read_georeference(source, elevation):
        check_grid_pixel_size(source.name, georeference.grid)
        return georeference
    if reference_grid is not None and (reference_grid.width, reference_grid.height) == (source.width, source.height):
        return Georeference(source, reference_grid)
    if pixel_size_m is not None:
        return Georeference(source, Grid.create_local(source.width, source.height, pixel_size_m))
    if source.path is None:
        raise InputError(f"{source.name}: has no georeferencing; pass transform and source_crs, or pixel_size_m")
    if source.transform.is_identity:
        raise InputError(f"{source.name}: has no georeferencing; set its resolution in m/px with --pixel-size")
    raise InputError(
        f"{source.name}: has a geotransform but no CRS; add a .prj sidecar file, "
        "or set --pixel-size to work in local metres"
    )


def read_georeference(source: RasterSource, elevation: Elevation | None = None) -> Georeference | None:
    """Return the georeferencing stored in `source`, or None if it has none. Raise InputError if it is invalid."""
    try:
        georeference, sensor_model = _read_geotransform(source), _select_sensor_model(source, elevation)
        # A geotransform takes precedence, as in gdalwarp, because an orthorectified file may retain its RPCs.
        if sensor_model and (georeference is None or (source.rpcs and elevation is not None)):
            georeference = _fit_sensor_model(sensor_model)
        if georeference is None or all(0 < size_m < np.inf for size_m in georeference.grid.pixel_size_m):
            return georeference
    except (ProjError, *GDAL_ERRORS):
        pass
    # A corrupt size in the header also puts the centre outside the CRS, and is the more likely cause.
    check_grid_size(source.name, Grid.create_local(source.width, source.height, 1), "download or copy the file again")
    raise InputError(
        f"{source.name}: its georeferencing is not a valid location on Earth; correct its CRS or ground control points"
    )


def _read_geotransform(source: RasterSource) -> Georeference | None:
    if source.transform.is_identity or source.transform.is_degenerate:
        return None
    crs = parse_horizontal_crs(source.crs) or _read_prj_sidecar(source)
    if crs is None and LOCAL_TAG not in source.tags:
        if not _is_in_degrees(source.transform):
            return None
        _logger.warning("%s: has no CRS and its coordinates are in degrees; assuming WGS 84", source.name)
        crs = WGS84
    return Georeference(source, Grid(source.width, source.height, source.transform, crs))


def _is_in_degrees(transform: Affine) -> bool:
    """Return True if the pixel width and the origin of `transform` are plausible only in degrees."""
    pixel_width, _, origin_x, _, _, origin_y = transform[:6]
    return abs(pixel_width) < 1e-3 and is_in_degree_range((origin_x, origin_y))


def _read_prj_sidecar(source: RasterSource) -> CRS | None:
    """Return the CRS in the .prj file beside a local raster. GDAL reads the world file but ignores the .prj."""
    if source.is_remote or source.path is None:
        return None
    for suffix in (".prj", ".PRJ"):
        if (path := Path(source.path).with_suffix(suffix)).is_file():
            return parse_horizontal_crs(path.read_text("utf-8-sig", "replace"))
    return None


def _select_sensor_model(source: RasterSource, elevation: Elevation | None) -> SensorModel | None:
    """Return the GCPs or RPCs to use, or None if `source` has neither."""
    gcps, gcp_crs = source.gcps
    has_gcps = bool(gcps) and parse_horizontal_crs(gcp_crs) is not None
    gcp_model = SensorModel(source) if has_gcps else None
    if not source.rpcs:
        if elevation is not None:
            _logger.warning("%s: has no RPCs; ignoring --elevation", source.name)
        return gcp_model
    # HEIGHT_OFF only normalizes the polynomials, so it can be far from the terrain.
    default_height_m = source.rpc_default_height_m
    height_m = source.rpcs.height_off if default_height_m is None else default_height_m
    if isinstance(elevation, FileSource):
        return SensorModel(source, height_m, elevation)
    if elevation is not None:
        return SensorModel(source, elevation)
    _logger.warning(
        "%s: has RPCs, so it is probably not orthorectified and terrain displaces its roads; "
        "pass a DEM or a height with --elevation",
        source.name,
    )
    # GCPs at only the corners and the centre are a vendor's approximation of the RPCs.
    prefers_gcps = has_gcps and (default_height_m is None or len(gcps) > _MAX_CORNER_GCP_COUNT)
    return gcp_model if prefers_gcps else SensorModel(source, height_m)


def _fit_sensor_model(model: SensorModel) -> Georeference:
    """Georeference a raster with `model`, as an affine transform if one fits within _MAX_AFFINE_ERROR_PX."""
    source = model.source
    crs = parse_horizontal_crs(source.gcps[1]) if model.height_m is None else WGS84
    pixel_points = np.vstack([sample_border(source.width, source.height), [source.width / 2, source.height / 2]])
    world_points = model.map_points(pixel_points)
    if not np.isfinite(world_points).all():
        raise ProjError("the sensor model gives non-finite coordinates")
    model.check_dem_coverage(world_points)
    transform = _fit_affine(pixel_points, world_points)
    needs_warp = (
        model.dem is not None
        or transform.is_degenerate
        or np.abs(apply_affine(~transform, world_points) - pixel_points).max() > _MAX_AFFINE_ERROR_PX
    )
    grid = Grid(source.width, source.height, transform, crs)
    if needs_warp and 0 < (pixel_size_m := min(grid.pixel_size_m)) < np.inf:
        # Warping directly to north-up avoids the blur of a second warp to the working grid.
        return Georeference(source, create_north_up_grid(world_points, crs, pixel_size_m), model)
    return Georeference(source, grid)


def _fit_affine(pixel_points: ndarray, world_points: ndarray) -> Affine:
    """Return the least-squares transform from `pixel_points` to `world_points`, with negligible terms set to 0."""
    origin = world_points[-1]  # subtracted for numerical precision
    design_matrix = np.column_stack([pixel_points, np.ones(len(pixel_points))])
    coefficients = np.linalg.lstsq(design_matrix, world_points - origin)[0]
    coefficients[np.abs(coefficients) < 1e-9 * np.abs(coefficients[:2]).max()] = 0
    return Affine.translation(*origin.tolist()) @ Affine(*coefficients.T.ravel().tolist())
