"""Noding, filtering and clipping of arbitrary lines."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from line_layers import GRID_LINES, assert_noded, create_layer, create_street_grid, list_junctions, node_lines

from roadseg.errors import InputError
from roadseg.graph.matching.editing import clip_network, merge_edges
from roadseg.graph.matching.filtering import filter_network
from roadseg.graph.matching.noding import node_layer

MAIN_ROAD = [(0, 0), (200, 0)]
CROSS_ROAD = [(100, -100), (100, 100)]


def test_crossing_becomes_junction_and_parts_keep_attributes():
    network = node_lines([MAIN_ROAD, CROSS_ROAD], name=["Main", "Cross"], length_m=[1.0, 2.0])
    assert list_junctions(network) == [[100, 0]]
    assert {name: values.tolist() for name, values in network.attributes.items()} == {
        "name": ["Main", "Main", "Cross", "Cross"]
    }


@pytest.mark.parametrize(
    "tags", [{"bridge": [None, "yes"]}, {"tunnel": ["yes", "no"]}, {"layer": [0, 1]}, {"highway": ["motorway", None]}]
)
def test_tagged_overpass_is_not_joined(tags):
    assert node_layer(create_layer([MAIN_ROAD, CROSS_ROAD], **tags), join_crossings=True).component_count == 2


@pytest.mark.parametrize(("end_y", "expected_junctions"), [(0, 1), (1.5, 1), (-1.5, 1), (3, 0)])
def test_undershoot_and_overshoot_are_snapped(end_y, expected_junctions):
    network = node_layer(create_layer([MAIN_ROAD, [(100, 100), (100, end_y)]]), snap_m=2)
    assert list_junctions(network) == [[100, 0]] * expected_junctions
    assert len(network) == 2 + expected_junctions


def test_dead_ends_that_face_each_other_are_joined():
    network = merge_edges(node_layer(create_layer([MAIN_ROAD, [(201, 0.5), (300, 0)]]), snap_m=2))
    assert network.lengths_m == pytest.approx([300], abs=0.1)


def test_short_line_and_short_stub_survive_snapping():
    lines = [[(0, 0), (100, 0), (200, 0)], [(0, 50), (1, 50)], [(100, 0), (105, 1.5)]]
    assert sorted(node_layer(create_layer(lines), snap_m=2).lengths_m) == pytest.approx([1, 5.2, 100, 100], abs=0.1)


def test_repeated_and_degenerate_lines_are_dropped():
    assert node_lines([MAIN_ROAD, MAIN_ROAD[::-1], [(5, 5), (5, 5)]]).lengths_m.tolist() == [200]


@pytest.mark.parametrize(
    ("diagonal", "node_id", "join_crossings", "is_joined"),
    [
        ([(100, 100), (300, 200)], 7, False, False),
        ([(100, 100), (300, 200)], 7, True, True),
        ([(100, 100), (300, 200)], None, False, True),
        ([(100, 110), (300, 190)], 7, False, True),
    ],
    ids=["overpass", "forced", "null node id", "ends without a shared vertex"],
)
def test_untagged_crossing_in_noded_network(diagonal, node_id, join_crossings, is_joined):
    grid = create_street_grid(5)
    layer = create_layer([*grid, diagonal], u=[*range(len(grid)), node_id])
    assert ([200, 150] in list_junctions(node_layer(layer, join_crossings=join_crossings))) == is_joined


def test_geographic_vertices_are_unchanged():
    lines = [[(10.1234567, 60.0), (10.2, 60.0)], [(10.15, 59.99), (10.15, 60.01)]]
    network = node_lines(lines, 4326)
    assert len(network.coordinates) == 8
    assert {tuple(point) for line in lines for point in line} < set(map(tuple, network.coordinates.tolist()))
    assert network.nodes()[0][network.nodes()[1] == 4] == pytest.approx(np.array([[10.15, 60]]), abs=3e-7)


@pytest.mark.parametrize(
    "lines", [[[(179.999, 0), (180, 0)], [(-180, 0), (-179.999, 0)]], [[(179.999, 0), (-179.999, 0)]]]
)
def test_line_across_antimeridian_is_continuous(lines):
    assert merge_edges(node_lines(lines, 4326)).lengths_m == pytest.approx([222.6], abs=0.1)


def test_lines_that_all_overlap_are_rejected():
    endpoints = np.random.default_rng(0).uniform(0, 1000, (5000, 2, 2))
    with pytest.raises(InputError, match="overlaps more than"):
        node_lines(endpoints)


@given(GRID_LINES)
def test_noding_preserves_geometry_and_is_idempotent(lines):
    network = node_lines(lines)
    assert_noded(network)
    expected = shapely.multilinestrings(create_layer(lines).geometries) if lines else shapely.LineString()
    assert shapely.covers(expected.buffer(0.1), network.lines()).all()
    assert network.lengths_m.sum() == pytest.approx(shapely.union_all(expected).length, abs=0.5)
    assert len(node_lines([line.coords for line in network.lines()])) == len(network)


def test_merging_averages_measurements_by_length():
    lines = [[(0, 0), (100, 0)], [(400, 0), (100, 0)]]
    network = merge_edges(node_lines(lines, width_m=[4.0, 8.0], bridged_m=[1.0, 2.0], name=["A", "A"]))
    assert network.coordinates.tolist() == [[0, 0], [100, 0], [400, 0]]
    assert (network.attributes["width_m"], network.attributes["bridged_m"]) == pytest.approx((7, 3))


@pytest.mark.parametrize("columns", [{"name": ["A", "B"]}, {"oneway": ["yes", "yes"]}, {"confidence": [0.5, None]}])
def test_merging_loses_no_attribute_or_direction(columns):
    assert len(merge_edges(node_lines([[(0, 0), (100, 0)], [(400, 0), (100, 0)]], **columns))) == 2


def test_component_filter_applies_after_confidence_filter():
    lines = [MAIN_ROAD, [(100, 0), (100, 50)], [(100, 50), (100, 90)], [(0, 300), (200, 300)]]
    network = node_lines(lines, confidence=[0.9, 0.2, 0.9, None])
    filtered = filter_network(network, min_confidence=0.9, min_component_length_m=50)
    assert filtered.lengths_m.tolist() == [200, 200]


@given(GRID_LINES)
def test_clipping_matches_shapely(lines):
    network, polygon = node_lines(lines), shapely.box(50, 80, 400, 410).difference(shapely.box(150, 150, 250, 250))
    expected_m = shapely.length(shapely.intersection(network.lines(), polygon)).sum()
    assert clip_network(network, polygon).lengths_m.sum() == pytest.approx(expected_m, abs=1e-6)
