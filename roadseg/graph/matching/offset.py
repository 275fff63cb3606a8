"""Estimate and remove the smooth offset between two networks, such as the georeferencing error of imagery."""

import numpy as np
from numpy import ndarray

from roadseg.graph.matching.editing import rebuild_edges
from roadseg.graph.matching.geometry import compute_norms, get_endpoints, get_segments
from roadseg.graph.matching.matcher import RoadMatcher
from roadseg.graph.network import RoadNetwork

_SAMPLE_SPACING_M = 60.0
_LATTICE_SPACING_M = 1000.0
# The residual at which a sample's weight is a quarter, for each iteration. Parallel roads are outliers at the end.
_RESIDUAL_SCALES_M = (12.0, 6.0, 3.0, 2.0)
# The strength of the priors, as the length of matched road that has the same weight.
_ZERO_OFFSET_PRIOR_M = 10.0
_UNIFORM_OFFSET_PRIOR_M = 100.0
_MIN_SUPPORT_M = 100.0
_MIN_OFFSET_M = 0.25  # below this, the inputs count as aligned
_LATTICE_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def remove_offset(network: RoadNetwork, matcher: RoadMatcher) -> tuple[RoadNetwork, float]:
    """Shift `network` onto the roads of `matcher`. Also return the median shift in metres.

    The shift is bilinear on a lattice, fitted by iteratively reweighted least squares to the perpendicular distances
    of matched samples. Where there are few of them, it approaches the translation that fits the whole network.
    """
    dense, _ = network.densify_edges(_SAMPLE_SPACING_M)
    segments = get_segments(dense)
    samples, lengths_m = get_endpoints(dense, segments), dense.segment_lengths_m[segments]
    points = np.vstack([samples.mean(1), network.coordinates])
    lattice_nodes, lattice_weights = _locate_on_lattice(points)
    sample_nodes, sample_weights = lattice_nodes[: len(samples)], lattice_weights[: len(samples)]
    node_offsets_m = np.zeros((lattice_nodes.max(initial=0) + 1, 2))
    for scale_m in _RESIDUAL_SCALES_M:
        offsets_m = np.einsum("nc,ncd->nd", sample_weights, node_offsets_m[sample_nodes])
        distances_m, normals, residuals_m = matcher.match_segments(samples + offsets_m[:, None])
        if lengths_m[np.isfinite(distances_m)].sum() < _MIN_SUPPORT_M:
            return network, 0.0
        weights = lengths_m / (1 + (distances_m / scale_m) ** 2) ** 2
        displacements_m = residuals_m + np.vecdot(normals, offsets_m)
        # Each sample's contribution to the normal equations: a 2 x 2 matrix, and the right side as a third column.
        terms = (weights[:, None] * normals)[:, :, None] * np.column_stack([normals, displacements_m])[:, None]
        uniform_offset_m = _solve_offsets(terms.sum(0), np.zeros(2), _ZERO_OFFSET_PRIOR_M)
        node_terms = np.zeros((len(node_offsets_m), 2, 3))
        for nodes, corner_weights in zip(sample_nodes.T, sample_weights.T, strict=True):
            np.add.at(node_terms, nodes, corner_weights[:, None, None] * terms)
        node_offsets_m = _solve_offsets(node_terms, uniform_offset_m, _UNIFORM_OFFSET_PRIOR_M)
    offsets_m = np.einsum("nc,ncd->nd", lattice_weights, node_offsets_m[lattice_nodes])[len(samples) :]
    shifts_m = compute_norms(offsets_m)
    if shifts_m.max() < _MIN_OFFSET_M:
        return network, 0.0
    shifted = rebuild_edges(network, network.coordinates + offsets_m, network.get_point_edge_indices())
    return shifted, float(np.median(shifts_m))


def _locate_on_lattice(points: ndarray) -> tuple[ndarray, ndarray]:
    """Return consecutive ids and bilinear weights, (n, 4) each, of the lattice nodes around each of `points`."""
    cells, fractions = np.divmod(points / _LATTICE_SPACING_M, 1)
    unique_cells, cell_indices = np.unique(cells @ [1, 1j], return_inverse=True)
    node_ids = np.unique(unique_cells[:, None] + _LATTICE_CORNERS @ [1, 1j], return_inverse=True)[1]
    return node_ids[cell_indices], np.abs(1 - _LATTICE_CORNERS - fractions[:, None]).prod(2)


def _solve_offsets(terms: ndarray, prior_offset_m: ndarray, prior_weight: float) -> ndarray:
    """Solve the normal equations `terms`, (..., 2, 3), regularized towards `prior_offset_m`."""
    right_sides = terms[..., 2] + prior_weight * prior_offset_m
    return np.linalg.solve(terms[..., :2] + prior_weight * np.eye(2), right_sides[..., None])[..., 0]
