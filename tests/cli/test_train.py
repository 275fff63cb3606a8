"""`roadseg train`: its options, defaults and errors. tests/training covers the loop and the datasets."""

import json
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny_models import make_tiny_architecture
from training_data import (
    SMALL_BATCH_OPTIONS,
    generate_crossroads,
    run_train,
    set_up_training_directory,
    write_geotiff,
    write_initial_weights,
    write_lines,
)

from roadseg.cli.app import run_cli
from roadseg.model.architectures import SCAN_PATTERNS
from roadseg.model.weights.metadata import get_default_weights_path, read_weights_metadata

WEIGHTS_PATH = Path("weights.safetensors")
ONE_STEP_OPTIONS = ["--init", "start.safetensors", "--steps", "1", *SMALL_BATCH_OPTIONS]


@pytest.fixture(autouse=True)
def training_directory(tmp_path, monkeypatch):
    set_up_training_directory(tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("--scan-pattern", name) for name in SCAN_PATTERNS),
        *(("--blocks", layout) for layout in ("i,i,i,i", "m,m,am,a", "m,m,mm,m")),
    ],
)
def test_each_architecture_variant_converges(option, value, capsys):
    assert run_train(option, value, "--learning-rate", "0.02", "--json", "-q", step_count=60) == 0
    assert json.loads(capsys.readouterr().out)["iou_town"] > 0.6
    architecture = read_weights_metadata(WEIGHTS_PATH).architecture
    assert value in (architecture.scan_pattern, ",".join(architecture.stage_layouts))


@pytest.mark.slow
def test_paper_recipe_converges_and_does_not_save_auxiliary_head(capsys):
    init_path = write_initial_weights(Path("paper.safetensors"), make_tiny_architecture("pathmamba"))
    assert run_train("--recipe", "paper", "--learning-rate", "0.02", "--json", init=str(init_path), step_count=40) == 0
    assert json.loads(capsys.readouterr().out)["iou_town"] > 0.6
    assert load_file(WEIGHTS_PATH).keys() == load_file(init_path).keys()


@pytest.mark.slow
def test_default_run_fine_tunes_bundled_weights_for_predict():
    image, _, (row, column) = generate_crossroads(0)
    write_geotiff(Path("a.tif"), image)
    write_lines(Path("roads.geojson"), [[(0, row), (64, row)], [(column, 0), (column, 64)]])
    assert run_cli(["train", "a.tif", "--labels", "roads.geojson", "--steps", "2", *SMALL_BATCH_OPTIONS]) == 0
    tuned, bundled = load_file(WEIGHTS_PATH), load_file(get_default_weights_path())
    assert 0 < (tuned["head.classify.weight"] - bundled["head.classify.weight"]).abs().max() < 0.01
    assert torch.equal(tuned["head.fuse.1.running_mean"], bundled["head.fuse.1.running_mean"])
    assert run_cli(["predict", "a.tif", "--weights", str(WEIGHTS_PATH)]) == 0


def test_crop_size_is_limited_to_image_size_and_resolution_is_stored(capsys):
    assert run_cli(["train", "town", "--pack", "--resolution", "0.5", "-o", "fine.pack"]) == 0
    command = ["train", "fine.pack", "--init", "start.safetensors", "--steps", "2", "--batch", "2"]
    assert run_cli(command) == 1
    assert "pass --resolution 0.5" in capsys.readouterr().err
    assert run_cli([*command, "--resolution", "0.5"]) == 0
    metadata = read_weights_metadata(WEIGHTS_PATH)
    assert (metadata.ground_resolution_m, metadata.training["recipe"]["crop_px"]) == (0.5, 128)


@pytest.mark.slow
def test_weights_trained_at_another_resolution_predict_aligned_masks():
    assert run_train("--resolution", "2", "--recipe", "full", "--learning-rate", "0.02", step_count=60) == 0
    image, mask, _ = generate_crossroads(20)
    write_geotiff(Path("a.tif"), image)
    assert run_cli(["predict", "a.tif", "--weights", str(WEIGHTS_PATH), "--mask"]) == 0
    predicted, expected = np.asarray(Image.open("a.mask.tif").resize((64, 64))) > 0, mask > 0
    assert (predicted & expected).sum() / (predicted | expected).sum() > 0.5


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        (["--val", "town/train"], 2, "both the training and the validation"),
        (["-o", "start.safetensors", "--overwrite"], 1, "is an input"),
        (["-o", "weights.pt"], 2, "FILE.safetensors"),
        (["-o", "-"], 2, "stdout"),
        (["--blocks", "mm,xx"], 2, "four comma-separated stages"),
        (["--crop", "50"], 2, "multiple of 32"),
        (["--seed", str(2**70)], 2, "--seed"),
        (["--labels", "town/train/labels/1.png"], 1, "cannot share"),
        (["nonexistent"], 1, "no such file"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(arguments, exit_status, message, capsys):
    assert run_train(*arguments) == exit_status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(path.name for path in Path().iterdir()) == ["start.safetensors", "town"]


def test_output_without_extension_is_a_new_directory():
    assert run_train("-o", "results", step_count=1) == 0
    assert Path("results", WEIGHTS_PATH).is_file()


def test_copy_of_training_image_in_validation_data_is_rejected(capsys):
    for directory_name in ("images", "labels"):
        shutil.copy(f"town/train/{directory_name}/1.png", f"town/val/{directory_name}")
    assert run_train() == 2
    assert "1.png: is in both" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("label_file", "option", "value"), [("classes.tif", "--class", "3"), ("two_layers.gpkg", "--layer", "b")]
)
def test_option_suggested_by_label_error_resolves_it(label_file, option, value, capsys):
    image, mask, (row, _) = generate_crossroads(0)
    write_geotiff(Path("a.tif"), image)
    write_geotiff(Path("classes.tif"), np.where(mask, 3, np.arange(64) // 32).astype(np.uint8)[..., None])
    roads = geopandas.read_file(write_lines(Path("a.json"), [[(0, row), (64, row)]]))
    for layer in "ab":
        roads.to_file("two_layers.gpkg", layer=layer)
    command = ["train", "a.tif", "--labels", label_file, *ONE_STEP_OPTIONS]
    assert run_cli(command) == 1
    assert option in capsys.readouterr().err
    assert run_cli([*command, option, value]) == 0


def test_listed_images_form_one_set_that_may_include_empty_masks():
    Image.new("L", (64, 64)).save("town/train/labels/1.png")
    image_paths = [f"town/train/images/{seed}.png" for seed in range(3)]
    assert run_cli(["train", *image_paths, *ONE_STEP_OPTIONS]) == 0
    assert list(read_weights_metadata(WEIGHTS_PATH).training["data"].values()) == [3]


def test_lines_far_from_imagery_are_rejected(capsys):
    write_geotiff(Path("a.tif"), generate_crossroads(0)[0])
    write_lines(Path("a.geojson"), [[(9000, 0), (9000, 64)]])
    assert run_cli(["train", "a.tif", "--init", "start.safetensors"]) == 1
    assert "no labelled road is within" in capsys.readouterr().err
