"""Confidence intervals of the overall scores, by the percentile bootstrap over pairs."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from roadseg.evaluation.scores import STORED_DECIMALS, Scores
from roadseg.metrics.match_counts import ZERO_COUNTS, MatchCounts

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 2000
RESAMPLE_SEED = 0


def compute_confidence_intervals(pair_scores: Sequence[Scores]) -> dict[str, tuple[float, float]]:
    """Return the lower and upper bound, by stored key, of each metric that at least two of `pair_scores` define."""
    pair_metrics = [scores.get_metrics() for scores in pair_scores]
    keys = [key for key in Scores().get_metrics() if sum(metrics[key] is not None for metrics in pair_metrics) > 1]
    if not keys:
        return {}
    terms, pair_count = np.array([_list_terms(scores) for scores in pair_scores]), len(pair_scores)
    # Unlike Generator, RandomState guarantees the same sequence in every NumPy release.
    random_state = np.random.RandomState(RESAMPLE_SEED)
    resampled_values = []
    for _ in range(RESAMPLE_COUNT):
        multiplicities = np.bincount(random_state.randint(pair_count, size=pair_count), minlength=pair_count)
        metrics = _convert_sums_to_scores(multiplicities @ terms).get_metrics()
        resampled_values.append([metrics[key] for key in keys])
    quantiles = (1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2
    bounds = np.nanquantile(np.array(resampled_values, float), quantiles, axis=0).round(STORED_DECIMALS)
    return {key: (low, high) for key, (low, high) in zip(keys, bounds.T.tolist(), strict=True)}


def _list_terms(scores: Scores) -> list[float]:
    """Return the 16 values of one pair whose sums over pairs determine the overall scores."""
    apls_values = scores.apls, scores.truth_onto_proposal, scores.proposal_onto_truth
    terms = [float(scores.apls is not None), *(value or 0.0 for value in apls_values)]
    for counts in (scores.pixel_counts, scores.length_m, scores.topo_counts):
        terms += counts or ZERO_COUNTS
    return terms


def _convert_sums_to_scores(sums: ndarray) -> Scores:
    """Return the overall scores for the element-wise sum of results of `_list_terms`."""
    (scored_count, *apls_sums), pixel_counts, length_m, topo_counts = sums.reshape(4, 4).tolist()
    apls, truth_onto_proposal, proposal_onto_truth = (
        total / scored_count if scored_count else None for total in apls_sums
    )
    return Scores(
        apls=apls,
        truth_onto_proposal=truth_onto_proposal,
        proposal_onto_truth=proposal_onto_truth,
        pixel_counts=MatchCounts(*pixel_counts),
        length_m=MatchCounts(*length_m),
        topo_counts=MatchCounts(*topo_counts),
    )
