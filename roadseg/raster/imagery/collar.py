"""Detecting a collar: a border of constant fill, usually black or white, that is not declared as nodata.

Shadows and roofs can also be pure black or white, so a region of fill is a collar only if it runs along the boundary
of the scene. An interior black region larger than any shadow, such as a file missing from a merged raster, also counts.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from rasterio.windows import Window
lazy from scipy import ndimage

from roadseg.raster.io.footprint import SamplingGrid, compute_midpoints, read_samples
from roadseg.raster.io.mosaic import Mosaic
from roadseg.raster.resample import get_pixel_mapping, map_points
from roadseg.raster.windows import MaskedPixels, get_sample_windows, get_window_slices, pad_window

# Fill values other than 0: white at each bit depth, and values that vendors offset by 1 to differ from nodata.
# ArcGIS pads with 256.
_FILL_VALUES = (1, 9999, 10_000, 99_999, *(2**bits + offset for bits in range(8, 17) for offset in (-2, -1, 0)))
# Any other value must have this fraction and this number of the samples.
_MIN_FILL_FRACTION = 0.005
_MIN_FILL_COUNT = 32
_INTERIOR_SAMPLES_PER_AXIS = 7
# A collar touches the boundary for this fraction of the scene's shorter side or for this distance, whichever is less.
_MIN_CONTACT_FRACTION = 0.2
_MIN_CONTACT_M = 250.0
_MIN_SECTION_FILL_FRACTION = 0.5  # of a section of the boundary of that length, to search the scene for a collar
_MIN_INTERIOR_AREA_M2 = 100_000.0
# Lossy compression leaves ringing in the collar within one JPEG block of the imagery, and a few outliers beyond
# the ringing amplitude.
_RINGING_AMPLITUDE = 20
_RINGING_WIDTH_PX = 8
_LOSSY_TOLERANCE = 2  # of fill beyond the ringing
_OUTLIER_RADIUS_PX = 2


def may_have_collar(mosaic: Mosaic) -> bool:
    """Return True if samples of `mosaic` have nodata, black in the interior, or fill along a section of the boundary.

    This reads little of `mosaic`, whereas `detect_collar` needs samples of all of it.
    """
    sampling_grid = SamplingGrid.from_grid(mosaic.grid)
    columns, rows = sampling_grid.columns, sampling_grid.rows
    edges = [(columns, rows[:1]), (columns[-1:], rows), (columns, rows[-1:]), (columns[:1], rows)]
    windows = get_sample_windows(mosaic.grid.width, mosaic.grid.height, (1, 1), _INTERIOR_SAMPLES_PER_AXIS)
    samples = [*(read_samples(mosaic, *edge) for edge in edges), *map(mosaic.read, windows)]
    if not all(valid_mask.all() for _, valid_mask in samples):
        return True
    top, right, bottom, left, *points = (pixels.reshape(len(pixels), -1) for pixels, _ in samples)
    boundary, interior = np.hstack([top, right, bottom[:, ::-1], left[:, ::-1]]), np.hstack(points)
    pixels = np.hstack([boundary, interior])
    section_length = int(_get_min_contact_count(sampling_grid))
    for fill_value in _find_fill_values(pixels, np.ones(pixels.shape[1], bool), min_count=1):
        is_fill = _match_fill_value(boundary, fill_value, _LOSSY_TOLERANCE)
        fill_counts = np.convolve(np.r_[is_fill, is_fill[:section_length]], np.ones(section_length))
        is_in_interior = fill_value <= 0 and _match_fill_value(interior, fill_value, 0).any()
        if is_in_interior or fill_counts.max() >= _MIN_SECTION_FILL_FRACTION * section_length:
            return True
    return False


@dataclass(frozen=True)
class Collar:
    """A pixel is collar if it has a fill value and its nearest sample is in the region of that value.

    Attributes:
        sampling_grid: The positions of the samples.
        fill_regions: For each fill value, a boolean mask over the samples.
        is_lossy: Whether pixels within _RINGING_AMPLITUDE of a fill value match it.
    """

    sampling_grid: SamplingGrid
    fill_regions: dict[float, ndarray]
    is_lossy: bool

    def compute_mask(self, pixels: ndarray, sample_columns: ndarray, sample_rows: ndarray) -> ndarray:
        """Return a boolean mask of the collar in `pixels`, shape (bands, rows, columns).

        `sample_columns` and `sample_rows` are the sorted indices of the nearest sample to each column and row.
        """
        collar_mask = np.zeros(pixels.shape[1:], bool)
        tolerance = _RINGING_AMPLITUDE if self.is_lossy else 0
        for fill_value, region in self.fill_regions.items():
            if region[sample_rows[0] : sample_rows[-1] + 1, sample_columns[0] : sample_columns[-1] + 1].any():
                is_in_region = region[sample_rows].take(sample_columns, axis=1)
                collar_mask |= is_in_region & _match_fill_value(pixels, fill_value, tolerance)
        return collar_mask

    def read_masked(self, mosaic: Mosaic, window: Window) -> MaskedPixels:
        """Read `window` with the collar invalid. `mosaic` is the one that was sampled, or an overview of it."""
        radius_px = _OUTLIER_RADIUS_PX if self.is_lossy else 0
        padded_window = pad_window(window, 2 * radius_px)
        pixels, valid_mask = mosaic.read(padded_window)
        if valid_mask.any():
            collar_mask = self.compute_mask(pixels, *self._find_nearest_samples(mosaic, padded_window))
            if collar_mask.any():
                # A morphological opening of the imagery removes the outliers. A resampled mosaic is only eroded,
                # because resampling blends the collar into the outermost pixels of the imagery.
                eroded_imagery = ~_dilate_mask(collar_mask | ~valid_mask, radius_px)
                imagery_mask = _dilate_mask(eroded_imagery, radius_px if mosaic.is_aligned else 0)
                valid_mask &= imagery_mask | ~_dilate_mask(collar_mask & valid_mask, radius_px)
                np.copyto(pixels, 0, where=~valid_mask)
        slices = get_window_slices(window, padded_window)
        return pixels[:, *slices], valid_mask[slices]

    def _find_nearest_samples(self, mosaic: Mosaic, window: Window) -> tuple[ndarray, ndarray]:
        """Return the index of the nearest sample column and row for each column and row of `window`."""
        # The mapping is axis-aligned, so the pixels of the diagonal give the positions of all columns and rows.
        diagonal = np.arange(max(window.width, window.height))[:, None] + (window.col_off + 0.5, window.row_off + 0.5)
        x, y = map_points(get_pixel_mapping(mosaic.grid, self.sampling_grid.grid), diagonal).T
        return (
            np.searchsorted(compute_midpoints(self.sampling_grid.columns), x[: window.width]),
            np.searchsorted(compute_midpoints(self.sampling_grid.rows), y[: window.height]),
        )


def detect_collar(mosaic: Mosaic, sampling_grid: SamplingGrid, samples: MaskedPixels) -> Collar | None:
    """Return the collar of `mosaic`, if any, given the result of `sample_mosaic`."""
    pixels, valid_mask = samples
    lossy_images = [image for image in mosaic.images if image.source.is_lossy]
    # Ringing moves pixels away from a declared nodata value, so that value is also treated as a fill value.
    lossy_nodata_values = [value for value in (0, 255) if any(image.nodata == value for image in lossy_images)]
    is_lossy = bool(lossy_images) or not mosaic.is_aligned

    regions = {}
    for fill_value in sorted({*_find_fill_values(pixels, valid_mask, min_count=2), *lossy_nodata_values}):
        fill_mask = _match_fill_value(pixels, fill_value, tolerance=_LOSSY_TOLERANCE if is_lossy else 0) & valid_mask
        if fill_value in lossy_nodata_values:
            fill_mask |= ~valid_mask
        region = _select_collar_regions(fill_mask, valid_mask, sampling_grid, include_interior=fill_value <= 0)
        if region.any():
            regions[fill_value] = region
    if not regions:
        return None

    is_lossy = is_lossy or any(_has_ringing(region, samples, fill_value) for fill_value, region in regions.items())
    if is_lossy:
        margin_samples = int(np.ceil(_RINGING_WIDTH_PX / sampling_grid.step_px)) + 1
    else:
        margin_samples = 2 if sampling_grid.step_px > 1 else 0  # includes the collar pixels between samples
    dilated_regions = {fill_value: _dilate_mask(region, margin_samples) for fill_value, region in regions.items()}
    return Collar(sampling_grid, dilated_regions, is_lossy)


def _get_sample_spacing_m(sampling_grid: SamplingGrid) -> float:
    return sampling_grid.step_px * float(np.prod(sampling_grid.grid.pixel_size_m)) ** 0.5


def _get_min_contact_count(sampling_grid: SamplingGrid) -> float:
    """Return the number of samples in which a collar must touch the boundary."""
    shorter_side = min(len(sampling_grid.rows), len(sampling_grid.columns))
    return max(2.0, min(_MIN_CONTACT_FRACTION * shorter_side, _MIN_CONTACT_M / _get_sample_spacing_m(sampling_grid)))


def _select_collar_regions(
    fill_mask: ndarray, valid_mask: ndarray, sampling_grid: SamplingGrid, *, include_interior: bool
) -> ndarray:
    """Return the components of `fill_mask` along the scene's boundary and, if `include_interior`, very large ones."""
    sample_spacing_m, min_contact_count = _get_sample_spacing_m(sampling_grid), _get_min_contact_count(sampling_grid)
    min_interior_count = max(_MIN_INTERIOR_AREA_M2 / sample_spacing_m**2, 16) if include_interior else np.inf

    # Upper bounds on both counts, which usually avoid importing SciPy and labelling the components.
    padded_invalid = np.pad(~valid_mask, 1, constant_values=True)
    touches_invalid = _dilate_mask(padded_invalid, 1)[1:-1, 1:-1]
    if (
        np.count_nonzero(fill_mask & touches_invalid) < min_contact_count
        and np.count_nonzero(fill_mask) < min_interior_count
    ):
        return np.zeros_like(fill_mask)

    # Only nodata that is connected to the exterior forms the boundary of the scene.
    touches_exterior = touches_invalid
    if not valid_mask.all():
        invalid_labels, _ = ndimage.label(padded_invalid)
        touches_exterior = _dilate_mask(invalid_labels == invalid_labels[0, 0], 1)[1:-1, 1:-1]
    labels, label_count = ndimage.label(fill_mask, np.ones((3, 3)))
    contact_counts = np.bincount(labels[touches_exterior], minlength=label_count + 1)
    sample_counts = np.bincount(labels[fill_mask], minlength=label_count + 1)
    is_collar = (contact_counts >= min_contact_count) | (sample_counts >= min_interior_count)
    region = np.zeros_like(fill_mask)
    region[fill_mask] = is_collar[labels[fill_mask]]
    return region


