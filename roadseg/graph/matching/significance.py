"""Separate unmatched roads from the small differences between two drawings of the same roads."""

import heapq
from collections import defaultdict

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from roadseg.graph.matching.geometry import view_as_complex
from roadseg.graph.network import RoadNetwork

# A link is a shortcut if the other network's route is longer than the link times this factor, plus this distance.
_DETOUR_FACTOR = 2.0
_DETOUR_MARGIN_M = 30.0


def group_edges(network: RoadNetwork, separating_points: ndarray) -> ndarray:
    """Label the connected components that remain if the nodes at `separating_points` connect nothing, (edges,)."""
    positions, _ = network.nodes()
    is_connecting = ~np.isin(view_as_complex(positions), view_as_complex(separating_points))
    nodes, edges = np.concatenate([network.u, network.v]), np.tile(np.arange(len(network)), 2)
    links = edges[is_connecting[nodes]], len(network) + nodes[is_connecting[nodes]]
    graph = coo_array((np.ones(len(links[0])), links), (len(network) + len(positions),) * 2)
    return connected_components(graph, directed=False)[1][: len(network)]


def find_shortcuts(roads: RoadNetwork, groups: ndarray, is_tested: ndarray, reference: RoadNetwork) -> ndarray:
    """Flag the edges whose group joins two nodes of `reference` between which it has no comparably short route.

    Only the groups of the edges that `is_tested` flags are examined.
    """
    node_by_point = {point: node for node, point in enumerate(view_as_complex(reference.nodes()[0]).tolist())}
    points = view_as_complex(roads.nodes()[0])
    terminals_by_group = defaultdict(set)
    for ends in (roads.u, roads.v):
        for group, point in zip(groups[is_tested].tolist(), points[ends[is_tested]].tolist(), strict=True):
            if point in node_by_point:
                terminals_by_group[group].add(node_by_point[point])
    neighbors: list[list[tuple[int, float]]] = [[] for _ in node_by_point]
    for u, v, length_m in zip(reference.u.tolist(), reference.v.tolist(), reference.lengths_m.tolist(), strict=True):
        neighbors[u].append((v, length_m))
        neighbors[v].append((u, length_m))
    limits_m = _DETOUR_FACTOR * np.bincount(groups, roads.lengths_m) + _DETOUR_MARGIN_M
    shortcut_groups = [
        group
        for group, terminals in terminals_by_group.items()
        if not _are_within_distance(neighbors, terminals, limits_m[group])
    ]
    return np.isin(groups, shortcut_groups)


def _are_within_distance(neighbors: list[list[tuple[int, float]]], terminals: set[int], limit_m: float) -> bool:
    """Run Dijkstra's algorithm from one of `terminals`. SciPy's would cost time in proportion to the whole graph."""
    queue, visited, remaining = [(0.0, min(terminals))], set(), set(terminals)
    while queue and remaining:
        distance_m, node = heapq.heappop(queue)
        if node not in visited:
            visited.add(node)
            remaining.discard(node)
            for neighbor, length_m in neighbors[node]:
                if distance_m + length_m <= limit_m:
                    heapq.heappush(queue, (distance_m + length_m, neighbor))
    return not remaining
