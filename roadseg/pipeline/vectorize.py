"""Processing of one `vectorize` job: from a mask or probability raster to a road network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from roadseg.common.progress import ProgressCallback
from roadseg.parallel.executor import Executor, ThreadExecutor
from roadseg.pipeline.batch import JobResult
from roadseg.pipeline.extraction import ExtractionOptions, write_network_outputs
from roadseg.pipeline.jobs import Job, stage_job_outputs
from roadseg.pipeline.mask_area import crop_to_area
from roadseg.raster.imagery.aoi import AoiInput
from roadseg.raster.masks.reader import MaskBatch, open_mask, sample_mask_batch


@dataclass(frozen=True)
class VectorizeProcessor:
    """The `JobProcessor` of `vectorize`."""

    extraction: ExtractionOptions
    mask_options: dict[str, Any]  # `road_class`, `band` and `full_scale` of `open_mask`
    mask_batch: MaskBatch
    pixel_size_m: float | None = None
    bounds: Sequence[float] | None = None
    aoi: AoiInput | None = None

    def __call__(self, job: Job, executor: Executor, progress: ProgressCallback) -> JobResult:
        mask = open_mask(
            job.sources,
            pixel_size_m=self.pixel_size_m,
            batch=self.mask_batch,
            map_function=executor.map,
            **self.mask_options,
        )
        self.extraction.check_georeferencing(job, mask.grid)
        mask, clip_polygon = crop_to_area(job.name, mask, self.bounds, self.aoi)
        with stage_job_outputs(job) as staged_paths:
            network = self.extraction.extract_network(mask, executor, progress, clip_polygon)
            roads = self.extraction.drop_mapped_roads(job, network)
            write_network_outputs(job, staged_paths, roads, mask)
        return JobResult(job, roads.network, details=roads.details)


def sample_job_masks(jobs: Sequence[Job], mask_options: dict[str, Any], core_count: int | None) -> MaskBatch:
    """Sample the masks of `jobs`, so that all are decoded alike. Raises UsageError for invalid `mask_options`."""
    sources = [job.sources[0] for job in jobs]  # a mosaic is a single job, and `open_mask` samples its files
    return sample_mask_batch(sources, map_function=ThreadExecutor(core_count).map, **mask_options)
