"""The road network's data and geometric operations. The format writers depend on this module, not on `network`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS, Geod
lazy from geopandas import GeoDataFrame

from roadseg.errors import InputError
from roadseg.geo.crs import WGS84, get_metres_per_unit
from roadseg.geo.reprojection import MAX_SEGMENT_LENGTH_M, densify_polygon, reproject_points, unwrap_longitudes
from roadseg.graph.attributes import (
    DERIVED_COLUMNS,
    MEASUREMENT_DECIMALS,
    Attributes,
    get_value_type,
    normalize_column,
    rename_conflicting_columns,
)
from roadseg.graph.osm_data import OsmWays

_NULLABLE_DTYPES: dict[type, str] = {str: "str", int: "Int64", bool: "boolean"}
_MAX_FOOTPRINT_SEGMENT_M = 4 * MAX_SEGMENT_LENGTH_M


@dataclass(frozen=True, eq=False, repr=False)
class BaseNetwork:
    """Edges between junctions and dead ends, stored as arrays. Edges that meet share the exact coordinate.

    Edge `i` runs from node `u[i]` to node `v[i]` through `coordinates[offsets[i] : offsets[i + 1]]`.
    """

    coordinates: ndarray  # (points, 2) float64, x and y in `crs`
    offsets: ndarray  # (edges + 1,) int64
    u: ndarray  # (edges,) int64 node ids, numbered consecutively from 0
    v: ndarray
    crs: CRS | None  # None for local metres
    attributes: Attributes = field(default_factory=dict)  # (edges,) each: measurements such as width_m, or any column
    footprint: shapely.Geometry | None = None  # the valid area of the source raster, in `crs`
    osm: OsmWays | None = None  # the OSM reference that the edges belong or connect to, for OSM output

    def __len__(self) -> int:
        """Return the number of edges."""
        return len(self.u)

    def __repr__(self) -> str:
        crs_name = self.crs.name if self.crs else "local metres"
        return f"<{type(self).__name__} of {len(self)} edges, {self.lengths_m.sum() / 1000:.2f} km, in {crs_name}>"

    def lines(self) -> ndarray:
        """Return a shapely LineString for each edge."""
        if not len(self):
            return np.empty(0, object)
        return shapely.linestrings(self.coordinates, indices=self.get_point_edge_indices())

    def nodes(self) -> tuple[ndarray, ndarray]:
        """Return the nodes' coordinates, (nodes, 2), and degrees, (nodes,)."""
        degrees = np.bincount(np.concatenate([self.u, self.v]).astype(np.int64))
        coordinates = np.empty((len(degrees), 2))
        coordinates[self.u] = self.coordinates[self.offsets[:-1]]
        coordinates[self.v] = self.coordinates[self.offsets[1:] - 1]
        return coordinates, degrees

    @cached_property
    def segment_lengths_m(self) -> ndarray:
        """(points,) the geodesic distance from each point to the next point of its edge; 0 for an edge's last."""
        lengths_m = np.zeros(len(self.coordinates))
        if self.crs is None:
            lengths_m[:-1] = np.hypot(*np.diff(self.coordinates, axis=0).T)
        elif len(self):
            longitudes, latitudes = _reproject_unwrapped(self.coordinates, self.crs, WGS84).T
            lengths_m[:-1] = Geod(ellps="WGS84").line_lengths(longitudes, latitudes)
        lengths_m[self.offsets[1:] - 1] = 0
        return lengths_m

    @property
    def lengths_m(self) -> ndarray:
        """(edges,) geodesic lengths, independent of the units and distortion of `crs`."""
        return np.bincount(self.get_point_edge_indices(), self.segment_lengths_m, len(self)).astype(np.float64)

    @property
    def area_km2(self) -> float | None:
        """The geodesic area of `footprint`, or None if there is no footprint."""
        return None if self.footprint is None else _compute_area_km2(self.footprint, self.crs)

    @cached_property
    def components(self) -> ndarray:
        """(edges,) the connected component of each edge, numbered from 0 in order of decreasing length."""
        labels = np.unique(_find_component_roots(self.u, self.v), return_inverse=True)[1]
        # Rounding makes the order of components of equal length independent of the CRS.
        order = np.argsort(-np.bincount(labels, self.lengths_m).round(1), kind="stable")
        return np.argsort(order)[labels]

    @property
    def component_count(self) -> int:
        """The number of connected components."""
        return int(self.components.max(initial=-1)) + 1

    def get_point_edge_indices(self) -> ndarray:
        """Return the index of the edge that each point belongs to, (points,)."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def get_point_ids(self) -> ndarray:
        """Return consecutive ids, (points,): the node id for an edge's endpoints, and a unique id for other points."""
        ids = np.full(len(self.coordinates), -1)
        ids[self.offsets[:-1]], ids[self.offsets[1:] - 1] = self.u, self.v
        is_interior = ids < 0
        ids[is_interior] = ids.max(initial=-1) + 1 + np.arange(is_interior.sum())
        return ids

    def get_columns(self) -> Attributes:
        """Return the attribute table that files store, with normalized columns and rounded measurements."""
        columns = {name: normalize_column(values) for name, values in self.attributes.items()}
        columns = {name: values for name, values in columns.items() if name not in DERIVED_COLUMNS}
        columns = {"u": self.u, "v": self.v, "length_m": self.lengths_m, **columns, "component": self.components}
        for name, decimals in MEASUREMENT_DECIMALS.items():
            if name in columns and columns[name].dtype.kind == "f":
                columns[name] = columns[name].round(decimals)
        return columns

    def select_edges(self, edges: ndarray) -> Self:
        """Return a network of `edges`, which is a boolean mask or an array of indices. Nodes are renumbered."""
        point_counts = np.diff(self.offsets)[edges]
        offsets = np.concatenate([[0], np.cumsum(point_counts)])
        point_indices = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1][edges] - offsets[:-1], point_counts)
        u, v = np.unique([self.u[edges], self.v[edges]], return_inverse=True)[1].reshape(2, -1)
        attributes = {name: values[edges] for name, values in self.attributes.items()}
        coordinates = self.coordinates[point_indices]
        return replace(self, coordinates=coordinates, offsets=offsets, u=u, v=v, attributes=attributes)

    def densify_edges(self, max_length_m: float) -> tuple[Self, ndarray]:
        """Subdivide segments longer than `max_length_m`. Return the new network and the original points' indices."""
        part_counts = np.maximum(np.ceil(self.segment_lengths_m / max_length_m), 1).astype(np.int64)
        new_indices = np.concatenate([[0], np.cumsum(part_counts)])
        segments = np.repeat(np.arange(len(part_counts)), part_counts)
        fractions = (np.arange(len(segments)) - new_indices[segments]) / part_counts[segments]
        starts, ends = self.coordinates[segments], np.roll(self.coordinates, -1, axis=0)[segments]
        coordinates = starts + fractions[:, None] * (ends - starts)
        return replace(self, coordinates=coordinates, offsets=new_indices[self.offsets]), new_indices[:-1]

    def build_from_parts(
        self, coordinates: ndarray, offsets: ndarray, u: ndarray, v: ndarray, parent_edges: ndarray
    ) -> Self:
        """Return a network of parts of these edges. Part `i` inherits the attributes of edge `parent_edges[i]`."""
        parts = replace(self, coordinates=coordinates, offsets=offsets, u=u, v=v, attributes={})
        attributes = {name: values[parent_edges] for name, values in self.attributes.items()}
        if "bridged_m" in attributes and attributes["bridged_m"].dtype != object:
            # The position of a closed gap along its edge is not stored, so it is apportioned by length.
            fractions = parts.lengths_m / np.maximum(self.lengths_m[parent_edges], 1e-9)
            attributes["bridged_m"] = attributes["bridged_m"] * fractions
        return replace(parts, attributes=attributes)

    def to_crs(self, crs: Any) -> Self:
        """Reproject the network to `crs`, which is anything that `pyproj.CRS.from_user_input` accepts."""
        source_crs, target_crs = self.crs, CRS.from_user_input(crs)
        if source_crs is None:
            raise InputError("cannot reproject roads in local metres; georeference the input, or omit --crs")
        if source_crs == target_crs:
            return self
        dense, _ = self.densify_edges(MAX_SEGMENT_LENGTH_M)
        footprint = None if self.footprint is None else _densify_footprint(self.footprint, source_crs)
        # One call unwraps the footprint and the roads to the same side of the antimeridian.
        boundary = shapely.get_coordinates(footprint)
        points = _reproject_unwrapped(np.vstack([boundary, dense.coordinates]), source_crs, target_crs)
        boundary, coordinates = np.split(points, [len(boundary)])
        footprint = shapely.transform(footprint, lambda _: boundary)
        return replace(dense, coordinates=coordinates, crs=target_crs, footprint=footprint)

    def to_geodataframe(self) -> GeoDataFrame:
        """Return a table with one row per edge, in the network's CRS."""
        columns = rename_conflicting_columns(self.get_columns(), ["geometry"])
        dtypes = {
            name: _NULLABLE_DTYPES[get_value_type(values)] for name, values in columns.items() if values.dtype == object
        }
        return GeoDataFrame(columns, geometry=self.lines(), crs=self.crs).astype(dtypes)

    def nodes_to_geodataframe(self) -> GeoDataFrame:
        """Return a table with one row per node, in the network's CRS: its id (`node`), `degree` and point."""
        coordinates, degrees = self.nodes()
        columns = {"node": np.arange(len(degrees)), "degree": degrees}
        return GeoDataFrame(columns, geometry=shapely.points(coordinates), crs=self.crs)


