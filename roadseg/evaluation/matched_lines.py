"""The matched, false positive and false negative parts of the roads of one pair."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import shapely
from numpy import ndarray
from pyproj import CRS

from roadseg.evaluation.alignment import AlignedPair, reproject_for_output
from roadseg.metrics.length import partition_segments

if TYPE_CHECKING:
    from roadseg.raster.imagery.scene import Scene
    from roadseg.raster.road_raster import RoadRaster

# The values of the `match` property, which are part of the file format.
MATCHED = "matched"
FALSE_POSITIVE = "false_positive"
FALSE_NEGATIVE = "false_negative"
_MIN_LENGTH_M = 0.02  # A shorter line could collapse to a point when its coordinates are rounded.


@dataclass(frozen=True, eq=False)
class MatchedLines:
    """The prediction, split into matched roads and false positives, and the false negatives of the ground truth."""

    segments_by_match: dict[str, ndarray]  # (segment_count, 2, 2) each, in `crs`
    crs: CRS | None  # a UTM zone, or None for local metres
    background: Scene | RoadRaster | None  # the default background of the pair's preview

    @classmethod
    def from_pair(cls, pair: AlignedPair, snap_m: float, background: Scene | RoadRaster | None) -> MatchedLines:
        """Split the roads of `pair` at the matching tolerance `snap_m`, as completeness and correctness do."""
        matched, false_positives = partition_segments(pair.prediction, pair.truth, snap_m)
        _, false_negatives = partition_segments(pair.truth, pair.prediction, snap_m)
        segments_by_match = {MATCHED: matched, FALSE_POSITIVE: false_positives, FALSE_NEGATIVE: false_negatives}
        return cls(segments_by_match, pair.crs, background)

    def generate_features(self, name: str) -> Iterator[dict[str, Any]]:
        """Yield a GeoJSON feature for each unbranched run of segments with one `match`. `name` is the pair's name."""
        for match, segments in self.segments_by_match.items():
            lines = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(shapely.linestrings(segments))))
            lines = lines[shapely.length(lines) >= _MIN_LENGTH_M]
            lengths_m = shapely.length(lines).round(3).tolist()
            for line, length_m in zip(reproject_for_output(lines, self.crs), lengths_m, strict=True):
                properties = {"name": name, "match": match, "length_m": length_m}
                yield {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(line)}
