"""Edits that return a new network: splitting, clipping, moving nodes, merging and concatenating edges.

Edges that end at the same coordinate share a node, so every edit renumbers the nodes.
"""

from dataclasses import replace

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS

from roadseg.graph.attributes import Attributes, concatenate_attributes, list_values, rename_conflicting_columns
from roadseg.graph.matching.geometry import SegmentTree, compute_norms, get_endpoints, view_as_complex
from roadseg.graph.network import RoadNetwork

_AVERAGED_COLUMNS = ("width_m", "confidence")
_SUMMED_COLUMNS = ("bridged_m",)
# The attributes that keep their meaning if an edge is reversed. Others, such as `oneway`, may not.
_UNDIRECTED_COLUMNS = frozenset({*_AVERAGED_COLUMNS, *_SUMMED_COLUMNS, "source", "change", "name", "highway"})
_MIN_BLENDED_MOVE_M = 1.0


def create_network(lines: ndarray, crs: CRS | None = None, attributes: Attributes | None = None) -> RoadNetwork:
    """Return a network with one edge for each of the LineStrings `lines` that has a nonzero length."""
    points, line_indices = shapely.get_coordinates(lines, return_index=True)
    coordinates, offsets, u, v, parents = _build_arrays(points, line_indices)
    attributes = {name: values[parents] for name, values in (attributes or {}).items()}
    return RoadNetwork(coordinates, offsets, u, v, crs, attributes)


def rebuild_edges(network: RoadNetwork, points: ndarray, point_edges: ndarray) -> RoadNetwork:
    """Replace the geometry of the edges. `point_edges` is sorted. Edges of zero length are dropped."""
    coordinates, offsets, u, v, parents = _build_arrays(points, point_edges)
    attributes = {name: values[parents] for name, values in network.attributes.items()}
    return replace(network, coordinates=coordinates, offsets=offsets, u=u, v=v, attributes=attributes)


def _build_arrays(points: ndarray, point_edges: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray]:
    """Return `coordinates`, `offsets`, `u`, `v` and the remaining edges' indices, after removing repeated points."""
    is_kept = np.ones(len(points), bool)
    is_kept[1:] = (np.diff(point_edges) != 0) | (points[1:] != points[:-1]).any(1)
    point_counts = np.bincount(point_edges[is_kept])
    coordinates = points[is_kept & (point_counts[point_edges] > 1)]
    parents = np.flatnonzero(point_counts > 1)
    offsets = np.append(0, np.cumsum(point_counts[parents]))
    ends = view_as_complex(coordinates[np.concatenate([offsets[:-1], offsets[1:] - 1])])
    u, v = np.unique(ends, return_inverse=True)[1].reshape(2, -1)
    return coordinates, offsets, u, v, parents


def split_at_points(network: RoadNetwork, is_cut: ndarray) -> tuple[RoadNetwork, ndarray]:
    """Split the edges at the points that `is_cut` flags. Also return the index of each part's first point."""
    is_cut = is_cut.copy()
    is_cut[network.offsets[:-1]] = is_cut[network.offsets[1:] - 1] = False
    first_points = np.union1d(network.offsets[:-1], np.flatnonzero(is_cut))
    last_points = np.union1d(network.offsets[1:] - 1, np.flatnonzero(is_cut))
    points = np.repeat(network.coordinates, 1 + is_cut, axis=0)
    part_indices = np.repeat(np.arange(len(first_points)), last_points - first_points + 1)
    coordinates, offsets, u, v, parts = _build_arrays(points, part_indices)
    first_points = first_points[parts]
    parents = network.get_point_edge_indices()[first_points]
    return network.build_from_parts(coordinates, offsets, u, v, parents), first_points


def split_segments(network: RoadNetwork, segments: ndarray, points: ndarray) -> RoadNetwork:
    """Insert each of `points` into the corresponding one of `segments`, and split the edge there."""
    point_count = len(network.coordinates)
    # A point that equals its segment's end must sort next to that end, even if another is slightly farther away.
    segments = segments + (points == network.coordinates[segments + 1]).all(1)
    previous_points = np.concatenate([np.arange(point_count), segments])
    all_points = np.vstack([network.coordinates, points])
    order = np.lexsort((compute_norms(all_points - network.coordinates[previous_points]), previous_points))
    point_edges = network.get_point_edge_indices()[previous_points[order]]
    extended = replace(
        network, coordinates=all_points[order], offsets=np.searchsorted(point_edges, np.arange(len(network) + 1))
    )
    return split_at_points(extended, order >= point_count)[0]


