import pytest
import shapely
from hypothesis import given
from scoring_fixtures import generate_networks, make_graph

from roadseg.metrics.length import compute_matched_lengths, partition_segments
from roadseg.metrics.segments import compute_lengths


def test_length_is_matched_within_tolerance():
    prediction, truth = make_graph([[(0, 0), (46, 0)], [(0, 50), (46, 50)]]), make_graph([[(0, 0), (100, 0)]])
    lengths_m = compute_matched_lengths(prediction, truth, 4)
    assert (lengths_m.recall, lengths_m.precision) == pytest.approx((0.5, 0.5))


@pytest.mark.slow
@given(generate_networks(jitter_m=4), generate_networks())
def test_matched_length_equals_length_inside_buffer(predicted_paths, truth_paths):
    prediction, truth = make_graph(predicted_paths), make_graph(truth_paths)
    buffer = shapely.union_all(shapely.buffer(shapely.linestrings(prediction.segments), 4, quad_segs=256))
    expected_m = shapely.length(shapely.intersection(shapely.linestrings(truth.segments), buffer)).sum()
    assert compute_matched_lengths(prediction, truth, 4).truth_matched == pytest.approx(expected_m, abs=0.05)
    matched_m, unmatched_m = (compute_lengths(segments).sum() for segments in partition_segments(truth, prediction, 4))
    assert (matched_m, unmatched_m) == pytest.approx((expected_m, truth.edge_lengths_m.sum() - expected_m), abs=0.05)


@given(generate_networks(jitter_m=1))
def test_identical_networks_match_completely(paths):
    graph = make_graph(paths)
    assert compute_matched_lengths(graph, graph, 4).f1 == pytest.approx(1)
