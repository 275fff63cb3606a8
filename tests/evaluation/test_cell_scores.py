from unittest.mock import Mock

import numpy as np
import pytest
from scoring_fixtures import ORIGIN, TOWN, TOWN_WITH_GAP, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg
from roadseg import InputError
from roadseg.evaluation import cell_scores


def test_pixel_scores_match_known_overlap(tmp_path):
    truth, prediction = np.zeros((2, 100, 100), np.uint8)
    truth[40:50], prediction[44:52] = 255, 255
    result = roadseg.evaluate(write_mask(tmp_path / "a.tif", prediction), write_mask(tmp_path / "b.tif", truth))
    assert (result.iou, result.f1, result.precision, result.recall) == pytest.approx((0.5, 2 / 3, 0.75, 0.6))


def test_mask_paired_with_lines_has_no_pixel_scores(tmp_path):
    mask_path = write_mask(tmp_path / "a.tif", rasterize_paths(TOWN))
    lines_path = write_lines(tmp_path / "a.geojson", georeference_paths(TOWN))
    for result in (roadseg.evaluate(lines_path, mask_path), roadseg.evaluate(mask_path, lines_path)):
        assert result.apls > 0.98 and result.iou is None


def test_cells_and_bounds_partition_pixels(tmp_path):
    prediction_path = write_mask(tmp_path / "prediction.tif", rasterize_paths(TOWN_WITH_GAP))
    truth_path = write_mask(tmp_path / "truth.tif", rasterize_paths(TOWN))
    result = roadseg.evaluate(prediction_path, truth_path, tile_size_m=150)
    is_identical = {row.cell: row.iou == 1 for row in result.tiles}
    assert is_identical == {"r0c0": True, "r0c1": True, "r1c0": False, "r1c1": True}
    cell_total = sum(row.pixel_counts.truth_total for row in result.tiles)
    assert result.pixel_counts.truth_total == cell_total == np.count_nonzero(rasterize_paths(TOWN))

    west, north = ORIGIN
    clipped = roadseg.evaluate(prediction_path, truth_path, bounds=(west, north - 300, west + 150, north - 150))
    south_west_row = result.tiles[2]
    assert (clipped.pixel_counts, clipped.apls) == (south_west_row.pixel_counts, pytest.approx(south_west_row.apls))


def test_excessive_cell_count_is_rejected(tmp_path):
    path = write_lines(tmp_path / "a.geojson", georeference_paths([[(0, 0), (300_000, -1_100_000)]]))
    with pytest.raises(InputError, match="larger --tile-size"):
        roadseg.evaluate(path, path, tile_size_m=1)


@pytest.mark.parametrize("offset_m", [(400_000, 0), (283_000, -283_000), (-300_000, 1_200_000)])
def test_empty_cells_around_an_outlier_are_not_scored(tmp_path, monkeypatch, offset_m):
    outlier = georeference_paths([[(0, 0), (100, 0)]], offset_m=offset_m)
    prediction_path = write_lines(tmp_path / "prediction.geojson", georeference_paths(TOWN))
    truth_path = write_lines(tmp_path / "truth.geojson", georeference_paths(TOWN) + outlier)
    compute_apls = Mock(wraps=cell_scores.compute_apls)
    monkeypatch.setattr(cell_scores, "compute_apls", compute_apls)
    result = roadseg.evaluate(prediction_path, truth_path)
    assert compute_apls.call_count <= 6 and len(result.tiles) <= cell_scores.MAX_DENSE_CELL_COUNT
    assert sorted(row.apls for row in result.tiles if row.apls is not None) == pytest.approx([0, 1])
    assert sum(row.truth_length_km for row in result.tiles) == pytest.approx(result.truth_length_km)


def test_large_grid_omits_only_the_rows_of_empty_cells(tmp_path, monkeypatch):
    predicted_pixels = rasterize_paths(TOWN_WITH_GAP)
    predicted_pixels[280:283, 20:23] = 255  # a cell with road pixels but no lines
    paths = write_mask(tmp_path / "a.tif", predicted_pixels), write_mask(tmp_path / "b.tif", rasterize_paths(TOWN))
    dense_rows = roadseg.evaluate(*paths, tile_size_m=60).tiles
    monkeypatch.setattr(cell_scores, "MAX_DENSE_CELL_COUNT", 0)
    sparse_rows = roadseg.evaluate(*paths, tile_size_m=60).tiles
    assert len(dense_rows) == 25 and "r4c0" in {row.cell for row in sparse_rows}
    assert sparse_rows == [row for row in dense_rows if (row.apls, row.iou) != (None, None)] != dense_rows
