"""Reading lines and polygons from vector files."""

import gzip
import json

import numpy as np
import pytest
import shapely
from geopandas import GeoDataFrame
from pyproj import CRS
from scoring_fixtures import (
    ORIGIN,
    TOWN,
    TOWN_WITH_GAP,
    UTM_EPSG,
    georeference_paths,
    make_feature_collection,
    make_lines,
    write_lines,
)

import roadseg
from roadseg import InputError, RoadNetwork
from roadseg.graph.formats.reader import read_lines, read_polygons

LINE = {"type": "LineString", "coordinates": [[10, 50], [10.001, 50]]}
GEOJSON_TEXT = json.dumps(make_feature_collection([LINE]))


def make_table(paths, crs=UTM_EPSG):
    return GeoDataFrame(geometry=make_lines(georeference_paths(paths, crs)), crs=crs)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("bom.geojson", GEOJSON_TEXT.encode("utf-8-sig")),
        ("powershell.geojson", GEOJSON_TEXT.encode("utf-16")),
        ("latin.geojson", GEOJSON_TEXT.replace("{}", '{"name": "Stra\xdfe"}').encode("latin-1")),
        ("UPPER.GEOJSON.GZ", gzip.compress(GEOJSON_TEXT.encode())),
        ("bare.json", json.dumps(LINE).encode()),
        ("lines.geojsonl", b"\x1e%s\r\n\r\n" % json.dumps(make_feature_collection([LINE])["features"][0]).encode()),
        ("heights.geojson", GEOJSON_TEXT.replace("50], ", "50, 7], ").encode()),
    ],
)
def test_geojson_encodings_and_variants_are_read(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    layer = read_lines(tmp_path / name)
    assert layer.geometries.tolist() == [shapely.geometry.shape(LINE)]
    assert layer.crs.to_epsg() == 4326


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_multi_part_geometries_are_exploded_and_skipped_features_counted(tmp_path, caplog, suffix):
    line_3d = shapely.LineString([(0, 0, 5), (1, 1, 6)])
    geometries = [shapely.MultiLineString([line_3d, line_3d]), shapely.GeometryCollection([line_3d]), None]
    geometries += [shapely.Point(0, 0), shapely.box(0, 0, 1, 1)]
    GeoDataFrame(geometry=geometries, crs=4326).to_file(tmp_path / f"mixed{suffix}")
    assert read_lines(tmp_path / f"mixed{suffix}").geometries.tolist() == [shapely.force_2d(line_3d)] * 3
    assert "skipped 3 features" in caplog.text
    assert read_polygons(tmp_path / f"mixed{suffix}").geometries.tolist() == [shapely.box(0, 0, 1, 1)]


def test_one_point_lines_and_null_geometries_are_skipped(tmp_path, caplog):
    multi_line = {"type": "MultiLineString", "coordinates": [[[10, 50]], LINE["coordinates"]]}
    (tmp_path / "a.geojson").write_text(json.dumps(make_feature_collection([multi_line, None])))
    assert read_lines(tmp_path / "a.geojson").geometries.tolist() == [shapely.geometry.shape(LINE)]
    assert "skipped 2 features" in caplog.text


@pytest.mark.parametrize(
    "crs_member",
    [
        {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{UTM_EPSG}"}},
        {"type": "EPSG", "properties": {"code": UTM_EPSG}},
    ],
)
def test_legacy_crs_member_is_read(tmp_path, crs_member):
    assert (
        read_lines(
            write_lines(tmp_path / "a.geojson", georeference_paths(TOWN, UTM_EPSG), crs=crs_member)
        ).crs.to_epsg()
        == UTM_EPSG
    )


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 3857), ("a.shp", 3421), ("a.fgb", 32612), ("a.parquet", 4269)])
def test_score_is_independent_of_format_and_crs(tmp_path, name, crs):
    prediction = write_lines(tmp_path / "p.geojson", georeference_paths(TOWN_WITH_GAP))
    scaled = [np.multiply(path, 0.997) for path in TOWN]  # avoids the edge lengths at which APLS adds a control point
    (GeoDataFrame.to_parquet if name.endswith("parquet") else GeoDataFrame.to_file)(
        make_table(scaled, crs), tmp_path / name
    )
    expected = roadseg.evaluate(prediction, write_lines(tmp_path / "t.geojson", georeference_paths(scaled)))
    result = roadseg.evaluate(prediction, tmp_path / name)
    assert result.apls == pytest.approx(expected.apls, abs=2e-3)
    assert result.length_m.truth_total == pytest.approx(expected.length_m.truth_total, rel=2e-3)


