"""The scores of a file or a scoring cell, and the keys under which they are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import shapely

from roadseg.metrics.match_counts import MatchCounts

if TYPE_CHECKING:
    from roadseg.evaluation.matched_lines import MatchedLines

# Attribute of Scores -> CSV column, JSON key and GeoPackage field, in column order. The keys are part of the file
# formats (docs/metrics.md), so they must not change when an attribute is renamed.
_SCORE_KEYS = {
    "apls": "apls",
    "truth_onto_proposal": "truth_onto_proposal",
    "proposal_onto_truth": "proposal_onto_truth",
    "standard_error": "standard_error",
    "iou": "iou",
    "f1": "f1",
    "precision": "precision",
    "recall": "recall",
    "completeness": "completeness",
    "correctness": "correctness",
}
_TOPO_KEYS = {"topo_f1": "topo_f1", "topo_precision": "topo_precision", "topo_recall": "topo_recall"}
_LENGTH_KEYS = {"truth_length_km": "truth_km", "prediction_length_km": "proposal_km"}
_METRIC_KEYS = {attribute: key for attribute, key in (_SCORE_KEYS | _TOPO_KEYS).items() if key != "standard_error"}
STORED_DECIMALS = 6


@dataclass(frozen=True, kw_only=True, slots=True)
class Scores:
    """Scores from 0 to 1, and the counts that they derive from. A value is None if undefined or not requested."""

    apls: float | None = None
    truth_onto_proposal: float | None = None
    proposal_onto_truth: float | None = None
    standard_error: float | None = None  # of `apls`, if path origins were sampled
    pixel_counts: MatchCounts | None = None
    length_m: MatchCounts | None = None
    topo_counts: MatchCounts | None = None

    @property
    def iou(self) -> float | None:
        return self.pixel_counts.iou if self.pixel_counts else None

    @property
    def f1(self) -> float | None:
        return self.pixel_counts.f1 if self.pixel_counts else None

    @property
    def precision(self) -> float | None:
        return self.pixel_counts.precision if self.pixel_counts else None

    @property
    def recall(self) -> float | None:
        return self.pixel_counts.recall if self.pixel_counts else None

    @property
    def completeness(self) -> float | None:
        return self.length_m.recall if self.length_m else None

    @property
    def correctness(self) -> float | None:
        return self.length_m.precision if self.length_m else None

    @property
    def topo_f1(self) -> float | None:
        return self.topo_counts.f1 if self.topo_counts else None

    @property
    def topo_precision(self) -> float | None:
        return self.topo_counts.precision if self.topo_counts else None

    @property
    def topo_recall(self) -> float | None:
        return self.topo_counts.recall if self.topo_counts else None

    @property
    def truth_length_km(self) -> float | None:
        return self.length_m.truth_total / 1000 if self.length_m else None

    @property
    def prediction_length_km(self) -> float | None:
        return self.length_m.prediction_total / 1000 if self.length_m else None

    def get_metrics(self) -> dict[str, float | None]:
        """Return the scores for which higher is better, by stored key and without rounding."""
        return {key: getattr(self, attribute) for attribute, key in _METRIC_KEYS.items()}

    def get_numeric_columns(self, *, include_topo: bool) -> dict[str, float | None]:
        """Return the scores and road lengths by stored key, rounded to six decimals."""
        keys = _SCORE_KEYS | (_TOPO_KEYS if include_topo else {}) | _LENGTH_KEYS
        values = {key: getattr(self, attribute) for attribute, key in keys.items()}
        return {key: None if value is None else round(value, STORED_DECIMALS) for key, value in values.items()}


@dataclass(frozen=True, kw_only=True, slots=True)
class ScoreRow(Scores):
    """The scores of a whole file, or of one of its scoring cells."""

    name: str
    cell: str | None = None  # "r0c2" is row 0 from the north and column 2 from the west; None for a whole file
    status: Literal["scored", "missing", "failed"] = "scored"
    geometry: shapely.Geometry | None = None  # in WGS 84, or in local metres if `is_local`
    is_local: bool = False
    # Set only in the row of a whole file, and only if an output needs it.
    matched_lines: MatchedLines | None = field(default=None, repr=False, compare=False)

    @property
    def label(self) -> str:
        """The name, followed by the cell if there is one."""
        return self.name if self.cell is None else f"{self.name} {self.cell}"

    def to_record(self, *, include_topo: bool) -> dict[str, Any]:
        """Return all columns of the row by stored key."""
        numeric_columns = self.get_numeric_columns(include_topo=include_topo)
        return {"name": self.name, "cell": self.cell, "status": self.status, **numeric_columns}


def select_tile_rows(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    """Return the rows that the outputs call tiles: every cell, and every file that was not divided into cells."""
    divided_names = {row.name for row in rows if row.cell is not None}
    return [row for row in rows if row.cell is not None or row.name not in divided_names]
