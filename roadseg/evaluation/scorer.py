"""Scoring of predictions against one ground truth file or a directory of them."""

from dataclasses import replace
from typing import Any

from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.common.source_names import get_display_name
from roadseg.errors import InputError
from roadseg.evaluation.alignment import ClipArea, align_inputs, check_separation
from roadseg.evaluation.cell_scores import count_pixels_per_cell, create_cell_grid, score_scene_and_cells
from roadseg.evaluation.inputs import EvaluationInput, convert_network_to_input, open_input, read_mask_grid
from roadseg.evaluation.mask_settings import add_mask_batch
from roadseg.evaluation.matched_lines import MatchedLines
from roadseg.evaluation.pairs import InputArgument, InputDirectory, InputSpec, is_directory
from roadseg.evaluation.results import Evaluation
from roadseg.evaluation.scores import ScoreRow
from roadseg.evaluation.settings import EvaluationSettings
from roadseg.geo.grid import Grid
from roadseg.graph.network import RoadNetwork
from roadseg.metrics.segments import EMPTY_SEGMENTS
from roadseg.parallel.executor import Executor, ThreadExecutor
lazy from roadseg.evaluation.cached_raster import get_uncached_raster
lazy from roadseg.metrics.pixels import BinaryMask
lazy from roadseg.raster.imagery.aoi import parse_bounds
lazy from roadseg.raster.imagery.scene import Scene, open_scene
lazy from roadseg.raster.masks.reader import open_mask
lazy from roadseg.raster.road_raster import RoadRaster


