"""The validation metrics of a training run."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
from numpy import ndarray

from roadseg.model.inference.batching import BatchPredictor
from roadseg.model.inference.tiling import OVERLAP_PX, TileBlock
from roadseg.model.weights.metadata import WeightsMetadata
from roadseg.training.data.samples import SampleSet
from roadseg.training.history import APLS_PREFIX, IOU_PREFIX, LogRow

# (centre probabilities, ground truth mask, threshold, pixel_size_m) -> APLS, or None if neither has a road.
# The caller provides it, because APLS requires the geospatial libraries.
AplsFunction = Callable[[ndarray, ndarray, float, float], float | None]


def score_set(
    predictor: BatchPredictor,
    metadata: WeightsMetadata,
    sample_set: SampleSet,
    *,
    overlap_px: int = OVERLAP_PX,
    compute_apls: AplsFunction | None = None,
) -> tuple[float, float | None]:
    """Return the IoU pooled over the valid pixels of `sample_set`, and the mean APLS of its samples with roads.

    Both are from 0 to 1, at the model's resolution; APLS is None without `compute_apls` or without roads. For IoU,
    surface labels are compared with the model's last output, and centre-line labels with its first. A pixel is
    predicted as road if its probability is at least `metadata.threshold`.
    """
    threshold = metadata.threshold
    intersection_px = union_px = 0
    apls_values = []
    for sample in sample_set.samples:
        valid_mask = sample.valid_mask > 0
        height, width = valid_mask.shape
        tiles = TileBlock.from_shape(height, width, metadata.tile_px, overlap_px)
        rgb = sample.stretch.apply(sample.pixels)
        probabilities = tiles.blend_predictions(predictor, len(metadata.architecture.outputs), rgb, valid_mask)
        ground_truth = (sample.road_coverage >= 128) & valid_mask
        prediction = probabilities[-1 if sample.is_surface else 0] >= threshold
        intersection_px += int(np.count_nonzero(prediction & ground_truth))
        union_px += int(np.count_nonzero(prediction | ground_truth))
        if compute_apls and ground_truth.any():
            centre_probabilities = np.nan_to_num(probabilities[0]).clip(0, 1)
            apls_values.append(compute_apls(centre_probabilities, ground_truth, threshold, sample.pixel_size_m) or 0.0)
    return intersection_px / union_px if union_px else 1.0, fmean(apls_values) if apls_values else None


def validate_model(
    predictor: BatchPredictor,
    metadata: WeightsMetadata,
    sample_sets: list[SampleSet],
    compute_apls: AplsFunction | None,
) -> LogRow:
    """Return the scores of `predictor` on each of `sample_sets`, as log columns."""
    row = {}
    for sample_set in sample_sets:
        row[IOU_PREFIX + sample_set.name], apls = score_set(predictor, metadata, sample_set, compute_apls=compute_apls)
        if apls is not None:
            row[APLS_PREFIX + sample_set.name] = apls
    return row
