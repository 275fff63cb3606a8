"""Decoding a small mask once. Scoring reads it twice per threshold: for its lines and for its pixel counts."""

from dataclasses import dataclass

from rasterio.windows import Window
from shapely import Geometry, box

from roadseg.geo.grid import Grid
from roadseg.raster.io.footprint import convert_polygon_to_world
from roadseg.raster.road_raster import RoadPixels, RoadRaster
from roadseg.raster.windows import get_full_window, intersect_windows, round_window

_MAX_CACHED_PIXEL_COUNT = 2048**2


@dataclass(frozen=True, eq=False)
class _CachedRoadRaster:
    """A RoadRaster that returns read-only views of `pixels`, the full window of `source`."""

    source: RoadRaster
    pixels: RoadPixels

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @property
    def has_probabilities(self) -> bool:
        return self.source.has_probabilities

    def read(self, window: Window) -> RoadPixels:
        window = round_window(window)
        if intersect_windows(window, get_full_window(self.grid)) != window:
            return self.source.read(window)
        return RoadPixels(*(array[window.toslices()] for array in self.pixels))

    def get_footprint(self) -> Geometry:
        if not self.pixels.valid_mask.all():
            return self.source.get_footprint()
        # `source` would read a raster that can have nodata again, only to find none.
        return convert_polygon_to_world(box(0, 0, self.grid.width, self.grid.height), self.grid)


def cache_small_raster(raster: RoadRaster) -> RoadRaster:
    """Return `raster` with its decoded pixels in memory, or unchanged if it is large."""
    if raster.grid.width * raster.grid.height > _MAX_CACHED_PIXEL_COUNT:
        return raster
    pixels = RoadPixels(*(array.view() for array in raster.read(get_full_window(raster.grid))))
    for array in pixels:
        array.flags.writeable = False
    return _CachedRoadRaster(raster, pixels)


def get_uncached_raster(raster: RoadRaster) -> RoadRaster:
    """Return `raster` without the pixels that `cache_small_raster` added, for a reference that outlives the pair."""
    return raster.source if isinstance(raster, _CachedRoadRaster) else raster
