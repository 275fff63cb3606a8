"""The graph that clean-up operates on: edges as paths through a shared pool of points.

Coordinates are metres from the raster's first corner, x along the rows and y down the columns, so that a threshold
means the same on every grid. A node is a point at the end of an edge. Half-edge `h` belongs to edge `h // 2`, runs
backwards if `h` is odd, and has the opposite half-edge `h ^ 1`. A step is a move to the next point of a path.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop
from roadseg.graph.skeleton.block_skeleton import SparsePixels
from roadseg.graph.skeleton.tracing import find_chains, trace_pixels

_SAMPLE_FRACTIONS = (np.arange(15) + 0.5) / 15
_MIDDLE_QUANTILES = [0.35, 0.42, 0.5, 0.58, 0.65]
_LINE_FIT_SAMPLE_COUNT = 12


class PointPool(NamedTuple):
    """Per-point arrays. It may hold points that no edge uses."""

    xy: ndarray  # (points, 2) float32
    radius_m: ndarray  # of the largest disc of road centred on the point
    width_m: ndarray  # of the road surface; NaN where there is none
    probability: ndarray  # 0 to 255
    is_near_border: ndarray  # the raster's edge or nodata is near enough to have distorted the skeleton
    is_bridged: ndarray  # added by gap closing


@dataclass(frozen=True, eq=False)
class SkeletonGraph:
    """An immutable graph in which edge `e` visits the points `path[offsets[e] : offsets[e + 1]]`."""

    points: PointPool
    path: ndarray  # int32 indices into `points`
    offsets: ndarray  # (edges + 1,)
    pixel_size_m: tuple[float, float]  # x and y

    @classmethod
    def from_skeleton(cls, skeleton: SparsePixels, pixel_size_m: tuple[float, float]) -> SkeletonGraph:
        """Trace `skeleton`, with a point at the centre of each pixel."""
        xy = np.empty((len(skeleton.rows), 2), np.float32)
        xy[:, 0], xy[:, 1] = (skeleton.columns + 0.5) * pixel_size_m[0], (skeleton.rows + 0.5) * pixel_size_m[1]
        points = PointPool(xy, is_bridged=np.zeros(len(xy), bool), **skeleton.values)
        return cls(points, *trace_pixels(skeleton.rows, skeleton.columns), pixel_size_m)

    def __len__(self) -> int:
        """Return the number of edges."""
        return len(self.offsets) - 1

    @property
    def max_pixel_size_m(self) -> float:
        return max(self.pixel_size_m)

    @cached_property
    def start_offsets(self) -> ndarray:
        """(half_edges,) the index in `path` at which each half-edge starts."""
        return np.column_stack([self.offsets[:-1], self.offsets[1:] - 1]).ravel()

    @cached_property
    def endpoint_indices(self) -> ndarray:
        """(half_edges,) the index in `points` of each half-edge's start point."""
        return self.path[self.start_offsets]

    @cached_property
    def node_ids(self) -> ndarray:
        """(half_edges,) each half-edge's start node, numbered consecutively from 0."""
        return np.unique(self.endpoint_indices, return_inverse=True)[1].astype(np.int32)

    @cached_property
    def degrees(self) -> ndarray:
        """(half_edges,) the degree of each half-edge's start node."""
        return np.bincount(self.node_ids)[self.node_ids]

    @cached_property
    def lengths_m(self) -> ndarray:
        """(edges,) the length of each edge."""
        return self._measure_walks(np.arange(0, 2 * len(self), 2), np.full(len(self), np.inf))[1]

    @cached_property
    def radii_m(self) -> ndarray:
        """(edges,) the trimmed mean of the radius along each edge, which is about half the mask's width."""
        return self.compute_trimmed_mean(self.points.radius_m)

    def compute_trimmed_mean(self, values: ndarray, skipped_steps: ndarray | None = None) -> ndarray:
        """Sample the per-point `values` along each edge, and return the mean of the middle third, ignoring NaN.

        `skipped_steps`, (half_edges,), excludes the start of each half-edge. At least one point of an edge remains.
        """
        first_offsets, point_counts = self.offsets[:-1], np.diff(self.offsets)
        if skipped_steps is not None:
            first_offsets = first_offsets + skipped_steps[::2]
            point_counts = np.maximum(point_counts - skipped_steps[::2] - skipped_steps[1::2], 1)
        sample_offsets = first_offsets[:, None] + (point_counts[:, None] * _SAMPLE_FRACTIONS).astype(np.int64)
        samples = np.sort(values[self.path[sample_offsets]].astype(np.float32), axis=1)
        finite_counts = np.isfinite(samples).sum(axis=1, keepdims=True)
        return np.take_along_axis(samples, (finite_counts * _MIDDLE_QUANTILES).astype(np.int64), 1).mean(axis=1)

    def compute_mean(self, values: ndarray) -> ndarray:
        """Return the mean of the per-point `values` along each edge."""
        return np.add.reduceat(values[self.path], self.offsets[:-1], dtype=np.float32) / np.diff(self.offsets)

    def compute_bridged_fractions(self) -> ndarray:
        """Return the fraction of each edge's length that gap closing added."""
        is_bridged_point = self.points.is_bridged[self.path]
        is_bridged_segment = is_bridged_point[:-1] | is_bridged_point[1:]
        is_bridged_segment[self.offsets[1:-1] - 1] = False  # these pairs of points belong to different edges
        segments = np.flatnonzero(is_bridged_segment)
        segment_lengths_m = np.hypot(*(self.points.xy[self.path[segments + 1]] - self.points.xy[self.path[segments]]).T)
        edges = np.searchsorted(self.offsets, segments, side="right") - 1
        return np.minimum(np.bincount(edges, segment_lengths_m, len(self)) / np.maximum(self.lengths_m, 1e-9), 1)

    def count_steps(self, half_edges: ndarray, distances_m: ndarray) -> ndarray:
        """Return the number of steps along each half-edge that reaches its distance, or else its other end."""
        return self._measure_walks(half_edges, distances_m)[0]

    def get_point_indices(self, half_edges: ndarray, steps: ndarray) -> ndarray:
        """Return the index of the point that lies `steps` along each half-edge."""
        return self.path.take(self.start_offsets[half_edges] + (1 - 2 * (half_edges & 1)) * steps)

    def fit_lines_by_distance(self, half_edges: ndarray, start_m: ndarray, end_m: ndarray) -> tuple[ndarray, ndarray]:
        """Call `fit_lines` on the range `start_m` to `end_m`. On a short edge, the range starts earlier."""
        last_steps = self.count_steps(half_edges, end_m)
        first_steps = np.minimum(self.count_steps(half_edges, start_m), last_steps // 2)
        return self.fit_lines(half_edges, first_steps, last_steps)

    def fit_lines(self, half_edges: ndarray, first_steps: ndarray, last_steps: ndarray) -> tuple[ndarray, ndarray]:
        """Fit a line to each half-edge between two step counts.

        Returns the centroids, (n, 2), and unit headings, (n, 2), which point towards the start nodes.
        """
        fractions = np.linspace(0, 1, _LINE_FIT_SAMPLE_COUNT)[:, None]
        steps = np.rint(first_steps + (last_steps - first_steps) * fractions).astype(np.int64)
        xy = self.points.xy.take(self.get_point_indices(half_edges, steps), axis=0).astype(np.float64)
        headings = np.einsum("s,snd->nd", np.linspace(1, -1, _LINE_FIT_SAMPLE_COUNT), xy)
        return xy.mean(axis=0), normalize_vectors(headings)

    def filter_edges(self, keep_mask: ndarray) -> SkeletonGraph:
        """Keep the edges where `keep_mask` is true, and merge those that then meet at a node of degree 2."""
        kept_half_edges = np.flatnonzero(np.repeat(keep_mask, 2))
        chain_order, chain_offsets = find_chains(self.node_ids[kept_half_edges], len(self.node_ids))
        half_edges = kept_half_edges[chain_order]
        return self._rebuild_edges(self.start_offsets[half_edges], self.start_offsets[half_edges ^ 1], chain_offsets)

    def merge_chains(self) -> SkeletonGraph:
        """Merge the edges that meet at a node of degree 2."""
        return self.filter_edges(np.ones(len(self), bool))

    def split_edges(self, point_indices: ndarray) -> SkeletonGraph:
        """Split edges so that each of `point_indices` is a node."""
        cuts = np.flatnonzero(np.isin(self.path, point_indices, kind="table"))
        cuts = cuts[~np.isin(cuts, self.start_offsets)]
        range_starts, range_ends = (np.sort(np.concatenate([self.start_offsets[side::2], cuts])) for side in (0, 1))
        return self._rebuild_edges(range_starts, range_ends, np.arange(len(range_starts) + 1))

    def trim_half_edges(self, half_edges: ndarray, steps: ndarray) -> SkeletonGraph:
        """Remove the first `steps` points of each half-edge. At least two points of every edge must remain."""
        start_offsets = self.start_offsets.copy()
        start_offsets[half_edges] += np.where(half_edges & 1, -steps, steps)
        return self._rebuild_edges(start_offsets[::2].copy(), start_offsets[1::2].copy(), np.arange(len(self) + 1))

    def extend_half_edges(self, half_edges: ndarray, point_indices: ndarray) -> SkeletonGraph:
        """Prepend the corresponding point of `point_indices` to each half-edge."""
        order = np.argsort(half_edges)
        half_edges, point_indices = half_edges[order], point_indices[order]
        path = np.insert(self.path, self.start_offsets[half_edges] + (half_edges & 1), point_indices)
        offsets = self.offsets + np.searchsorted(half_edges, 2 * np.arange(len(self) + 1))
        return replace(self, path=path, offsets=offsets)

    def add_points(self, template_indices: ndarray, **overrides: ndarray) -> tuple[SkeletonGraph, ndarray]:
        """Append copies of the points `template_indices`, with the `PointPool` fields in `overrides` replaced.

        Returns the new graph and the indices of the new points.
        """
        columns = (
            np.concatenate([column, overrides.get(name, column[template_indices]).astype(column.dtype)])
            for name, column in self.points._asdict().items()
        )
        new_indices = len(self.points.xy) + np.arange(len(template_indices), dtype=np.int32)
        return replace(self, points=PointPool(*columns)), new_indices

    def _rebuild_edges(self, range_starts: ndarray, range_ends: ndarray, range_offsets: ndarray) -> SkeletonGraph:
        path, offsets = np.empty(len(self.path) + len(range_starts), np.int32), np.zeros(len(range_offsets), np.int64)
        _concatenate_ranges(self.path, range_starts, range_ends, range_offsets, path, offsets)
        return replace(self, path=path[: offsets[-1]], offsets=offsets)

    def _measure_walks(self, half_edges: ndarray, distances_m: ndarray) -> tuple[ndarray, ndarray]:
        """Follow each half-edge until its distance or its end is reached. Return the step counts and path lengths."""
        steps, lengths_m = np.empty(len(half_edges), np.int64), distances_m.astype(np.float64)
        _walk_half_edges(self.points.xy, self.path, self.start_offsets, half_edges, lengths_m, steps)
        return steps, lengths_m


def normalize_vectors(vectors: ndarray) -> ndarray:
    """Scale (n, 2) `vectors` to unit length. Zero vectors stay zero."""
    return vectors / np.maximum(np.hypot(*vectors.T), 1e-9)[:, None]


@compile_loop
def _walk_half_edges(
    xy: ndarray, path: ndarray, start_offsets: ndarray, half_edges: ndarray, distances_m: ndarray, steps: ndarray
) -> None:
    """Follow each half-edge to its distance or its end. Overwrite `distances_m` and `steps` with the path's length."""
    for i, half_edge in enumerate(half_edges):
        offset, last_offset = start_offsets[half_edge], start_offsets[half_edge ^ 1]
        direction, path_length_m, max_length_m = 1 - 2 * (half_edge & 1), 0.0, distances_m[i]
        while offset != last_offset and path_length_m < max_length_m:
            start, end = np.uint64(path[offset]), np.uint64(path[offset + direction])
            dx, dy = xy[start, 0] - xy[end, 0], xy[start, 1] - xy[end, 1]
            path_length_m += math.sqrt(dx * dx + dy * dy)
            offset += direction
        distances_m[i], steps[i] = path_length_m, (offset - start_offsets[half_edge]) * direction


@compile_loop
def _concatenate_ranges(
    path: ndarray,
    range_starts: ndarray,
    range_ends: ndarray,
    range_offsets: ndarray,
    new_path: ndarray,
    new_offsets: ndarray,
) -> None:
    """Fill `new_path` and `new_offsets`, so that edge `e` has the ranges `range_offsets[e] : range_offsets[e + 1]`.

    Range `r` is the part of `path` from `range_starts[r]` to `range_ends[r]` inclusive, in either direction.
    """
    output_size = 0
    for edge in range(len(range_offsets) - 1):
        new_path[output_size] = path[range_starts[range_offsets[edge]]]
        output_size += 1
        for i in range(range_offsets[edge], range_offsets[edge + 1]):
            direction = 1 if range_ends[i] > range_starts[i] else -1
            offset, last_offset = range_starts[i], range_ends[i]
            while offset != last_offset:
                offset += direction
                new_path[np.uint64(output_size)] = path[np.uint64(offset)]
                output_size += 1
        new_offsets[edge + 1] = output_size
