"""Scoring of predictions against ground truth."""

from roadseg.evaluation.results import Evaluation
from roadseg.evaluation.runner import evaluate
from roadseg.evaluation.scorer import Scorer
from roadseg.evaluation.scores import ScoreRow
from roadseg.evaluation.settings import EvaluationSettings

__all__ = ["Evaluation", "EvaluationSettings", "ScoreRow", "Scorer", "evaluate"]