def split_at_boundary(network: RoadNetwork, polygon: shapely.Geometry) -> tuple[RoadNetwork, ndarray]:
    """Split the edges at the boundary of `polygon`, which is in the network's CRS, and flag the parts inside it."""
    boundary = create_network(shapely.get_rings(shapely.get_parts(polygon)))
    # This tolerance is under 1 mm in degrees, and prevents slivers at vertices that lie on the boundary.
    crossings = SegmentTree(network).find_crossings(boundary, tolerance=1e-9)
    parts = split_segments(network, crossings.segments, crossings.points)
    shapely.prepare(polygon)
    midpoints = get_endpoints(parts, (parts.offsets[:-1] + parts.offsets[1:]) // 2 - 1).mean(1)
    return parts, shapely.intersects_xy(polygon, midpoints)


def clip_network(network: RoadNetwork, polygon: shapely.Geometry) -> RoadNetwork:
    """Return the parts of `network` inside `polygon`, which is in the network's CRS. The footprint is unchanged."""
    parts, is_inside = split_at_boundary(network, polygon)
    return parts.select_edges(is_inside)


def move_nodes(network: RoadNetwork, new_positions: ndarray) -> RoadNetwork:
    """Move the nodes of a network in metres to `new_positions`, (nodes, 2).

    An edge is straightened over twice the distance that its end moves, so that it neither doubles back nor moves as a
    whole.
    """
    if not len(network):
        return network
    point_edges, edges = network.get_point_edge_indices(), np.arange(len(network))
    nodes = np.stack([network.u, network.v])
    moves_m = compute_norms(new_positions - network.nodes()[0])[nodes]
    # Distances along all edges, concatenated with gaps of 1 m so that the distances are strictly increasing.
    distances_m = np.cumsum(network.segment_lengths_m) - network.segment_lengths_m + point_edges
    limits_m = distances_m[np.stack([network.offsets[:-1], network.offsets[1:] - 1])] + [[2], [-2]] * moves_m
    is_kept = (distances_m > limits_m[0, point_edges]) & (distances_m < limits_m[1, point_edges])
    is_blended = (moves_m >= _MIN_BLENDED_MOVE_M) & (limits_m[0] < limits_m[1])
    blend_points = np.stack([np.interp(limits_m, distances_m, axis) for axis in network.coordinates.T], -1)
    groups = [
        (new_positions[network.u], edges),
        (blend_points[0, is_blended[0]], edges[is_blended[0]]),
        (network.coordinates[is_kept], point_edges[is_kept]),
        (blend_points[1, is_blended[1]], edges[is_blended[1]]),
        (new_positions[network.v], edges),
    ]
    points, new_point_edges = map(np.concatenate, zip(*groups, strict=True))
    order = np.argsort(new_point_edges, kind="stable")
    return rebuild_edges(network, points[order], new_point_edges[order])


def concatenate_networks(first: RoadNetwork, second: RoadNetwork) -> RoadNetwork:
    """Return the edges of both networks, with the union of their attributes and the other fields of `first`."""
    attributes = concatenate_attributes([(first.attributes, len(first)), (second.attributes, len(second))])
    points = np.vstack([first.coordinates, second.coordinates])
    point_edges = np.concatenate([first.get_point_edge_indices(), second.get_point_edge_indices() + len(first)])
    return rebuild_edges(replace(first, attributes=attributes), points, point_edges)


def assign_text_column(network: RoadNetwork, name: str, values: str | ndarray, prefix: str) -> RoadNetwork:
    """Return `network` with the attribute `name`, from one value for all edges or one for each.

    An existing column of that name, such as OSM's `source` or `change` tag, is kept as `{prefix}_{name}`.
    """
    (unused_name,) = rename_conflicting_columns({f"{prefix}_{name}": None}, network.attributes)
    attributes = {unused_name if key.lower() == name else key: column for key, column in network.attributes.items()}
    return replace(network, attributes={**attributes, name: np.full(len(network), np.asarray(values, object))})


def merge_edges(network: RoadNetwork, fixed_points: ndarray | None = None) -> RoadNetwork:
    """Join the two edges at each node of degree 2, except at `fixed_points`, if only their measurements differ.

    `width_m` and `confidence` are averaged by length, and `bridged_m` is summed.
    """
    partners = _pair_mergeable_half_edges(network, fixed_points)
    if not partners:
        return network
    chains = _trace_chains(partners, len(network))
    half_edges = np.concatenate(chains)
    edges, is_reversed = half_edges // 2, half_edges % 2 == 1
    chain_indices = np.repeat(np.arange(len(chains)), [len(chain) for chain in chains])

    point_counts = np.diff(network.offsets)[edges]
    rows = np.repeat(np.arange(len(edges)), point_counts)
    steps = np.arange(len(rows)) - (np.cumsum(point_counts) - point_counts)[rows]
    point_indices = network.offsets[edges][rows] + np.where(is_reversed[rows], point_counts[rows] - 1 - steps, steps)

    first_edges = [chain[0] // 2 for chain in chains]
    attributes = {name: values[first_edges] for name, values in network.attributes.items()}
    lengths_m = network.lengths_m[edges]
    fractions = lengths_m / np.bincount(chain_indices, lengths_m)[chain_indices]
    for name in _list_measurements(network):
        weights = fractions if name in _AVERAGED_COLUMNS else 1.0
        attributes[name] = np.bincount(chain_indices, network.attributes[name][edges] * weights)
    merged = replace(network, attributes=attributes)
    return rebuild_edges(merged, network.coordinates[point_indices], chain_indices[rows])


def _list_measurements(network: RoadNetwork) -> list[str]:
    columns = network.attributes.items()
    return [
        name for name, values in columns if name in _AVERAGED_COLUMNS + _SUMMED_COLUMNS and values.dtype.kind == "f"
    ]


def _pair_mergeable_half_edges(network: RoadNetwork, fixed_points: ndarray | None) -> dict[int, int]:
    """Map half-edges to their continuations. Edge `i` starts at half-edge 2i and ends at half-edge 2i + 1."""
    positions, degrees = network.nodes()
    is_mergeable = degrees == 2
    if fixed_points is not None:
        is_mergeable &= ~np.isin(view_as_complex(positions), view_as_complex(fixed_points))
    nodes = np.column_stack([network.u, network.v]).ravel()
    order = np.argsort(nodes, kind="stable")
    pairs = order[is_mergeable[nodes[order]]].reshape(-1, 2)
    measurements = _list_measurements(network)
    for name, values in network.attributes.items():
        first, second = (np.array(list_values(values[edges]), object) for edges in pairs.T // 2)
        is_null = np.equal(first, np.array(None))
        is_compatible = is_null == np.equal(second, np.array(None)) if name in measurements else first == second
        if name not in _UNDIRECTED_COLUMNS:
            is_compatible &= is_null | (pairs.sum(1) % 2 == 1)
        pairs = pairs[is_compatible]
    return dict([*pairs.tolist(), *pairs[:, ::-1].tolist()])


def _trace_chains(partners: dict[int, int], edge_count: int) -> list[list[int]]:
    """Return each chain of edges as the half-edges at which it enters them, in the direction of its lowest edge."""
    is_visited = [False] * edge_count

    def follow_chain(half_edge: int) -> list[int]:
        chain = []
        while (half_edge := partners.get(half_edge ^ 1, -1)) >= 0 and not is_visited[half_edge // 2]:
            is_visited[half_edge // 2] = True
            chain.append(half_edge)
        return chain

    chains = []
    for edge in range(edge_count):
        if not is_visited[edge]:
            is_visited[edge] = True
            forward, backward = follow_chain(2 * edge), follow_chain(2 * edge + 1)
            chains.append([*(half_edge ^ 1 for half_edge in reversed(backward)), 2 * edge, *forward])
    return chains
