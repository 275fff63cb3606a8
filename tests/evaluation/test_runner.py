import numpy as np
import pytest
from scoring_fixtures import TOWN, TOWN_WITH_GAP, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg
from roadseg import UsageError


@pytest.fixture
def predictions(tmp_path):
    return tmp_path / "predictions"


@pytest.fixture
def truths(tmp_path):
    return tmp_path / "truths"


@pytest.mark.parametrize(
    ("filename", "pixels"),
    [("b.tif", np.full((300, 300), np.nan, np.float32)), ("b.png", np.zeros((300, 300, 4), np.uint8))],
)
def test_prediction_without_valid_pixels_counts_in_mean(tmp_path, predictions, truths, caplog, filename, pixels):
    for path in (predictions / "a.tif", truths / "a.tif", truths / "b.tif"):
        write_mask(path, rasterize_paths(TOWN))
    write_mask(predictions / filename, pixels)
    result = roadseg.evaluate(predictions, truths, output=tmp_path / "out", preview=True)
    assert (result.apls, result.iou, result.completeness) == pytest.approx((0.5, 0.5, 0.5))
    assert f"{filename}: has no valid pixels" in caplog.text
    swapped_result = roadseg.evaluate(truths, predictions)  # Ground truth without valid pixels is not scored.
    assert swapped_result.apls == pytest.approx(1) and f"{filename}: has no valid area" in caplog.text


def test_directory_takes_apls_from_lines_and_iou_from_mask(predictions, truths):
    write_lines(predictions / "a.roads.geojson", georeference_paths(TOWN_WITH_GAP))
    write_mask(predictions / "a.mask.tif", rasterize_paths(TOWN))
    write_mask(truths / "a.png", rasterize_paths(TOWN))
    result = roadseg.evaluate(predictions, truths)
    assert result.iou == 1 and 0.5 < result.apls < 0.9


def test_pooled_iou_includes_truth_of_missing_prediction(predictions, truths):
    matched_pixels, unmatched_pixels = rasterize_paths(TOWN), rasterize_paths(TOWN[:1])
    write_mask(predictions / "a.tif", matched_pixels)
    write_mask(truths / "a.png", matched_pixels)
    write_mask(truths / "b.png", unmatched_pixels)
    result = roadseg.evaluate(predictions, truths)
    matched_count, unmatched_count = np.count_nonzero(matched_pixels), np.count_nonzero(unmatched_pixels)
    assert (result.apls, result.iou) == pytest.approx((0.5, matched_count / (matched_count + unmatched_count)))
    assert result.missing == ["b"]


def test_progress_reports_cells_of_a_file_and_pairs_of_a_directory(predictions):
    path, _ = (write_lines(predictions / f"{name}.geojson", georeference_paths(TOWN)) for name in "ab")
    calls = []
    roadseg.evaluate(path, path, tile_size_m=150, progress=lambda *call: calls.append(call))
    assert calls == [("a: cells", completed, 4) for completed in (1, 2, 3, 4)]
    calls.clear()
    roadseg.evaluate(predictions, path, progress=lambda *call: calls.append(call))
    assert calls == [("2 pairs", 1, 2), ("2 pairs", 2, 2)]


@pytest.mark.parametrize(
    ("keywords", "option"),
    [
        ({"jobs": -1}, "--jobs"),
        ({"snap_m": 0}, "--snap"),
        ({"tile_size_m": float("inf")}, "--tile-size"),
        ({"pixel_size_m": -1}, "--pixel-size"),
        ({"threshold": 128}, "--threshold"),
        ({"threshold": [0.5, 1]}, "--threshold"),
        ({"threshold": []}, "--threshold"),
        ({"threshold": "high"}, "--threshold"),
        ({"threshold": None}, "--threshold"),
        ({"threshold": np.linspace(0.1, 0.9, 1000)}, "--threshold"),
        ({"tile_size_m": 0.1}, "--tile-size"),
        ({"worst": 0}, "--worst"),
        ({"worst": 101}, "--worst"),
        ({"bounds": (0, 1, 1, 0)}, "--bounds"),
        ({"assume_crs": "unknown"}, "--assume-crs"),
    ],
)
def test_invalid_argument_raises_usage_error(keywords, option):
    with pytest.raises(UsageError, match=f"^{option} must be"):
        roadseg.evaluate("prediction.geojson", "truth.geojson", **keywords)
