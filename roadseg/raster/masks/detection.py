"""Choosing the decoder of a mask from a summary of its values and those of its batch. docs/masks.md has the rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

from roadseg.errors import InputError, RoadClassRequiredError
from roadseg.raster.masks.decoders import ClassDecoder, LinearDecoder, MaskDecoder, pack_pixel_values

type MaskKind = Literal["binary", "classes", "continuous", "texture"]  # "binary" has at most two values

OVERSHOOT_FACTOR = 1.25  # cubic resampling exceeds the full scale by up to this factor
# The range of maxima that identifies each full scale (the value of probability 1) without a declaration.
_PEAK_RANGE_BY_FULL_SCALE = {
    1: (0, 1.25),
    100: (90, 100),
    127: (115, 127),
    255: (128, 318),
    1000: (990, 1000),
    4095: (3686, 4095),
    10_000: (9000, 10_000),
    32_767: (29_490, 32_767),
    65_535: (32_768, 81_918),
}
MAX_CLASS_COUNT = 64
_MAX_ROAD_WIDTH_PX = 40
_MAX_MINORITY_FRACTION = 0.3
_MIN_ROAD_EXTENT_PX = 128


@dataclass(frozen=True)
class MaskSummary:
    """What a sample of one mask contains. Colours are packed as 0xRRGGBB."""

    kind: MaskKind
    values: tuple[float, ...]  # sorted: all values, or for "continuous" and "texture" only the extremes
    high_fraction: float = 0.0  # of the pixels that are nearer to the highest value than to the background level
    strip_width_px: float = np.inf  # the mean width of the high or the low pixels, whichever are fewer
    decoder: MaskDecoder | None = None  # set if the batch does not matter, as for two anti-aliased colours
    has_probabilities: bool = True  # False for a binary mask with lossy compression
    has_extended_peak: bool = False  # the values near the highest extend as far as a road, unlike faint noise

    @property
    def road_value(self) -> float | None:
        """The highest or lowest value if this sample alone shows that it is road, and otherwise None."""
        if self.high_fraction > 1 - _MAX_MINORITY_FRACTION and self.strip_width_px < _MAX_ROAD_WIDTH_PX:
            return self.values[0]
        return self.values[-1] if 0 < self.high_fraction < _MAX_MINORITY_FRACTION else None


def summarize_sample(pixels: ndarray, valid_mask: ndarray, *, max_class_count: int, is_lossy: bool) -> MaskSummary:
    """Summarize `pixels`, shape (1 or 3, rows, columns), where `valid_mask` is True.

    With a `max_class_count` of 0, the values are never labels.
    """
    band = pack_pixel_values(pixels)
    values = band.ravel() if valid_mask.all() else band[valid_mask]
    low, high = (values.min().item(), values.max().item()) if values.size else (0, 0)
    is_integral = max_class_count and low % 1 == high % 1 == 0
    is_binary = is_integral and np.count_nonzero(values == low) + np.count_nonzero(values == high) >= values.size
    if not is_binary and is_integral and (class_values := _find_class_values(band, values, max_class_count)):
        return MaskSummary("classes", class_values)
    if not is_binary and len(pixels) == 3:
        decoder = _fit_color_decoder(pixels, valid_mask)
        return MaskSummary("continuous" if decoder else "texture", (0, 255), decoder=decoder)
    is_high = band > (low if is_binary else high / 2)
    is_high &= valid_mask
    high_fraction = np.count_nonzero(is_high) / max(values.size, 1)
    width_px = measure_strip_width(is_high if high_fraction <= 0.5 else valid_mask & ~is_high)
    if is_binary:
        extremes = tuple(sorted({low, high}))
        return MaskSummary("binary", extremes, high_fraction, width_px, has_extended_peak=_has_road_extent(is_high))
    is_texture = _has_texture(band, valid_mask, has_strips=3 < width_px < _MAX_ROAD_WIDTH_PX)
    # Lossy compression moves few pixels of a binary mask to the middle of the range.
    is_near_binary = is_lossy and np.mean((values > 63) & (values < 192)) <= 0.1 * min(high_fraction, 1 - high_fraction)
    kind: MaskKind = "texture" if is_texture else "continuous"
    has_extended_peak = _has_road_extent(is_high & (band >= 0.75 * high))
    return MaskSummary(kind, (low, high), high_fraction, width_px, None, not is_near_binary, has_extended_peak)


def select_decoder(
    name: str, summary: MaskSummary, batch: Sequence[MaskSummary], declared_range: tuple[float, float] | None
) -> MaskDecoder:
    """Return the decoder for the mask `name`, or raise InputError if its encoding is ambiguous.

    `batch` summarizes the masks of the same pixel format, including this one. `declared_range` has the values of
    probability 0 and 1, if the file declares them.
    """
    peaks = [other.values[-1] for other in batch if other.kind == "continuous" and not other.decoder]
    low, high = summary.values[0], summary.values[-1]
    if summary.kind == "texture":
        full_scale = declared_range[1] if declared_range else max([1 if high <= OVERSHOOT_FACTOR else 255, *peaks])
        # The probabilities of a tile without roads are noise near one end of the range.
        is_faint = low < 0.1 * full_scale and high < (0.5 if peaks else 0.3) * full_scale
        if not (is_faint or (peaks and low > 0.7 * full_scale)):
            raise RoadClassRequiredError(
                f"{name}: looks like imagery, not a road mask; use `roadseg predict` for imagery, "
                "or set --class, --band or --full-scale for a mask"
            )
    elif not peaks or (summary.kind == "binary" and summary.values == (0, 255) and max(peaks) <= 255):
        return _select_class_decoder(name, summary, batch)

    peak = max([high, *peaks])
    zero, one = declared_range or (0, find_full_scale(peak) or _infer_scale_from_low_peak(name, peak))
    # Cubic resampling undershoots in proportion to the peak. Logits are negative, with a peak far below any scale.
    has_logits = low < min(zero, 0) - 1 and high < (zero + one) / 2
    if low < zero - 0.25 * (one - zero) or high > zero + OVERSHOOT_FACTOR * (one - zero) or has_logits:
        raise InputError(
            f"{name}: its values range from {low:g} to {high:g}, which are not probabilities; "
            "rescale them to the range 0 to 1, and declare any fill value as nodata"
        )
    if high > (zero + one) / 2:
        reference_summaries = [summary] if summary.road_value is not None else batch
        is_inverted = {
            other.road_value == other.values[0] for other in reference_summaries if other.road_value is not None
        }
        if is_inverted == {True}:
            return LinearDecoder((one,), (zero,), summary.has_probabilities)
        if not is_inverted:
            _check_road_fraction(name, summary, f"pass --full-scale {one:g} if high values are road")
    elif not declared_range and 3 < summary.strip_width_px < _MAX_ROAD_WIDTH_PX and summary.road_value == high:
        _check_common_scale(name, summary, one)
    return LinearDecoder((zero,), (one,), summary.has_probabilities)


def find_full_scale(peak: float) -> int | None:
    """Return the full scale that a maximum value of `peak` identifies, if any."""
    return next((scale for scale, (low, high) in _PEAK_RANGE_BY_FULL_SCALE.items() if low <= peak <= high), None)


def measure_strip_width(mask: ndarray) -> float:
    """Return the mean width in pixels of the True regions, or infinity if they cover an edge, as a collar does."""
    if max(edge.mean() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1])) > 0.8:
        return np.inf
    rows, next_rows = mask[2:-3:2, 2:-2], mask[3:-2:2, 2:-2]
    perimeter = np.count_nonzero(rows != next_rows) + np.count_nonzero(rows[:, 1:] != rows[:, :-1])
    return 2 * np.count_nonzero(rows) / perimeter if perimeter else np.inf


def has_only_thin_regions(mask: ndarray) -> bool:
    """Return True if the True pixels of `mask` have the shape of roads."""
    return measure_strip_width(mask) < _MAX_ROAD_WIDTH_PX


class MulticlassError(RoadClassRequiredError):
    """The masks have several `class_values`. The reader, which knows the palette, lists them in the message."""

    def __init__(self, class_values: Iterable[float]) -> None:
        self.class_values = sorted(set(class_values))


def _select_class_decoder(name: str, summary: MaskSummary, batch: Sequence[MaskSummary]) -> ClassDecoder:
    class_values = {value for other in batch if other.kind == "classes" for value in other.values}
    road_values = {other.road_value for other in batch if other.kind == "binary"} - {None}
    has_classes = class_values or (len(road_values) > 1 and not road_values <= {0, 1, 255})
    # A 0/255 mask can share a directory with class rasters.
    if has_classes and (summary.values != (0, 255) or 255 in class_values):
        raise MulticlassError(value for other in batch if other.kind in ("binary", "classes") for value in other.values)
    low, high = summary.values[0], summary.values[-1]
    if summary.road_value is not None:
        return ClassDecoder((summary.road_value,))
    if low == high:
        is_road = high in road_values if road_values else high in (1, 255, 65_535)
        return ClassDecoder((high,) if is_road else ())
    if len(batch_values := road_values & {low, high}) == 1:
        return ClassDecoder(tuple(batch_values))  # type: ignore[arg-type]
    if low != 0:
        return ClassDecoder((low if summary.high_fraction > 0.5 else high,))
    _check_road_fraction(name, summary, f"select the road value with --class 0 or --class {high:.10g}")
    return ClassDecoder((high,))


def _has_road_extent(mask: ndarray) -> bool:
    """Return True if True pixels occur in half of the rows or columns of `mask`, or in _MIN_ROAD_EXTENT_PX of them."""
    projections = mask.any(axis=0), mask.any(axis=1)
    return any(np.count_nonzero(line) >= min(len(line) / 2, _MIN_ROAD_EXTENT_PX) for line in projections)


def _check_common_scale(name: str, summary: MaskSummary, batch_scale: float) -> None:
    """Raise InputError if roads that are faint on `batch_scale` are saturated on another common scale."""
    for scale in (1, 100, 255):
        if summary.has_extended_peak and 0.98 * scale <= summary.values[-1] <= scale < batch_scale / 2:
            raise InputError(
                f"{name}: has roads on a scale of 0 to {scale}, but the other masks have 0 to {batch_scale:g}; "
                f"process it separately, or pass --full-scale {batch_scale:g} if its probabilities are low"
            )


def _check_road_fraction(name: str, summary: MaskSummary, remedy: str) -> None:
    """Raise an error if the high pixels are the majority, and the low ones could be the roads."""
    max_fraction = 0.5 if summary.strip_width_px < _MAX_ROAD_WIDTH_PX else 1 - _MAX_MINORITY_FRACTION
    if summary.high_fraction > max_fraction:
        raise RoadClassRequiredError(
            f"{name}: {summary.high_fraction:.0%} of its pixels are high, so the low ones may be the roads; {remedy}"
        )


def _infer_scale_from_low_peak(name: str, peak: float) -> int:
    """Return the scale for a `peak` that identifies none, or raise InputError if any scale would make it a road."""
    if min((scale for scale in _PEAK_RANGE_BY_FULL_SCALE if scale >= peak), default=0) > 2 * peak:
        return 255 if peak < 255 else 65_535
    raise InputError(
        f"{name}: its maximum of {peak:g} does not identify the value of probability 1; set that with --full-scale"
    )


def _find_class_values(band: ndarray, values: ndarray, max_class_count: int) -> tuple[float, ...] | None:
    """Return the unique `values` if they are labels: few, and small or forming regions, as anti-aliasing does not."""
    if len(np.unique(values[::61])) > max_class_count:
        return None
    labels, counts = np.unique(values, return_counts=True)
    if len(labels) > max_class_count or (labels % 1).any():
        return None
    if labels[-1] >= MAX_CLASS_COUNT and not (len(labels) == 3 and 1 in labels):
        centre = band[1:-1, 1:-1]
        neighbors = (band[:-2, 1:-1], band[2:, 1:-1], band[1:-1, :-2], band[1:-1, 2:])
        interior = centre[np.logical_and.reduce([centre == neighbor for neighbor in neighbors])]
        interior_counts = np.bincount(np.searchsorted(labels, interior), minlength=len(labels))
        if np.count_nonzero(interior_counts > 0.3 * counts) <= max(2, len(labels) // 2):
            return None
    return tuple(labels.tolist())


def _has_texture(band: ndarray, valid_mask: ndarray, *, has_strips: bool) -> bool:
    """Return True if most values are far from both extremes. Constant cells, as in a collar, are excluded."""
    cell_px = min(64, *band.shape)
    rows, columns = (length // cell_px for length in band.shape)
    cells, valid_cells = (
        array[: rows * cell_px, : columns * cell_px].reshape(rows, cell_px, columns, cell_px)[:, ::3]
        for array in (band, valid_mask)
    )
    values = cells[valid_cells & (cells != cells[:, :1, :, :1]).any(axis=(1, 3), keepdims=True)]
    if values.size < 64:
        return False
    low, high = np.percentile(values, (0.5, 99.5))
    fractions = np.histogram(values.clip(low, high), bins=8)[0] / values.size
    is_bimodal = min(fractions[:2].sum(), fractions[-2:].sum()) > fractions[3:5].sum()
    return bool(fractions[1:-1].sum() > 0.45 and fractions[3:5].sum() > 0.03 and not (is_bimodal and has_strips))


def _fit_color_decoder(pixels: ndarray, valid_mask: ndarray) -> LinearDecoder | None:
    """Return the decoder for RGB `pixels` that are close to two colours, or None for imagery."""
    colors = pixels[:, valid_mask].astype(np.float32)
    background = np.median(colors[:, ::7], axis=1)
    distances = np.linalg.norm(colors - background[:, None], axis=0)
    road = np.median(colors[:, distances > 0.6 * distances.max()], axis=1)
    tolerance = 0.25 * np.linalg.norm(road - background)
    is_foreground = distances > tolerance
    outlier_fraction = np.mean(is_foreground & (np.linalg.norm(colors - road[:, None], axis=0) > tolerance))
    # In imagery, even the background varies from pixel to pixel.
    is_noisy = background.max() > 10 and np.mean(np.diff(colors).any(axis=0)) > 0.55
    if is_noisy or outlier_fraction > min(0.08, 0.7 * is_foreground.mean()):
        return None
    return LinearDecoder(tuple(background.tolist()), tuple(road.tolist()), has_probabilities=False)
