"""Opening a prediction or ground truth, from lines or from a mask.

The raster modules are imported lazily, because importing them takes as long as scoring two vector files.
"""

import logging
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS

from roadseg.evaluation.mask_settings import add_array_encoding
from roadseg.evaluation.pairs import InputSpec
from roadseg.evaluation.settings import LOCAL_CRS, EvaluationSettings
from roadseg.geo.crs import get_metres_per_unit
from roadseg.geo.grid import Grid, resize_grid
from roadseg.geo.reprojection import MAX_SEGMENT_LENGTH_M, reproject_points, reproject_polygon
from roadseg.graph.formats.antimeridian import split_at_antimeridian
from roadseg.graph.formats.metadata import get_coordinate_decimals
from roadseg.graph.formats.reader import VectorSource, read_lines
from roadseg.graph.formats.registry import OUTPUT_FORMATS
from roadseg.graph.network import RoadNetwork
from roadseg.metrics.segments import densify_segments, extract_segments, is_footprint_outdated
from roadseg.parallel.executor import Executor
lazy from roadseg.evaluation.cached_raster import cache_small_raster
lazy from roadseg.evaluation.mask_vectorization import vectorize_mask
lazy from roadseg.metrics import pixels
lazy from roadseg.raster.io.footprint import convert_polygon_to_world
lazy from roadseg.raster.masks.reader import open_mask, read_grid, read_raster_size

if TYPE_CHECKING:  # A lazy import would be resolved when the dataclass reads its field annotations.
    from roadseg.metrics.pixels import BinaryMask
    from roadseg.raster.io.source import RasterSource

logger = logging.getLogger("roadseg")


@dataclass(frozen=True, eq=False)
class EvaluationInput:
    """An opened prediction or ground truth."""

    display_name: str
    segments: ndarray  # (segment_count, 2, 2), in `crs`
    crs: CRS | None  # None for local metres, or if `is_crs_unknown`
    footprint: shapely.Geometry | None = None  # the valid area, in `crs`
    mask: BinaryMask | None = None
    is_crs_unknown: bool = False  # a vector file that declares neither a CRS nor local metres
    is_plain_image: bool = False  # a mask without georeferencing, whose coordinates come from `pixel_size_m` alone
    is_vectorized: bool = False  # whether `segments` were traced from `mask`
    # Cached because one ground truth may be compared with a whole directory of predictions.
    _segments_by_crs: dict[str, ndarray] = field(default_factory=dict, init=False)

    @property
    def has_geometry(self) -> bool:
        """False for a vector file with no roads and no footprint, whose CRS is then irrelevant."""
        return len(self.segments) > 0 or self.footprint is not None

    @property
    def has_probabilities(self) -> bool:
        """Whether the scores of this input depend on the threshold."""
        return self.mask is not None and self.mask.raster.has_probabilities

    def apply_threshold(self, threshold: float, executor: Executor) -> EvaluationInput:
        """Return this input as `open_input` would return it for `threshold`, without opening it again."""
        if self.mask is None or not self.has_probabilities or threshold == self.mask.threshold:
            return self
        mask = self.mask._replace(threshold=threshold)
        segments = _trace_segments(mask, executor) if self.is_vectorized else self.segments
        return replace(self, segments=segments, mask=mask)

    def reproject_segments(self, target_crs: CRS | None) -> ndarray:
        """Return `segments` densified and reprojected to `target_crs`, or unchanged if that is None or `crs`."""
        if target_crs is None or target_crs == self.crs:
            return self.segments
        if target_crs.srs not in self._segments_by_crs:
            # Densifying a segment that crosses the antimeridian would insert vertices around the rest of the globe.
            is_geographic = self.crs is not None and self.crs.is_geographic
            crosses_antimeridian = is_geographic & (np.abs(self.segments[:, 1, 0] - self.segments[:, 0, 0]) > 180)
            max_length = MAX_SEGMENT_LENGTH_M / get_metres_per_unit(self.crs)
            densified = densify_segments(self.segments[~crosses_antimeridian], max_length)
            points = np.concatenate([densified, self.segments[crosses_antimeridian]]).reshape(-1, 2)
            self._segments_by_crs[target_crs.srs] = reproject_points(points, self.crs, target_crs).reshape(-1, 2, 2)
        return self._segments_by_crs[target_crs.srs]


