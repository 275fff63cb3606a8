"""The preview overlays of conflation and change detection."""

from roadseg.graph.network import RoadNetwork
from roadseg.raster.output.preview import FALSE_NEGATIVE_COLOR, ROAD_COLOR, TRUE_POSITIVE_COLOR, Color, LineOverlay

# In drawing order, for the values of `source` and `change`.
_COLOR_BY_CATEGORY: dict[str, Color] = {
    "reference": TRUE_POSITIVE_COLOR,
    "detected": ROAD_COLOR,
    "unchanged": (150, 156, 168),
    "added": TRUE_POSITIVE_COLOR,
    "removed": FALSE_NEGATIVE_COLOR,
}


def create_category_overlays(network: RoadNetwork, column: str) -> list[LineOverlay]:
    """Return one overlay for each value of the attribute `column`."""
    lines, values = network.lines(), network.attributes[column]
    categories = set(values)
    return [
        LineOverlay(lines[values == category], network.crs, color, category)
        for category, color in _COLOR_BY_CATEGORY.items()
        if category in categories
    ]


def create_missing_road_overlays(missing: RoadNetwork, reference: RoadNetwork) -> list[LineOverlay]:
    return [
        LineOverlay(reference.lines(), reference.crs, _COLOR_BY_CATEGORY["reference"], "reference"),
        LineOverlay(missing.lines(), missing.crs, _COLOR_BY_CATEGORY["detected"], "missing", show_nodes=True),
    ]
