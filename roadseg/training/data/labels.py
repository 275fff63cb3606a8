"""Opening a label file, which contains road centre lines or a mask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy import ndarray
from pyproj import CRS
from shapely import Geometry, STRtree, is_valid

from roadseg.errors import InputError
from roadseg.geo.grid import Grid, get_search_boxes, project_geometries_to_pixels
from roadseg.graph.formats.reader import read_lines
from roadseg.graph.network import RoadNetwork
from roadseg.inputs.pairing import is_raster
from roadseg.metrics.segments import extract_segments, is_footprint_outdated
from roadseg.raster.imagery.scene import Scene
from roadseg.raster.masks.reader import MaskBatch, open_mask, read_grid, read_raster_size
from roadseg.raster.road_raster import RoadRaster


@dataclass(frozen=True)
class Labels:
    """The roads in one label file."""

    path: Path
    lines: ndarray  # centre lines in `crs`, vectorized from `mask` if there is one
    crs: CRS | None
    mask: RoadRaster | None = None
    footprint: Geometry | None = None  # the area in which `lines` are complete, if the file records it

    @cached_property
    def _spatial_index(self) -> STRtree:
        return STRtree(self.lines)

    def find_nearby_lines(self, grid: Grid, margin_px: float) -> ndarray:
        """Return the lines within about `margin_px` of `grid`, in its pixel coordinates.

        Only those lines are reprojected, because one file may cover a whole country.
        """
        search_boxes = np.array(get_search_boxes(grid, self.crs, margin_px), dtype=object)
        _, line_indices = self._spatial_index.query(search_boxes)
        lines = project_geometries_to_pixels(self.lines[np.unique(line_indices)], self.crs, grid)
        return lines[is_valid(lines)]  # drops lines of zero length, and lines outside the projection's domain


def _validate_ungeoreferenced_mask(path: Path, scene: Scene | None) -> None:
    """Raise InputError unless the mask at `path` can be aligned pixel for pixel with `scene`."""
    if scene is None:
        raise InputError(f"{path}: has no georeferencing, so images cannot share it; provide one label file per image")
    width, height = read_raster_size(path)
    image_grid = scene.native_grid
    if (width, height) != (image_grid.width, image_grid.height):
        raise InputError(
            f"{path}: has {width} x {height} px and no georeferencing, but {scene.name} has "
            f"{image_grid.width} x {image_grid.height} px; resize, crop or pad the mask to match"
        )


def open_labels(
    path: Path,
    scene: Scene | None,
    *,
    vectorize_mask: Callable[[RoadRaster], RoadNetwork],
    road_class: int | tuple[int, ...] | None = None,
    mask_batch: MaskBatch | None = None,
    layer: str | None = None,
) -> Labels:
    """Open the label file at `path`. `scene` is its image, or None if several images share the file.

    `vectorize_mask` extracts the centre lines of a mask, and `road_class` and `mask_batch` are passed to
    `open_mask`. `layer` selects the layer of a vector file.
    """
    if not is_raster(path):
        vector_layer = read_lines(path, layer=layer)
        footprint = vector_layer.footprint
        if footprint is not None and is_footprint_outdated(footprint, extract_segments(vector_layer.geometries)):
            footprint = None
        return Labels(path, vector_layer.geometries, vector_layer.crs, footprint=footprint)
    if read_grid(path) is None:
        _validate_ungeoreferenced_mask(path, scene)
    reference_grid = scene.native_grid if scene else None
    mask = open_mask([path], road_class=road_class, reference_grid=reference_grid, batch=mask_batch)
    return Labels(path, vectorize_mask(mask).lines(), mask.grid.crs, mask)