@pytest.mark.parametrize("suffix", [".geojson", ".geojsonl", ".gpkg", ".fgb", ".parquet"])
@pytest.mark.parametrize("crs", [None, CRS(UTM_EPSG)])
def test_footprint_and_local_flag_round_trip(tmp_path, suffix, crs):
    corner = ORIGIN if crs else np.zeros(2)
    footprint = shapely.box(*(corner - (0, 50)), *(corner + (50, 0)))  # noqa: RUF005
    points = corner + np.array([(1.0, -1), (40, -40)])
    network = RoadNetwork(points, np.array([0, 2]), np.array([0]), np.array([1]), crs, footprint=footprint)
    network.to_file(tmp_path / f"a{suffix}")
    layer = read_lines(tmp_path / f"a{suffix}")
    assert (layer.crs is None, layer.declares_crs or crs is not None) == (crs is None, True)
    assert layer.footprint.contains(layer.geometries[0])
    assert roadseg.evaluate(tmp_path / f"a{suffix}", network).apls == pytest.approx(1, abs=1e-3)


def test_layer_is_selected_by_type_or_name(tmp_path):
    path = tmp_path / "both.gpkg"
    make_table(TOWN).to_file(path, layer="truth")
    GeoDataFrame(geometry=[shapely.Point(0, 0)], crs=UTM_EPSG).to_file(path, layer="signs")
    assert len(read_lines(path).geometries) == 3
    make_table(TOWN_WITH_GAP).to_file(path, layer="prediction")
    with pytest.raises(InputError, match=r"several layers; choose one of truth, signs, prediction with --layer"):
        read_lines(path)
    with pytest.raises(InputError, match="no layer 'typo'"):
        read_lines(path, layer="typo")
    assert roadseg.evaluate(path, path, layer="prediction").apls == pytest.approx(1)
    assert roadseg.evaluate(path, path, layer="prediction", truth_layer="truth").apls < 0.9


def test_footprint_is_read_from_renamed_layer(tmp_path):
    footprint = shapely.box(*(ORIGIN - 400), *(ORIGIN + 400))
    metadata = json.dumps({"footprint": shapely.geometry.mapping(footprint)})
    make_table(TOWN).to_file(tmp_path / "a.gpkg", layer="roads", layer_metadata={"roadseg": metadata})
    assert read_lines(tmp_path / "a.gpkg").footprint == footprint


@pytest.mark.parametrize("name", ["city.osm", "export.xml", "map"])
def test_osm_file_is_filtered_to_roads(tmp_path, name):
    nodes = "".join(f'<node id="-{index}" lat="50.00{index}" lon="10"/>' for index in range(1, 5))
    tags = ('k="highway" v="residential"', 'k="highway" v="footway"', 'k="waterway" v="stream"')
    ways = "".join(
        f'<way id="-{n}"><nd ref="-{n}"/><nd ref="-{n + 1}"/><tag {tag}/></way>' for n, tag in enumerate(tags, 1)
    )
    (tmp_path / name).write_text(f'<?xml version="1.0"?><osm version="0.6">{nodes}{ways}</osm>')
    (line,) = read_lines(tmp_path / name).geometries
    assert shapely.get_coordinates(line) == pytest.approx(np.array([(10, 50.001), (10, 50.002)]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("", "corrupt"),
        (GEOJSON_TEXT[:-20], "not valid JSON.*line 1"),
        ('{"type": "FeatureCollection", "roadseg": {}, "features": [],}', "corrupt"),
        (GEOJSON_TEXT.replace("[10, 50]", "[10]"), "corrupt"),
        (GEOJSON_TEXT.replace("10.001", "NaN"), "NaN"),
        (GEOJSON_TEXT.replace("50]", "120]"), "longitude before latitude"),
        (
            json.dumps(make_feature_collection([LINE], crs={"properties": {"name": "nonsense"}})),
            "PROJ does not recognize",
        ),
        (
            json.dumps(make_feature_collection([shapely.geometry.mapping(shapely.box(0, 0, 1, 1))])),
            "polygons and no lines",
        ),
    ],
)
def test_invalid_file_error_names_file_and_problem(tmp_path, text, message):
    if text is not None:
        (tmp_path / "bad.geojson").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.geojson: .*{message}"):
        read_lines(tmp_path / "bad.geojson")