def _has_ringing(region: ndarray, samples: MaskedPixels, fill_value: float) -> bool:
    """Return True if many samples adjacent to `region` are near `fill_value`, as in a file converted from JPEG."""
    pixels, valid_mask = samples
    neighbors = pixels[:, _dilate_mask(region, 1) & ~region & valid_mask]
    return bool(neighbors.size and _match_fill_value(neighbors, fill_value, _RINGING_AMPLITUDE // 2).mean() > 0.3)


def _find_fill_values(pixels: ndarray, valid_mask: ndarray, min_count: int) -> list[float]:
    """Return the candidate fill values that at least `min_count` valid pixels have in all bands.

    The candidates are 0, a negative minimum such as -9999, the _FILL_VALUES within 1 of the minimum or maximum, and,
    beyond 8 bits, any frequent value outside the range of the imagery.
    """
    gray_values = pixels[0][valid_mask & (pixels == pixels[0]).all(axis=0)]
    if not gray_values.size:
        return []
    minimum, maximum = float(gray_values.min()), float(gray_values.max())
    extreme_values = (
        value for value in _FILL_VALUES if minimum <= value <= maximum and min(value - minimum, maximum - value) <= 1
    )
    candidates = {0, min(minimum, 0), *extreme_values}
    if pixels.dtype != np.uint8:
        candidates |= _find_outlying_values(pixels[0][valid_mask], gray_values)
    return [value for value in candidates if np.count_nonzero(gray_values == value) >= min_count]


def _find_outlying_values(band_values: ndarray, gray_values: ndarray) -> set[float]:
    """Return the frequent `gray_values` that are above or below nearly all other `band_values`."""
    values, counts = np.unique(gray_values, return_counts=True)
    outlying_values = set()
    for value in values[counts >= max(_MIN_FILL_FRACTION * band_values.size, _MIN_FILL_COUNT)].tolist():
        other_values = band_values[band_values != value]
        # In a drawing with few colours, a constant background is not fill.
        is_natural_image = len(np.unique(other_values)) >= min(16, other_values.size // 2)
        if (
            is_natural_image
            and min((other_values < value).sum(), (other_values > value).sum()) <= other_values.size / 200
        ):
            outlying_values.add(value)
    return outlying_values


def _match_fill_value(pixels: ndarray, fill_value: float, tolerance: int) -> ndarray:
    """Return a mask of the pixels whose bands all equal `fill_value`. `tolerance` applies only to uint8 pixels."""
    if tolerance and pixels.dtype == np.uint8:
        return (pixels.min(axis=0) >= fill_value - tolerance) & (pixels.max(axis=0) <= fill_value + tolerance)
    return np.all(pixels == fill_value, axis=0)


def _dilate_mask(mask: ndarray, radius: int) -> ndarray:
    """Return `mask` dilated by a square of side 2 * radius + 1."""
    dilated = mask.copy()
    for _ in range(radius):
        for view in (dilated, dilated.T):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return dilated
