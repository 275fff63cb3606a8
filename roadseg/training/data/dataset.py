"""Directories of imagery and labels as a source of samples.

This module imports the geospatial libraries, so training from a pack must not import it.
"""

import filecmp
import logging
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadseg.common.atomic_write import get_file_ids
from roadseg.common.progress import ProgressCallback
from roadseg.errors import InputError, UsageError
from roadseg.graph.extract import extract_network
from roadseg.inputs.pairing import is_raster
from roadseg.parallel.executor import ThreadExecutor
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.masks.reader import sample_mask_batch
from roadseg.training.data.discovery import LabelledImage, SetListing, discover_sets
from roadseg.training.data.distance import DISTANCE_STEP_M
from roadseg.training.data.labels import open_labels
from roadseg.training.data.reader import read_samples
from roadseg.training.data.sample_cache import CachedSample, SampleCache
from roadseg.training.data.samples import DatasetOptions, DataSplit, MapFunction, Sample
from roadseg.training.data.set_config import MASK_KINDS

_MIN_MEAN_SURFACE_WIDTH_M = 1.5  # a mask with narrower roads contains centre lines, not surfaces

_logger = logging.getLogger("roadseg")


def _deduplicate_set_names(listings: list[SetListing]) -> list[SetListing]:
    """Append a number to each repeated name, because a set's name is its key in the log and in a pack."""
    name_counts = Counter(listing.name for listing in listings)
    if len(name_counts) == len(listings):
        return listings
    renamed = [
        replace(listing, name=f"{listing.name}-{number}") if name_counts[listing.name] > 1 else listing
        for number, listing in enumerate(listings, 1)
    ]
    return _deduplicate_set_names(renamed)  # a new name may equal that of another set


def _validate_disjoint_splits(
    training_pairs: list[LabelledImage], validation_pairs: list[LabelledImage], shared_labels_path: Path | None
) -> None:
    """Raise UsageError if both splits use the same image, or the same label file other than `shared_labels_path`.

    Two images are the same if they are one file, or have the same name and content.
    """
    training_file_ids = get_file_ids([pair.image_path for pair in training_pairs])
    training_images_by_name = defaultdict(list)
    for image_path, _ in training_pairs:
        training_images_by_name[image_path.name].append(image_path)
    training_image_by_label = {
        label_path: image_path for image_path, label_path in training_pairs if label_path != shared_labels_path
    }
    for image_path, label_path in validation_pairs:
        is_same_file = bool(get_file_ids([image_path]) & training_file_ids)
        same_name_paths = training_images_by_name[image_path.name]
        if is_same_file or any(filecmp.cmp(image_path, path, shallow=False) for path in same_name_paths):
            raise UsageError(f"{image_path}: is in both the training and the validation data; remove it from one")
        if label_path in training_image_by_label:
            raise UsageError(
                f"{label_path}: matches both {training_image_by_label[label_path]} and {image_path}, because --labels "
                "also applies to validation data; use a separate labels/ directory for each instead"
            )


class _MeasuredSample(NamedTuple):
    """A cached sample, with the areas that are needed to check its set's labels."""

    cached_sample: CachedSample
    road_area_px: float
    buffer_area_px: int  # of the valid pixels within `_MIN_MEAN_SURFACE_WIDTH_M` of a centre line


def _cache_and_measure_sample(sample: Sample, cache: SampleCache) -> _MeasuredSample:
    buffer_mask = (sample.distance <= _MIN_MEAN_SURFACE_WIDTH_M / DISTANCE_STEP_M) & (sample.valid_mask > 0)
    road_area_px = int(sample.road_coverage.sum()) / 255
    return _MeasuredSample(cache.add_sample(sample), road_area_px, int(np.count_nonzero(buffer_mask)))


def _validate_road_area(listing: SetListing, samples: list[_MeasuredSample]) -> None:
    """Raise InputError if the `samples` of `listing` contain no road, or roads too narrow to be surfaces."""
    label_path = next(pair.label_path for pair in listing.pairs if pair.label_path)
    road_area_px = sum(sample.road_area_px for sample in samples)
    if not road_area_px:
        raise InputError(
            f"{label_path}: no labelled road intersects the imagery of set {listing.name}; check the CRS of both"
        )
    # The buffer extends to both sides of the centre line, so it is twice the minimum width.
    if road_area_px < sum(sample.buffer_area_px for sample in samples) / 2:
        raise InputError(
            f"{label_path}: the mean road width in set {listing.name} is under {_MIN_MEAN_SURFACE_WIDTH_M:g} m, "
            "too narrow for a surface mask; pass --mask-kind centreline"
        )


