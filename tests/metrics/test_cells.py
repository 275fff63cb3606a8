import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st
from scoring_fixtures import generate_networks, make_graph

from roadseg.metrics.cells import CellGrid, clip_graph
from roadseg.metrics.segment_graph import JOIN_TOLERANCE_M


@pytest.mark.parametrize(("width_m", "cell_count"), [(100, 1), (749, 1), (751, 2), (1500, 3)])
def test_bounds_are_divided_into_equal_cells(width_m, cell_count):
    cells = CellGrid.from_bounds((0, 0, width_m, 500), 500)
    boxes = cells.create_boxes(np.arange(len(cells)))
    assert shapely.area(boxes) == pytest.approx([width_m * 500 / cell_count] * cell_count)
    centres = shapely.get_coordinates(shapely.centroid(boxes))
    assert cells.find_cell_indices(centres).tolist() == list(range(cell_count))


@given(generate_networks(), st.sampled_from([5, 31, 44, 100]))
def test_find_cells_near_includes_every_cell_that_a_road_touches(paths, cell_size_m):
    segments, cells = make_graph(paths).segments, CellGrid.from_bounds((0, 0, 155, 155), cell_size_m)
    is_touched = shapely.intersects(shapely.MultiLineString(paths), cells.create_boxes(np.arange(len(cells))))
    assert set(np.flatnonzero(is_touched)) <= set(cells.find_cells_near(segments))


@given(generate_networks(jitter_m=1))
def test_cells_partition_road_length(paths):
    graph = make_graph(paths)
    cells = CellGrid.from_bounds((-7, -7, 170, 170), 60)
    boxes = cells.create_boxes(np.arange(len(cells)))
    # Clipped ends within the join tolerance of another road are joined to it, which can merge two roads into one.
    cell_boundaries = shapely.union_all(shapely.boundary(boxes))
    clipped_ends = shapely.get_coordinates(shapely.intersection(shapely.linestrings(graph.segments), cell_boundaries))
    assume(len(graph.project_points(clipped_ends, JOIN_TOLERANCE_M)[0]) == len(clipped_ends))
    total_length_m = sum(clip_graph(graph, box).edge_lengths_m.sum() for box in boxes)
    assert total_length_m == pytest.approx(graph.edge_lengths_m.sum(), abs=0.2)
