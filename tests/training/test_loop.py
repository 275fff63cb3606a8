"""Selection of the best weights, the log and resuming."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load_file
from training_data import (
    MUON_ARCHITECTURE,
    assert_weights_close,
    run_interrupted_train,
    run_train,
    write_dataset,
    write_initial_weights,
    write_pairs,
)

from roadseg.cli.app import run_cli
from roadseg.common.output_lock import lock_outputs
from roadseg.model.weights.metadata import read_weights_metadata
from roadseg.pipeline.train import _load_apls_function
from roadseg.training.history import is_last_row_best, write_log_plot

pytestmark = pytest.mark.usefixtures("training_directory")


def read_log_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.slow
def test_best_weights_are_saved_with_log_and_plot(monkeypatch, capsys):
    monkeypatch.setattr("roadseg.training.history.write_log_plot", write_log_plot)  # the fixture disables it
    scores = iter([(0.1, 0.1), (0.5, 0.8), (0.7, 0.7), (0.8, 0.2), (0.2, 0.9), (0.3, 0.3)])
    monkeypatch.setattr("roadseg.training.validation.score_set", lambda *_, **__: next(scores))
    assert run_train("-o", "out/", "--threshold", "0.4") == 0
    metadata = read_weights_metadata(Path("out/weights.safetensors"))
    assert (metadata.training["step"], metadata.training["data"], metadata.threshold) == (3, {"town": 4}, 0.4)
    file_names = sorted(path.name for path in Path("out").iterdir())
    assert file_names == ["weights.last.safetensors", "weights.log.csv", "weights.log.png", "weights.safetensors"]
    assert read_weights_metadata(Path("out/weights.last.safetensors")).training["step"] == 6
    summary = "IoU 0.700 on town (start 0.100, last 0.300), APLS 0.700 on town (start 0.100, last 0.300)"
    assert summary in capsys.readouterr().out
    rows = read_log_rows("out/weights.log.csv")
    assert [(row["step"], row["iou_town"]) for row in rows[1:3]] == [("2", "0.5"), ("3", "0.7")]


@pytest.mark.slow
def test_initial_weights_are_kept_if_training_lowers_iou(capsys):
    options = ["--learning-rate", "0.02", "--json"]
    assert run_train("-o", "trained.safetensors", "--recipe", "full", *options, step_count=40) == 0
    initial_iou = json.loads(capsys.readouterr().out)["iou_town"]
    for path in Path("town/train/labels").iterdir():
        Image.open(path).rotate(90).save(path)
    assert run_train(*options, init="trained.safetensors", step_count=36) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["iou_town"] == pytest.approx(initial_iou, abs=0.03)
    assert "validation scores did not improve" in output.err
    assert float(read_log_rows("weights.log.csv")[-1]["iou_town"]) < initial_iou - 0.2


def test_immediate_divergence_preserves_existing_weights(capsys):
    assert run_train(step_count=1) == 0
    existing_weights = Path("weights.safetensors").read_bytes()
    assert run_train("--learning-rate", "1e20", "--overwrite", step_count=300) == 1
    assert "diverged" in capsys.readouterr().err
    assert Path("weights.safetensors").read_bytes() == existing_weights
    assert not list(Path().glob(".weights*"))


@pytest.mark.slow
def test_interrupted_run_resumes_exactly_and_rejects_changed_options(monkeypatch, capsys):
    write_initial_weights(Path("start.safetensors"), MUON_ARCHITECTURE)
    assert run_train("-o", "complete.safetensors", "--recipe", "full", step_count=12) == 0
    output_option = ["-o", "resumed.safetensors"]
    run_interrupted_train(monkeypatch, *output_option, "--recipe", "full", completed_steps=7, step_count=12)
    checkpoint = load_file(".resumed.safetensors.training/checkpoint.safetensors")
    assert {"direction.weight", "optimiser.network.head.fuse.0.weight.momentum"} <= checkpoint.keys()

    write_dataset(Path("city"))
    for arguments, message in [
        ([], "continue with --resume"),
        (["--resume", "--seed", "5"], "checkpoint has seed=0, got seed=5; resume with --seed 0"),
        (["--resume", "--init", "complete.safetensors"], "has init=start.safetensors, got init=complete.safetensors"),
        (["--resume", "--val", "city"], "has validation_sets=['town'], got validation_sets=['city']"),
        (["--resume", "--scan-pattern", "bi"], "has architecture.scan=cross, got architecture.scan=bi"),
        (["--resume", "--recipe", "paper"], "resume with --recipe full"),
    ]:
        capsys.readouterr()
        assert run_train(*output_option, *arguments, step_count=12) == 1
        assert message in capsys.readouterr().err

    assert run_train(*output_option, "--resume", step_count=12) == 0
    assert Path("resumed.log.csv").read_text() == Path("complete.log.csv").read_text()
    assert_weights_close("resumed.safetensors", "complete.safetensors")


@pytest.mark.slow
def test_apls_is_logged_beside_iou(monkeypatch, capsys):
    monkeypatch.setattr("roadseg.pipeline.train._load_apls_function", _load_apls_function)  # the fixture disables it
    assert run_train("--recipe", "full", "--learning-rate", "0.02", "--json", step_count=40) == 0
    output = capsys.readouterr()
    result = json.loads(output.out)
    assert result["initial_scores"]["apls_town"] < 0.5 < result["apls_town"]
    assert list(read_log_rows("weights.log.csv")[0]) == ["step", "loss", "iou_town", "apls_town"]
    assert "warning" not in output.err.lower()


def test_best_row_is_selected_by_columns_that_all_validated_rows_have():
    assert is_last_row_best([{"iou_a": 0.5, "apls_a": 0.9}, {"loss": 1.0}, {"iou_a": 0.6}])
    assert not is_last_row_best([{"iou_a": 0.5}, {"iou_a": 0.4, "apls_a": 0.9}])
    assert not is_last_row_best([{"iou_a": 0.5}, {"loss": 1.0}])


@pytest.mark.slow
def test_resume_rejects_replaced_files_but_accepts_a_pack(monkeypatch, capsys):
    run_interrupted_train(monkeypatch, completed_steps=2, step_count=3)
    for name, message in [("train/images", "imagery"), ("train/labels", "labels"), ("val/labels", "labels")]:
        path = min(Path("town", name).iterdir())
        content = path.read_bytes()
        Image.open(path).rotate(90).save(path)
        assert run_train("--resume", step_count=3) == 1
        assert f"the {message} changed after this checkpoint" in capsys.readouterr().err
        path.write_bytes(content)
    assert run_cli(["train", "town", "--pack"]) == 0
    assert run_cli(["train", "samples.pack", "--init", "start.safetensors", "--resume"]) == 0


@pytest.mark.slow
def test_data_is_held_out_by_default_without_validation_directory(capsys):
    shutil.rmtree("town/val")
    write_pairs(Path("town/train"), range(4, 10))
    for options, training_count in (([], 8), (["--holdout", "0"], 10)):
        assert run_train("--json", "--overwrite", *options, step_count=2) == 0
        assert bool(json.loads(capsys.readouterr().out)["initial_scores"]) == (training_count == 8)
        assert read_weights_metadata(Path("weights.safetensors")).training["data"] == {"town": training_count}


def test_paper_recipe_stores_its_crop_size_as_tile_size():
    assert run_train("--recipe", "paper", "--crop", "160", step_count=1) == 0
    metadata = read_weights_metadata(Path("weights.safetensors"))
    assert (metadata.tile_px, metadata.training["recipe"]["max_gradient_norm"]) == (160, None)


def test_second_run_with_same_output_is_rejected(capsys):
    with lock_outputs([Path("weights.safetensors")]):
        assert run_train("--overwrite") == 1
    assert "locked by another roadseg run" in capsys.readouterr().err
