"""Skeletonize a raster block by block, and merge the results.

Each block is read with a halo so wide that its own pixels equal those computed from the whole raster. Merging then
only has to restore row-major order. "Flat indices" are indices into the flattened window of a block and its halo.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from rasterio.windows import Window

from roadseg.graph.skeleton import hole_filling, thinning
from roadseg.graph.skeleton.widths import measure_radii, measure_widths
from roadseg.raster.road_raster import RoadRaster
from roadseg.raster.windows import get_full_window, pad_window

BLOCK_PX = 2048
_EIGHT_DIRECTIONS = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(8) * np.pi / 4])


class SparsePixels(NamedTuple):
    """Raster pixels in row-major order, with named arrays of per-pixel values."""

    rows: ndarray  # (pixels,) int32
    columns: ndarray  # (pixels,) int32
    values: dict[str, ndarray]  # (pixels,) each


class MeasuredSkeleton(NamedTuple):
    """The input to clean-up, for one block or a whole raster."""

    skeleton: SparsePixels  # `values` holds fields of `skeleton_graph.PointPool`
    border_pixels: SparsePixels  # road pixels adjacent to the border: the raster's edge, or nodata
    mask_runs: SparsePixels  # the run-length encoded mask: each run's first pixel, and its `length`


def skeletonize_block(roads: RoadRaster, threshold: float, block: Window) -> SparsePixels:
    """Return the skeleton of `block` without hole filling. Edge padding makes roads reach the raster's edge."""
    pass_count = thinning.get_pass_count(min(roads.grid.pixel_size_m))
    window = pad_window(block, thinning.get_halo_px(pass_count) + 1)
    clipped = window.intersection(get_full_window(roads.grid))
    top, left = clipped.row_off - window.row_off, clipped.col_off - window.col_off
    padding = (top, window.height - clipped.height - top), (left, window.width - clipped.width - left)
    mask = _apply_threshold(np.pad(roads.read(clipped).centre, padding, mode="edge"), threshold)
    _, skeleton = _crop_to_block(thinning.thin_mask(mask, np.flatnonzero(mask), pass_count), window, block)
    return skeleton


def measure_block(roads: RoadRaster, threshold: float, block: Window) -> MeasuredSkeleton:
    """Fill small holes in `block`, skeletonize it, and measure the mask at each skeleton pixel."""
    pixel_size_m = roads.grid.pixel_size_m
    pass_count = thinning.get_pass_count(min(pixel_size_m))
    max_hole_size_px = hole_filling.get_max_hole_size_px(min(pixel_size_m))
    window = pad_window(block, thinning.get_halo_px(pass_count) + hole_filling.get_halo_px(max_hole_size_px) + 1)
    centre, surface, valid_mask = roads.read(window)
    mask, road_indices = _build_filled_mask(centre, valid_mask, threshold, max_hole_size_px)
    skeleton_indices, skeleton = _crop_to_block(thinning.thin_mask(mask, road_indices, pass_count), window, block)

    surface_mask = (
        mask if surface is centre else _build_filled_mask(surface, valid_mask, threshold, max_hole_size_px)[0]
    )
    radius_m, width_m = (np.empty(len(skeleton_indices), np.float32) for _ in range(2))
    measure_radii(_flatten_mask(mask), window.width, skeleton_indices, *pixel_size_m, pass_count, radius_m)
    measure_widths(_flatten_mask(surface_mask), window.width, skeleton_indices, *pixel_size_m, 2 * pass_count, width_m)
    border_indices, is_near_border = road_indices[:0], np.zeros(len(skeleton_indices), bool)
    if len(road_indices) and not valid_mask.all():
        nodata = ~(valid_mask | mask).ravel()
        border_indices = _select_adjacent_pixels(nodata, window.width, road_indices)
        semi_axes_px = 1.5 * radius_m[:, None] / pixel_size_m + 2
        is_near_border = _is_set_on_ellipse(nodata, window.width, skeleton_indices, semi_axes_px)
    skeleton.values.update(
        radius_m=radius_m,
        width_m=width_m.astype(np.float16),
        probability=centre[np.divmod(skeleton_indices, window.width)],
        is_near_border=is_near_border,
    )
    _, border_pixels = _crop_to_block(border_indices, window, block)
    return MeasuredSkeleton(skeleton, border_pixels, _encode_runs(road_indices, window, block))


