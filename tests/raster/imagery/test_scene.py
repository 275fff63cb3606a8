"""A scene gives the same pixels in every file format, grid and read window."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS
from raster_forms import (
    ANTIMERIDIAN_SHIFT_DEGREES,
    UTM_TRANSFORM,
    VARIANT_WRITERS,
    generate_texture,
    open_scene_at_1m,
    read_full_raster,
    write_raster,
)
from rasterio.env import get_gdal_config
from rasterio.windows import Window, subdivide
from scipy import ndimage

from roadseg.geo.grid import project_points_to_pixels
from roadseg.geo.reprojection import reproject_points
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.windows import get_window_slices

RGB = generate_texture()
PIXEL_EXACT_VARIANTS = {
    "alpha",
    "alpha_in_band_5",
    "bigtiff",
    "black_collar",
    "four_times_finer",
    "infrared_tagged_as_alpha",
    "internal_mask",
    "nodata",
    "png_with_world_file",
    "rotated_90_degrees",
    "south_up",
    "tiled",
    "vrt_mosaic",
    "white_collar",
}


@pytest.mark.parametrize("name", VARIANT_WRITERS)
def test_variant_matches_clean_scene(scenes, name):
    clean, scene = scenes["clean"], scenes[name]
    rows, columns = np.mgrid[4:236, 4:296].reshape(2, -1)
    lon_lat = reproject_points(clean.grid.to_world(np.column_stack([columns, rows]) + 0.5), clean.grid.crs, CRS(4326))
    lon_lat[:, 0] += ANTIMERIDIAN_SHIFT_DEGREES * (name == "across_the_antimeridian")
    coordinates = (project_points_to_pixels(lon_lat, CRS(4326), scene.grid) - 0.5).T[::-1]
    rgb, valid_mask = read_full_raster(scene)
    interpolated = np.column_stack(
        [ndimage.map_coordinates(rgb[..., band], coordinates, float, order=1) for band in range(3)]
    )
    errors = np.abs(interpolated - read_full_raster(clean)[0][rows, columns])

    if name in PIXEL_EXACT_VARIANTS:
        assert errors.max() < 0.01
    else:
        assert errors.mean() < 3.0  # a shift of half a pixel gives over 3.5
    assert scene.grid.pixel_size_m == pytest.approx((1, 1), rel=0.005)
    assert scene.grid.transform.b == scene.grid.transform.d == 0 > scene.grid.transform.e
    assert valid_mask.sum() == pytest.approx(240 * 300, rel=0.03)
    assert scene.get_footprint().area / abs(scene.grid.transform.determinant) == pytest.approx(240 * 300, rel=0.03)
    assert not rgb[~valid_mask].any()
    assert json.dumps(scene.get_summary())


@pytest.mark.parametrize(
    "name", ["clean", "web_mercator", "rotated", "nonlinear_control_points", "black_collar_in_jpeg"]
)
@given(width=st.integers(40, 400), height=st.integers(40, 400))
def test_pixels_are_independent_of_read_window(scenes, name, width, height):
    scene = pickle.loads(pickle.dumps(scenes[name]))  # pickling drops the cached cell statistics
    outer_window = Window(-9, -7, scene.grid.width + 20, scene.grid.height + 20)
    rgb, valid_mask = scenes[name].read(outer_window)
    for window in subdivide(outer_window, height, width)[-3:]:
        window_rgb, window_valid = scene.read(window)
        assert np.array_equal(window_rgb, rgb[get_window_slices(window, outer_window)])
        assert np.array_equal(window_valid, valid_mask[get_window_slices(window, outer_window)])
    assert not valid_mask[:7].any()
    assert not valid_mask[:, -11:].any()


@pytest.mark.parametrize("name", ["feet", "four_times_finer"])
def test_concurrent_reads_match_and_restore_gdal_cache_limit(scenes, name):
    original_cache_limit = get_gdal_config("GDAL_CACHEMAX")
    scene, outer_window = pickle.loads(pickle.dumps(scenes[name])), Window(0, 0, 300, 240)
    windows = subdivide(outer_window, 40, 50)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(scene.read, windows))
    rgb, _ = scenes[name].read(outer_window)
    assert all(
        np.array_equal(window_rgb, rgb[get_window_slices(window, outer_window)])
        for window, (window_rgb, _) in zip(windows, results, strict=True)
    )
    assert get_gdal_config("GDAL_CACHEMAX") == original_cache_limit


def test_fine_imagery_is_averaged_from_overview_or_full_resolution(scenes, tmp_path):
    assert "1:2 overview" in scenes["four_times_finer"].get_summary()["resampling"]
    checkerboard = np.indices((960, 1200)).sum(axis=0) % 2 * 40 - 20
    fine = (RGB.repeat(4, axis=1).repeat(4, axis=2) + checkerboard).astype(np.uint8)
    scene = open_scene_at_1m(write_raster(tmp_path / "fine.tif", fine, UTM_TRANSFORM @ Affine.scale(0.25)))
    assert np.array_equal(read_full_raster(scene)[0], read_full_raster(scenes["clean"])[0])


def test_axis_aligned_grids_are_not_warped(scenes):
    assert scenes["clean"].get_summary()["resampling"] == "none"
    assert scenes["degrees_at_60_north"].get_summary()["resampling"] == "scaled"


def test_large_geographic_extent_is_warped_to_projected_crs(tmp_path):
    pixels = np.tile(RGB[0, :, :50], (25, 1))
    path = write_raster(tmp_path / "long.tif", pixels, Affine(0.002, 0, 5, 0, -0.0008, 70), "EPSG:4326")
    scene = open_scene([path], resolution_m=200, allow_coarse=True)
    assert scene.grid.crs.is_projected
    assert read_full_raster(scene)[1].sum() * 0.04 == pytest.approx(2275, rel=0.02)  # km2


def test_nodata_in_only_one_band_is_valid(tmp_path):
    rgb = RGB.copy()
    rgb[0, :50] = 0
    assert read_full_raster(open_scene_at_1m(write_raster(tmp_path / "scene.tif", rgb, nodata=0)))[1].all()


def test_narrow_corridor_in_large_scene_is_stretched(tmp_path, scenes):
    pixels = np.zeros((2600, 2600), np.uint16)
    pixels[:60] = np.tile(RGB[1, :60], 9)[:, :2600] * np.uint16(8)
    scene = open_scene_at_1m(write_raster(tmp_path / "corridor.tif", pixels))
    rgb, valid_mask = scene.read(Window(0, 0, 2600, 200))
    assert np.array_equal(valid_mask, pixels[:200] > 0)
    assert np.percentile(rgb[valid_mask], (1, 99)) == pytest.approx((0, 255), abs=35)
    assert scene.get_footprint().area == pytest.approx(60 * 2600, rel=0.03)


def test_open_water_keeps_low_contrast(tmp_path):
    water = np.random.default_rng(0).normal(300, 3, (3, 200, 200)).astype(np.uint16)
    assert read_full_raster(open_scene_at_1m(write_raster(tmp_path / "water.tif", water)))[0].std() < 15


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (3, 2)])
@pytest.mark.parametrize("size_m", [0.3, 1, 2.5])
def test_tiny_scenes_are_read(tmp_path, shape, size_m):
    path = write_raster(tmp_path / "tiny.png", RGB[:, : shape[0], : shape[1]], None, None)
    scene = open_scene_at_1m(path, pixel_size_m=size_m)
    assert read_full_raster(scene)[1].all()
    assert scene.get_footprint().bounds == pytest.approx((0, -shape[0] * size_m, shape[1] * size_m, 0))


def test_blank_scene_has_no_valid_pixels(tmp_path):
    scene = open_scene_at_1m(write_raster(tmp_path / "blank.tif", np.zeros((1700, 1700), np.uint8)))
    assert not read_full_raster(scene)[1].any()
    assert scene.get_footprint().is_empty


def test_fingerprint_changes_with_file_and_options(tmp_path):
    path = VARIANT_WRITERS["vrt_mosaic"](tmp_path / "scene.tif", RGB)
    original = open_scene_at_1m(path).compute_fingerprint()
    assert pickle.loads(pickle.dumps(open_scene_at_1m(path))).compute_fingerprint() == original
    changed_fingerprints = [
        open_scene_at_1m(path, bands=(3, 2, 1)).compute_fingerprint(),
        open_scene_at_1m(path, bounds=(15, 59, 15.002, 61)).compute_fingerprint(),
        open_scene([path], resolution_m=0.5).compute_fingerprint(),
    ]
    (tmp_path / "tile_0_0.tif").touch()
    assert len({original, *changed_fingerprints, open_scene_at_1m(path).compute_fingerprint()}) == 5
