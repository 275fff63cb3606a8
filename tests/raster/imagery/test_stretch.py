"""Fitting and applying the contrast stretch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from roadseg.raster.imagery.stretch import Stretch

RNG = np.random.default_rng(0)
TEXTURE = (110 + 500 * gaussian_filter(RNG.normal(size=(96, 96, 3)), (4, 4, 0))).astype(np.float32)


def fit_and_apply(pixels):
    return Stretch.fit(pixels.astype(np.float32)).apply(pixels).astype(int)


@given(st.floats(1e-3, 100), st.floats(-1, 1.5))
def test_stretch_is_invariant_to_gain_and_offset(gain, offset):
    assert np.abs(fit_and_apply((TEXTURE + 255 * offset) * gain) - fit_and_apply(TEXTURE)).max() <= 1


def test_integer_and_float_inputs_match():
    pixels = (TEXTURE.clip(0) * 8).astype(np.uint16)
    assert np.abs(fit_and_apply(pixels) - fit_and_apply(pixels.astype(np.float32))).max() <= 1


@pytest.mark.parametrize("level", [12, 40, 300])
def test_open_water_keeps_low_contrast(level):
    assert fit_and_apply(np.rint(RNG.normal(level, 2, (96, 96, 3)))).std() < fit_and_apply(TEXTURE).std() / 2.5


def test_nan_is_ignored_and_one_band_becomes_gray():
    partly_invalid = np.concatenate([TEXTURE[..., :1], np.full((50, 96, 1), np.nan, np.float32)])
    result = fit_and_apply(partly_invalid)
    np.testing.assert_array_equal(result[:96], np.repeat(fit_and_apply(TEXTURE)[..., :1], 3, axis=2))
    assert not result[96:].any()


@pytest.mark.parametrize("value", [0.0, 7.0, np.nan])
def test_constant_input_gives_constant_output(value):
    assert np.ptp(fit_and_apply(np.full((4, 1, 3), value))) == 0


def test_compressed_water_keeps_low_contrast():
    water = np.rint(14 + (TEXTURE - 110) / 20)
    assert np.ptp(Stretch.fit(water, is_integer=True).apply(water)) < 80


@pytest.mark.parametrize("outlier", [-5000, 20_000])
def test_outliers_do_not_set_stretch(outlier):
    pixels = TEXTURE.copy()
    pixels[-10:] = outlier
    assert np.abs(fit_and_apply(pixels)[:-10] - fit_and_apply(TEXTURE[:-10])).max() <= 1
