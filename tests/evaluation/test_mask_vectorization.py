"""If a pinned score in this module changes, scores are no longer comparable with those of earlier releases."""

import numpy as np
import pytest
import shapely
from scoring_fixtures import TOWN, TOWN_WITH_GAP, rasterize_paths, write_mask

import roadseg
from roadseg.evaluation.mask_vectorization import vectorize_mask
from roadseg.raster.masks.reader import open_mask


def vectorize_paths(directory, paths):
    """Rasterize `paths` 3 m wide and convert the mask back to lines."""
    mask_path = write_mask(directory / "mask.png", rasterize_paths(paths, width_m=3))
    return vectorize_mask(open_mask([mask_path], pixel_size_m=1))


def test_synthetic_masks_give_pinned_scores(tmp_path):
    ring = [(60 + 25 * np.cos(angle), -220 + 25 * np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 17)]
    oblique_road, dangles = [(0, -10), (300, -75)], [[(40, -100), (40, -103)], [(70, -100), (70, -118)]]
    predicted_pixels = rasterize_paths([*TOWN_WITH_GAP, ring, oblique_road, *dangles], 0.5, width_m=6)
    prediction_path = write_mask(tmp_path / "prediction.tif", predicted_pixels, 0.5)
    truth_path = write_mask(tmp_path / "truth.tif", rasterize_paths([*TOWN, ring, oblique_road], width_m=9))
    result = roadseg.evaluate(prediction_path, truth_path)
    scores = (result.truth_onto_proposal, result.proposal_onto_truth, result.iou)
    assert scores == pytest.approx((0.831221, 0.946661, 0.633135), abs=1e-5)
    lengths_m = (result.length_m.truth_total, result.length_m.prediction_total)
    assert lengths_m == pytest.approx((1231.26718, 1222.492702), abs=1e-5)


@pytest.mark.parametrize(
    ("label_id", "expected_apls", "expected_length_m"),
    [(103627, 0.114271, 1318.957053), (109889, 0.161985, 2931.325932)],
)
def test_deepglobe_labels_give_pinned_scores(shared_directory, label_id, expected_apls, expected_length_m):
    labels = shared_directory / "data/training/deepglobe/val/labels"
    result = roadseg.evaluate(labels / f"{label_id}.png", labels / "102408.png", pixel_size_m=0.5, snap_m=30)
    assert result.apls == pytest.approx(expected_apls, abs=1e-5)
    assert result.length_m.prediction_total == pytest.approx(expected_length_m, abs=1e-5)


def test_only_short_dangles_are_dropped(tmp_path):
    road = [(0, -50), (300, -50)]
    lines = vectorize_paths(tmp_path, [road, [(99, -50), (99, -55)]])
    assert shapely.length(lines).sum() == pytest.approx(299, abs=2)
    assert len(vectorize_paths(tmp_path, [road, [(99, -50), (99, -62)]])) == 3


def test_gaps_are_not_closed(tmp_path):
    lines = vectorize_paths(tmp_path, [[(0, -50), (150, -50)], [(155, -50), (300, -50)]])
    assert len(lines) == 2 and lines[0].distance(lines[1]) > 2
