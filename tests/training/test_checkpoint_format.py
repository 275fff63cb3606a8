"""Stored checkpoints must resume in every release.

The JSON and checksums here were recorded from checkpoints that commit b9ce35b wrote. If a test fails, correct the
field-to-key table or add a migration; do not edit the recorded values.
"""

import json
import zlib
from dataclasses import fields, replace
from pathlib import Path

import pytest
from training_data import (
    MUON_ARCHITECTURE,
    assert_weights_close,
    run_interrupted_train,
    run_train,
    write_initial_weights,
)

from roadseg.model.weights.metadata import read_header
from roadseg.model.weights.serialization import read_tensors, write_tensors
from roadseg.training.recipes import RECIPES, Recipe, deserialize_recipe, serialize_recipe

CHECKPOINT_PATH = Path(".weights.safetensors.training/checkpoint.safetensors")
# The header entries `roadseg` and `log` after step 2 of `--recipe full --steps 12`.
STORED_METADATA = """{
    "format_version": 1,
    "architecture": {
        "name": "pathmamba-compact", "widths": [12, 16, 48, 48], "blocks": ["m", "i", "ma", "m"], "head_width": 40,
        "outputs": ["centre", "surface"], "convnext": true, "pixel_shuffle": true, "drop_path": 0.0, "scan": "cross"
    },
    "ground_resolution_m": 1.0, "mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "threshold": 0.5,
    "training": {
        "init": "start.safetensors",
        "data": {"town": 4},
        "recipe": {
            "steps": 12, "batch": 2, "crop_px": 64, "learning_rate": 0.0012, "loaded_share": 0.4, "weight_decay": 0.05,
            "warmup_steps": 200, "decay_from": 0.4, "large_crops_from": 0.8, "average_steps": 300, "flips_only": false,
            "focal": false, "auxiliary_weight": 0.0, "direction_weight": 0.5, "fixed_statistics": false, "muon": true,
            "forgiving": false, "seed": 0, "name": "full"
        },
        "step": 2, "loss": 2.0178956985473633, "iou_town": 0.19043134300244868
    }
}"""
STORED_LOG = """[
    {"step": 1, "loss": 2.054258346557617, "iou_town": 0.1869458592718355},
    {"step": 2, "loss": 2.0178956985473633, "iou_town": 0.19043134300244868}
]"""
# The recipe keys that `STORED_METADATA` lacks, with the values that its run used.
DEFAULT_BY_OPTIONAL_KEY = {
    "light_augmentation_from": 1.0,
    "max_gradient_norm": 2.0,
    "holdout": 0.0,
    "predicts_at_crop_size": False,
}


@pytest.fixture
def muon_weights(training_directory):
    write_initial_weights(Path("start.safetensors"), MUON_ARCHITECTURE)


def mask_scores(row):
    """Return `row` with None for its loss and IoU, whose values depend on the hardware."""
    return {key: None if key in ("loss", "iou_town") else value for key, value in row.items()}


def test_each_recipe_field_maps_to_its_stored_key():
    # Each value is its own key, so that exchanging two keys is detected even if their real values are equal.
    stored = {key: key for key in json.loads(STORED_METADATA)["training"]["recipe"]}
    recipe = Recipe(
        step_count="steps",
        batch_size="batch",
        crop_px="crop_px",
        learning_rate="learning_rate",
        pretrained_lr_factor="loaded_share",
        weight_decay="weight_decay",
        warmup_steps="warmup_steps",
        decay_start_fraction="decay_from",
        large_crop_start_fraction="large_crops_from",
        ema_steps="average_steps",
        flips_only="flips_only",
        use_focal_loss="focal",
        auxiliary_loss_weight="auxiliary_weight",
        direction_loss_weight="direction_weight",
        freeze_batch_norm="fixed_statistics",
        use_muon="muon",
        clamp_background_logits="forgiving",
        seed="seed",
        name="name",
    )
    assert deserialize_recipe(stored) == recipe
    assert serialize_recipe(recipe) == stored | DEFAULT_BY_OPTIONAL_KEY
    assert len(stored | DEFAULT_BY_OPTIONAL_KEY) == len(fields(Recipe))


