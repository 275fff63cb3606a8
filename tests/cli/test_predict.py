import json
import shutil
from unittest.mock import ANY, Mock

import geopandas as gpd
import networkx as nx
import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from raster_server import SIGNATURE, serve_directory
from scenes import (
    BACKGROUND_COLOR,
    DEFAULT_EDGE_COUNT,
    NORTH,
    WEST,
    compute_street_length_m,
    list_files,
    make_street_image,
    make_street_mask,
    write_geotiff,
    write_street_mask,
    write_street_scene,
    write_tiny_weights,
)

from roadseg.parallel.executor import count_available_cores
from roadseg.pipeline import model_loader


@pytest.fixture(autouse=True)
def scene_path(working_directory):
    return write_street_scene(working_directory / "scene.tif")


def test_predict_writes_network_and_prints_summary(run_predict, working_directory):
    result = run_predict("scene.tif")
    assert (result.exit_status, result.stderr) == (0, "")
    assert result.stdout.startswith("scene.tif: 0.086 km2, 1.4")
    assert list_files(working_directory) == ["scene.roads.geojson", "scene.tif"]
    roads = gpd.read_file("scene.roads.geojson")
    assert len(roads) == DEFAULT_EDGE_COUNT
    assert roads.length_m.sum() == pytest.approx(compute_street_length_m(240, 360), rel=0.02)
    assert roads.width_m.median() == pytest.approx(12, abs=2)
    assert roads.confidence.min() > 0.7
    assert roads.to_crs(32611).distance(shapely.Point(WEST + 182, NORTH - 62)).nsmallest(4).max() < 1.5


def test_output_rasters_use_input_grid(run_predict, working_directory):
    pixels = make_street_image(240, 360)
    pixels[:, :30] = 0
    write_geotiff(working_directory / "scene.tif", pixels, nodata=0)
    assert run_predict("scene.tif", "--mask", "--probability", "--preview", "-o", "out/").exit_status == 0
    assert list_files(working_directory / "out") == [
        f"scene.{suffix}" for suffix in ("mask.tif", "preview.png", "probability.tif", "roads.geojson")
    ]
    with rasterio.open("out/scene.mask.tif") as mask, rasterio.open("scene.tif") as scene:
        assert (mask.transform, mask.shape, mask.crs) == (scene.transform, scene.shape, scene.crs)
        assert (mask.dataset_mask() == scene.dataset_mask()).all()
        assert ((mask.read(1) == 255) == make_street_mask(240, 360))[:, 30:].mean() > 0.97
    with rasterio.open("out/scene.probability.tif") as probability:
        assert probability.descriptions == ("centre", "surface")


def test_vectorizing_probabilities_reproduces_network(run_predict, run_command):
    run_predict("scene.tif", "--probability")
    run_command("vectorize", "scene.probability.tif", "-o", "vectorized.geojson")
    predicted, vectorized = map(gpd.read_file, ("scene.roads.geojson", "vectorized.geojson"))
    assert predicted.equals(vectorized)


def test_single_output_model_writes_identical_bands(run_command, working_directory):
    write_tiny_weights(working_directory / "one.safetensors", ("road",))
    assert run_command("predict", "scene.tif", "--weights", "one.safetensors", "--probability").exit_status == 0
    with rasterio.open("scene.probability.tif") as dataset:
        assert dataset.read(1).max() > 200
        assert (dataset.read(1) == dataset.read(2)).all()


@pytest.mark.parametrize(
    ("options", "expected_arguments"),
    [
        ([], {}),
        (["--tta"], {"tta": True}),
        (["--scan", "reference"], {"scan_backend": "reference"}),
        (["-j", "1", "--device", "cpu"], {"core_count": 1}),
    ],
)
def test_inference_options_reach_predictor(run_predict, monkeypatch, options, expected_arguments):
    predictor_spy = Mock(wraps=model_loader.load_predictor)
    monkeypatch.setattr(model_loader, "load_predictor", predictor_spy)
    model_loader._load_cached_predictor.cache_clear()
    assert run_predict("scene.tif", "--json", *options).records[0]["edges"] == DEFAULT_EDGE_COUNT
    arguments = {"core_count": count_available_cores(), "tta": False, "scan_backend": "fused"} | expected_arguments
    predictor_spy.assert_called_once_with(ANY, ANY, arguments.pop("core_count"), **arguments)


