"""Division of a scene into overlapping inference tiles, and blending of their predictions.

Each tile's blend weights fall towards 0 across its overlaps, and the weights at any pixel sum to 1. Blending is
therefore a plain sum: blocks of tiles can be summed independently and added later, and no tile is predicted twice.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil

import numpy as np
from numpy import ndarray

from roadseg.model.architectures import STRIDE_PX, TILE_PX

OVERLAP_PX = 32
# The grey level that replaces nodata and padding in the model's input, in both training and prediction.
NODATA_FILL_VALUE = 114

# Maps uint8 tiles, (height, width, 3), to float32 predictions, (outputs, height, width), in the same order.
TileModel = Callable[[Iterable[ndarray]], Iterator[ndarray]]


def _round_up_to_stride(length_px: float) -> int:
    return ceil(length_px / STRIDE_PX) * STRIDE_PX


def _pad_and_fill_tile(pixels: ndarray, valid_mask: ndarray, shape: tuple[int, int]) -> ndarray:
    """Return `pixels` padded to `shape`, with `NODATA_FILL_VALUE` in padding and invalid pixels."""
    if valid_mask.shape == shape and valid_mask.all():
        return np.ascontiguousarray(pixels)
    height, width = valid_mask.shape
    tile = np.full((*shape, 3), NODATA_FILL_VALUE, np.uint8)
    unpadded = tile[:height, :width]
    unpadded[:] = pixels
    if not valid_mask.all():
        unpadded[~valid_mask] = NODATA_FILL_VALUE
    return tile


@dataclass(frozen=True)
class TileAxis:
    """The tiling of one axis of a scene. The last tile may extend past the scene, and is then padded."""

    tile_px: int
    overlap_px: int
    tile_count: int

    @classmethod
    def from_length(cls, length_px: int, tile_px: int = TILE_PX, overlap_px: int = OVERLAP_PX) -> "TileAxis":
        """Cover `length_px` with the fewest tiles of at most `tile_px`, shrunk equally to minimize padding."""
        tile_count = max(1, ceil((length_px - overlap_px) / (tile_px - overlap_px)))
        total_px = length_px + (tile_count - 1) * overlap_px
        return cls(_round_up_to_stride(total_px / tile_count), overlap_px, tile_count)

    def get_pixel_slice(self, tile_indices: range) -> slice:
        """Return the pixels that the consecutive tiles `tile_indices` cover."""
        stride_px = self.tile_px - self.overlap_px
        return slice(tile_indices.start * stride_px, (tile_indices.stop - 1) * stride_px + self.tile_px)

    def get_blend_weights(self, tile_index: int) -> ndarray:
        """Return a tile's weights, (tile_px,): a squared-sine ramp across each overlap, and 1 elsewhere."""
        weights = np.ones(self.tile_px, np.float32)
        ramp = np.sin((np.arange(self.overlap_px) + 0.5) / max(self.overlap_px, 1) * np.pi / 2) ** 2
        if tile_index > 0:
            weights[: self.overlap_px] = ramp
        if tile_index < self.tile_count - 1:
            weights[self.tile_px - self.overlap_px :] *= ramp[::-1]
        return weights


@dataclass(frozen=True)
class TileBlock:
    """A rectangle of inference tiles: the tile indices `rows` of `row_axis` by `columns` of `column_axis`."""

    row_axis: TileAxis
    column_axis: TileAxis
    rows: range
    columns: range

    @classmethod
    def from_shape(cls, height: int, width: int, tile_px: int = TILE_PX, overlap_px: int = OVERLAP_PX) -> "TileBlock":
        """Return the block of all tiles of a scene of `height` by `width` pixels."""
        row_axis, column_axis = (TileAxis.from_length(length, tile_px, overlap_px) for length in (height, width))
        return cls(row_axis, column_axis, range(row_axis.tile_count), range(column_axis.tile_count))

    @property
    def pixel_slices(self) -> tuple[slice, slice]:
        """The scene's pixel rows and columns that this block covers."""
        return self.row_axis.get_pixel_slice(self.rows), self.column_axis.get_pixel_slice(self.columns)

    def blend_predictions(
        self,
        model: TileModel,
        output_count: int,
        pixels: ndarray,
        valid_mask: ndarray,
        is_tile_required: Callable[[slice, slice], bool] = lambda rows, columns: True,
    ) -> ndarray:
        """Return the weighted sum of `model`'s predictions, (output_count, height, width), with 0 in invalid pixels.

        `pixels`, (height, width, 3) uint8, and `valid_mask`, (height, width), cover `pixel_slices`, clipped to the
        scene. A tile is skipped if it has no valid pixel, or if `is_tile_required` is False for its slices of `pixels`.
        """
        # The slices of each tile, relative to this block's upper left corner.
        slices_by_tile = {
            (row, column): (
                self.row_axis.get_pixel_slice(range(i, i + 1)),
                self.column_axis.get_pixel_slice(range(j, j + 1)),
            )
            for (i, row), (j, column) in product(enumerate(self.rows), enumerate(self.columns))
        }
        tile_indices = [
            index for index, slices in slices_by_tile.items() if valid_mask[slices].any() and is_tile_required(*slices)
        ]
        # One shape for all tiles lets them share batches and a compiled model.
        shape = self.row_axis.tile_px, self.column_axis.tile_px
        tiles = (
            _pad_and_fill_tile(pixels[slices_by_tile[index]], valid_mask[slices_by_tile[index]], shape)
            for index in tile_indices
        )

        blended = np.zeros((output_count, *valid_mask.shape), np.float32)
        for (row, column), prediction in zip(tile_indices, model(tiles), strict=True):
            slices = slices_by_tile[row, column]
            height, width = valid_mask[slices].shape
            row_weights = self.row_axis.get_blend_weights(row)[:height]
            column_weights = self.column_axis.get_blend_weights(column)[:width]
            weights = np.outer(row_weights, column_weights)
            for sums, output in zip(blended, prediction, strict=True):
                sums[slices] += output[:height, :width] * weights
        return blended if valid_mask.all() else np.multiply(blended, valid_mask, out=blended)
