"""The host's part of sampling: choosing random crops, and copying their bounding boxes out of the sample cache.

Only these windows reach the training device, so a dataset need fit neither there nor in memory.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from roadseg.raster.imagery.stretch import Stretch
from roadseg.training.data.distance import MAX_DISTANCE_STEPS
from roadseg.training.data.photometric import augment_stretch
from roadseg.training.data.samples import Sample, SampleSet, compute_set_probabilities

_MAX_CENTRE_ATTEMPTS = 200  # enough to find a small labelled area in a large scene
_MAX_ROADLESS_REJECTIONS = 3
_ROADLESS_ACCEPTANCE_PROBABILITY = 0.4
_WARP_PROBABILITY = 0.6  # of an arbitrary rotation and scale, instead of a multiple of 90 degrees


class _Crop(NamedTuple):
    sample: Sample
    slices: tuple[slice, slice]  # the crop's bounding box in `sample`
    transform: list[list[float]]
    scale: float
    stretch: Stretch


@dataclass(frozen=True)
class CropWindows:
    """The bounding boxes of a batch's crops, padded with invalid pixels to one (height, width)."""

    pixels: ndarray  # (batch, height, width, 3), before the stretch; uint8 if every sample is, else float32
    labels: ndarray  # (batch, 3, height, width), uint8: `valid_mask`, `distance` and `road_coverage`
    teacher_probabilities: ndarray | None  # (batch, 2, height, width), uint8
    transforms: ndarray  # (batch, 2, 3): (x, y, 1) from the crop's centre to (x, y) in the window, in pixels
    scales: ndarray  # (batch,): window pixels per crop pixel
    stretches: ndarray  # (batch, 3, 3): the low value, high value and gamma of each band
    has_surface: ndarray  # (batch,)
    has_labels: ndarray  # (batch,)


def _has_road(sample: Sample, slices: tuple[slice, ...]) -> bool:
    if sample.has_labels or sample.teacher_probabilities is None:
        return sample.distance[slices].min() < MAX_DISTANCE_STEPS
    return sample.teacher_probabilities[0][slices].max() >= 128


def _sample_crop_centre(sample: Sample, crop_px: int, rng: Generator, *, flips_only: bool) -> ndarray:
    """Return a random (row, column) by rejection sampling, which prefers crops that have valid pixels and roads.

    With `flips_only`, the crop stays inside an image that can contain it, and roads are not preferred.
    """
    shape = np.array(sample.valid_mask.shape)
    # Crops may extend slightly past the image, as inference tiles do at a scene's border and next to nodata.
    margin_px = np.minimum(crop_px // 2 if flips_only else crop_px * 7 // 16, shape // 2)
    for attempt in range(_MAX_CENTRE_ATTEMPTS):
        centre = rng.integers(margin_px, shape - margin_px, endpoint=True)
        # Every eighth pixel is enough for this test.
        slices = tuple(
            slice(start, stop, 8) for start, stop in zip(centre - margin_px, centre + margin_px + 1, strict=True)
        )
        if not sample.valid_mask[slices].any():
            continue
        if flips_only or attempt >= _MAX_ROADLESS_REJECTIONS or _has_road(sample, slices):
            break
        if rng.random() < _ROADLESS_ACCEPTANCE_PROBABILITY:
            break
    return centre


def _choose_crop(sample_set: SampleSet, crop_px: int, rng: Generator, *, flips_only: bool) -> _Crop:
    """Choose a sample of `sample_set`, and a crop's position, rotation, flip, scale and stretch."""
    probabilities = None if flips_only else sample_set.sampling_probabilities
    sample = sample_set.samples[rng.choice(len(sample_set.samples), p=probabilities)]
    is_warped = not flips_only and rng.random() < _WARP_PROBABILITY
    angle = rng.uniform(0, 2 * math.pi) if is_warped else rng.integers(4) * math.pi / 2
    scale = math.exp(rng.uniform(-0.35, 0.25)) if is_warped else 1.0
    flip_sign = rng.choice((-1, 1))
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)

    radius_px = round(crop_px / 2 * (abs(cos) + abs(sin))) + is_warped  # interpolation reads one more pixel
    centre = _sample_crop_centre(sample, crop_px, rng, flips_only=flips_only)
    start, stop = np.maximum(centre - radius_px, 0), np.minimum(centre + radius_px, sample.valid_mask.shape)
    slices = slice(start[0], stop[0]), slice(start[1], stop[1])
    centre_y, centre_x = centre - start
    transform = [[flip_sign * cos, -sin, centre_x], [flip_sign * sin, cos, centre_y]]
    stretch = sample.stretch if flips_only else augment_stretch(sample, slices, rng)
    return _Crop(sample, slices, transform, scale, stretch)


def read_crop_windows(
    sample_sets: list[SampleSet], batch_size: int, crop_px: int, rng: Generator, *, flips_only: bool = False
) -> CropWindows:
    """Return the windows of `batch_size` random crops. The result depends only on the state of `rng`.

    `flips_only` limits augmentation to flips and 90-degree rotations, and samples a set's images uniformly.
    """
    set_indices = rng.choice(len(sample_sets), batch_size, p=compute_set_probabilities(sample_sets))
    crops = [_choose_crop(sample_sets[index], crop_px, rng, flips_only=flips_only) for index in set_indices]
    shape = np.max([crop.sample.valid_mask[crop.slices].shape for crop in crops], axis=0)
    is_8_bit = all(crop.sample.pixels.dtype == np.uint8 for crop in crops)
    has_teacher = crops[0].sample.teacher_probabilities is not None
    windows = CropWindows(
        pixels=np.zeros((batch_size, *shape, 3), np.uint8 if is_8_bit else np.float32),
        labels=np.zeros((batch_size, 3, *shape), np.uint8),
        teacher_probabilities=np.zeros((batch_size, 2, *shape), np.uint8) if has_teacher else None,
        transforms=np.array([crop.transform for crop in crops]),
        scales=np.array([crop.scale for crop in crops]),
        stretches=np.empty((batch_size, 3, 3)),
        has_surface=np.array([crop.sample.is_surface for crop in crops]),
        has_labels=np.array([crop.sample.has_labels for crop in crops]),
    )
    for index, (sample, slices, _, _, stretch) in enumerate(crops):
        pixels = sample.pixels[slices]
        rows, columns = slice(pixels.shape[0]), slice(pixels.shape[1])
        if pixels.dtype != np.uint8:  # Interpolation would spread NaN and extreme nodata values to valid pixels.
            pixels = np.where((sample.valid_mask[slices] > 0)[..., None] & np.isfinite(pixels), pixels, stretch.low)
        windows.pixels[index, rows, columns] = pixels
        for channel, array in enumerate((sample.valid_mask, sample.distance, sample.road_coverage)):
            windows.labels[index, channel, rows, columns] = array[slices]
        if windows.teacher_probabilities is not None and sample.teacher_probabilities is not None:
            windows.teacher_probabilities[index, :, rows, columns] = sample.teacher_probabilities[:, *slices]
        windows.stretches[index] = np.broadcast_arrays(stretch.low, stretch.high, stretch.gamma)
    return windows
