"""The options that control how imagery is read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely
from pyproj import CRS

from roadseg.raster.imagery.aoi import AoiInput, parse_aoi
from roadseg.raster.imagery.scene import Scene, open_scene
lazy from roadseg.graph.formats.reader import read_polygons


@dataclass(frozen=True)
class SceneOptions:
    """The keyword arguments of `raster.imagery.scene.open_scene` that the user chooses."""

    pixel_size_m: float | None = None
    bands: Sequence[int] | None = None
    bounds: Sequence[float] | None = None
    aoi: tuple[shapely.Geometry, CRS | None] | None = None
    allow_coarse: bool = False
    asset: str | None = None
    elevation: float | str | Path | None = None

    def open_scene(self, sources: Sequence[Any], resolution_m: float) -> Scene:
        """Open `sources` as one scene, resampled to the model's `resolution_m` in m/px."""
        return open_scene(sources, resolution_m=resolution_m, **vars(self))


def read_aoi(aoi: str | Path | AoiInput | None, layer: str | None) -> tuple[shapely.Geometry, CRS | None] | None:
    """Return the area of interest in a vector file or an object as (union of its polygons, CRS), or None for None."""
    if aoi is None:
        return None
    if not isinstance(aoi, str | os.PathLike):
        return parse_aoi(aoi)
    polygons = read_polygons(aoi, layer=layer)
    return shapely.union_all(shapely.make_valid(polygons.geometries)), polygons.crs
