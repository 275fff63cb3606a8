import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scoring_fixtures import generate_networks, make_graph

from roadseg.metrics.topo import _count_matches, _PathSampler, compute_topo


@given(generate_networks(jitter_m=1))
def test_identical_networks_score_one(paths):
    graph = make_graph(paths)
    assert compute_topo(graph, graph, 4.0).f1 == 1


def test_points_beyond_gap_are_unmatched():
    # The seeds at 25 m and 75 m each reach all 21 ground truth points, and 10 predicted points before the gap.
    prediction, truth = make_graph([[(0, 0), (48, 0)], [(52, 0), (100, 0)]]), make_graph([[(0, 0), (100, 0)]])
    assert compute_topo(prediction, truth, 4.0) == (42, 20, 20, 20)


def test_all_points_of_unsnapped_seed_are_unmatched():
    truth = make_graph([[(0, 0), (100, 0)]])
    assert compute_topo(make_graph([[(0, 0), (50, 0)]]), truth, 4.0) == (42, 11, 11, 11)
    assert compute_topo(make_graph([]), truth, 4.0) == (42, 0, 0, 0)


def test_sample_points_extend_to_300_m():
    points = _PathSampler(make_graph([[(0, 0), (1000, 0)]])).sample_points(0, 500.0)
    assert points[:, 0].tolist() == pytest.approx([500, *range(495, 199, -5), *range(505, 801, 5)])


@given(st.sets(st.tuples(st.integers(0, 3), st.integers(0, 3), st.booleans()), min_size=1), st.integers(0, 30))
def test_each_point_is_sampled_once_where_paths_meet(streets, segment_choice):
    """On a grid of 20 m streets with a vertex every 5 m, the sample points are exactly the reachable vertices."""
    vertex_graph = nx.Graph()
    for column, row, is_vertical in streets:
        dx, dy = (0, 5) if is_vertical else (5, 0)
        nx.add_path(vertex_graph, [(20 * column + dx * step, 20 * row + dy * step) for step in range(5)])
    graph = make_graph(list(vertex_graph.edges))
    segment = segment_choice % len(graph.segments)
    points = _PathSampler(graph).sample_points(segment, graph.segment_offsets_m[segment])
    expected = nx.single_source_shortest_path_length(vertex_graph, tuple(graph.segments[segment, 0]), cutoff=60)
    assert sorted(map(tuple, points.round(6).tolist())) == sorted(expected)


@given(st.integers(0, 999))
def test_match_count_equals_scipy_maximum_matching(seed):
    left_points, right_points = np.random.default_rng(seed).uniform(0, 40, (2, 60, 2))
    is_within_tolerance = np.linalg.norm(left_points[:, None] - right_points, axis=2) <= 4
    expected = (maximum_bipartite_matching(csr_array(is_within_tolerance)) >= 0).sum()
    assert _count_matches(left_points, right_points, 4.0) == expected