class DirectoryDataset:
    """The images and labels that `options` specifies. The constructor lists the files, and `read_split` reads them."""

    def __init__(self, options: DatasetOptions) -> None:
        if options.mask_kind not in MASK_KINDS:
            raise UsageError(f"--mask-kind must be {' or '.join(MASK_KINDS)}, got {options.mask_kind!r}")
        training_listings = discover_sets(
            *options.training_paths,
            split="train",
            labels_path=options.labels_path,
            allow_unlabelled=options.allow_unlabelled,
            excluded_paths=options.validation_paths,
        )
        validation_listings = discover_sets(
            *(options.validation_paths or options.training_paths),
            split="val",
            labels_path=options.labels_path,
            require_split_directory=not options.validation_paths,
        )
        training_pairs = [pair for listing in training_listings for pair in listing.pairs]
        validation_pairs = [pair for listing in validation_listings for pair in listing.pairs]
        _validate_disjoint_splits(training_pairs, validation_pairs, options.labels_path)
        self._options = options
        self._training_listings = _deduplicate_set_names(training_listings)
        self._validation_listings = _deduplicate_set_names(validation_listings)
        self.input_paths = [path for pair in training_pairs + validation_pairs for path in pair if path]

    def read_split(
        self, resolution_m: float, cache: SampleCache, map_function: MapFunction, progress: ProgressCallback
    ) -> DataSplit:
        """Resample all images and labels to `resolution_m` metres per pixel, and store them in `cache`."""
        training, validation = (
            {listing.name: self._read_set(listing, resolution_m, cache, map_function, progress) for listing in listings}
            for listings in (self._training_listings, self._validation_listings)
        )
        return cache.map_split(
            training, validation, {listing.name: listing.config.weight for listing in self._training_listings}
        )

    def _read_set(
        self,
        listing: SetListing,
        resolution_m: float,
        cache: SampleCache,
        map_function: MapFunction,
        progress: ProgressCallback,
    ) -> list[CachedSample]:
        options = self._options
        pixel_size_m = listing.config.pixel_size_m or options.pixel_size_m
        is_surface = (listing.config.mask_kind or options.mask_kind) == "surface"
        label_paths = [pair.label_path for pair in listing.pairs if pair.label_path]
        is_shared = len(label_paths) > 1 and label_paths[0] == options.labels_path
        if unlabelled_count := len(listing.pairs) - len(label_paths):
            _logger.info("%s: %d of %d images have no labels", listing.name, unlabelled_count, len(listing.pairs))

        # A mask with a single value is ambiguous alone, so the road value is determined from the whole set.
        mask_paths = [] if is_shared else [path for path in label_paths if is_raster(path)]
        open_label_file = partial(
            open_labels,
            vectorize_mask=partial(extract_network, bridge=False, executor=ThreadExecutor(1)),
            road_class=options.road_class,
            mask_batch=sample_mask_batch(mask_paths, road_class=options.road_class, map_function=map_function),
            layer=options.layer,
        )
        shared_labels = open_label_file(label_paths[0], None) if is_shared else None

        def read_pair(pair: LabelledImage) -> list[_MeasuredSample]:
            scene = open_scene(
                [pair.image_path], resolution_m=resolution_m, pixel_size_m=pixel_size_m, bands=options.bands
            )
            labels = (shared_labels or open_label_file(pair.label_path, scene)) if pair.label_path else None
            samples = read_samples(scene, labels, is_surface=is_surface, is_shared=is_shared)
            return [_cache_and_measure_sample(sample, cache) for sample in samples]

        set_samples: list[_MeasuredSample] = []
        for completed_count, pair_samples in enumerate(map_function(read_pair, listing.pairs), 1):
            set_samples += pair_samples
            progress(f"reading {listing.name}", completed_count, len(listing.pairs))
        if label_paths:
            _validate_road_area(listing, set_samples)
        if not set_samples:
            raise InputError(f"{listing.pairs[0].image_path}: set {listing.name} has no valid pixel; remove it")
        return [sample.cached_sample for sample in set_samples]
