"""The reference network of `--missing-from`, and the report on a conflation."""

import logging

import numpy as np
import shapely
from pyproj import CRS

from roadseg.geo.crs import get_metres_per_unit
from roadseg.geo.reprojection import get_x_period, reproject_points
from roadseg.graph.formats.reader import VectorSource
from roadseg.graph.matching.conflation import ConflationResult, find_missing_roads
from roadseg.graph.network import RoadNetwork
from roadseg.pipeline.vector_inputs import LineInput, prefix_input_errors

_MARGIN_M = 500.0  # nominal; in degrees of longitude it is 90 m at a latitude of 80 degrees

logger = logging.getLogger("roadseg")


class ReferenceNetwork:
    """A reference that is read once and serves many jobs, each of which pays only for the lines near its scene."""

    def __init__(self, source: VectorSource, layer_name: str | None) -> None:
        self._input = LineInput.read(source, layer_name)
        self._tree = shapely.STRtree(self._input.layer.geometries)

    def check_georeferencing(self, scene_name: str, scene_crs: CRS | None) -> None:
        self._input.adapt_to_crs(scene_name, scene_crs)

    def find_missing_roads(
        self, scene_name: str, roads: RoadNetwork
    ) -> tuple[RoadNetwork, RoadNetwork, dict[str, float]]:
        """Return the parts of `roads` that the reference lacks, the nearby reference, and the `--json` keys."""
        lines = self._input.adapt_to_crs(scene_name, roads.crs)
        reference = lines.select_intersecting(self._tree, _create_search_boxes(roads, lines.layer.crs)).build_network()
        with prefix_input_errors(f"{scene_name} and {lines.name}"):
            conflation = find_missing_roads(roads, reference)
        return conflation.network, reference, report_conflation(conflation, lines)


def report_conflation(conflation: ConflationResult, reference: LineInput) -> dict[str, float]:
    """Warn if the reference seems to cover another area, and return the `--json` keys of `conflation`."""
    unmatched_m = conflation.outside_m + (conflation.detected_m if len(reference.layer.geometries) else 0)
    if conflation.matched_m == 0 and unmatched_m > 0:
        logger.warning("%s: matches none of the detected roads; check its extent and CRS", reference.name)
    return {
        "reference_km": round(conflation.reference_m / 1000, 4),
        "matched_km": round(conflation.matched_m / 1000, 4),
        "detected_km": round(conflation.detected_m / 1000, 4),
        "outside_km": round(conflation.outside_m / 1000, 4),
        "offset_m": round(conflation.offset_m, 2),
    }


def _create_search_boxes(roads: RoadNetwork, crs: CRS | None) -> list[shapely.Geometry]:
    """Return the bounding box of `roads` and their footprint in `crs`, and its copies across the antimeridian."""
    points = reproject_points(np.vstack([roads.coordinates, shapely.get_coordinates(roads.footprint)]), roads.crs, crs)
    points = points[np.isfinite(points).all(1)]
    if not len(points):
        return [shapely.Polygon()]
    margin, period = _MARGIN_M / get_metres_per_unit(crs), get_x_period(crs)
    corners = np.concatenate([points.min(0) - margin, points.max(0) + margin])
    return [shapely.box(*(corners + np.array([shift, 0, shift, 0]))) for shift in {-period, 0, period}]
