"""Write RFC 7946 GeoJSON, as a FeatureCollection or as a sequence with one feature per line.

GDAL's writer is not used, because pyogrio imports pandas, which takes longer than vectorizing a small mask.
Features are formatted from whole columns, which is about 3 times faster than `json.dumps` of each feature's `mapping`.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import shapely
from numpy import ndarray

from roadseg.graph.attributes import list_values
from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.antimeridian import split_at_antimeridian
from roadseg.graph.formats.metadata import METADATA_KEY, get_coordinate_decimals, serialize_metadata

_BATCH_SIZE = 10_000  # the number of features whose text is in memory at one time
_RECORD_SEPARATOR = "\x1e"


def dump_collection(network: BaseNetwork, stream: TextIO) -> None:
    """Write a FeatureCollection to `stream`."""
    network = split_at_antimeridian(network)
    stream.write(f'{{"type":"FeatureCollection",\n"{METADATA_KEY}":{serialize_metadata(network)},\n"features":[')
    for index, features in enumerate(_generate_feature_batches(network)):
        stream.write((",\n" if index else "\n") + ",\n".join(features))
    stream.write("\n]}\n")


def dump_sequence(network: BaseNetwork, stream: TextIO, prefix: str = "") -> None:
    """Write `prefix` and a feature on each line. The format has no header, so the first feature has the metadata."""
    network = split_at_antimeridian(network)
    for index, features in enumerate(_generate_feature_batches(network)):
        if index == 0:
            features[0] = f'{features[0].removesuffix("}")},"{METADATA_KEY}":{serialize_metadata(network)}}}'
        stream.write(prefix + f"\n{prefix}".join(features) + "\n")


def write_collection(network: BaseNetwork, path: Path) -> None:
    with path.open("w", encoding="utf-8") as stream:
        dump_collection(network, stream)


def write_sequence(network: BaseNetwork, path: Path) -> None:
    """Write an RFC 8142 sequence if the extension is `.geojsons`, and otherwise newline-delimited GeoJSON."""
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        dump_sequence(network, stream, _RECORD_SEPARATOR if path.suffix.lower() == ".geojsons" else "")


def _generate_feature_batches(network: BaseNetwork) -> Iterator[list[str]]:
    columns, lines = network.get_columns(), network.lines()
    properties = ",".join(f"{json.dumps(name).replace('%', '%%')}:%s" for name in columns)
    template = f'{{"type":"Feature","properties":{{{properties}}},"geometry":{{"type":"LineString","coordinates":%s}}}}'
    for start in range(0, len(network), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        values = [_encode_values(column[batch]) for column in columns.values()]
        positions = _encode_positions(lines[batch], get_coordinate_decimals(network))
        yield [template % row for row in zip(*values, positions, strict=True)]


def _encode_values(column: ndarray) -> list[str]:
    """Return the JSON text of each value. A newline can separate them, because JSON escapes those inside strings."""
    return json.dumps(list_values(column), separators=("\n", ":"))[1:-1].split("\n")


def _encode_positions(lines: ndarray, decimals: int) -> list[str]:
    """Return the `coordinates` array of each line, converted from WKT.

    `shapely.to_geojson` has no precision parameter, and prints some rounded values with 17 digits.
    """
    text = "\n".join(shapely.to_wkt(lines, decimals).tolist())
    return text.replace("LINESTRING (", "[[").replace(", ", "],[").replace(" ", ",").replace(")", "]]").split("\n")
