"""Classify lines by the attributes of OpenStreetMap (OSM) and of the data sets that are derived from it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy import ndarray

from roadseg.graph.attributes import Attributes

type Selection = Literal["roads", "reference", "all"]

OTHER_TAGS_COLUMN = "other_tags"  # GDAL's name for the tags that have no column, in PostgreSQL's hstore syntax
UNKNOWN_ROAD_CLASS = "road"  # OSM's `highway` value for a road of unknown classification

_MAJOR_CLASSES = ("motorway", "trunk", "primary", "secondary", "tertiary")
_ROAD_CLASSES = frozenset(
    {
        *_MAJOR_CLASSES,
        *(f"{name}_link" for name in _MAJOR_CLASSES),
        *("unclassified", "residential", "living_street", "service", "track", "road", "busway", "raceway"),
    }
)
_OTHER_HIGHWAY_CLASSES = frozenset(
    {
        *("footway", "path", "steps", "cycleway", "bridleway", "pedestrian", "corridor", "platform", "elevator"),
        *("proposed", "planned", "construction", "abandoned", "disused", "razed", "bus_guideway", "escape"),
        *("rest_area", "services", "via_ferrata", "sidewalk", "crosswalk"),
    }
)
_HIGHWAY_CLASSES = _ROAD_CLASSES | _OTHER_HIGHWAY_CLASSES
# Overture's and Geofabrik's classes that OSM spells differently.
_CLASS_ALIASES = {"unknown": "road", "driveway": "service", "parking_aisle": "service", "alley": "service"} | {
    f"track_grade{grade}": "track" for grade in range(1, 6)
}
# The OSM tags that identify a line as something else, in a table that has no highways.
_NON_HIGHWAY_TAGS = {
    "railway": {"rail", "light_rail", "subway", "tram", "narrow_gauge", "monorail", "abandoned", "disused"},
    "waterway": {"river", "stream", "canal", "drain", "ditch"},
    "power": {"line", "minor_line", "cable"},
    "barrier": {"fence", "wall", "hedge", "retaining_wall", "kerb"},
    "natural": {"coastline", "tree_row", "cliff"},
    "boundary": {"administrative"},
    "man_made": {"pipeline"},
}
_OVERTURE_SUBTYPES = frozenset({"road", "rail", "water"})
_ROADSEG_COLUMNS = ("u", "v", "length_m")
_FALSE_VALUES = frozenset({"", "no", "n", "f", "false", "0", "0.0", "none", "nan"})
_HSTORE_PATTERN = re.compile(r'(?:^|,)\s*"((?:[^"\\]|\\.)*+)"=>"((?:[^"\\]|\\.)*+)"', re.DOTALL)
_CLASSIFYING_COLUMNS = frozenset({"highway", "fclass", "subtype", "class", OTHER_TAGS_COLUMN, *_NON_HIGHWAY_TAGS})
_QUALIFYING_COLUMNS = frozenset({"area", *_ROADSEG_COLUMNS})  # these matter only beside a classifying column


def select_classification_columns(names: Iterable[str]) -> list[str]:
    """Return those of the column `names` that determine the result of `select_lines`."""
    names = [name for name in names if name.lower() in _CLASSIFYING_COLUMNS or name.lower() in _QUALIFYING_COLUMNS]
    return names if any(name.lower() in _CLASSIFYING_COLUMNS for name in names) else []


def select_lines(attributes: Attributes, row_count: int, selection: Selection) -> ndarray:
    """Return a boolean mask of the rows that `selection` keeps.

    "roads" keeps the classes that motor vehicles use, and "reference" every highway. Both keep all rows of a table
    whose attributes classify nothing.
    """
    if selection == "all" or not select_classification_columns(attributes):
        return np.ones(row_count, bool)
    classes = get_highway_classes(attributes, row_count)
    if selection == "reference":
        return classes != ""
    is_area = _get_tag_values(attributes, "area", row_count) == "yes"  # the outline of a square or a car park
    return _map_values(_ROAD_CLASSES.__contains__, classes, bool) & ~is_area


def get_highway_classes(attributes: Attributes, row_count: int) -> ndarray:
    """Return each row's OSM `highway` value: UNKNOWN_ROAD_CLASS if it is unclassified, and "" if it is no highway."""

    def read_classes(key: str) -> ndarray:
        return _map_values(_parse_class, _get_tag_values(attributes, key, row_count))

    subtypes = _get_tag_values(attributes, "subtype", row_count)
    is_overture = bool(set(subtypes) & _OVERTURE_SUBTYPES) and set(subtypes) <= {"", *_OVERTURE_SUBTYPES}
    is_other_feature = np.isin(subtypes, ("rail", "water"))
    for key, values in _NON_HIGHWAY_TAGS.items():
        is_other_feature |= _map_values(values.__contains__, _get_tag_values(attributes, key, row_count), bool)
    default_classes = np.where(is_other_feature, "", UNKNOWN_ROAD_CLASS).astype(object)

    # A column's name is not sufficient: `highway` may hold route numbers, and `class` any classification.
    for key in ("highway", "fclass", "class"):
        classes = read_classes(key)
        names = set(classes) - {""}
        if names & _HIGHWAY_CLASSES and (key == "highway" or is_overture or names <= _HIGHWAY_CLASSES):
            break
    else:
        return default_classes
    if key != "highway":
        return np.where(is_other_feature | (classes == ""), default_classes, classes)
    # In OSM data, a line without the tag is no highway. In a roads file, it was detected or drawn by the user.
    is_roads_file = all(name in attributes for name in _ROADSEG_COLUMNS)
    return np.where(classes == "", default_classes, classes) if is_roads_file else classes


