"""Files from other programs: archives, CSV, GPX, KML and GraphML, and truncated or unsupported files."""

import bz2
import gzip
import json
import zipfile

import geopandas as gpd
import networkx as nx
import osmnx as ox
import pytest
import shapely
from affine import Affine
from pyproj import CRS

from roadseg import InputError
from roadseg.geo.grid import Grid
from roadseg.graph.formats.parsers import files
from roadseg.graph.formats.reader import read_lines, read_polygons

LINES = [shapely.LineString([(10, 50), (10.001, 50), (10.001, 50.001)]), shapely.LineString([(10, 50), (10, 50.001)])]
FEATURES = [{"type": "Feature", "properties": {}, "geometry": shapely.geometry.mapping(line)} for line in LINES]
GPX = """<?xml version="1.0"?><gpx version="1.1" creator="test" xmlns="http://www.topografix.com/GPX/1/1">
<rte><rtept lon="10" lat="50"/><rtept lon="10.001" lat="50"/><rtept lon="10.001" lat="50.001"/></rte>
<trk><trkseg><trkpt lon="10" lat="50"><ele>5</ele></trkpt><trkpt lon="10" lat="50.001"/></trkseg></trk></gpx>"""
KML = """<kml xmlns="http://www.opengis.net/kml/2.2"><Document><Folder><name>A</name><Placemark><name>Main St</name>
<LineString><coordinates>10,50,0 10.001,50,0 10.001,50.001,0</coordinates></LineString></Placemark></Folder>
<Folder><name>B</name><Placemark><LineString><coordinates>10,50 10,50.001</coordinates></LineString></Placemark>
</Folder></Document></kml>"""
TEXT_FILES = {
    "a.gpx": GPX,
    "a.kml": KML,
    "a.csv": "id,geometry\n" + "".join(f'1,"{line.wkt}"\n' for line in LINES),
    "excel.csv": "\ufeffWKT;name\r\n" + "".join(f"{line.wkt};x\r\n" for line in LINES),
    "wkb.csv": "id,geom\n" + "".join(f"1,{line.wkb_hex}\n" for line in LINES),
    "wkt.tsv": "id\tgeometry\n" + "".join(f"1\t{line.wkt}\n" for line in LINES),
    "country_codes.tsv": "".join(f"USA\t{json.dumps(feature)}\n" for feature in FEATURES),
    "indented.geojsons": "".join(f"\x1e{json.dumps(feature, indent=1)}\n" for feature in FEATURES),
    "sequence.geojson": "\n".join(map(json.dumps, FEATURES)),
    "upper_case.geojsonl": "\n".join(json.dumps(feature | {"type": "FEATURE"}) for feature in FEATURES),
    "array.json": json.dumps(FEATURES),
    "esri.json": json.dumps(
        {
            "geometryType": "esriGeometryPolyline",
            "spatialReference": {"wkid": 4326},
            "features": [{"attributes": {}, "geometry": {"paths": [list(line.coords)]}} for line in LINES],
        }
    ),
}


def write_table(path, lines=LINES):
    path.parent.mkdir(exist_ok=True)
    table = gpd.GeoDataFrame({"name": ["x" * 50] * len(lines)}, geometry=lines, crs=4326)
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_file(path, driver="KML" if path.suffix == ".kml" else None)
    return path


def assert_has_lines(path, **options):
    layer = read_lines(path, **options)
    assert layer.geometries.tolist() == LINES
    assert layer.crs.equals(4326, ignore_axis_order=True)


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize(("suffix", "compress"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress)])
def test_text_formats_are_read(tmp_path, name, suffix, compress):
    (path := tmp_path / f"{name}{suffix}").write_bytes(compress(TEXT_FILES[name].encode()))
    assert_has_lines(path)