class Scorer:
    """Scores predictions against `truth`. Thread-safe.

    A single ground truth file is read once, in the constructor. The exception is a mask without georeferencing, which
    is read for each prediction because it takes that prediction's grid.
    """

    def __init__(
        self,
        truth: InputArgument,
        settings: EvaluationSettings | None = None,
        executor: Executor | None = None,
        *,
        sampling_executor: Executor | None = None,
    ) -> None:
        """`executor` processes raster blocks. `sampling_executor`, by default the same, samples a directory's masks."""
        self.settings = settings or EvaluationSettings()
        self._executor = executor or ThreadExecutor()
        self._truth_settings = replace(self.settings, layer=self.settings.truth_layer or self.settings.layer)
        self._reference_raster = _open_reference_raster(self.settings)
        self._truth = (
            InputDirectory(truth, contains_predictions=False) if is_directory(truth) else InputSpec.from_argument(truth)
        )
        if isinstance(self._truth, InputDirectory):
            sampling_executor = sampling_executor or self._executor
            self._truth_settings = add_mask_batch(self._truth_settings, self._truth.inputs, sampling_executor)
        self._cached_truth: EvaluationInput | None = None
        if isinstance(self._truth, InputSpec) and (self._truth.mask_source is None or read_mask_grid(self._truth)):
            self._cached_truth = self.open_truth(self._truth, None)

    @property
    def reference_imagery(self) -> Any:
        """The raster of `--like`, if it is imagery and not a mask."""
        return self.settings.like if hasattr(self._reference_raster, "native_grid") else None

    def find_truth_path(self, name: str) -> str:
        """Return the ground truth file for the scene `name`. Raises InputError unless there is exactly one."""
        return self._find_truth(name).display_name

    def score_network(
        self,
        name: str,
        network: RoadNetwork,
        *,
        mask: RoadRaster | None = None,
        threshold: float = 0.5,
        reference_grid: Grid | None = None,
    ) -> Evaluation:
        """Score `network`, the roads of the scene `name`.

        The surface band of `mask`, at `threshold`, gives the pixel scores. A ground truth mask without georeferencing
        is assigned `reference_grid` if it has the same size.
        """
        surface_mask = None if mask is None else BinaryMask(mask, threshold)
        prediction = convert_network_to_input(name, network, surface_mask)
        truth = self.open_truth(self._find_truth(name), reference_grid)
        return Evaluation.from_rows(self.compare_inputs(name, prediction, truth), self.settings)

    def open_truth(self, spec: InputSpec, prediction_grid: Grid | None) -> EvaluationInput:
        """Read the ground truth `spec`. `prediction_grid` georeferences a mask that has no georeferencing."""
        if self._cached_truth is not None:
            return self._cached_truth
        return open_input(spec, self._truth_settings, self.select_reference_grid(prediction_grid), self._executor)

    def select_reference_grid(self, paired_grid: Grid | None) -> Grid | None:
        """Return the grid for a mask without georeferencing: `paired_grid` if given, or else the grid of `--like`."""
        if paired_grid is not None or self._reference_raster is None:
            return paired_grid
        # A Scene's `grid` is resampled. A mask has no `native_grid`.
        return getattr(self._reference_raster, "native_grid", self._reference_raster.grid)

    def compare_inputs(
        self,
        name: str,
        prediction: EvaluationInput | None,
        truth: EvaluationInput,
        progress: ProgressCallback = ignore_progress,
        *,
        include_matched_lines: bool = False,
    ) -> list[ScoreRow]:
        """Return the rows of one pair. If `prediction` is None, every ground truth road is a false negative."""
        is_missing = prediction is None
        prediction = prediction or EvaluationInput(name, EMPTY_SEGMENTS, truth.crs)
        pair = align_inputs(prediction, truth, self._list_requested_areas(prediction, truth))
        cells = create_cell_grid(name, pair, self.settings.tile_size_m)
        pixel_counts = None
        if truth.mask and (is_missing or prediction.mask):
            pixel_counts = count_pixels_per_cell(prediction.mask, truth.mask, pair, cells, self._executor)
        rows = score_scene_and_cells(name, pair, cells, pixel_counts, self.settings, progress)
        if rows[0].completeness == 0:  # Distant inputs can still have overlapping bounding boxes.
            check_separation(prediction, truth)
        if include_matched_lines:
            lines = MatchedLines.from_pair(pair, self.settings.snap_m, self._select_background(prediction, truth))
            rows[0] = replace(rows[0], matched_lines=lines)
        return rows

    def _find_truth(self, name: str) -> InputSpec:
        return self._truth if isinstance(self._truth, InputSpec) else self._truth.require_input(name)

    def _list_requested_areas(self, prediction: EvaluationInput, truth: EvaluationInput) -> list[ClipArea]:
        """Return the areas given by `--like` and `--bounds`."""
        areas = []
        if (raster := self._reference_raster) is not None:
            areas.append(ClipArea(get_display_name(str(self.settings.like)), raster.get_footprint(), raster.grid.crs))
        if (bounds := self.settings.bounds) is not None:
            # Bounds that cannot be degrees are in the CRS of the first input that is not geographic.
            input_crs_list = [item.crs for item in (prediction, truth) if item.has_geometry]
            crs = min(input_crs_list, key=lambda crs: bool(crs and crs.is_geographic), default=truth.crs)
            if crs and crs.is_geographic and max(map(abs, bounds)) > 360:
                raise InputError(
                    f"{prediction.display_name}: is in degrees, as is the ground truth; give --bounds in degrees"
                )
            placeholder_grid = replace(Grid.create_local(1, 1, 1), crs=crs)
            areas.append(ClipArea("--bounds", *parse_bounds(bounds, placeholder_grid)))
        return areas

    def _select_background(self, prediction: EvaluationInput, truth: EvaluationInput) -> Scene | RoadRaster | None:
        """Return the raster to draw under a preview, or None if it could be much larger than the scored area."""
        if self.settings.bounds is not None:
            return None
        mask = prediction.mask or (truth.mask if prediction.footprint is None else None)
        return self._reference_raster or (get_uncached_raster(mask.raster) if mask else None)


def _open_reference_raster(settings: EvaluationSettings) -> Scene | RoadRaster | None:
    """Open `settings.like` as a mask if possible, because a black border is valid in a mask and nodata in imagery."""
    if settings.like is None:
        return None
    try:
        return open_mask([settings.like], pixel_size_m=settings.pixel_size_m)
    except InputError:
        return open_scene([settings.like], resolution_m=1.0, pixel_size_m=settings.pixel_size_m, allow_coarse=True)
