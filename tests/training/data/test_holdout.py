import numpy as np
import pytest
from training_data import load_split, write_pairs

from roadseg.training.data.holdout import hold_out_validation


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_single_scene_is_split_into_disjoint_parts(tmp_path):
    split = load_split(write_pairs(tmp_path, [1], size_px=256), pixel_size_m=1)
    (training,), (validation,) = hold_out_validation(split, 0.15)
    (kept,), (strip,) = training.samples, validation.samples
    assert strip.valid_mask.shape == (256, 64)
    assert np.array_equal(np.hstack([kept.pixels, strip.pixels]), split.training[0].samples[0].pixels)
    assert strip.road_coverage.any()


def test_few_small_chips_are_all_used_for_training(tmp_path):
    split = hold_out_validation(load_split(write_pairs(tmp_path, [1, 2]), pixel_size_m=1), 0.15)
    assert (len(split.training[0].samples), split.validation) == (2, [])
