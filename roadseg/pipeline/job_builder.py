"""Validation of the options of `predict` and `vectorize`, and construction of their jobs.

The CLI and the Python API both call this module, so they accept the same values and raise the same errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roadseg.common import validation
from roadseg.geo.grid import validate_pixel_size
from roadseg.pipeline.batch import Batch
from roadseg.pipeline.extraction import ExtractionOptions
from roadseg.pipeline.jobs import EXTRA_OUTPUT_SUFFIXES, OutputOptions, plan_jobs
lazy from roadseg.evaluation import EvaluationSettings, Scorer
lazy from roadseg.pipeline.model_loader import ModelSpec
lazy from roadseg.pipeline.predict import PredictProcessor
lazy from roadseg.pipeline.scene_options import SceneOptions, read_aoi
lazy from roadseg.pipeline.vectorize import VectorizeProcessor, sample_job_masks


@dataclass(frozen=True, kw_only=True)
class JobOptions(OutputOptions):
    """The options that `predict` and `vectorize` share. docs/commands.md describes each one."""

    preview: bool = False
    merge: bool = False
    pixel_size_m: float | None = None
    bounds: Sequence[float] | None = None
    aoi: Any = None  # a path or a vector object, like `missing_from`
    missing_from: Any = None
    layer: str | None = None
    threshold: float | None = None
    bridge: bool = True
    core_count: int | None = None  # `--jobs`
    scheduler: str | None = None


@dataclass(frozen=True, kw_only=True)
class PredictOptions(JobOptions):
    truth: Any = None  # any input of `evaluate`
    mask: bool = False
    probability: bool = False
    rasters: bool = False  # return the probabilities and the mask as arrays
    bands: Sequence[int] | None = None
    allow_coarse: bool = False
    asset: str | None = None
    elevation: float | str | Path | None = None
    weights: str | Path | None = None
    device: str = "auto"
    tta: bool = False
    scan: str = "fused"


@dataclass(frozen=True, kw_only=True)
class VectorizeOptions(JobOptions):
    road_class: int | Sequence[int] | None = None
    band: int | None = None
    full_scale: float | None = None


def build_predict_batch(inputs: Sequence[Any], options: PredictOptions) -> Batch:
    """Validate `options` and return the jobs for the images in `inputs`. Writes nothing and does not import torch."""
    _validate_shared_options(options)
    validation.validate_path(options.weights, "weights")
    validation.validate_bands(options.bands)
    is_requested = {
        "mask": options.mask,
        "probability": options.probability,
        "preview": options.preview,
        "scores": options.truth is not None and not (options.returns_network and options.output is None),
    }
    jobs = plan_jobs(
        inputs,
        options,
        extra_outputs=[kind for kind in is_requested if is_requested[kind]],
        merge=options.merge,
        excluded_suffixes=tuple(EXTRA_OUTPUT_SUFFIXES.values()),
        auxiliary_inputs=[options.truth, options.aoi, options.missing_from, options.weights, options.elevation],
    )
    model_spec = ModelSpec.from_options(
        options.weights, device=options.device, tta=options.tta, scan=options.scan, jobs=options.core_count
    )
    scorer = None
    if options.truth is not None:
        scorer = Scorer(options.truth, EvaluationSettings(pixel_size_m=options.pixel_size_m, layer=options.layer))
    scene_options = SceneOptions(
        pixel_size_m=options.pixel_size_m,
        bands=None if options.bands is None else tuple(map(int, options.bands)),
        bounds=options.bounds,
        aoi=read_aoi(options.aoi, options.layer),
        allow_coarse=options.allow_coarse,
        asset=options.asset,
        elevation=options.elevation,
    )
    processor = PredictProcessor(
        model_spec=model_spec,
        scene_options=scene_options,
        extraction=_build_extraction_options(options, model_spec.metadata.threshold),
        scorer=scorer,
        returns_rasters=options.rasters,
        uses_cluster=options.scheduler is not None,
    )
    return Batch(jobs, processor, options.core_count, options.scheduler)


def build_vectorize_batch(inputs: Sequence[Any], options: VectorizeOptions) -> Batch:
    """Validate `options` and return the jobs for the masks in `inputs`. Writes nothing."""
    _validate_shared_options(options)
    jobs = plan_jobs(
        inputs,
        options,
        extra_outputs=["preview"] if options.preview else [],
        merge=options.merge,
        excluded_suffixes=(EXTRA_OUTPUT_SUFFIXES["preview"],),  # roadseg's masks and probabilities are valid inputs
        auxiliary_inputs=[options.aoi, options.missing_from],
    )
    extraction = _build_extraction_options(options, validation.DEFAULT_MASK_THRESHOLD)
    aoi = read_aoi(options.aoi, options.layer)
    mask_options = {"road_class": options.road_class, "band": options.band, "full_scale": options.full_scale}
    mask_batch = sample_job_masks(jobs, mask_options, options.core_count)
    processor = VectorizeProcessor(extraction, mask_options, mask_batch, options.pixel_size_m, options.bounds, aoi)
    return Batch(jobs, processor, options.core_count, options.scheduler)


def _validate_shared_options(options: JobOptions) -> None:
    validation.validate_threshold(options.threshold)
    validation.validate_distance(options.pixel_size_m, "--pixel-size")
    validate_pixel_size(options.pixel_size_m)
    validation.validate_bounds(options.bounds)
    validation.validate_job_count(options.core_count)


def _build_extraction_options(options: JobOptions, default_threshold: float) -> ExtractionOptions:
    threshold = default_threshold if options.threshold is None else options.threshold
    return ExtractionOptions.from_options(threshold, options.bridge, options.missing_from, options.layer)
