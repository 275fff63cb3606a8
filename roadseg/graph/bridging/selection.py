"""Gap closing: select among candidate connections, and add them to the graph.

In this package, a "bridge" is a connection across a gap in the mask, not a structure.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from roadseg.graph.cleanup.endpoints import find_dead_ends
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph

_MIN_DETOUR_RATIO = 3.0  # a candidate is rejected if an existing route is shorter than this multiple of its length
_RETRY_DISTANCE_M = 40.0  # dead ends within this distance of a new bridge are searched again
_MAX_ITERATIONS = 2


class BridgeCandidate(NamedTuple):
    """A possible connection from a dead end to another point of the graph."""

    cost: float
    start: int  # the point index of the dead end
    target: int  # a point index
    xy: ndarray  # (points, 2) metres: the intermediate points
    probability: ndarray  # (points,) 0 to 255


def close_gaps(
    graph: SkeletonGraph, find_candidates: Callable[[SkeletonGraph, ndarray], list[BridgeCandidate]]
) -> SkeletonGraph:
    """Add the bridges that `find_candidates(graph, dead_ends)` returns, in order of cost, unless they are redundant.

    A candidate that would cross an accepted one is skipped. In the next iteration it can end on that bridge, which
    restores a missing four-way junction.
    """
    dead_ends = find_dead_ends(graph)
    for _ in range(_MAX_ITERATIONS):
        candidates = find_candidates(graph, dead_ends) if len(dead_ends) else []
        if not candidates:
            break
        candidates = sorted(candidates, key=lambda candidate: (candidate.cost, candidate.start, candidate.target))
        graph = graph.split_edges(np.array([candidate.target for candidate in candidates]))
        bridges = _select_bridges(graph, candidates)
        graph = _add_bridges(graph, bridges).merge_chains()
        dead_ends = find_dead_ends(graph)
        dead_ends = dead_ends[_is_near_bridge(graph, dead_ends, bridges)]
    return graph


def _select_bridges(graph: SkeletonGraph, candidates: list[BridgeCandidate]) -> list[BridgeCandidate]:
    """Greedily accept `candidates` that start at an unconnected dead end, cross no bridge, and avoid a detour."""
    xy = graph.points.xy
    lines = np.array(
        [
            shapely.linestrings(np.vstack([xy[candidate.start], candidate.xy, xy[candidate.target]]))
            for candidate in candidates
        ]
    )
    intersecting = defaultdict(list)
    for index, other in shapely.STRtree(lines).query(lines, "intersects").T.tolist():
        intersecting[index].append(other)
    routing_graph = _RoutingGraph(graph)
    accepted: dict[int, BridgeCandidate] = {}
    connected_points: set[int] = set()
    for index, (candidate, length_m) in enumerate(zip(candidates, shapely.length(lines).tolist(), strict=True)):
        if candidate.start in connected_points or any(other in accepted for other in intersecting[index]):
            continue
        if not routing_graph.has_route(candidate.start, candidate.target, _MIN_DETOUR_RATIO * length_m):
            routing_graph.add_edge(candidate.start, candidate.target, length_m)
            connected_points |= {candidate.start, candidate.target}
            accepted[index] = candidate
    return list(accepted.values())


def _add_bridges(graph: SkeletonGraph, bridges: list[BridgeCandidate]) -> SkeletonGraph:
    """Append one edge for each of `bridges`."""
    if not bridges:
        return graph
    point_counts = np.array([len(bridge.xy) for bridge in bridges])
    endpoints = np.array([(bridge.start, bridge.target) for bridge in bridges], np.int32)
    graph, new_points = graph.add_points(
        np.repeat(endpoints[:, 0], point_counts),
        xy=np.concatenate([bridge.xy for bridge in bridges]),
        probability=np.concatenate([bridge.probability for bridge in bridges]),
        width_m=np.full(point_counts.sum(), np.nan),
        is_bridged=np.ones(point_counts.sum(), bool),
    )
    stops = np.cumsum(point_counts)
    new_path = np.insert(new_points, np.column_stack([stops - point_counts, stops]).ravel(), endpoints.ravel())
    offsets = np.concatenate([graph.offsets, len(graph.path) + np.cumsum(point_counts + 2)])
    return replace(graph, path=np.concatenate([graph.path, new_path]), offsets=offsets)


def _is_near_bridge(graph: SkeletonGraph, half_edges: ndarray, bridges: list[BridgeCandidate]) -> ndarray:
    """Flag the `half_edges` that start within `_RETRY_DISTANCE_M` of a bridge's midpoint."""
    midpoints = shapely.points(np.array([bridge.xy[len(bridge.xy) // 2] for bridge in bridges]).reshape(-1, 2))
    endpoints = shapely.points(graph.points.xy[graph.endpoint_indices[half_edges]])
    near_indices, _ = shapely.STRtree(midpoints).query(endpoints, "dwithin", _RETRY_DISTANCE_M)
    is_near = np.zeros(len(half_edges), bool)
    is_near[near_indices] = True
    return is_near


class _RoutingGraph:
    """Adjacency lists of the graph and the accepted bridges, built on demand. Nodes are identified by point index."""

    def __init__(self, graph: SkeletonGraph) -> None:
        half_edges = np.argsort(graph.endpoint_indices)
        self._sources = graph.endpoint_indices[half_edges]
        self._targets = graph.endpoint_indices[half_edges ^ 1]
        self._lengths_m = graph.lengths_m[half_edges // 2]
        self._adjacency: dict[int, list[tuple[int, float]]] = {}

    def add_edge(self, start: int, target: int, length_m: float) -> None:
        self._get_neighbors(start).append((target, length_m))
        self._get_neighbors(target).append((start, length_m))

    def has_route(self, start: int, target: int, max_length_m: float) -> bool:
        """Return whether Dijkstra's algorithm finds a route from `start` to `target` shorter than `max_length_m`."""
        heap, distances_m = [(0.0, start)], {start: 0.0}
        while heap and target not in distances_m:
            path_length_m, node = heapq.heappop(heap)
            for neighbor, length_m in self._get_neighbors(node):
                if path_length_m + length_m < distances_m.get(neighbor, max_length_m):
                    distances_m[neighbor] = path_length_m + length_m
                    heapq.heappush(heap, (path_length_m + length_m, neighbor))
        return target in distances_m

    def _get_neighbors(self, node: int) -> list[tuple[int, float]]:
        if node not in self._adjacency:
            rows = slice(*self._sources.searchsorted(np.array([node, node + 1], np.int32)))
            self._adjacency[node] = list(zip(self._targets[rows].tolist(), self._lengths_m[rows].tolist(), strict=True))
        return self._adjacency[node]
