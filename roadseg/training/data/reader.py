"""Reading a scene and its labels into samples, with the raster code that prediction uses."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from numpy import ndarray
from rasterio.windows import Window, subdivide

from roadseg.errors import InputError
from roadseg.geo.grid import Grid
from roadseg.raster.imagery.aoi import AreaOfInterest
from roadseg.raster.imagery.scene import Scene
from roadseg.raster.resample import resample_roads
from roadseg.raster.windows import get_full_window, pad_window
from roadseg.training.data.distance import DISTANCE_STEP_M, MAX_DISTANCE_M, compute_distance_field
from roadseg.training.data.labels import Labels
from roadseg.training.data.samples import CENTRE_HALF_WIDTH_M, MAX_SAMPLE_SIDE_PX, MAX_SEGMENT_LENGTH_PX, Sample

# Labels are often clipped to a buffer around their image, so all of their lines may be outside the image itself.
_LABEL_SEARCH_MARGIN_M = 1000.0


def _extract_window_segments(line_index: shapely.STRtree, window: Window, pixel_size_m: float) -> ndarray:
    """Return the short segments that affect the distance field of `window`, (n, 4) in pixels from its origin."""
    radius_px = int(MAX_DISTANCE_M / pixel_size_m) + 1
    left, top, width, height = pad_window(window, radius_px).flatten()
    lines = line_index.geometries[line_index.query(shapely.box(left, top, left + width, top + height))]
    points, line_ids = shapely.get_coordinates(shapely.segmentize(lines, MAX_SEGMENT_LENGTH_PX), return_index=True)
    points -= (window.col_off, window.row_off)
    margin_px = radius_px + MAX_SEGMENT_LENGTH_PX
    is_nearby = ((points > -margin_px) & (points < (window.width + margin_px, window.height + margin_px))).all(axis=1)
    is_same_line = line_ids[:-1] == line_ids[1:]
    return np.hstack([points[:-1], points[1:]])[is_same_line & is_nearby[:-1]]


def _list_sample_windows(grid: Grid) -> list[Window]:
    """Divide `grid` into windows of nearly equal size, with sides of at most `MAX_SAMPLE_SIDE_PX`."""
    row_count = math.ceil(grid.height / MAX_SAMPLE_SIDE_PX)
    column_count = math.ceil(grid.width / MAX_SAMPLE_SIDE_PX)
    return subdivide(get_full_window(grid), math.ceil(grid.height / row_count), math.ceil(grid.width / column_count))


def read_samples(scene: Scene, labels: Labels | None, *, is_surface: bool, is_shared: bool = False) -> Iterator[Sample]:
    """Yield a sample for each window of `scene` that has both imagery and labels, or imagery if `labels` is None.

    `is_surface` says that a mask covers the road surface, not only the centre line. `is_shared` says that `labels`
    also apply to other scenes, in which case they need not contain a road near this one.
    """
    grid = scene.grid
    has_labels = labels is not None
    labels = labels or Labels(Path(), np.empty(0, object), grid.crs)
    pixel_size_m = float(np.mean(grid.pixel_size_m))
    if is_shared and grid.crs is None:
        raise InputError(
            f"{scene.name}: has no georeferencing, so it cannot share {labels.path}; provide one label file per image"
        )
    if (labels.crs is None) != (grid.crs is None):
        raise InputError(
            f"{labels.path}: only one of this file and {scene.name} is georeferenced; assign a CRS to both or neither"
        )
    line_index = shapely.STRtree(labels.find_nearby_lines(grid, _LABEL_SEARCH_MARGIN_M / pixel_size_m))
    if len(labels.lines) and not is_shared and not len(line_index):
        raise InputError(
            f"{labels.path}: no labelled road is within {_LABEL_SEARCH_MARGIN_M:g} m of {scene.name}; "
            "check the CRS and the name of both files"
        )

    read_mask = resample_roads(labels.mask, grid, ("surface",)) if labels.mask else None
    footprint = None if labels.footprint is None else AreaOfInterest.from_polygons(labels.footprint, labels.crs, grid)
    is_surface = is_surface and read_mask is not None
    is_8_bit = scene.get_summary()["dtype"] == "uint8"
    for window in _list_sample_windows(grid):
        pixels, valid_mask = scene.read_raw(window)
        stretch = scene.fit_stretch(pixels, valid_mask)
        segments = _extract_window_segments(line_index, window, pixel_size_m)
        distance = compute_distance_field(segments, valid_mask.shape, pixel_size_m)
        if read_mask:
            (road_coverage,), labelled_mask = read_mask(window)
            valid_mask = valid_mask & labelled_mask
        elif footprint:
            valid_mask = valid_mask & footprint.rasterize_window(window)
        if not is_surface:  # Centre lines get a fixed width, whatever their width in a mask.
            road_coverage = (distance <= CENTRE_HALF_WIDTH_M / DISTANCE_STEP_M) * 255
        if not valid_mask.any():
            continue
        if is_8_bit and pixels.dtype != np.uint8:  # Resampling returns float32, which takes four times the space.
            pixels = np.rint(pixels).astype(np.uint8)
        yield Sample(
            pixels=np.moveaxis(pixels, 0, -1),
            stretch=stretch,
            valid_mask=valid_mask * np.uint8(255),
            distance=distance,
            road_coverage=np.rint(road_coverage).astype(np.uint8),
            is_surface=is_surface,
            segments=segments,
            pixel_size_m=pixel_size_m,
            has_labels=has_labels,
        )
    scene.check_unchanged()
