"""`roadseg.evaluate`: pair the inputs, score each pair, and write the requested outputs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.common.validation import DEFAULT_MASK_THRESHOLD, validate_job_count
from roadseg.errors import UsageError
from roadseg.evaluation.block_executor import BlockExecutor
from roadseg.evaluation.in_memory import georeference_arrays, open_raster_object
from roadseg.evaluation.mask_settings import add_mask_batch, assign_mask_options
from roadseg.evaluation.outputs import OutputPlan
from roadseg.evaluation.pair_runner import PairRunner, RowLists
from roadseg.evaluation.pairs import InputArgument, is_directory, match_files
from roadseg.evaluation.results import Evaluation
from roadseg.evaluation.scorer import Scorer
from roadseg.evaluation.settings import EvaluationSettings, parse_thresholds
from roadseg.metrics.apls import DEFAULT_SNAP_M
from roadseg.metrics.cells import DEFAULT_CELL_SIZE_M
from roadseg.parallel.executor import ThreadExecutor
lazy from roadseg.evaluation.previews import ImageryLookup

MAX_WORST_TILE_COUNT = 100

logger = logging.getLogger("roadseg")


def evaluate(
    prediction: InputArgument,
    truth: InputArgument,
    *,
    tile_size_m: float = DEFAULT_CELL_SIZE_M,
    snap_m: float = DEFAULT_SNAP_M,
    topo: bool = False,
    exact: bool = False,
    threshold: float | Sequence[float] = DEFAULT_MASK_THRESHOLD,
    pixel_size_m: float | None = None,
    transform: Any = None,
    source_crs: Any = None,
    road_class: int | Sequence[int] | None = None,
    band: int | None = None,
    full_scale: float | None = None,
    layer: str | None = None,
    truth_layer: str | None = None,
    assume_crs: Any = None,
    bounds: Sequence[float] | None = None,
    like: Any = None,
    output: str | Path | None = None,
    preview: bool = False,
    matches: bool = False,
    worst: int | None = None,
    imagery: Any = None,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Score a prediction against ground truth. All scores range from 0 to 1.

    Args:
        prediction: A mask, a vector file, a directory of them, or an object: an array or tensor of shape
            (rows, columns) or (bands, rows, columns), a rasterio dataset, a rioxarray DataArray, a RoadNetwork, a
            GeoDataFrame, a GeoSeries or a shapely geometry.
        truth: The ground truth, of any of the same types.
        tile_size_m: Approximate side of the scoring cells. A larger scene is also scored cell by cell.
        snap_m: Matching tolerance for APLS, completeness, correctness and TOPO.
        topo: Also compute TOPO.
        exact: Compute APLS from all control point pairs, without sampling above 10,000 control points.
        threshold: Minimum probability of a road pixel, in both inputs. Several values are all scored: the result is
            that of the highest APLS, and has the others in `by_threshold`.
        pixel_size_m: Pixel size of masks without georeferencing.
        transform: The `affine.Affine` geotransform of the inputs that are arrays without georeferencing.
        source_crs: The CRS of `transform`.
        road_class: Pixel value or values of roads in multi-class rasters.
        band: 1-based index of the road band of multi-band masks.
        full_scale: Pixel value of probability 1 in the prediction, or in the ground truth if only that is a mask.
        layer: Vector layer to read, in both inputs unless `truth_layer` is given.
        truth_layer: Vector layer to read in the ground truth.
        assume_crs: CRS of vector files that declare none, or "local" for local metres.
        bounds: Score only this bounding box (west, south, east, north).
        like: Reference raster. Only its valid area is scored, and masks without georeferencing can take its grid.
        output: A .csv, .geojson or .gpkg file for the scores, or a directory for NAME.scores.csv.
        preview: Write NAME.scores.preview.png for each pair, in the directory of `output` or the current directory.
        matches: Write the matched, false positive and false negative lines of each pair to NAME.matches.geojson.
        worst: Draw this many tiles with the lowest APLS in NAME.worst.preview.png.
        imagery: The background of `preview` and `worst`: a raster, or a directory of images named like the pairs.
        overwrite: Replace existing output files.
        jobs: Number of threads. The default is the number of available cores.
        progress: Called with a label, the number of completed steps and the total number of steps.

    Raises:
        InputError: An input is invalid. In a directory, a missing or unreadable prediction is instead logged, scored
            as 0, and listed in the result's `missing` or `failed`.
        OutputError: An output exists or cannot be written.
        UsageError: An argument is invalid.
    """
    validate_job_count(jobs)
    if worst is not None and not (isinstance(worst, Integral) and 1 <= worst <= MAX_WORST_TILE_COUNT):
        raise UsageError(f"--worst must be an integer from 1 to {MAX_WORST_TILE_COUNT}, got {worst}")
    if imagery is not None and not (preview or worst):
        raise UsageError("--imagery is the background of --preview and --worst; give one of them too")
    thresholds = parse_thresholds(threshold)
    arguments = {"prediction": prediction, "truth": truth, "like": like, "imagery": imagery}
    prediction, truth, like, imagery = georeference_arrays(arguments, transform, source_crs)
    like, imagery = open_raster_object(like, "like"), open_raster_object(imagery, "imagery")
    settings = EvaluationSettings(
        tile_size_m=tile_size_m,
        snap_m=snap_m,
        topo=topo,
        exact=exact,
        threshold=thresholds[0],
        pixel_size_m=pixel_size_m,
        road_class=road_class,
        band=band,
        full_scale=full_scale,
        layer=layer,
        truth_layer=truth_layer,
        assume_crs=assume_crs,
        bounds=bounds,
        like=like,
    )
    pairs = match_files(prediction, truth)
    is_batch = is_directory(prediction)
    table_name = Path(str(prediction)).resolve().name if is_batch else pairs[0].name
    pair_names = [pair.name for pair in pairs]
    outputs = OutputPlan.from_options(output, table_name, pair_names, preview=preview, matches=matches, worst=worst)
    input_paths = [path for pair in pairs for spec in (pair.prediction, pair.truth) if spec for path in spec.paths]

    # Several pairs are scored in parallel. A single pair uses the threads for its raster blocks instead.
    executor, block_executor = ThreadExecutor(jobs), BlockExecutor(jobs if len(pairs) == 1 else 1)
    with outputs.reserve_paths([*input_paths, str(like), str(imagery)], overwrite=overwrite):
        prediction_settings, truth_settings = assign_mask_options(settings, pairs)
        prediction_specs = (pair.prediction for pair in pairs if pair.prediction)
        prediction_settings = add_mask_batch(prediction_settings, prediction_specs, executor)
        scorer = Scorer(truth, truth_settings, block_executor, sampling_executor=executor)
        if imagery is None and worst:
            imagery = scorer.reference_imagery
        imagery_lookup = None if imagery is None else ImageryLookup(imagery, pair_names, input_paths, pixel_size_m)
        runner = PairRunner(scorer, prediction_settings, thresholds, outputs.needs_matched_lines, block_executor)
        row_lists = runner.score_pairs(pairs, executor, progress) if is_batch else runner.score_pair(pairs[0], progress)
        evaluation = _combine_rows(row_lists, thresholds, settings)
        outputs.write_files(evaluation, imagery_lookup, executor)
    return evaluation


def _combine_rows(row_lists: RowLists, thresholds: list[float], settings: EvaluationSettings) -> Evaluation:
    if len(thresholds) > 1 and all(rows == row_lists[0] for rows in row_lists):
        logger.warning("all thresholds give the same scores; they apply only to probability rasters")
    evaluations = [
        Evaluation.from_rows(rows, replace(settings, threshold=threshold))
        for threshold, rows in zip(thresholds, row_lists, strict=True)
    ]
    return Evaluation.from_threshold_sweep(evaluations)
