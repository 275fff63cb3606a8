"""Draw a road network, on Matplotlib axes or as an SVG image."""

from html import escape
from typing import Any

import numpy as np
import shapely

from roadseg.errors import UsageError
from roadseg.graph.base_network import BaseNetwork

_IMAGE_SIZE_PX = 480
_MARGIN_PX = 4
_CAPTION_HEIGHT_PX = 20
_UNITS_PER_PX = 2  # the resolution of the SVG image's integer coordinates
_MAX_SEGMENT_COUNT = 100_000  # above it the resolution is reduced, which bounds the size of a notebook
_LINE_COLOR = "#1f77b4"


def plot_network(network: BaseNetwork, column: str | None, ax: Any, **options: Any) -> Any:
    """Plot the edges with GeoPandas, and return the Matplotlib axes."""
    table = network.to_geodataframe()
    if column is not None and column not in table:
        raise UsageError(f"column must be one of {', '.join(table.columns.drop('geometry'))}, got {column!r}")
    return table.plot(column=column, ax=ax, **{"legend": column is not None, "linewidth": 1, **options})


def render_svg(network: BaseNetwork) -> str:
    """Return a north-up SVG image of `network`, captioned with its `repr`."""
    points = network.coordinates * (1, -1)
    if network.crs is not None and network.crs.is_geographic and len(points):
        points[:, 0] *= np.cos(np.radians(points[:, 1].mean()))
    if len(points):
        points -= points.min(axis=0)
        points *= (_IMAGE_SIZE_PX - 2 * _MARGIN_PX) / max(points.max(), 1e-12)
    height_px = round(points[:, 1].max(initial=0)) + 2 * _MARGIN_PX + _CAPTION_HEIGHT_PX

    units_per_px: float = _UNITS_PER_PX
    while len(segments := _quantize_segments(network, points * units_per_px)) > _MAX_SEGMENT_COUNT:
        units_per_px /= 2
    path = "M%d %dL%d %d" * len(segments) % tuple(segments.ravel().tolist())
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_IMAGE_SIZE_PX}" height="{height_px}">'
        '<rect width="100%" height="100%" fill="white"/>'
        f'<path d="{path}" transform="translate({_MARGIN_PX} {_MARGIN_PX}) scale({1 / units_per_px})" fill="none" '
        f'stroke="{_LINE_COLOR}" stroke-linecap="round" vector-effect="non-scaling-stroke"/>'
        f'<text x="{_MARGIN_PX}" y="{height_px - 6}" font-family="sans-serif" font-size="12">'
        f"{escape(repr(network).strip('<>'))}</text></svg>"
    )


def _quantize_segments(network: BaseNetwork, points: np.ndarray) -> np.ndarray:
    """Return the distinct segments, (n, 4), of the simplified edges after rounding `points` to integers."""
    if not len(network):
        return np.empty((0, 4), np.int64)
    lines = shapely.linestrings(points, indices=network.get_point_edge_indices())
    points, edges = shapely.get_coordinates(shapely.simplify(lines, 0.5, preserve_topology=False), return_index=True)
    segments = np.hstack([points[:-1], points[1:]])[np.diff(edges) == 0].round().astype(np.int64)
    return np.unique(segments[(segments[:, :2] != segments[:, 2:]).any(axis=1)], axis=0)
