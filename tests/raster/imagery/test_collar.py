"""Detection of undeclared collars."""

import numpy as np
import pytest
from affine import Affine
from raster_forms import UTM_TRANSFORM, generate_texture, open_scene_at_1m, read_full_raster, write_raster
from rasterio.windows import Window

from roadseg.raster.imagery.scene import open_scene

RGB = generate_texture()


@pytest.mark.parametrize("name", ["nodata", "alpha", "black_collar", "white_collar", "black_collar_in_jpeg"])
def test_collar_is_trimmed_from_working_grid(scenes, name):
    assert scenes[name].grid == scenes["clean"].grid
    assert scenes[name].native_grid.width == 401


@pytest.mark.parametrize("fill", [0, 255])
def test_collar_excludes_shadows_and_roofs(tmp_path, fill):
    rgb = RGB.copy()
    rgb[:, 60:180, 120:240] = fill  # a large interior region
    rgb[:, :15, 200:220] = fill  # a small region on the edge
    assert read_full_raster(open_scene_at_1m(write_raster(tmp_path / "plain.tif", rgb)))[1].all()

    collar = np.add(*np.indices((240, 300))) < 130
    rgb[:, collar] = fill
    scene = open_scene_at_1m(write_raster(tmp_path / "collar.tif", rgb))
    assert np.array_equal(read_full_raster(scene)[1], ~collar)
    assert np.array_equal(scene.read_native_valid(Window(0, 0, 300, 240)), ~collar)


def test_roofs_on_the_boundary_do_not_cause_a_search(tmp_path, monkeypatch):
    rgb = RGB.copy()
    rgb[:, :10, 20:40] = rgb[:, :10, 100:120] = rgb[:, :10, 200:220] = 255
    monkeypatch.setattr("roadseg.raster.imagery.validity.sample_mosaic", None)
    assert read_full_raster(open_scene_at_1m(write_raster(tmp_path / "roofs.tif", rgb)))[1].all()


@pytest.mark.parametrize("rotation_count", range(4))
def test_collar_contact_is_measured_around_corners(tmp_path, rotation_count):
    collar = np.rot90(np.add(*np.indices((240, 240))) < 28, rotation_count)  # 55 px of contact; 48 px are required
    rgb = np.where(collar, 255, RGB[:, :, :240]).astype(np.uint8)
    assert np.array_equal(read_full_raster(open_scene_at_1m(write_raster(tmp_path / "corner.tif", rgb)))[1], ~collar)


def test_collar_includes_large_interior_black_region(tmp_path):
    rgb = RGB.copy()
    rgb[:, 50:200, 50:250] = 0
    scene = open_scene([write_raster(tmp_path / "merged.tif", rgb, UTM_TRANSFORM @ Affine.scale(2))], resolution_m=2)
    assert np.array_equal(read_full_raster(scene)[1], rgb[0] > 0)


@pytest.mark.parametrize("name", ["black_collar_in_jpeg", "white_collar_from_jpeg"])
def test_collar_includes_jpeg_ringing(scenes, name):
    valid_mask = scenes[name].read_native_valid(Window(0, 0, 401, 337))
    assert valid_mask.sum() == valid_mask[35:279, 78:382].sum() < 1.002 * 240 * 300
    assert valid_mask[37:277, 80:380].all()


@pytest.mark.parametrize(
    ("dtype", "gain", "fill"),
    [
        ("int16", 8, -32000),
        ("float32", 0.004, -10000),
        ("float32", 0.004, -99.9),
        ("uint16", 1, 256),
        ("uint16", 8, 20000),
        ("uint16", 8, 7),
        ("uint8", 1, 254),
    ],
)
def test_collar_with_unusual_fill_value_is_detected_and_reported(tmp_path, dtype, gain, fill):
    pixels, collar = (RGB.astype(float) * gain).astype(dtype), np.add(*np.indices((240, 300))) < 130
    pixels[:, 200, 200] = 255 * gain
    pixels[:, collar] = fill
    scene = open_scene_at_1m(write_raster(tmp_path / "collar.tif", pixels))
    assert np.array_equal(read_full_raster(scene)[1], ~collar)
    assert f"a collar of {fill}" in scene.get_summary()["validity"]
    assert scene.get_summary()["area_km2"] == pytest.approx(np.sum(~collar) / 1e6, rel=0.01)
