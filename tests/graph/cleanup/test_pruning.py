"""Removal of spurs, small components and low-confidence dangles."""

import numpy as np
import pytest
import shapely
from drawn_roads import (
    draw_mask,
    draw_mask_in_metres,
    extract_from_array,
    get_degrees,
    get_total_length,
)
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

SHAPE = (200, 300)
MAIN_ROAD = [(0, 100.5), (300, 100.5)]


@pytest.mark.parametrize("pixel_size_m", [0.2, 0.5, 1.0])
def test_small_components_and_spurs_are_dropped_but_short_dangle_is_kept(pixel_size_m):
    lines = [MAIN_ROAD, [(80, 100), (80, 96)], [(200, 100), (200, 85)], [(50, 20), (55, 20)]]
    network = extract_from_array(draw_mask_in_metres(lines, 7, SHAPE, pixel_size_m), pixel_size_m)
    assert get_degrees(network) == [1, 1, 1, 3]
    assert get_total_length(network) == pytest.approx(315.5, abs=2)


def test_road_with_noisy_boundary_is_one_edge():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1.2)
    mask = ndimage.distance_transform_edt(~draw_mask([[(0, 60), (300, 140)]], 1.5, SHAPE)) < 7 + 6 * noise
    assert len(extract_from_array(mask, 0.5)) == 1


def test_low_confidence_dangle_is_dropped_only_if_short():
    low_confidence = draw_mask([[(60, 100), (60, 70)], [(0, 20), (250, 20)]], 7, SHAPE)
    high_confidence = draw_mask([MAIN_ROAD, [(200, 100), (200, 130)]], 7, SHAPE)
    assert get_total_length(
        extract_from_array(np.maximum(0.55 * low_confidence, 0.98 * high_confidence))
    ) == pytest.approx(580, abs=4)


def test_uniform_low_probability_drops_nothing():
    assert get_degrees(extract_from_array(0.55 * draw_mask([MAIN_ROAD, [(60, 100), (60, 80)]], 7, SHAPE))) == [
        1,
        1,
        1,
        3,
    ]


def test_only_component_is_dropped_unless_confident_or_at_border():
    interior, at_border = (draw_mask([[(x, 100), (x + 20, 100)]], 5, SHAPE) for x in (100, 0))
    assert [len(extract_from_array(raster)) for raster in (0.8 * interior, 0.98 * interior, 0.8 * at_border)] == [
        0,
        1,
        1,
    ]


@given(st.integers(0, 10_000))
@example(16)
@example(75)
@example(92)
@example(184)
def test_random_noise_gives_valid_network(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(150, 150)), 1 + seed % 4)
    probabilities = (128 + 60 * noise / noise.std()).clip(0, 255).astype(np.uint8) / 255
    pixel_size_m = (0.5, 1, 4)[seed % 3]
    network = extract_from_array(probabilities if seed % 5 > 1 else probabilities > 0.5, pixel_size_m)
    length_m = shapely.length(network.lines())
    assert (length_m > pixel_size_m / 4).all()
    assert (network.attributes["bridged_m"] <= length_m + 1e-6).all()
    assert (network.attributes["width_m"] > 0).all()
    assert np.abs(network.coordinates / pixel_size_m - (75, -75)).max(initial=0) <= 75.001
    nodes = np.concatenate([network.u, network.v])
    positions = network.coordinates[np.concatenate([network.offsets[:-1], network.offsets[1:] - 1])]
    assert len(np.unique(np.column_stack([nodes, positions]), axis=0)) == len(np.bincount(nodes))
    assert (np.bincount(nodes)[network.u[network.u != network.v]] != 2).all()


@pytest.mark.parametrize(("radius_m", "aspect_ratio", "pixel_size_m"), [(150, 1, 1), (75, 1, 0.5), (90, 0.7, 1)])
def test_isolated_round_area_has_no_roads(radius_m, aspect_ratio, pixel_size_m):
    y_m, x_m = np.indices((400, 400)) * pixel_size_m - 200 * pixel_size_m
    assert not len(extract_from_array(np.hypot(x_m * aspect_ratio, y_m) < radius_m, pixel_size_m))
