"""Reading one image and its label file into samples."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from training_data import generate_crossroads, sample_batch, write_geotiff, write_lines, write_pairs

from roadseg.errors import InputError
from roadseg.graph.extract import extract_network
from roadseg.raster.imagery.scene import open_scene
from roadseg.training.data.distance import DISTANCE_STEP_M
from roadseg.training.data.labels import open_labels
from roadseg.training.data.reader import read_samples
from roadseg.training.data.samples import SampleSet


def read_pair(image_path, label_path, pixel_size_m=None):
    scene = open_scene([image_path], resolution_m=1, pixel_size_m=pixel_size_m)
    labels = open_labels(label_path, scene, vectorize_mask=partial(extract_network, bridge=False))
    return list(read_samples(scene, labels, is_surface=True))


def test_ungeoreferenced_mask_of_different_size_is_rejected(tmp_path):
    write_pairs(tmp_path, [1])
    Image.fromarray(generate_crossroads(1, size_px=32)[1]).save(tmp_path / "small.png")
    with pytest.raises(InputError, match=r"32 x 32 px.*64 x 64 px"):
        read_pair(tmp_path / "images/1.png", tmp_path / "small.png", pixel_size_m=1)


def test_per_image_label_lines_must_be_near_image_or_empty(tmp_path):
    image_path = write_geotiff(tmp_path / "a.tif", generate_crossroads(0)[0])
    with pytest.raises(InputError, match="no labelled road is within 1000 m"):
        read_pair(image_path, write_lines(tmp_path / "far.geojson", [[(9000, 0), (9000, 64)]]))
    for name, lines in (("near", [[(200, 0), (200, 64)]]), ("empty", [])):
        (sample,) = read_pair(image_path, write_lines(tmp_path / f"{name}.geojson", lines))
        assert not sample.road_coverage.any()


def test_high_resolution_mask_is_resampled_and_its_nodata_is_invalid(tmp_path):
    image, mask, (row, column) = generate_crossroads(1, size_px=128, road_width_px=24)
    mask[:20, :20] = 128
    Image.fromarray(image).save(tmp_path / "image.png")
    Image.fromarray(mask).save(tmp_path / "mask.png", transparency=128)
    (sample,) = read_pair(tmp_path / "image.png", tmp_path / "mask.png", pixel_size_m=0.5)
    assert sample.valid_mask.shape == (64, 64)
    assert np.argwhere(sample.valid_mask == 0).max(0).tolist() == [9, 9]
    assert sample.road_coverage[:, -1].sum() / 255 == pytest.approx(12, abs=0.1)
    expected_m = np.abs(np.arange(64) + 0.5 - row / 2)
    is_near_road = expected_m < 5
    column_far_from_junction = -1 if column < 64 else 0
    actual_m = sample.distance[:, column_far_from_junction] * DISTANCE_STEP_M
    np.testing.assert_allclose(actual_m[is_near_road], expected_m[is_near_road], atol=0.6)


def test_large_16_bit_scene_is_split_and_labelled_by_reprojected_lines(tmp_path):
    pixels = np.random.default_rng(0).integers(300, 900, (40, 2500, 1), dtype=np.uint16)
    label_path = write_lines(tmp_path / "a.json", [[(0, 20), (2500, 20)]])
    samples = read_pair(write_geotiff(tmp_path / "a.tif", pixels), label_path)
    assert [sample.valid_mask.shape for sample in samples] == [(40, 1250)] * 2
    for sample in samples:
        assert not sample.is_surface
        np.testing.assert_allclose(sample.distance[:, 600] * DISTANCE_STEP_M, np.abs(np.arange(40) - 19.5), atol=0.13)
    assert sample_batch([SampleSet("a", samples)], 8, 32).pixels.isfinite().all()
