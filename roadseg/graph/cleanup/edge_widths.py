"""Measure the width of each edge outside its junctions, where a chord of the surface would follow the other road."""

import numpy as np
from numpy import ndarray

from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph, normalize_vectors

_HEADING_DISTANCE_M = 30.0
_MAX_PROPAGATION_COUNT = 4


def compute_edge_widths(graph: SkeletonGraph) -> ndarray:
    """Return the width in metres of each edge.

    An edge whose part outside its junctions is shorter than it is wide takes the width of its straightest neighbor.
    """
    widths_m = graph.compute_trimmed_mean(graph.points.width_m)
    widths_m = np.where(np.isnan(widths_m), 2 * graph.radii_m, widths_m).astype(np.float64)
    # A junction extends over half the width of its widest road.
    node_radii_m = np.zeros(len(graph.node_ids))
    np.maximum.at(node_radii_m, graph.node_ids, np.repeat(widths_m / 2 * (widths_m < graph.lengths_m), 2))
    junction_radii_m = node_radii_m[graph.node_ids] * (graph.degrees > 2)

    skipped_steps = graph.count_steps(np.arange(2 * len(graph)), junction_radii_m)
    outside_widths_m = graph.compute_trimmed_mean(graph.points.width_m, skipped_steps)
    outside_widths_m = np.where(np.isnan(outside_widths_m), widths_m, outside_widths_m)
    is_measured = graph.lengths_m - junction_radii_m.reshape(-1, 2).sum(axis=1) > outside_widths_m
    return _propagate_widths(graph, np.where(is_measured, outside_widths_m, widths_m), is_measured)


def _propagate_widths(graph: SkeletonGraph, widths_m: ndarray, is_measured: ndarray) -> ndarray:
    """Give each edge that is not measured the width of the measured edge that continues it most directly."""
    half_edges = np.flatnonzero(np.repeat(~is_measured, 2))
    # Pair each of them with every half-edge of its node.
    by_node, degrees = np.argsort(graph.node_ids), graph.degrees[half_edges]
    starts = np.searchsorted(graph.node_ids[by_node], graph.node_ids[half_edges]) - degrees.cumsum() + degrees
    pairs = np.stack([half_edges.repeat(degrees), by_node[starts.repeat(degrees) + np.arange(degrees.sum())]])
    cosines = (_compute_headings(graph, pairs[0]) * _compute_headings(graph, pairs[1])).sum(axis=1)
    edges, neighbors = pairs[:, np.argsort(cosines, kind="stable")] // 2
    for _ in range(_MAX_PROPAGATION_COUNT):
        candidates = np.flatnonzero(~is_measured[edges] & is_measured[neighbors])
        chosen = candidates[np.unique(edges[candidates], return_index=True)[1]]
        # A junction only ever widens a measurement.
        widths_m[edges[chosen]] = np.minimum(widths_m[edges[chosen]], widths_m[neighbors[chosen]])
        is_measured[edges[chosen]] = True
    return widths_m


def _compute_headings(graph: SkeletonGraph, half_edges: ndarray) -> ndarray:
    """Return unit vectors, (n, 2), along which `half_edges` leave their start nodes."""
    steps = graph.count_steps(half_edges, np.full(len(half_edges), _HEADING_DISTANCE_M))
    xy = graph.points.xy
    return normalize_vectors(xy[graph.get_point_indices(half_edges, steps)] - xy[graph.endpoint_indices[half_edges]])