def open_input(
    spec: InputSpec, settings: EvaluationSettings, reference_grid: Grid | None, executor: Executor
) -> EvaluationInput:
    """Read `spec`, vectorizing its mask if it has no lines.

    A mask without georeferencing is assigned `reference_grid` if the two have the same size in pixels, or the same
    extent at `settings.pixel_size_m`. The grid also georeferences lines in pixel coordinates.
    """
    mask = None if spec.mask_source is None else _open_binary_mask(spec.mask_source, settings, reference_grid)
    if spec.lines is not None:
        return _read_vector_input(spec.display_name, spec.lines, settings, mask, reference_grid)
    assert mask is not None
    segments = _trace_segments(mask, executor)
    grid, footprint = mask.raster.grid, mask.raster.get_footprint()
    is_plain_image = grid.crs is None and grid != reference_grid and read_mask_grid(spec) is None
    return EvaluationInput(
        spec.display_name, segments, grid.crs, footprint, mask, is_plain_image=is_plain_image, is_vectorized=True
    )


def convert_network_to_input(name: str, network: RoadNetwork, mask: BinaryMask | None) -> EvaluationInput:
    """Return `network` with the rounded coordinates of its GeoJSON output, so that both get the same score.

    Rounding matters because a length difference of 1 cm can add an APLS control point.
    """
    network = split_at_antimeridian(OUTPUT_FORMATS["geojson"].reproject_network(network))
    decimals = get_coordinate_decimals(network)
    footprint = shapely.transform(network.footprint, lambda points: points.round(decimals))
    return EvaluationInput(name, extract_segments(network.lines()).round(decimals), network.crs, footprint, mask)


def create_empty_prediction(prediction: EvaluationInput) -> EvaluationInput:
    """Return `prediction`, a mask with no valid pixels, as one that is valid everywhere and contains no road."""
    assert prediction.mask is not None
    grid = prediction.mask.raster.grid
    footprint = convert_polygon_to_world(shapely.box(0, 0, grid.width, grid.height), grid)
    return replace(prediction, footprint=footprint, mask=pixels.BinaryMask(pixels.EmptyRoadRaster(grid, footprint)))


def read_mask_grid(spec: InputSpec) -> Grid | None:
    """Return the grid of the mask of `spec`, or None if there is no mask or it has no georeferencing."""
    return None if spec.mask_source is None else read_grid(spec.mask_source)


def _trace_segments(mask: BinaryMask, executor: Executor) -> ndarray:
    return extract_segments(vectorize_mask(mask.raster, threshold=mask.threshold, executor=executor))


def _open_binary_mask(
    source: str | RasterSource, settings: EvaluationSettings, reference_grid: Grid | None
) -> BinaryMask:
    if reference_grid is not None and settings.pixel_size_m:
        reference_grid = _adapt_reference_grid(reference_grid, *read_raster_size(source), settings.pixel_size_m)
    raster = open_mask(
        [source],
        pixel_size_m=settings.pixel_size_m,
        reference_grid=reference_grid,
        batch=settings.mask_batch,
        **add_array_encoding(settings, source).mask_options,
    )
    return pixels.BinaryMask(cache_small_raster(raster), settings.threshold)


def _adapt_reference_grid(grid: Grid, width: int, height: int, pixel_size_m: float) -> Grid:
    """Return `grid` resized to `width` x `height` if its pixel size is then `pixel_size_m`, and otherwise `grid`."""
    resized_pixel_size_m = np.multiply((grid.width / width, grid.height / height), grid.pixel_size_m)
    return resize_grid(grid, width, height) if np.allclose(resized_pixel_size_m, pixel_size_m, rtol=0.002) else grid


def _read_vector_input(
    display_name: str,
    source: VectorSource,
    settings: EvaluationSettings,
    mask: BinaryMask | None,
    pixel_grid: Grid | None,
) -> EvaluationInput:
    layer = read_lines(source, layer=settings.layer, pixel_grid=pixel_grid)
    crs, is_crs_unknown = layer.crs, not layer.declares_crs and layer.crs is None
    # The reader infers WGS 84 from coordinates in the range of degrees. Only LOCAL_CRS overrides that inference.
    if not layer.declares_crs and (settings.assume_crs == LOCAL_CRS or (settings.assume_crs and is_crs_unknown)):
        crs, is_crs_unknown = settings.parse_assumed_crs(), False
    segments, footprint = extract_segments(layer.geometries), layer.footprint
    if footprint is not None and is_footprint_outdated(footprint, segments):
        logger.warning(
            "%s: has roads outside its stored footprint, so the footprint is ignored; "
            "if the ground truth covers a larger area, give --like RASTER or --bounds",
            display_name,
        )
        footprint = None
    if footprint is None and mask is not None:  # A Shapefile, for example, cannot store a footprint.
        footprint = reproject_polygon(mask.raster.get_footprint(), mask.raster.grid.crs, crs)
    return EvaluationInput(display_name, segments, crs, footprint, mask, is_crs_unknown=is_crs_unknown)
