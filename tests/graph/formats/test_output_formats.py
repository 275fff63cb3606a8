"""Each output format is read back with the library that its users would use."""

import json
import subprocess
import sys

import geopandas as gpd
import networkx as nx
import numpy as np
import osmium
import osmnx as ox
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely
from networks import build_network

from roadseg import InputError, OutputError, UsageError

# A T junction, a parallel edge between two of its nodes, and a ring.
LINES = [
    [(0, 0), (300, 0)],
    [(300, 0), (700, 0)],
    [(300, 0), (300, 200), (400, 200)],
    [(300, 0), (300, -100), (700, -100), (700, 0)],
    [(0, 100), (50, 100), (50, 150), (0, 150), (0, 100)],
]
COLUMN_TYPES = {"length_m": float, "width_m": float, "bridged_m": float, "component": int}
ORIGIN = (500_000, 4_000_000)
TABLE_SUFFIXES = ["geojson", "geojsonl", "gpkg", "fgb", "parquet", "shp"]
ALL_SUFFIXES = [*TABLE_SUFFIXES, "graphml", "osm", "osm.pbf", "kml"]


@pytest.fixture
def network():
    return build_network(LINES, 32611, ORIGIN)


def read_edges(path):
    if path.suffix == ".parquet":
        return gpd.read_parquet(path)
    return gpd.read_file(path, layer=0).sort_values("width_m")


def read_metadata(path):
    if path.suffix == ".parquet":
        return json.loads(pq.read_schema(path).metadata[b"roadseg"])
    if path.suffix in (".gpkg", ".fgb"):
        return json.loads(pyogrio.read_info(path, layer="edges")["layer_metadata"]["roadseg"])
    text = path.read_text()
    return json.loads(text if path.suffix == ".geojson" else text.splitlines()[0])["roadseg"]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_table_formats_store_edges_and_metadata(network, tmp_path, suffix):
    network.to_file(path := tmp_path / f"é roads.{suffix}")
    table = read_edges(path)
    assert table.crs.to_epsg() == (4326 if suffix.startswith("geojson") else 32611)
    assert (list(table.u), list(table.v)) == (list(network.u), list(network.v))
    assert list(table.length_m) == pytest.approx(network.lengths_m, abs=0.01)
    assert shapely.hausdorff_distance(table.to_crs(32611).geometry.values, network.lines()).max() < 0.02
    assert len({line.coords[end] for line in table.geometry for end in (0, -1)}) == 5
    if suffix != "shp":
        footprint = gpd.GeoSeries([shapely.geometry.shape(read_metadata(path)["footprint"])], crs=table.crs).to_crs(
            32611
        )
        assert footprint[0].hausdorff_distance(network.footprint) < 0.05
        assert read_metadata(path)["local"] is False


@pytest.mark.parametrize("suffix", ["gpkg", "fgb", "parquet", "shp"])
def test_output_is_reprojected_to_requested_crs(network, tmp_path, suffix):
    network.to_file(path := tmp_path / f"roads.{suffix}", crs="EPSG:3857")
    table = read_edges(path)
    assert table.crs.to_epsg() == 3857
    assert table.length.sum() > 1.2 * table.length_m.sum()


@pytest.mark.parametrize(
    ("suffix", "crs"), [("geojson", 32611), ("osm", 3857), ("gpkg", "nonsense"), ("txt", None), ("SHP", None)]
)
def test_unsupported_format_or_crs_raises_usage_error(network, tmp_path, suffix, crs):
    with pytest.raises(UsageError):
        network.to_file(tmp_path / f"roads.{suffix}", crs=crs)
    assert not list(tmp_path.iterdir())


def test_geojson_is_rfc_7946(network, tmp_path):
    network.attributes["width_m"][0] = np.nan
    network.to_file(path := tmp_path / "roads.geojson")
    collection = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert "crs" not in collection
    assert collection["features"][0]["properties"]["width_m"] is None
    assert collection["features"][0]["geometry"]["coordinates"][0] == [-117.0, 36.1447181]


def test_geopackage_has_nodes_layer(network, tmp_path):
    network.to_file(path := tmp_path / "roads.gpkg")
    nodes = gpd.read_file(path, layer="nodes").set_index("node")
    assert list(nodes.degree) == [1, 4, 2, 1, 2]
    assert all(nodes.geometry[edge.v].coords[0] == edge.geometry.coords[-1] for edge in read_edges(path).itertuples())


@pytest.mark.parametrize("crs", [None, 32611])
def test_osmnx_routes_on_graphml(network, tmp_path, crs):
    network.to_file(path := tmp_path / "roads.graphml", crs=crs)
    graph = ox.load_graphml(path)
    assert (len(graph), graph.number_of_edges()) == (5, 10)
    route = ox.routing.route_to_gdf(graph, ox.shortest_path(graph, 2, 3))
    assert route["length"].sum() == pytest.approx(700, rel=0.001)
    assert route.to_crs(32611).length.sum() == pytest.approx(700, abs=0.05)
    assert ox.convert.to_undirected(graph).number_of_edges() == 5


@pytest.mark.parametrize("crs", [None, 32611])
def test_graphml_matches_to_networkx(tmp_path, crs):
    network = build_network(LINES, crs, ORIGIN)
    network.to_file(path := tmp_path / "roads.graphml", crs=crs)
    expected, actual = network.to_networkx(), ox.load_graphml(path, edge_dtypes=COLUMN_TYPES)
    assert dict(actual.nodes) == dict(expected.nodes)
    assert dict(actual.edges) == dict(expected.edges)


