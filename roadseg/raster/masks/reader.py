"""Opening users' masks and probability rasters as a RoadRaster."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from rasterio.windows import Window
from shapely import Geometry

from roadseg.errors import InputError
from roadseg.geo.grid import Grid, check_grid_size
from roadseg.raster.io.footprint import convert_polygon_to_world, sample_mosaic
from roadseg.raster.io.georeferencing import Georeference, read_georeference, resolve_georeference
from roadseg.raster.io.mosaic import Mosaic, RasterImage
from roadseg.raster.io.source_factory import RasterInput, open_source
from roadseg.raster.masks.decoded_image import DecodedImage, create_multiclass_error
from roadseg.raster.masks.decoders import ClassDecoder
from roadseg.raster.masks.detection import OVERSHOOT_FACTOR, MaskSummary, MulticlassError, select_decoder
from roadseg.raster.masks.options import MaskOptions, RoadClasses
from roadseg.raster.masks.sampling import (
    MaskSample,
    get_nbits,
    get_scale_and_offset,
    is_fully_sampled,
)
from roadseg.raster.road_raster import PROBABILITY_BANDS, RoadPixels, RoadRaster
from roadseg.raster.windows import round_window

_MAX_SAMPLED_FILE_COUNT = 256


@dataclass(frozen=True, eq=False)
class MaskBatch:
    """The samples of masks that are decoded alike. Create it with `sample_mask_batch`."""

    samples: dict[str | None, MaskSample] = field(default_factory=dict)  # by the path of the source
    summaries: dict[Hashable, list[MaskSummary]] = field(default_factory=dict)  # by `_get_format_key`


def open_mask(
    sources: Sequence[RasterInput],
    *,
    pixel_size_m: float | None = None,
    road_class: RoadClasses = None,
    band: int | None = None,
    full_scale: float | None = None,
    reference_grid: Grid | None = None,
    batch: MaskBatch | None = None,
    map_function: Callable[..., Iterable[MaskSample | None]] = map,
) -> RoadRaster:
    """Open one or more rasters as a single mask on its native grid.

    Args:
        sources: Paths, URLs or raster objects.
        pixel_size_m: The pixel size of a file without georeferencing, if `reference_grid` does not apply.
        road_class: The values of road pixels: band values, palette indices, or RGB colours as 0xRRGGBB.
        band: The 1-based number of the road band.
        full_scale: The value of probability 1. Without it or `road_class`, the encoding is detected.
        reference_grid: The grid of a file without georeferencing that has the same width and height.
        batch: The result of `sample_mask_batch` for the directory of a single source. The default is `sources`.
        map_function: Samples the sources, in parallel if it can.

    Raises:
        RoadClassRequiredError: The raster has several classes or bands, or looks like imagery.
        InputError: Its encoding is ambiguous for another reason.
    """
    options = MaskOptions.from_arguments(road_class, band, full_scale)
    images = [
        options.open_image(resolve_georeference(open_source(source), pixel_size_m, reference_grid))
        for source in sources
    ]
    samples: list[MaskSample | None]
    if batch and len(images) == 1 and images[0].source.path in batch.samples:
        samples = [batch.samples[images[0].source.path]]
    else:
        samples = list((map_function if len(images) > 1 else map)(options.sample_image, images))
    summaries = (batch and batch.summaries) or _group_summaries(zip(images, samples, strict=True))
    has_surface_band = not (band or full_scale) and all(
        image.source.descriptions == PROBABILITY_BANDS for image in images
    )
    decoded_images = [
        _create_detected_image(image, sample, summaries.get(_get_format_key(image), []))
        if sample
        else DecodedImage.from_image(image, options.create_decoder(image), has_surface_band=has_surface_band)
        for image, sample in zip(images, samples, strict=True)
    ]
    mosaic = Mosaic.from_images(decoded_images, is_mask=True)
    check_grid_size(mosaic.name, mosaic.grid, "split it into smaller files")
    return _MaskRaster(mosaic, any(image.decoder.has_probabilities for image in decoded_images))


def sample_mask_batch(
    sources: Sequence[RasterInput],
    *,
    road_class: RoadClasses = None,
    band: int | None = None,
    full_scale: float | None = None,
    map_function: Callable[..., Iterable[tuple[RasterImage, MaskSample | None] | None]] = map,
) -> MaskBatch:
    """Sample up to _MAX_SAMPLED_FILE_COUNT evenly spaced `sources`. The options are those of `open_mask`."""
    options = MaskOptions.from_arguments(road_class, band, full_scale)
    if len(sources) < 2 or options.road_classes or options.full_scale:
        return MaskBatch()
    step = math.ceil(len(sources) / _MAX_SAMPLED_FILE_COUNT)
    pairs = [pair for pair in map_function(partial(_sample_source, options), sources[::step]) if pair]
    samples = {image.source.path: sample for image, sample in pairs if sample and image.source.path}
    return MaskBatch(samples, _group_summaries(pairs))  # type: ignore[arg-type]


def read_grid(source: RasterInput) -> Grid | None:
    """Return the grid of a raster, or None if it has no georeferencing."""
    georeference = read_georeference(open_source(source))
    return georeference.grid if georeference else None


def read_raster_size(source: RasterInput) -> tuple[int, int]:
    """Return the width and height of a raster in pixels."""
    raster = open_source(source)
    return raster.width, raster.height


@dataclass(frozen=True)
class _MaskRaster:
    """A RoadRaster over a mosaic of DecodedImages."""

    mosaic: Mosaic
    has_probabilities: bool

    @property
    def grid(self) -> Grid:
        return self.mosaic.grid

    def read(self, window: Window) -> RoadPixels:
        (centre, *other_bands), valid_mask = self.mosaic.read(round_window(window))
        return RoadPixels(centre, other_bands[0] if other_bands else centre, valid_mask)

    def get_footprint(self) -> Geometry:
        return self._footprint

    @cached_property
    def _footprint(self) -> Geometry:
        if self.mosaic.is_aligned and not self.mosaic.nodata_markers:
            return convert_polygon_to_world(self.mosaic.compute_coverage(), self.grid)
        sampling_grid, (_, valid_mask) = sample_mosaic(self.mosaic)
        return convert_polygon_to_world(sampling_grid.polygonize_samples(valid_mask, self.grid), self.grid)


def _sample_source(options: MaskOptions, value: RasterInput) -> tuple[RasterImage, MaskSample | None] | None:
    with suppress(InputError):  # `open_mask` reports it
        source = open_source(value)
        image = options.open_image(Georeference(source, Grid.create_local(source.width, source.height, 1)))
        return image, options.sample_image(image)
    return None


def _get_format_key(image: RasterImage) -> Hashable:
    """Return a value that is equal for files whose pixel values are comparable."""
    source = image.source
    return image.pixel_format, source.is_lossy, source.nbits, source.scales, source.offsets


def _group_summaries(pairs: Iterable[tuple[RasterImage, MaskSample | None]]) -> dict[Hashable, list[MaskSummary]]:
    """Group the summaries by pixel format. Of those that give the same evidence, keep the one with the highest peak."""
    groups: dict[Hashable, dict[Hashable, MaskSummary]] = defaultdict(dict)
    for image, summary in ((image, sample.summary) for image, sample in pairs if sample):
        is_discrete = summary.kind in ("binary", "classes")
        polarity = summary.road_value is None, summary.road_value == summary.values[0]
        key = summary.kind, is_discrete and summary.values, polarity, summary.decoder is None
        group = groups[_get_format_key(image)]
        group[key] = max(summary, group.get(key, summary), key=lambda item: item.values[-1])
    return {key: list(group.values()) for key, group in groups.items()}


def _create_detected_image(image: RasterImage, sample: MaskSample, summaries: list[MaskSummary]) -> DecodedImage:
    image, summary = replace(image, bands=sample.bands, nodata=sample.nodata), sample.summary
    summaries = [summary, *summaries]
    try:
        decoder = summary.decoder or select_decoder(
            image.source.name, summary, summaries, _get_declared_range(image, summaries)
        )
    except MulticlassError as error:
        raise create_multiclass_error(image, error.class_values) from None
    is_all_road = isinstance(decoder, ClassDecoder) and decoder.road_values == summary.values
    has_two_colors = summary.decoder and image.pixel_format.band_count == 3
    return DecodedImage.from_image(
        image,
        decoder,
        is_gray=sample.is_gray,
        nodata_is_background=sample.nodata_is_background or is_all_road,
        partial_summary=None if is_fully_sampled(image) or has_two_colors else summary,
    )


def _get_declared_range(image: RasterImage, summaries: list[MaskSummary]) -> tuple[float, float] | None:
    """Return the values of probability 0 and 1 by the scale and offset or the bit depth of `image`, if it has any."""
    if declared_scale := get_scale_and_offset(image):
        scale, offset = declared_scale
        is_percent = max(summary.values[-1] for summary in summaries) * scale + offset > OVERSHOOT_FACTOR
        return -offset / scale, ((100 if is_percent else 1) - offset) / scale
    return (0, 2**nbits - 1) if (nbits := get_nbits(image)) else None
