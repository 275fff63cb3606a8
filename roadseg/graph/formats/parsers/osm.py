"""Read the highways of OSM XML and PBF files with pyosmium."""

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
import osmium
import shapely

from roadseg.errors import InputError
from roadseg.geo.crs import WGS84
from roadseg.graph.formats.osm_ways import TAG_PREFIX
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest, build_attributes
from roadseg.graph.osm_data import WAY_ID_COLUMN, OsmNode, OsmWay, OsmWays

# libosmium ignores JOSM's `action` attribute, and every <bounds> element but the first.
_ACTION_PATTERN = re.compile(rb"""action=["'](delete|modify)["']""")
_ID_PATTERN = re.compile(rb"""<(node|way)\s(?:[^<>]*?\s)?id=["'](-?\d+)""")
_BOUNDS_PATTERN = re.compile(rb"<bounds\s([^<>]*)>")
_ATTRIBUTE_PATTERN = re.compile(rb"""(\w+)=["']([^"']*)""")
_MAX_START_TAG_BYTES = 4096
_UNKNOWN_VERSION = 0

type _Actions = dict[tuple[bytes, int], bytes]  # by the type and id of the object


def read_osm(path: Path, osmium_format: str, request: ReadRequest) -> RawLayer:
    """Return a line for each run of consecutive nodes that the file contains of each highway."""
    file = osmium.io.File(str(path), osmium_format)
    try:
        actions, boxes = _scan_xml(path) if osmium_format == "osm" else ({}, _read_header_boxes(file))
        data = _read_highways(file, actions, request)
    except (RuntimeError, osmium.InvalidLocationError) as error:
        raise ValueError(str(error)) from error
    runs = [(way_id, run) for way_id, way in data.ways.items() for run in _generate_runs(way, data.nodes)]
    if data.ways and not runs:
        raise InputError(
            f"{request.name}: contains no highway with its nodes; export both ways and nodes "
            "(in Overpass, use `(._;>;); out meta;`)"
        )
    points = np.array([data.nodes[node_id][:2] for _, run in runs for node_id in run]).reshape(-1, 2)
    line_indices = np.repeat(np.arange(len(runs)), [len(run) for _, run in runs])
    records = [
        {key.removeprefix(TAG_PREFIX): text for key, text in data.ways[way_id].tags.items()} | {WAY_ID_COLUMN: way_id}
        for way_id, _ in runs
    ]
    return RawLayer(
        shapely.linestrings(points, indices=line_indices) if runs else np.empty(0, object),
        WGS84,
        build_attributes(records, request),
        osm=data if request.with_attributes else None,
        extract_bounds=shapely.union_all(boxes) if boxes else None,
    )


def _read_highways(file: osmium.io.File, actions: _Actions, request: ReadRequest) -> OsmWays:
    """Read the ways, then their nodes in another pass, because Overpass can put the ways first."""
    ways: dict[int, OsmWay] = {}
    nodes: dict[int, OsmNode] = {}
    highways = osmium.FileProcessor(file, osmium.osm.WAY).with_filter(osmium.filter.KeyFilter("highway"))
    for way in cast(Iterable[osmium.osm.Way], highways):
        action = actions.get((b"way", way.id))
        if not way.visible or action == b"delete":
            continue
        references = list(way.nodes)
        tags = dict(way.tags)
        ways[way.id] = OsmWay(
            [reference.ref for reference in references],
            way.version,
            {key: tags[key] for key in request.select_columns(tags)},
            is_modified=action == b"modify",
        )
        if references and references[0].location.valid():  # Overpass's `out geom` stores the locations in the way
            nodes |= {node.ref: _create_node(node.location) for node in references if node.location.valid()}

    node_ids = {node_id for way in ways.values() for node_id in way.node_ids}
    if request.with_attributes or min(node_ids, default=0) < 0:
        nodes |= {
            node.id: OsmNode(node.lon, node.lat, node.version, dict(node.tags), (b"node", node.id) in actions)
            for node in cast(Iterable[osmium.osm.Node], osmium.FileProcessor(file, osmium.osm.NODE))
            if node.id in node_ids and node.location.valid()
        }
    else:
        nodes |= _read_node_locations(file, node_ids)
    nodes = {node_id: node for node_id, node in nodes.items() if actions.get((b"node", node_id)) != b"delete"}
    return OsmWays(ways, nodes)


def _read_node_locations(file: osmium.io.File, node_ids: set[int]) -> Iterator[tuple[int, OsmNode]]:
    """Look up nodes with positive ids in osmium's index, which avoids a Python object for every node of the file."""
    index = osmium.index.create_map("flex_mem")
    handler = osmium.NodeLocationsForWays(index)
    handler.ignore_errors()
    for entities in (osmium.osm.NODE, osmium.osm.WAY):  # the handler sorts the index when it receives a way
        with osmium.io.Reader(file, entities) as reader:
            osmium.apply(reader, handler)
    for node_id in node_ids:
        with suppress(KeyError):
            if (location := index.get(node_id)).valid():
                yield node_id, _create_node(location)


def _create_node(location: osmium.osm.Location) -> OsmNode:
    return OsmNode(location.lon, location.lat, _UNKNOWN_VERSION, {})


def _generate_runs(way: OsmWay, nodes: dict[int, OsmNode]) -> Iterator[list[int]]:
    """Yield the node ids of each part of `way` that is not interrupted by a missing node."""
    for is_present, node_ids in groupby(way.node_ids, nodes.__contains__):
        if is_present and len(run := list(node_ids)) > 1:
            yield run


def _read_header_boxes(file: osmium.io.File) -> list[shapely.Polygon]:
    box = osmium.FileProcessor(file).header.box()
    if not box.valid():
        return []
    return [shapely.box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)]


def _scan_xml(path: Path) -> tuple[_Actions, list[shapely.Polygon]]:
    """Return the `action` of each object that has one, and the box of each <bounds> element."""
    actions, boxes = {}, []
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for end, action in [(match.start(), match[1]) for match in _ACTION_PATTERN.finditer(data)]:
            start = max(data.rfind(b"<", max(end - _MAX_START_TAG_BYTES, 0), end), 0)
            if match := _ID_PATTERN.match(data[start : start + _MAX_START_TAG_BYTES]):
                actions[match[1], int(match[2])] = action
        for text in _BOUNDS_PATTERN.findall(data):
            values = dict(_ATTRIBUTE_PATTERN.findall(text))
            boxes.append(shapely.box(*(float(values[key]) for key in (b"minlon", b"minlat", b"maxlon", b"maxlat"))))
    return actions, boxes
