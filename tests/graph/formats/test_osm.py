"""OSM input, OSM output that connects to an OSM reference, and routing on the output."""

import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import osmium
import osmnx as ox
import pytest
from networks import build_network

from roadseg import InputError
from roadseg.graph.formats.reader import read_lines
from roadseg.graph.network_reader import read_network

STREET = '<tag k="highway" v="residential"/>'
ORIGIN = (500_000, 4_000_000)
# A direct road from node 0 to node 2 through node 1, a detour between nodes 1 and 2, and a side street to node 3.
TOWN = [
    [(0, 0), (300, 0)],
    [(300, 0), (700, 0)],
    [(300, 0), (300, 200), (400, 200)],
    [(300, 0), (300, -100), (700, -100), (700, 0)],
]


def format_nodes(node_ids):
    """Return nodes on the parallel at 50 degrees, 0.001 degrees apart."""
    return "".join(f'<node id="{i}" version="3" lat="50" lon="{10 + abs(i) / 1000}"/>' for i in node_ids)


def format_way(way_id, node_ids, tags=STREET, attributes=""):
    references = "".join(f'<nd ref="{node_id}"/>' for node_id in node_ids)
    return f'<way id="{way_id}" version="7" {attributes}>{references}{tags}</way>'


def write_osm(path, *elements):
    path.write_text(f'<?xml version="1.0"?>\n<osm version="0.6">{"".join(elements)}</osm>')
    return path


def read_node_numbers(path, **options):
    lines = read_lines(path, **options).geometries
    return [[round((x - 10) * 1000) for x, _ in line.coords] for line in lines]


@pytest.mark.parametrize("with_attributes", [False, True])
def test_clipped_closed_and_deleted_ways(tmp_path, with_attributes):
    path = write_osm(
        tmp_path / "a.osm",
        format_way(1, [1, 2, 98, 99, 3, 4, 97, 5]),
        format_way(2, [5, 6, 7, 5], STREET + '<tag k="landuse" v="residential"/>'),
        format_way(3, [1, 7], attributes="action='delete'"),
        format_way(4, [1, 6], attributes='visible="false"'),
        format_way(5, [1, 2, 3, 1], STREET + '<tag k="area" v="yes"/>'),
        format_nodes([7, 6, 5, 4, 3, 2, 1]),
    )
    assert read_node_numbers(path, with_attributes=with_attributes) == [[1, 2], [3, 4], [5, 6, 7, 5]]


@pytest.mark.parametrize("name", ["a.osm.bz2", "a.osm.pbf", "a.osm.gz"])
def test_osm_encodings_are_read(tmp_path, name):
    source_path = write_osm(tmp_path / "a.osm", format_nodes([1, 2]), format_way(1, [1, 2]))
    with osmium.SimpleWriter(tmp_path / name) as writer:
        osmium.apply(source_path, writer)
    assert read_node_numbers(tmp_path / name) == [[1, 2]]
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="is corrupt"):
        read_lines(tmp_path / name)


def test_locations_in_ways_are_read_and_missing_nodes_are_reported(tmp_path):
    way = f'<way id="1"><nd ref="1" lat="50" lon="10.001"/><nd ref="2" lat="50" lon="10.002"/>{STREET}</way>'
    assert read_node_numbers(write_osm(tmp_path / "a.osm", way)) == [[1, 2]]
    with pytest.raises(InputError, match="no highway with its nodes"):
        read_lines(write_osm(tmp_path / "a.osm", format_way(1, [1, 2])))


def test_reference_may_be_empty_and_has_bounds_as_footprint(tmp_path):
    bounds = [f'<bounds minlat="50" minlon="{x}" maxlat="51" maxlon="{x + 1}"/>' for x in (10, 12)]
    river = format_way(1, [1, 2], '<tag k="waterway" v="river"/>')
    layer = read_lines(write_osm(tmp_path / "a.osm", *bounds, format_nodes([1, 2]), river), selection="reference")
    assert (len(layer.geometries), layer.footprint.area, layer.footprint.bounds) == (0, 2, (10, 50, 13, 51))


@pytest.fixture
def connected_network(tmp_path):
    """Detected edges: a street that crosses way 20 between nodes 1 and 2, and one that ends at node 3."""
    tags = STREET + '<tag k="name" v="A &amp; B"/>'
    signal = '<node id="3" version="4" lat="50" lon="10.003"><tag k="highway" v="traffic_signals"/></node>'
    elements = [format_nodes([1, 2, 5, 6, -7]), signal, format_way(20, [1, 2, 3, 99], tags), format_way(-1, [5, 6, -7])]
    reference = read_lines(write_osm(tmp_path / "reference.osm", *elements), with_attributes=True)
    lines = [
        [(10.0015, 50.001), (10.0015, 50)],
        [(10.0015, 49.999), (10.0015, 50)],
        [(10.0015, 50.001), (10.0012, 50.001), (10.0012, 50)],
        [(10.003, 50.001), (10.003, 50)],
    ]
    return replace(build_network(lines, 4326).to_crs(32632), osm=reference.osm)


