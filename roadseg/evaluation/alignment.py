"""Reprojection of a prediction and its ground truth to one metric CRS, and clipping to the area valid in both."""

import logging
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS
lazy from scipy.spatial import KDTree

from roadseg.errors import InputError
from roadseg.evaluation.inputs import EvaluationInput
from roadseg.geo.crs import WGS84
from roadseg.geo.reprojection import reproject_points, reproject_polygon, unwrap_longitudes
from roadseg.metrics.segment_graph import SegmentGraph
from roadseg.metrics.segments import EMPTY_SEGMENTS, clip_segments

MAX_SEPARATION_M = 10_000.0
MAX_EXTENT_M = 2_000_000.0  # UTM has a scale error of 1% at 900 km from the central meridian.
_EARTH_RADIUS_M = 6_371_000.0
_MAX_SAMPLED_POINTS = 200_000
_WGS84_DECIMALS = 7  # about 1 cm

logger = logging.getLogger("roadseg")


class ClipArea(NamedTuple):
    """A polygon that restricts the scored area: a footprint, `--bounds`, or the valid area of `--like`."""

    display_name: str
    polygon: shapely.Geometry
    crs: CRS | None


@dataclass(frozen=True)
class AlignedPair:
    """A prediction and its ground truth in one CRS, clipped to the same area."""

    crs: CRS | None  # a UTM zone, or None for local metres
    prediction: SegmentGraph
    truth: SegmentGraph
    scored_area: shapely.Geometry  # without a ClipArea, the bounding box of the roads (empty if there are none)
    requested_area: shapely.Geometry | None  # the intersection of `--bounds` and `--like`, ignoring footprints


def reproject_for_output(geometries: ndarray, crs: CRS | None) -> ndarray:
    """Return `geometries` in WGS 84, continuous across the antimeridian, or unchanged if `crs` is None."""
    if crs is None:
        return geometries
    return shapely.transform(
        geometries, lambda points: unwrap_longitudes(reproject_points(points, crs, WGS84)).round(_WGS84_DECIMALS)
    )


def align_inputs(prediction: EvaluationInput, truth: EvaluationInput, requested_areas: list[ClipArea]) -> AlignedPair:
    """Reproject both inputs to one CRS and clip them to the intersection of their footprints and `requested_areas`.

    Raises InputError if the sizes, CRSs or locations of the inputs are incompatible.
    """
    footprints = [
        ClipArea(item.display_name, item.footprint, item.crs)
        for item in (prediction, truth)
        if item.footprint is not None
    ]
    for footprint in footprints:
        if footprint.polygon.is_empty:
            logger.warning("%s: has no valid area, so the pair is not scored", footprint.display_name)
    clip_areas = footprints + requested_areas
    _check_image_sizes(prediction, truth)
    is_georeferenced = _check_georeferencing(prediction, truth, requested_areas)
    crs = _select_metric_crs(prediction, truth, clip_areas) if is_georeferenced else None

    scored_area = _intersect_areas(clip_areas, crs)
    prediction_segments, truth_segments = prediction.reproject_segments(crs), truth.reproject_segments(crs)
    if scored_area is not None:
        prediction_segments = clip_segments(prediction_segments, scored_area)
        truth_segments = clip_segments(truth_segments, scored_area)
    if not _has_overlapping_bounds(prediction_segments, truth_segments):
        check_separation(prediction, truth)
    if not len(prediction_segments) and not len(truth_segments):
        for area in requested_areas:
            check_separation(EvaluationInput(area.display_name, EMPTY_SEGMENTS, area.crs, area.polygon), truth)

    if scored_area is None:
        scored_area = _create_bounding_box(np.concatenate([prediction_segments, truth_segments]).reshape(-1, 2))
    elif scored_area.area == 0 and all(footprint.polygon.area for footprint in footprints):
        display_names = " and ".join(area.display_name for area in clip_areas)
        raise InputError(f"{display_names}: have no area in common; check the pairing, the CRS and --bounds")
    if scored_area.length > 4 * MAX_EXTENT_M:
        raise InputError(
            f"{prediction.display_name} and {truth.display_name}: their combined extent exceeds "
            f"{MAX_EXTENT_M / 1000:,.0f} km; check their CRS and remove outlier features, or give --bounds"
        )
    return AlignedPair(
        crs=crs,
        prediction=SegmentGraph.from_segments(prediction_segments),
        truth=SegmentGraph.from_segments(truth_segments),
        scored_area=scored_area,
        requested_area=_intersect_areas(requested_areas, crs),
    )


