"""Processing of one `predict` job: from imagery to a road network, rasters and scores."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray
from rasterio.windows import Window

from roadseg.common.output_lock import lock_work_directory
from roadseg.common.progress import ProgressCallback
from roadseg.errors import OutputError
from roadseg.graph.network import RoadNetwork
from roadseg.parallel.executor import Executor
from roadseg.pipeline.batch import JobResult
from roadseg.pipeline.block_inference import compute_cache_key, predict_scene
from roadseg.pipeline.extraction import ExtractionOptions, write_network_outputs
from roadseg.pipeline.jobs import Job, stage_job_outputs
from roadseg.pipeline.model_loader import ModelSpec
from roadseg.pipeline.predicted_network import PredictedNetwork, PredictionRasters, assemble_chunks
from roadseg.pipeline.scene_options import SceneOptions
from roadseg.raster.imagery.scene import Scene
from roadseg.raster.output import cog
from roadseg.raster.road_raster import PROBABILITY_BANDS, RoadRaster

if TYPE_CHECKING:
    from roadseg.evaluation import Scorer
    from roadseg.evaluation.results import Evaluation

logger = logging.getLogger("roadseg")

# Attributes of `Evaluation`, which are also keys of `--json`.
_SCORE_NAMES = ("apls", "truth_onto_proposal", "proposal_onto_truth", "iou", "f1")


@dataclass(frozen=True)
class PredictProcessor:
    """The `JobProcessor` of `predict`."""

    model_spec: ModelSpec
    scene_options: SceneOptions
    extraction: ExtractionOptions
    scorer: Scorer | None = None
    returns_rasters: bool = False
    uses_cluster: bool = False  # if True, only the workers load the model

    def __call__(self, job: Job, executor: Executor, progress: ProgressCallback) -> JobResult:
        scene = self.scene_options.open_scene(job.sources, self.model_spec.metadata.ground_resolution_m)
        self.extraction.check_georeferencing(job, scene.grid)
        if self.scorer is not None:
            # If `--truth` is a directory, this job's ground truth file was unknown when the job was planned.
            job = replace(job, protected_paths=(*job.protected_paths, Path(self.scorer.find_truth_path(job.stem))))
            job.check_outputs()
        scene.check_readable()  # so that a corrupt file fails before the slow import of torch
        if not self.uses_cluster:
            self.model_spec.load_predictor()
        with self._claim_work_directory(job, scene) as job, stage_job_outputs(job) as staged_paths:
            on_progress = partial(progress, "predicting")
            probabilities = predict_scene(scene, self.model_spec, job.work_directory, executor, on_progress)
            if probabilities.get_footprint().is_empty:
                logger.warning("%s: has only blank or nodata pixels; check it and its overviews in a GIS", job.name)
            full_network = self.extraction.extract_network(probabilities, executor, progress, scene.clip_polygon)
            if scene.native_grid.crs is not None:
                full_network = full_network.to_crs(scene.native_grid.crs)
            roads = self.extraction.drop_mapped_roads(job, full_network)
            write_network_outputs(job, staged_paths, roads, scene)
            self._write_rasters(staged_paths, probabilities, scene, progress)
            rasters = self._read_rasters(probabilities, scene) if self.returns_rasters else None
            evaluation = self._score_network(job, staged_paths, full_network, probabilities, scene)
            scene.check_unchanged()
        network_fields = {field.name: getattr(roads.network, field.name) for field in fields(RoadNetwork)}
        scores = {} if evaluation is None else {name: getattr(evaluation, name) for name in _SCORE_NAMES}
        network = PredictedNetwork(**network_fields, rasters=rasters, scores=evaluation)
        return JobResult(job, network, scores, details=roads.details)

    @contextmanager
    def _claim_work_directory(self, job: Job, scene: Scene) -> Iterator[Job]:
        """Yield `job`. If it has no road network file, name its work directory by the cache key, so that it can resume.

        The job keeps its private work directory if an identical run holds the lock of that one.
        """
        with ExitStack() as stack:
            if not job.writes_roads_file:
                directory = job.work_directory.with_suffix(f".{compute_cache_key(scene, self.model_spec)}")
                with suppress(OutputError):
                    stack.enter_context(lock_work_directory(directory, directory))
                    job = replace(job, work_directory=directory)
            yield job

    def _score_network(
        self, job: Job, staged_paths: dict[str, Path], network: RoadNetwork, probabilities: RoadRaster, scene: Scene
    ) -> Evaluation | None:
        """Write the score table and return the scores. Without `--truth`, return None."""
        if self.scorer is None:
            return None
        evaluation = self.scorer.score_network(
            job.stem, network, mask=probabilities, threshold=self.extraction.threshold, reference_grid=scene.native_grid
        )
        if "scores" in staged_paths:
            evaluation.write_scores(staged_paths["scores"])
        return evaluation

    def _read_rasters(self, probabilities: RoadRaster, scene: Scene) -> PredictionRasters:
        grid, shape = scene.native_grid, (scene.native_grid.height, scene.native_grid.width)
        mask_chunks = cog.read_mask_chunks(probabilities, grid, self.extraction.threshold, scene.read_native_valid)
        (mask,), valid_mask = assemble_chunks(mask_chunks, (1, *shape))
        probability_chunks = cog.read_probability_chunks(probabilities, grid, scene.read_native_valid)
        bands, _ = assemble_chunks(probability_chunks, (len(PROBABILITY_BANDS), *shape))
        centre, surface = bands / np.float32(255)
        return PredictionRasters(centre, surface, mask > 0, valid_mask, grid.transform, grid.crs)

    def _write_rasters(
        self, staged_paths: dict[str, Path], probabilities: RoadRaster, scene: Scene, progress: ProgressCallback
    ) -> None:
        grid, threshold = scene.native_grid, self.extraction.threshold
        if "mask" in staged_paths:
            with _track_valid_mask_reads(scene, partial(progress, "writing the mask")) as reader:
                cog.write_mask(staged_paths["mask"], probabilities, grid, threshold, read_valid_mask=reader)
        if "probability" in staged_paths:
            with _track_valid_mask_reads(scene, partial(progress, "writing the probabilities")) as reader:
                cog.write_probability(staged_paths["probability"], probabilities, grid, read_valid_mask=reader)


@contextmanager
def _track_valid_mask_reads(scene: Scene, on_progress: Callable[[int, int], None]) -> Iterator[cog.ValidMaskReader]:
    """Yield a reader of the scene's valid mask that calls `on_progress(pixels read, total pixels)`.

    A raster writer reads the valid mask of each window exactly once, so the reads measure its progress.
    """
    completed_px = 0
    total_px = scene.native_grid.width * scene.native_grid.height

    def read_valid_mask(window: Window) -> ndarray:
        nonlocal completed_px
        on_progress(min(completed_px, total_px - 1), total_px)  # below 100% until the file is closed
        completed_px += window.width * window.height
        return scene.read_native_valid(window)

    yield read_valid_mask
    on_progress(total_px, total_px)
