"""The `vectorize` command, including the output and batch handling that it shares with `predict`."""

import json
import os

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from PIL import Image
from scenes import DEFAULT_EDGE_COUNT, NORTH, WEST, list_files, make_street_mask, write_geotiff, write_street_mask

from roadseg.graph.formats.registry import OUTPUT_FORMATS
from roadseg.pipeline.extraction import ExtractionOptions, OutputRoads


@pytest.fixture(autouse=True)
def mask_path(working_directory):
    return write_street_mask(working_directory / "a.tif")


@pytest.fixture
def run_vectorize(run_command):
    return lambda *arguments: run_command("vectorize", *arguments)


@pytest.mark.parametrize(
    ("options", "expected_files"),
    [
        ([], ["a.preview.png", "a.roads.geojson"]),
        (["-o", "v1.2/"], ["v1.2/a.preview.png", "v1.2/a.roads.geojson"]),
        (["-o", "new/out", "--format", "GeoPackage"], ["new/out/a.preview.png", "new/out/a.roads.gpkg"]),
        (["-o", "out/town.fgb"], ["out/town.fgb", "out/town.preview.png"]),
        (["-o", "town.roads.osm"], ["town.preview.png", "town.roads.osm"]),
    ],
)
def test_output_file_names(run_vectorize, working_directory, options, expected_files):
    assert run_vectorize("a.tif", "--preview", *options).exit_status == 0
    assert list_files(working_directory) == sorted(["a.tif", *expected_files])


@pytest.mark.parametrize("format_name", OUTPUT_FORMATS)
def test_existing_output_requires_overwrite(run_vectorize, working_directory, format_name):
    (record,) = run_vectorize("a.tif", "--format", format_name, "--json").records
    path, files = working_directory / record["outputs"]["roads"], list_files(working_directory)
    path.write_text("existing")
    assert "--overwrite" in run_vectorize("a.tif", "--format", format_name).stderr
    assert path.read_text() == "existing"
    assert run_vectorize("a.tif", "--format", format_name, "--overwrite").exit_status == 0
    assert path.stat().st_size > 100
    assert list_files(working_directory) == files


def test_input_is_never_overwritten(run_vectorize, working_directory):
    run_vectorize("a.tif", "-o", "reference.geojson")
    os.link("reference.geojson", "link.geojson")
    original_bytes = (working_directory / "reference.geojson").read_bytes()
    for name in "./reference.geojson", "link.geojson":
        result = run_vectorize("a.tif", "--missing-from", "reference.geojson", "-o", name, "--overwrite")
        assert (result.exit_status, "is an input" in result.stderr) == (1, True)
    assert (working_directory / "reference.geojson").read_bytes() == original_bytes


def test_output_created_during_run_is_not_overwritten(run_vectorize, working_directory, monkeypatch):
    def create_conflicting_output(self, job, network):
        (working_directory / "a.roads.geojson").write_text("concurrent")
        return OutputRoads(network, None, {})

    monkeypatch.setattr(ExtractionOptions, "drop_mapped_roads", create_conflicting_output)
    assert run_vectorize("a.tif", "--preview").exit_status == 1
    assert (working_directory / "a.roads.geojson").read_text() == "concurrent"
    assert list_files(working_directory) == ["a.roads.geojson", "a.tif"]


@pytest.mark.parametrize("format_name", ["geojson", "geojsonseq"])
def test_stdout_contains_only_network(run_vectorize, working_directory, format_name):
    result = run_vectorize("a.tif", "-o", "-", "--format", format_name)
    features = json.loads(result.stdout)["features"] if format_name == "geojson" else result.records
    assert len(features) == DEFAULT_EDGE_COUNT
    assert "km of road" in result.stderr
    assert list_files(working_directory) == ["a.tif"]


def test_missing_from_drops_mapped_roads(run_vectorize):
    mapped = [shapely.LineString([(WEST - 50, NORTH - y - 4), (WEST + 400, NORTH - y - 4)]) for y in (62, 182)]
    gpd.GeoSeries(mapped[:1], crs=32611).to_file("osm.gpkg", layer="rivers")
    gpd.GeoSeries(mapped, crs=32611).to_crs(4326).to_file("osm.gpkg", layer="roads")
    assert "--layer" in run_vectorize("a.tif", "--missing-from", "osm.gpkg").stderr
    (record,) = run_vectorize("a.tif", "--missing-from", "osm.gpkg", "--layer", "roads", "--json").records
    assert (record["edges"], record["length_km"]) == (9, pytest.approx(3 * 0.24, rel=0.02))


@pytest.mark.parametrize("suffix", ["geojson", "geojsonl", "gpkg", "fgb", "parquet", "shp"])
@pytest.mark.parametrize("location", ["antimeridian", "local"])
def test_outputs_round_trip_as_reference_and_prediction(
    run_vectorize, run_command, working_directory, suffix, location
):
    if location == "local":
        Image.fromarray(make_street_mask(240, 360)).save(mask_name := "local.png")
    else:
        with rasterio.open(mask_name := "a.tif", "r+") as dataset:
            dataset.crs, dataset.transform = "EPSG:4326", Affine(1.8e-5, 0, 179.9975, 0, -0.9e-5, 60)
    options = [mask_name, "--json", *(["--pixel-size", 1] if location == "local" else [])]
    (record,) = run_vectorize(*options, "-o", f"all.{suffix}").records
    assert (record["area_km2"], record["length_km"]) == pytest.approx((0.0864, 1.44), rel=0.02)
    assert run_vectorize(*options, "--missing-from", f"all.{suffix}", "-o", "new.gpkg").records[0]["edges"] == 0
    assert run_command("evaluate", f"all.{suffix}", *options).records[0]["apls"] > 0.95


