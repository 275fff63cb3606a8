"""The keys and values in this module are those that released versions write. Users' scripts depend on them."""

import csv
import json

import geopandas
import pyogrio
import pytest
import shapely
from scoring_fixtures import TOWN, TOWN_WITH_GAP, UTM_EPSG, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg

# In column order. The values are distinct, so that exchanging two keys fails a test.
EXPECTED_SCORES = {
    "apls": 0.75955,
    "truth_onto_proposal": 0.717655,
    "proposal_onto_truth": 0.806639,
    "standard_error": None,
    "iou": 0.69107,
    "f1": 0.817317,
    "precision": 0.925222,
    "recall": 0.731952,
    "completeness": 0.971494,
    "correctness": 0.930052,
    "topo_f1": 0.8086,
    "topo_precision": 0.922801,
    "topo_recall": 0.719552,
    "truth_km": 0.771774,
    "proposal_km": 0.800593,
}
EXPECTED_RECORD = {"name": "prediction", "cell": None, "status": "scored", **EXPECTED_SCORES}
EXPECTED_SETTINGS = {
    "snap_m": 4.0,
    "control_spacing_m": 50.0,
    "sample": {"above_control_points": 10000, "sources": 4000, "seed": 0},
    "tile_size_m": 500.0,
    "threshold": 0.5,
    "pixel_size_m": None,
    "bounds": None,
    "like": None,
    "topo": {"seed_spacing_m": 50.0, "step_m": 5.0, "reach_m": 300.0, "match_m": 4.0, "pooled_over": "seeds"},
}


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    directory = tmp_path_factory.mktemp("masks")
    predicted_pixels = rasterize_paths([*TOWN_WITH_GAP, [(40, -100), (40, -160)]], width_m=5)
    prediction_path = write_mask(directory / "prediction.tif", predicted_pixels)
    return roadseg.evaluate(prediction_path, write_mask(directory / "truth.tif", rasterize_paths(TOWN)), topo=True)


def test_json_has_pinned_keys(evaluation):
    result = evaluation.to_dict()
    assert list(result) == [*EXPECTED_SCORES, "missing", "failed", "settings", "files", "tiles"]
    assert {key: result[key] for key in EXPECTED_SCORES} == pytest.approx(EXPECTED_SCORES, abs=1e-5)
    assert result["files"] == result["tiles"] == [pytest.approx(EXPECTED_RECORD, abs=1e-5)]
    assert result["settings"] == EXPECTED_SETTINGS


def test_csv_has_pinned_columns(evaluation, tmp_path):
    evaluation.write_scores(tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open() as stream:
        (row,) = csv.DictReader(stream)
    assert list(row) == list(EXPECTED_RECORD)
    scores = {key: float(row[key]) if row[key] else None for key in EXPECTED_SCORES}
    assert scores == pytest.approx(EXPECTED_SCORES, abs=1e-5)


def test_geojson_has_pinned_properties_and_metadata(evaluation, tmp_path):
    evaluation.write_scores(tmp_path / "scores.geojson")
    collection = json.loads((tmp_path / "scores.geojson").read_text())
    assert [feature["properties"] for feature in collection["features"]] == [pytest.approx(EXPECTED_RECORD, abs=1e-5)]
    assert collection["roadseg"] == {"local": False, "settings": EXPECTED_SETTINGS}


def test_geopackage_has_pinned_fields_and_metadata(evaluation, tmp_path):
    evaluation.write_scores(tmp_path / "scores.gpkg")
    layer_info = pyogrio.read_info(tmp_path / "scores.gpkg", layer="scores")
    assert list(layer_info["fields"]) == list(EXPECTED_RECORD)
    assert list(layer_info["dtypes"][3:]) == ["float64"] * len(EXPECTED_SCORES)
    assert json.loads(layer_info["layer_metadata"]["roadseg"]) == {"settings": EXPECTED_SETTINGS}


@pytest.mark.parametrize("filename", ["cells.geojson", "cells.gpkg"])
def test_cells_are_written_as_polygons_with_numeric_scores(tmp_path, filename):
    prediction_path = write_lines(tmp_path / "prediction.geojson", georeference_paths(TOWN_WITH_GAP))
    truth_path = write_lines(tmp_path / "truth.geojson", georeference_paths(TOWN))
    roadseg.evaluate(prediction_path, truth_path, tile_size_m=150, output=tmp_path / filename)
    cells = geopandas.read_file(tmp_path / filename).to_crs(UTM_EPSG)
    assert cells.area.tolist() == pytest.approx([150 * 150] * 4, rel=1e-3)
    assert "topo_f1" not in cells
    gap_centre = shapely.Point(georeference_paths([[(120, -185)]], UTM_EPSG)[0])
    assert cells.geometry[cells["apls"].idxmin()].contains(gap_centre)


def test_geopackage_keeps_its_other_layers(evaluation, tmp_path):
    path = tmp_path / "project.gpkg"
    geopandas.GeoSeries([shapely.Point(0, 0)], crs=4326).to_file(path, layer="sites")
    for _ in range(2):
        evaluation.write_scores(path)
    assert sorted(pyogrio.list_layers(path)[:, 0]) == ["scores", "sites"]
    assert pyogrio.read_info(path, layer="scores")["features"] == 1