def test_no_bridge_disables_gap_closing(run_predict, working_directory, monkeypatch):
    def predict_from_brightness(tiles):
        """Background gets a probability of 0.2: below the threshold, but high enough to close a gap across it."""
        for tile in tiles:
            probabilities = np.where(tile[..., 0] > 128, 0.9, 0.2).astype(np.float32)
            yield np.stack([probabilities, probabilities])

    monkeypatch.setattr(model_loader.ModelSpec, "load_predictor", lambda _: predict_from_brightness)
    pixels = make_street_image(240, 360)
    pixels[50:74, 118:126] = BACKGROUND_COLOR  # an 8 m gap in the first horizontal street
    write_geotiff(working_directory / "scene.tif", pixels)
    run_predict("scene.tif", "-o", "closed.geojson")
    run_predict("scene.tif", "-o", "open.geojson", "--no-bridge")
    closed_roads, open_roads = map(gpd.read_file, ("closed.geojson", "open.geojson"))
    assert (len(closed_roads), len(open_roads)) == (DEFAULT_EDGE_COUNT, DEFAULT_EDGE_COUNT + 1)
    assert closed_roads.bridged_m.sum() > 0
    assert open_roads.bridged_m.sum() == 0


@pytest.mark.slow
def test_directory_loads_model_once_and_excludes_outputs(run_predict, working_directory):
    for stem in "b", "c":  # in addition to scene.tif
        write_street_scene(working_directory / f"{stem}.tif")
    model_loader._load_cached_predictor.cache_clear()
    assert len(run_predict(".", "--mask", "--probability", "--preview", "--json").records) == 3
    assert model_loader._load_cached_predictor.cache_info().misses == 1
    for inputs in ["."], sorted(working_directory.glob("*.tif")):
        assert [record["status"] for record in run_predict(*inputs, "--skip-existing", "--json").records] == [
            "skipped"
        ] * 3


def test_block_boundaries_have_no_seams(run_predict, working_directory):
    write_street_scene(working_directory / "long.tif", 240, 4200)
    assert run_predict("long.tif", "--probability", "-q").stdout == ""
    with rasterio.open("long.probability.tif") as dataset:
        periods = dataset.read(1).reshape(240, -1, 120)[:, 1:-1].astype(int)
    # The scene repeats every 120 columns, so each period has the same probabilities unless a seam crosses it.
    assert np.abs(periods - periods[:, :1]).mean(axis=(0, 2)).max() < 3
    roads = gpd.read_file("long.roads.geojson")
    assert len(roads) == 2 * 36 + 35 * 3
    assert nx.is_connected(nx.from_pandas_edgelist(roads, "u", "v"))


def test_merged_inputs_equal_whole_scene(run_predict, working_directory):
    pixels = make_street_image(240, 360)
    for row, column in np.ndindex(2, 2):  # split along the centre lines of two streets
        rows, columns = np.s_[:62, 62:][row], np.s_[:182, 182:][column]
        write_geotiff(
            working_directory / f"tiles/{row}{column}.TIF", pixels[rows, columns], row=62 * row, column=182 * column
        )
    run_predict("scene.tif")
    assert run_predict("tiles", "--merge").exit_status == 0
    assert gpd.read_file("tiles.roads.geojson").equals(gpd.read_file("scene.roads.geojson"))


def test_image_without_georeferencing_gives_local_metres(run_predict, working_directory):
    Image.fromarray(make_street_image(240, 360)).save("local.png")
    assert "--pixel-size" in run_predict("local.png").stderr
    assert "local metres" in run_predict("local.png", "--pixel-size", 1).stdout
    assert json.loads((working_directory / "local.roads.geojson").read_text())["roadseg"]["local"] is True
    assert gpd.read_file("local.roads.geojson").total_bounds == pytest.approx([0, -240, 360, 0], abs=1)