@pytest.mark.usefixtures("muon_weights")
def test_written_header_matches_stored_header(monkeypatch):
    run_interrupted_train(monkeypatch, "--recipe", "full", completed_steps=2, step_count=12)
    header = read_header(CHECKPOINT_PATH)
    assert header.keys() == {"roadseg", "log", "fingerprints", "crc32", "record_crc32"}
    actual, expected = json.loads(header["roadseg"]), json.loads(STORED_METADATA)
    expected |= {"format_version": 2, "tile_px": 512}
    expected["training"]["recipe"] |= DEFAULT_BY_OPTIONAL_KEY | {"light_augmentation_from": 0.85, "holdout": 0.15}
    assert mask_scores(actual.pop("training")) == mask_scores(expected.pop("training"))
    assert actual == expected
    assert list(map(mask_scores, json.loads(header["log"]))) == list(map(mask_scores, json.loads(STORED_LOG)))
    assert Path("weights.log.csv").read_text().splitlines()[0] == "step,loss,iou_town"


@pytest.mark.usefixtures("muon_weights")
@pytest.mark.parametrize(
    ("recipe_name", "expected_prefixes", "expected_checksum"),
    [
        ("full", {"network", "average", "optimiser", "direction"}, 1181628005),
        ("finetune", {"network", "average", "optimiser"}, 3494012830),
        ("paper", {"network", "average", "optimiser", "auxiliary"}, 886947051),
    ],
)
def test_written_tensor_names_match_stored_names(recipe_name, expected_prefixes, expected_checksum, monkeypatch):
    run_interrupted_train(monkeypatch, "--recipe", recipe_name, completed_steps=2, step_count=12)
    names = sorted(read_tensors(CHECKPOINT_PATH))
    assert {name.partition(".")[0] for name in names} == expected_prefixes
    assert zlib.crc32("\n".join(names).encode()) == expected_checksum


@pytest.mark.slow
@pytest.mark.usefixtures("muon_weights")
@pytest.mark.parametrize(
    ("omitted_keys", "recipe_overrides"),
    [
        pytest.param((), {}, id="all keys"),
        # An omitted key has the default of its field, which differs from its value in the current `full` recipe.
        pytest.param(
            ("muon", "direction_weight", "fixed_statistics", "forgiving", "name"),
            {"use_muon": False, "direction_loss_weight": 0.0},
            id="required keys only",
        ),
    ],
)
def test_checkpoint_with_stored_header_resumes_exactly(omitted_keys, recipe_overrides, monkeypatch):
    # With a constant IoU the last step is saved, so the comparison covers the steps after the checkpoint.
    monkeypatch.setattr("roadseg.training.loop.validate_model", lambda *_: {"iou_town": 1.0})
    with monkeypatch.context() as patch:
        patch.setitem(
            RECIPES, "full", replace(RECIPES["full"], light_augmentation_start_fraction=1.0, **recipe_overrides)
        )
        assert run_train("-o", "complete.safetensors", "--recipe", "full", step_count=12) == 0
        run_interrupted_train(monkeypatch, "--recipe", "full", completed_steps=2, step_count=12)
    metadata = json.loads(STORED_METADATA)
    for key in omitted_keys:
        del metadata["training"]["recipe"][key]
    write_tensors(CHECKPOINT_PATH, read_tensors(CHECKPOINT_PATH), {"roadseg": json.dumps(metadata), "log": STORED_LOG})

    assert run_train("--resume", "--recipe", "paper", step_count=12) == 1
    assert run_train("--resume", step_count=12) == 0
    assert_weights_close("weights.safetensors", "complete.safetensors")
