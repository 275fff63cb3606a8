"""Scoring of one aligned pair: the whole scene, then each scoring cell separately."""

from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from numpy import ndarray

from roadseg.common.progress import ProgressCallback
from roadseg.errors import InputError
from roadseg.evaluation.alignment import AlignedPair, reproject_for_output
from roadseg.evaluation.scores import ScoreRow
from roadseg.evaluation.settings import EvaluationSettings
from roadseg.geo.reprojection import reproject_points
from roadseg.metrics.apls import compute_apls
from roadseg.metrics.cells import CellGrid, clip_graph
from roadseg.metrics.length import compute_matched_lengths
from roadseg.metrics.match_counts import ZERO_COUNTS, MatchCounts, sum_match_counts
from roadseg.metrics.segment_graph import SegmentGraph
from roadseg.metrics.segments import EMPTY_SEGMENTS
from roadseg.metrics.topo import compute_topo
from roadseg.parallel.executor import Executor
lazy from roadseg.metrics.pixels import BinaryMask, count_road_pixels, list_overlap_windows

MAX_ROAD_CELL_COUNT = 1_000_000
# In a larger grid, only the cells that contain roads get a row. One outlier feature can create millions of cells.
MAX_DENSE_CELL_COUNT = 10_000


def create_cell_grid(name: str, pair: AlignedPair, cell_size_m: float) -> CellGrid:
    """Divide the scored area of `pair` into cells. Raises InputError if roads may cross over MAX_ROAD_CELL_COUNT."""
    cells = CellGrid.from_bounds((0, 0, 1, 1) if pair.scored_area.is_empty else pair.scored_area.bounds, cell_size_m)
    road_length_m = max(pair.prediction.edge_lengths_m.sum(), pair.truth.edge_lengths_m.sum())
    if min(len(cells), road_length_m / cell_size_m) > MAX_ROAD_CELL_COUNT:
        raise InputError(
            f"{name}: {road_length_m / 1000:,.0f} km of road exceed the limit of {MAX_ROAD_CELL_COUNT:,} scoring cells "
            f"of {cell_size_m:g} m; give a larger --tile-size, or restrict the area with --bounds"
        )
    return cells


def count_pixels_per_cell(
    prediction: BinaryMask | None, truth: BinaryMask, pair: AlignedPair, cells: CellGrid, executor: Executor
) -> dict[int, MatchCounts]:
    """Return the road pixel counts by cell index. A cell without road pixels may be absent."""

    def find_cell_indices(points: ndarray) -> ndarray:
        points = reproject_points(points, truth.raster.grid.crs, pair.crs)
        cell_indices = cells.find_cell_indices(points)
        if pair.requested_area is None:
            return cell_indices
        return np.where(shapely.intersects_xy(pair.requested_area, points), cell_indices, -1)

    needs_lookup = len(cells) > 1 or pair.requested_area is not None
    count_window = partial(count_road_pixels, prediction, truth, find_cell_indices if needs_lookup else None)
    windows = list_overlap_windows((prediction or truth).raster.grid, truth.raster.grid)
    counts_by_cell: dict[int, MatchCounts] = {}
    for window_counts in executor.map(count_window, windows):
        for index, counts in window_counts.items():
            counts_by_cell[index] = sum_match_counts([counts_by_cell.get(index), counts]) or counts
    return counts_by_cell


def score_scene_and_cells(
    name: str,
    pair: AlignedPair,
    cells: CellGrid,
    pixel_counts: dict[int, MatchCounts] | None,
    settings: EvaluationSettings,
    progress: ProgressCallback,
) -> list[ScoreRow]:
    """Return the row of the whole scene and, if there are several cells, those of the cells in the scored area.

    `pixel_counts` is the result of `count_pixels_per_cell`, or None to omit the pixel scores.
    """
    is_local = pair.crs is None
    scene_counts = None if pixel_counts is None else sum_match_counts([ZERO_COUNTS, *pixel_counts.values()])
    scene_row = _compute_row(name, pair.prediction, pair.truth, scene_counts, settings)
    outline = None if pair.scored_area.is_empty else reproject_for_output(pair.scored_area.simplify(1.0), pair.crs)
    rows = [replace(scene_row, geometry=outline, is_local=is_local)]
    if len(cells) == 1:
        return rows

    road_cells = set(cells.find_cells_near(np.concatenate([pair.prediction.segments, pair.truth.segments])).tolist())
    road_cells.update(pixel_counts or ())
    is_dense = len(cells) <= MAX_DENSE_CELL_COUNT
    cell_indices = np.arange(len(cells)) if is_dense else np.array(sorted(road_cells), np.int64)
    boxes = cells.create_boxes(cell_indices)
    shapely.prepare(pair.scored_area)
    # The negative buffer excludes cells that only touch the scored area.
    is_scored = shapely.intersects(pair.scored_area, shapely.buffer(boxes, -1e-3))
    cell_indices, boxes = cell_indices[is_scored], boxes[is_scored]

    empty_graph = SegmentGraph.from_segments(EMPTY_SEGMENTS)
    empty_row = _compute_row(name, empty_graph, empty_graph, None if pixel_counts is None else ZERO_COUNTS, settings)
    cell_geometries = zip(cell_indices.tolist(), boxes, reproject_for_output(boxes, pair.crs), strict=True)
    for completed_count, (index, box, geometry) in enumerate(cell_geometries, start=1):
        row = empty_row
        if index in road_cells:
            cell_counts = None if pixel_counts is None else pixel_counts.get(index, ZERO_COUNTS)
            prediction, truth = clip_graph(pair.prediction, box), clip_graph(pair.truth, box)
            row = _compute_row(name, prediction, truth, cell_counts, settings)
        if is_dense or row != empty_row:
            cell_name = "r{}c{}".format(*divmod(index, cells.column_count))
            rows.append(replace(row, cell=cell_name, geometry=geometry, is_local=is_local))
        progress(f"{name}: cells", completed_count, len(cell_indices))
    return rows


def _compute_row(
    name: str,
    prediction: SegmentGraph,
    truth: SegmentGraph,
    pixel_counts: MatchCounts | None,
    settings: EvaluationSettings,
) -> ScoreRow:
    apls_scores = compute_apls(prediction, truth, snap_m=settings.snap_m, exact=settings.exact)
    return ScoreRow(
        name=name,
        apls=apls_scores.apls,
        truth_onto_proposal=apls_scores.truth_onto_proposal,
        proposal_onto_truth=apls_scores.proposal_onto_truth,
        standard_error=apls_scores.standard_error,
        pixel_counts=pixel_counts,
        length_m=compute_matched_lengths(prediction, truth, settings.snap_m),
        topo_counts=compute_topo(prediction, truth, settings.snap_m) if settings.topo else None,
    )