def _find_component_roots(u: ndarray, v: ndarray) -> ndarray:
    """Return the lowest node id in the component of each edge.

    This is a vectorized union-find. SciPy's takes longer to import than a small network takes to extract and write.
    """
    roots = np.arange(max(u.max(initial=-1), v.max(initial=-1)) + 1)
    while ((first_roots := roots[u]) != (second_roots := roots[v])).any():
        np.minimum.at(roots, np.maximum(first_roots, second_roots), np.minimum(first_roots, second_roots))
        while ((compressed := roots[roots]) != roots).any():
            roots = compressed
    return first_roots


def _reproject_unwrapped(points: ndarray, source_crs: CRS, target_crs: CRS) -> ndarray:
    """Reproject `points`. Longitudes may exceed 180 degrees, so that shapes across the antimeridian stay continuous."""
    reprojected = reproject_points(points, source_crs, target_crs)
    if not np.isfinite(reprojected).all():
        raise InputError(f"the roads lie outside the domain of {target_crs.name}; check the input's CRS and --crs")
    return unwrap_longitudes(reprojected) if target_crs.is_geographic else reprojected


def _densify_footprint(footprint: shapely.Geometry, crs: CRS) -> shapely.Geometry:
    return densify_polygon(footprint, get_metres_per_unit(crs), _MAX_FOOTPRINT_SEGMENT_M)


def _compute_area_km2(footprint: shapely.Geometry, crs: CRS | None) -> float:
    if crs is None or footprint.is_empty:
        return footprint.area / 1e6
    footprint = shapely.transform(
        _densify_footprint(footprint, crs), lambda points: _reproject_unwrapped(points, crs, WGS84)
    )
    return Geod(ellps="WGS84").geometry_area_perimeter(shapely.orient_polygons(footprint))[0] / 1e6
