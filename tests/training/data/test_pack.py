"""Writing packs, and training from them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training_data import SMALL_BATCH_OPTIONS, generate_crossroads, load_split, write_geotiff, write_lines

from roadseg.cli.app import run_cli

pytestmark = pytest.mark.usefixtures("training_directory")

# None in sys.modules makes the import fail. matplotlib is optional, and is blocked only because plotting is slow.
CLI_WITHOUT_GEOSPATIAL_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["rasterio", "shapely", "pyproj", "pyogrio", "geopandas", "affine", "matplotlib"]))
from roadseg.cli.app import main
main()
"""


@pytest.fixture
def pack_path(training_directory):
    assert run_cli(["train", "town", "--pack"]) == 0
    return Path("samples.pack")


def list_samples(sample_sets):
    return [sample for sample_set in sample_sets for sample in sample_set.samples]


def list_set_sizes(sample_sets):
    return [(sample_set.name, len(sample_set.samples)) for sample_set in sample_sets]


def test_pack_preserves_labels_and_approximates_pixels(capsys):
    image, _, (row, _) = generate_crossroads(0)
    Path("pan").mkdir()
    write_geotiff(Path("pan/a.tif"), image[:50, :, :1].astype(np.uint16) * 9)
    write_lines(Path("pan/a.geojson"), [[(0, row), (64, row)]])
    write_geotiff(Path("pan/no_roads.tif"), image[:33, :33, :1])
    write_lines(Path("pan/no_roads.geojson"), [])
    assert run_cli(["train", "town", "pan", "--pack"]) == 0
    assert "6 training and 2 validation samples" in capsys.readouterr().out
    source_split, packed_split = load_split("town", "pan", jobs=2), load_split("samples.pack", jobs=2)
    for source_sets, packed_sets in zip(source_split, packed_split, strict=True):
        assert list_set_sizes(source_sets) == list_set_sizes(packed_sets)
        for source, packed in zip(list_samples(source_sets), list_samples(packed_sets), strict=True):
            assert source.is_surface == packed.is_surface
            assert source.pixels.shape == packed.pixels.shape
            np.testing.assert_array_equal(source.valid_mask, packed.valid_mask)
            np.testing.assert_array_equal(source.road_coverage, packed.road_coverage)
            assert np.abs(source.distance.astype(int) - packed.distance).max() <= 1
            source_rgb, packed_rgb = source.stretch.apply(source.pixels), packed.stretch.apply(packed.pixels)
            assert np.corrcoef(source_rgb.ravel(), packed_rgb.ravel())[0, 1] > 0.9
    assert sorted(path.name for path in Path().iterdir()) == ["pan", "samples.pack", "start.safetensors", "town"]


@pytest.mark.parametrize("name", ["samples.zip", "samples.pack.1", "download"])
def test_renamed_pack_is_detected(pack_path, name):
    pack_path.rename(name)
    split = load_split(name)
    assert (list_set_sizes(split.training), list_set_sizes(split.validation)) == ([("town", 4)], [("town", 2)])


@pytest.mark.usefixtures("pack_path")
def test_missing_avif_support_is_reported(monkeypatch, capsys):
    monkeypatch.setattr("PIL.features.get_supported_modules", list)
    for arguments in (["samples.pack"], ["town", "--pack", "--overwrite"]):
        assert run_cli(["train", *arguments]) == 1
        assert "Pillow 11.3" in capsys.readouterr().err


@pytest.mark.slow
def test_only_packs_train_without_geospatial_libraries(pack_path):
    command = [sys.executable, "-c", CLI_WITHOUT_GEOSPATIAL_LIBRARIES, "train"]
    options = ["--init", "start.safetensors", "--steps", "40", "--learning-rate", "0.02", "--json"]
    stdout = subprocess.check_output([*command, pack_path, *options, *SMALL_BATCH_OPTIONS])
    assert json.loads(stdout)["iou_town"] > 0.6
    assert "apls_town" not in json.loads(stdout)
    directory_run = subprocess.run([*command, "town"], capture_output=True, text=True)
    assert directory_run.returncode == 2
    assert "pass a .pack file" in directory_run.stderr


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        (["town", "--pack"], 1, "already exists"),
        (["town", "--pack", "-o", "a.safetensors"], 2, "FILE.pack"),
        (["samples.pack", "--pack", "--overwrite"], 1, "is an input"),
        (["samples.pack", "town"], 2, "must be the only input"),
        (["samples.pack", "--val", "town"], 2, "must be the only input"),
        (["samples.pack", "--bands", "1"], 2, "must be the only input"),
        (["town", "--val", "samples.pack"], 2, "must be the only input"),
        (["town", "--pack", "--overwrite", "--steps", "5"], 2, "--pack does not train"),
        (["town", "--pack", "-o", "truncated.pack/a/b.pack"], 1, "b.pack: cannot be written"),
        (["truncated.pack"], 1, "corrupt"),
        (["modified.pack"], 1, "corrupt"),
        (["nonexistent.pack"], 1, "missing"),
    ],
)
def test_invalid_arguments_print_one_line(pack_path, arguments, exit_status, message, capsys):
    content = pack_path.read_bytes()
    Path("truncated.pack").write_bytes(content[:-100])
    Path("modified.pack").write_bytes(content[:100] + bytes(8) + content[108:])
    assert run_cli(["train", *arguments]) == exit_status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
