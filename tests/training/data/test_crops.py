"""Crop sampling and augmentation."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from training_data import generate_crossroads, load_split, sample_batch, write_geotiff, write_pairs

from roadseg.model.inference.tiling import NODATA_FILL_VALUE
from roadseg.raster.imagery.stretch import Stretch
from roadseg.training.data import photometric
from roadseg.training.data.samples import SampleSet
from roadseg.training.recipes import RECIPES


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sample_sets(tmp_path):
    """One set with one sample."""
    return load_split(write_pairs(tmp_path, [3]), pixel_size_m=1).training


def test_crops_are_deterministic_aligned_with_labels_and_sometimes_grayscale(sample_sets, monkeypatch):
    monkeypatch.setattr(photometric, "OCCLUSION_PROBABILITY", 0)
    batch, repeated_batch = (sample_batch(sample_sets, 60, 64) for _ in range(2))
    assert torch.equal(batch.pixels, repeated_batch.pixels)
    assert (batch.pixels[batch.valid_mask == 0] == NODATA_FILL_VALUE).all()
    crops = zip(batch.pixels, batch.surface, batch.distance_m, batch.valid_mask > 0, strict=True)
    for pixels, surface, distance_m, valid_mask in crops:
        assert np.corrcoef(pixels.mean(-1)[valid_mask], surface[valid_mask])[0, 1] > 0.5
        assert surface[valid_mask & (distance_m < 1)].min() > 0.9
    grayscale_count = sum(bool((pixels.diff(dim=-1) == 0).all()) for pixels in batch.pixels)
    assert 5 < grayscale_count < 30


def test_occlusion_removes_covered_labels(sample_sets, monkeypatch):
    def sample_with_occlusion(probability):
        monkeypatch.setattr(photometric, "OCCLUSION_PROBABILITY", probability)
        return sample_batch(sample_sets, 40, 64)

    clear, occluded = sample_with_occlusion(0), sample_with_occlusion(1)
    assert 0 < occluded.surface.mean() < 0.7 * clear.surface.mean()
    assert occluded.surface[(occluded.valid_mask > 0) & (occluded.distance_m < 1)].min() > 0.9


def test_sampling_probability_increases_with_road_length_and_is_never_zero(sample_sets):
    (sample,) = sample_sets[0].samples
    empty, short, long = (replace(sample, segments=np.tile(sample.segments, (count, 1))) for count in (0, 1, 4))
    probabilities = SampleSet("a", [empty, short, long]).sampling_probabilities
    assert 0.05 < probabilities[0] < probabilities[1] < probabilities[2] < 2 * probabilities[1]
    assert SampleSet("a", [empty, empty]).sampling_probabilities.tolist() == [0.5, 0.5]


def test_crops_intersect_small_labelled_area_of_large_image(tmp_path):
    nodata = 9
    mask = np.full((1000, 1000, 1), nodata, np.uint8)
    mask[300:428, 600:728, 0] = generate_crossroads(0, 128)[1] > 0
    write_geotiff(tmp_path / "a.tif", generate_crossroads(0, 1000)[0])
    write_geotiff(tmp_path / "a-mask.tif", mask, nodata=nodata)
    batch = sample_batch(load_split(tmp_path).training, 40, 96)
    assert batch.valid_mask.amax((1, 2)).mean() > 0.9


def test_red_and_blue_are_swapped_in_a_quarter_of_crops(monkeypatch):
    monkeypatch.setattr(photometric, "_GRAYSCALE_PROBABILITY", 0)
    rgb = torch.tensor([150.0, 120.0, 90.0]).view(1, 3, 1, 1).expand(2000, 3, 4, 4)
    augmenter = photometric.PhotometricAugmenter(np.random.default_rng(0), torch.device("cpu"), strength=0)
    red, green, blue = augmenter.augment_colors(rgb).mean((2, 3)).T
    assert ((blue > green) & (green > red)).float().mean().item() == pytest.approx(0.25, abs=0.03)


def test_degradations_are_half_as_frequent_in_last_15_percent_of_steps():
    recipe = replace(RECIPES["full"], step_count=100)
    strengths = [recipe.get_augmentation_strength(step) for step in (0, 84, 85, 99)]
    assert strengths == [1, 1, 0.5, 0.5]
    counts = []
    for strength in strengths[1:3]:
        augmenter = photometric.PhotometricAugmenter(np.random.default_rng(0), torch.device("cpu"), strength)
        counts.append(len(augmenter.occlude_crops(torch.zeros(10_000, 3, 2, 2))[0]))
    assert counts == pytest.approx([400, 200], rel=0.2)


def test_flips_only_crop_of_image_size_is_a_flip_or_rotation_of_whole_image(sample_sets):
    (sample,) = sample_sets[0].samples
    image = sample.stretch.apply(sample.pixels)
    views = [np.rot90(view, turn_count) for view in (image, image[::-1]) for turn_count in range(4)]
    batch = sample_batch(sample_sets, 12, 64, strength=None)
    assert batch.valid_mask.all()
    for pixels in batch.pixels.numpy():
        assert any(np.abs(pixels - view).max() < 1.5 for view in views)


def test_set_weight_multiplies_share_of_crops(sample_sets):
    (sample,) = sample_sets[0].samples
    weighted_sets = [SampleSet("a", [sample], 3.0), SampleSet("b", [replace(sample, is_surface=False)])]
    assert sample_batch(weighted_sets, 600, 8, strength=None).has_surface.mean().item() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("nodata", [np.nan, -3e38])
def test_batch_mixes_8_bit_rgb_with_float_band_that_has_nodata(sample_sets, nodata):
    (sample,) = sample_sets[0].samples
    pixels, valid_mask = sample.pixels[..., :1] * np.float32(40), sample.valid_mask.copy()
    pixels[:9], valid_mask[:9] = nodata, 0
    float_sample = replace(sample, pixels=pixels, valid_mask=valid_mask, stretch=Stretch((1600.0,), (7400.0,), 1.0))
    batch = sample_batch([SampleSet("a", [sample, float_sample])], 12, 64, strength=None)
    is_valid = batch.valid_mask > 0
    assert batch.pixels[is_valid & (batch.surface > 0.5)].min() > 200
    assert batch.pixels[is_valid & (batch.surface < 0.5)].max() < 100


def test_teacher_probabilities_follow_crop_and_unlabelled_crops_have_no_label_loss(sample_sets, monkeypatch):
    monkeypatch.setattr(photometric, "OCCLUSION_PROBABILITY", 0.5)
    (sample,) = sample_sets[0].samples
    sample = replace(sample, teacher_probabilities=np.stack([sample.road_coverage] * 2))
    batch = sample_batch([SampleSet("a", [sample, replace(sample, has_labels=False)])], 20, 32)
    torch.testing.assert_close(batch.teacher.probabilities[:, 1], batch.surface)
    is_unlabelled = batch.teacher.has_labels.flatten() == 0
    assert is_unlabelled.any()
    assert not batch.valid_mask[is_unlabelled].any()
    assert batch.teacher.valid_mask[is_unlabelled].mean() > 0.5


@pytest.mark.slow
def test_batch_is_built_on_requested_device_without_reading_values_back(sample_sets, monkeypatch):
    # Meta tensors have no values, and cannot be combined with CPU tensors. That device has no generator of its own.
    monkeypatch.setattr(
        photometric, "torch", SimpleNamespace(**vars(torch) | {"Generator": lambda _: torch.Generator()})
    )
    monkeypatch.setattr(photometric, "OCCLUSION_PROBABILITY", 0.5)
    batch = sample_batch(sample_sets, 40, 32, device="meta")
    assert all(tensor.is_meta for tensor in (batch.pixels, batch.valid_mask, batch.distance_m, batch.surface))
