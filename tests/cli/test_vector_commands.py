"""The `conflate`, `compare` and `convert` commands and functions, and the reference of `--missing-from`."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pytest
import shapely
from PIL import Image
from scenes import NORTH, WEST, list_files, write_street_mask

import roadseg
from roadseg.graph.formats.registry import OUTPUT_FORMATS
from roadseg.raster.output.preview import ROAD_COLOR, TRUE_POSITIVE_COLOR

MAIN_ROAD = [(0, 0), (600, 0)]
SIDE_STREET = [(300, 0), (300, 200)]
# The horizontal streets of `write_street_mask`, 4 m too far south.
MASK_STREETS = [[(-50, -y - 4), (400, -y - 4)] for y in (62, 182)]
EMPTY_COLLECTION = '{"type": "FeatureCollection", "features": []}'
COMMANDS = [
    ["conflate", "scene.roads.geojson", "map.gpkg"],
    ["compare", "map.gpkg", "scene.roads.geojson"],
    ["convert", "scene.roads.geojson"],
]
for_each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])


def create_table(lines, **columns):
    geometries = [shapely.LineString(np.add(line, (WEST, NORTH))) for line in lines]
    return gpd.GeoDataFrame(columns, geometry=geometries, crs=32611)


def write_osm(path, lines, tags, bounds=None):
    """Write OSM XML with one way for each line. Node `n` of way `w` has the id `10 * w + n`, counting from 1."""
    root = ElementTree.Element("osm", version="0.6")
    if bounds:
        box = create_table([bounds]).to_crs(4326).total_bounds.astype(str)
        ElementTree.SubElement(root, "bounds", dict(zip(("minlon", "minlat", "maxlon", "maxlat"), box, strict=True)))
    ways = []
    for way_id, line in enumerate(create_table(lines).to_crs(4326).geometry, 1):
        ways.append(way := ElementTree.Element("way", id=str(way_id), version="3"))
        for node_id, (x, y) in enumerate(line.coords, 10 * way_id + 1):
            ElementTree.SubElement(root, "node", id=str(node_id), version="1", lon=f"{x:.7f}", lat=f"{y:.7f}")
            ElementTree.SubElement(way, "nd", ref=str(node_id))
        for key, value in tags.items():
            ElementTree.SubElement(way, "tag", k=key, v=value)
    root.extend(ways)
    ElementTree.ElementTree(root).write(path)


@pytest.fixture(autouse=True)
def input_files(working_directory):
    create_table([MAIN_ROAD, SIDE_STREET], confidence=[0.9, 0.85]).to_crs(4326).to_file("scene.roads.geojson")
    create_table([[(0, 3), (600, 3)]], name=["Main <Street>"]).to_file("map.gpkg")


@pytest.mark.parametrize(
    ("command", "expected_path", "expected_values"),
    [
        (COMMANDS[0], "scene.conflated.geojson", {"reference_km": 0.6, "detected_km": 0.2, "offset_m": 3}),
        (COMMANDS[1], "scene.changes.geojson", {"added_km": 0.2, "removed_km": 0, "unchanged_km": 0.6}),
        (COMMANDS[2], "scene.converted.geojson", {"filtered_km": 0}),
        ([*COMMANDS[2], "--format", "pbf"], "scene.roads.osm.pbf", {}),
    ],
)
def test_default_name_and_json_record(run_command, command, expected_path, expected_values):
    (record,) = run_command(*command, "--json").records
    assert (record["outputs"], record["edges"], record["components"]) == ({"roads": expected_path}, 3, 1)
    assert {key: record[key] for key in expected_values} == pytest.approx(expected_values, rel=0.03)
    assert roadseg.read_network(expected_path).component_count == 1


def test_summary_and_preview(run_command):
    result = run_command(*COMMANDS[1], "--preview")
    assert "0.80 km of road in 1 component, 0.20 km added, 0.00 km removed, 0.60 km unchanged" in result.stdout
    assert (np.asarray(Image.open("scene.changes.preview.png")) == TRUE_POSITIVE_COLOR).all(2).sum() > 500


@for_each_command
def test_existing_files_are_protected(run_command, command):
    Path("out.gpkg").write_text("precious")
    assert "--overwrite" in run_command(*command, "-o", "out.gpkg").stderr
    result = run_command(*command, "-o", "scene.roads.geojson", "--overwrite")
    assert (result.exit_status, "is an input" in result.stderr) == (1, True)
    assert Path("out.gpkg").read_text() == "precious"


@for_each_command
def test_corrupt_input_gives_one_line_and_no_output(run_command, working_directory, command):
    Path("scene.roads.geojson").write_text('{"type": "Feat')
    result = run_command(*command, "-o", "out.gpkg")
    assert (result.exit_status, len(result.stderr.splitlines())) == (1, 1)
    assert "scene.roads.geojson" in result.stderr
    assert list_files(working_directory) == ["map.gpkg", "scene.roads.geojson"]


@for_each_command
def test_empty_roads_are_valid(run_command, command):
    Path("scene.roads.geojson").write_text(EMPTY_COLLECTION)
    features = json.loads(run_command(*command, "-o", "-").stdout)["features"]
    assert len(features) == (command[0] != "convert")


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        (["convert", "map.gpkg", "--min-confidence", "80"], 2, "from 0 to 1"),
        (["convert", "map.gpkg", "--min-confidence", "0.5"], 1, "no numeric `confidence`"),
        (["convert", "map.gpkg", "--min-component-length", "nan"], 2, "at least 0"),
        (["convert", "map.gpkg", "--snap", "1e9"], 2, "from 0 to 50"),
        (["convert", "local.gpkg", "--format", "osm"], 1, "no georeferencing"),
        (["conflate", "local.gpkg", "map.gpkg"], 1, "assign a CRS to local.gpkg"),
        (["compare", "map.gpkg", "local.gpkg"], 1, "assign a CRS to local.gpkg"),
    ],
)
def test_invalid_arguments(run_command, arguments, expected_status, expected_text):
    roadseg.convert(shapely.LineString([(0, 0), (500, -500)]), "local.gpkg")
    result = run_command(*arguments)
    assert (result.exit_status, expected_text in result.stderr) == (expected_status, True)


@pytest.mark.parametrize("format_name", OUTPUT_FORMATS)
def test_conflated_network_round_trips(run_command, format_name):
    (record,) = run_command(*COMMANDS[0], "--format", format_name, "--json").records
    network = roadseg.convert(record["outputs"]["roads"])
    assert (len(network), network.component_count) == (3, 1)
    assert set(network.attributes["name"]) == {"Main <Street>", None}


def test_convert_applies_both_filters(run_command):
    lines = [MAIN_ROAD, SIDE_STREET, [(0, 100), (50, 100)]]
    create_table(lines, confidence=[0.9, 0.4, 0.9]).to_file("edited.shp")
    (record,) = run_command(
        "convert", "edited.shp", "--min-confidence=0.5", "--min-component-length=60", "--json"
    ).records
    assert (record["edges"], record["filtered_km"]) == (1, pytest.approx(0.25, rel=0.01))


def test_compare_warns_about_different_areas(run_command):
    create_table([[(9000, 0), (9500, 0)]]).to_file("elsewhere.gpkg")
    assert "almost no road in common" in run_command("compare", "map.gpkg", "elsewhere.gpkg").stderr


def test_compare_reads_two_layers_of_one_file(run_command):
    create_table([MAIN_ROAD, SIDE_STREET]).to_file("map.gpkg", layer="before")
    (record,) = run_command("compare", "map.gpkg", "map.gpkg", "--old-layer=before", "--layer=map", "--json").records
    assert record["removed_km"] == pytest.approx(0.2, rel=0.01)


def test_functions_accept_objects_and_write_nothing(working_directory):
    roads, reference = gpd.read_file("scene.roads.geojson"), gpd.read_file("map.gpkg")
    network = roadseg.conflate(roadseg.convert(roads), reference)
    assert network.crs == reference.crs
    np.testing.assert_allclose(network.coordinates, roadseg.conflate("scene.roads.geojson", "map.gpkg").coordinates)
    assert roadseg.compare(network, reference, crs=4326).attributes["change"].tolist().count("removed") == 1
    assert list_files(working_directory) == ["map.gpkg", "scene.roads.geojson"]
    with pytest.raises(roadseg.UsageError, match="GeoDataFrame"):
        roadseg.conflate(roads, 5)
    with pytest.raises(roadseg.UsageError, match="--min-confidence must be a number"):
        roadseg.compare(roads, roads, min_confidence="0.5")


def test_osm_output_reuses_ids_and_holds_whole_streets(run_command):
    detected = [MAIN_ROAD, [(200.7, 0), (200.7, 200)], [(400, -200), (400, 200)]]
    create_table(detected).to_file("detected.gpkg")
    write_osm("map.osm", [[(0, 0), (200, 0), (600, 0)]], {"highway": "primary", "source": "survey"})
    assert run_command("conflate", "detected.gpkg", "map.osm", "-o", "edit.osm").exit_status == 0
    ways = {int(way.get("id")): way for way in ElementTree.parse("edit.osm").iter("way")}
    node_ids = {way_id: [int(node.get("ref")) for node in way.iter("nd")] for way_id, way in ways.items()}
    first, second, inserted, last = node_ids.pop(1)
    assert (first, second, last, ways[1].get("action")) == (11, 12, 13, "modify")
    assert {tag.get("k"): tag.get("v") for tag in ways[1].iter("tag")} == {"highway": "primary", "source": "survey"}
    side_street, cross_street = node_ids.values()
    assert 12 in side_street
    assert inserted in cross_street[1:-1]


@pytest.mark.slow
def test_commands_do_not_import_torch():
    code = "import sys; from roadseg.cli.app import run_cli; "
    code += f"sys.exit(any(map(run_cli, {COMMANDS})) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class TestMissingFrom:
    @pytest.fixture
    def find_missing(self, run_command, working_directory):
        write_street_mask(working_directory / "a.tif")
        return lambda reference, *options: run_command("vectorize", "a.tif", "--missing-from", reference, *options)

    def test_ends_touch_reference_and_outputs_show_it(self, find_missing):
        reference = create_table(MASK_STREETS)
        reference.to_file("streets.gpkg")
        result = find_missing("streets.gpkg", "-o", "new.gpkg", "--preview")
        assert "0.72 km in the reference, 0.72 km missing from it" in result.stdout
        positions, degrees = roadseg.read_network("new.gpkg").nodes()
        assert shapely.distance(shapely.points(positions[degrees == 2]), reference.union_all()) == pytest.approx(
            [0] * 6, abs=0.01
        )
        pixels = np.asarray(Image.open("new.preview.png"))
        assert all((pixels == color).all(2).sum() > 2000 for color in (TRUE_POSITIVE_COLOR, ROAD_COLOR))

    @pytest.mark.parametrize("highway", ["cycleway", "path", "pedestrian", "construction"])
    def test_every_highway_counts_as_mapped(self, find_missing, highway):
        write_osm("map.osm", MASK_STREETS, {"highway": highway})
        assert find_missing("map.osm", "--json").records[0]["length_km"] == pytest.approx(0.72, rel=0.02)

    def test_reference_may_be_empty(self, find_missing):
        write_osm("rivers.osm", MASK_STREETS, {"waterway": "river"})
        Path("empty.geojson").write_text(EMPTY_COLLECTION)
        for name in ("rivers.osm", "empty.geojson"):
            result = find_missing(name, "--json", "--overwrite")
            assert (result.records[0]["length_km"], "warning" in result.stderr) == (
                pytest.approx(1.44, rel=0.02),
                False,
            )

    def test_roads_outside_extract_are_not_missing(self, find_missing):
        write_osm("map.osm", MASK_STREETS, {"highway": "residential"}, bounds=[(-50, -300), (120, 50)])
        (record,) = find_missing("map.osm", "--json").records
        assert (record["length_km"], record["outside_km"]) == pytest.approx((0.24, 0.96), rel=0.02)

    def test_reference_of_another_area_gives_warning(self, find_missing):
        create_table([[(9000, 0), (9500, 0)]]).to_file("elsewhere.gpkg")
        assert "matches none" in find_missing("elsewhere.gpkg").stderr
