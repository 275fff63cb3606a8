"""Model-labelling of the training samples by a teacher, for distillation."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy import ndarray
from PIL import Image

from roadseg.common.atomic_write import stage_output
from roadseg.common.progress import ProgressCallback
from roadseg.model.inference.batching import BatchPredictor
from roadseg.model.inference.factory import load_predictor
from roadseg.model.inference.tiling import TileBlock
from roadseg.model.weights.metadata import WeightsMetadata, read_weights_metadata
from roadseg.training.data.sample_cache import SampleCache
from roadseg.training.data.samples import Sample, SampleSet


def _resize_image(pixels: ndarray, shape: tuple[int, ...], resampling: Image.Resampling) -> ndarray:
    return np.asarray(Image.fromarray(pixels).resize((shape[1], shape[0]), resampling))


def predict_sample(predictor: BatchPredictor, metadata: WeightsMetadata, sample: Sample) -> ndarray:
    """Return the centre and surface probabilities of `sample`, (2, height, width) as uint8.

    The model runs at the ground resolution in its `metadata`. A model with one output provides both.
    """
    shape = sample.valid_mask.shape
    height, width = (max(1, round(side * sample.pixel_size_m / metadata.ground_resolution_m)) for side in shape)
    rgb = _resize_image(sample.stretch.apply(sample.pixels), (height, width), Image.Resampling.BICUBIC)
    valid_mask = _resize_image(sample.valid_mask, (height, width), Image.Resampling.NEAREST) > 0
    tiles = TileBlock.from_shape(height, width, metadata.tile_px)
    probabilities = tiles.blend_predictions(predictor, len(metadata.architecture.outputs), rgb, valid_mask)
    levels = np.rint(probabilities[[0, -1]] * 255).astype(np.uint8)
    return np.stack([_resize_image(band, shape, Image.Resampling.BILINEAR) for band in levels])


def add_teacher_probabilities(
    sample_sets: list[SampleSet],
    teacher_path: Path,
    saved_path: Path,
    *,
    should_save: bool,
    device: torch.device,
    progress: ProgressCallback,
) -> list[SampleSet]:
    """Return `sample_sets` with the `teacher_probabilities` of the weights at `teacher_path`, as memory maps.

    They are read from `saved_path` if it exists. Otherwise they are predicted, and written there if `should_save`.
    """
    samples = [sample for sample_set in sample_sets for sample in sample_set.samples]
    is_saved = saved_path.exists()
    with closing(SampleCache(saved_path.parent)) as cache, ExitStack() as stack:
        if is_saved:
            archive = stack.enter_context(np.load(saved_path))
            results = (archive[f"arr_{index}"] for index in range(len(samples)))
        else:
            metadata = read_weights_metadata(teacher_path)
            core_count = torch.get_num_threads()
            predictor = load_predictor(teacher_path, str(device), core_count, tta=False, scan_backend="fused")
            results = (predict_sample(predictor, metadata, sample) for sample in samples)
        locations = []
        for probabilities in results:
            locations.append(cache.add_array(probabilities))
            progress("model-labelling", len(locations), len(samples))
        arrays = cache.map_arrays(locations)
    if should_save and not is_saved:
        with stage_output(saved_path) as staged_path:
            np.savez_compressed(staged_path, *arrays)

    array_iterator = iter(arrays)
    return [
        replace(
            sample_set,
            samples=[replace(sample, teacher_probabilities=next(array_iterator)) for sample in sample_set.samples],
        )
        for sample_set in sample_sets
    ]
