"""Block-wise inference and its cache, tested with a fake predictor."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import rasterio.features
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.windows import Window
from scenes import NORTH, WEST, write_geotiff, write_tiny_weights

from roadseg import OutputError
from roadseg.model.inference.tiling import TileBlock
from roadseg.parallel.executor import ThreadExecutor
from roadseg.pipeline import block_inference
from roadseg.pipeline.block_inference import BlockLayout, predict_scene
from roadseg.pipeline.model_loader import ModelSpec
from roadseg.raster import windows
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.io import file_source


class FakePredictor:
    """Returns each tile's first two bands as probabilities, and raises KeyboardInterrupt after `tile_limit` tiles."""

    def __init__(self):
        self.tile_count, self.tile_limit = 0, None

    def __call__(self, tiles):
        for tile in tiles:
            if self.tile_count == self.tile_limit:
                raise KeyboardInterrupt
            self.tile_count += 1
            yield np.moveaxis(tile[..., :2], -1, 0).astype(np.float32) / 255


@pytest.fixture
def predictor(monkeypatch):
    """Installs a `FakePredictor`, and reduces the block size to one tile."""
    predictor = FakePredictor()
    monkeypatch.setattr(ModelSpec, "load_predictor", lambda _: predictor)
    monkeypatch.setattr(block_inference, "BLOCK_PX", 1)
    return predictor


@pytest.fixture
def model_spec(weights_path):
    return ModelSpec.from_options(weights_path)


def create_noise_scene(path, height=1100, width=1100, seed=0):
    pixels = np.random.default_rng(seed).integers(1, 256, (height, width, 3), np.uint8)
    return open_scene([write_geotiff(path, pixels, nodata=0)], resolution_m=1)


def run_inference(scene, model_spec, work_directory):
    return predict_scene(scene, model_spec, work_directory, ThreadExecutor(1), lambda completed, total: None)


def read_all_pixels(probabilities):
    return np.stack(probabilities.read(Window(0, 0, probabilities.grid.width, probabilities.grid.height)))


@pytest.mark.parametrize("size", [(1, 1), (1, 700), (33, 31), (512, 513), (993, 1100)])
def test_blended_blocks_equal_untiled_prediction(tmp_path, predictor, model_spec, size):
    scene = create_noise_scene(tmp_path / "scene.tif", *size)
    probabilities = run_inference(scene, model_spec, tmp_path / "work")
    for window in Window(-5, -7, size[1] + 20, size[0] + 20), Window(300, 280, 200, 300):
        (pixels, valid_mask), actual = scene.read(window), probabilities.read(window)
        assert (actual.valid_mask == valid_mask).all()
        # Where blocks overlap, each block's contribution is rounded to 8 bits.
        errors = np.abs(np.dstack(actual[:2]).astype(int) - pixels[..., :2])
        assert errors.max() <= 2
        assert (errors > 0).mean() < 0.01


@given(
    st.tuples(*[st.integers(1, 700)] * 2), st.tuples(*[st.integers(1, 3)] * 2), st.tuples(*[st.integers(-50, 700)] * 2)
)
def test_find_intersecting_blocks_matches_brute_force(size, shape, corner):
    tiles = TileBlock.from_shape(*size, tile_px=96, overlap_px=32)
    full_window = Window(0, 0, *size[::-1])
    layout, window = BlockLayout(full_window, full_window, tiles, shape), Window(*corner, 70, 33)
    row_count = math.ceil(tiles.row_axis.tile_count / shape[0])
    column_count = math.ceil(tiles.column_axis.tile_count / shape[1])
    all_indices = list(product(range(row_count), range(column_count)))
    assert layout.list_blocks() == all_indices
    assert list(layout.find_intersecting_blocks(window)) == [
        index for index in all_indices if windows.intersect_windows(layout.get_window(index), window)
    ]


