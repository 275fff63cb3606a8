"""Deciding how the masks of each input are decoded. One set of options serves the prediction and the ground truth."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

lazy from rasterio.windows import Window, subdivide

from roadseg.errors import InputError, RoadClassRequiredError
from roadseg.evaluation.pairs import InputPair, InputSpec
from roadseg.evaluation.settings import EvaluationSettings
from roadseg.parallel.executor import Executor
lazy from roadseg.raster.io.source_factory import open_source
lazy from roadseg.raster.masks.options import MaskOptions
lazy from roadseg.raster.masks.reader import open_mask, sample_mask_batch

if TYPE_CHECKING:
    from roadseg.raster.io.source import RasterSource

type MaskSource = str | RasterSource

_RANGE_WINDOW_SIZE_PX = 2048


def assign_mask_options(
    settings: EvaluationSettings, pairs: Sequence[InputPair]
) -> tuple[EvaluationSettings, EvaluationSettings]:
    """Return the settings for the predictions and for the ground truth, each without the options that do not apply.

    `full_scale` and `band` describe the predictions, unless those have no masks or a single band. Ground truth that
    needs `band` gets it too. If only one of the two has multi-class rasters, the other does not get `road_class`.
    """
    if settings.road_class is None and settings.band is None and settings.full_scale is None:
        return settings, settings
    MaskOptions.from_arguments(settings.road_class, settings.band, None)  # validates the values
    MaskOptions.from_arguments(None, None, settings.full_scale)
    prediction_sources = list_mask_sources(pair.prediction for pair in pairs if pair.prediction)
    truth_sources = list_mask_sources(pair.truth for pair in pairs)
    prediction = replace(settings, road_class=None)
    truth = replace(prediction, full_scale=None) if prediction_sources else prediction

    if settings.band is not None:
        if _has_several_bands(prediction_sources):
            truth_without_band = replace(truth, band=None)
            if not (_has_several_bands(truth_sources) and _requires_selection(truth_sources, truth_without_band)):
                truth = truth_without_band
        elif _has_several_bands(truth_sources):
            prediction = replace(prediction, band=None)

    if settings.road_class is not None:
        is_prediction_multiclass = _requires_selection(prediction_sources, prediction)
        is_truth_multiclass = _requires_selection(truth_sources, truth)
        if is_prediction_multiclass or not (is_truth_multiclass or prediction.full_scale):
            prediction = replace(prediction, road_class=settings.road_class)
        if is_truth_multiclass or not is_prediction_multiclass:
            truth = replace(truth, road_class=settings.road_class)
    return prediction, truth


def add_mask_batch(settings: EvaluationSettings, specs: Iterable[InputSpec], executor: Executor) -> EvaluationSettings:
    """Return `settings` with samples of the masks of `specs`, so that all masks of a directory are decoded alike."""
    if len(sources := list_mask_sources(specs)) < 2:
        return settings
    return replace(settings, mask_batch=sample_mask_batch(sources, **settings.mask_options, map_function=executor.map))


def add_array_encoding(settings: EvaluationSettings, source: MaskSource) -> EvaluationSettings:
    """Return `settings` with 1 declared as road, if `source` is a single band in memory with values from 0 to 1.

    The output of a barely trained model is noise or mostly road, which the detection of the encoding would reject.
    """
    if isinstance(source, str) or source.path is not None or settings.road_class is not None or settings.full_scale:
        return settings
    if source.band_count > 1 or source.palette is not None or source.nbits == 1:  # a boolean array needs no detection
        return settings
    for window in subdivide(Window(0, 0, source.width, source.height), _RANGE_WINDOW_SIZE_PX, _RANGE_WINDOW_SIZE_PX):
        pixels = source.read((1,), window)
        if (pixels > 1).any() or (pixels < 0).any():  # unlike max and min, comparisons ignore NaN
            return settings
    if source.dtype.kind == "f":
        return replace(settings, full_scale=1)
    return settings if source.nodata == 1 else replace(settings, road_class=1)


def list_mask_sources(specs: Iterable[InputSpec]) -> list[MaskSource]:
    """Return the distinct masks of `specs`."""
    return list(dict.fromkeys(spec.mask_source for spec in specs if spec.mask_source is not None))


def _has_several_bands(sources: Iterable[MaskSource]) -> bool:
    """Return True if the first readable one of `sources` has several bands."""
    for source in sources:
        try:
            return open_source(source).band_count > 1
        except InputError:
            continue  # reported when the pair is scored
    return False


def _requires_selection(sources: Iterable[MaskSource], settings: EvaluationSettings) -> bool:
    """Return True if one of `sources` has several classes or bands, of which `settings` select none."""
    for source in sources:
        try:
            open_mask([source], pixel_size_m=1.0, **add_array_encoding(settings, source).mask_options)
        except RoadClassRequiredError:
            return True
        except InputError:
            continue  # reported when the pair is scored
    return False
