"""Normalizing, concatenating and building attribute columns."""

from datetime import date

import numpy as np
import pytest

from roadseg import InputError
from roadseg.graph.attributes import concatenate_attributes, list_values, normalize_column
from roadseg.graph.formats.parsers.raw_layer import ReadRequest, build_attributes
from roadseg.graph.road_classes import parse_other_tags


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None, 2**60], [1, None, 2**60]),
        ([1, 2.5, None], [1.0, 2.5, None]),
        (["007", 7, True, float("nan")], ["007", "7", "true", None]),
        ([2**70], [str(2**70)]),
        ([date(2020, 1, 2), b"\x01"], ["2020-01-02", "01"]),
        ([{"a": np.array([1])}, ["é"]], ['{"a": [1]}', '["é"]']),
        (np.array([1, 2], np.uint8), [1, 2]),
        ([np.int32(1), None], [1, None]),
    ],
)
def test_values_are_normalized(values, expected):
    assert repr(list_values(normalize_column(values))) == repr(expected)


def test_concatenation_fills_missing_columns_with_nulls():
    first, second = {"id": np.array([7]), "ref": np.array([1])}, {"ref": np.array(["A"]), "width_m": np.array([2.0])}
    result = concatenate_attributes([(first, 1), (second, 1)])
    assert repr({name: list_values(values) for name, values in result.items()}) == repr(
        {"id": [7, None], "ref": ["1", "A"], "width_m": [None, 2.0]}
    )


def test_rare_keys_of_wide_table_go_to_other_tags():
    records = [{"name": "x", f"key{index}": 'a "b"\\'} for index in range(500)]
    attributes = build_attributes([*records, {"highway": "x"}], ReadRequest("a.osm", "Line"))
    assert len(attributes) == 102
    assert "highway" in attributes
    assert parse_other_tags(attributes["other_tags"][499]) == {"key499": 'a "b"\\'}


def test_attribute_count_of_one_feature_is_limited():
    with pytest.raises(InputError, match="more than 1,000 attributes"):
        build_attributes([dict.fromkeys(map(str, range(1001)))], ReadRequest("a.geojson", "Line"))
