import pickle

import numpy as np
import pandas
import pytest
import rasterio
from scipy.ndimage import gaussian_filter
from scipy.stats import bootstrap
from scoring_fixtures import TOWN, TOWN_WITH_GAP, rasterize_paths, write_mask

import roadseg
from roadseg.evaluation import Evaluation, EvaluationSettings, ScoreRow
from roadseg.metrics.match_counts import MatchCounts

THRESHOLDS = (0.2, 0.5, 0.8)


def make_probabilities(paths):
    """Return blurred probabilities of TOWN that peak at 0.9 on `paths` and at 0.35 elsewhere."""
    peaks = np.maximum(0.9 * rasterize_paths(paths), 0.35 * rasterize_paths(TOWN)) / 255
    return gaussian_filter(peaks, 1.5).astype(np.float32)


def make_row(name, apls, truth_count=100, matched_count=50):
    counts = MatchCounts(truth_count, truth_count, matched_count, matched_count)
    return ScoreRow(name=name, apls=apls, truth_onto_proposal=apls, proposal_onto_truth=apls, pixel_counts=counts)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """Probability rasters and their ground truth. The pair `c` has no prediction."""
    root = tmp_path_factory.mktemp("thresholds")
    for name, paths in {"a": TOWN_WITH_GAP, "b": TOWN[:2]}.items():
        write_mask(root / f"predictions/{name}.tif", make_probabilities(paths))
    for name in "abc":
        write_mask(root / f"truths/{name}.tif", rasterize_paths(TOWN))
    return root / "predictions", root / "truths"


@pytest.fixture(scope="module")
def sweep(directories):
    return roadseg.evaluate(*directories, threshold=THRESHOLDS[::-1])


@pytest.mark.parametrize("threshold", THRESHOLDS)
def test_each_threshold_scores_as_in_a_separate_call(directories, sweep, threshold):
    assert sweep.by_threshold[threshold] == roadseg.evaluate(*directories, threshold=threshold)


def test_probabilistic_ground_truth_is_thresholded_too(directories):
    paths = directories[0] / "a.tif", directories[0] / "b.tif"
    assert roadseg.evaluate(*paths, threshold=[0.2, 0.6]).by_threshold[0.6] == roadseg.evaluate(*paths, threshold=0.6)


def test_sweep_names_the_best_threshold_of_each_metric(sweep):
    assert list(sweep.by_threshold) == list(THRESHOLDS)
    assert (sweep.best_thresholds["apls"], sweep.best_thresholds["recall"]) == (0.2, 0.2)
    assert sweep.best_thresholds["precision"] == 0.8
    assert (sweep.apls, sweep.settings.threshold) == (sweep.by_threshold[0.2].apls, 0.2)
    result = sweep.to_dict()
    assert [item["threshold"] for item in result["thresholds"]] == list(THRESHOLDS)
    assert result["best_thresholds"] == sweep.best_thresholds and "topo_f1" not in sweep.best_thresholds


def test_sweep_of_binary_masks_warns_and_selects_the_default(directories, caplog):
    path = directories[1] / "a.tif"
    result = roadseg.evaluate(path, path, threshold=np.arange(0.1, 0.8, 0.2))
    assert list(result.by_threshold) == [0.1, 0.3, 0.5, 0.7] and result.settings.threshold == 0.5
    assert "all thresholds give the same scores" in caplog.text


def test_dataframe_equals_the_csv_table(sweep, tmp_path):
    sweep.write_scores(tmp_path / "scores.csv")
    table, stored_table = sweep.to_dataframe(), pandas.read_csv(tmp_path / "scores.csv")
    assert list(table) == list(stored_table) and table["name"].tolist() == list("abc") * 3
    pandas.testing.assert_frame_equal(
        table.select_dtypes(float), stored_table.select_dtypes(float).drop(columns="cell")
    )
    assert table.groupby("threshold")["apls"].mean().tolist() == pytest.approx(table["overall_apls"][::3], abs=1e-6)
    assert tuple(table.loc[0, ["overall_apls_ci_low", "overall_apls_ci_high"]]) == sweep.confidence_intervals["apls"]
    assert ["apls" in keys.split() for keys in table["best_for"][::3]] == [True, False, False]


def test_evaluation_is_picklable(sweep):
    assert pickle.loads(pickle.dumps(sweep)).to_dict() == sweep.to_dict()


def test_confidence_intervals_agree_with_scipy():
    rng = np.random.default_rng(0)
    scores, truth_counts = rng.beta(4, 2, 40), rng.integers(100, 10_000, 40)
    matched_counts = (truth_counts * rng.beta(4, 2, 40)).astype(int)
    rows = list(map(make_row, map(str, range(40)), scores, truth_counts, matched_counts, strict=True))
    intervals = Evaluation.from_rows(rows, EvaluationSettings()).confidence_intervals
    assert intervals == Evaluation.from_rows(rows, EvaluationSettings()).confidence_intervals

    def compute_pooled_iou(truth, matched, axis):
        return matched.sum(axis) / (2 * truth - matched).sum(axis)

    cases = {"apls": ((scores,), np.mean), "iou": ((truth_counts, matched_counts), compute_pooled_iou)}
    for key, (samples, statistic) in cases.items():
        expected = bootstrap(samples, statistic, paired=True, method="percentile", rng=rng).confidence_interval
        assert intervals[key] == pytest.approx(expected, abs=0.005)


def test_confidence_interval_needs_two_defined_scores():
    evaluation = Evaluation.from_rows([make_row("a", 0.7), make_row("b", None)], EvaluationSettings())
    assert "apls" not in evaluation.confidence_intervals and evaluation.confidence_intervals["recall"] == (0.5, 0.5)
    assert evaluation.to_dataframe()["overall_apls_ci_low"].isna().all()


def test_probability_output_takes_iou_from_surface_and_lines_from_centre(tmp_path):
    truth_path = write_mask(tmp_path / "truth.tif", rasterize_paths(TOWN))
    with rasterio.open(truth_path) as truth:
        profile = truth.profile | {"count": 2}
    with rasterio.open(tmp_path / "a.probability.tif", "w", **profile) as dataset:
        dataset.write(np.stack([rasterize_paths(TOWN_WITH_GAP, width_m=3), rasterize_paths(TOWN)]))
        dataset.descriptions = "centre", "surface"
    result = roadseg.evaluate(tmp_path / "a.probability.tif", truth_path)
    assert result.iou == 1 and 0.5 < result.apls < 0.9
