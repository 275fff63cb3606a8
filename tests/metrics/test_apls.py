import csv
from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scoring_fixtures import generate_networks, make_graph, make_lines

import roadseg
from benchmarks.apls import compute_scipy_apls
from roadseg.metrics import apls
from roadseg.metrics.apls import compute_apls, generate_control_points

STRAIGHT_ROAD = make_lines([[(0, 0), (190, 0)]])
NO_ROADS = make_lines([])


def make_street_grid(node_count_per_side, street_fraction, seed):
    """Return a random `street_fraction` of the streets of a grid with 60 m blocks."""
    nodes = np.stack(np.meshgrid(*[np.arange(node_count_per_side) * 60.0] * 2), axis=-1)
    segments = [np.stack([rows[:, :-1], rows[:, 1:]], axis=2) for rows in (nodes, nodes.swapaxes(0, 1))]
    streets = shapely.linestrings(np.concatenate(segments).reshape(-1, 2, 2))
    return streets[np.random.default_rng(seed).random(len(streets)) < street_fraction]


def test_reference_cases_match_expected_scores(shared_directory):
    with (shared_directory / "apls/expected.csv").open() as stream:
        cases = list(csv.DictReader(stream))
    assert len(cases) == 42
    for case in cases:
        case_directory = shared_directory / "apls/cases" / case["case"]
        result = roadseg.evaluate(case_directory / "proposal.geojson", case_directory / "truth.geojson")
        for key in ("apls", "truth_onto_proposal", "proposal_onto_truth"):
            expected = pytest.approx(float(case[key]), abs=1e-5) if case[key] else None
            assert getattr(result, key) == expected, (case["case"], key)


def test_gap_penalizes_paths_that_cross_it():
    scores = compute_apls(make_lines([[(0, 0), (80, 0)], [(90, 0), (190, 0)]]), STRAIGHT_ROAD)
    assert scores == pytest.approx((4 / 7, 0.4, 1.0, None))


def test_one_empty_network_scores_zero_and_two_have_no_score():
    assert compute_apls(NO_ROADS, STRAIGHT_ROAD)[:3] == compute_apls(STRAIGHT_ROAD, NO_ROADS)[:3] == (0, 0, 0)
    assert compute_apls(NO_ROADS, make_lines([[(5, 5), (5, 5)]])).apls is None


@pytest.mark.parametrize(("offset_m", "expected"), [(3.99, 1), (4, 1), (4.01, 0)])
def test_control_points_snap_within_4_m(offset_m, expected):
    assert compute_apls(make_lines([[(0, offset_m), (190, offset_m)]]), STRAIGHT_ROAD).apls == pytest.approx(expected)


@pytest.mark.parametrize(("length_m", "point_count"), [(37.4, 2), (37.5, 3), (100, 3), (100.1, 4), (190, 5)])
def test_control_points_divide_long_edges_evenly(length_m, point_count):
    graph = make_graph([[(0, 0), (1 / 3, 0), (length_m, 0)]])
    xs = graph.get_coordinates(generate_control_points(graph))[:, 0]
    assert np.sort(xs) == pytest.approx(np.linspace(0, length_m, point_count))


def test_control_point_at_overpass_snaps_to_parallel_road():
    overpass = np.array([[(-40, 0), (40, 0)], [(0, -40), (0, 40)]], float)
    assert compute_apls(make_lines(overpass + 1), make_lines(overpass)).apls > 0.98


@given(generate_networks())
def test_identical_networks_score_one(paths):
    assert compute_apls(make_lines(paths), make_lines(paths))[:3] == pytest.approx((1, 1, 1), abs=1e-9)


@given(generate_networks(jitter_m=2), generate_networks(), st.randoms(use_true_random=False))
def test_score_is_invariant_to_feature_order_direction_and_splits(extra_paths, truth, random):
    def split_and_shuffle(paths):
        parts = []
        for path in paths:
            split_indices = [0, *(index for index in range(1, len(path) - 1) if random.random() < 0.5), len(path) - 1]
            parts += [path[start : stop + 1][:: random.choice((1, -1))] for start, stop in pairwise(split_indices)]
        return make_lines(random.sample(parts, len(parts)))

    prediction = truth[1:] + extra_paths
    expected = compute_apls(make_lines(prediction), make_lines(truth))
    assert compute_apls(split_and_shuffle(prediction), split_and_shuffle(truth)) == expected


@given(generate_networks(jitter_m=2), generate_networks())
def test_apls_matches_scipy(extra_paths, truth):
    pair = make_lines(truth[1:] + extra_paths), make_lines(truth)
    assert compute_apls(*pair).apls == pytest.approx(compute_scipy_apls(*pair), abs=1e-9)


def test_apls_matches_scipy_on_dense_grid():
    pair = make_street_grid(20, 0.7, seed=1), make_street_grid(20, 0.95, seed=2)
    assert compute_apls(*pair).apls == pytest.approx(compute_scipy_apls(*pair), abs=1e-9)


def test_sampling_is_deterministic_and_standard_error_is_calibrated(monkeypatch):
    prediction, truth = make_street_grid(25, 0.8, seed=1), make_street_grid(25, 0.95, seed=2)
    monkeypatch.setattr(apls, "MAX_EXACT_CONTROL_POINTS", 500)
    monkeypatch.setattr(apls, "SAMPLE_SIZE", 200)
    exact_scores = compute_apls(prediction, truth, exact=True)
    assert exact_scores.standard_error is None
    assert compute_apls(prediction, truth) == compute_apls(prediction[::-1], truth[::-1])
    z_scores = []
    for seed in range(30):
        monkeypatch.setattr(apls, "SAMPLE_SEED", seed)
        sampled_scores = compute_apls(prediction, truth)
        z_scores.append((sampled_scores.apls - exact_scores.apls) / sampled_scores.standard_error)
    assert 0.6 < np.sqrt(np.mean(np.square(z_scores))) < 1.6
