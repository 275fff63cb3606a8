"""Measure IoU as a function of the overlap between inference tiles, on the Massachusetts `val` images.

python -m benchmarks.overlap
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.scale import IMAGE_DIRECTORY
from roadseg.common.progress import ignore_progress
from roadseg.pipeline.model_loader import ModelSpec
from roadseg.pipeline.train import load_samples, open_dataset
from roadseg.training.data.samples import DatasetOptions, Sample
from roadseg.training.validation import score_set

CROP_PX = 1400  # gives 3 x 3 tiles at every overlap
OVERLAPS_PX = (0, 16, 32, 64)


def crop_sample(sample: Sample) -> Sample:
    """Return the upper left `CROP_PX` by `CROP_PX` pixels of `sample`."""
    array_fields = "pixels", "valid_mask", "distance", "road_coverage"
    return replace(sample, **{name: getattr(sample, name)[:CROP_PX, :CROP_PX] for name in array_fields})


def main() -> None:
    model_spec = ModelSpec.from_options()
    dataset = open_dataset(DatasetOptions([IMAGE_DIRECTORY.parent], pixel_size_m=1.0, mask_kind="centreline"))
    (sample_set,) = load_samples(dataset, 1.0, Path(tempfile.gettempdir(), "samples"), None, ignore_progress).training
    cropped_set = replace(sample_set, samples=list(map(crop_sample, sample_set.samples)))
    for overlap_px in OVERLAPS_PX:
        iou, _ = score_set(model_spec.load_predictor(), model_spec.metadata, cropped_set, overlap_px=overlap_px)
        print(f"overlap {overlap_px} px: IoU {iou:.3f}", flush=True)


if __name__ == "__main__":
    main()
