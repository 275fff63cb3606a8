"""Opening and scoring the pairs of one `evaluate` call, at each of its thresholds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.errors import InputError
from roadseg.evaluation.inputs import EvaluationInput, create_empty_prediction, open_input, read_mask_grid
from roadseg.evaluation.pairs import InputPair
from roadseg.evaluation.scorer import Scorer
from roadseg.evaluation.scores import ScoreRow
from roadseg.evaluation.settings import EvaluationSettings
from roadseg.geo.grid import Grid
from roadseg.parallel.executor import Executor
lazy from roadseg.raster.masks.reader import read_raster_size

type RowLists = list[list[ScoreRow]]  # one list of rows per threshold

logger = logging.getLogger("roadseg")


@dataclass(frozen=True)
class PairRunner:
    """Opens each input once, and scores each pair at all `thresholds`."""

    scorer: Scorer
    prediction_settings: EvaluationSettings
    thresholds: Sequence[float]
    include_matched_lines: bool
    block_executor: Executor

    def score_pair(self, pair: InputPair, progress: ProgressCallback = ignore_progress) -> RowLists:
        assert pair.prediction is not None
        truth = self.scorer.open_truth(pair.truth, read_mask_grid(pair.prediction) if pair.truth.mask_source else None)
        reference_grid = self.scorer.select_reference_grid(truth.mask.raster.grid if truth.mask else None)
        prediction = open_input(pair.prediction, self.prediction_settings, reference_grid, self.block_executor)
        # An all-NaN or fully transparent mask would otherwise be excluded from the mean, which would raise the score.
        if pair.prediction.lines is None and prediction.footprint is not None and prediction.footprint.is_empty:
            logger.warning("%s: has no valid pixels, so it is scored as containing no roads", prediction.display_name)
            prediction = create_empty_prediction(prediction)
        return self._compare_at_thresholds(pair.name, prediction, truth, progress)

    def score_pairs(self, pairs: list[InputPair], executor: Executor, progress: ProgressCallback) -> RowLists:
        """Score all `pairs`, logging those that are missing or fail. Raises InputError only if none can be scored."""
        outcomes = []
        for outcome in executor.map(self._try_score_pair, pairs):
            outcomes.append(outcome)
            progress(f"{len(pairs)} pairs", len(outcomes), len(pairs))
        scored_index = next((index for index, outcome in enumerate(outcomes) if isinstance(outcome, list)), None)
        if scored_index is None:  # The errors probably have the same cause, so only the first is reported.
            raise next(outcome for outcome in outcomes if isinstance(outcome, InputError))
        scored_row_lists = outcomes[scored_index]
        assert isinstance(scored_row_lists, list)

        row_lists: RowLists = [[] for _ in self.thresholds]
        for pair, outcome in zip(pairs, outcomes, strict=True):
            if not isinstance(outcome, list):
                logger.error("%s", outcome or f"{pair.truth.display_name}: has no prediction, so it scores 0")
                status: Literal["missing", "failed"] = "failed" if outcome else "missing"
                outcome = self._create_unscored_rows(pair, status, pairs[scored_index], scored_row_lists[0][0])
            for rows, pair_rows in zip(row_lists, outcome, strict=True):
                rows += pair_rows
        return row_lists

    def _compare_at_thresholds(
        self,
        name: str,
        prediction: EvaluationInput | None,
        truth: EvaluationInput,
        progress: ProgressCallback = ignore_progress,
    ) -> RowLists:
        def compare_at_threshold(threshold: float) -> list[ScoreRow]:
            return self.scorer.compare_inputs(
                name,
                prediction and prediction.apply_threshold(threshold, self.block_executor),
                truth.apply_threshold(threshold, self.block_executor),
                progress,
                include_matched_lines=self.include_matched_lines,
            )

        if truth.has_probabilities or (prediction and prediction.has_probabilities):
            return [compare_at_threshold(threshold) for threshold in self.thresholds]
        return [compare_at_threshold(self.thresholds[0])] * len(self.thresholds)

    def _try_score_pair(self, pair: InputPair) -> RowLists | InputError | None:
        """Return the rows of `pair`, the error that prevented scoring it, or None if its prediction is missing."""
        try:
            return self.score_pair(pair) if pair.prediction else None
        except InputError as error:
            return InputError(str(error))  # The original traceback would keep the pair's arrays in memory.

    def _create_unscored_rows(
        self, pair: InputPair, status: Literal["missing", "failed"], scored_pair: InputPair, scored_row: ScoreRow
    ) -> RowLists:
        """Return rows with APLS 0, so that omitting or corrupting a prediction never improves the overall score.

        A failed pair whose ground truth is unreadable has no score. `scored_pair` and `scored_row` belong to a pair
        that was scored, and determine the default pixel size, the coordinate type and whether pixels are counted.
        """
        empty_row = ScoreRow(name=pair.name, status=status)
        if pair.truth == scored_pair.truth:  # With one ground truth for all pairs, the area of this pair is unknown.
            return [[_set_apls_to_zero(empty_row)]] * len(self.thresholds)
        try:
            truth = self.scorer.open_truth(pair.truth, self._create_fallback_grid(pair, scored_pair))
            row_lists = self._compare_at_thresholds(pair.name, None, truth)
        except InputError:
            return [[empty_row if status == "failed" else _set_apls_to_zero(empty_row)]] * len(self.thresholds)
        return [
            [
                replace(
                    _set_apls_to_zero(row),
                    status=status,
                    pixel_counts=row.pixel_counts if scored_row.pixel_counts else None,
                    geometry=row.geometry if row.is_local == scored_row.is_local else None,
                    is_local=scored_row.is_local,
                )
            ]
            for row, *_ in row_lists
        ]

    def _create_fallback_grid(self, pair: InputPair, scored_pair: InputPair) -> Grid | None:
        """Return a local grid for the ground truth mask of `pair`, with the pixel size of `scored_pair`.

        A mask without georeferencing normally takes the grid of its prediction, which is unavailable here.
        """
        if pair.truth.mask_source is None or self.prediction_settings.pixel_size_m or self.prediction_settings.like:
            return None
        grid = read_mask_grid(scored_pair.prediction or scored_pair.truth) or read_mask_grid(scored_pair.truth)
        return grid and Grid.create_local(*read_raster_size(pair.truth.mask_source), sum(grid.pixel_size_m) / 2)


def _set_apls_to_zero(row: ScoreRow) -> ScoreRow:
    return replace(row, apls=0.0, truth_onto_proposal=0.0, proposal_onto_truth=0.0)
