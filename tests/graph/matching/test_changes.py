"""Change detection between two networks."""

import pytest
import shapely
from hypothesis import given
from line_layers import GRID_LINES, assert_noded, create_street_grid, node_lines, select_category

from roadseg.errors import InputError
from roadseg.graph.matching.changes import compare_networks

GRID = create_street_grid(4)


def measure_changes(old, new, **options):
    """Return the added, removed and unchanged lengths in whole metres."""
    network = compare_networks(old, new, **options).network
    changes = ("added", "removed", "unchanged")
    return [round(select_category(network, "change", change).lengths_m.sum()) for change in changes]


def create_prediction(extra_line=None, confidence=None):
    if extra_line is None:
        return node_lines(GRID, confidence=[0.95] * len(GRID))
    return node_lines([*GRID, extra_line], confidence=[0.95] * len(GRID) + [confidence])


def test_changes_are_found_despite_offset():
    old = node_lines([*create_street_grid(4, (2, -3)), [(102, -3), (102, -153)]])
    new = node_lines([*GRID, [(150, 0), (150, 100)]])
    assert measure_changes(old, new) == pytest.approx([100, 150, 2400], abs=1)
    assert compare_networks(old, new).network.component_count == 1


@pytest.mark.parametrize(
    ("length_m", "confidence", "min_confidence", "is_change"),
    [
        (60, 0.95, None, True),
        (25, 0.95, None, False),
        (60, 0.8, None, False),
        (300, 0.8, None, True),
        (300, 0.5, None, False),
        (60, None, None, True),
        (60, 0.5, 0.5, True),
        (300, 0.95, 0.96, False),
    ],
)
def test_change_requires_length_and_confidence(length_m, confidence, min_confidence, is_change):
    without, with_street = create_prediction(), create_prediction([(100, 0), (100, -length_m)], confidence)
    expected_m = length_m * is_change
    assert measure_changes(without, with_street, min_confidence=min_confidence)[:2] == [expected_m, 0]
    assert measure_changes(with_street, without, min_confidence=min_confidence) == [0, expected_m, 2400]


@pytest.mark.parametrize(("old_confidence", "expected_m"), [(0.95, 100), (0.8, 0)])
def test_collapse_of_confidence_is_a_change(old_confidence, expected_m):
    old, new = (create_prediction([(150, 0), (150, 100)], confidence) for confidence in (old_confidence, 0.5))
    assert measure_changes(old, new)[:2] == [0, expected_m]
    assert measure_changes(new, old)[:2] == [expected_m, 0]


def test_only_common_footprint_is_compared():
    old = node_lines([[(0, 0), (600, 0)], [(100, 0), (100, 90)]], footprint=shapely.box(0, -100, 600, 100))
    new = node_lines([[(300, 0), (900, 0)], [(800, 0), (800, 90)]], footprint=shapely.box(300, -100, 900, 100))
    assert measure_changes(old, new) == [0, 0, 300]
    assert compare_networks(old, new).network.footprint.bounds == (300, -100, 600, 100)


def test_disjoint_footprints_are_rejected():
    old, new = (node_lines([], footprint=shapely.box(x, 0, x + 100, 100)) for x in (0, 500))
    with pytest.raises(InputError, match="no area in common"):
        compare_networks(old, new)


@given(GRID_LINES, GRID_LINES)
def test_result_is_noded_and_contains_new_network(old_lines, new_lines):
    old, new = node_lines(old_lines), node_lines(new_lines)
    assert measure_changes(new, new)[:2] == [0, 0]
    network = compare_networks(old, new).network
    assert_noded(network)
    current_m = network.lengths_m[network.attributes["change"] != "removed"].sum()
    assert current_m == pytest.approx(new.lengths_m.sum(), abs=0.05)
