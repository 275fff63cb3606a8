"""Distillation with `--teacher`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny_models import make_tiny_architecture
from training_data import (
    SMALL_BATCH_OPTIONS,
    assert_weights_close,
    load_split,
    run_interrupted_train,
    run_train,
    write_initial_weights,
    write_pairs,
)

from roadseg.cli.app import run_cli
from roadseg.model.weights.metadata import WeightsMetadata, read_weights_metadata
from roadseg.training.teacher import predict_sample

pytestmark = pytest.mark.usefixtures("training_directory")


class BrightnessPredictor:
    """A teacher that labels bright pixels as road, and records the shapes of its tiles."""

    def __init__(self):
        self.tile_shapes = []

    def __call__(self, tiles):
        for tile in tiles:
            self.tile_shapes.append(tile.shape[:2])
            yield (tile.mean(-1) > 170)[None].repeat(2, axis=0).astype(np.float32)


@pytest.fixture
def predictor(monkeypatch):
    predictor = BrightnessPredictor()
    monkeypatch.setattr("roadseg.training.teacher.load_predictor", lambda *_, **__: predictor)
    return predictor


def write_unlabelled_set():
    write_pairs(Path("scenes"), range(20, 24))
    shutil.rmtree("scenes/labels")
    Path("scenes/dataset.toml").write_text("pixel_size_m = 1\nweight = 2\n")


def test_teacher_runs_at_its_own_resolution(predictor):
    sample = load_split("town").training[0].samples[0]
    metadata = WeightsMetadata(make_tiny_architecture(), ground_resolution_m=0.5)
    probabilities = predict_sample(predictor, metadata, sample)
    assert predictor.tile_shapes == [(128, 128)]
    assert np.array_equal(probabilities >= 128, [sample.road_coverage > 0] * 2)


@pytest.mark.slow
def test_student_learns_from_teacher_without_any_labels(predictor, capsys):
    write_unlabelled_set()
    arguments = ["train", "scenes", "--val", "town", "--init", "start.safetensors", *SMALL_BATCH_OPTIONS, "--json"]
    assert run_cli(arguments) == 1
    assert "has no mask or vector file" in capsys.readouterr().err
    assert run_cli([*arguments, "--teacher", "start.safetensors", "--steps", "40", "--learning-rate", "0.02"]) == 0
    assert json.loads(capsys.readouterr().out)["iou_town"] > 0.45
    assert len(predictor.tile_shapes) == 4


@pytest.mark.slow
def test_run_resumes_exactly_without_labelling_again(predictor, monkeypatch, capsys):
    write_unlabelled_set()
    shutil.copy("start.safetensors", "teacher.safetensors")
    options = ["scenes", "--teacher", "teacher.safetensors"]
    assert run_train(*options, "-o", "complete.safetensors", step_count=4) == 0
    run_interrupted_train(monkeypatch, *options, completed_steps=2, step_count=4)
    predictor.tile_shapes.clear()
    write_initial_weights(Path("teacher.safetensors"), replace(make_tiny_architecture(), head_width=8))
    assert run_train(*options, "--resume", step_count=4) == 1
    assert "teacher's weights changed" in capsys.readouterr().err
    shutil.copy("start.safetensors", "teacher.safetensors")
    assert run_train(*options, "--resume", step_count=4) == 0
    assert not predictor.tile_shapes
    assert_weights_close("weights.last.safetensors", "complete.last.safetensors")
    assert not list(Path().glob(".weights*"))


@pytest.mark.slow
def test_pack_keeps_set_weights_and_unlabelled_samples():
    write_unlabelled_set()
    assert run_cli(["train", "town", "scenes", "--pack", "--unlabelled"]) == 0
    training = load_split("samples.pack").training
    assert [(sample_set.weight, sample_set.samples[0].has_labels) for sample_set in training] == [(1, True), (2, False)]
    arguments = ["train", "samples.pack", "--init", "start.safetensors", "--steps", "1", *SMALL_BATCH_OPTIONS]
    for options, set_names in (([], ["town"]), (["--teacher", "start.safetensors"], ["town", "scenes"])):
        assert run_cli([*arguments, *options, "--overwrite"]) == 0
        assert list(read_weights_metadata(Path("weights.safetensors")).training["data"]) == set_names