def test_class_and_threshold_select_road_pixels(run_vectorize, working_directory):
    classes = np.where(make_street_mask(240, 360), 3, np.arange(360) // 120).astype(np.uint8)
    assert (
        run_vectorize(write_geotiff(working_directory / "classes.tif", classes), "--class", 3, "--json").records[0][
            "edges"
        ]
        == DEFAULT_EDGE_COUNT
    )
    low_probability = (make_street_mask(240, 360) * np.linspace(0.3, 0.4, 360)).astype(np.float32)
    assert (
        run_vectorize(
            write_geotiff(working_directory / "low_probability.tif", low_probability), "--threshold", 0.2, "--json"
        ).records[0]["edges"]
        == DEFAULT_EDGE_COUNT
    )


def test_merged_masks_equal_whole_mask(run_vectorize, working_directory):
    pixels = make_street_mask(240, 360).astype(np.uint8)
    halves = (
        write_geotiff(working_directory / "w.tif", pixels[:, :182]),
        write_geotiff(working_directory / "e.tif", pixels[:, 182:], column=182),
    )
    run_vectorize("a.tif")
    run_vectorize(*halves, "--merge")
    assert gpd.read_file("merged.roads.geojson").equals(gpd.read_file("a.roads.geojson"))


def test_batch_continues_after_invalid_input(run_vectorize, working_directory):
    for name in "b c.TIF", "déjà.tif", "e.1.tif":
        write_street_mask(working_directory / name)
    (working_directory / "bad.tif").write_text("not a raster")
    result = run_vectorize(".", "--json", "-o", "out")
    assert result.exit_status == 1
    assert [record["status"] for record in result.records] == ["done", "done", "failed", "done", "done"]
    assert result.stderr == f"error: {result.records[2]['error']}\n"
    assert "bad.tif" in result.stderr
    assert list_files(working_directory / "out") == [f"{name}.roads.geojson" for name in ("a", "b c", "déjà", "e.1")]


def test_output_name_collision_is_rejected_before_processing(run_vectorize, working_directory):
    result = run_vectorize(
        write_street_mask(working_directory / "b.tif"), "a.tif", write_street_mask(working_directory / "other/a.tif")
    )
    assert (result.exit_status, "a.roads.geojson" in result.stderr) == (2, True)
    assert list_files(working_directory) == ["a.tif", "b.tif", "other/a.tif"]


def test_skip_existing_writes_only_missing_outputs(run_vectorize, working_directory):
    write_street_mask(working_directory / "b.tif")
    (working_directory / "a.roads.geojson").write_text("edited")
    assert "1 done, 1 skipped" in run_vectorize(".", "--skip-existing").stdout
    assert run_vectorize(".", "--skip-existing", "--preview").exit_status == 0
    assert (working_directory / "a.roads.geojson").read_text() == "edited"
    assert (working_directory / "a.preview.png").exists()
    assert [record["status"] for record in run_vectorize(".", "--skip-existing", "--json").records] == ["skipped"] * 2


def read_total_length(path):
    return gpd.read_file(path)["length_m"].sum()


@pytest.mark.parametrize("options", [["--class", "78", "--class", "200"], ["--class", "78,200"]])
def test_all_class_values_are_road(run_vectorize, mask_path, options):
    with rasterio.open(mask_path) as source, rasterio.open("speeds.tif", "w", **source.profile) as target:
        target.write((source.read() > 0) * np.where(np.arange(source.width) < source.width / 2, 78, 200))
    assert run_vectorize("a.tif").exit_status == run_vectorize("speeds.tif", *options).exit_status == 0
    assert read_total_length("speeds.roads.geojson") == read_total_length("a.roads.geojson")


def test_band_and_full_scale_select_probabilities(run_vectorize, mask_path):
    with rasterio.open(mask_path) as source, rasterio.open("b.tif", "w", **source.profile | {"count": 2}) as target:
        target.write((source.read(1) > 0) * 50, 2)
    assert "--band" in run_vectorize("b.tif").stderr
    assert run_vectorize("b.tif", "--band", "2", "--full-scale", "50").exit_status == 0
    assert len(gpd.read_file("b.roads.geojson")) == DEFAULT_EDGE_COUNT


def test_tile_with_one_class_is_rejected_in_batch_of_class_rasters(run_vectorize, mask_path, working_directory):
    with rasterio.open(mask_path) as source:
        for name, values in (("buildings.tif", 1), ("classes.tif", 1 + np.arange(source.width) // 50 % 2)):
            with rasterio.open(name, "w", **source.profile) as target:
                target.write((source.read() > 0) * values)
    assert run_vectorize("buildings.tif", "classes.tif").exit_status == 1
    assert not (working_directory / "buildings.roads.geojson").exists()


@pytest.mark.parametrize(
    "options",
    [["--class", "road"], ["--band", "0"], *(["--pixel-size", value] for value in ("1e-6", "1e300", "10000"))],
)
def test_invalid_mask_option_is_usage_error(run_vectorize, options):
    result = run_vectorize("a.tif", *options)
    assert result.exit_status == 2
    assert options[0] in result.stderr
