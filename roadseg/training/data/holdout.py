"""Holding out validation data from training data that comes without any."""

from dataclasses import replace

import numpy as np

from roadseg.training.data.samples import DataSplit, Sample, SampleSet

_MIN_SAMPLE_COUNT = 8  # a smaller set cannot spare whole samples
_MAX_HELD_OUT_SAMPLE_COUNT = 32  # bounds the validation time of a large set
_MIN_STRIP_PX = 64
_MIN_STRIPPED_SIDE_PX = 3 * _MIN_STRIP_PX


def _has_labelled_road(sample: Sample) -> bool:
    return bool(((sample.road_coverage >= 128) & sample.valid_mask).any())


def _split_off_strip(sample: Sample, fraction: float) -> tuple[Sample, Sample | None]:
    """Return the rest of `sample`, and a strip at one end of its longer side. None unless both contain a road."""
    height, width = sample.valid_mask.shape
    length_px = max(height, width)
    strip_px = max(_MIN_STRIP_PX, round(length_px * fraction))
    if length_px < _MIN_STRIPPED_SIDE_PX:
        return sample, None

    def get_part(start: int, stop: int) -> Sample:
        part = slice(start, stop)
        return sample.get_window(*((part, slice(0, width)) if height > width else (slice(0, height), part)))

    first_strip = get_part(strip_px, length_px), get_part(0, strip_px)
    last_strip = get_part(0, length_px - strip_px), get_part(length_px - strip_px, length_px)
    return next((parts for parts in (last_strip, first_strip) if all(map(_has_labelled_road, parts))), (sample, None))


def _split_samples(samples: list[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Return the training and validation parts of one set's `samples`."""
    road_indices = [index for index, sample in enumerate(samples) if len(sample.segments) and sample.has_labels]
    if len(road_indices) < _MIN_SAMPLE_COUNT:
        parts = [_split_off_strip(sample, fraction) for sample in samples]
        return [rest for rest, _ in parts], [strip for _, strip in parts if strip is not None]
    count = min(_MAX_HELD_OUT_SAMPLE_COUNT, max(1, round(len(road_indices) * fraction)))
    held_out = [road_indices[int(position)] for position in (np.arange(count) + 0.5) * len(road_indices) / count]
    return [sample for index, sample in enumerate(samples) if index not in held_out], [samples[i] for i in held_out]


def hold_out_validation(split: DataSplit, fraction: float) -> DataSplit:
    """Move about `fraction` of each set's labelled data to a validation set, unless `split` already has one."""
    if split.validation or not fraction:
        return split
    training, validation = [], []
    for sample_set in split.training:
        kept_samples, held_out_samples = _split_samples(sample_set.samples, fraction)
        training.append(replace(sample_set, samples=kept_samples))
        if held_out_samples:
            validation.append(SampleSet(sample_set.name, held_out_samples))
    return DataSplit(training, validation)
