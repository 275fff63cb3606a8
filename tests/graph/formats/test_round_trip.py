"""roadseg reads every format that it writes, with the attributes."""

import io
import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from networks import build_network
from raster_server import SIGNATURE, serve_directory

from roadseg import InputError, UsageError
from roadseg.graph.attributes import list_values
from roadseg.graph.formats.metadata import serialize_metadata
from roadseg.graph.formats.reader import read_lines
from roadseg.graph.network_reader import read_network

LINES = [
    [(0, 0), (300, 0)],
    [(300, 0), (700, 0)],
    [(300, 0), (300, 200), (400, 200)],
    [(0, 90), (50, 90), (9, 99), (0, 90)],
]
ORIGIN = (500_000, 4_000_000)
OSM_SUFFIXES = ["osm", "osm.pbf"]
SUFFIXES = ["geojson", "geojsonl", "geojsons", "gpkg", "fgb", "parquet", "shp", "graphml", "kml", *OSM_SUFFIXES]
COLUMNS = {
    "name": ['<b>Straße</b> & "東京" ]]>', None, "=1+1, %s\\", "a\nb\tc"],
    "ref": ["007", "1e5", "true", None],
    "a%s<b": ["x", None, None, None],
    "lanes": [2, None, 0, -1],
    "lit": [True, None, False, True],
    "slope": [0.123456789, None, 2.0, -1e-9],
}


@pytest.fixture
def network():
    network = build_network(LINES, 32611, ORIGIN)
    return replace(network, attributes=network.attributes | {k: np.array(v, object) for k, v in COLUMNS.items()})


def sort_edges(network):
    """Restore the order of `build_network`, which FlatGeobuf's spatial index changes."""
    return network.select_edges(np.argsort(network.attributes["width_m"]))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_geometry_topology_and_attributes_round_trip(network, tmp_path, suffix):
    network.to_file(path := tmp_path / f"roads.{suffix}")
    result = sort_edges(read_network(path)).to_crs(32611)
    assert shapely.hausdorff_distance(result.lines(), network.lines()).max() < 0.02
    assert sorted(result.nodes()[1]) == sorted(network.nodes()[1])
    assert result.components.tolist() == [0, 0, 0, 1]
    assert result.attributes["width_m"].tolist() == [4.1, 5.1, 6.1, 7.1]
    if suffix in OSM_SUFFIXES:  # all tags are text
        assert all(list_values(result.attributes[name]) == COLUMNS[name] for name in ("name", "ref", "a%s<b"))
        return
    assert (result.u.tolist(), result.v.tolist()) == (network.u.tolist(), network.v.tolist())
    assert {name: repr(list_values(result.attributes[name])) for name in COLUMNS} == {
        name: repr(values) for name, values in COLUMNS.items()
    }
    assert result.attributes.keys() - {"highway"} == network.attributes.keys()
    assert suffix == "shp" or result.footprint.hausdorff_distance(network.footprint) < 0.05


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_empty_network_round_trips(tmp_path, suffix):
    build_network([], 32611, ORIGIN).to_file(path := tmp_path / f"roads.{suffix}")
    assert len(read_network(path)) == len(read_lines(path).geometries) == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_conflicting_column_names_and_control_characters_lose_no_column(tmp_path, suffix):
    names = ["fid", "geom", "geometry", "FIXME", "fixme", "id", "key", "length", "grade", "description", "Name"]
    names += ["a_long_name_1", "a_long_name_2"]
    attributes = {name: np.array([f"value {index}"] * 2) for index, name in enumerate(names)}
    attributes["binary"] = np.array(["\x00\x01", "\ud800"], object)
    replace(build_network(LINES[:2], 32611, ORIGIN), attributes=attributes).to_file(path := tmp_path / f"a.{suffix}")
    values = {column[0] for column in read_network(path).attributes.values()}
    assert values >= {f"value {index}" for index in range(len(names))}


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "kml"])
def test_network_across_antimeridian_stays_connected(tmp_path, suffix):
    build_network([[(-300, 0), (200, 0)]], "+proj=aeqd +lon_0=180 +lat_0=52").to_crs(4326).to_file(
        path := tmp_path / f"a.{suffix}"
    )
    result = read_network(path)
    assert (result.component_count, result.lengths_m.sum()) == (1, pytest.approx(500, abs=0.05))


def test_edited_roads_file_is_noded_again(network, tmp_path):
    table = network.to_geodataframe()
    table.loc[3, "geometry"] = shapely.LineString([(500_100, 4_000_090), (500_100, 4_000_000)])
    result = read_network(table)
    assert (len(result), result.component_count) == (5, 1)


@pytest.mark.parametrize("suffix", ["gpkg", "fgb", "shp", "parquet", "osm.pbf"])
@pytest.mark.parametrize("name", ["x!y", "a;b/x;y", "a!b/y"])
def test_uri_characters_in_path_are_literal(network, tmp_path, monkeypatch, name, suffix):
    monkeypatch.chdir(tmp_path)
    (unrelated_path := tmp_path / f"y.{suffix}").write_text("unrelated")
    network.to_file(f"{name}.{suffix}")
    assert len(read_lines(f"{name}.{suffix}").geometries) == len(network)
    assert unrelated_path.read_text() == "unrelated"


