from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from roadseg.model.inference.tiling import NODATA_FILL_VALUE, TileBlock

SIDE_LENGTHS = st.integers(1, 300)


def predict_per_pixel(pixels):
    """Return two outputs that depend on each pixel alone, so that tiling cannot change them."""
    return np.stack([pixels[..., 0] / 255, (pixels[..., 1] > pixels[..., 2])]).astype(np.float32)


def predict_tiles(tiles):
    return map(predict_per_pixel, tiles)


def make_scene(height, width):
    """Return random pixels, and a mask in which 95% of them are valid."""
    rng = np.random.default_rng(height * 1000 + width)
    return rng.integers(256, size=(height, width, 3), dtype=np.uint8), rng.random((height, width)) < 0.95


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.sampled_from([(64, 0), (64, 16), (64, 32), (96, 48), (128, 20), (512, 32)]))
@example(1, 1, (512, 32))
@example(513, 1, (512, 32))
@example(65, 97, (64, 32))
def test_tiled_prediction_equals_untiled_prediction(height, width, tile_and_overlap_px):
    pixels, valid_mask = make_scene(height, width)
    block = TileBlock.from_shape(height, width, *tile_and_overlap_px)
    blended = block.blend_predictions(predict_tiles, 2, pixels, valid_mask)
    np.testing.assert_allclose(blended, predict_per_pixel(pixels) * valid_mask, atol=1e-6)


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.integers(1, 3))
def test_sum_of_subblocks_equals_untiled_prediction(height, width, tiles_per_side):
    pixels, valid_mask = make_scene(height, width)
    block, total = TileBlock.from_shape(height, width, 64, 16), np.zeros((2, height, width))
    for row, column in product(block.rows[::tiles_per_side], block.columns[::tiles_per_side]):
        rows, columns = block.rows[row:][:tiles_per_side], block.columns[column:][:tiles_per_side]
        subblock = replace(block, rows=rows, columns=columns)
        slices = subblock.pixel_slices
        total[:, *slices] += subblock.blend_predictions(predict_tiles, 2, pixels[slices], valid_mask[slices])
    np.testing.assert_allclose(total, predict_per_pixel(pixels) * valid_mask, atol=1e-6)


def test_blending_is_continuous_between_different_predictions():
    def predict_alternating(tiles):
        return (np.full((1, *tile.shape[:2]), index % 2, np.float32) for index, tile in enumerate(tiles))

    pixels, valid_mask = np.zeros((1, 2000, 3), np.uint8), np.ones((1, 2000), bool)
    blended = TileBlock.from_shape(1, 2000).blend_predictions(predict_alternating, 1, pixels, valid_mask)
    assert np.ptp(blended) == pytest.approx(1)
    assert np.abs(np.diff(blended)).max() < 0.06


def test_empty_tiles_are_skipped_and_nodata_is_filled():
    recorded_tiles, valid_mask = [], np.zeros((200, 200), bool)
    valid_mask[3, 5] = True

    def record_tiles(tiles):
        recorded_tiles.extend(tiles)
        return predict_tiles(recorded_tiles)

    pixels = np.full((200, 200, 3), 9, np.uint8)
    TileBlock.from_shape(200, 200, 64, 16).blend_predictions(record_tiles, 2, pixels, valid_mask)
    assert len(recorded_tiles) == 1
    assert np.argwhere(recorded_tiles[0][..., 0] != NODATA_FILL_VALUE).tolist() == [[3, 5]]


def test_all_tiles_have_one_shape():
    shapes = []

    def record_shapes(tiles):
        for tile in tiles:
            shapes.append(tile.shape[:2])
            yield predict_per_pixel(tile)

    TileBlock.from_shape(1500, 1500).blend_predictions(record_shapes, 2, *make_scene(1500, 1500))
    assert shapes == [(416, 416)] * 16
