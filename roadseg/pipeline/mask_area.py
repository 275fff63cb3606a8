"""Restriction of a mask to the area that `--bounds` and `--aoi` select."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from roadseg.geo.grid import Grid, crop_grid
from roadseg.geo.reprojection import repair_polygons
from roadseg.raster.imagery.aoi import AoiInput, AreaOfInterest
from roadseg.raster.road_raster import RoadPixels, RoadRaster
from roadseg.raster.windows import (
    get_bounding_window,
    get_full_window,
    get_window_slices,
    intersect_windows,
    round_window,
    shift_window,
)

# Clean-up and gap closing depend on the roads nearby, so this margin is vectorized too and clipped off afterwards.
_CONTEXT_MARGIN_M = 250.0
_MIN_CONTEXT_MARGIN_PX = 64


@dataclass(frozen=True)
class CroppedRoadRaster:
    """A `RoadRaster` of the pixels of `roads` in `window`. Its footprint is limited to `clip_polygon`."""

    roads: RoadRaster
    window: Window
    grid: Grid
    clip_polygon: shapely.Geometry  # in the CRS of `grid`

    @property
    def has_probabilities(self) -> bool:
        return self.roads.has_probabilities

    def get_footprint(self) -> shapely.Geometry:
        return repair_polygons(self.roads.get_footprint().intersection(self.clip_polygon))

    def read(self, window: Window) -> RoadPixels:
        source_window = shift_window(round_window(window), self.window.col_off, self.window.row_off)
        pixels = self.roads.read(source_window)
        is_inside = np.zeros_like(pixels.valid_mask)
        if (intersection := intersect_windows(source_window, self.window)) is not None:
            is_inside[get_window_slices(intersection, source_window)] = True
        if is_inside.all():
            return pixels
        centre = pixels.centre * is_inside
        surface = centre if pixels.surface is pixels.centre else pixels.surface * is_inside
        return RoadPixels(centre, surface, pixels.valid_mask & is_inside)


def crop_to_area(
    name: str, roads: RoadRaster, bounds: Sequence[float] | None, aoi: AoiInput | None
) -> tuple[RoadRaster, shapely.Geometry | None]:
    """Return the part of `roads` around the selected area, and the polygon to clip its road network to.

    If `bounds` and `aoi` are None, returns `roads` and None. Raises InputError if the area is outside `roads`.
    """
    area = AreaOfInterest.from_options(name, roads.grid, bounds, aoi)
    if area is None:
        return roads, None
    margin_px = max(_CONTEXT_MARGIN_M / min(roads.grid.pixel_size_m), _MIN_CONTEXT_MARGIN_PX)
    padded_window = get_bounding_window(shapely.get_coordinates(area.polygon), margin_px)
    window = round_window(padded_window.intersection(get_full_window(roads.grid)))
    clip_polygon = shapely.transform(area.polygon, roads.grid.to_world)
    return CroppedRoadRaster(roads, window, crop_grid(roads.grid, *window.flatten()), clip_polygon), clip_polygon
