"""Resampling from a source grid to a target grid.

A target pixel is the mean of the valid source pixels under a box filter. The box has the size of a target pixel or of
a source pixel, whichever is larger, which gives area averaging when downsampling and bilinear interpolation when
upsampling. Weights are computed from a pixel's position in the full grid. Its value is therefore independent of the
window that is read, which is not true of GDAL's resampling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine
from numpy import ndarray
from rasterio.windows import Window, subdivide

from roadseg.common.jit import compile_kernel
from roadseg.geo.grid import Grid, apply_affine, project_points_to_pixels
from roadseg.raster.road_raster import RoadRaster
from roadseg.raster.windows import (
    MaskedPixels,
    WindowReader,
    create_invalid_pixels,
    get_bounding_window,
    paste_pixels,
    shift_window,
)

# Converts pixel coordinates of one grid, shape (n, 2), to pixel coordinates of another.
PixelMapping = Affine | Callable[[ndarray], ndarray]

_MESH_SPACING_PX = 32  # a warp evaluates its mapping on a mesh of this spacing, and interpolates between the nodes
_MAX_SCALE_CHUNK_PX = 2048  # maximum side of the source window in memory
_MAX_WARP_CHUNK_PX = 768  # smaller, because a warp reads across rows and its source must fit the CPU cache
_MIN_VALID_FRACTION = 0.501  # a target pixel is valid if more than this fraction of its box is, or if its centre is


@dataclass(frozen=True)
class _ReprojectionMapping:
    """A picklable PixelMapping between grids in different CRSs."""

    from_grid: Grid
    to_grid: Grid

    def __call__(self, pixel_points: ndarray) -> ndarray:
        return project_points_to_pixels(self.from_grid.to_world(pixel_points), self.from_grid.crs, self.to_grid)


def get_pixel_mapping(from_grid: Grid, to_grid: Grid) -> PixelMapping:
    """Return the mapping from pixel coordinates of `from_grid` to those of `to_grid`: affine if they share a CRS."""
    mapping = _ReprojectionMapping(from_grid, to_grid)
    if from_grid.crs != to_grid.crs:
        return mapping
    # Rounding removes floating-point error, so that equal grids give equal pixels however their origins were computed.
    a, b, _, d, e, _ = (round(value, 12) for value in (~to_grid.transform @ from_grid.transform)[:6])
    column_offset, row_offset = mapping(np.zeros((1, 2)))[0].round(5).tolist()
    return Affine(a, b, column_offset, d, e, row_offset)


def map_points(mapping: PixelMapping, points: ndarray) -> ndarray:
    """Apply `mapping` to pixel coordinates, shape (n, 2)."""
    return apply_affine(mapping, points) if isinstance(mapping, Affine) else mapping(points)


def compute_scale_factors(mapping: PixelMapping, target_point: tuple[float, float]) -> tuple[float, float]:
    """Return the extent of the target pixel at `target_point`, in source columns and in source rows."""
    origin, *neighbors = map_points(mapping, np.array([[0.0, 0], [1, 0], [0, 1]]) + target_point)
    x_factor, y_factor = np.hypot(*(neighbors - origin))
    return round(float(x_factor), 6), round(float(y_factor), 6)


def resample_roads(roads: RoadRaster, grid: Grid, bands: tuple[str, ...]) -> WindowReader:
    """Return a reader of `roads` resampled to `grid`. `bands` names the RoadPixels fields to read, in order."""

    def read_bands(window: Window) -> MaskedPixels:
        road_pixels = roads.read(window)
        return np.stack([getattr(road_pixels, band) for band in bands]), road_pixels.valid_mask

    return ResampledReader.from_grids(read_bands, roads.grid, grid)


@dataclass(frozen=True)
class ResampledReader:
    """A WindowReader of the target grid. It returns float32 pixels, or the source's data type if `is_copy`.

    Attributes:
        read_source: Reads windows of the source grid, including windows that extend beyond it.
        mapping: Converts target pixel coordinates to source pixel coordinates.
        reference_point: The target pixel coordinates at which the size of the box filter is measured.
        use_nearest: Use nearest-neighbour resampling instead of the box filter.
    """

    read_source: WindowReader
    mapping: PixelMapping
    reference_point: tuple[float, float]
    use_nearest: bool = False

    @classmethod
    def from_grids(cls, read_source: WindowReader, source_grid: Grid, target_grid: Grid) -> ResampledReader:
        return cls(read_source, get_pixel_mapping(target_grid, source_grid), target_grid.centre_px)

    @property
    def is_copy(self) -> bool:
        """Whether the mapping is a translation by whole pixels."""
        mapping = self.mapping
        return isinstance(mapping, Affine) and mapping == Affine.translation(round(mapping.c), round(mapping.f))

    @property
    def is_separable(self) -> bool:
        """Whether the mapping is axis-aligned, so that rows and columns can be filtered independently."""
        return isinstance(self.mapping, Affine) and self.mapping.b == self.mapping.d == 0

    def __call__(self, window: Window) -> MaskedPixels:
        if isinstance(self.mapping, Affine) and self.is_copy:
            return self.read_source(shift_window(window, round(self.mapping.c), round(self.mapping.f)))
        if self.is_separable:
            resample_chunk, source_chunk_px = self._scale_window, _MAX_SCALE_CHUNK_PX
        else:
            resample_chunk, source_chunk_px = self._warp_window, _MAX_WARP_CHUNK_PX
        chunk_px = max(1, int(source_chunk_px / max(1, *self._scale_factors)))
        if max(window.width, window.height) <= chunk_px:
            return resample_chunk(window)
        result = None
        for chunk_window in subdivide(window, chunk_px, chunk_px):
            chunk = resample_chunk(chunk_window)
            result = result or create_invalid_pixels(window, len(chunk[0]), np.float32)
            paste_pixels(result, window, chunk, chunk_window)
        assert result is not None
        return result

    @cached_property
    def _scale_factors(self) -> tuple[float, float]:
        return compute_scale_factors(self.mapping, self.reference_point)

    @property
    def _box_size_px(self) -> tuple[float, float]:
        """The width and height of the box filter in source pixels. Zero selects the nearest neighbour."""
        x_factor, y_factor = self._scale_factors
        return (0.0, 0.0) if self.use_nearest else (max(x_factor, 1.0), max(y_factor, 1.0))

    def _read_kernel_input(self, source_window: Window) -> MaskedPixels:
        """Read contiguous uint8 or float32 pixels, so that Numba compiles only two versions of each kernel."""
        pixels, valid_mask = self.read_source(source_window)
        return np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32), valid_mask

    def _scale_window(self, window: Window) -> MaskedPixels:
        """Resample `window` with a separable filter."""
        assert isinstance(self.mapping, Affine)
        source_x = (np.arange(window.width) + window.col_off + 0.5) * self.mapping.a + self.mapping.c
        source_y = (np.arange(window.height) + window.row_off + 0.5) * self.mapping.e + self.mapping.f
        box_width_px, box_height_px = self._box_size_px
        first_columns, column_weights = _compute_filter_taps(source_x, box_width_px)
        first_rows, row_weights = _compute_filter_taps(source_y, box_height_px)
        left, top = int(first_columns.min()), int(first_rows.min())
        right, bottom = int(first_columns.max()) + column_weights.shape[1], int(first_rows.max()) + row_weights.shape[1]
        pixels, source_valid = self._read_kernel_input(Window(left, top, right - left, bottom - top))
        if not source_valid.any():
            return create_invalid_pixels(window, len(pixels), np.float32)

        taps = (first_rows - top, row_weights, first_columns - left, column_weights)
        valid_fractions = _apply_separable_filter(np.ascontiguousarray(source_valid[None]).view(np.uint8), *taps)[0]
        target_valid = valid_fractions > _MIN_VALID_FRACTION
        if not target_valid.all():
            centre_rows, centre_columns = np.floor(source_y).astype(int) - top, np.floor(source_x).astype(int) - left
            target_valid |= source_valid[centre_rows].take(centre_columns, axis=1)
            valid_fractions[~target_valid] = np.inf  # so that the division sets invalid pixels to 0
        sums = _apply_separable_filter(pixels, *taps)
        return np.divide(sums, valid_fractions, out=sums), target_valid

    def _warp_window(self, window: Window) -> MaskedPixels:
        """Resample `window` through a rotation or a reprojection."""
        spacing = _MESH_SPACING_PX
        columns = np.arange(window.col_off // spacing, (window.col_off + window.width - 1) // spacing + 2) * spacing
        rows = np.arange(window.row_off // spacing, (window.row_off + window.height - 1) // spacing + 2) * spacing
        nodes = map_points(self.mapping, np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2) + 0.5)
        source_window = get_bounding_window(nodes, max(self._box_size_px) / 2 + 1)
        pixels, source_valid = self._read_kernel_input(source_window)
        result = create_invalid_pixels(window, len(pixels), np.float32)
        if source_valid.any():
            _apply_warp_filter(
                pixels,
                np.ascontiguousarray(source_valid),
                (source_window.col_off, source_window.row_off),
                np.ascontiguousarray(nodes).reshape(len(rows), len(columns), 2),
                (window.col_off % spacing, window.row_off % spacing),
                self._box_size_px,
                *result,
            )
        return result


def _compute_filter_taps(centres: ndarray, box_size_px: float) -> tuple[ndarray, ndarray]:
    """Return the taps of a 1D box filter at the source coordinates `centres`, shape (n,).

    Returns:
        The index of the first source pixel under each box, shape (n,), and the weights of the pixels from that index
        on, shape (n, taps).
    """
    if not box_size_px:
        return np.floor(centres).astype(np.int64), np.ones((len(centres), 1), np.float32)
    box_starts = centres - box_size_px / 2
    first_indices = np.floor(box_starts)
    pixel_edges = first_indices[:, None] + np.arange(np.ceil(box_size_px) + 2)
    weights = np.diff(np.clip(pixel_edges - box_starts[:, None], 0, box_size_px)) / box_size_px
    if not weights[:, -1].any():
        weights = weights[:, :-1]
    return first_indices.astype(np.int64), np.ascontiguousarray(weights, np.float32)


@compile_kernel
def _apply_separable_filter(
    pixels: ndarray, first_rows: ndarray, row_weights: ndarray, first_columns: ndarray, column_weights: ndarray
) -> ndarray:
    """Return the weighted sums of `pixels` under the taps from `_compute_filter_taps`, shape (bands, rows, columns)."""
    band_count, _, source_width = pixels.shape
    sums = np.empty((band_count, len(first_rows), len(first_columns)), np.float32)
    row_buffer = np.empty(source_width, np.float32)
    for band in range(band_count):
        for row in range(len(first_rows)):
            for x in range(source_width):
                row_buffer[x] = 0
            for tap in range(row_weights.shape[1]):
                weight, source_row = row_weights[row, tap], pixels[band, first_rows[row] + tap]
                for x in range(source_width):
                    row_buffer[x] += weight * np.float32(source_row[x])
            for column in range(len(first_columns)):
                total = np.float32(0)
                for tap in range(column_weights.shape[1]):
                    # An unsigned index avoids Numba's check for negative indices.
                    total += column_weights[column, tap] * row_buffer[np.uint64(first_columns[column] + tap)]
                sums[band, row, column] = total
    return sums


@compile_kernel
def _apply_warp_filter(
    pixels: ndarray,
    source_valid: ndarray,
    source_offset: tuple[int, int],
    mesh: ndarray,
    mesh_offset: tuple[int, int],
    box_size_px: tuple[float, float],
    means: ndarray,
    target_valid: ndarray,
) -> None:
    """Write the box-filtered value of each target pixel to `means`, and its validity to `target_valid`.

    Args:
        pixels: Source pixels, shape (bands, source rows, source columns).
        source_valid: Their valid mask.
        source_offset: The column and row of the first of `pixels` in the source grid.
        mesh: The source coordinates of every _MESH_SPACING_PX-th target pixel, shape (mesh rows, mesh columns, 2).
        mesh_offset: The column and row of the first target pixel, relative to the first node of `mesh`.
        box_size_px: The width and height of the filter, or zeros for nearest-neighbour resampling.
        means: Zero-initialised output, shape (bands, rows, columns).
        target_valid: Zero-initialised output, shape (rows, columns).
    """
    half_width, half_height = max(box_size_px[0] / 2, 1e-6), max(box_size_px[1] / 2, 1e-6)
    row_nodes = np.empty((mesh.shape[1], 2))
    # Accumulating three bands in scalars is twice as fast as a loop over bands. The last band repeats to make three.
    for band_0 in range(0, len(pixels), 3):
        band_1, band_2 = min(band_0 + 1, len(pixels) - 1), min(band_0 + 2, len(pixels) - 1)
        for row in range(target_valid.shape[0]):
            mesh_row, row_remainder = divmod(row + mesh_offset[1], _MESH_SPACING_PX)
            for node in range(len(row_nodes)):
                for axis in range(2):
                    above, below = mesh[mesh_row, node, axis], mesh[mesh_row + 1, node, axis]
                    row_nodes[node, axis] = above + (below - above) * (row_remainder / _MESH_SPACING_PX)
            for column in range(target_valid.shape[1]):
                node, column_remainder = divmod(column + mesh_offset[0], _MESH_SPACING_PX)
                fraction = column_remainder / _MESH_SPACING_PX
                x = row_nodes[node, 0] + (row_nodes[node + 1, 0] - row_nodes[node, 0]) * fraction - source_offset[0]
                y = row_nodes[node, 1] + (row_nodes[node + 1, 1] - row_nodes[node, 1]) * fraction - source_offset[1]
                if not box_size_px[0]:  # nearest neighbour
                    x, y = int(x) + 0.5, int(y) + 0.5
                left, right, top, bottom = x - half_width, x + half_width, y - half_height, y + half_height
                valid_area = sum_0 = sum_1 = sum_2 = 0.0
                for source_row in range(int(top), int(bottom) + 1):
                    overlap_height = min(source_row + 1.0, bottom) - max(float(source_row), top)
                    for source_column in range(int(left), int(right) + 1):
                        overlap_width = min(source_column + 1.0, right) - max(float(source_column), left)
                        row_index, column_index = np.uint64(source_row), np.uint64(source_column)
                        weight = overlap_height * overlap_width * source_valid[row_index, column_index]
                        valid_area += weight
                        sum_0 += weight * pixels[band_0, row_index, column_index]
                        sum_1 += weight * pixels[band_1, row_index, column_index]
                        sum_2 += weight * pixels[band_2, row_index, column_index]
                if valid_area > _MIN_VALID_FRACTION * 4 * half_width * half_height or source_valid[int(y), int(x)]:
                    target_valid[row, column] = True
                    inverse_area = 1 / valid_area
                    means[band_0, row, column] = sum_0 * inverse_area
                    means[band_1, row, column] = sum_1 * inverse_area
                    means[band_2, row, column] = sum_2 * inverse_area
