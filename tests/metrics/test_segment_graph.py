import numpy as np
import pytest
import shapely
from scoring_fixtures import make_graph

from roadseg.metrics.segment_graph import SegmentGraph
from roadseg.metrics.segments import clip_segments


@pytest.mark.parametrize(
    ("other_paths", "edge_count", "node_count"),
    [
        pytest.param([[(50, -20), (50, 20)]], 2, 4, id="crossing without shared vertex is no junction"),
        pytest.param([[(50, 0.04), (50, 20)]], 3, 4, id="dead end within 5 cm is joined"),
        pytest.param([[(50, 0.06), (50, 20)]], 2, 4, id="dead end beyond 5 cm is not joined"),
        pytest.param([[(50, 0.02), (50, 20)], [(50, 0.01), (50, -20)]], 4, 5, id="two dead ends form one junction"),
        pytest.param([[(190.03, 0), (250, 0)]], 1, 2, id="consecutive lines form one edge"),
        pytest.param([[(190, 0), (0, 0)], [(9, 9), (9, 9)]], 1, 2, id="duplicate and zero-length lines are dropped"),
        pytest.param([[(190, 0), (190, 30), (150, 30), (150, 0.01)]], 2, 2, id="dead end joins its own edge"),
        pytest.param([[(0, 9), (9, 9), (9, 20), (0, 9)]], 4, 5, id="every vertex of an isolated ring is a node"),
        pytest.param([[(190, 0), (190.01, 0), (190.02, 0)]], 1, 2, id="short final segments form no loop"),
    ],
)
def test_lines_connect_to_straight_road(other_paths, edge_count, node_count):
    graph = make_graph([[(0, 0), (190, 0)], *other_paths])
    assert (len(graph), graph.node_count) == (edge_count, node_count)


def test_clipping_does_not_turn_overpass_into_junction():
    overpass = np.array([[(-99, 0), (99, 0)], [(0, -99), (0, 99)]], float)
    graph = SegmentGraph.from_segments(clip_segments(overpass, shapely.box(-50, -50, 50, 50)))
    assert graph.edge_lengths_m.tolist() == [100, 100]
