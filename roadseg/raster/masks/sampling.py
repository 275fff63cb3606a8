"""Selecting the road band of one mask file, and sampling its values."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from rasterio.windows import Window, subdivide

from roadseg.errors import InputError, RoadClassRequiredError
from roadseg.raster.io.mosaic import RasterImage
from roadseg.raster.masks.decoders import ClassDecoder, LinearDecoder, MaskDecoder
from roadseg.raster.masks.detection import (
    MAX_CLASS_COUNT,
    MaskSummary,
    find_full_scale,
    has_only_thin_regions,
    summarize_sample,
)
from roadseg.raster.windows import MaskedPixels, get_sample_windows

_MAX_FULL_SAMPLE_PIXEL_COUNT = 1600**2
# Shapes are (rows, columns).
_SAMPLE_WINDOW_SHAPE = (128, 512)
_SAMPLE_WINDOWS_PER_AXIS = 5
_SEARCH_CHUNK_SHAPE = (512, 4096)
_MAX_CLASS_COUNT_WITH_NBITS = 8
_MIN_SOFTMAX_SUM_RATIO = 0.97  # of the lowest per-pixel sum of the bands to the highest
_PRECHECK_STRIDE_PX = 16  # a subsample rules out most non-binary arrays without a full pass
_logger = logging.getLogger("roadseg")


@dataclass(frozen=True)
class MaskSample:
    """The result of sampling a file. `bands` and `nodata` replace those of its RasterImage."""

    bands: tuple[int, ...]
    nodata: float | None
    summary: MaskSummary
    is_gray: bool  # the image has several bands, all equal
    nodata_is_background: bool  # all pixels except roads are marked as invalid


def sample_mask(image: RasterImage) -> MaskSample:
    """Sample `image`. Raise InputError if it has several bands and none can be identified as the road band."""
    source = image.source
    pixels, valid_mask = read_sample(image)
    is_array_without_metadata = source.path is None and source.crs is None and not get_scale_and_offset(image)
    if is_array_without_metadata and len(pixels) == 1 and (decoder := _find_unit_range_decoder(pixels)):
        summary = MaskSummary("binary", (0, 1), decoder=decoder)
        return MaskSample(image.bands, image.nodata, summary, is_gray=False, nodata_is_background=False)
    is_blank = not valid_mask.all() and not pixels.any()
    if is_blank and image.nodata in (1, 255) and has_only_thin_regions(~valid_mask):
        _logger.warning("%s: its road value %g is declared as nodata; ignoring the nodata value", source, image.nodata)
        return sample_mask(replace(image, nodata=None))
    if is_blank and image.alpha_band:
        # GDAL tags the last of four 8-bit bands as alpha by default. It is a class if the other bands hide data.
        opaque_pixels, _ = read_sample(replace(image, alpha_band=None))
        if opaque_pixels.shape == pixels.shape and np.ptp(opaque_pixels[:, ~valid_mask], axis=1).any():
            raise create_band_error(image)

    bands, is_gray = image.bands, len(pixels) > 1 and bool((pixels == pixels[0]).all())
    if is_gray:
        pixels = pixels[:1]
    elif len(pixels) == 2 and _is_softmax(pixels[:, valid_mask]):
        index = int(pixels.mean(axis=(1, 2)).argmin())
        bands, pixels = (bands[index],), pixels[index : index + 1]
    elif len(pixels) > 1 and image.pixel_format != (3, np.uint8):
        raise create_band_error(image)

    has_only_roads = not valid_mask.all() and has_only_thin_regions(valid_mask)
    if has_only_roads and is_blank and image.alpha_band:  # black roads on a transparent background
        summary = MaskSummary("binary", (0,), decoder=ClassDecoder((0,)))
        return MaskSample(bands, image.nodata, summary, is_gray, nodata_is_background=True)
    nodata_is_background = has_only_roads and bool(pixels.any(axis=0)[valid_mask].all())
    # A declared scale rules out labels. With a declared bit depth, more than a few levels are probabilities.
    max_class_count = (
        0 if get_scale_and_offset(image) else _MAX_CLASS_COUNT_WITH_NBITS if get_nbits(image) else MAX_CLASS_COUNT
    )
    valid_mask |= nodata_is_background
    summary = summarize_sample(pixels, valid_mask, max_class_count=max_class_count, is_lossy=source.is_lossy)
    return MaskSample(bands, image.nodata, summary, is_gray, nodata_is_background)


def find_road_band(descriptions: tuple[str, ...]) -> int | None:
    """Return the 1-based number of the only band whose lower-case description names roads, if any."""
    word_sets = [set(re.findall("[a-z]+", description)) for description in descriptions]
    matches = [bool(words & {"road", "roads"}) and not words & {"no", "non", "not"} for words in word_sets]
    return matches.index(True) + 1 if sum(matches) == 1 else None


def get_scale_and_offset(image: RasterImage) -> tuple[float, float] | None:
    """Return the scale and offset that `image` declares for its first band, if any."""
    scale, offset = image.source.scales[image.bands[0] - 1], image.source.offsets[image.bands[0] - 1]
    return (scale, offset) if scale > 0 and (scale, offset) != (1, 0) and image.palette is None else None


def get_nbits(image: RasterImage) -> int | None:
    """Return the declared bit depth of `image`, if its values can be probabilities at that depth."""
    nbits = image.source.nbits
    return nbits if nbits and nbits > 2 and image.source.dtype.kind == "u" and image.palette is None else None


def create_band_error(image: RasterImage) -> InputError:
    return RoadClassRequiredError(
        f"{image.source}: has {image.source.band_count} bands of {image.source.dtype}, none of them named 'road'; "
        "select the road band with --band, or use `roadseg predict` for imagery"
    )


def is_fully_sampled(image: RasterImage) -> bool:
    """Return True if `read_sample` returns every pixel of `image`."""
    return image.source.width * image.source.height <= _MAX_FULL_SAMPLE_PIXEL_COUNT


def read_sample(image: RasterImage) -> MaskedPixels:
    """Return all pixels of a small mask, or evenly spaced windows of a large one, stacked vertically.

    If the windows are inconclusive, the file is searched, and the chunk with the widest range is appended.
    """
    full_window = Window(0, 0, image.source.width, image.source.height)
    if is_fully_sampled(image):
        return image.read(full_window)
    windows = get_sample_windows(full_window.width, full_window.height, _SAMPLE_WINDOW_SHAPE, _SAMPLE_WINDOWS_PER_AXIS)
    sample = _stack_windows(image, windows)
    if _is_conclusive(sample[0]):
        return sample
    low, high = sample[0].min(axis=(1, 2)), sample[0].max(axis=(1, 2))
    window_sample, width = sample, windows[0].width
    for chunk in subdivide(full_window, *_SEARCH_CHUNK_SHAPE):
        pixels, _ = image.read(chunk)
        chunk_low, chunk_high = pixels.min(axis=(1, 2)), pixels.max(axis=(1, 2))
        if (chunk_low < low).any() or (chunk_high > high).any():
            low, high = np.minimum(low, chunk_low), np.maximum(high, chunk_high)
            lefts = range(chunk.col_off, chunk.col_off + chunk.width, width)
            parts = _stack_windows(image, [Window(left, chunk.row_off, width, chunk.height) for left in lefts])
            sample = _concatenate_samples([window_sample, parts])
            if _is_conclusive(sample[0]):
                break
    return sample


def _stack_windows(image: RasterImage, windows: list[Window]) -> MaskedPixels:
    return _concatenate_samples([image.read(window) for window in windows])


def _concatenate_samples(samples: list[MaskedPixels]) -> MaskedPixels:
    pixel_arrays, valid_masks = zip(*samples, strict=True)
    return np.concatenate(pixel_arrays, axis=1), np.concatenate(valid_masks)


def _is_conclusive(pixels: ndarray) -> bool:
    """Return True if `pixels` have exactly two values, or a maximum that identifies a full scale."""
    low, high = pixels.min(), pixels.max()
    if not np.ptp(pixels, axis=(1, 2)).any():
        return False
    return find_full_scale(high) is not None or bool(((pixels == low) | (pixels == high)).all())


def _find_unit_range_decoder(pixels: ndarray) -> MaskDecoder | None:
    """Return the decoder that reads `pixels` from 0 to 1 as they are, or None if they exceed that range.

    This is the convention for arrays, and the only valid interpretation of the noisy output of a partly trained model.
    An array that is high except for strips as wide as roads is detected as its file would be.
    """
    if pixels.max() > 1 or pixels.min() < 0:
        return None
    if np.mean(pixels[:, ::7, ::7] > 0.5) > 0.5:
        summary = summarize_sample(pixels, np.ones(pixels.shape[1:], bool), max_class_count=2, is_lossy=False)
        if summary.kind != "texture" and summary.strip_width_px > 3 and summary.road_value == summary.values[0]:
            return None
    is_binary = pixels.dtype.kind != "f" or all(
        np.array_equal(values, np.rint(values))
        for values in (pixels[:, ::_PRECHECK_STRIDE_PX, ::_PRECHECK_STRIDE_PX], pixels)
    )
    return ClassDecoder((1,)) if is_binary else LinearDecoder((0,), (1,))


def _is_softmax(values: ndarray) -> bool:
    """Return True if the bands of `values`, shape (bands, pixels), add up to a constant."""
    totals = values.sum(axis=0, dtype=np.float32)
    return bool(totals.min() > _MIN_SOFTMAX_SUM_RATIO * totals.max())
