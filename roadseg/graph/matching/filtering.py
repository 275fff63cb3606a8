"""Remove low-confidence edges and small components from a noded network."""

import numpy as np
from numpy import ndarray

from roadseg.graph.matching.editing import merge_edges
from roadseg.graph.network import RoadNetwork


def get_confidences(network: RoadNetwork) -> ndarray:
    """Return each edge's confidence, or NaN if it has no numeric one."""
    values = network.attributes.get("confidence")
    return values if values is not None and values.dtype.kind == "f" else np.full(len(network), np.nan)


def filter_network(network: RoadNetwork, *, min_confidence: float, min_component_length_m: float) -> RoadNetwork:
    """Drop the edges below `min_confidence`, then the components that are too short, and merge the remaining edges.

    Edges without a confidence, such as those drawn by hand, pass the first filter.
    """
    network = network.select_edges(~(get_confidences(network) < min_confidence))
    component_lengths_m = np.bincount(network.components, network.lengths_m)
    return merge_edges(network.select_edges(component_lengths_m[network.components] >= min_component_length_m))
