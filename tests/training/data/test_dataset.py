"""Reading whole sets of images and labels, as `roadseg train` does."""

import json
import logging
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from training_data import convert_to_degrees, generate_crossroads, load_split, write_geotiff, write_pairs

from roadseg.errors import InputError, UsageError
from roadseg.training.data import dataset

SIZE_PX = 128
ROAD_MASK = generate_crossroads(0, SIZE_PX)[1] > 0


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_image(path):
    write_geotiff(Path(path), generate_crossroads(0, SIZE_PX)[0])


def load_mask_samples(*masks, nodata=None, **options):
    """Write a set with one image for each of `masks`, and return its samples."""
    for index, mask in enumerate(masks):
        write_image(f"{index}.tif")
        write_geotiff(Path(f"{index}-mask.tif"), mask.astype(np.uint8)[..., None], nodata=nodata)
    return load_split(".", **options).training[0].samples


def test_nodata_in_roadless_mask_is_invalid_if_other_masks_define_road_value():
    roadless_mask = np.zeros((SIZE_PX, SIZE_PX))
    roadless_mask[30:90, 30:90] = 255
    _, sample = load_mask_samples(ROAD_MASK, roadless_mask, nodata=255)
    assert not sample.road_coverage.any()
    assert np.array_equal(sample.valid_mask == 0, roadless_mask == 255)


def test_mask_with_only_background_value_has_no_roads():
    road_sample, background_sample = load_mask_samples(1 + ROAD_MASK, np.ones((SIZE_PX, SIZE_PX)))
    assert np.array_equal(road_sample.road_coverage > 0, ROAD_MASK)
    assert background_sample.valid_mask.all()
    assert not background_sample.road_coverage.any()


def test_masks_with_different_class_values_require_class_option():
    with pytest.raises(InputError, match="--class"):
        load_mask_samples(ROAD_MASK, 2 * ROAD_MASK)
    samples = load_mask_samples(ROAD_MASK, 2 * ROAD_MASK, road_class=2)
    assert [sample.road_coverage.any() for sample in samples] == [False, True]


def test_binary_masks_may_mix_road_values_1_and_255():
    samples = load_mask_samples(ROAD_MASK, 255 * ROAD_MASK)
    assert all(np.array_equal(sample.road_coverage > 0, ROAD_MASK) for sample in samples)


def test_centre_line_width_is_independent_of_mask_line_width():
    thin_mask, wide_mask = np.zeros((2, SIZE_PX, SIZE_PX), bool)
    thin_mask[60] = True
    wide_mask[55:66] = True
    samples = load_mask_samples(thin_mask, wide_mask, mask_kind="centreline")
    from_thin, from_wide = (sample.road_coverage[:, 20:-20] for sample in samples)
    assert np.array_equal(from_thin, from_wide)
    assert np.flatnonzero(from_thin[:, 0]).tolist() == list(range(57, 64))
    with pytest.raises(InputError, match="--mask-kind centreline"):
        load_mask_samples(thin_mask, thin_mask)


@pytest.mark.parametrize(
    ("line_end_column", "valid_column_count"),
    [pytest.param(80, 80, id="current footprint"), pytest.param(SIZE_PX, SIZE_PX, id="outdated footprint")],
)
def test_pixels_outside_label_footprint_are_invalid_unless_it_is_outdated(line_end_column, valid_column_count):
    write_image("a.tif")
    ring = convert_to_degrees([(0, 0), (80, 0), (80, SIZE_PX), (0, SIZE_PX), (0, 0)])
    line = convert_to_degrees([(0, 20), (80, 20), (line_end_column, 21)])
    collection = {
        "type": "FeatureCollection",
        "roadseg": {"local": False, "footprint": {"type": "Polygon", "coordinates": [ring]}},
        "features": [{"type": "Feature", "properties": {}, "geometry": {"type": "LineString", "coordinates": line}}],
    }
    Path("a.geojson").write_text(json.dumps(collection))
    (sample,) = load_split("a.tif").training[0].samples
    assert np.count_nonzero(sample.valid_mask) == valid_column_count * SIZE_PX


def test_shared_mask_is_vectorized_once(monkeypatch):
    extract_network = Mock(wraps=dataset.extract_network)
    monkeypatch.setattr(dataset, "extract_network", extract_network)
    for name in "abc":
        write_image(f"{name}.tif")
    labels_path = write_geotiff(Path("roads.tif"), ROAD_MASK.astype(np.uint8)[..., None])
    samples = load_split(".", labels_path=labels_path).training[0].samples
    assert [sample.road_coverage.any() for sample in samples] == [True] * 3
    assert extract_network.call_count == 1


@pytest.mark.parametrize(
    ("training_patterns", "validation_patterns"),
    [
        (("images/training/0.png", "labels/training/0.png"), ("images/val/0.png", "labels/val/0.png")),
        (("Training/images/0.png", "Training/masks/0.png"), ("Val/images/0.png", "Val/masks/0.png")),
    ],
)
def test_each_split_is_paired_with_its_own_labels(training_patterns, validation_patterns):
    write_pairs(Path("town"), [1], *training_patterns)
    write_pairs(Path("town"), [2], *validation_patterns)
    Path("town/dataset.toml").write_text("pixel_size_m = 1")
    for (sample_set,), seed in zip(load_split("town"), (1, 2), strict=True):
        assert sample_set.name == "town"
        assert np.array_equal(sample_set.samples[0].road_coverage, generate_crossroads(seed)[1])


def test_label_file_matched_by_both_splits_is_rejected():
    write_pairs(Path("a"), [1], "img/0.png", "ann/0.png")
    write_pairs(Path("b"), [2], "images/0.png", "labels/0.png")
    with pytest.raises(UsageError, match="matches both"):
        load_split("a/img", labels_path=Path("a/ann"), validation_paths=[Path("b")])


def test_skipped_directories_are_logged(caplog):
    for name in ("austin", "val_verde"):
        write_pairs(Path("sets", name), [1])
    write_pairs(Path("sets/dallas"), [1], label_pattern="unrecognized/{}.png")
    with caplog.at_level(logging.INFO, "roadseg"):
        assert [sample_set.name for sample_set in load_split("sets", pixel_size_m=1).training] == ["austin"]
    assert [Path(record.args[0]).name for record in caplog.records] == ["dallas", "val_verde"]
