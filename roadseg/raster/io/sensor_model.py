"""Converting between pixels and the ground with ground control points (GCPs) or RPCs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from rasterio.transform import GCPTransformer, RPCTransformer

from roadseg.errors import InputError, UsageError
from roadseg.geo.crs import WGS84, parse_horizontal_crs
from roadseg.geo.grid import Grid, project_points_to_pixels
from roadseg.geo.remote import configure_http
from roadseg.raster.io.file_source import FileSource
from roadseg.raster.io.gdal_env import configure_gdal
from roadseg.raster.io.source import RasterSource
from roadseg.raster.io.source_factory import RasterInput, open_source

# A height in metres above the WGS 84 ellipsoid, or a digital elevation model (DEM) of such heights.
type Elevation = float | FileSource

_HEIGHT_RANGE_M = (-1000, 9000)


def parse_elevation(value: float | RasterInput | None) -> Elevation | None:
    """Return the option `--elevation` as a height if it is a number, and otherwise as an opened DEM."""
    if value is None:
        return None
    try:
        height_m = float(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return _open_dem(value)
    minimum_m, maximum_m = _HEIGHT_RANGE_M
    if not minimum_m <= height_m <= maximum_m:
        raise UsageError(f"--elevation must be a height from {minimum_m} to {maximum_m} m or a DEM file, got {value}")
    return height_m


def _open_dem(value: RasterInput) -> FileSource:
    dem = open_source(value, name="elevation")
    if not isinstance(dem, FileSource):  # GDAL opens the DEM by its path
        raise UsageError(f"elevation must be a height or a DEM in a file, got {type(value).__name__}")
    if dem.crs is None or dem.transform.is_identity:
        raise InputError(f"{dem.name}: has no georeferencing; pass a georeferenced DEM to --elevation")
    return dem


@dataclass(frozen=True)
class SensorModel:
    """The GCPs or the RPCs of a raster.

    Attributes:
        source: The raster.
        height_m: The height at which RPCs are evaluated where there is no DEM. None selects the GCPs instead.
        dem: The terrain for RPCs.
    """

    source: RasterSource
    height_m: float | None = None
    dem: FileSource | None = None

    def map_points(self, points: ndarray, *, inverse: bool = False) -> ndarray:
        """Convert `points`, shape (n, 2), from pixel to world coordinates, or the reverse if `inverse`."""
        skip_sidecars = self.dem is not None and self.dem.is_remote
        with configure_gdal(), configure_http(skip_sidecars=skip_sidecars), self._create_transformer() as transformer:
            if inverse:
                # np.positive is the identity, which replaces the default rounding to integers.
                rows, columns = transformer.rowcol(points[:, 0], points[:, 1], op=np.positive)
                return np.column_stack([columns, rows])
            return np.column_stack(transformer.xy(points[:, 1], points[:, 0], offset="ul"))

    def check_dem_coverage(self, lon_lat_points: ndarray) -> None:
        """Raise InputError if there is a DEM and its extent does not contain all `lon_lat_points`, shape (n, 2)."""
        if (dem := self.dem) is None:
            return
        grid = Grid(dem.width, dem.height, dem.transform, parse_horizontal_crs(dem.crs))
        pixel_points = project_points_to_pixels(lon_lat_points, WGS84, grid)
        if not ((pixel_points >= -1) & (pixel_points <= (grid.width + 1, grid.height + 1))).all():
            raise InputError(f"{dem.name}: does not cover all of {self.source.name}; pass a larger DEM to --elevation")

    def _create_transformer(self) -> Any:
        if self.height_m is None:
            return GCPTransformer(self.source.gcps[0])
        if self.dem is None:
            return RPCTransformer(self.source.rpcs, RPC_HEIGHT=self.height_m)
        return RPCTransformer(self.source.rpcs, RPC_DEM=self.dem.path, RPC_DEM_MISSING_VALUE=self.height_m)
