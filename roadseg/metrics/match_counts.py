"""Precision, recall, F1 and IoU from counts of pixels, metres of road or TOPO sample points."""

from collections.abc import Iterable
from typing import NamedTuple


class MatchCounts(NamedTuple):
    """Total and matched amounts in the ground truth and the prediction. A ratio with a zero denominator is None."""

    truth_total: float
    prediction_total: float
    truth_matched: float
    prediction_matched: float

    @property
    def recall(self) -> float | None:
        return _compute_ratio(self.truth_matched, self.truth_total)

    @property
    def precision(self) -> float | None:
        return _compute_ratio(self.prediction_matched, self.prediction_total)

    @property
    def f1(self) -> float | None:
        """The harmonic mean of precision and recall, provided that the matching is one-to-one."""
        return _compute_ratio(self.truth_matched + self.prediction_matched, self.truth_total + self.prediction_total)

    @property
    def iou(self) -> float | None:
        return _compute_ratio(self.truth_matched, self.truth_total + self.prediction_total - self.prediction_matched)


ZERO_COUNTS = MatchCounts(0, 0, 0, 0)


def sum_match_counts(counts: Iterable[MatchCounts | None]) -> MatchCounts | None:
    """Return the field-wise sum of the `counts` that are not None, or None if there are none."""
    defined_counts = [item for item in counts if item is not None]
    return MatchCounts(*map(sum, zip(*defined_counts, strict=True))) if defined_counts else None


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return min(1.0, numerator / denominator) if denominator else None
