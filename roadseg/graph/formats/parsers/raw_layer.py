"""The request that every parser receives, and the result that it returns."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

import shapely
from numpy import ndarray
from pyproj import CRS

from roadseg.errors import InputError
from roadseg.geo.grid import Grid
from roadseg.graph.attributes import Attributes, normalize_column
from roadseg.graph.osm_data import OsmWays
from roadseg.graph.road_classes import OTHER_TAGS_COLUMN, format_other_tags, select_classification_columns

# A table with a column for every OSM tag would be almost empty, and its size quadratic in that of the file.
_MAX_SPARSE_COLUMN_COUNT = 100
_MIN_DENSE_COLUMN_FRACTION = 0.1
_MAX_ROW_ATTRIBUTE_COUNT = 1000


@dataclass(frozen=True)
class ReadRequest:
    """What to read from a source."""

    name: str  # of the source, for messages
    type_name: Literal["Line", "Polygon"]  # a substring of GDAL's names for the geometry type
    layer: str | None = None
    with_attributes: bool = False
    pixel_grid: Grid | None = None  # the grid of lines that are in pixel coordinates

    def select_columns(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that must be read: all of them, or only those that classify lines."""
        return list(names) if self.with_attributes else select_classification_columns(names)


@dataclass(frozen=True)
class RawLayer:
    """A source's contents before filtering and validation."""

    geometries: ndarray  # of any type, or None
    crs: CRS | str | None
    attributes: Attributes = field(default_factory=dict)  # one row per geometry
    metadata: Any = None  # the parsed value of METADATA_KEY
    defaults_to_wgs84: bool = False
    osm: OsmWays | None = None
    extract_bounds: shapely.Geometry | None = None  # the area in which an OSM extract is complete


def build_attributes(records: Sequence[Mapping[str, Any]], request: ReadRequest) -> Attributes:
    """Convert one mapping per row to columns. The rarest keys of a wide, sparse table go to OTHER_TAGS_COLUMN."""
    if max(map(len, records), default=0) > _MAX_ROW_ATTRIBUTE_COUNT:
        raise InputError(
            f"{request.name}: has a feature with more than {_MAX_ROW_ATTRIBUTE_COUNT:,} attributes, which is the "
            "limit; delete the unused ones"
        )
    key_counts = Counter(chain.from_iterable(records))
    rare_keys = {
        key
        for key, count in key_counts.most_common()[_MAX_SPARSE_COLUMN_COUNT:]
        if count < _MIN_DENSE_COLUMN_FRACTION * len(records) and not select_classification_columns([key])
    }
    columns = {key: [record.get(key) for record in records] for key in key_counts if key not in rare_keys}
    if rare_keys:
        other_tags = (format_other_tags({k: v for k, v in record.items() if k in rare_keys}) for record in records)
        pairs = zip(columns.get(OTHER_TAGS_COLUMN, [None] * len(records)), other_tags, strict=True)
        columns[OTHER_TAGS_COLUMN] = [",".join(str(text) for text in pair if text) or None for pair in pairs]
    return {key: normalize_column(values) for key, values in columns.items()}