def check_separation(prediction: EvaluationInput, truth: EvaluationInput) -> None:
    """Raise InputError if the inputs are more than MAX_SEPARATION_M apart, which indicates a wrong CRS or pairing."""
    prediction_points, truth_points = _sample_cartesian_points(prediction), _sample_cartesian_points(truth)
    if not len(prediction_points) or not len(truth_points):
        return
    # An exact nearest-neighbour search is slow for distant point sets.
    distance_m = KDTree(truth_points).query(prediction_points, eps=0.01)[0].min()
    if distance_m > MAX_SEPARATION_M:
        if truth.crs:  # Convert the chord length to a great-circle distance.
            distance_m = 2 * _EARTH_RADIUS_M * np.arcsin(min(1, distance_m / _EARTH_RADIUS_M / 2))
        raise InputError(
            f"{prediction.display_name}: is {distance_m / 1000:,.0f} km from {truth.display_name}; "
            "check the CRS and axis order of each, and that they cover the same area"
        )


def _sample_cartesian_points(item: EvaluationInput) -> ndarray:
    """Return vertices of the roads and footprint of `item` in metres: (n, 3) geocentric, or (n, 2) if it has no CRS."""
    points = np.vstack([item.segments.reshape(-1, 2), shapely.get_coordinates(item.footprint)])
    points = points[:: len(points) // _MAX_SAMPLED_POINTS + 1]
    if item.crs is None:
        return points
    lon, lat = np.radians(reproject_points(points, item.crs, WGS84)).T
    if not np.isfinite(lon).all():
        raise InputError(f"{item.display_name}: has coordinates outside the domain of {item.crs.name}; correct its CRS")
    return _EARTH_RADIUS_M * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _check_image_sizes(prediction: EvaluationInput, truth: EvaluationInput) -> None:
    """Check the extent of a local `prediction` against a `truth` mask without georeferencing.

    Such inputs are assumed to have the same origin and pixel size, so a resized image would be misaligned.
    """
    if not (truth.is_plain_image and truth.mask):
        return
    if prediction.crs or prediction.footprint is None or prediction.footprint.is_empty:
        return
    truth_grid = truth.mask.raster.grid
    if prediction.is_plain_image and prediction.mask:
        if (prediction_grid := prediction.mask.raster.grid) != truth_grid:
            raise InputError(
                f"{prediction.display_name}: has {prediction_grid.width} x {prediction_grid.height} pixels, but "
                f"{truth.display_name} has {truth_grid.width} x {truth_grid.height}, and neither is georeferenced; "
                "resize, crop or pad one to match the other"
            )
        return
    _, south, east, _ = prediction.footprint.bounds
    prediction_size_m = np.array([east, -south])
    truth_size_m = np.multiply((truth_grid.width, truth_grid.height), truth_grid.pixel_size_m)
    if (prediction_size_m < 0.9 * truth_size_m).all():  # Only a warning, since `predict --bounds` has this result.
        logger.warning(
            "%s: covers only part of %s; if this is unintended, check --pixel-size",
            prediction.display_name,
            truth.display_name,
        )
    elif (prediction_size_m > 1.01 * truth_size_m + 1).any():
        raise InputError(
            f"{prediction.display_name}: covers {prediction_size_m[0]:.0f} x {prediction_size_m[1]:.0f} m, but "
            f"{truth.display_name} covers only {truth_size_m[0]:.0f} x {truth_size_m[1]:.0f} m; "
            "check --pixel-size, and that the ground truth has the same size as the image"
        )


def _check_georeferencing(prediction: EvaluationInput, truth: EvaluationInput, requested_areas: list[ClipArea]) -> bool:
    """Return True if the inputs are georeferenced and False if they are local. Raises InputError if they are mixed.

    A vector file of unknown CRS is accepted only if another input is local.
    """
    inputs = [item for item in (prediction, truth) if item.has_geometry]
    named_crs = [(item.display_name, item.crs) for item in inputs if not item.is_crs_unknown]
    named_crs += [(area.display_name, area.crs) for area in requested_areas]
    georeferenced_names = [name for name, crs in named_crs if crs]
    local_names = [name for name, crs in named_crs if not crs]
    unknown_names = [item.display_name for item in inputs if item.is_crs_unknown]
    if georeferenced_names and local_names:
        raise InputError(
            f"{local_names[0]}: is in local metres, but {georeferenced_names[0]} is georeferenced; for a mask, give "
            "--like RASTER or the --pixel-size at which both have the same extent; for a vector file, give "
            "--assume-crs local"
        )
    if unknown_names and not local_names:
        raise InputError(
            f"{unknown_names[0]}: declares no CRS, and its coordinates are not degrees; "
            "give the CRS, for example --assume-crs EPSG:32611"
        )
    return bool(georeferenced_names)


def _select_metric_crs(prediction: EvaluationInput, truth: EvaluationInput, clip_areas: list[ClipArea]) -> CRS:
    """Return the CRS of `truth` if it is UTM in metres, and otherwise the UTM zone of the scored area's centre."""
    if truth.crs is not None and truth.crs.utm_zone and truth.crs.axis_info[0].unit_conversion_factor == 1:
        return truth.crs
    point_sets = [(shapely.get_coordinates(area.polygon), area.crs) for area in clip_areas]
    point_sets += [(item.segments.reshape(-1, 2), item.crs) for item in (truth, prediction)]
    for points, crs in point_sets:
        if len(points):
            # Unlike the mean, the median is close to the points even if they cross the antimeridian.
            median_point = np.sort(points, axis=0)[len(points) // 2, None]
            lon, lat = reproject_points(median_point, crs, WGS84)[0]
            if np.isfinite(lon):
                return _get_utm_crs(int((lon + 180) // 6) % 60 + 1, bool(lat < 0))
    return _get_utm_crs(31, False)  # There are no valid coordinates, so any zone is adequate.


@cache
def _get_utm_crs(zone: int, is_southern: bool) -> CRS:
    return CRS.from_epsg((32700 if is_southern else 32600) + zone)


def _intersect_areas(areas: list[ClipArea], crs: CRS | None) -> shapely.Geometry | None:
    """Return the polygonal intersection of `areas` in `crs`, or None if the list is empty."""
    if not areas:
        return None
    return shapely.intersection_all([reproject_polygon(area.polygon, area.crs, crs) for area in areas]).buffer(0)


def _has_overlapping_bounds(first_segments: ndarray, second_segments: ndarray) -> bool:
    if not len(first_segments) or not len(second_segments):
        return False
    first_min, first_max = first_segments.min(axis=(0, 1)), first_segments.max(axis=(0, 1))
    second_min, second_max = second_segments.min(axis=(0, 1)), second_segments.max(axis=(0, 1))
    return bool(((first_min <= second_max) & (second_min <= first_max)).all())


def _create_bounding_box(points: ndarray) -> shapely.Geometry:
    """Return the bounding box of (n, 2) `points`. Non-finite coordinates give a box larger than MAX_EXTENT_M."""
    if not len(points):
        return shapely.Polygon()
    min_corner, max_corner = np.nan_to_num([points.min(axis=0), points.max(axis=0)], nan=1e9, posinf=1e9, neginf=-1e9)
    margin_m = np.where(max_corner - min_corner < 1, 0.5, 0)  # An axis-aligned straight road would have zero area.
    return shapely.box(*(min_corner - margin_m), *(max_corner + margin_m))
