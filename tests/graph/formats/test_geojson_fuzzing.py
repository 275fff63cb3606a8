"""Malformed GeoJSON gives a one-line InputError and no other exception."""

import copy
import json
import tracemalloc

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from roadseg import InputError
from roadseg.graph.formats.reader import read_lines, read_polygons

LINE = {"type": "LineString", "coordinates": [[10, 50], [10.001, 50]]}
POLYGON = {"type": "Polygon", "coordinates": [[[10, 50], [11, 50], [11, 51], [10, 50]]]}
GEOMETRIES = [
    LINE,
    {"type": "MultiLineString", "coordinates": [LINE["coordinates"]]},
    {"type": "GeometryCollection", "geometries": [POLYGON, {"type": "Point", "coordinates": [10, 50]}]},
]
DOCUMENT = {
    "type": "FeatureCollection",
    "crs": {"properties": {"name": "EPSG:4326"}},
    "roadseg": {"local": False, "footprint": POLYGON},
    "features": [
        {"type": "Feature", "properties": {"highway": "road", "width_m": 4, "other_tags": None}, "geometry": geometry}
        for geometry in GEOMETRIES
    ],
}
WORDS = st.sampled_from(
    [
        "type",
        "coordinates",
        "geometry",
        "geometries",
        "features",
        "properties",
        "code",
        "Feature",
        "FeatureCollection",
        "LineString",
        "MultiPolygon",
        "MultiPoint",
        "LinearRing",
        "highway",
        "\ud800",
        "a\nb",
        "",
    ]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.sampled_from([10**400, LINE, POLYGON]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(WORDS, children, max_size=3),
    max_leaves=5,
)


def generate_paths(value, path=()):
    """Yield the sequence of keys and indices of every value inside `value`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in items:
        yield (*path, key)
        yield from generate_paths(child, (*path, key))


def replace_value(document, path, value):
    result = parent = json.loads(json.dumps(document))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = copy.deepcopy(value)
    return result


def check_result_or_input_error(path):
    for read in (read_lines, read_polygons):
        for with_attributes in (False, True):
            try:
                layer = read(path, with_attributes=with_attributes)
            except InputError as error:
                assert "\n" not in str(error)
            else:
                assert np.isfinite(shapely.get_coordinates(layer.geometries)).all()
                assert all(len(values) == len(layer.geometries) for values in layer.attributes.values())


@pytest.mark.slow
@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.sampled_from(list(generate_paths(DOCUMENT))), JSON_VALUES)
def test_replaced_value_gives_result_or_input_error(tmp_path_factory, json_path, value):
    path = tmp_path_factory.getbasetemp() / "fuzzed.geojson"
    path.write_text(json.dumps(replace_value(DOCUMENT, json_path, value)))
    check_result_or_input_error(path)


@pytest.mark.parametrize("depth", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("opening", "closing"), [('{"type":"GeometryCollection","geometries":[', "]}"), ("[", "]")])
def test_deep_nesting_at_any_position_is_handled(tmp_path, depth, opening, closing):
    nested_text = opening * depth + json.dumps(LINE) + closing * depth
    json_paths = [("roadseg", "footprint"), ("crs", "properties", "name"), ("features", 0, "properties", "highway")]
    json_paths += [("features", 2, "geometry", "geometries", 0, "coordinates"), ("features", 0, "geometry")]
    for json_path in json_paths:
        text = json.dumps(replace_value(DOCUMENT, json_path, "NESTED")).replace('"NESTED"', nested_text)
        (path := tmp_path / "a.geojson").write_text(text)
        check_result_or_input_error(path)
    if opening != "[":
        with pytest.raises(InputError, match="nested more than 32 levels deep"):
            read_lines(path)


def test_memory_is_linear_in_number_of_distinct_keys(tmp_path):
    features = [{"type": "Feature", "properties": {f"key{index}": 1}, "geometry": LINE} for index in range(2000)]
    (path := tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    tracemalloc.start()
    read_lines(path, with_attributes=True)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 50 * path.stat().st_size
