"""Open a roads file, or any other source of lines, as a network."""

import numpy as np
import shapely

from roadseg.geo.reprojection import unwrap_longitudes
from roadseg.graph.attributes import DERIVED_COLUMNS
from roadseg.graph.formats.reader import VectorLayer, VectorSource, read_lines
from roadseg.graph.network import RoadNetwork
lazy from roadseg.graph.matching.noding import node_layer


def read_network(source: VectorSource, *, layer: str | None = None) -> RoadNetwork:
    """Read a road network with its attributes and footprint.

    A roads file keeps its edges and node ids. Other lines, and a roads file whose `u` and `v` no longer match its
    geometry, are noded as `convert` does. Lines that are not highways, such as railways and rivers, are excluded.

    Args:
        source: A path or URL of a vector file, a GeoDataFrame, a GeoSeries, a shapely geometry or a RoadNetwork.
        layer: The layer to read if there are several.

    Raises:
        InputError: The source is missing, corrupt or in an unsupported format.
        UsageError: The type of `source` is not supported.
    """
    vector_layer = read_lines(source, layer=layer, selection="reference", with_attributes=True)
    network = _restore_network(vector_layer)
    return node_layer(vector_layer) if network is None else network


def _restore_network(layer: VectorLayer) -> RoadNetwork | None:
    """Return the network that the `u` and `v` columns define, or None unless ids and endpoints correspond 1:1."""
    columns = layer.attributes
    if "length_m" not in columns or any(name not in columns or columns[name].dtype.kind != "i" for name in "uv"):
        return None
    coordinates = shapely.get_coordinates(layer.geometries)
    if layer.crs is not None and layer.crs.is_geographic:
        coordinates = unwrap_longitudes(coordinates)  # rejoins the two sides of a node on the antimeridian
    offsets = np.concatenate([[0], np.cumsum(shapely.get_num_points(layer.geometries))])
    u, v = np.unique([columns["u"], columns["v"]], return_inverse=True)[1].reshape(2, -1)
    attributes = {name: values for name, values in columns.items() if name not in DERIVED_COLUMNS}
    network = RoadNetwork(coordinates, offsets, u, v, layer.crs, attributes, layer.footprint, layer.osm)

    points, _ = network.nodes()
    matches_endpoints = (points[u] == coordinates[offsets[:-1]]).all() and (
        points[v] == coordinates[offsets[1:] - 1]
    ).all()
    return network if matches_endpoints and len(np.unique(points, axis=0)) == len(points) else None
