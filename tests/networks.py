"""Build small road networks from coordinate lists."""

import numpy as np
import shapely
from pyproj import CRS

from roadseg.graph.network import RoadNetwork


def build_network(lines, crs=None, origin=(0, 0)):
    """Return a network of `lines` offset by `origin`. Its footprint is their bounding box plus a margin."""
    lines = [np.array(line, float) + origin for line in lines]
    node_ids = {}
    node_pairs = [[node_ids.setdefault(tuple(line[index]), len(node_ids)) for index in (0, -1)] for line in lines]
    u, v = np.array(node_pairs, np.int64).reshape(-1, 2).T
    points = np.concatenate([np.empty((0, 2)), *lines])
    bounded_points = np.concatenate([points, [origin]])
    margin = 1e-4 if crs and CRS(crs).is_geographic else 10
    return RoadNetwork(
        points,
        np.cumsum([0, *map(len, lines)]),
        u,
        v,
        CRS(crs) if crs else None,
        {"width_m": np.arange(len(lines), dtype=np.float32) + 4.1, "bridged_m": np.full(len(lines), 2.0)},
        shapely.box(*(bounded_points.min(0) - margin), *(bounded_points.max(0) + margin)),
    )
