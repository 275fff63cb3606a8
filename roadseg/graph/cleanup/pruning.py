"""Remove the artifacts that thinning creates from mask noise: spurs, small components and small loops.

Constants that end in `_RADII` are multiples of the local road radius.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop, compile_subroutine
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph
from roadseg.graph.skeleton.thinning import get_pass_count

_MIN_PROTRUSION_M = 5.0
_MIN_PROTRUSION_RADII = 0.75
_MAX_PARALLEL_EDGE_LENGTH_RADII = 5.0  # the length of half a roundabout whose island is as wide as its road
_MAX_PARALLEL_EDGE_RADIUS_RATIO = 0.75  # relative to the mean radius at the edge's nodes
_MIN_COMPONENT_LENGTH_M = 10.0
_MIN_COMPONENT_LENGTH_RADII = 2.0
_MIN_DANGLE_LENGTH_M = 120.0  # for a dangle whose mean probability equals the threshold
_FULL_CONFIDENCE_FRACTION = 0.9  # of the range from the threshold to the highest probability
_MAX_PRUNING_ITERATIONS = 4


def prune_spurs(graph: SkeletonGraph, *, prune_border_forks: bool = False) -> SkeletonGraph:
    """Drop dangles and loops that barely protrude from their road, and redundant parallel edges.

    A dangle that ends at the border is kept at any length. With `prune_border_forks`, a pair of them on one node is
    not exempt: thinning creates a branch into each corner of a road that the border cuts.
    """
    for _ in range(_MAX_PRUNING_ITERATIONS):
        node_radii_m = graph.points.radius_m[graph.endpoint_indices].reshape(-1, 2)
        degrees = graph.degrees.reshape(-1, 2)
        root_radius_m, leaf_radius_m = np.take_along_axis(node_radii_m, np.argsort(-degrees, axis=1), axis=1).T
        # A notch in a road's side both causes a spur and reduces the radius at its root, so use the widest edge there.
        max_edge_radius_m = np.zeros(len(graph.node_ids), np.float32)
        np.maximum.at(max_edge_radius_m, graph.node_ids, np.repeat(graph.radii_m, 2))
        root_radius_m = np.maximum(root_radius_m, max_edge_radius_m[graph.node_ids].reshape(-1, 2).max(axis=1))
        is_loop = graph.node_ids[::2] == graph.node_ids[1::2]
        is_dangle = (degrees.min(axis=1) == 1) & (degrees.max(axis=1) > 2)
        protrusion_m = np.where(is_loop, graph.lengths_m / 2, graph.lengths_m + leaf_radius_m) - root_radius_m
        min_protrusion_m = np.maximum(
            _MIN_PROTRUSION_RADII * root_radius_m, max(_MIN_PROTRUSION_M, 2 * graph.max_pixel_size_m)
        )
        is_prunable = (is_dangle & ~_ends_at_border(graph, exclude_forks=prune_border_forks)) | is_loop
        is_spur = (is_prunable & (protrusion_m < min_protrusion_m)) | _is_redundant_parallel_edge(graph)
        if not is_spur.any():
            break
        graph = graph.filter_edges(~is_spur)
    return graph


def _is_redundant_parallel_edge(graph: SkeletonGraph) -> ndarray:
    """Flag short edges that share both nodes with a wider one and are narrow or very short.

    Thinning creates such an edge around a hole near the side of a road.
    """
    node_pairs = np.sort(graph.node_ids.reshape(-1, 2), axis=1)
    radius_sum_m = graph.points.radius_m[graph.endpoint_indices].reshape(-1, 2).sum(axis=1)
    is_very_short = graph.lengths_m < _MIN_PROTRUSION_M
    candidates = np.flatnonzero(is_very_short | (graph.lengths_m < _MAX_PARALLEL_EDGE_LENGTH_RADII * radius_sum_m / 2))
    candidates = candidates[np.lexsort((-graph.radii_m[candidates], *node_pairs[candidates].T))]
    has_wider_parallel = np.zeros(len(graph), bool)
    has_wider_parallel[candidates[1:]] = (node_pairs[candidates[1:]] == node_pairs[candidates[:-1]]).all(axis=1)
    is_narrow = graph.radii_m < _MAX_PARALLEL_EDGE_RADIUS_RATIO * radius_sum_m / 2
    return has_wider_parallel & (is_very_short | is_narrow)


def _ends_at_border(graph: SkeletonGraph, *, exclude_forks: bool = False) -> ndarray:
    """Flag edges with a dead end at the border. A fork is two or more such edges on a node of degree 3."""
    starts_at_border = (graph.degrees == 1) & graph.points.is_near_border[graph.endpoint_indices]
    leads_to_border = starts_at_border.reshape(-1, 2)[:, ::-1].ravel()
    starts_at_fork = (graph.degrees == 3) & (np.bincount(graph.node_ids, leads_to_border)[graph.node_ids] > 1)
    return (leads_to_border & ~(starts_at_fork & exclude_forks)).reshape(-1, 2).any(axis=1)


def drop_low_confidence_edges(graph: SkeletonGraph, threshold: float) -> SkeletonGraph:
    """Drop dangles that are too short for their confidence: the lower the mean probability, the longer one must be.

    Confidence is scaled from `threshold` to the highest probability in the graph, so uniform probabilities drop
    nothing. In an almost empty raster, a false positive such as a boat's wake would itself set that maximum, so there
    the scale ends at a probability of 1, except for edges that end at the border.
    """
    lower_probability = 255 * threshold
    use_absolute_scale = (graph.lengths_m.sum() < _MIN_DANGLE_LENGTH_M) & ~_ends_at_border(graph)
    max_probability = np.where(use_absolute_scale, 255.0, graph.points.probability.max(initial=0))
    upper_probability = lower_probability + _FULL_CONFIDENCE_FRACTION * (max_probability - lower_probability)
    deficit = upper_probability - graph.compute_mean(graph.points.probability)
    uncertainty = np.clip(deficit / np.maximum(upper_probability - lower_probability, 1), 0, 1)
    is_dangle = (graph.degrees == 1).reshape(-1, 2).any(axis=1)
    return graph.filter_edges(~(is_dangle & (graph.lengths_m < _MIN_DANGLE_LENGTH_M * uncertainty)))


def drop_area_outlines(graph: SkeletonGraph) -> SkeletonGraph:
    """Drop the outline of each area that is too wide to thin, unless a road connects to it."""
    pixel_size_m = min(graph.pixel_size_m)
    # Thinning advances by one pixel per pass along the axes, but only by 1 / sqrt(2) along the diagonals.
    is_wide = graph.radii_m > get_pass_count(pixel_size_m) * pixel_size_m / np.sqrt(2)
    if not is_wide.any():
        return graph
    labels = _label_edge_components(graph.node_ids)
    # A component has a cycle if it has as many edges as nodes. Each half-edge counts as 1 / degree of its node.
    has_cycle = np.bincount(labels, 1 - (1 / graph.degrees).reshape(-1, 2).sum(axis=1))[labels] > -0.5
    is_outline = has_cycle & (np.bincount(labels, ~is_wide)[labels] == 0)
    return graph.filter_edges(~is_outline)


def drop_small_components(graph: SkeletonGraph) -> SkeletonGraph:
    """Drop connected components that are very short, or shorter than they are wide."""
    labels = _label_edge_components(graph.node_ids)
    length_m = np.bincount(labels, graph.lengths_m)[labels]
    radius_m = np.bincount(labels, graph.lengths_m * graph.radii_m)[labels] / np.maximum(length_m, 1e-9)
    min_length_m = max(_MIN_COMPONENT_LENGTH_M, 3 * graph.max_pixel_size_m)
    return graph.filter_edges(length_m >= np.maximum(_MIN_COMPONENT_LENGTH_RADII * radius_m, min_length_m))


def contract_subpixel_edges(graph: SkeletonGraph) -> SkeletonGraph:
    """Contract each edge shorter than half a pixel to one node. Moving junctions can leave such edges."""
    is_subpixel = graph.lengths_m < graph.max_pixel_size_m / 2
    if not is_subpixel.any():
        return graph
    endpoints = graph.endpoint_indices[np.repeat(is_subpixel, 2)]
    unique_endpoints, node_ids = np.unique(endpoints, return_inverse=True)
    replacements = np.arange(len(graph.points.xy), dtype=np.int32)
    replacements[endpoints] = np.repeat(unique_endpoints[_label_edge_components(node_ids)], 2)
    return replace(graph, path=replacements[graph.path]).filter_edges(~is_subpixel)


def _label_edge_components(node_ids: ndarray) -> ndarray:
    """Label each edge with the union-find root node of its connected component. `node_ids` is per half-edge."""
    labels = np.empty(len(node_ids) // 2, np.int64)
    _unite_nodes(node_ids.astype(np.int64), np.arange(len(node_ids)), labels)
    return labels


@compile_loop
def _unite_nodes(node_ids: ndarray, parents: ndarray, labels: ndarray) -> None:
    for half_edge in range(0, len(node_ids), 2):
        parents[_find_root(parents, node_ids[half_edge])] = _find_root(parents, node_ids[half_edge + 1])
    for edge in range(len(labels)):
        labels[edge] = _find_root(parents, node_ids[2 * edge])


@compile_subroutine
def _find_root(parents: ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
