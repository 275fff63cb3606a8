"""Read the edges of a GraphML file from roadseg or OSMnx."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import numpy as np
import shapely
from numpy import ndarray

from roadseg.errors import InputError
from roadseg.graph.formats.metadata import METADATA_KEY
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest, build_attributes
from roadseg.graph.osmnx_graph import ASSUMED_SPEED_TAGS

_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("double", "float"), float),
    **dict.fromkeys(("long", "int"), int),
    "boolean": lambda text: text.lower() in ("true", "1"),
}
_GRAPH_MODEL_ATTRIBUTES = ("geometry", "reversed", "length")


def read_graphml(path: Path, request: ReadRequest) -> RawLayer:
    """Return one line for each road: of two opposite edges with the same geometry, the first."""
    graph: dict[str, Any] = {}
    positions, edges = {}, []
    for tag, element_attributes, data in _generate_elements(path):
        if tag == "graph":
            graph = data
        elif tag == "edge":
            edges.append((element_attributes["source"], element_attributes["target"], data))
        elif "x" in data and "y" in data:
            positions[element_attributes["id"]] = float(data["x"]), float(data["y"])
    if any(u not in positions or v not in positions for u, v, _ in edges):
        raise InputError(f"{request.name}: has nodes without `x` and `y`; save the graph with osmnx.save_graphml")

    lines = np.array([_parse_line(data.get("geometry"), positions[u], positions[v]) for u, v, data in edges], object)
    indices = _find_distinct_roads(lines)
    is_from_roadseg = METADATA_KEY in graph
    records = []
    for u, v, data in (edges[index] for index in indices):
        record = {name: value for name, value in data.items() if name not in _GRAPH_MODEL_ATTRIBUTES}
        if is_from_roadseg:
            record = {"u": int(u), "v": int(v), **record}
            record.pop("osmid", None)
            if ASSUMED_SPEED_TAGS.items() <= record.items():
                record = {name: value for name, value in record.items() if name not in ASSUMED_SPEED_TAGS}
        records.append(record)
    attributes = build_attributes(records, request)
    if is_from_roadseg and not attributes.get("oneway", np.ones(1)).any():
        del attributes["oneway"]
    return RawLayer(lines[indices], graph.get("crs"), attributes, json.loads(graph.get(METADATA_KEY, "{}")))


def _generate_elements(path: Path) -> Iterator[tuple[str, dict[str, str], dict[str, Any]]]:
    """Yield the tag, XML attributes and data of each node, edge and graph."""
    keys = {}
    for _, element in iterparse(path):
        tag = element.tag.rpartition("}")[2]
        if tag == "key":
            # roadseg declares every key as a string, for OSMnx, and stores the real type in the description.
            parser = _PARSERS.get(element.findtext("{*}desc", "")) or _PARSERS.get(element.get("attr.type", ""), str)
            keys[element.get("id")] = element.get("attr.name", ""), parser
        elif tag in ("node", "edge", "graph"):
            items = [(*keys[child.get("key")], child.text or "") for child in element if child.tag.endswith("data")]
            yield tag, dict(element.attrib), {name: parse(text) for name, parse, text in items}
            element.clear()


def _parse_line(wkt: str | None, start: tuple[float, float], end: tuple[float, float]) -> shapely.Geometry:
    """Return an edge's geometry. OSMnx omits that of a straight edge."""
    if wkt is None:
        return shapely.LineString([start, end])
    if not wkt.lstrip().upper().startswith("LINESTRING"):
        raise ValueError("an edge's geometry is not a WKT LineString")
    return shapely.from_wkt(wkt)


def _find_distinct_roads(lines: ndarray) -> list[int]:
    """Return the indices of the `lines` that are not the reverse of an earlier line."""
    unpaired_counts: Counter[bytes] = Counter()
    indices = []
    for index, (key, reverse_key) in enumerate(zip(*shapely.to_wkb([lines, shapely.reverse(lines)]), strict=True)):
        if unpaired_counts[reverse_key]:
            unpaired_counts[reverse_key] -= 1
        else:
            unpaired_counts[key] += 1
            indices.append(index)
    return indices
