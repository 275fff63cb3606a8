"""Change detection between two networks of the same area."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray

from roadseg.errors import InputError
from roadseg.graph.matching.conflation import connect_unmatched_parts
from roadseg.graph.matching.editing import assign_text_column, clip_network, concatenate_networks, merge_edges
from roadseg.graph.matching.filtering import get_confidences
from roadseg.graph.matching.junctions import find_contact_points
from roadseg.graph.matching.matcher import RoadMatcher, check_matched_length
from roadseg.graph.matching.offset import remove_offset
from roadseg.graph.matching.plane import MetricPlane
from roadseg.graph.matching.significance import group_edges
from roadseg.graph.network import RoadNetwork

CHANGE_COLUMN = "change"
CHANGES = ("added", "removed", "unchanged")
_MIN_EVIDENCE_M = 25.0  # the length beyond the matching tolerance, weighted by confidence
# The confidences that have weights 0 and 1, relative to the network's median so that they suit any model.
_RELATIVE_CONFIDENCE_RANGE = (0.7, 1.0)
# A road of weight 0 has faded if this fraction of it matches roads of at least this weight.
_MIN_FADED_FRACTION = 0.8
_MIN_CLEAR_WEIGHT = 0.8


class ComparisonResult(NamedTuple):
    network: RoadNetwork
    offset_m: float  # the median shift that aligned the old network with the new one


class _ConfidenceScale(NamedTuple):
    """Converts confidence to a weight that rises quadratically from 0 at `lower` to 1 at `upper`."""

    lower: float
    upper: float

    @classmethod
    def fit(cls, network: RoadNetwork, min_confidence: float | None) -> _ConfidenceScale:
        if min_confidence is not None:
            return cls(np.nextafter(min_confidence, -1), min_confidence)
        confidences = get_confidences(network)
        if not (is_known := np.isfinite(confidences)).any():
            return cls(0.0, 1.0)
        median = np.quantile(confidences[is_known], 0.5, weights=network.lengths_m[is_known], method="inverted_cdf")
        return cls(*median * np.array(_RELATIVE_CONFIDENCE_RANGE))

    def compute_weights(self, network: RoadNetwork) -> ndarray:
        """Return the weight of each edge. An edge without a confidence, such as one mapped by hand, has weight 1."""
        return np.nan_to_num(np.interp(get_confidences(network), self, (0, 1)) ** 2, nan=1)


def compare_networks(old: RoadNetwork, new: RoadNetwork, *, min_confidence: float | None = None) -> ComparisonResult:
    """Return the roads of `new` as added or unchanged, and those that only `old` has as removed, in the CRS of `new`.

    The result is one noded network, clipped to both footprints. An unmatched road with too little length and
    confidence is no change: it is unchanged if it is in `new`, and omitted otherwise. With `min_confidence`, roads
    count fully from that confidence and not at all below it.
    """
    plane = MetricPlane(new, centre=new if len(new) else old)
    old, new = plane.project_network(old), plane.network
    for network in (old, new):
        check_matched_length(network.lengths_m.sum())
    footprint = _intersect_footprints(old, new)
    new_matcher = RoadMatcher(new, old)
    old, offset_m = remove_offset(old, new_matcher)

    old_scale, new_scale = (_ConfidenceScale.fit(network, min_confidence) for network in (old, new))
    if min_confidence is None:
        old_weights, new_weights = old_scale.compute_weights(old), new_scale.compute_weights(new)
        is_old_faded = _find_faded_edges(old, old_weights, new, new_weights)
        is_new_faded = _find_faded_edges(new, new_weights, old, old_weights)
        old, new = old.select_edges(~is_old_faded), new.select_edges(~is_new_faded)
        new_matcher = RoadMatcher(new, old) if is_new_faded.any() else new_matcher
    old_parts, is_removed = _split_by_change(old, old_scale, new_matcher, footprint)
    new_parts, is_added = _split_by_change(new, new_scale, RoadMatcher(old, new), footprint)

    current = assign_text_column(new_parts, CHANGE_COLUMN, np.where(is_added, "added", "unchanged"), prefix="new")
    removed, current = connect_unmatched_parts(old_parts, ~is_removed, current, new_matcher)
    removed = assign_text_column(removed, CHANGE_COLUMN, "removed", prefix="old")
    network = merge_edges(concatenate_networks(current, removed))
    return ComparisonResult(plane.restore_network(replace(network, footprint=footprint, osm=None)), offset_m)


def _intersect_footprints(old: RoadNetwork, new: RoadNetwork) -> shapely.Geometry | None:
    footprints = [network.footprint for network in (old, new) if network.footprint is not None]
    if not footprints:
        return None
    footprint = shapely.intersection_all(footprints).buffer(0)
    if footprint.is_empty:
        raise InputError("the footprints have no area in common; give two networks of the same area")
    return footprint


def _find_faded_edges(network: RoadNetwork, weights: ndarray, other: RoadNetwork, other_weights: ndarray) -> ndarray:
    """Flag the edges of weight 0 that `other` has clearly. Gap closing creates them where a short road is absent."""
    is_faded = weights == 0
    if is_faded.any():
        weak, clear = network.select_edges(is_faded), other.select_edges(other_weights >= _MIN_CLEAR_WEIGHT)
        is_faded[is_faded] = (
            RoadMatcher(clear, weak).measure_matched_lengths(weak) > _MIN_FADED_FRACTION * weak.lengths_m
        )
    return is_faded


def _split_by_change(
    network: RoadNetwork, scale: _ConfidenceScale, matcher: RoadMatcher, footprint: shapely.Geometry | None
) -> tuple[RoadNetwork, ndarray]:
    """Clip `network` to `footprint`, and flag its unmatched parts that are long and confident enough to be changes."""
    parts, is_matched = matcher.split_by_match(network if footprint is None else clip_network(network, footprint))
    unmatched = parts.select_edges(~is_matched)
    groups = group_edges(unmatched, find_contact_points(parts, is_matched))
    evidence_m = matcher.measure_distant_lengths(unmatched) * scale.compute_weights(unmatched)
    is_changed = ~is_matched
    is_changed[~is_matched] = np.bincount(groups, evidence_m)[groups] >= _MIN_EVIDENCE_M
    return parts, is_changed
