"""The result of `evaluate`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

lazy import pandas

from roadseg.common.validation import DEFAULT_MASK_THRESHOLD
from roadseg.evaluation.bootstrap import compute_confidence_intervals
from roadseg.evaluation.scores import STORED_DECIMALS, ScoreRow, Scores, select_tile_rows
from roadseg.evaluation.settings import EvaluationSettings
from roadseg.evaluation.writers import write_score_table
from roadseg.metrics.match_counts import sum_match_counts

# The metrics whose overall score and confidence interval are columns of the table of a directory.
_OVERALL_KEYS = ("apls", "iou", "f1", "completeness", "correctness", "topo_f1")


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Scores):
    """Overall scores. With several pairs, APLS is the mean over pairs and the other scores use the summed counts.

    With several thresholds, the scores, `settings` and `rows` are those of the threshold with the highest APLS.
    """

    settings: EvaluationSettings
    rows: tuple[ScoreRow, ...]  # each file, followed by its cells
    by_threshold: dict[float, Evaluation] = field(default_factory=dict, hash=False)  # empty for a single threshold

    @classmethod
    def from_threshold_sweep(cls, evaluations: Sequence[Evaluation]) -> Evaluation:
        """Combine `evaluations` of the same pairs at one or more thresholds."""
        if len(evaluations) == 1:
            return evaluations[0]
        by_threshold = {evaluation.settings.threshold: evaluation for evaluation in evaluations}
        threshold = _find_best_thresholds(by_threshold).get("apls", evaluations[0].settings.threshold)
        return replace(by_threshold[threshold], by_threshold=by_threshold)

    @classmethod
    def from_rows(cls, rows: Sequence[ScoreRow], settings: EvaluationSettings) -> Evaluation:
        file_rows = [row for row in rows if row.cell is None]
        scored_rows = [row for row in file_rows if row.apls is not None]
        standard_errors = [row.standard_error for row in scored_rows if row.standard_error is not None]
        return cls(
            settings=settings,
            rows=tuple(rows),
            apls=_compute_mean([row.apls for row in scored_rows]),
            truth_onto_proposal=_compute_mean([row.truth_onto_proposal for row in scored_rows]),
            proposal_onto_truth=_compute_mean([row.proposal_onto_truth for row in scored_rows]),
            standard_error=math.hypot(*standard_errors) / len(scored_rows) if standard_errors else None,
            pixel_counts=sum_match_counts(row.pixel_counts for row in file_rows),
            length_m=sum_match_counts(row.length_m for row in file_rows),
            topo_counts=sum_match_counts(row.topo_counts for row in file_rows),
        )

    @property
    def files(self) -> list[ScoreRow]:
        """One row per pair."""
        return [row for row in self.rows if row.cell is None]

    @property
    def tiles(self) -> list[ScoreRow]:
        """One row per scoring cell, and one per file that was not divided into cells."""
        return select_tile_rows(self.rows)

    @property
    def missing(self) -> list[str]:
        """The names of the ground truth files that have no prediction."""
        return [row.name for row in self.rows if row.status == "missing"]

    @property
    def failed(self) -> list[str]:
        """The names of the pairs that could not be read or compared."""
        return [row.name for row in self.rows if row.status == "failed"]

    @property
    def best_thresholds(self) -> dict[str, float]:
        """The threshold of `by_threshold` with the highest score, by the stored key of each defined metric."""
        return _find_best_thresholds(self.by_threshold)

    @cached_property
    def confidence_intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% bootstrap interval of each overall score that at least two pairs define, by stored key."""
        return compute_confidence_intervals(self.files)

    def worst(self, count: int) -> list[ScoreRow]:
        """Return the `count` scored `tiles` with the lowest APLS. Among equal scores, more road length comes first."""
        scored_rows = (row for row in self.tiles if row.apls is not None and row.status == "scored")
        return sorted(scored_rows, key=lambda row: (row.apls, -_sum_road_length(row)))[:count]

    def __repr__(self) -> str:
        scores = {"APLS": self.apls, "IoU": self.iou, "F1": self.f1}
        summary = ", ".join(f"{label} {value:.3f}" for label, value in scores.items() if value is not None)
        pair_count = len(self.files)
        return f"<Evaluation of {pair_count} {'pair' if pair_count == 1 else 'pairs'}: {summary or 'no score'}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `roadseg evaluate --json` prints. Its keys must not change."""
        include_topo = self.settings.topo
        result = {
            **self._summarize_scores(),
            "missing": self.missing,
            "failed": self.failed,
            "settings": self.settings.to_dict(),
            "files": [row.to_record(include_topo=include_topo) for row in self.files],
            "tiles": [row.to_record(include_topo=include_topo) for row in self.tiles],
        }
        if self.by_threshold:
            result["thresholds"] = [
                {"threshold": threshold, **evaluation._summarize_scores()}
                for threshold, evaluation in self.by_threshold.items()
            ]
            result["best_thresholds"] = self.best_thresholds
        return result

    def to_dataframe(self) -> pandas.DataFrame:
        """Return the rows and columns of the CSV table. Every score column is float64, with NaN where undefined."""
        table = pandas.DataFrame(self._list_records())
        return table.astype(dict.fromkeys(table.columns.difference(["name", "cell", "status", "best_for"]), float))

    def write_scores(self, path: str | Path) -> None:
        """Write `rows` as CSV, or `tiles` as GeoJSON or GeoPackage polygons. An existing file is overwritten."""
        write_score_table(Path(path), self._list_records, self.tiles, self.settings)

    def _summarize_scores(self) -> dict[str, Any]:
        """Return the overall scores by stored key, and their confidence intervals if there are several pairs."""
        summary: dict[str, Any] = self.get_numeric_columns(include_topo=self.settings.topo)
        if len(self.files) > 1:
            summary["confidence_intervals"] = {key: list(bounds) for key, bounds in self.confidence_intervals.items()}
        return summary

    def _list_records(self) -> list[dict[str, Any]]:
        """Return the rows of the score table. Overall values are columns, so that every row is a file or a cell."""
        records = []
        for evaluation in self.by_threshold.values() or [self]:
            shared_columns = evaluation._get_overall_columns()
            if self.by_threshold:
                threshold = evaluation.settings.threshold
                best_keys = [key for key, best_threshold in self.best_thresholds.items() if best_threshold == threshold]
                shared_columns |= {"threshold": threshold, "best_for": " ".join(best_keys)}
            records += [row.to_record(include_topo=self.settings.topo) | shared_columns for row in evaluation.rows]
        return records

    def _get_overall_columns(self) -> dict[str, Any]:
        if len(self.files) == 1:
            return {}
        scores = self.get_numeric_columns(include_topo=self.settings.topo)
        columns: dict[str, float | None] = {}
        for key in filter(scores.__contains__, _OVERALL_KEYS):
            low, high = self.confidence_intervals.get(key, (None, None))
            columns |= {f"overall_{key}": scores[key], f"overall_{key}_ci_low": low, f"overall_{key}_ci_high": high}
        return columns


def _find_best_thresholds(by_threshold: dict[float, Evaluation]) -> dict[str, float]:
    """Return the threshold with the highest stored score for each metric. A tie goes to the one nearest the default."""
    best_scores: dict[str, float] = {}
    best_thresholds = {}
    for threshold in sorted(by_threshold, key=lambda value: round(abs(value - DEFAULT_MASK_THRESHOLD), 9)):
        for key, score in by_threshold[threshold].get_metrics().items():
            if score is not None and round(score, STORED_DECIMALS) > best_scores.get(key, -1):
                best_scores[key], best_thresholds[key] = round(score, STORED_DECIMALS), threshold
    return best_thresholds


def _compute_mean(values: list[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None


def _sum_road_length(row: ScoreRow) -> float:
    return row.length_m.truth_total + row.length_m.prediction_total if row.length_m else 0.0