def merge_blocks(blocks: Iterable[Window], block_pixels: Iterable[SparsePixels]) -> SparsePixels:
    """Merge the pixels of `blocks` into the raster's row-major order, which is independent of the block size."""
    block_rows = []
    for _, pairs in groupby(zip(blocks, block_pixels, strict=True), key=lambda pair: pair[0].row_off):
        rows, columns, values = _concatenate_pixels([pixels for _, pixels in pairs])
        order = np.argsort(rows, kind="stable")
        sorted_values = {name: array[order] for name, array in values.items()}
        block_rows.append(SparsePixels(rows[order], columns[order], sorted_values))
    return _concatenate_pixels(block_rows)


def _concatenate_pixels(parts: list[SparsePixels]) -> SparsePixels:
    return SparsePixels(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.columns for part in parts]),
        {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values},
    )


def _flatten_mask(mask: ndarray) -> ndarray:
    return mask.view(np.uint8).reshape(-1)


def _apply_threshold(probabilities: ndarray, threshold: float) -> ndarray:
    """Return the road mask. Its outermost rows and columns are cleared, so every road pixel has eight neighbors."""
    mask = np.greater_equal(probabilities, max(1, int(np.ceil(threshold * 255))), order="C")
    mask[[0, -1]] = mask[:, [0, -1]] = False
    return mask


def _build_filled_mask(
    probabilities: ndarray, valid_mask: ndarray, threshold: float, max_hole_size_px: int
) -> tuple[ndarray, ndarray]:
    """Return the road mask with small holes filled, and the sorted flat indices of its road pixels."""
    mask = _apply_threshold(probabilities, threshold)
    road_indices = np.flatnonzero(mask)
    if not len(road_indices):
        return mask, road_indices
    flat_valid = _flatten_mask(np.ascontiguousarray(valid_mask))
    for _ in range(hole_filling.ITERATION_COUNT):
        hole_indices = hole_filling.find_small_holes(
            _flatten_mask(mask), flat_valid, mask.shape[1], road_indices, max_hole_size_px
        )
        if not len(hole_indices):
            break
        mask.flat[hole_indices] = True
        # A stable sort merges the sorted runs in linear time.
        road_indices = np.sort(np.concatenate([road_indices, hole_indices]), kind="stable")
    return mask, road_indices


def _encode_runs(road_indices: ndarray, window: Window, block: Window) -> SparsePixels:
    """Run-length encode the flat `road_indices` of `window` along rows, clipped to `block`."""
    run_offsets = np.flatnonzero(np.diff(road_indices, prepend=-2) != 1)
    run_starts, run_lengths = road_indices[run_offsets], np.diff(run_offsets, append=len(road_indices))
    left, columns = block.col_off - window.col_off, run_starts % window.width
    start_columns, stop_columns = np.clip([columns, columns + run_lengths], left, left + block.width)
    is_nonempty = stop_columns > start_columns
    run_starts = (run_starts + start_columns - columns)[is_nonempty]
    run_lengths = (stop_columns - start_columns)[is_nonempty]
    starts_in_block, runs = _crop_to_block(run_starts, window, block)
    return runs._replace(values={"length": run_lengths[np.searchsorted(run_starts, starts_in_block)].astype(np.int32)})


def _crop_to_block(flat_indices: ndarray, window: Window, block: Window) -> tuple[ndarray, SparsePixels]:
    """Return the `flat_indices` of `window` that lie in `block`, and the same pixels in raster coordinates."""
    rows, columns = np.divmod(flat_indices, window.width)
    rows, columns = rows + window.row_off, columns + window.col_off
    (top, bottom), (left, right) = block.toranges()
    in_block = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
    return flat_indices[in_block], SparsePixels(rows[in_block].astype(np.int32), columns[in_block].astype(np.int32), {})


def _select_adjacent_pixels(image: ndarray, width: int, indices: ndarray) -> ndarray:
    """Return the flat `indices` that have a 4-connected neighbor set in the flat `image`."""
    return indices[image[indices - 1] | image[indices + 1] | image[indices - width] | image[indices + width]]


def _is_set_on_ellipse(image: ndarray, width: int, indices: ndarray, semi_axes_px: ndarray) -> ndarray:
    """Test the flat `image` at eight points of an ellipse around each of `indices`. `semi_axes_px` is (n, 2)."""
    dx, dy = (np.rint(np.outer(_EIGHT_DIRECTIONS[:, axis], semi_axes_px[:, axis])) for axis in (0, 1))
    return image.take(indices + (dx + dy * width).astype(np.int64)).any(axis=0)
