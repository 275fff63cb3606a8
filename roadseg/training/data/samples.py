"""Training samples, as plain arrays at the model's ground resolution, and the options for reading them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from roadseg.raster.imagery.stretch import Stretch

CENTRE_HALF_WIDTH_M = 3.5  # centre lines are buffered by this distance for training and validation
MAX_SAMPLE_SIDE_PX = 2048
MAX_SEGMENT_LENGTH_PX = 64
SET_WEIGHT_RANGE = (0.001, 1000.0)
_SET_SIZE_EXPONENT = 0.7  # less than 1, which oversamples small sets

# An order-preserving parallel `map`, such as `ThreadExecutor.map`.
MapFunction = Callable[..., Iterable[Any]]


@dataclass(frozen=True)
class DatasetOptions:
    """Where imagery and labels are, and how to read them.

    A set's `dataset.toml` takes precedence over `pixel_size_m` and `mask_kind`.
    """

    training_paths: Sequence[Path]
    validation_paths: Sequence[Path] = ()
    labels_path: Path | None = None  # one label file for all images, or a directory of label files
    bands: Sequence[int] | None = None
    pixel_size_m: float | None = None  # of files without georeferencing
    mask_kind: str = "surface"
    road_class: int | tuple[int, ...] | None = None
    layer: str | None = None
    allow_unlabelled: bool = False  # accept training images that have no label file


@dataclass(frozen=True)
class Sample:
    """An image and its labels. `valid_mask`, `distance` and `road_coverage` are uint8 of shape (height, width)."""

    pixels: ndarray  # (height, width, 1 or 3), before the stretch
    stretch: Stretch
    valid_mask: ndarray  # 255 where there is both imagery and a label, else 0
    distance: ndarray  # to the nearest centre line, in units of `DISTANCE_STEP_M`
    road_coverage: ndarray  # the fraction of each pixel that is labelled road, 0 to 255
    is_surface: bool  # True if `road_coverage` is the road surface, False if it is buffered centre lines
    segments: ndarray  # of the centre lines, (n, 4): x0, y0, x1, y1 in pixels
    pixel_size_m: float
    has_labels: bool = True  # if False, `valid_mask` covers all imagery, and only a teacher provides targets
    teacher_probabilities: ndarray | None = None  # (2, height, width), uint8: centre, then surface

    @property
    def road_length_px(self) -> float:
        """The length of the labelled roads, or an estimate from the teacher if there are no labels."""
        if self.has_labels or self.teacher_probabilities is None:
            return np.hypot(*(self.segments[:, 2:] - self.segments[:, :2]).T).sum()
        road_area_px = int(np.count_nonzero(self.teacher_probabilities[0] >= 128))
        return road_area_px * self.pixel_size_m / (2 * CENTRE_HALF_WIDTH_M)

    def get_window(self, rows: slice, columns: slice) -> Self:
        """Return a view of `rows` and `columns`, with the segments that start there. Drops any teacher's labels."""
        segments = self.segments - np.tile([columns.start, rows.start], 2)
        valid_mask = self.valid_mask[rows, columns]
        is_inside = ((segments[:, :2] >= 0) & (segments[:, :2] <= valid_mask.shape[::-1])).all(axis=1)
        return replace(
            self,
            pixels=self.pixels[rows, columns],
            valid_mask=valid_mask,
            distance=self.distance[rows, columns],
            road_coverage=self.road_coverage[rows, columns],
            segments=segments[is_inside],
            teacher_probabilities=None,
        )


@dataclass(frozen=True)
class SampleSet:
    """The samples from one source. Training weights each set, and validation scores each set, separately."""

    name: str
    samples: list[Sample]
    weight: float = 1.0  # multiplies the set's sampling probability

    @cached_property
    def sampling_probabilities(self) -> ndarray:
        """The probability of each sample, roughly proportional to the square root of its road length."""
        lengths_px = np.array([sample.road_length_px for sample in self.samples])
        # The offset keeps samples without roads in use, as negative examples.
        weights = np.sqrt(lengths_px + lengths_px.mean() / 10 + 1, dtype=float)
        return weights / weights.sum()


class DataSplit(NamedTuple):
    training: list[SampleSet]
    validation: list[SampleSet]


def compute_set_probabilities(sample_sets: Sequence[SampleSet]) -> ndarray:
    """Return the probability that a crop comes from each of `sample_sets`."""
    weights = np.array(
        [sample_set.weight * len(sample_set.samples) ** _SET_SIZE_EXPONENT for sample_set in sample_sets]
    )
    return weights / weights.sum()


def is_number_in_range(value: object, low: float, high: float) -> bool:
    """Return True if the parsed `value` is a number from `low` to `high`. Booleans and NaN are not."""
    return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high
