"""Gap closing on binary masks and on probabilities."""

import numpy as np
import pytest
from drawn_roads import (
    draw_mask,
    draw_mask_in_metres,
    extract_from_array,
    get_degrees,
    get_node_positions,
    get_total_length,
)

SHAPE = (200, 300)
MAIN_ROAD = [(0, 100.5), (300, 100.5)]


def draw_road_with_gap(gap_m):
    """Return a mask of `MAIN_ROAD` with a gap of `gap_m` at its midpoint."""
    mask = draw_mask([MAIN_ROAD], 7, SHAPE)
    mask[:, 150 - gap_m // 2 : 150 + gap_m // 2] = False
    return mask


def test_opposing_dead_ends_are_connected_and_bridged_m_is_set():
    network = extract_from_array(draw_road_with_gap(12))
    assert len(network) == 1
    assert get_total_length(network) == pytest.approx(300, abs=1)
    # The connection joins the skeleton's endpoints, each of which is half a road width inside the mask.
    assert network.attributes["bridged_m"] == pytest.approx([12 + 7], abs=2)
    assert network.attributes["width_m"] == pytest.approx([7])
    assert "confidence" not in network.attributes


@pytest.mark.parametrize(
    "mask", [draw_road_with_gap(12), np.maximum(draw_road_with_gap(12), 0.3)], ids=["mask", "probabilities"]
)
def test_gap_closing_can_be_disabled(mask):
    network = extract_from_array(mask, bridge=False)
    assert len(network) == 2
    assert not network.attributes["bridged_m"].any()


@pytest.mark.parametrize(
    "lines",
    [
        [[(0, 100), (120, 100)], [(180, 100), (300, 100)]],
        [[(0, 100), (150, 100)], [(0, 114), (150, 114)]],
        [[(0, 100), (150, 100)], [(150, 116), (300, 116)]],
    ],
    ids=["distant", "parallel", "laterally_offset"],
)
def test_distant_or_misaligned_dead_ends_are_not_connected(lines):
    assert len(extract_from_array(draw_mask(lines, 7, SHAPE))) == 2


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize("pixel_size_m", [0.25, 1.0, 2.0])
def test_dead_end_connects_to_side_of_road(pixel_size_m, has_probabilities):
    def draw_lines(*lines):
        return draw_mask_in_metres(lines, 7, SHAPE, pixel_size_m)

    mask = draw_lines(MAIN_ROAD, [(130, 0), (147, 85)])
    network = extract_from_array(
        np.maximum(mask, 0.3 * draw_lines([(130, 0), (150, 100)])) if has_probabilities else mask, pixel_size_m
    )
    assert get_degrees(network) == [1, 1, 1, 3]
    assert get_node_positions(network, 3)[0] == pytest.approx((150, 100.5), abs=4)
    assert np.count_nonzero(network.attributes["bridged_m"]) == 1


@pytest.mark.parametrize("has_probabilities", [False, True])
def test_missing_four_way_junction_is_reconnected(has_probabilities):
    complete_mask = draw_mask([MAIN_ROAD, [(150.5, 0), (150.5, 200)]], 7, SHAPE)
    mask = complete_mask.copy()
    mask[94:107, 144:157] = False
    network = extract_from_array(np.maximum(mask, 0.3 * complete_mask) if has_probabilities else mask)
    assert get_degrees(network).count(1) == 4
    assert len(get_degrees(network)) == len(network) + 1  # a tree has one more node than edges
    assert get_total_length(network) == pytest.approx(500, rel=0.02)


def test_least_cost_path_follows_curve():
    bend = [(130, 100), (150, 116), (170, 100)]
    high_confidence = draw_mask([[(0, 100), bend[0]], [bend[2], (300, 100)]], 7, SHAPE)
    network = extract_from_array(np.maximum(high_confidence, 0.25 * draw_mask([bend], 5, SHAPE)))
    assert len(network) == 1
    assert -network.coordinates[:, 1].min() == pytest.approx(114, abs=3)
    assert network.attributes["bridged_m"] == pytest.approx([50], abs=6)
    assert 0.8 < network.attributes["confidence"][0] < 0.95


@pytest.mark.parametrize("gap_m", [8, 12, 30])
@pytest.mark.parametrize("gap_probability", [0, 0.02, 0.05])
def test_gap_with_low_probability_is_not_closed(gap_probability, gap_m):
    assert len(extract_from_array(np.maximum(0.95 * draw_road_with_gap(gap_m), gap_probability))) == 2


def test_closed_gap_ends_on_crossing_road():
    assert get_degrees(
        extract_from_array(draw_road_with_gap(14) | draw_mask([[(150.5, 0), (150.5, 200)]], 3, SHAPE))
    ) == [1, 1, 1, 1, 4]


def test_bridged_m_is_independent_of_pixel_size():
    probabilities = np.maximum(draw_road_with_gap(30), 0.3 * draw_mask([MAIN_ROAD], 7, SHAPE))
    for scale in (1, 4):
        network = extract_from_array(np.kron(probabilities, np.ones((scale, scale))), 1 / scale)
        assert network.attributes["bridged_m"] == pytest.approx([30 + 7], abs=2)


def test_gap_is_not_closed_across_nodata():
    valid_mask = np.ones(SHAPE, bool)
    valid_mask[:, 145:155] = False
    assert len(extract_from_array(draw_mask([MAIN_ROAD], 7, SHAPE), valid_mask=valid_mask)) == 2


def test_cul_de_sac_14_m_from_another_road_is_not_connected():
    network = extract_from_array(draw_mask([MAIN_ROAD, [(150.5, 0), (150.5, 79.5)]], 7, SHAPE))
    assert get_degrees(network) == [1, 1, 1, 1]


@pytest.mark.parametrize("component_value", [True, 0.99], ids=["mask", "probabilities"])
def test_small_components_are_not_connected_into_roads(component_value):
    mask = draw_mask([MAIN_ROAD], 7, SHAPE)
    small_components = np.zeros(SHAPE, bool)
    for row, column in np.ndindex(5, 21):
        small_components[20 + 14 * row : 23 + 14 * row, 8 + 13 * column : 15 + 13 * column] = True
    network = extract_from_array(
        mask | small_components
        if component_value is True
        else np.maximum((mask | small_components) * component_value, 0.3)
    )
    assert get_total_length(network) == pytest.approx(300, abs=1)