@pytest.mark.parametrize("name", ["project.gpkg", "my!project?.gpkg"])
def test_overwriting_geopackage_keeps_other_layers(network, tmp_path, name):
    gpd.GeoDataFrame({"n": [1]}, geometry=[shapely.Point(0, 0)], crs=4326).to_file(tmp_path / "a.gpkg", layer="signs")
    path = (tmp_path / "a.gpkg").rename(tmp_path / name)
    network.to_file(path, overwrite=True)
    with closing(sqlite3.connect(path)) as connection:  # QGIS keeps recent edits in the write-ahead log
        connection.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE notes(note TEXT); INSERT INTO notes VALUES ('x');"
        )
        build_network(LINES[:1], 32611, ORIGIN).to_file(path, overwrite=True)
    path = path.rename(tmp_path / "result.gpkg")
    row_counts = {layer: pyogrio.read_info(path, layer=layer)["features"] for layer, _ in pyogrio.list_layers(path)}
    assert row_counts == {"signs": 1, "notes": 1, "edges": 1, "nodes": 2}
    assert read_lines(path).footprint.bounds[2] == 500_310


def test_geojsons_has_record_separators(network, tmp_path):
    network.to_file(path := tmp_path / "a.geojsons")
    first_record, *records = path.read_text().split("\x1e")
    assert (first_record, [json.loads(record)["type"] for record in records]) == ("", ["Feature"] * 4)
    assert all(record.endswith("\n") for record in records)


@pytest.mark.slow
def test_url_gives_same_layer_as_path(network, tmp_path):
    with serve_directory(tmp_path) as url:
        for suffix in ("geojson", "gpkg", "parquet", "shp", "osm.pbf"):
            network.to_file(path := tmp_path / f"a.{suffix}")
            actual, expected = read_lines(f"{url}/{path.name}?{SIGNATURE}"), read_lines(path)
            assert actual.geometries.tolist() == expected.geometries.tolist()
            assert (actual.crs, actual.footprint) == (expected.crs, expected.footprint)
        with pytest.raises(InputError, match=r"missing\.gpkg: cannot be downloaded") as error:
            read_lines(f"{url}/missing.gpkg?{SIGNATURE}")
        assert "SECRET" not in str(error.value)


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix != "shp"])
def test_stdin_gives_same_layer_as_path(network, tmp_path, monkeypatch, suffix):
    network.to_file(path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    actual, expected = read_lines("-"), read_lines(path)
    assert (actual.geometries.tolist(), actual.footprint) == (expected.geometries.tolist(), expected.footprint)


def test_empty_stdin_is_rejected(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    with pytest.raises(InputError, match=r"stdin: .*empty"):
        read_lines("-")


def test_objects_give_same_layer_as_file(network, tmp_path):
    network.to_file(path := tmp_path / "a.gpkg")
    expected, table = read_lines(path, with_attributes=True), network.to_geodataframe()
    for source in (network, table, table.rename_geometry("shape").set_index(table.index + 7), table.geometry):
        actual = read_lines(source, with_attributes=True)
        assert (actual.geometries.tolist(), actual.crs) == (expected.geometries.tolist(), expected.crs)
        assert actual.attributes.keys() == (set() if isinstance(source, gpd.GeoSeries) else expected.attributes.keys())
        assert all(
            list_values(values) == list_values(expected.attributes[k]) for k, values in actual.attributes.items()
        )
    assert read_lines(network).footprint == network.footprint
    layer = read_lines(table.to_crs(4326).union_all())
    assert (len(layer.geometries), layer.crs.to_epsg(), layer.declares_crs) == (4, 4326, False)


@pytest.mark.parametrize("source", [None, 5, b"a.gpkg", {"type": "LineString"}, np.zeros((2, 2))])
def test_other_types_raise_usage_error(source):
    with pytest.raises(UsageError, match="GeoDataFrame, a GeoSeries, a shapely geometry or a RoadNetwork"):
        read_lines(source)


@pytest.mark.parametrize(("stored_crs", "new_crs"), [(32611, 4326), (4326, 32611), (32611, 3857)])
def test_footprint_in_previous_crs_is_dropped(network, tmp_path, caplog, stored_crs, new_crs):
    metadata = {"roadseg": serialize_metadata(network.to_crs(stored_crs))}
    network.to_crs(new_crs).to_geodataframe().to_file(path := tmp_path / "a.gpkg", layer_metadata=metadata)
    assert read_network(path).footprint is None
    assert "footprint is ignored" in caplog.text


def test_overwriting_geopackage_keeps_raster_layer(network, tmp_path):
    profile = {"width": 4, "height": 4, "count": 1, "dtype": "uint8", "crs": 32611, "transform": Affine.scale(2, -2)}
    with rasterio.open(path := tmp_path / "a.gpkg", "w", driver="GPKG", **profile) as dataset:
        dataset.write(np.full((1, 4, 4), 7, np.uint8))
    network.to_file(path, overwrite=True)
    with rasterio.open(path) as dataset:
        assert (dataset.read(1) == 7).all()
    assert len(read_network(path)) == len(network)
