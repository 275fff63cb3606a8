"""Filtering lines by their attributes, in any format."""

import logging

import geopandas as gpd
import pyogrio
import pytest
import shapely

from roadseg.graph.attributes import normalize_column
from roadseg.graph.formats.reader import read_lines
from roadseg.graph.road_classes import find_grade_separated, select_lines

# Each table has a road, a highway that is not a road, and a line that is no highway.
TABLES = {
    "osm": {"highway": ["residential", "footway", None], "railway": [None, None, "rail"]},
    "upper_case": {"HIGHWAY": ["Primary", "construction", ""]},
    "hstore": {"other_tags": ['"name"=>"a \\"b\\"","highway"=>"service"', '"highway"=>"path"', '"power"=>"line"']},
    "overture": {"subtype": ["road", "road", "rail"], "class": ["unknown", "cycleway", "unknown"]},
    "roads_file": {"u": [0, 1, 2], "v": [3, 4, 5], "length_m": [1.0] * 3}
    | {"highway": [None, "steps", None], "waterway": [None, None, "river"]},
}


def normalize_table(table):
    return {name: normalize_column(values) for name, values in table.items()}


@pytest.mark.parametrize("suffix", [None, "geojson", "gpkg", "shp", "parquet", "csv"])
@pytest.mark.parametrize("table_name", TABLES)
def test_selection_is_independent_of_format(tmp_path, caplog, table_name, suffix):
    lines = [shapely.LineString([(x, 0), (x, 0.001)]) for x in range(3)]
    source = table = gpd.GeoDataFrame(TABLES[table_name], geometry=lines, crs=4326)
    if suffix:
        source = tmp_path / f"a.{suffix}"
        {"parquet": table.to_parquet, "csv": table.to_csv}.get(suffix, table.to_file)(source)
    with caplog.at_level(logging.INFO, "roadseg"):
        assert read_lines(source).geometries.tolist() == lines[:1]
    assert "excluded 2 of 3 lines" in caplog.text
    assert read_lines(source, selection="reference", with_attributes=True).geometries.tolist() == lines[:2]
    assert read_lines(source, selection="all").geometries.tolist() == lines


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"highway": ["I-95", None]}, [True, True]),
        ({"highway": [None, None]}, [True, True]),
        ({"highway": [1, 0]}, [True, True]),
        ({"class": ["primary", "local"]}, [True, True]),
        ({"subtype": ["road", "ramp"], "class": ["primary", "local"]}, [True, True]),
        ({"railway": ["N", "Y"]}, [True, True]),
        ({"highway": [None, None], "waterway": ["river", "stream"]}, [False, False]),
        ({"highway": ["footway", "path"]}, [False, False]),
        ({"highway": ["primary", "bus_stop"], "railway": ["tram", None]}, [True, False]),
        ({"highway": [["footway", "service"], "steps;path"]}, [True, False]),
        ({"fclass": ["track_grade2", "bridleway"]}, [True, False]),
    ],
)
def test_only_known_classifications_exclude_lines(table, expected):
    assert select_lines(normalize_table(table), 2, "roads").tolist() == expected


@pytest.mark.slow
def test_ogr2ogr_conversion_of_osm_is_read_without_layer_option(tmp_path):
    nodes = "".join(f'<node id="{i}" lat="50.00{i}" lon="10"/>' for i in (1, 2))
    tags = ('k="highway" v="primary"', 'k="waterway" v="river"', 'k="power" v="line"')
    ways = "".join(f'<way id="{i}"><nd ref="1"/><nd ref="2"/><tag {tag}/></way>' for i, tag in enumerate(tags, 1))
    (osm_path := tmp_path / "a.osm").write_text(f'<osm version="0.6">{nodes}{ways}</osm>')
    for layer, geometry_type in pyogrio.list_layers(osm_path):
        table = pyogrio.read_dataframe(osm_path, layer=layer)
        pyogrio.write_dataframe(table, tmp_path / "a.gpkg", layer=layer, geometry_type=geometry_type)
    assert len(read_lines(tmp_path / "a.gpkg").geometries) == 1


@pytest.mark.parametrize(
    "table",
    [
        {"bridge": ["viaduct", "no", None]},
        {"tunnel": ["T", "F", "F"]},
        {"layer": ["-1", "0", "roads"]},
        {"other_tags": ['"bridge"=>"yes"', '"name"=>"bridge"', None]},
        {"road_flags": [[{"values": ["is_bridge"]}], [{"values": ["is_link"]}], None]},
    ],
)
def test_bridges_and_tunnels_are_found(table):
    assert find_grade_separated(normalize_table(table), 3).tolist() == [True, False, False]
