"""Detecting the red, green, blue and alpha bands of a raster, whose colour interpretation is often wrong."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roadseg.common.validation import validate_bands
from roadseg.errors import InputError
from roadseg.raster.io.source import RasterSource
from roadseg.raster.windows import get_sample_windows

DEFAULT_RGB_REASON = "red, green and blue"
_RGB_NAMES = ("red", "green", "blue")
_INFRARED = "infrared"
_INFRARED_WORDS = frozenset({"nir", "ir", "infrared", "infra", "nearinfrared", "swir", "mwir", "lwir", "tir"})
_OTHER_BAND_WORDS = frozenset({"edge", "far", "coastal", "deep", "ultra", "mask"})  # as in "red edge"
_NEUTRAL_WORDS = frozenset({"band", "nm", "um", "m"})  # "m" remains of "µm"
_WORLDVIEW_BAND_COUNT = 8
_BAND_COUNTS_WITH_ALPHA = (4, 5, 9)  # 3, 4 or 8 spectral bands and an untagged alpha band


class BandSelection(NamedTuple):
    numbers: tuple[int, ...]  # one or three 1-based band numbers
    reason: str  # shown in the log and by `roadseg info`


def find_alpha_band(source: RasterSource) -> int | None:
    """Return the 1-based number of the alpha band, if any.

    The decision uses a sample of the band's values, because near-infrared is often tagged as alpha.
    """
    is_tagged = "alpha" in source.color_interpretations[1:]
    if not is_tagged and source.band_count not in _BAND_COUNTS_WITH_ALPHA:
        return None
    band = source.color_interpretations.index("alpha", 1) + 1 if is_tagged else source.band_count
    windows = get_sample_windows(source.width, source.height, (32, 128), max_per_axis=3)
    values = np.concatenate([source.read((band,), window).ravel() for window in windows])
    values = values[values > 0]
    if is_tagged:
        return band if not values.size or np.mean(values == values.max()) > 0.5 else None
    return band if values.size and values.min() == values.max() in (255, 65535) else None


def select_bands(
    source: RasterSource, alpha_band: int | None, requested_bands: Sequence[int] | None = None
) -> BandSelection:
    """Return the bands to read as RGB or greyscale: `requested_bands`, or else by the rules in docs/imagery.md."""
    if requested_bands is not None:
        validate_bands(requested_bands)
        if (highest_band := max(requested_bands)) > source.band_count:
            raise InputError(f"{source.name}: has no band {highest_band}; set --bands from 1 to {source.band_count}")
        return BandSelection(tuple(requested_bands), "set by --bands")
    if source.palette is not None:
        return BandSelection((1,), "colour table")
    band_count = source.band_count - (alpha_band is not None)
    described_colors = _parse_color_names(source.descriptions)
    if numbers := _find_rgb_bands(described_colors):
        suffix = "" if numbers == (1, 2, 3) else ", from the band descriptions"
        return BandSelection(numbers, DEFAULT_RGB_REASON + suffix)
    band_colors = [
        color or (_INFRARED if interpretation in _INFRARED_WORDS else None)
        for color, interpretation in zip(described_colors, source.color_interpretations, strict=True)
    ]
    if selection := _select_visible_bands(band_colors, band_count):
        return selection
    if band_count < 3:
        return BandSelection((1,), "panchromatic")
    if numbers := _find_rgb_bands(source.color_interpretations):
        if numbers != (1, 2, 3):
            return BandSelection(numbers, f"{DEFAULT_RGB_REASON}, from the colour interpretation")
        if band_count != _WORLDVIEW_BAND_COUNT:  # WorldView files wrongly tag their first three bands as RGB
            return BandSelection(numbers, DEFAULT_RGB_REASON)

    if band_count == _WORLDVIEW_BAND_COUNT:
        return BandSelection((5, 3, 2), f"{DEFAULT_RGB_REASON} in WorldView's order of 8 bands")
    if band_count == 3:
        return BandSelection((1, 2, 3), DEFAULT_RGB_REASON)
    if source.dtype == np.uint8:
        return BandSelection((1, 2, 3), f"{DEFAULT_RGB_REASON} in the usual order of aerial imagery")
    return BandSelection((3, 2, 1), f"{DEFAULT_RGB_REASON} in the usual order of satellite imagery")


def _find_rgb_bands(band_colors: Sequence[str | None]) -> tuple[int, ...] | None:
    """Return the 1-based positions of red, green and blue in `band_colors`, or None if one is missing."""
    if not set(_RGB_NAMES) <= set(band_colors):
        return None
    return tuple(band_colors.index(color) + 1 for color in _RGB_NAMES)


def _parse_color_names(descriptions: Sequence[str]) -> list[str | None]:
    """Return "red", "green", "blue", "infrared" or None for each lower-case band description.

    If several descriptions name one colour, as "green i" and "green" do, the one with the fewest words has it.
    """
    word_sets = [set(re.findall(r"[a-z]+", description)) - _NEUTRAL_WORDS for description in descriptions]
    colors: list[str | None] = [None] * len(descriptions)
    for index in sorted(range(len(colors)), key=lambda index: len(word_sets[index])):
        words = word_sets[index]
        if len(words) > 1 or re.search(r"\d", descriptions[index]):
            words = words - {"b"}  # the "b" of "b4" means band, not blue
        if words & _INFRARED_WORDS:
            colors[index] = _INFRARED
        elif not words & _OTHER_BAND_WORDS:
            matches = (color for color in _RGB_NAMES if color in words or words == {color[0]})
            colors[index] = next((color for color in matches if color not in colors), None)
    return colors


def _select_visible_bands(band_colors: Sequence[str | None], band_count: int) -> BandSelection | None:
    """Return a selection without infrared for a file that names it among its first three bands, or else None."""
    if _INFRARED not in band_colors[:3]:
        return None
    numbers = [number for number in range(1, band_count + 1) if band_colors[number - 1] != _INFRARED]
    if not numbers:
        return BandSelection((1,), "infrared as greyscale; the file has no visible band")
    if len(numbers) == 1:
        return BandSelection((numbers[0],), "the only visible band, as greyscale")
    if len(numbers) > 2:
        return BandSelection(tuple(numbers[:3]), "the first three bands that are not infrared")
    first, second = numbers
    if band_colors[first - 1] in ("green", "blue") or band_colors[second - 1] == "red":
        first, second = second, first
    return BandSelection((first, second, second), "two visible bands as red, green and blue, without infrared")
