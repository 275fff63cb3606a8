"""Conflation: find the detected roads that a reference network lacks, and connect them to it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from roadseg.graph.matching.editing import (
    assign_text_column,
    clip_network,
    concatenate_networks,
    merge_edges,
    split_at_boundary,
)
from roadseg.graph.matching.junctions import JunctionBuilder
from roadseg.graph.matching.matcher import MATCH_TOLERANCE_M, RoadMatcher, check_matched_length
from roadseg.graph.matching.offset import remove_offset
from roadseg.graph.matching.plane import MetricPlane
from roadseg.graph.matching.significance import find_shortcuts, group_edges
from roadseg.graph.network import RoadNetwork
from roadseg.graph.road_classes import select_lines

SOURCE_COLUMN = "source"
_MIN_DISTANT_LENGTH_M = 10.0


class ConflationResult(NamedTuple):
    """A network, and how the detected roads related to the reference."""

    network: RoadNetwork
    reference_m: float  # the length of the reference; for `find_missing_roads`, within the footprint of the roads
    matched_m: float  # the length of the detected roads that the reference has
    detected_m: float  # the length of those that it lacks
    outside_m: float  # the length of those that were left out because they are outside the reference's footprint
    offset_m: float  # the median shift that aligned them with the reference


def conflate_networks(roads: RoadNetwork, reference: RoadNetwork) -> ConflationResult:
    """Return `reference` and the parts of `roads` that it lacks as one noded network, in the CRS of `reference`.

    Roads outside the reference's footprint extend the network. They are left out only if the reference is an OSM
    extract, where they would duplicate ways that were not downloaded.
    """
    reference_m = float(reference.lengths_m.sum())  # geodesic, because the plane is distorted far from `roads`
    plane = MetricPlane(reference, centre=roads)
    roads = plane.project_network(roads)
    missing, reference = _find_missing_roads(roads, plane.network, clips=reference.osm is not None)
    network = concatenate_networks(
        assign_text_column(reference, SOURCE_COLUMN, "reference", prefix="reference"),
        assign_text_column(missing.network, SOURCE_COLUMN, "detected", prefix="detected"),
    )
    network = replace(network, footprint=_combine_footprints(roads, reference))
    return missing._replace(network=plane.restore_network(network), reference_m=reference_m)


def find_missing_roads(roads: RoadNetwork, reference: RoadNetwork) -> ConflationResult:
    """Return the parts of `roads` that `reference` lacks within its footprint, snapped to it, in the CRS of `roads`."""
    plane = MetricPlane(roads)
    missing, reference = _find_missing_roads(plane.network, plane.project_network(reference), clips=True)
    if plane.network.footprint is not None:
        reference = clip_network(reference, plane.network.footprint)
    network = replace(plane.restore_network(missing.network), footprint=roads.footprint, osm=reference.osm)
    return missing._replace(network=network, reference_m=float(reference.lengths_m.sum()))


def connect_unmatched_parts(
    parts: RoadNetwork, is_matched: ndarray, reference: RoadNetwork, matcher: RoadMatcher
) -> tuple[RoadNetwork, RoadNetwork]:
    """Snap the unmatched `parts` to `reference`, and return them and `reference`, both split at the new junctions.

    Parts that stay near the reference are dropped as digitizing differences, unless they are shortcuts.
    """
    builder = JunctionBuilder(reference)
    candidates, junctions = builder.snap_unmatched_parts(parts, is_matched)
    candidates, noded_reference = builder.join_roads(candidates, junctions)
    # Footways do not count here: a street that reaches only the pavement beside a road does not reach the road.
    table = noded_reference.attributes, len(noded_reference)
    is_unclassified = ~select_lines(*table, "reference")  # such as the roads that an earlier conflation added
    drivable = noded_reference.select_edges(select_lines(*table, "roads") | is_unclassified)
    groups = group_edges(candidates, drivable.nodes()[0])
    is_kept = np.bincount(groups, matcher.measure_distant_lengths(candidates))[groups] >= _MIN_DISTANT_LENGTH_M
    is_kept |= find_shortcuts(candidates, groups, ~is_kept, drivable)
    return builder.join_roads(candidates.select_edges(is_kept), junctions)


def _find_missing_roads(
    roads: RoadNetwork, reference: RoadNetwork, *, clips: bool
) -> tuple[ConflationResult, RoadNetwork]:
    """Return the missing roads, and `reference` split at their junctions. `clips` applies the reference's footprint."""
    check_matched_length(roads.lengths_m.sum())
    matcher = RoadMatcher(reference, roads)
    roads, offset_m = remove_offset(roads, matcher)
    outside_m = 0.0
    if clips and reference.footprint is not None:
        roads, is_inside = split_at_boundary(roads, reference.footprint)
        roads, outside_m = roads.select_edges(is_inside), float(roads.lengths_m[~is_inside].sum())
    parts, is_matched = matcher.split_by_match(roads)
    missing, reference = connect_unmatched_parts(parts, is_matched, reference, matcher)
    missing = merge_edges(missing, reference.nodes()[0])
    reference_m, detected_m = float(reference.lengths_m.sum()), float(missing.lengths_m.sum())
    matched_m = float(parts.lengths_m[is_matched].sum())
    return ConflationResult(missing, reference_m, matched_m, detected_m, outside_m, offset_m), reference


def _combine_footprints(roads: RoadNetwork, reference: RoadNetwork) -> shapely.Geometry | None:
    """Return the area that the conflated network describes, or None if it is unknown."""
    if roads.footprint is None:
        return None
    if reference.footprint is not None:
        return roads.footprint.union(reference.footprint)
    surroundings = roads.footprint.buffer(MATCH_TOLERANCE_M)
    shapely.prepare(surroundings)
    return roads.footprint if shapely.intersects_xy(surroundings, reference.coordinates).all() else None
