import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scoring_fixtures import TOWN, TOWN_WITH_GAP, UTM_EPSG, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg
from roadseg.cli.app import run_cli
from roadseg.common.output_lock import lock_outputs
from roadseg.raster.output import preview

PAIR = ("prediction.geojson", "truth.geojson")


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(Path("prediction.geojson"), georeference_paths(TOWN_WITH_GAP))
    write_lines(Path("truth.geojson"), georeference_paths(TOWN))


@pytest.fixture
def run_evaluate(capsys):
    """A function that runs the command in this process and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        status = run_cli(["evaluate", *map(str, arguments)])
        return (status, *capsys.readouterr())

    return run_command


def test_report_lists_scores_settings_and_lowest_tile_first(run_evaluate):
    status, stdout, stderr = run_evaluate(*PAIR, "--topo", "--tile-size", 150)
    assert (status, stderr) == (0, "")
    assert f"{roadseg.evaluate(*PAIR).apls:.4f}" in stdout.splitlines()[0]
    assert "snap 4 m" in stdout and "matched within 4 m" in stdout and "TOPO F1" in stdout
    assert stdout.partition("predicted km\n")[2].startswith("prediction r1c0")


def test_report_states_sampling_parameters(run_evaluate, monkeypatch):
    monkeypatch.setattr("roadseg.metrics.apls.MAX_EXACT_CONTROL_POINTS", 10)
    monkeypatch.setattr("roadseg.metrics.apls.SAMPLE_SIZE", 8)
    _, stdout, _ = run_evaluate(*PAIR)
    assert "standard error" in stdout and "paths from 8 sampled control points, seed 0" in stdout
    assert "all paths counted" in run_evaluate(*PAIR, "--exact")[1]


def test_json_output_is_one_deterministic_object(run_evaluate):
    status, stdout, _ = run_evaluate(*PAIR, "--json")
    result = json.loads(stdout)
    assert status == 0 and stdout.count("\n") == 1 and stdout == run_evaluate(*PAIR, "--json")[1]
    forward, backward = result["truth_onto_proposal"], result["proposal_onto_truth"]
    assert result["apls"] == pytest.approx(2 * forward * backward / (forward + backward), abs=1e-5)
    assert (result["iou"], result["f1"], result["settings"]["snap_m"]) == (None, None, 4)
    assert [tile["apls"] for tile in result["tiles"]] == [result["apls"]]


def test_csv_has_file_and_cell_rows_and_escapes_formulas(run_evaluate):
    Path("prediction.geojson").rename("=1+1.geojson")
    assert run_evaluate("=1+1.geojson", "truth.geojson", "--tile-size", 150, "-o", "out/")[0] == 0
    with Path("out/=1+1.scores.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [row["cell"] for row in rows] == ["", "r0c0", "r0c1", "r1c0", "r1c1"]
    assert {row["name"] for row in rows} == {"'=1+1"}


def test_preview_shows_matches_false_positives_and_false_negatives(run_evaluate):
    write_lines(Path("prediction.geojson"), georeference_paths([*TOWN_WITH_GAP, [(10, -250), (90, -250)]]))
    assert run_evaluate(*PAIR, "--preview")[0] == 0
    image = np.asarray(Image.open("prediction.scores.preview.png"))[:-80]  # without the legend
    matched_count, false_positive_count, false_negative_count = (
        (image == color).all(axis=2).sum()
        for color in (preview.TRUE_POSITIVE_COLOR, preview.FALSE_POSITIVE_COLOR, preview.FALSE_NEGATIVE_COLOR)
    )
    assert matched_count > 5 * false_positive_count > 10 * false_negative_count > 0


def test_report_names_best_threshold_and_confidence_interval(run_evaluate):
    for name, paths in {"a": TOWN, "b": TOWN_WITH_GAP}.items():
        write_mask(Path(f"predictions/{name}.tif"), rasterize_paths(paths) * np.float32(0.4 / 255))
        write_mask(Path(f"truths/{name}.tif"), rasterize_paths(TOWN))
    write_mask(Path("predictions/c.tif"), np.tile(np.linspace(0, 0.2, 300, dtype=np.float32), (300, 1)))
    write_mask(Path("truths/c.tif"), rasterize_paths(TOWN))
    status, stdout, stderr = run_evaluate("predictions", "truths", "--threshold", "0.5,0.3", "--threshold", "0.7")
    assert (status, stderr) == (0, "") and "95% CI" in stdout.splitlines()[0]
    table = [line.split() for line in stdout.partition("highest APLS:\n")[2].splitlines()[:5]]
    assert [row[0] for row in table] == ["threshold", "0.3", "0.5", "0.7", "best"]
    assert len(table[4]) == len(table[0]) and table[4][1] == "0.3"


@pytest.mark.parametrize("value", ["0.3,high", "0.3,2", "nan", ","])
def test_invalid_threshold_is_a_usage_error(run_evaluate, value):
    status, _, stderr = run_evaluate(*PAIR, "--threshold", value)
    assert status == 2 and "--threshold must be" in stderr


def test_class_takes_several_values(run_evaluate):
    classes = np.where(rasterize_paths(TOWN), 3 + np.arange(300) // 150, np.arange(300) // 100).astype(np.uint8)
    paths = write_mask(Path("a.tif"), rasterize_paths(TOWN)), write_mask(Path("b.tif"), classes)
    for arguments in (("--class", "3,4"), ("--class", 3, "--class", 4)):
        assert json.loads(run_evaluate(*paths, *arguments, "--json")[1])["iou"] == 1


def test_existing_output_requires_overwrite(run_evaluate):
    Path("old.csv").write_text("existing")
    status, _, stderr = run_evaluate(*PAIR, "-o", "old.csv")
    assert status == 1 and "--overwrite" in stderr and Path("old.csv").read_text() == "existing"
    assert run_evaluate(*PAIR, "-o", "old.csv", "--overwrite")[0] == 0


def test_output_of_another_run_is_rejected(run_evaluate):
    with lock_outputs([Path("scores.csv")]):
        status, _, stderr = run_evaluate(*PAIR, "-o", "scores.csv")
    assert status == 1 and "is locked" in stderr


def test_one_input_can_be_stdin(run_evaluate, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(PAIR[0]).read_bytes())))
    result = json.loads(run_evaluate("-", PAIR[1], "--json")[1])
    assert (result["files"][0]["name"], result["apls"]) == ("stdin", round(roadseg.evaluate(*PAIR).apls, 6))
    assert run_evaluate("-", "-")[0] == 2


def test_input_is_never_overwritten(run_evaluate):
    status, _, stderr = run_evaluate(*PAIR, "-o", "truth.geojson", "--overwrite")
    assert status == 1 and "is an input" in stderr


@pytest.mark.parametrize(("output", "message"), [("scores.xlsx", "unsupported output format '.xlsx'"), ("-", "stdout")])
def test_unsupported_output_is_a_usage_error(run_evaluate, output, message):
    status, _, stderr = run_evaluate(*PAIR, "-o", output)
    assert status == 2 and message in stderr


def test_missing_and_corrupt_predictions_score_zero_and_are_reported(run_evaluate):
    for name in ("valid", "absent", "corrupt", "empty"):
        write_lines(Path(f"truths/{name}.geojson"), [] if name == "empty" else georeference_paths(TOWN))
    write_lines(Path("predictions/valid.geojson"), georeference_paths(TOWN))
    write_lines(Path("predictions/empty.geojson"), [])
    Path("predictions/corrupt.geojson").write_text("{")
    status, stdout, stderr = run_evaluate("predictions", "truths", "--json")
    result = json.loads(stdout)
    assert (status, result["missing"], result["failed"]) == (1, ["absent"], ["corrupt"])
    assert (result["apls"], result["completeness"]) == pytest.approx((1 / 3, 1 / 3), abs=1e-6)
    assert len(stderr.splitlines()) == 2 and "absent.geojson" in stderr and "corrupt.geojson" in stderr


def test_distant_networks_report_a_crs_error(run_evaluate):
    write_lines(Path("near.geojson"), georeference_paths(TOWN, offset_m=(9000, 0)))
    assert roadseg.evaluate("near.geojson", "truth.geojson").apls == 0
    write_lines(Path("far.geojson"), georeference_paths(TOWN, offset_m=(12_000, 0)))
    write_lines(Path("other_hemisphere.geojson"), [[(-25, 0), (-25.001, 0)]])
    write_mask(Path("wrong_zone.tif"), rasterize_paths(TOWN), crs=UTM_EPSG + 1)
    for filename in ("far.geojson", "other_hemisphere.geojson", "wrong_zone.tif"):
        status, stdout, stderr = run_evaluate(filename, "truth.geojson")
        assert (status, stdout, len(stderr.splitlines())) == (1, "", 1)
        assert "km from truth.geojson" in stderr and "CRS" in stderr


@pytest.mark.parametrize("arguments", [("typo", "."), ("prediction.geojson", "typo")])
def test_error_names_nonexistent_path(run_evaluate, arguments):
    status, _, stderr = run_evaluate(*arguments)
    assert status == 1 and stderr.startswith("error: typo: ") and "no such file" in stderr.lower()


@pytest.mark.slow
def test_geojson_inputs_do_not_import_heavy_libraries():
    code = (
        f"import sys; from roadseg.cli.app import run_cli; assert run_cli(['evaluate', *{PAIR}, '-q']) == 0;"
        "print({'torch', 'pandas', 'pyogrio', 'rasterio', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1] == "set()"
