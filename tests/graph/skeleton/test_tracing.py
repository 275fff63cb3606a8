"""Thinning and tracing without clean-up, compared with scikit-image and sknw."""

import networkx as nx
import numpy as np
import pytest
import shapely
import sknw
from drawn_roads import (
    ArrayRoadRaster,
    draw_mask,
    get_degrees,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure, morphology

from roadseg.graph.extract import trace_raster
from roadseg.graph.skeleton.thinning import thin_mask
from roadseg.graph.skeleton.tracing import trace_pixels


@st.composite
def generate_masks(draw_value):
    """Generate masks ranging from pixel noise to smooth blobs, padded with one pixel of background."""
    rng = np.random.default_rng(draw_value(st.integers(0, 2**32)))
    noise = ndimage.gaussian_filter(rng.random((40, 50)), draw_value(st.sampled_from([0, 0.7, 1.5, 3])))
    return np.pad(noise > np.quantile(noise, draw_value(st.floats(0.1, 0.9))), 1)


def get_mask_topology(mask):
    """Return the number of components with more than one pixel, and the number of cycles."""
    labels, component_count = ndimage.label(mask, np.ones((3, 3)))
    return int((np.bincount(labels.ravel())[1:] > 1).sum()), component_count - measure.euler_number(mask, 2)


def get_graph_topology(u, v):
    graph = nx.MultiGraph(list(zip(u.tolist(), v.tolist(), strict=True)))
    component_count = nx.number_connected_components(graph)
    return component_count, graph.number_of_edges() - graph.number_of_nodes() + component_count


@given(generate_masks())
def test_thinning_matches_scikit_image(mask):
    assert np.array_equal(thin_mask(mask, np.flatnonzero(mask), 48), np.flatnonzero(morphology.thin(mask)))


@settings(max_examples=200)
@given(generate_masks())
@pytest.mark.slow
def test_tracing_preserves_components_and_cycles(mask):
    rows, columns = np.array(np.nonzero(mask), np.int32)
    path, offsets = trace_pixels(rows, columns)
    assert get_graph_topology(path[offsets[:-1]], path[offsets[1:] - 1]) == get_mask_topology(mask)


@settings(max_examples=100)
@given(generate_masks())
@pytest.mark.slow
def test_trace_raster_preserves_components_and_cycles(mask):
    network = trace_raster(ArrayRoadRaster(mask))
    expected_components, expected_cycles = get_mask_topology(morphology.thin(mask))[0], get_mask_topology(mask)[1]
    assert get_graph_topology(network.u, network.v) == (expected_components, expected_cycles)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_tracing_matches_sknw(seed):
    # The side roads are far apart, because sknw merges adjacent junction pixels into one node.
    rng = np.random.default_rng(seed)
    main_road = np.column_stack([np.arange(20, 400, 45), rng.uniform(90, 110, 9)])
    side_roads = [[point, np.add(point, (rng.uniform(-12, 12), rng.choice([-70, 70])))] for point in main_road[1:-1]]
    mask = draw_mask([main_road, *side_roads], 7, (200, 400))
    network = trace_raster(ArrayRoadRaster(mask))
    sknw_graph = sknw.build_sknw(morphology.thin(mask).astype(np.uint16), multi=True)
    assert get_degrees(network) == sorted(degree for _, degree in sknw_graph.degree)
    sknw_lines = np.array([shapely.LineString(points[:, ::-1] + 0.5) for *_, points in sknw_graph.edges(data="pts")])
    assert shapely.hausdorff_distance(network.lines()[:, None], sknw_lines).min(axis=1).max() <= 1.5
    assert shapely.length(network.lines()).sum() == pytest.approx(shapely.length(sknw_lines).sum(), rel=0.01)


def test_trace_raster_reaches_raster_edge():
    network = trace_raster(ArrayRoadRaster(draw_mask([[(-20, 30.5), (120, 30.5)]], 13, (60, 100))))
    assert network.coordinates.tolist() == [[column + 0.5, 30.5] for column in range(100)]