def test_kmz_has_names_and_no_rendering_fields(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.kmz", "w") as archive:
        archive.writestr("doc.kml", KML)
    attributes = read_lines(path, with_attributes=True).attributes
    assert {name: values.tolist() for name, values in attributes.items()} == {"name": ["Main St", None]}


@pytest.mark.parametrize("name", ["a.shp", "a.gpkg", "a.geojson"])
@pytest.mark.parametrize("directory", ["", "export/roads!/", "../"])
def test_data_set_is_found_in_zip_archive(tmp_path, name, directory):
    write_table(tmp_path / "files" / name)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for file in (tmp_path / "files").iterdir():
            archive.writestr(directory + file.name, file.read_bytes())
        archive.writestr(f"__MACOSX/{directory}._{name}", "resource fork")
        archive.writestr("metadata.json", "{}")
    assert_has_lines(path)


def test_shapefiles_in_zip_archive_are_layers(tmp_path):
    write_table(tmp_path / "files/roads.shp")
    write_table(tmp_path / "files/area.shp", [shapely.box(0, 0, 1, 1)])
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for file in (tmp_path / "files").iterdir():
            archive.write(file, f"files/{file.name}")
    assert_has_lines(path)
    assert_has_lines(path, layer="roads")
    assert len(read_polygons(path).geometries) == 1


def test_decompression_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_UNCHECKED_DECOMPRESSED_BYTES", 1000)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(b" " * 3_000_000))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", " " * 3_000_000)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="more than 200 times its size"):
            read_lines(path)


def test_osmnx_graphml_gives_one_line_for_each_road(tmp_path):
    graph = nx.MultiDiGraph(crs="epsg:4326")
    graph.add_nodes_from([(11, {"x": 10, "y": 50}), (12, {"x": 10.001, "y": 50.001}), (13, {"x": 10, "y": 50.001})])
    graph.add_edge(11, 12, geometry=LINES[0], highway=["footway", "residential"], osmid=[1, 2], oneway=False)
    graph.add_edge(12, 11, geometry=LINES[0].reverse(), highway=["footway", "residential"], osmid=[1, 2], oneway=False)
    graph.add_edge(11, 13, highway="primary", osmid=3, oneway=True)
    graph.add_edge(12, 13, highway="footway", osmid=4, oneway=True)
    ox.save_graphml(graph, path := tmp_path / "a.graphml")
    assert_has_lines(path)


def test_spacenet_submission_is_georeferenced_with_grid(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        'ImageId,WKT_Pix\nimg1,"LINESTRING (0 10, 20 10)"\nimg2,"LINESTRING (0 0, 1 1)"\nimg3,LINESTRING EMPTY\n'
    )
    grid = Grid(width=20, height=20, transform=Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000), crs=CRS(32611))
    layer = read_lines(path, layer="img1", pixel_grid=grid)
    assert (layer.geometries[0].bounds, layer.crs) == ((500_000, 3_999_995, 500_010, 3_999_995), grid.crs)
    with pytest.raises(InputError, match="3 images; choose an ImageId"):
        read_lines(path, pixel_grid=grid)
    with pytest.raises(InputError, match=r"SpaceNet submission.*--like"):
        read_lines(path)


@pytest.mark.parametrize("suffix", [".shp", ".shx", ".dbf", ".fgb", ".gpkg", ".parquet", ".geojsonl", ".kml", ".gml"])
@pytest.mark.parametrize("fraction", [0.5, 0.99])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_truncated_file_is_rejected(tmp_path, suffix, fraction):
    path = write_table(tmp_path / ("a.shp" if suffix in (".shx", ".dbf") else f"a{suffix}"), LINES * 10 + LINES[:1])
    data = path.with_suffix(suffix).read_bytes()
    path.with_suffix(suffix).write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(InputError, match="is corrupt"):
        read_lines(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.dwg", "AC1032\0\0\0\0", "unsupported input format"),
        ("a.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>', "unsupported input format"),
        ("overpass.json", '{"version": 0.6, "elements": []}', "unsupported input format"),
        ("a.csv", "name,length\nx,1\n", "WKT in a column named `geometry`"),
        ("a.graphml", '<graphml ><graph><node id="a"/><edge source="a" target="a"/></graph></graphml>', "without `x`"),
    ],
)
def test_valid_file_without_lines_is_not_reported_as_corrupt(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_lines(tmp_path / name)
