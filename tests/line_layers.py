"""Build vector layers from coordinate lists, and check the invariants of noded networks."""

import numpy as np
import shapely
from hypothesis import strategies as st
from pyproj import CRS

from roadseg.graph.attributes import normalize_column
from roadseg.graph.formats.reader import VectorLayer
from roadseg.graph.matching.noding import node_layer

_GRID_POINTS = st.tuples(st.integers(0, 12), st.integers(0, 12)).map(lambda point: (40 * point[0], 40 * point[1]))
# Lines between the points of a coarse grid often overlap, touch, and cross three at a time.
GRID_LINES = st.lists(st.lists(_GRID_POINTS, min_size=2, max_size=4, unique=True), max_size=6)


def create_layer(lines, crs=None, footprint=None, **columns):
    geometries = np.array([shapely.LineString(line) for line in lines], object)
    attributes = {name: normalize_column(values) for name, values in columns.items()}
    return VectorLayer(geometries, crs and CRS(crs), footprint, attributes=attributes)


def node_lines(lines, crs=None, footprint=None, **columns):
    return node_layer(create_layer(lines, crs, footprint, **columns))


def create_street_grid(size, offset=(0, 0)):
    """Return the edges of a grid of `size` x `size` junctions that are 100 m apart."""
    edges = [[(i, j), (i + 1, j)] for i in range(size - 1) for j in range(size)]
    return (100 * np.array([*edges, *np.flip(edges, 2)]) + offset).tolist()


def select_category(network, column, value):
    return network.select_edges(network.attributes[column] == value)


def list_junctions(network):
    positions, degrees = network.nodes()
    return positions[degrees > 2].round(2).tolist()


def assert_noded(network):
    """Assert that edges end at their nodes, have a length, and cross nowhere else."""
    positions, _ = network.nodes()
    assert (positions[network.u] == network.coordinates[network.offsets[:-1]]).all()
    assert (positions[network.v] == network.coordinates[network.offsets[1:] - 1]).all()
    assert (network.lengths_m > 1e-3).all()
    lines = network.lines()
    first, second = shapely.STRtree(lines).query(lines, "crosses")
    crossings = shapely.get_coordinates(shapely.intersection(lines[first], lines[second]))
    assert shapely.dwithin(shapely.points(crossings), shapely.multipoints(positions), 0.1).all()