def find_grade_separated(attributes: Attributes, row_count: int) -> ndarray:
    """Return a boolean mask of the rows that are bridges or tunnels, by OSM's tags or Overture's `road_flags`.

    A nonzero `layer` counts too. It must be an integer, because QGIS stores layer names in a column of that name.
    """
    flags = _get_tag_values(attributes, "road_flags", row_count)
    is_separated = _map_values(lambda text: "is_bridge" in text or "is_tunnel" in text, flags, bool)
    layers = _get_tag_values(attributes, "layer", row_count)
    is_separated |= _map_values(lambda text: re.fullmatch(r"[+-]?[1-5](\.0)?", text) is not None, layers, bool)
    for key in ("bridge", "tunnel"):
        values = _get_tag_values(attributes, key, row_count)
        is_separated |= _map_values(lambda text: text not in _FALSE_VALUES, values, bool)
    return is_separated


def get_directions(attributes: Attributes, row_count: int) -> ndarray:
    """Return each row's direction of travel by its OSM tags: 1 along the line, -1 against it, and 0 for both."""
    directions = {"yes": 1, "true": 1, "1": 1, "-1": -1, "reverse": -1}
    values = _get_tag_values(attributes, "oneway", row_count)
    values[(values == "") & (_get_tag_values(attributes, "junction", row_count) == "roundabout")] = "yes"
    return _map_values(lambda text: directions.get(text, 0), values, int)


def parse_other_tags(text: Any) -> dict[str, str]:
    """Parse a value of OTHER_TAGS_COLUMN. Return no tags for a null or for other text."""
    pairs = _HSTORE_PATTERN.findall(text) if isinstance(text, str) else []
    return {_unescape_hstore(key): _unescape_hstore(value) for key, value in pairs}


def format_other_tags(tags: Mapping[str, Any]) -> str | None:
    """Return `tags` as a value of OTHER_TAGS_COLUMN."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in tags.items()}
    return ",".join(f'"{_escape_hstore(key)}"=>"{_escape_hstore(text)}"' for key, text in texts.items()) or None


def _escape_hstore(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _unescape_hstore(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text


def _get_tag_values(attributes: Attributes, key: str, row_count: int) -> ndarray:
    """Return the tag `key` of each row in lower case, or "", from its column or else from OTHER_TAGS_COLUMN."""
    column = attributes.get(key, next((values for name, values in attributes.items() if name.lower() == key), None))
    if column is not None:
        return _map_values(lambda value: "" if value is None or value != value else str(value).strip().lower(), column)
    if OTHER_TAGS_COLUMN not in attributes:
        return np.full(row_count, "", object)
    quoted_key = f'"{key}"'
    return _map_values(
        lambda text: parse_other_tags(text).get(key, "").lower() if quoted_key in str(text) else "",
        attributes[OTHER_TAGS_COLUMN],
    )


def _parse_class(text: str) -> str:
    """Return the class in `text`. Of several, as in `service;track` or OSMnx's lists, a road class takes precedence."""
    names = [_CLASS_ALIASES.get(name, name) for name in re.findall(r"\w+", text) if name not in ("no", "nan", "none")]
    return next((name for name in names if name in _ROAD_CLASSES), names[0] if names else "")


def _map_values(function: Callable[[Any], Any], column: ndarray, dtype: type = object) -> ndarray:
    """Apply `function` to each value of `column`, calling it once for each distinct value."""
    return np.array(list(map(cache(function), column.tolist())), dtype)
