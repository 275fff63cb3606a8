"""Adding detected roads to a reference network."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from line_layers import GRID_LINES, assert_noded, create_street_grid, list_junctions, node_lines, select_category

from roadseg.errors import InputError
from roadseg.graph.matching.conflation import conflate_networks, find_missing_roads

MAIN_ROAD = [(0, 0), (600, 0)]
SIDE_STREET = [(300, 0), (300, 200), (400, 200)]
CROSS_STREET = [(300, -200), (300, 200)]


def conflate_lines(detected_lines, reference_lines, **reference_columns):
    return conflate_networks(node_lines(detected_lines), node_lines(reference_lines, **reference_columns)).network


def select_detected(network):
    return select_category(network, "source", "detected")


def test_side_street_is_joined_and_reference_keeps_its_attributes():
    roads = node_lines([MAIN_ROAD, SIDE_STREET], confidence=[0.9, 0.8])
    network = conflate_networks(roads, node_lines([MAIN_ROAD], name=["Main"], source=["survey"])).network
    assert list_junctions(network) == [[300, 0]]
    assert select_detected(network).coordinates.tolist() == [list(point) for point in SIDE_STREET]
    assert network.attributes["source"].tolist() == ["reference", "reference", "detected"]
    assert network.attributes["reference_source"].tolist() == ["survey", "survey", None]
    assert network.attributes["name"].tolist() == ["Main", "Main", None]
    np.testing.assert_equal(network.attributes["confidence"], [np.nan, np.nan, 0.8])


@pytest.mark.parametrize("seed", [8, 27, 33, 79])
def test_snapping_leaves_no_repeated_edge_or_unnoded_crossing(seed):
    network = conflate_lines(*np.random.default_rng(seed).uniform(0, 300, (2, 6, 3, 2)).tolist())
    assert_noded(network)
    assert len(set(shapely.to_wkb(shapely.normalize(network.lines())))) == len(network)


def test_repeated_conflation_adds_and_loses_nothing():
    roads = node_lines([MAIN_ROAD, SIDE_STREET])
    first = conflate_networks(roads, node_lines([MAIN_ROAD], highway=["primary"], source=["survey"])).network
    second = conflate_networks(roads, first).network
    assert second.coordinates.tolist() == first.coordinates.tolist()
    assert second.attributes["reference_source"].tolist() == ["survey", "survey", None]
    assert second.attributes["reference_source_1"].tolist() == first.attributes["source"].tolist()


@pytest.mark.parametrize("offset", [(0, 0), (3, 0), (-4, 5), (7, 7)])
def test_removed_edges_are_restored_despite_offset(offset):
    grid = create_street_grid(5)
    reference_lines = [line for index, line in enumerate(grid) if index % 7]
    conflation = conflate_networks(node_lines(create_street_grid(5, offset)), node_lines(reference_lines))
    assert conflation.offset_m == pytest.approx(np.hypot(*offset), abs=0.2)
    assert len(conflation.network) <= len(grid)
    assert shapely.hausdorff_distance(*map(shapely.multilinestrings, (conflation.network.lines(), grid))) < 0.5
    assert len(list_junctions(conflation.network)) == len(list_junctions(node_lines(grid)))


def test_offset_may_vary_across_the_area():
    grid = np.array(create_street_grid(3), float)
    reference_lines = np.concatenate([grid, grid + np.array([5000, 0])])
    stubs = np.array([[(100, 200), (100, 300)], [(5100, 200), (5100, 300)]], float)
    lines = np.concatenate([reference_lines, stubs])
    lines[..., 0] += np.where(lines[..., 0] < 2500, 5, -5)
    tips = select_detected(conflate_lines(lines, reference_lines)).coordinates
    assert tips[tips[:, 1] > 290, 0] == pytest.approx([100, 5100], abs=3)


@pytest.mark.parametrize("gap_m", [12, 200])
def test_gap_in_reference_is_closed_between_its_dead_ends(gap_m):
    network = conflate_lines([[(0, 2), (600, 2)]], [[(0, 0), (200, 0)], [(200 + gap_m, 0), (600, 0)]])
    assert select_detected(network).nodes()[0].tolist() == [[200, 0], [200 + gap_m, 0]]


def test_street_joins_existing_junction_nearby():
    network = conflate_lines([MAIN_ROAD, [(303, 0), (303, 200)]], [MAIN_ROAD, [(300, 0), (300, -200)]])
    assert list_junctions(network) == [[300, 0]]


@pytest.mark.parametrize(("end_y", "expected_components"), [(-6, 1), (8, 1), (20, 2)])
def test_dead_end_near_reference_is_joined(end_y, expected_components):
    network = conflate_lines([[(300, 200), (300, end_y)]], [MAIN_ROAD])
    assert (network.component_count, len(select_detected(network))) == (expected_components, 1)


def test_acute_fork_is_followed_to_its_junction():
    ((x, y),) = list_junctions(conflate_lines([MAIN_ROAD, [(100, 0), (500, 100)]], [MAIN_ROAD]))
    assert (x, y) == pytest.approx((100, 0), abs=12)


def test_street_crosses_both_carriageways():
    carriageways = [[(0, 0), (600, 0)], [(0, 14), (600, 14)]]
    network = conflate_lines([*carriageways, CROSS_STREET], carriageways)
    assert (network.component_count, list_junctions(network)) == (1, [[300, 0], [300, 14]])


def test_street_reaches_road_beyond_footway():
    reference_lines = [MAIN_ROAD, [(0, 7), (600, 7)], [(310, 0), (310, 7)]]
    network = conflate_lines([MAIN_ROAD, SIDE_STREET], reference_lines, highway=["primary", "footway", "footway"])
    assert [300, 0] in select_detected(network).nodes()[0].round(1).tolist()


@pytest.mark.parametrize("span_m", [12, 200])
@pytest.mark.parametrize("key", ["bridge", "tunnel"])
@pytest.mark.parametrize("street", [CROSS_STREET, [(300, 0), (300, 200)]], ids=["crossing", "ending"])
def test_bridge_or_tunnel_is_not_joined(street, key, span_m):
    west, east = (300 - span_m / 2, 0), (300 + span_m / 2, 0)
    reference_lines = [[(0, 0), west], [west, (300, 0), east], [east, (600, 0)]]
    network = conflate_lines([MAIN_ROAD, street], reference_lines, **{key: [None, "yes", None]})
    detected = select_detected(network)
    assert (network.component_count, len(network), len(detected)) == (2, 4, 1)
    assert np.abs(detected.coordinates[:, 1]).min() > 0.5


def test_road_continues_from_dead_end_of_bridge():
    assert conflate_lines([MAIN_ROAD], [[(0, 0), (200, 0)]], bridge=["yes"]).component_count == 1


@pytest.mark.parametrize(("street", "expected_components"), [(CROSS_STREET, 2), ([(100, 0), (500, 100)], 1)])
def test_motorway_is_joined_only_by_ramp(street, expected_components):
    network = conflate_lines([MAIN_ROAD, street], [MAIN_ROAD], highway=["motorway"])
    assert network.component_count == expected_components


def test_digitizing_differences_add_nothing():
    detected_lines = [[(0, 0), (100, 0), (100, 8), (300, 8)], [(300, 8), (300, -9)]]
    assert not len(select_detected(conflate_lines(detected_lines, [[(0, 0), (300, 0)]])))


def test_reference_is_trusted_only_inside_its_footprint():
    roads = node_lines([MAIN_ROAD, [(100, 0), (100, 200)], [(500, 0), (500, 200)]])
    reference = node_lines([[(0, 0), (300, 0)]], footprint=shapely.box(0, -50, 300, 250))
    missing = find_missing_roads(roads, reference)
    assert (missing.network.lengths_m.tolist(), missing.outside_m) == ([200], 500)
    extended = conflate_networks(roads, reference).network
    assert (extended.lengths_m.sum(), extended.component_count) == (pytest.approx(1000), 1)


def test_inputs_may_have_different_crs():
    origin = np.array([1_000_000, 8_400_000])  # at 60 degrees north, where a Web Mercator unit is 0.5 m
    roads = node_lines([origin + MAIN_ROAD, origin + SIDE_STREET], 3857)
    reference = node_lines([origin + np.array([(0, 10), (600, 10)])], 3857).to_crs(4326)
    network = conflate_networks(roads, reference).network
    assert (network.crs, network.component_count) == (reference.crs, 1)
    assert network.coordinates[[0, 3]].tolist() == reference.coordinates.tolist()
    missing = find_missing_roads(roads, reference).network
    assert (missing.crs, missing.lengths_m) == (roads.crs, pytest.approx([150], rel=0.01))


def test_excessive_length_is_rejected():
    with pytest.raises(InputError, match="limit of 100,000 km"):
        conflate_lines([[(0, 0), (1.5e8, 0)]], [MAIN_ROAD])


@given(GRID_LINES)
def test_identical_reference_lacks_nothing_and_empty_reference_lacks_all(lines):
    roads = node_lines(lines)
    assert not len(find_missing_roads(roads, roads).network)
    assert find_missing_roads(roads, node_lines([])).detected_m == pytest.approx(roads.lengths_m.sum())


@given(GRID_LINES, GRID_LINES)
def test_result_is_noded_and_reference_does_not_move(detected_lines, reference_lines):
    reference = node_lines(reference_lines)
    network = conflate_networks(node_lines(detected_lines), reference).network
    assert_noded(network)
    kept = select_category(network, "source", "reference")
    assert set(map(tuple, reference.coordinates)) <= set(map(tuple, kept.coordinates))
    assert kept.lengths_m.sum() == pytest.approx(reference.lengths_m.sum(), abs=0.05)
