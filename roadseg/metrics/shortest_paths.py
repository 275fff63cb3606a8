"""Shortest path lengths from many sources at once, using a contraction hierarchy.

Nodes are contracted in order of increasing degree, and each contraction adds shortcut arcs between the node's
neighbours. A node's rank is its index in that order. Every shortest path then ascends in rank and descends again, so
one upward and one downward sweep give the distance to every node, with no graph search and no all-pairs matrix. The
sweep order does not depend on the source, so a batch of sources is processed together, one per SIMD lane.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_kernel
from roadseg.metrics.segment_graph import EdgePositions, SegmentGraph


class Waypoints(NamedTuple):
    """Edge positions in the form that path queries use. A missing position has infinite node distances."""

    edge_indices: ndarray  # (n,)
    node_ranks: ndarray  # (n, 2): ranks of the edge's nodes u and v
    node_distances_m: ndarray  # (n, 2): distances along the edge to u and v

    def select_rows(self, indices: ndarray) -> Waypoints:
        return Waypoints(self.edge_indices[indices], self.node_ranks[indices], self.node_distances_m[indices])


class ContractionHierarchy:
    """Answers shortest path queries on `graph`."""

    def __init__(self, graph: SegmentGraph) -> None:
        self.graph = graph
        arc_tails = graph.edge_nodes.ravel()
        order = np.argsort(arc_tails, kind="stable")
        arc_heads, arc_lengths_m = graph.edge_nodes[:, ::-1].ravel()[order], graph.edge_lengths_m[order // 2]
        self._node_ranks, self._first_arcs, upward_heads, self._arc_lengths_m = _contract_nodes(
            np.bincount(arc_tails), arc_heads, arc_lengths_m
        )
        self._head_ranks = self._node_ranks[upward_heads]

    def create_waypoints(self, positions: EdgePositions) -> Waypoints:
        edge_indices = self.graph.segment_edges[positions.segment_indices]
        remaining_m = self.graph.edge_lengths_m[edge_indices] - positions.offsets_m
        node_distances_m = np.abs(np.column_stack([positions.offsets_m, remaining_m]))
        return Waypoints(edge_indices, self._node_ranks[self.graph.edge_nodes[edge_indices]], node_distances_m)

    def compute_distances(self, sources: Waypoints) -> ndarray:
        """Return (node_count, source_count) path lengths in metres, indexed by rank; infinite if there is no path."""
        distances_m = np.full((self.graph.node_count, len(sources.edge_indices)), np.inf)
        _sweep_hierarchy(
            self._first_arcs,
            self._head_ranks,
            self._arc_lengths_m,
            sources.node_ranks,
            sources.node_distances_m,
            distances_m,
        )
        return distances_m


@compile_kernel
def _contract_nodes(degrees: ndarray, heads: ndarray, lengths_m: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Contract all nodes, overwriting the arguments.

    `heads` and `lengths_m` contain the nodes' adjacency lists, of sizes `degrees`. A list that exceeds its capacity
    is moved to the end of the arrays. Returns the rank of each node, then the arcs to higher-ranked nodes in
    compressed sparse row form: the first arc of each rank, the head nodes and the lengths in metres.
    """
    node_count, allocated_count = len(degrees), len(heads)
    list_starts, capacities = np.cumsum(degrees) - degrees, degrees.copy()
    ranks, nodes_by_rank = np.full(node_count, -1), np.full(node_count, 0)
    arc_by_head = np.full(node_count, -1)  # for the list that is being rebuilt
    first_arcs = np.full(node_count + 1, 0)
    queue = [degrees[node] * node_count + node for node in range(node_count)]  # (degree, node) as one integer
    heapq.heapify(queue)
    rank = 0
    while rank < node_count:
        degree, node = divmod(heapq.heappop(queue), node_count)
        if ranks[node] >= 0 or degree != degrees[node]:  # an outdated queue entry
            continue
        ranks[node], nodes_by_rank[rank], first_arcs[rank + 1] = rank, node, first_arcs[rank] + degree
        rank += 1
        for arc in range(list_starts[node], list_starts[node] + degree):
            neighbor = heads[arc]
            if neighbor == node:
                continue
            old_start = new_start = list_starts[neighbor]
            if degrees[neighbor] + degree > capacities[neighbor]:
                capacities[neighbor] = 2 * (degrees[neighbor] + degree)
                new_start, allocated_count = allocated_count, allocated_count + capacities[neighbor]
                while allocated_count > len(heads):
                    heads, lengths_m = np.concatenate((heads, heads)), np.concatenate((lengths_m, lengths_m))
            # Rebuild the neighbour's list from its own arcs and the shortcuts through `node`, keeping the shortest
            # arc to each head.
            new_end = new_start
            own_arcs, shortcut_arcs = (old_start, degrees[neighbor], 0.0), (list_starts[node], degree, lengths_m[arc])
            for start, arc_count, extra_length_m in (own_arcs, shortcut_arcs):
                for candidate in range(start, start + arc_count):
                    head, length_m = heads[candidate], lengths_m[candidate] + extra_length_m
                    if arc_by_head[head] >= 0:
                        lengths_m[arc_by_head[head]] = min(lengths_m[arc_by_head[head]], length_m)
                    elif head != node and head != neighbor:
                        arc_by_head[head], heads[new_end], lengths_m[new_end] = new_end, head, length_m
                        new_end += 1
            for new_arc in range(new_start, new_end):
                arc_by_head[heads[new_arc]] = -1
            list_starts[neighbor], degrees[neighbor] = new_start, new_end - new_start
            heapq.heappush(queue, (new_end - new_start) * node_count + neighbor)

    upward_heads, upward_lengths_m = np.full(first_arcs[node_count], 0), np.empty(first_arcs[node_count])
    for rank in range(node_count):
        node = nodes_by_rank[rank]
        for index in range(degrees[node]):
            upward_heads[first_arcs[rank] + index] = heads[list_starts[node] + index]
            upward_lengths_m[first_arcs[rank] + index] = lengths_m[list_starts[node] + index]
    return ranks, first_arcs, upward_heads, upward_lengths_m


@compile_kernel
def _sweep_hierarchy(
    first_arcs: ndarray,
    head_ranks: ndarray,
    arc_lengths_m: ndarray,
    source_ranks: ndarray,
    source_distances_m: ndarray,
    distances_m: ndarray,
) -> None:
    """Fill (node_count, source_count) `distances_m`, initially infinite, with an upward and a downward sweep."""
    node_count, source_count = distances_m.shape
    is_reached = np.zeros(node_count, np.bool_)
    for source in range(source_count):
        for side in range(2):
            rank = source_ranks[source, side]
            distances_m[rank, source] = min(distances_m[rank, source], source_distances_m[source, side])
            is_reached[rank] = True
    for rank in range(node_count):
        if is_reached[rank]:
            for arc in range(first_arcs[rank], first_arcs[rank + 1]):
                is_reached[head_ranks[arc]] = True
                _relax_arc(distances_m, rank, head_ranks[arc], arc_lengths_m[arc])
    for rank in range(node_count - 1, -1, -1):
        for arc in range(first_arcs[rank], first_arcs[rank + 1]):
            _relax_arc(distances_m, head_ranks[arc], rank, arc_lengths_m[arc])


@compile_kernel(inline="always")
def _relax_arc(distances_m: ndarray, from_rank: int, to_rank: int, arc_length_m: float) -> None:
    for source in range(distances_m.shape[1]):
        current_m, candidate_m = distances_m[to_rank, source], distances_m[from_rank, source] + arc_length_m
        distances_m[to_rank, source] = candidate_m if candidate_m < current_m else current_m
