"""The metric plane in which networks are noded and matched."""

from dataclasses import replace

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS

from roadseg.errors import InputError
from roadseg.geo.crs import WGS84, create_stereographic_crs
from roadseg.geo.reprojection import (
    MAX_SEGMENT_LENGTH_M,
    get_x_period,
    reproject_points,
    reproject_polygon,
    unwrap_longitudes,
)
from roadseg.graph.matching.editing import rebuild_edges
from roadseg.graph.matching.geometry import view_as_complex
from roadseg.graph.network import RoadNetwork

MAX_NETWORK_LENGTH_KM = 2_000_000


class MetricPlane:
    """A conformal projection in metres, centred on `centre`, and the inverse that restores `network` exactly.

    Projected networks have no CRS, so their lengths are Euclidean.

    Attributes:
        network: The projection of the constructor's `network`.
    """

    def __init__(self, network: RoadNetwork, centre: RoadNetwork | None = None) -> None:
        self._source_crs = network.crs
        self._crs = _create_centred_crs(centre if centre is not None and len(centre) else network)
        dense, is_original, points = self._project_points(network)
        self.network = self._build_projection(dense, points)
        self._reference_x = network.coordinates[0, 0] if len(network) else None
        # A lookup table from projected vertices to the original ones. An original precedes an inserted one.
        order = np.argsort(~is_original, kind="stable")
        self._keys, rows = np.unique(view_as_complex(points[order]), return_index=True)
        self._originals, self._is_inserted = dense.coordinates[order[rows]], ~is_original[order[rows]]

    def project_network(self, network: RoadNetwork) -> RoadNetwork:
        """Project another network, which is georeferenced if and only if the first one is."""
        dense, _, points = self._project_points(network)
        return self._build_projection(dense, points)

    def restore_network(self, network: RoadNetwork) -> RoadNetwork:
        """Return a projected `network` in the first network's CRS. That network's vertices are bit-identical."""
        if self._crs is None:
            return replace(network, crs=self._source_crs)
        keys = view_as_complex(network.coordinates)
        is_known = np.isin(keys, self._keys)
        rows = np.searchsorted(self._keys, keys[is_known])
        points, is_kept = np.empty_like(network.coordinates), np.ones(len(keys), bool)
        points[is_known], is_kept[is_known] = self._originals[rows], ~self._is_inserted[rows]
        points[~is_known] = reproject_points(network.coordinates[~is_known], self._crs, self._source_crs)
        is_kept[network.offsets[:-1]] = is_kept[network.offsets[1:] - 1] = True
        footprint = shapely.transform(
            network.footprint, lambda ring: self._unwrap_points(reproject_points(ring, self._crs, self._source_crs))
        )
        restored = replace(network, crs=self._source_crs, footprint=footprint)
        return rebuild_edges(restored, self._unwrap_points(points[is_kept]), network.get_point_edge_indices()[is_kept])

    def _unwrap_points(self, points: ndarray) -> ndarray:
        period = get_x_period(self._source_crs)
        return unwrap_longitudes(points, self._reference_x, period) if period else points

    def _project_points(self, network: RoadNetwork) -> tuple[RoadNetwork, ndarray, ndarray]:
        """Return `network` with long segments subdivided, a mask of its original points, and the projected points."""
        if network.crs is None or self._crs is None:
            return network, np.ones(len(network.coordinates), bool), network.coordinates
        if network.lengths_m.sum() > 1000 * MAX_NETWORK_LENGTH_KM:
            raise InputError(f"the roads are longer than {MAX_NETWORK_LENGTH_KM:,} km; split the file by region")
        if period := get_x_period(network.crs):
            # Subdividing a segment from 179.9 to -179.9 degrees would otherwise route it around the globe.
            first_x = network.coordinates[network.offsets[:-1], 0][network.get_point_edge_indices()]
            turns = np.round((network.coordinates[:, 0] - first_x) / period)
            if turns.any():
                network = replace(network, coordinates=network.coordinates - np.outer(turns, [period, 0]))
        dense, original_indices = network.densify_edges(MAX_SEGMENT_LENGTH_M)
        is_original = np.zeros(len(dense.coordinates), bool)
        is_original[original_indices] = True
        return dense, is_original, reproject_points(dense.coordinates, network.crs, self._crs)

    def _build_projection(self, network: RoadNetwork, points: ndarray) -> RoadNetwork:
        footprint = network.footprint
        if footprint is not None:
            footprint = reproject_polygon(footprint, network.crs, self._crs)
        projected = replace(network, crs=None, footprint=footprint)
        return rebuild_edges(projected, points, network.get_point_edge_indices())


def _create_centred_crs(network: RoadNetwork) -> CRS | None:
    """Return a projection centred on a median vertex, or None if `network` is in local metres or has no vertices."""
    points = network.coordinates if len(network) else shapely.get_coordinates(network.footprint)
    if network.crs is None or not len(points):
        return None
    median_point = np.sort(points, axis=0)[len(points) // 2, None]
    longitude, latitude = reproject_points(median_point, network.crs, WGS84)[0].tolist()
    if not np.isfinite(longitude):
        raise InputError(f"the roads lie outside the domain of {network.crs.name}; correct the file's CRS")
    return create_stereographic_crs(longitude, latitude)
