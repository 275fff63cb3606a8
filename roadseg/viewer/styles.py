"""Classification of features by an attribute, with a colour and a legend label for each class."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from bokeh.palettes import Plasma256, Set3
from numpy import ndarray

from roadseg.graph.attributes import Attributes
from roadseg.raster.output.preview import FALSE_NEGATIVE_COLOR, FALSE_POSITIVE_COLOR, TRUE_POSITIVE_COLOR

_BLUE, _RED, _YELLOW = (
    f"#{bytes(color).hex()}" for color in (TRUE_POSITIVE_COLOR, FALSE_NEGATIVE_COLOR, FALSE_POSITIVE_COLOR)
)
_GRAY = "#b8bec8"
_RAMP_START = 70  # darker colours of the palette are invisible on imagery and on the dark background
_COLORED_COMPONENT_COUNT = 6


class Style(NamedTuple):
    """The classes of one attribute. The last class holds the features that fit no other."""

    labels: list[str]
    colors: list[str]
    class_indices: ndarray  # (features,) uint8


def _create_style(masks: Sequence[ndarray], labels: list[str], colors: Sequence[str], other_label: str) -> Style:
    """Assign each feature to the first class whose mask is true."""
    class_indices = np.select(masks, list(range(len(masks))), len(masks)).astype(np.uint8)
    return Style([*labels, other_label], [*colors, _GRAY], class_indices)


def classify_by_breaks(values: ndarray, breaks: Sequence[float], unit: str = "") -> Style:
    """Return a graduated style with the class boundaries `breaks`. Values that are not numbers have no class."""
    numbers = np.array([value if isinstance(value, int | float) else np.nan for value in values.tolist()], float)
    ranges = [f"{low:g} to {high:g}{unit}" for low, high in pairwise(breaks)]
    labels = [f"below {breaks[0]:g}{unit}", *ranges, f"{breaks[-1]:g}{unit} or more"]
    colors = [Plasma256[index] for index in np.linspace(_RAMP_START, 255, len(labels)).astype(int)]
    masks = [*(numbers < limit for limit in breaks), numbers >= breaks[-1]]
    return _create_style(masks, labels, colors, "no value")


def _classify_by_category(values: ndarray, color_by_value: dict[str, str]) -> Style:
    masks = [values.astype(object) == value for value in color_by_value]
    labels = [value.replace("_", " ") for value in color_by_value]
    return _create_style(masks, labels, list(color_by_value.values()), "other")


def _classify_components(components: ndarray) -> Style:
    """`components` are numbered in order of decreasing length."""
    ranks = range(_COLORED_COMPONENT_COUNT)
    labels = ["longest", *(f"rank {rank + 1}" for rank in ranks[1:])]
    colors = [_BLUE, _YELLOW, _RED, *Set3[12][5:8]]
    return _create_style([components == rank for rank in ranks], labels, colors, "shorter")


_CATEGORY_COLORS = {
    "match": {"matched": _BLUE, "false_positive": _YELLOW, "false_negative": _RED},
    "change": {"unchanged": _BLUE, "added": _YELLOW, "removed": _RED},
    "source": {"reference": _BLUE, "detected": _YELLOW},
}
# In order of preference for the initial style.
_CLASSIFIERS: dict[str, Callable[[ndarray], Style]] = {
    **{name: partial(_classify_by_category, color_by_value=colors) for name, colors in _CATEGORY_COLORS.items()},
    "confidence": partial(classify_by_breaks, breaks=(0.6, 0.7, 0.8, 0.9)),
    "width_m": partial(classify_by_breaks, breaks=(4, 7, 10, 15), unit=" m"),
}


def build_styles(attributes: Attributes, components: ndarray) -> dict[str, Style]:
    """Return a style for each known column of `attributes` that classifies some feature, and for `components`."""
    styles = {name: classify(attributes[name]) for name, classify in _CLASSIFIERS.items() if name in attributes}
    styles = {name: style for name, style in styles.items() if (style.class_indices < len(style.labels) - 1).any()}
    return styles | {"component": _classify_components(components)}
