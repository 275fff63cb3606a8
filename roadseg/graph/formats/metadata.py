"""The metadata that a roads file stores under the key `roadseg`, and the precision of its coordinates."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping, shape

from roadseg.graph.base_network import BaseNetwork

METADATA_KEY = "roadseg"


def get_coordinate_decimals(network: BaseNetwork) -> int:
    """Return the number of decimals that text formats store: 7 for degrees (about 1 cm), otherwise 3 (1 mm)."""
    return 7 if network.crs is not None and network.crs.is_geographic else 3


def round_coordinates(network: BaseNetwork) -> BaseNetwork:
    """Round the edges' coordinates to `get_coordinate_decimals(network)`."""
    return replace(network, coordinates=network.coordinates.round(get_coordinate_decimals(network)))


def build_metadata(network: BaseNetwork) -> dict[str, Any]:
    """Return `local`, which is true for local metres, and `footprint`, a GeoJSON geometry in the network's CRS."""
    footprint = None
    if network.footprint is not None:
        rounded = shapely.transform(network.footprint, lambda points: points.round(get_coordinate_decimals(network)))
        footprint = mapping(shapely.orient_polygons(rounded))
    return {"local": network.crs is None, "footprint": footprint}


def serialize_metadata(network: BaseNetwork) -> str:
    """Return `build_metadata(network)` as compact JSON."""
    return json.dumps(build_metadata(network), separators=(",", ":"))


def parse_footprint(metadata: Any) -> shapely.Geometry | None:
    """Return the footprint in the parsed value of METADATA_KEY. Raise ValueError if it is not a finite area."""
    footprint = (metadata or {}).get("footprint")
    if footprint is None:
        return None
    with np.errstate(invalid="ignore"):
        footprint = footprint if isinstance(footprint, shapely.Geometry) else shape(footprint)
    is_area = footprint.is_empty or shapely.get_dimensions(footprint) == 2
    if not is_area or not np.isfinite(shapely.get_coordinates(footprint)).all():
        raise ValueError("the stored footprint is not a polygon with finite coordinates")
    return footprint
