"""Write OSM XML, for review in an editor such as JOSM, and OSM PBF, for routers."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any
lazy import ctypes

lazy import osmium

from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.osm_ways import build_osm_ways
from roadseg.graph.formats.xml_text import XML_DECLARATION, escape_xml
from roadseg.graph.osm_data import OsmNode, OsmWay


def write_xml(network: BaseNetwork, path: Path) -> None:
    """Write OSM XML with `upload="never"`, which prevents an unreviewed upload. osmium cannot write `action`."""
    data = build_osm_ways(network)
    with path.open("w", encoding="utf-8") as stream:
        stream.write(f'{XML_DECLARATION}<osm version="0.6" generator="roadseg" upload="never">\n')
        for node_id, node in _sort_by_id(data.nodes):
            position = f'lat="{node.latitude:.7f}" lon="{node.longitude:.7f}"'
            content = f">{_format_tags(node.tags)}</node>" if node.tags else "/>"
            stream.write(f"<node {_format_metadata(node_id, node)} {position}{content}\n")
        for way_id, way in _sort_by_id(data.ways):
            content = "".join([f'<nd ref="{node_id}"/>' for node_id in way.node_ids]) + _format_tags(way.tags)
            stream.write(f"<way {_format_metadata(way_id, way)}>{content}</way>\n")
        stream.write("</osm>\n")


def write_pbf(network: BaseNetwork, path: Path) -> None:
    """Write OSM PBF with positive, ascending ids, as routers require. New objects follow the highest existing id."""
    data = build_osm_ways(network)
    node_ids = _assign_positive_ids({node_id for way in data.ways.values() for node_id in way.node_ids})
    way_ids = _assign_positive_ids(data.ways)
    header = osmium.io.Header()
    header.set("generator", "roadseg")
    header.set("sorting", "Type_then_ID")
    writer = None
    try:
        with osmium.SimpleWriter(osmium.io.File(str(path.absolute()), "pbf"), header=header, overwrite=True) as writer:
            for old_id, new_id in node_ids.items():
                if node := data.nodes.get(old_id):
                    fields: dict[str, Any] = {"id": new_id, "version": max(node.version, 1), "tags": node.tags}
                    writer.add_node(osmium.osm.mutable.Node(location=node[:2], **fields))
            for old_id, new_id in way_ids.items():
                way = data.ways[old_id]
                fields = {"id": new_id, "version": max(way.version, 1), "tags": _remove_null_characters(way.tags)}
                writer.add_way(osmium.osm.mutable.Way(nodes=[node_ids[node_id] for node_id in way.node_ids], **fields))
    except RuntimeError as error:
        # The destructor of a failed writer aborts the process (pyosmium 4.4), so the object is leaked.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(writer))
        raise OSError(str(error)) from error


def _sort_by_id[Item](items: dict[int, Item]) -> list[tuple[int, Item]]:
    """Sort as osmium does: negative ids by absolute value, then positive ids."""
    return sorted(items.items(), key=lambda item: (item[0] > 0, abs(item[0])))


def _assign_positive_ids(ids: Iterable[int]) -> dict[int, int]:
    """Map each of `ids` to itself if it is positive, and otherwise to an unused id. The values ascend."""
    sorted_ids = sorted(ids)
    id_map = {old_id: old_id for old_id in sorted_ids if old_id > 0}
    new_ids = count(max(id_map, default=0) + 1)
    return id_map | {old_id: next(new_ids) for old_id in reversed(sorted_ids) if old_id <= 0}


def _remove_null_characters(tags: dict[str, str]) -> dict[str, str]:
    """osmium stores tags as null-terminated strings."""
    return {key.replace("\0", ""): value.replace("\0", "") for key, value in tags.items()}


def _format_metadata(object_id: int, item: OsmNode | OsmWay) -> str:
    # JOSM rejects an existing object without a version. If 1 is outdated, the server reports a conflict.
    version = f' version="{max(item.version, 1)}"' if object_id > 0 else ""
    return f'id="{object_id}"{version}' + ' action="modify"' * item.is_modified


def _format_tags(tags: dict[str, str]) -> str:
    return "".join([f'<tag k="{escape_xml(key)}" v="{escape_xml(value)}"/>' for key, value in tags.items()])
