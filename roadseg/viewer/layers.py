"""The map's contents in its display plane: metres east and north of the upper left corner of a north-up grid."""

import base64
import io
import json
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from PIL import Image
from pyproj import CRS

from roadseg.geo.grid import Grid, project_geometries_to_pixels
from roadseg.graph.attributes import Attributes
from roadseg.graph.formats.reader import VectorLayer
from roadseg.graph.network import RoadNetwork
from roadseg.raster.imagery.scene import Scene
from roadseg.viewer.styles import Style, build_styles, classify_by_breaks

MAX_IMAGE_PIXELS = 16_000_000  # the most that mobile browsers decode
_MAX_JPEG_BYTES = 5_500_000  # keeps the page under 10 MB after Base64 encoding
_JPEG_QUALITIES = (70, 50, 30, 15)
_BACKGROUND_COLOR = (22, 25, 31)
_BORDER_TOLERANCE_M = 2.0  # a road that ends this near the footprint's boundary leaves the image


def _project_geometries(geometries: ndarray, crs: CRS | None, grid: Grid) -> ndarray:
    scale = np.multiply(grid.pixel_size_m, (1, -1))
    return shapely.transform(project_geometries_to_pixels(geometries, crs, grid), lambda points: points * scale)


def _format_value(value: Any) -> str | None:
    """Return an attribute as text, because JavaScript rounds large integers. Null and NaN become None."""
    return None if value is None or value != value else str(value)


def _encode_features(lines: ndarray, attributes: Attributes, styles: dict[str, Style]) -> dict[str, Any]:
    """Return the arrays that map.js draws. Feature `i` has the points from `offsets[i]` to `offsets[i + 1]`."""
    return {
        "points": shapely.get_coordinates(lines).astype(np.float32).ravel(),
        "offsets": np.concatenate([[0], np.cumsum(shapely.get_num_coordinates(lines))]).astype(np.int32),
        "attributes": json.dumps([[name, list(map(_format_value, x.tolist()))] for name, x in attributes.items()]),
        "styles": [{"name": name, **style._asdict()} for name, style in styles.items()],
    }


def encode_roads(layer: VectorLayer, grid: Grid) -> dict[str, Any]:
    """Return the lines of `layer` with their styles, their dead ends and the midpoints of edges with closed gaps."""
    lines = _project_geometries(layer.geometries, layer.crs, grid)
    points = shapely.get_coordinates(lines)
    offsets = np.concatenate([[0], np.cumsum(shapely.get_num_coordinates(lines))]).astype(np.int64)
    _, point_ids, point_counts = np.unique(points.view(complex).ravel(), return_inverse=True, return_counts=True)
    endpoints = np.concatenate([offsets[:-1], offsets[1:] - 1])
    dead_ends = points[endpoints[point_counts[point_ids[endpoints]] == 1]]
    if layer.footprint is not None and not layer.footprint.is_empty:
        border = _project_geometries(np.array([layer.footprint.boundary]), layer.crs, grid)[0]
        shapely.prepare(border)
        dead_ends = dead_ends[~shapely.dwithin(border, shapely.points(dead_ends), _BORDER_TOLERANCE_M)]

    # One edge per segment, so that lines are also connected at interior vertices, as OSM ways are.
    starts = np.delete(np.arange(len(points)), offsets[1:] - 1)
    segment_points = points[np.column_stack([starts, starts + 1]).ravel()]
    segments = RoadNetwork(
        segment_points, 2 * np.arange(len(starts) + 1), point_ids[starts], point_ids[starts + 1], None
    )
    components = segments.components[offsets[:-1] - np.arange(len(lines))]

    bridged_m = layer.attributes.get("bridged_m", np.zeros(len(lines)))
    closed_lines = lines[bridged_m > 0] if bridged_m.dtype.kind in "fi" else lines[:0]
    closed_gaps = shapely.get_coordinates(shapely.line_interpolate_point(closed_lines, 0.5, normalized=True))
    return _encode_features(lines, layer.attributes, build_styles(layer.attributes, components)) | {
        "dead_ends": dead_ends.astype(np.float32).ravel(),
        "closed_gaps": closed_gaps.astype(np.float32).ravel(),
    }


def encode_scores(layer: VectorLayer, grid: Grid) -> dict[str, Any]:
    """Return the outlines of the scoring cells in `layer`, classified by their `apls` attribute."""
    outlines = shapely.get_exterior_ring(_project_geometries(layer.geometries, layer.crs, grid))
    style = classify_by_breaks(layer.attributes["apls"], (0.2, 0.4, 0.6, 0.8))
    return _encode_features(outlines, layer.attributes, {"APLS": style})


def encode_imagery(scene: Scene) -> str:
    """Return `scene` on its display grid as a JPEG data URL, at its own resolution up to `MAX_IMAGE_PIXELS`."""
    grid, native_grid = scene.display_grid, scene.native_grid
    scale = (min(native_grid.width * native_grid.height, MAX_IMAGE_PIXELS) / (grid.width * grid.height)) ** 0.5
    rgb, valid_mask = scene.render_image(max(1, round(grid.width * scale)), max(1, round(grid.height * scale)))
    rgb[~valid_mask] = _BACKGROUND_COLOR
    for quality in _JPEG_QUALITIES:
        Image.fromarray(rgb).save(buffer := io.BytesIO(), "JPEG", quality=quality)
        if buffer.tell() <= _MAX_JPEG_BYTES:
            break
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
