import subprocess
import sys

import geopandas as gpd
import pytest
from scenes import (
    DEFAULT_EDGE_COUNT,
    compute_street_length_m,
    list_files,
    make_street_image,
    write_geotiff,
    write_street_mask,
    write_street_scene,
)

import roadseg


def test_predict_returns_network_without_writing_files(working_directory, weights_path):
    progress_calls = []
    scene = write_street_scene(working_directory / "scene.tif", 240, 2400)  # two blocks
    network = roadseg.predict(scene, weights=weights_path, progress=lambda *arguments: progress_calls.append(arguments))
    assert isinstance(network, roadseg.RoadNetwork)
    assert network.crs == "EPSG:32611"
    assert network.lengths_m.sum() == pytest.approx(compute_street_length_m(240, 2400), rel=0.02)
    assert (f"{scene}: predicting", 2, 2) in progress_calls
    assert list_files(working_directory) == ["scene.tif"]


def test_api_and_cli_write_identical_outputs(run_command, working_directory, weights_path):
    write_street_scene(working_directory / "scene.tif")
    network = roadseg.predict("scene.tif", "api/city.gpkg", mask=True, crs=3857, threshold=0.7, weights=weights_path)
    options = ["--mask", "--crs", "EPSG:3857", "--threshold", 0.7, "--weights", weights_path]
    assert run_command("predict", "scene.tif", "-o", "cli/city.gpkg", *options).exit_status == 0
    assert (
        list_files(working_directory / "api") == list_files(working_directory / "cli") == ["city.gpkg", "city.mask.tif"]
    )
    api_edges, cli_edges = (gpd.read_file(f"{directory}/city.gpkg", layer="edges") for directory in ("api", "cli"))
    assert api_edges.equals(cli_edges)
    assert api_edges.crs == cli_edges.crs == network.crs == "EPSG:3857"
    assert (working_directory / "api/city.mask.tif").read_bytes() == (
        working_directory / "cli/city.mask.tif"
    ).read_bytes()
    with pytest.raises(roadseg.OutputError, match="exists"):
        roadseg.predict("scene.tif", "api/city.gpkg", weights=weights_path)


@pytest.mark.parametrize(
    ("function_name", "keywords", "options"),
    [
        ("vectorize", {"jobs": -1}, ["--jobs", -1]),
        ("vectorize", {"threshold": 0}, ["--threshold", 0]),
        ("vectorize", {"pixel_size_m": -1}, ["--pixel-size", -1]),
        ("predict", {"jobs": 0}, ["--jobs", 0]),
        ("predict", {"bands": (1, 2)}, ["--bands", "1,2"]),
        ("predict", {"bounds": (0, 1, 1, 0)}, ["--bounds", 0, 1, 1, 0]),
        ("predict", {"scan": "fast"}, ["--scan", "fast"]),
    ],
)
def test_invalid_arguments_raise_usage_error(run_command, working_directory, function_name, keywords, options):
    """The API and the CLI report the same message."""
    write_street_mask(working_directory / "input.tif")
    with pytest.raises(roadseg.UsageError, match=options[0]) as exception_info:
        getattr(roadseg, function_name)("input.tif", **keywords)
    result = run_command(function_name, "input.tif", *options)
    assert (result.exit_status, result.stderr) == (2, f"error: {exception_info.value}\n")


def test_multiple_rasters_require_merge(working_directory, weights_path):
    pixels = make_street_image(240, 360)
    tiles = [
        write_geotiff(working_directory / f"{start}.tif", pixels[:, start : start + 180], column=start)
        for start in (0, 180)
    ]
    with pytest.raises(roadseg.UsageError, match="merge=True"):
        roadseg.predict(tiles, weights=weights_path)
    assert len(roadseg.predict(tiles, merge=True, weights=weights_path)) == DEFAULT_EDGE_COUNT


def test_vectorize_result_can_be_evaluated(working_directory):
    network = roadseg.vectorize(write_street_mask(working_directory / "mask.tif"), crs="EPSG:3857")
    assert (len(network), network.crs) == (DEFAULT_EDGE_COUNT, "EPSG:3857")
    assert roadseg.evaluate(network, "mask.tif").apls > 0.95


def test_missing_input_raises_input_error(working_directory):
    with pytest.raises(roadseg.InputError, match="absent"):
        roadseg.vectorize("absent.tif")


def test_importing_roadseg_imports_no_dependencies():
    script = "import sys, roadseg; assert not {'numpy', 'rasterio', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
