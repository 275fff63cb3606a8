"""The contrast stretch that converts a scene to 8-bit RGB.

Training from a pack imports this module, so it must run on Python 3.12 and without geospatial libraries.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

_PERCENTILES = (0.5, 50.0, 99.5)
# Lower bounds on the input range, as a multiple of the noise and as a fraction of the upper percentile. They prevent
# the noise of a featureless scene, such as open water, from being stretched over all grey levels.
_MIN_RANGE_TO_NOISE = 24.0
_MIN_RANGE_TO_LEVEL = 0.2
# Lossy compression removes that noise but leaves quantisation steps. If integer data spans fewer values than this,
# the gain decreases with the range.
_MIN_INTEGER_RANGE = 32.0
# Raw sensor values, and scenes with clouds or deep shadow, have a dark median. Gamma raises it towards this level.
_TARGET_MEDIAN = 0.35
_MIN_GAMMA = 0.5
# A value is an outlier, such as undeclared fill or a cloud, if it is this many spreads beyond the quartiles. The
# spread is the interquartile range, or this fraction of the median if that is larger.
_OUTLIER_SPREADS = 12.0
_MIN_SPREAD_TO_LEVEL = 0.4
_MIN_INTEGER_SPREAD = 22.0  # so that 8-bit data has no outliers


@dataclass(frozen=True)
class Stretch:
    """A percentile stretch with gamma correction: 255 * clip((value - low) / (high - low), 0, 1) ** gamma.

    The fit is invariant to gain and offset, so 11-bit, reflectance, dark and hazy copies of a scene give nearly the
    same output.

    Attributes:
        low: For each band, the value that maps to 0.
        high: For each band, the value that maps to 255.
        gamma: The exponent, shared by all bands.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float

    @classmethod
    def fit(cls, sample: ndarray, *, is_integer: bool = False) -> "Stretch":
        """Fit a stretch to a sample of a scene.

        Args:
            sample: Floats at the model's resolution, shape (rows, columns, bands), NaN where invalid. Only pixels
                within a row must be adjacent, so windows from different parts of the scene can be stacked.
            is_integer: Whether the file has an integer data type.
        """
        low, median, high, noise = np.transpose(
            [_summarize_band(band, is_integer) for band in np.moveaxis(sample, -1, 0)]
        )
        low, high, gamma = compute_stretch_parameters(low, median, high, noise, is_integer=is_integer)
        return cls(tuple(low.tolist()), tuple(high.tolist()), float(gamma))

    def apply(self, pixels: ndarray) -> ndarray:
        """Convert `pixels`, shape (..., bands), to uint8 RGB, shape (..., 3). One band becomes grey, and NaN 0."""
        rgb = np.empty((*pixels.shape[:-1], 3), np.uint8)
        for band_index, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            band = pixels[..., band_index]
            if band.dtype in (np.uint8, np.uint16):
                lookup_table = self._stretch_values(np.arange(np.iinfo(band.dtype).max + 1), low, high)
                rgb[..., band_index] = lookup_table.take(band)
            else:
                rgb[..., band_index] = self._stretch_values(band, low, high)
        if len(self.low) == 1:
            rgb[..., 1:] = rgb[..., :1]
        return rgb

    def _stretch_values(self, values: ndarray, low: float, high: float) -> ndarray:
        # Unlike np.clip, np.fmax replaces NaN with 0.
        normalized = np.fmin(np.fmax((values.astype(np.float32) - low) / (high - low), 0), 1)
        return (normalized**self.gamma * 255 + 0.5).astype(np.uint8)


def compute_stretch_parameters(
    low: ndarray, median: ndarray, high: ndarray, noise: ndarray, *, is_integer: bool
) -> tuple[ndarray, ndarray, ndarray]:
    """Return the `low`, `high` and `gamma` of the stretches for the given statistics, each of shape (..., bands)."""
    min_range = np.maximum(_MIN_RANGE_TO_NOISE * noise, _MIN_RANGE_TO_LEVEL * np.abs(high))
    if is_integer:
        min_range = np.maximum(min_range, _MIN_INTEGER_RANGE**2 / np.maximum(high - low, 4))
    value_range = np.maximum(high - low, min_range)
    value_range[value_range == 0] = 1
    low = low - (value_range - (high - low)) * _TARGET_MEDIAN
    normalized_median = np.clip(((median - low) / value_range).mean(axis=-1), 1e-3, _TARGET_MEDIAN)
    return low, low + value_range, np.maximum(np.log(_TARGET_MEDIAN) / np.log(normalized_median), _MIN_GAMMA)


def compute_outlier_limits(
    lower_quartile: ndarray, median: ndarray, upper_quartile: ndarray, *, is_integer: bool
) -> tuple[ndarray, ndarray]:
    """Return the lowest and highest values that count as imagery in a sample with the given quartiles."""
    spread = np.maximum(upper_quartile - lower_quartile, _MIN_SPREAD_TO_LEVEL * np.abs(median))
    spread = (
        np.maximum(spread, _MIN_INTEGER_SPREAD) if is_integer else np.where(spread > 0, spread, _MIN_INTEGER_SPREAD)
    )
    return lower_quartile - _OUTLIER_SPREADS * spread, upper_quartile + _OUTLIER_SPREADS * spread


def _summarize_band(band: ndarray, is_integer: bool) -> tuple[float, ...]:
    """Return the _PERCENTILES of the finite values of `band` that are not outliers, and its noise."""
    values = np.sort(band[np.isfinite(band)])
    if not values.size:
        return 0.0, 127.0, 255.0, 0.0
    minimum, maximum = compute_outlier_limits(*values[np.arange(1, 4) * values.size // 4], is_integer=is_integer)
    values = values[np.searchsorted(values, minimum) : np.searchsorted(values, maximum, side="right")]
    return *np.percentile(values, _PERCENTILES), _estimate_noise(band)


def _estimate_noise(band: ndarray) -> float:
    """Return the mean of the lowest 75% of the absolute differences between horizontally adjacent pixels.

    The median is unsuitable: in 8-bit data it is an integer, and often 0.
    """
    differences = np.abs(np.diff(band, axis=1))
    differences = differences[np.isfinite(differences)]
    return np.sort(differences)[: differences.size * 3 // 4].mean() if differences.size > 1 else 0.0