def test_output_reuses_reference_ids_and_holds_whole_streets(connected_network, tmp_path):
    connected_network.to_file(path := tmp_path / "result.osm")
    root = ElementTree.parse(path).getroot()
    ways = {int(way.get("id")): [int(node.get("ref")) for node in way.iter("nd")] for way in root.iter("way")}
    first, first_inserted, second_inserted, *others = ways.pop(20)
    assert (first, others) == (1, [2, 3, 99])
    assert root.find("way[@id='20']").attrib == {"id": "20", "version": "7", "action": "modify"}
    assert [tag.get("v") for tag in root.findall("way[@id='20']/tag")] == ["residential", "A & B"]
    assert (root.find("node[@id='3']").get("version"), root.find("node[@id='3']/tag").get("v")) == (
        "4",
        "traffic_signals",
    )

    assert max(ways) < -1
    assert max(first_inserted, second_inserted) < -7
    crossing_street, corner_street, side_street = ways.values()
    assert (len(crossing_street), crossing_street[1]) == (3, second_inserted)
    assert (corner_street[-1], side_street[-1]) == (first_inserted, 3)
    assert root.find("way[@id='-2']/tag[@k='roadseg:bridged_m']").get("v") == "4.0"
    assert read_network(path).component_count == 1


def test_reference_edges_are_written_as_their_original_ways(tmp_path):
    ways = format_way(20, [1, 2, 3]), format_way(21, [2, 4])
    network = read_network(write_osm(tmp_path / "a.osm", format_nodes([1, 2, 3, 4]), *ways))
    assert len(network) == 3
    network.to_file(path := tmp_path / "result.osm")
    assert read_network(path).osm.ways == network.osm.ways
    assert "action" not in path.read_text()


def test_modified_objects_of_reference_stay_modified(tmp_path):
    moved_node = format_nodes([2]).replace("<node ", "<node action='modify' ")
    ways = format_way(20, [1, 2], attributes="action='modify'"), format_way(21, [2, 3])
    read_network(write_osm(tmp_path / "a.osm", format_nodes([1, 3]), moved_node, *ways)).to_file(tmp_path / "b.osm")
    assert [item.get("id") for item in ElementTree.parse(tmp_path / "b.osm").iterfind("*[@action]")] == ["2", "20"]


def test_pbf_has_positive_sorted_ids(connected_network, tmp_path):
    connected_network.to_file(path := tmp_path / "result.osm.pbf")
    keys = [(item.type_str(), item.id) for item in osmium.FileProcessor(path)]
    assert keys == sorted(set(keys))
    assert min(object_id for _, object_id in keys) > 0
    assert {("n", 3), ("w", 20)} <= set(keys)
    assert ("n", 99) not in keys  # the id of a node that the extract lacks is not reused
    assert read_network(path).component_count == 1


@pytest.mark.parametrize("via_file", [False, True])
def test_osmnx_routes_by_travel_time(tmp_path, via_file):
    attributes = {
        "highway": np.array([None, "service", None, "primary"], object),
        "maxspeed": np.array([None, "10", None, "60"], object),
        "oneway": np.array([None, None, "-1", "yes"], object),
    }
    network = replace(build_network(TOWN, 32611, ORIGIN), attributes=attributes)
    network.to_file(path := tmp_path / "a.graphml")
    graph = ox.load_graphml(path) if via_file else network.to_networkx()
    graph = ox.add_edge_travel_times(ox.add_edge_speeds(graph, fallback=30))

    def get_travel_time_s(source, target):
        route = ox.shortest_path(graph, source, target, weight="travel_time")
        return route and ox.routing.route_to_gdf(graph, route, weight="travel_time").travel_time.sum()

    assert get_travel_time_s(0, 2) == pytest.approx(3.6 * (300 / 30 + 600 / 60), rel=0.001)
    assert get_travel_time_s(2, 0) == pytest.approx(3.6 * (400 / 10 + 300 / 30), rel=0.001)
    assert (get_travel_time_s(3, 0), get_travel_time_s(0, 3)) == (pytest.approx(72, rel=0.001), None)


@pytest.mark.parametrize("via_file", [False, True])
def test_osmnx_adds_travel_times_to_detected_roads_without_arguments(tmp_path, via_file):
    network = build_network(TOWN, 32611, ORIGIN)
    network.to_file(path := tmp_path / "a.graphml")
    graph = ox.add_edge_travel_times(ox.add_edge_speeds(ox.load_graphml(path) if via_file else network.to_networkx()))
    assert graph.edges[0, 1, 0]["travel_time"] == pytest.approx(3.6 * 300 / 30, rel=0.001)
    assert "maxspeed" not in read_network(path).attributes


@pytest.mark.skipif(not shutil.which("routino-router"), reason="requires Routino (Debian package `routino`)")
def test_routino_routes_on_pbf(tmp_path):
    network = build_network(TOWN, 32611, ORIGIN)
    network.to_file(tmp_path / "roads.osm.pbf")
    subprocess.run(["planetsplitter", "--prune-none", "roads.osm.pbf"], cwd=tmp_path, check=True, capture_output=True)
    points, _ = network.to_crs(4326).nodes()
    waypoints = [
        f"--{axis}{i}={value}" for i in (1, 2) for axis, value in zip(("lon", "lat"), points[i + 1], strict=True)
    ]
    command = ["routino-router", "--transport=motorcar", "--shortest", "--output-gpx-track", "--output-stdout"]
    track = subprocess.run([*command, *waypoints], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    positions = [(float(x), float(y)) for y, x in re.findall(r'<trkpt lat="(.*?)" lon="(.*?)"', track)]
    assert build_network([positions], 4326).lengths_m[0] == pytest.approx(700, abs=2)
