"""Subsampling a mosaic, and polygonizing its valid area (its footprint)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely
from affine import Affine
from numpy import ndarray
from rasterio import features
from rasterio.windows import Window
from shapely import Geometry

from roadseg.geo.grid import Grid, apply_affine, project_geometries_to_pixels
from roadseg.geo.reprojection import densify_polygon, repair_polygons
from roadseg.raster.io.mosaic import Mosaic
from roadseg.raster.windows import MaskedPixels, create_invalid_pixels

_SAMPLES_PER_SIDE = 2048  # of a square raster; other shapes get the same total
_CHUNK_WIDTH_PX = 8192
_CHUNK_HEIGHT_PX = 512
_MIN_REGION_AREA_PX = 64
_MAX_SIMPLIFY_TOLERANCE_PX = 64
_MAX_VERTEX_COUNT = 20_000


@dataclass(frozen=True)
class SamplingGrid:
    """Evenly spaced column and row indices of `grid`, including the first and the last."""

    grid: Grid
    columns: ndarray
    rows: ndarray

    @classmethod
    def from_grid(cls, grid: Grid) -> SamplingGrid:
        """Return a sampling grid of at most about _SAMPLES_PER_SIDE ** 2 points."""
        step_px = max(1.0, (grid.width * grid.height) ** 0.5 / _SAMPLES_PER_SIDE)

        def select_indices(length: int) -> ndarray:
            count = min(length, max(2, int(length / step_px)))
            return np.linspace(0, length - 1, count).round().astype(np.int64)

        return cls(grid, select_indices(grid.width), select_indices(grid.height))

    @property
    def step_px(self) -> float:
        """The larger of the column spacing and the row spacing."""
        return max(self.grid.width / len(self.columns), self.grid.height / len(self.rows))

    def polygonize_samples(self, valid_mask: ndarray, target_grid: Grid) -> Geometry:
        """Return the area whose nearest sample is valid, in pixel coordinates of `target_grid`.

        `valid_mask` has shape (len(rows), len(columns)).
        """
        column_edges = np.r_[0, compute_midpoints(self.columns), self.grid.width]
        row_edges = np.r_[0, compute_midpoints(self.rows), self.grid.height]

        def convert_to_world(sample_points: ndarray) -> ndarray:
            x = np.interp(sample_points[:, 0], np.arange(len(column_edges)), column_edges)
            y = np.interp(sample_points[:, 1], np.arange(len(row_edges)), row_edges)
            return self.grid.to_world(np.column_stack([x, y]))

        # With sparse samples, a region of a few samples is a large area on the ground.
        polygon = polygonize_mask(valid_mask, Affine.identity(), keep_small_regions=self.step_px > 4)
        return project_geometries_to_pixels(shapely.transform(polygon, convert_to_world), target_grid.crs, target_grid)


def compute_midpoints(indices: ndarray) -> ndarray:
    """Return the pixel coordinates halfway between the centres of consecutive pixels of the sorted `indices`."""
    return (indices[1:] + indices[:-1] + 1) / 2


def sample_mosaic(mosaic: Mosaic) -> tuple[SamplingGrid, MaskedPixels]:
    """Read about four million evenly spaced pixels of `mosaic`. Without overviews, this decodes every file."""
    overview = select_sampling_overview(mosaic)
    sampling_grid = SamplingGrid.from_grid(overview.grid)
    return sampling_grid, read_samples(overview, sampling_grid.columns, sampling_grid.rows)


def select_sampling_overview(mosaic: Mosaic) -> Mosaic:
    """Return the coarsest overview of `mosaic` that is at least as fine as its sampling grid."""
    return mosaic.select_overview(SamplingGrid.from_grid(mosaic.grid).step_px)


def read_samples(mosaic: Mosaic, columns: ndarray, rows: ndarray) -> MaskedPixels:
    """Read the pixels at the intersections of the sorted indices `columns` and `rows`, one chunk at a time."""
    samples = create_invalid_pixels(Window(0, 0, len(columns), len(rows)), *mosaic.pixel_format)
    for row_slice in _group_by_chunk(rows, _CHUNK_HEIGHT_PX):
        for column_slice in _group_by_chunk(columns, _CHUNK_WIDTH_PX):
            x, y = columns[column_slice], rows[row_slice]
            window = Window(int(x[0]), int(y[0]), int(x[-1] - x[0]) + 1, int(y[-1] - y[0]) + 1)
            if mosaic.find_members(window):
                for target, chunk in zip(samples, mosaic.read(window), strict=True):
                    target[..., row_slice, column_slice] = chunk.take(y - y[0], axis=-2).take(x - x[0], axis=-1)
    return samples


def polygonize_mask(valid_mask: ndarray, transform: Affine, *, keep_small_regions: bool = False) -> Geometry:
    """Return the True pixels of `valid_mask` as simplified polygons, with `transform` applied.

    Unless the mask itself is small, holes under _MIN_REGION_AREA_PX are filled, and regions under that area are
    dropped if `keep_small_regions` is False.
    """
    if valid_mask.all():
        polygon = shapely.box(0, 0, valid_mask.shape[1], valid_mask.shape[0])
    else:
        mask = valid_mask.astype(np.uint8)
        if mask.size > 100 * _MIN_REGION_AREA_PX:
            mask = features.sieve(mask, _MIN_REGION_AREA_PX) | (mask if keep_small_regions else 0)
        # rasterio warns about an identity transform, so y is negated here and restored below.
        shapes = features.shapes(mask, mask=mask > 0, transform=Affine.scale(1, -1))
        polygon = shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in shapes])
        polygon = _simplify_polygon(shapely.transform(polygon, lambda points: points * (1, -1)))
    return shapely.transform(polygon, lambda points: apply_affine(transform, points))


def convert_polygon_to_world(polygon: Geometry, grid: Grid) -> Geometry:
    """Convert `polygon` from pixel coordinates of `grid` to its CRS, densified for later reprojection."""
    if grid.crs is not None:
        polygon = densify_polygon(polygon, max(grid.pixel_size_m))
    return repair_polygons(shapely.transform(polygon, grid.to_world))


def _group_by_chunk(indices: ndarray, chunk_length: int) -> list[slice]:
    """Return slices of the sorted `indices`, one for each value of index // chunk_length."""
    starts = np.flatnonzero(np.diff(indices // chunk_length, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, len(indices)])]


def _simplify_polygon(polygon: Geometry) -> Geometry:
    """Simplify `polygon` with a tolerance that doubles from 1 px until at most _MAX_VERTEX_COUNT vertices remain."""
    tolerance_px = 1.0
    while tolerance_px <= _MAX_SIMPLIFY_TOLERANCE_PX:
        polygon = polygon.simplify(tolerance_px)
        if shapely.get_num_coordinates(polygon) <= _MAX_VERTEX_COUNT:
            break
        tolerance_px *= 2
    return polygon
