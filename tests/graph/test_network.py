"""Measuring, reprojecting and converting a RoadNetwork."""

from xml.etree import ElementTree

import geopandas as gpd
import networkx as nx
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from networks import build_network
from pyproj import Geod, Transformer

from roadseg import InputError, UsageError

T_JUNCTION = [[(0, 0), (300, 0)], [(300, 0), (700, 0)], [(300, 0), (300, 200), (400, 200)]]


@pytest.mark.parametrize(
    ("crs", "centre"),
    [(32611, (-117, 36)), (3857, (10, 60)), (4326, (10, 60)), (2229, (-118, 34)), (32660, (179.999, 52))],
)
def test_lengths_and_area_are_geodesic_in_any_crs(crs, centre):
    network = build_network(T_JUNCTION, f"+proj=aeqd +lon_0={centre[0]} +lat_0={centre[1]} +datum=WGS84").to_crs(crs)
    assert network.lengths_m == pytest.approx([300, 400, 300], abs=0.01)
    assert network.area_km2 == pytest.approx(0.72 * 0.22, rel=1e-4)
    assert network.footprint.contains(shapely.multilinestrings(network.lines()))


def test_long_edge_is_densified_before_reprojection():
    origin = np.array([500_000, 6_650_000])
    line = build_network([[(0, 0), (10_000, 0)]], 32632, origin).to_crs(4326).lines()[0]
    expected_point = Transformer.from_crs(32632, 4326, always_xy=True).transform(*(origin + np.array([5250, 0])))
    nearest = line.interpolate(line.project(shapely.Point(expected_point)))
    assert Geod(ellps="WGS84").inv(*expected_point, nearest.x, nearest.y)[2] < 0.05


points = st.tuples(st.integers(0, 3000), st.integers(0, 3000))


@given(st.lists(st.lists(points, min_size=2, max_size=4, unique=True), min_size=1, max_size=6))
def test_reprojection_preserves_lengths_and_shared_endpoints(lines):
    network = build_network(lines, 32611, (500_000, 4_000_000))
    reprojected = network.to_crs(4326)
    node_coordinates, _ = reprojected.nodes()
    assert reprojected.lengths_m == pytest.approx(network.lengths_m, rel=1e-6)
    assert (reprojected.coordinates[reprojected.offsets[:-1]] == node_coordinates[reprojected.u]).all()
    assert (reprojected.coordinates[reprojected.offsets[1:] - 1] == node_coordinates[reprojected.v]).all()


def test_local_network_cannot_be_reprojected():
    with pytest.raises(InputError, match="local metres"):
        build_network(T_JUNCTION).to_crs(4326)


def test_to_geodataframe_has_columns_and_crs():
    table = build_network(T_JUNCTION, 32611, (500_000, 0)).to_geodataframe()
    assert list(table) == ["u", "v", "length_m", "width_m", "bridged_m", "component", "geometry"]
    assert table.crs == "EPSG:32611"
    assert list(table.width_m) == [4.1, 5.1, 6.1]


def test_to_networkx_routes_in_both_directions():
    graph = build_network(T_JUNCTION).to_networkx()
    assert nx.shortest_path_length(graph, 3, 0, "length") == nx.shortest_path_length(graph, 0, 3, "length") == 600
    assert graph.nodes[1] == {"x": 300, "y": 0, "street_count": 3}
    assert graph.edges[3, 1, 0]["geometry"].coords[0] == (400, 200)


@pytest.mark.parametrize("crs", [None, 32611])
def test_empty_network_converts_to_empty_objects(crs):
    network = build_network([], crs, (500_000, 0))
    assert (len(network.to_geodataframe()), len(network.to_networkx()), network.lengths_m.sum()) == (0, 0, 0)


@given(st.lists(st.lists(st.integers(0, 30), min_size=2, max_size=2, unique=True), max_size=30))
def test_components_match_networkx_and_decrease_in_length(node_pairs):
    network = build_network([[(u, u * u), (v, v * v)] for u, v in node_pairs])
    expected = nx.connected_components(nx.Graph(zip(network.u.tolist(), network.v.tolist(), strict=True)))
    parts = [network.components == component for component in range(network.component_count)]
    assert {frozenset([*network.u[part], *network.v[part]]) for part in parts} == set(map(frozenset, expected))
    assert (np.diff([network.lengths_m[part].sum() for part in parts]) <= 0.1).all()


def test_select_edges_renumbers_nodes():
    network = build_network(T_JUNCTION)
    selected = network.select_edges(np.array([False, True, True]))
    assert selected.lines().tolist() == network.lines()[1:].tolist()
    assert (selected.u.tolist(), selected.v.tolist()) == ([0, 0], [1, 2])
    assert selected.attributes["width_m"] == pytest.approx([5.1, 6.1])
    assert len(network.select_edges(np.zeros(3, bool)).nodes()[0]) == 0


def test_geo_interface_and_nodes_load_in_geopandas():
    network = build_network(T_JUNCTION, 32611, (500_000, 4_000_000))
    table = gpd.GeoDataFrame.from_features(network, crs=4326).to_crs(32611)
    assert shapely.hausdorff_distance(table.geometry.values, network.lines()).max() < 0.02
    nodes = network.nodes_to_geodataframe()
    assert (nodes.crs, list(nodes.degree), nodes.geometry[3].coords[0]) == (32611, [1, 3, 1, 1], (500_400, 4_000_200))


def test_plot_draws_every_edge():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    network = build_network(T_JUNCTION)
    assert network.plot("width_m", ax) is ax
    assert sum(len(collection.get_paths()) for collection in ax.collections) == 3
    with pytest.raises(UsageError, match="column must be one of u, v, length_m"):
        network.plot("typo")


@pytest.mark.parametrize(("lines", "segment_count"), [(T_JUNCTION, 4), ([], 0)])
def test_jupyter_representation_is_svg(lines, segment_count):
    root = ElementTree.fromstring(build_network(lines, 32611, (500_000, 4_000_000)).to_crs(4326)._repr_svg_())
    assert root.find("{*}path").get("d").count("M") == segment_count
    assert f"{len(lines)} edges" in root.findtext("{*}text")