def read_osm(path):
    nodes, ways = {}, []
    for item in osmium.FileProcessor(path):
        if item.is_node():
            nodes[item.id] = item.lon, item.lat
        else:
            ways.append((item.id, [node.ref for node in item.nodes], dict(item.tags)))
    return nodes, ways


def test_osm_ways_share_nodes(network, tmp_path):
    network.to_file(path := tmp_path / "roads.osm")
    nodes, ways = read_osm(path)
    assert 'upload="never"' in path.read_text()
    assert max(nodes) < 0
    assert all(way < 0 and tags["highway"] == "road" for way, _, tags in ways)
    assert ways[0][1][-1] == ways[1][1][0] == ways[2][1][0]
    lines = gpd.GeoSeries([shapely.LineString([nodes[node] for node in node_ids]) for _, node_ids, _ in ways], crs=4326)
    assert shapely.hausdorff_distance(lines.to_crs(32611).values, network.lines()).max() < 0.02


def test_osm_splits_long_ways(tmp_path):
    build_network([[(x, x % 2) for x in range(4500)]], 32611, ORIGIN).to_file(path := tmp_path / "roads.osm")
    _, ways = read_osm(path)
    assert [len(node_ids) for _, node_ids, _ in ways] == [2000, 2000, 502]
    assert ways[0][1][-1] == ways[1][1][0]


@pytest.mark.parametrize("suffix", [*TABLE_SUFFIXES, "graphml", "osm"])
def test_empty_network_writes_readable_file(tmp_path, suffix):
    build_network([], 32611, ORIGIN).to_file(path := tmp_path / f"roads.{suffix}")
    readers = {"graphml": ox.load_graphml, "osm": lambda path: read_osm(path)[0], "geojsonl": type(path).read_text}
    readers |= dict.fromkeys(["geojson", "fgb"], gpd.read_file)
    assert len(readers.get(suffix, read_edges)(path)) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_local_metres_are_written_unchanged(tmp_path, suffix):
    network = build_network(LINES)
    network.to_file(path := tmp_path / f"roads.{suffix}")
    assert shapely.equals_exact(read_edges(path).geometry.values, network.lines()).all()
    assert not path.with_suffix(".prj").exists() if suffix == "shp" else read_metadata(path)["local"]


def test_osm_requires_georeferencing(tmp_path):
    with pytest.raises(InputError, match="no georeferencing"):
        build_network(LINES).to_file(tmp_path / "roads.osm")


@pytest.mark.parametrize("source_crs", [32660, 4326])
def test_antimeridian_split_preserves_routes(tmp_path, source_crs):
    lines = [[(-300, 0), (200, 0)], [(200, 0), (200, 100), (-100, 100), (-100, 200), (50, 200)], [(-300, 0), (-400, 0)]]
    network = build_network(lines, "+proj=aeqd +lon_0=180 +lat_0=52 +datum=WGS84").to_crs(source_crs)
    network.to_file(path := tmp_path / "roads.geojson")
    table = gpd.read_file(path)
    assert len(table) == 6
    assert shapely.length(table.geometry.values).max() < 0.01
    assert (table.total_bounds[0], table.total_bounds[2]) == (-180, 180)
    assert (table.length_m.sum(), table.bridged_m.sum()) == pytest.approx((1250, 6), abs=0.05)
    graph = nx.from_pandas_edgelist(table, "u", "v", "length_m")
    assert nx.shortest_path_length(graph, 3, 2, "length_m") == pytest.approx(1250, abs=0.05)
    footprint = shapely.geometry.shape(read_metadata(path)["footprint"])
    assert footprint.area < 1e-4
    assert footprint.buffer(1e-6).contains(table.union_all())


def test_overwriting_shapefile_removes_stale_sidecar_files(network, tmp_path):
    network.to_file(path := tmp_path / "roads.shp")
    path.with_suffix(".qix").touch()
    with pytest.raises(OutputError, match="--overwrite"):
        network.to_file(path)
    build_network(LINES[:1]).to_file(path, overwrite=True)
    assert {file.suffix for file in tmp_path.iterdir()} == {".shp", ".shx", ".dbf", ".cpg"}


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_FSIZE")
@pytest.mark.slow
def test_write_failure_leaves_no_partial_file(tmp_path):
    """RLIMIT_FSIZE simulates a full disk. The limit of `size - 10` fails the writes that GDAL makes on close."""
    script = f"""
import resource, sys
from pathlib import Path
sys.path[:] = {sys.path!r}
from networks import build_network
from roadseg import OutputError
network = build_network([[(x, 0), (x, 50), (x + 1, 90)] for x in range(300)], 32611, {ORIGIN})
for suffix in {ALL_SUFFIXES}:
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    network.to_file(f"{{suffix}}/roads.{{suffix}}")
    size = max(file.stat().st_size for file in Path(suffix).iterdir())
    for limit in (size // 2, size - 10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            network.to_file(f"full/roads.{{suffix}}")
        except OutputError:
            print(suffix)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.split() == [suffix for suffix in ALL_SUFFIXES for _ in range(2)], process.stderr
    assert not list((tmp_path / "full").iterdir())
