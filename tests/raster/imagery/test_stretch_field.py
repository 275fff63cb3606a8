"""The model's input depends only on nearby imagery, and not on outliers or on the windows that are read."""

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from raster_forms import UTM, UTM_TRANSFORM, generate_texture, read_full_raster
from rasterio.windows import Window

from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.imagery.stretch_field import CONTEXT_PX
from roadseg.raster.io.source_factory import open_source

LAND = generate_texture(300, 420).astype(np.uint16) * 8
OTHER_LAND = generate_texture(300, 420, seed=1).astype(np.uint16) * 8
NOISE = np.random.default_rng(0).normal(size=LAND.shape)
NEIGHBORS = {
    "sea": 150 + 10 * NOISE,
    "cloud": 9000 + 3 * OTHER_LAND,
    "desert": 2400 + OTHER_LAND / 4,
    "16-bit": OTHER_LAND * 32,
    "8-bit": OTHER_LAND / 8,
}


def open_array(pixels, pixel_size_m=1):
    source = open_source(pixels, transform=UTM_TRANSFORM @ Affine.scale(pixel_size_m), source_crs=UTM)
    return open_scene([source], resolution_m=1)


def read_rgb(pixels, pixel_size_m=1):
    return read_full_raster(open_array(pixels, pixel_size_m))[0].astype(int)


@pytest.mark.parametrize("name", NEIGHBORS)
def test_dissimilar_neighbor_has_little_effect(name):
    errors = np.abs(read_rgb(np.dstack([LAND, NEIGHBORS[name].astype(np.uint16)]))[:, :420] - read_rgb(LAND))
    assert errors.mean() < 3
    assert errors[:, -16:].mean() < 15  # next to the boundary


def test_distant_imagery_has_no_effect():
    near, far = (read_rgb(np.dstack([LAND, LAND, neighbor])) for neighbor in (OTHER_LAND, OTHER_LAND + 300))
    assert np.array_equal(near[:, : 840 - CONTEXT_PX], far[:, : 840 - CONTEXT_PX])


def test_field_has_no_seams():
    gradient = np.linspace(1, 4, 1260)  # brightness varies across the scene, but every 16 px are alike
    rgb = read_rgb((np.tile(LAND[:, :, :4], 315) * gradient).astype(np.float32))
    assert np.abs(rgb[:, 4:] - rgb[:, :-4]).max() <= 5


@given(st.integers(-70, 800), st.integers(-70, 280), st.integers(1, 200), st.integers(1, 200))
def test_pixels_are_independent_of_earlier_reads(left, top, width, height):
    pixels = np.dstack([LAND, OTHER_LAND * 3])
    scene, window = open_array(pixels), Window(left, top, width, height)
    first_rgb, _ = scene.read(window)
    full_rgb, _ = scene.read(Window(-70, -70, 1100, 600))
    assert np.array_equal(first_rgb, full_rgb[top + 70 :, left + 70 :][:height, :width])
    assert np.array_equal(first_rgb, scene.read(window)[0])


@pytest.mark.parametrize("pixel_size_m", [1, 0.7])
@pytest.mark.parametrize("region", [np.s_[100:160, 100:160], np.s_[8::32, :]], ids=["hole", "rows"])
@pytest.mark.parametrize(
    ("dtype", "fill"), [("float32", -9999), ("int16", -32768), ("float32", -7e6), ("uint16", 65535), ("uint16", 0)]
)
def test_undeclared_fill_does_not_set_stretch(dtype, fill, region, pixel_size_m):
    pixels = LAND.astype(dtype)
    pixels[:, *region] = fill
    errors = np.abs(read_rgb(pixels, pixel_size_m) - read_rgb(LAND, pixel_size_m))
    assert np.median(errors) <= 6


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_conventional_nodata_value_is_invalid(dtype):
    pixels = LAND.astype(dtype)
    pixels[:, 100:160, 100:160] = -9999
    scene = open_array(pixels)
    assert np.array_equal(read_full_raster(scene)[1], pixels[0] > 0)
    assert scene.get_footprint().area == pytest.approx(300 * 420 - 60 * 60)


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (1e6, 0), (0.004, -4), (1.0, -3000)])
def test_field_is_nearly_invariant_to_gain_and_offset(gain, offset):
    assert np.abs(read_rgb((LAND * gain + offset).astype(np.float32)) - read_rgb(LAND)).mean() < 4
