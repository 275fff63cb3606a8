"""Trace skeleton pixels into edges between junctions and dead ends.

Edge `e` has two half-edges, one for each direction: `2 * e` starts at its first point and `2 * e + 1` at its last.
So half-edge `h` belongs to edge `h // 2`, runs backwards if `h` is odd, and has the opposite half-edge `h ^ 1`.
"""

import numpy as np
from numpy import ndarray

from roadseg.common.jit import compile_loop


def trace_pixels(rows: ndarray, columns: ndarray) -> tuple[ndarray, ndarray]:
    """Trace pixels, given in row-major order, into edges.

    Returns `path` and `offsets`: edge `e` visits the pixels with indices `path[offsets[e] : offsets[e + 1]]`.
    The edges preserve the 8-connected components and cycles of the pixels, except that an isolated pixel has no edge.
    """
    pairs = np.empty(4 * len(rows), np.int32)
    node_ids = pairs[: _link_neighbors(rows, columns, pairs)]
    half_edges, chain_offsets = find_chains(node_ids, len(rows))
    last_pixels = node_ids[half_edges[chain_offsets[1:] - 1] ^ 1]
    path = np.insert(node_ids[half_edges], chain_offsets[1:], last_pixels)
    return path, chain_offsets + np.arange(len(chain_offsets))


@compile_loop
def _link_neighbors(rows: ndarray, columns: ndarray, pairs: ndarray) -> int:
    """Write the index pairs of adjacent pixels to the flat array `pairs`, and return the number of elements.

    Links that would close a cycle around no hole are omitted: a diagonal between two pixels that share a 4-connected
    neighbor, and the bottom side of a 2 x 2 square.
    """
    pixel_count = len(rows)
    output_size = 0
    first_above = 0  # the first pixel that does not precede the current pixel's upper-left neighbor
    for index in range(pixel_count):
        row, column = rows[index], columns[index]
        while rows[first_above] < row - 1 or (rows[first_above] == row - 1 and columns[first_above] < column - 1):
            first_above += 1
        up_left = up = up_right = -1
        candidate = first_above
        while rows[candidate] == row - 1 and columns[candidate] <= column + 1:
            up_left = candidate if columns[candidate] < column else up_left
            up = candidate if columns[candidate] == column else up
            up_right = candidate if columns[candidate] > column else up_right
            candidate += 1
        left = index - 1 if index and rows[index - 1] == row and columns[index - 1] == column - 1 else -1
        has_right = index + 1 < pixel_count and rows[index + 1] == row and columns[index + 1] == column + 1
        if up >= 0:
            neighbors = (up, left if up_left < 0 else -1)
        else:
            neighbors = (left if left >= 0 else up_left, -1 if has_right else up_right)
        for neighbor in neighbors:
            if neighbor >= 0:
                pairs[output_size], pairs[output_size + 1] = neighbor, index
                output_size += 2
    return output_size


def find_chains(node_ids: ndarray, node_count: int) -> tuple[ndarray, ndarray]:
    """Group edges into maximal chains through nodes of degree 2. `node_ids[h]` is the start node of half-edge `h`.

    Returns `half_edges` and `offsets`: chain `c` follows `half_edges[offsets[c] : offsets[c + 1]]`. A ring without a
    junction starts at its lowest half-edge.
    """
    edge_count = len(node_ids) // 2
    degrees, half_edge_xor = np.zeros((2, node_count), np.int32)
    half_edges, offsets = np.empty(edge_count, np.int32), np.zeros(edge_count + 1, np.int64)
    chain_count = _follow_chains(node_ids, degrees, half_edge_xor, np.zeros(edge_count, bool), half_edges, offsets)
    return half_edges, offsets[: chain_count + 1]


@compile_loop
def _follow_chains(
    node_ids: ndarray, degrees: ndarray, half_edge_xor: ndarray, visited: ndarray, half_edges: ndarray, offsets: ndarray
) -> int:
    """Fill `half_edges` and `offsets`, and return the chain count. The three scratch arrays must be zero."""
    # At a node of degree 2, the XOR of both half-edges and either one gives the other.
    for half_edge, node in enumerate(node_ids):
        degrees[node] += 1
        half_edge_xor[node] ^= half_edge
    output_size = chain_count = 0
    for include_rings in (False, True):
        for first in range(len(node_ids)):
            if visited[first >> 1] or (degrees[node_ids[first]] == 2 and not include_rings):
                continue
            half_edge = first
            while not visited[half_edge >> 1]:
                visited[half_edge >> 1] = True
                half_edges[output_size] = half_edge
                output_size += 1
                node = node_ids[half_edge ^ 1]
                if degrees[node] == 2:
                    half_edge = half_edge_xor[node] ^ half_edge ^ 1
            chain_count += 1
            offsets[chain_count] = output_size
    return chain_count
