"""Masks rasterized from lines, an in-memory `RoadRaster`, and network measurements for the graph tests."""

from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from roadseg.geo.grid import Grid
from roadseg.graph.extract import extract_network
from roadseg.raster.road_raster import RoadPixels


def draw_mask(lines, width_px, shape, cap_style="round"):
    """Return a bool mask of `lines`, which are shapely geometries or lists of (column, row)."""
    lines = [line if isinstance(line, shapely.Geometry) else shapely.LineString(line) for line in lines]
    polygons = shapely.buffer(lines, width_px / 2, cap_style=cap_style)
    return rasterize(polygons, shape, transform=Affine.identity(), dtype="uint8").astype(bool)


def draw_mask_in_metres(lines_m, width_m, shape_m, pixel_size_m):
    """Call `draw_mask` with arguments in metres. All lines must have the same number of points."""
    shape = np.int64(np.array(shape_m) / pixel_size_m).tolist()
    return draw_mask(np.array(lines_m) / pixel_size_m, width_m / pixel_size_m, shape)


@dataclass
class ArrayRoadRaster:
    """A `RoadRaster` backed by a bool mask, or by probabilities from 0 to 1."""

    centre: np.ndarray
    pixel_size_m: float = 1.0
    surface: np.ndarray | None = None
    valid_mask: np.ndarray | None = None
    grid: Grid | None = None

    def __post_init__(self):
        self.grid = self.grid or Grid.create_local(*self.centre.shape[::-1], self.pixel_size_m)
        self.has_probabilities = self.centre.dtype != bool

    def read(self, window):
        valid_mask = _read_padded(
            np.broadcast_to(True, self.centre.shape) if self.valid_mask is None else self.valid_mask, window
        )
        centre, surface = (
            None if band is None else (_read_padded(band, window) * valid_mask * np.uint8(255)).round().astype(np.uint8)
            for band in (self.centre, self.surface)
        )
        return RoadPixels(centre, centre if surface is None else surface, valid_mask)

    def get_footprint(self):
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (self.grid.width, self.grid.height)
        return shapely.Polygon(self.grid.to_world(corners))


def _read_padded(band, window):
    """Return `window` of `band`, with zeros outside the array."""
    (top, bottom), (left, right) = window.toranges()
    pixels = band[max(top, 0) : bottom, max(left, 0) : right]
    pad_top, pad_left = max(-top, 0), max(-left, 0)
    pad_bottom, pad_right = window.height - pad_top - pixels.shape[0], window.width - pad_left - pixels.shape[1]
    return np.pad(pixels, [(pad_top, pad_bottom), (pad_left, pad_right)])


def extract_from_array(mask, pixel_size_m=1.0, *, surface=None, valid_mask=None, grid=None, **options):
    return extract_network(ArrayRoadRaster(mask, pixel_size_m, surface, valid_mask, grid), **options)


def get_total_length(network):
    return shapely.length(network.lines()).sum()


def get_degrees(network):
    """Return the nodes' degrees as a sorted list."""
    return sorted(np.bincount(np.concatenate([network.u, network.v])).tolist())


def get_node_positions(network, degree):
    """Return x and -y of the nodes of `degree`, (nodes, 2). On a local grid of 1 m/px, they are column and row."""
    nodes = np.concatenate([network.u, network.v])
    positions = network.coordinates[np.concatenate([network.offsets[:-1], network.offsets[1:] - 1])]
    return np.unique(positions[np.bincount(nodes)[nodes] == degree], axis=0) * (1, -1)