@pytest.mark.parametrize("block_px", [1, 1024])
@pytest.mark.parametrize(
    ("pixel_aoi", "max_tile_count"),
    [
        (shapely.box(600, 10, 700, 110), 2),
        (shapely.box(1450, 1450, 1600, 1600), 1),
        (shapely.LineString([(0, 0), (1500, 1500)]).buffer(6), 10),
    ],
)
def test_aoi_selects_tiles_without_changing_predictions(
    tmp_path, predictor, model_spec, monkeypatch, block_px, pixel_aoi, max_tile_count
):
    def predict_tile_means(tiles):  # depends on every pixel of a tile, and so on the tile's position
        return (np.full_like(prediction, prediction[0, ::50, ::50].mean()) for prediction in predictor(tiles))

    monkeypatch.setattr(ModelSpec, "load_predictor", lambda _: predict_tile_means)
    monkeypatch.setattr(block_inference, "BLOCK_PX", block_px)
    expected = run_inference(create_noise_scene(tmp_path / "scene.tif", 1500, 1500), model_spec, tmp_path / "full")
    predictor.tile_count = 0
    aoi = shapely.transform(pixel_aoi, lambda points: points * (1, -1) + (WEST, NORTH))
    scene = open_scene([tmp_path / "scene.tif"], resolution_m=1, aoi=aoi)
    probabilities = run_inference(scene, model_spec, tmp_path / "aoi")
    assert predictor.tile_count <= max_tile_count

    window = windows.get_full_window(scene.grid)
    full_grid_window = windows.shift_window(window, -scene.full_window.col_off, -scene.full_window.row_off)
    is_near_aoi = rasterio.features.geometry_mask(
        [aoi.buffer(100)], (window.height, window.width), scene.grid.transform, invert=True
    )
    assert (probabilities.read(window).centre == expected.read(full_grid_window).centre)[is_near_aoi].all()
    assert not probabilities.read(Window(-9, -9, 9, 99)).valid_mask.any()


def test_nodata_tiles_are_skipped(tmp_path, predictor, model_spec):
    pixels = np.zeros((1100, 1100, 3), np.uint8)
    pixels[:100, :100] = 200
    scene = open_scene([write_geotiff(tmp_path / "scene.tif", pixels, nodata=0)], resolution_m=1)
    probabilities = run_inference(scene, model_spec, tmp_path / "work")
    assert predictor.tile_count == 1
    assert read_all_pixels(probabilities)[2].sum() == 100 * 100


def test_resumed_run_predicts_each_tile_once(tmp_path, predictor, model_spec):
    scene = create_noise_scene(tmp_path / "scene.tif")
    expected = read_all_pixels(run_inference(scene, model_spec, tmp_path / "uninterrupted"))
    tile_count = predictor.tile_count
    predictor.tile_count, predictor.tile_limit = 0, 2
    with pytest.raises(KeyboardInterrupt):
        run_inference(scene, model_spec, tmp_path / "work")
    predictor.tile_limit = None
    assert (read_all_pixels(run_inference(scene, model_spec, tmp_path / "work")) == expected).all()
    assert predictor.tile_count == tile_count


@pytest.mark.parametrize("change", ["nothing", "input", "weights", "tta", "bands"])
def test_cache_is_invalidated_by_changes(tmp_path, predictor, model_spec, change):
    path, work_directory = tmp_path / "scene.tif", tmp_path / "work"
    run_inference(create_noise_scene(path, 40), model_spec, work_directory)
    tile_count, predictor.tile_count = predictor.tile_count, 0
    if change == "input":
        create_noise_scene(path, 40, seed=1)
    if change == "weights":
        model_spec = ModelSpec.from_options(write_tiny_weights(tmp_path / "other.safetensors", ("a", "b")))
    scene = open_scene([path], resolution_m=1, bands=(3, 2, 1) if change == "bands" else None)
    run_inference(scene, replace(model_spec, tta=change == "tta", jobs=5), work_directory)
    assert predictor.tile_count == (0 if change == "nothing" else tile_count)
    assert len(list(work_directory.iterdir())) == 1


def test_missing_block_raises_output_error(tmp_path, predictor, model_spec):
    probabilities = run_inference(create_noise_scene(tmp_path / "scene.tif", 40), model_spec, tmp_path / "work")
    next((tmp_path / "work").rglob("*.tif")).unlink()
    with pytest.raises(OutputError, match="missing or corrupt"):
        read_all_pixels(probabilities)


def test_striped_file_exceeding_row_cache_gets_short_blocks(tmp_path, predictor, model_spec, monkeypatch):
    monkeypatch.setattr(block_inference, "BLOCK_PX", 1024)
    scene = create_noise_scene(tmp_path / "scene.tif")
    assert BlockLayout.from_scene(scene).block_shape == (2, 2)
    square = read_all_pixels(run_inference(scene, model_spec, tmp_path / "square"))
    monkeypatch.setattr(file_source, "_MAX_CACHE_BYTES", 1100 * 3 * 1000)
    assert BlockLayout.from_scene(scene).block_shape == (1, 4)
    assert np.abs(read_all_pixels(run_inference(scene, model_spec, tmp_path / "short")).astype(int) - square).max() <= 2
    tiled = write_geotiff(tmp_path / "tiled.tif", np.ones((1100, 1100, 3), np.uint8), tiled=True)
    assert BlockLayout.from_scene(open_scene([tiled], resolution_m=1)).block_shape == (2, 2)