def test_bounds_and_aoi_restrict_processed_area(run_predict):
    area = gpd.GeoSeries([shapely.box(WEST, NORTH - 120, WEST + 120, NORTH)], crs=32611).to_crs(4326)
    area.to_file("area.gpkg")
    for options in ["--aoi", "area.gpkg"], ["--bounds", *area.total_bounds]:
        (record,) = run_predict("scene.tif", "--json", "--overwrite", *options).records
        assert record["edges"] == 4
        assert record["area_km2"] == pytest.approx(0.0144, rel=0.03)


def test_empty_network_exits_successfully(run_predict, working_directory):
    write_geotiff(working_directory / "blank.tif", np.zeros((100, 100, 3), np.uint8), nodata=0)
    result = run_predict("blank.tif", "--mask", "--preview")
    assert (result.exit_status, "no roads" in result.stdout) == (0, True)
    assert gpd.read_file("blank.roads.geojson").empty


def test_truth_scores_match_evaluate(run_predict, run_command, working_directory):
    lines = [[(WEST - 500, NORTH - y), (WEST + 182, NORTH - y), (WEST + 900, NORTH - y)] for y in (62, 182)]
    lines.append([(WEST + 182, NORTH - 62), (WEST + 182, NORTH - 182)])
    (working_directory / "truth").mkdir()
    gpd.GeoSeries([shapely.LineString(line) for line in lines], crs=32611).to_file("truth/scene.gpkg")
    assert "APLS 0." in run_predict("scene.tif", "--truth", "truth/scene.gpkg").stdout
    (predict_record,) = run_predict("scene.tif", "--truth", "truth", "--json", "--overwrite").records
    (evaluate_record,) = run_command(
        "evaluate", "scene.roads.geojson", "truth/scene.gpkg", "--json", "-o", "evaluate.csv"
    ).records
    assert 0.1 < predict_record["apls"] < 0.95
    assert predict_record["apls"] == pytest.approx(evaluate_record["apls"], abs=0.002)
    assert (working_directory / "scene.scores.csv").read_text().splitlines()[0] == (
        working_directory / "evaluate.csv"
    ).read_text().splitlines()[0]


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        (["absent.tif"], 1, "absent.tif"),
        (["truncated.tif"], 1, "truncated.tif"),
        (["text.tif"], 1, "text.tif"),
        (["empty"], 1, "no raster files"),
        (["scene.tif", "--weights", "absent.safetensors"], 1, "no such weights"),
        (["scene.tif", "--weights", "text.tif"], 1, "corrupt"),
        (["scene.tif", "copy.tif", "--weights", "corrupt.safetensors"], 1, "checksum"),
        (["scene.tif", "copy.tif", "--device", "cuda:99"], 1, "--device cpu"),
        (["scene.tif", "--truth", "absent.geojson"], 1, "absent.geojson"),
        (["scene.tif", "--truth", "text.tif"], 1, "text.tif"),
        (["scene.tif", "--aoi", "text.tif"], 1, "text.tif"),
        (["scene.tif", "--missing-from", "absent.gpkg"], 1, "absent.gpkg"),
        (["scene.tif", "-o", "text.tif/roads.gpkg"], 1, "cannot be written"),
        (["scene.tif", "--device", "invalid"], 2, "--device"),
        (["scene.tif", "--scan", "fast"], 2, "--scan"),
        (["scene.tif", "--bands", "red"], 2, "--bands"),
        (["scene.tif", "--pixel-size", "-1"], 2, "--pixel-size"),
        (["scene.tif", "--jobs", "0"], 2, "--jobs"),
        (["scene.tif", "--bounds", "0", "1", "1", "0"], 2, "--bounds"),
        (["scene.tif", "--threshold", "128"], 2, "--threshold"),
        (["scene.tif", "--crs", "EPSG:3857"], 2, "--format gpkg"),
        (["scene.tif", "-o", "roads.txt"], 2, ".geojson"),
        (["scene.tif", "-o", "roads.gpkg", "--format", "shp"], 2, "extension"),
        (["scene.tif", "copy.tif", "-o", "roads.gpkg"], 2, "--merge"),
        (["scene.tif", "-o", "-", "--json"], 2, "stdout"),
        (["scene.tif", "--overwrite", "--skip-existing"], 2, "mutually exclusive"),
        (["scene.tif", "-o", "s3:///roads/"], 2, "URL"),
        (["scene.tif", "--unknown"], 2, "--unknown"),
        ([], 2, "no input"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(
    run_predict, working_directory, scene_path, weights_path, arguments, expected_status, expected_text
):
    shutil.copy(scene_path, "copy.tif")
    (working_directory / "truncated.tif").write_bytes(scene_path.read_bytes()[:100_000])
    (working_directory / "text.tif").write_text("not a raster")
    (working_directory / "corrupt.safetensors").write_bytes(
        corrupt_bytes := weights_path.read_bytes()[:-4] + b"\x01\x02\x03\x04"
    )
    assert corrupt_bytes != weights_path.read_bytes()
    (working_directory / "empty").mkdir()
    files_before = list_files(working_directory)
    result = run_predict(*arguments, "--mask")
    assert (result.exit_status, result.stderr.count("\n")) == (expected_status, 1)
    assert [record["status"] for record in result.records] == ["failed"] * ("--json" in arguments)
    assert expected_text in result.stderr
    assert "unexpected" not in result.stderr
    assert list_files(working_directory) == files_before


def test_verbose_prints_traceback(run_predict):
    assert "Traceback" in run_predict("absent.tif", "-v").stderr


@pytest.mark.slow
def test_url_signature_is_redacted_everywhere(run_predict, working_directory):
    with serve_directory(working_directory) as server:
        urls = [f"{server}/{name}.tif?{SIGNATURE}" for name in ("scene", "absent")]
        result = run_predict(*urls, "--mask", "--json", "-v", "-o", "out/")
    assert [record["status"] for record in result.records] == ["done", "failed"]
    assert list_files(working_directory / "out") == ["scene.mask.tif", "scene.roads.geojson"]
    assert "Traceback" in result.stderr
    assert SIGNATURE not in result.stdout + result.stderr
    assert not any(SIGNATURE.encode() in path.read_bytes() for path in (working_directory / "out").iterdir())


def test_ground_truth_mask_is_not_overwritten(run_predict, working_directory):
    original_bytes = write_street_mask(working_directory / "labels/scene.mask.tif").read_bytes()
    assert (
        "is an input" in run_predict("scene.tif", "--truth", "labels", "--mask", "-o", "labels/", "--overwrite").stderr
    )
    assert (working_directory / "labels/scene.mask.tif").read_bytes() == original_bytes
    assert run_predict("scene.tif", "--truth", "labels", "--json").records[0]["iou"] > 0.85


def test_ground_truth_without_georeferencing_uses_scene_grid(run_predict):
    Image.fromarray(make_street_mask(240, 360)).save("truth.png")
    assert run_predict("scene.tif", "--truth", "truth.png", "--json").records[0]["apls"] > 0.9


def test_blank_scene_succeeds_with_warning(run_predict, working_directory):
    result = run_predict(write_geotiff(working_directory / "blank.tif", np.zeros((64, 64, 3), np.uint8)))
    assert result.exit_status == 0
    assert "only blank or nodata pixels" in result.stderr


def test_overlong_output_name_is_output_error(run_predict, working_directory):
    result = run_predict(write_street_scene(working_directory / f"{'x' * 250}.tif"))
    assert result.exit_status == 1
    assert "cannot be written" in result.stderr


def test_weights_url_is_rejected_and_redacted(run_command, working_directory):
    with serve_directory(working_directory) as server:
        result = run_command("predict", "scene.tif", "--weights", f"{server}/weights.safetensors?SECRET")
    assert result.exit_status == 2
    assert "is a URL" in result.stderr
    assert "SECRET" not in result.stderr
