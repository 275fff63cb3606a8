"""Correct junctions, which thinning splits where roads cross and displaces towards the sharpest corner.

An arm is a half-edge that starts at a junction. A link is an edge between two junctions. Constants that end in
`_RADII` are multiples of the road radius at the junction.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph

_ARM_FIT_RANGE_RADII = (1.3, 4.0)  # the range of distances along an arm to which its line is fitted
_MIN_ARM_FIT_END_PX = 8
_CURVATURE_RANGE_FACTOR = 2.0  # curvature is estimated up to this multiple of the fit range's end
_MIN_CURVATURE_SECTION_PX = 3
_MIN_TURN_RADIANS = 0.1  # pixel quantization alone causes turns this large
_MAX_SHIFT_RADII = 3.0
_REGULARIZATION_WEIGHT = 0.01  # of a junction's current position; each arm's line has a weight of up to 1
_MERGE_TOLERANCE_FRACTION = 0.3  # of the link's length: an acute crossing has a long link and imprecise intersections
_MERGE_ITERATIONS = 2
_MAX_LINK_LENGTH_FACTOR = 4.0  # times the sum of both radii; reached where roads cross at less than 20 degrees


class _JunctionFit(NamedTuple):
    """The lines fitted to all arms, and their intersection at each junction."""

    half_edges: ndarray  # (arms,)
    junction_indices: ndarray  # (arms,) indices into `junction_points`
    headings: ndarray  # (arms, 2) unit vectors towards the junction
    distorted_length_m: ndarray  # (arms,) the length next to the junction that is excluded from the fit
    junction_points: ndarray  # (junctions,) sorted point indices
    shifts_m: ndarray  # (junctions, 2) from each junction to the intersection of its arms


def _fit_junctions(graph: SkeletonGraph) -> _JunctionFit:
    half_edges = np.flatnonzero(graph.degrees > 2)
    junction_points, junction_indices = np.unique(graph.endpoint_indices[half_edges], return_inverse=True)
    xy, radius_m = graph.points.xy[junction_points], graph.points.radius_m[junction_points]
    start_m, end_m = (factor * radius_m[junction_indices] + graph.max_pixel_size_m for factor in _ARM_FIT_RANGE_RADII)
    end_m = np.maximum(end_m, _MIN_ARM_FIT_END_PX * graph.max_pixel_size_m)
    line_points, headings = _estimate_tangents(graph, half_edges, start_m, end_m)
    # A short arm is distorted along its whole length, so its line is unreliable.
    weights = np.clip(graph.lengths_m[half_edges // 2] / (start_m + end_m), 0, 1) ** 4
    shifts_m = _intersect_lines(
        line_points - xy[junction_indices], headings, weights, junction_indices, len(junction_points)
    )
    shifts_m *= np.minimum(1, _MAX_SHIFT_RADII * radius_m / np.maximum(np.hypot(*shifts_m.T), 1e-9))[:, None]
    return _JunctionFit(half_edges, junction_indices, headings, start_m, junction_points, shifts_m)


def _estimate_tangents(
    graph: SkeletonGraph, half_edges: ndarray, start_m: ndarray, end_m: ndarray
) -> tuple[ndarray, ndarray]:
    """Return a point and a heading of each arm's tangent at its junction, fitted between `start_m` and `end_m`.

    An arm with consistent curvature, as on a roundabout, is extrapolated as a circular arc.
    """
    centroids, headings = graph.fit_lines_by_distance(half_edges, start_m, end_m)
    range_end_m = np.minimum(_CURVATURE_RANGE_FACTOR * end_m, graph.lengths_m[half_edges // 2] - start_m)
    section_m = np.maximum(range_end_m - start_m, 0) / 3
    section_bounds = [graph.count_steps(half_edges, start_m + i * section_m) for i in range(4)]
    first, second, third = (
        _convert_to_complex(graph.fit_lines(half_edges, *pair)[1]) for pair in pairwise(section_bounds)
    )
    turns = np.angle([first * second.conj(), second * third.conj()])
    is_arc = turns[0] * turns[1] > _MIN_TURN_RADIANS**2
    is_arc &= section_m >= _MIN_CURVATURE_SECTION_PX * graph.max_pixel_size_m
    # The harmonic mean is close to the smaller turn, so a single corner is not mistaken for an arc.
    curvature = np.where(is_arc, 2 * turns.prod(axis=0), 0) / np.where(is_arc, turns.sum(axis=0) * section_m, 1)
    arc_length_m = (start_m + end_m) / 2
    arc_angle = np.clip(curvature * arc_length_m, -np.pi / 2, np.pi / 2)
    directions = _convert_to_complex(headings)
    chords = directions * arc_length_m * np.sinc(arc_angle / 2 / np.pi) * np.exp(0.5j * arc_angle)
    points = _convert_to_complex(centroids) + chords
    directions *= np.exp(1j * arc_angle)
    return np.column_stack([points.real, points.imag]), np.column_stack([directions.real, directions.imag])


def _convert_to_complex(vectors: ndarray) -> ndarray:
    """Return (n, 2) `vectors` as complex numbers, for which multiplication is rotation."""
    return vectors[:, 0] + 1j * vectors[:, 1]


def merge_junctions(graph: SkeletonGraph) -> SkeletonGraph:
    """Merge pairs of linked junctions whose road discs overlap, or whose arms intersect at the same point.

    A junction merges once per iteration, along its shortest link, so a chain of short links cannot collapse entirely.
    """
    for _ in range(_MERGE_ITERATIONS):
        node_pairs, endpoints = graph.node_ids.reshape(-1, 2), graph.endpoint_indices.reshape(-1, 2)
        radii_m = graph.points.radius_m[endpoints]
        is_link = (graph.degrees.reshape(-1, 2) > 2).all(axis=1) & (node_pairs[:, 0] != node_pairs[:, 1])
        overlap_distance_m = radii_m.sum(axis=1) + graph.max_pixel_size_m
        links = np.flatnonzero(is_link & (graph.lengths_m <= _MAX_LINK_LENGTH_FACTOR * overlap_distance_m))
        if len(links):
            fit = _fit_junctions(graph)
            intersections = graph.points.xy[fit.junction_points] + fit.shifts_m
            link_intersections = intersections[np.searchsorted(fit.junction_points, endpoints[links])]
            separation_m = np.hypot(*(link_intersections[:, 0] - link_intersections[:, 1]).T)
            tolerance_m = np.maximum(overlap_distance_m / 2, _MERGE_TOLERANCE_FRACTION * graph.lengths_m)[links]
            links = links[(separation_m <= tolerance_m) | (graph.lengths_m[links] <= overlap_distance_m[links])]
        if not len(links):
            break
        links = links[np.argsort(graph.lengths_m[links], kind="stable")]
        shortest_link = np.full(len(graph.node_ids), -1)  # per node
        linked_nodes, first_occurrences = np.unique(node_pairs[links], return_index=True)
        shortest_link[linked_nodes] = links[first_occurrences // 2]
        links = links[(shortest_link[node_pairs[links]] == links[:, None]).all(axis=1)]
        graph = _contract_links(graph, links, radii_m[links].max(axis=1))
    return graph


def _contract_links(graph: SkeletonGraph, links: ndarray, radius_m: ndarray) -> SkeletonGraph:
    """Replace each of the edges `links`, and its two nodes, with one node at their midpoint."""
    xy = graph.points.xy[graph.endpoint_indices.reshape(-1, 2)[links]].mean(axis=1)
    # The new radius must cover both old nodes, because the arms bend towards them.
    radius_m = np.maximum(radius_m, graph.lengths_m[links] / 2)
    new_graph, midpoints = graph.add_points(graph.endpoint_indices[2 * links], xy=xy, radius_m=radius_m)
    replacements = np.full(len(graph.node_ids), -1, np.int32)  # per node
    replacements[graph.node_ids.reshape(-1, 2)[links]] = midpoints[:, None]
    half_edges = np.flatnonzero(replacements[graph.node_ids] >= 0)
    keep_mask = np.ones(len(graph), bool)
    keep_mask[links] = False
    return new_graph.extend_half_edges(half_edges, replacements[graph.node_ids[half_edges]]).filter_edges(keep_mask)


def recentre_junctions(graph: SkeletonGraph, extent_m: ndarray) -> SkeletonGraph:
    """Move each junction to the intersection of its arms' lines, and connect the arms to it with straight segments.

    Positions are clipped to the raster, whose width and height are `extent_m`.
    """
    half_edges, junction_indices, headings, distorted_length_m, junction_points, shifts_m = _fit_junctions(graph)
    # Both ends of an edge may move, so each may shorten it by less than half.
    shortening_m = np.maximum(-(shifts_m[junction_indices] * headings).sum(axis=1), 0)
    max_shortening_m = 0.4 * graph.lengths_m[half_edges // 2]
    shift_scales = np.ones(len(junction_points))
    np.minimum.at(shift_scales, junction_indices, max_shortening_m / np.maximum(shortening_m, 1e-9))
    max_steps = np.diff(graph.offsets)[half_edges // 2] // 2 - 1
    trim_steps = np.minimum(graph.count_steps(half_edges, distorted_length_m + shortening_m), max_steps)
    xy = graph.points.xy.copy()
    xy[junction_points] += shifts_m * shift_scales[:, None]
    xy.clip(0, extent_m, out=xy)
    is_trimmed = trim_steps > 0
    straightened = graph.trim_half_edges(half_edges, trim_steps).extend_half_edges(
        half_edges[is_trimmed], junction_points[junction_indices][is_trimmed]
    )
    return replace(straightened, points=graph.points._replace(xy=xy))


def _intersect_lines(
    line_points: ndarray, headings: ndarray, weights: ndarray, group_indices: ndarray, group_count: int
) -> ndarray:
    """Return the weighted least-squares intersection of each group of lines, regularized towards the origin."""
    normal_x, normal_y = -headings[:, 1], headings[:, 0]
    distances = normal_x * line_points[:, 0] + normal_y * line_points[:, 1]
    terms = normal_x * normal_x, normal_x * normal_y, normal_y * normal_y, normal_x * distances, normal_y * distances
    xx, xy, yy, rhs_x, rhs_y = (np.bincount(group_indices, weights * term, group_count) for term in terms)
    matrices = np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2) + _REGULARIZATION_WEIGHT * np.eye(2)
    return np.linalg.solve(matrices, np.stack([rhs_x, rhs_y], axis=1)[..., None])[..., 0]
