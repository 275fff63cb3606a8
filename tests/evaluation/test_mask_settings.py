import numpy as np
import pytest
from scoring_fixtures import TOWN, rasterize_paths, write_mask

import roadseg
from roadseg import InputError, UsageError

ROADS = rasterize_paths(TOWN)
BUILDINGS = np.pad(np.full((40, 40), 255, np.uint8), ((10, 250), (10, 250)))
# Buildings, water, vegetation, roads and background.
CLASS_BANDS = np.stack([BUILDINGS, BUILDINGS[::-1], BUILDINGS[:, ::-1], ROADS, ~ROADS])


@pytest.mark.parametrize(
    "pair",
    [(CLASS_BANDS, ROADS), (ROADS, CLASS_BANDS), (CLASS_BANDS, CLASS_BANDS), (CLASS_BANDS, np.stack([ROADS] * 3))],
    ids=["prediction", "truth", "both", "rgb_truth"],
)
def test_band_applies_to_the_inputs_that_need_it(pair):
    result = roadseg.evaluate(*pair, pixel_size_m=1, band=4)
    assert (result.iou, result.pixel_counts.truth_total) == (1, np.count_nonzero(ROADS))


def test_band_that_no_input_has_is_an_error():
    with pytest.raises(InputError, match="--band is 2"):
        roadseg.evaluate(ROADS, ROADS, pixel_size_m=1, band=2)


def test_full_scale_applies_to_the_prediction_and_class_to_the_truth():
    prediction, truth = np.where(ROADS, 40, 5), np.where(ROADS, 3, np.arange(300) // 100)
    assert roadseg.evaluate(prediction, truth, pixel_size_m=1, full_scale=60, road_class=[3]).iou == 1
    assert roadseg.evaluate(prediction, ROADS // 255, pixel_size_m=1, full_scale=60).iou == 1
    assert roadseg.evaluate(prediction, ROADS, pixel_size_m=1, full_scale=100).iou == 0


@pytest.mark.parametrize("keywords", [{"band": 0}, {"full_scale": -1}, {"road_class": []}])
def test_invalid_mask_option_is_a_usage_error(keywords):
    with pytest.raises(UsageError, match="must be"):
        roadseg.evaluate(ROADS, ROADS, pixel_size_m=1, **keywords)


def test_masks_of_a_directory_are_decoded_alike(tmp_path):
    # Alone, the tile `b` would be a road mask with the road value 1.
    for directory in ("predictions", "truths"):
        write_mask(tmp_path / directory / "a.tif", np.where(ROADS, 2, 1).astype(np.uint8))
        write_mask(tmp_path / directory / "b.tif", np.ones_like(ROADS))
    result = roadseg.evaluate(tmp_path / "predictions", tmp_path / "truths")
    assert result.pixel_counts[:2] == (np.count_nonzero(ROADS),) * 2
