"""Join edges into strokes: sequences of edges that continue each other through junctions, as a street does."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np

from roadseg.graph.base_network import BaseNetwork

_MIN_CONTINUATION_COSINE = np.cos(np.radians(40))
_MAX_DEGREE = 16  # the pairing is quadratic in a node's degree, and no real junction has more arms


def find_strokes(network: BaseNetwork, keys: Sequence[Hashable]) -> list[list[tuple[int, bool]]]:
    """Return each stroke as a list of (edge, is_reversed). Edges are joined only if their `keys` are equal."""
    partners = _pair_half_edges(network, keys)
    is_visited = [False] * len(network)
    strokes = []
    half_edges = range(2 * len(network))
    # Open strokes start at their unpaired ends. The edges that remain form rings.
    for start in [*(half_edge for half_edge in half_edges if half_edge not in partners), *half_edges]:
        stroke, half_edge = [], start
        while half_edge >= 0 and not is_visited[half_edge // 2]:
            is_visited[half_edge // 2] = True
            stroke.append((half_edge // 2, half_edge % 2 == 1))
            half_edge = partners.get(half_edge ^ 1, -1)
        if stroke:
            strokes.append(stroke)
    return strokes


def _pair_half_edges(network: BaseNetwork, keys: Sequence[Hashable]) -> dict[int, int]:
    """Map half-edges to their continuations, straightest first. Edge `i` starts at half-edge 2i and ends at 2i + 1."""
    ends = np.column_stack([network.offsets[:-1], network.offsets[1:] - 1]).ravel()
    vectors = network.coordinates[ends + np.tile([1, -1], len(network))] - network.coordinates[ends]
    if network.crs is not None and network.crs.is_geographic:
        vectors[:, 0] *= np.cos(np.radians(network.coordinates[ends, 1]))
    headings = np.arctan2(vectors[:, 1], vectors[:, 0]).tolist()
    half_edges_by_node = defaultdict(list)
    for half_edge, node in enumerate(np.column_stack([network.u, network.v]).ravel().tolist()):
        half_edges_by_node[node, keys[half_edge // 2]].append(half_edge)

    partners: dict[int, int] = {}
    for half_edges in half_edges_by_node.values():
        pairs = combinations(half_edges, 2) if len(half_edges) <= _MAX_DEGREE else ()
        for cosine, first, second in sorted((np.cos(headings[a] - headings[b]), a, b) for a, b in pairs):
            if -cosine >= _MIN_CONTINUATION_COSINE and first not in partners and second not in partners:
                partners[first], partners[second] = second, first
    return partners
