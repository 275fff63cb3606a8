"""OpenStreetMap (OSM) objects with their ids, so that output can refer to the objects of an OSM input."""

from dataclasses import dataclass
from typing import NamedTuple

WAY_ID_COLUMN = "osm_way_id"  # the attribute that links a line or an edge to its `OsmWay`


class OsmNode(NamedTuple):
    longitude: float
    latitude: float
    version: int  # 0 if unknown
    tags: dict[str, str]
    is_modified: bool = False


class OsmWay(NamedTuple):
    node_ids: list[int]  # includes the nodes that a clipped extract lacks
    version: int  # 0 if unknown
    tags: dict[str, str]
    is_modified: bool = False


@dataclass(frozen=True, repr=False)
class OsmWays:
    """Ways and their nodes, by id. Objects that have not been uploaded have negative ids."""

    ways: dict[int, OsmWay]
    nodes: dict[int, OsmNode]
