"""Wrap longitudes to the range -180 to 180, and split edges that cross the antimeridian."""

from dataclasses import replace

import numpy as np
import shapely
from numpy import ndarray
from shapely.affinity import translate

from roadseg.geo.reprojection import unwrap_longitudes
from roadseg.graph.base_network import BaseNetwork


def wrap_longitudes[Network: BaseNetwork](network: Network) -> Network:
    """Wrap longitudes to the range -180 to 180 without splitting edges. A network in metres is returned unchanged."""
    if network.crs is None or not network.crs.is_geographic:
        return network
    coordinates = unwrap_longitudes(network.coordinates, reference_x=0.0)
    return replace(network, coordinates=coordinates, footprint=_split_footprint(network.footprint))


def split_at_antimeridian[Network: BaseNetwork](network: Network) -> Network:
    """Wrap longitudes, and split edges at the antimeridian. Both sides share a node id, which preserves routing."""
    if network.crs is None or not network.crs.is_geographic:
        return network
    network = wrap_longitudes(network)
    points, edge_indices = network.coordinates, network.get_point_edge_indices()
    # The index of the point after each crossing.
    crossings = np.flatnonzero((np.abs(np.diff(points[:, 0])) > 180) & (np.diff(edge_indices) == 0)) + 1
    if not len(crossings):
        return network

    crossing_points = _interpolate_crossings(points[crossings - 1], points[crossings])
    points = np.insert(points, np.repeat(crossings, 2), crossing_points, axis=0)
    split_edges = edge_indices[crossings]
    new_nodes = max(network.u.max(), network.v.max()) + 1 + np.arange(len(crossings))
    shifted_offsets = network.offsets + 2 * np.searchsorted(crossings, network.offsets)
    offsets = np.sort(np.concatenate([shifted_offsets, crossings + 2 * np.arange(len(crossings)) + 1]))
    u, v = np.insert(network.u, split_edges + 1, new_nodes), np.insert(network.v, split_edges, new_nodes)
    parent_edges = np.insert(np.arange(len(network)), split_edges, split_edges)
    return network.build_from_parts(points, offsets, u, v, parent_edges)


def _interpolate_crossings(starts: ndarray, ends: ndarray) -> ndarray:
    """Return two points on the antimeridian for each of n segments, (2 * n, 2): on the start's side, then the end's."""
    boundary_longitude = 180 * np.sign(starts[:, 0])
    longitude_span = ends[:, 0] + 2 * boundary_longitude - starts[:, 0]
    fractions = np.divide(
        boundary_longitude - starts[:, 0], longitude_span, out=np.zeros(len(starts)), where=longitude_span != 0
    )
    latitudes = starts[:, 1] + fractions * (ends[:, 1] - starts[:, 1])
    return np.column_stack([boundary_longitude, latitudes, -boundary_longitude, latitudes]).reshape(-1, 2)


def _split_footprint(footprint: shapely.Geometry | None) -> shapely.Geometry | None:
    if footprint is None or footprint.is_empty or (footprint.bounds[0] >= -180 and footprint.bounds[2] <= 180):
        return footprint
    footprint, world = shapely.make_valid(footprint), shapely.box(-180, -90, 180, 90)
    parts = shapely.get_parts([translate(footprint, x_offset) & world for x_offset in (-360, 0, 360)])
    return shapely.union_all(parts[shapely.area(parts) > 0])
