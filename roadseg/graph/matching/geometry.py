"""Spatial queries on the segments of a network. A segment is identified by the index of its first point."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from roadseg.errors import InputError
from roadseg.graph.network import RoadNetwork

_QUERY_BATCH_SIZE = 256
# Bounds the time and memory for lines that all overlap. In a city, a segment's box intersects about 4 others.
_MAX_PAIRS_PER_SEGMENT = 100
_MIN_PAIR_LIMIT = 2_000_000


class Projections(NamedTuple):
    """Pairs of a query point and a segment, sorted by query point and then by distance."""

    query_indices: ndarray
    segments: ndarray
    points: ndarray  # (n, 2), the nearest point of the segment
    distances: ndarray

    def select_nearest(self, is_allowed: ndarray | None = None) -> Projections:
        """Return the nearest pair of each query point, among those that `is_allowed` flags."""
        rows = np.arange(len(self.segments)) if is_allowed is None else np.flatnonzero(is_allowed)
        rows = rows[np.unique(self.query_indices[rows], return_index=True)[1]]
        return Projections(*(column[rows] for column in self))


class Crossings(NamedTuple):
    """Pairs of a query segment and an indexed segment that intersect at one point."""

    query_segments: ndarray
    segments: ndarray
    points: ndarray  # (n, 2)


def get_segments(network: RoadNetwork) -> ndarray:
    """Return the index of each segment's first point."""
    return np.delete(np.arange(len(network.coordinates)), network.offsets[1:] - 1)


def get_endpoints(network: RoadNetwork, segments: ndarray) -> ndarray:
    """Return the coordinates of `segments`, (n, 2, 2), indexed by segment, end and axis."""
    return network.coordinates[segments[:, None] + [0, 1]]


def view_as_complex(points: ndarray) -> ndarray:
    """Return (n, 2) `points` as n complex numbers, which NumPy can sort and compare as single values."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[:, 0]


def compute_norms(vectors: ndarray) -> ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def compute_cross_products(first: ndarray, second: ndarray) -> ndarray:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


def snap_to_endpoints(points: ndarray, endpoints: ndarray, tolerance: float) -> ndarray:
    """Replace each of `points` by the nearer of its two `endpoints`, (n, 2, 2), if that is within `tolerance`."""
    distances = compute_norms(endpoints - points[:, None])
    nearest = endpoints[np.arange(len(points)), distances.argmin(1)]
    return np.where(distances.min(1, keepdims=True) <= tolerance, nearest, points)


class SegmentTree:
    """An R-tree of the segments of `network`, none of which may have zero length."""

    def __init__(self, network: RoadNetwork) -> None:
        self.network = network
        self.point_edges = network.get_point_edge_indices()
        self._segments = get_segments(network)
        self._tree = shapely.STRtree(shapely.linestrings(get_endpoints(network, self._segments)))

    def project_points(self, points: ndarray, radii: ndarray | float) -> Projections:
        """Project each of `points` onto every segment within its radius."""
        radii = np.broadcast_to(radii, len(points))
        query_indices, segments = self._query_boxes(np.stack([points - radii[:, None], points + radii[:, None]], 1))
        starts, ends = get_endpoints(self.network, segments).transpose(1, 0, 2)
        vectors = ends - starts
        fractions = (np.vecdot(points[query_indices] - starts, vectors) / np.vecdot(vectors, vectors))[:, None]
        nearest = np.where(fractions >= 1, ends, starts + fractions.clip(0) * vectors)
        distances = compute_norms(nearest - points[query_indices])
        rows = np.lexsort((distances, query_indices))
        rows = rows[distances[rows] <= radii[query_indices[rows]]]
        return Projections(query_indices[rows], segments[rows], nearest[rows], distances[rows])

    def find_crossings(self, network: RoadNetwork, tolerance: float = 0.0) -> Crossings:
        """Intersect the segments of `network` with the indexed ones, skipping pairs that share an endpoint.

        A crossing within `tolerance` of an endpoint of either segment moves there, preferably to the indexed one's.
        """
        query_segments = get_segments(network)
        query_indices, segments = self._query_boxes(get_endpoints(network, query_segments))
        query_segments = query_segments[query_indices]
        first, second = get_endpoints(network, query_segments), get_endpoints(self.network, segments)
        first_vectors, second_vectors = first[:, 1] - first[:, 0], second[:, 1] - second[:, 0]
        with np.errstate(divide="ignore", invalid="ignore"):  # parallel segments
            fractions = np.stack(
                [compute_cross_products(second[:, 0] - first[:, 0], side) for side in (second_vectors, first_vectors)]
            ) / compute_cross_products(first_vectors, second_vectors)
        rows = np.flatnonzero((np.abs(fractions - 0.5) <= 0.5 + 1e-9).all(0))
        rows = rows[~(first[rows, :, None] == second[rows, None]).all(3).any((1, 2))]
        points = second[rows, 0] + fractions[1, rows, None] * second_vectors[rows]
        points = snap_to_endpoints(snap_to_endpoints(points, first[rows], tolerance), second[rows], tolerance)
        return Crossings(query_segments[rows], segments[rows], points)

    def _query_boxes(self, corners: ndarray) -> tuple[ndarray, ndarray]:
        """Return the pairs of a box, given by two opposite `corners`, and a segment whose box intersects it."""
        remaining_count = _MIN_PAIR_LIMIT + _MAX_PAIRS_PER_SEGMENT * (len(corners) + len(self._segments))
        batches = [np.empty((2, 0), np.intp)]
        for start in range(0, len(corners), _QUERY_BATCH_SIZE):
            pairs = self._tree.query(shapely.linestrings(corners[start : start + _QUERY_BATCH_SIZE]))
            pairs[0] += start
            batches.append(pairs)
            if (remaining_count := remaining_count - pairs.shape[1]) < 0:
                raise InputError(
                    f"each segment overlaps more than {_MAX_PAIRS_PER_SEGMENT} others on average; "
                    "give road centre lines, not GPS traces or origin-destination lines"
                )
        query_indices, tree_indices = np.concatenate(batches, axis=1)
        return query_indices, self._segments[tree_indices]
