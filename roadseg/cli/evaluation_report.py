"""The text report of `roadseg evaluate`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from roadseg.cli import console

if TYPE_CHECKING:
    from roadseg.evaluation import Evaluation
    from roadseg.evaluation.scores import Scores

_MAX_TABLE_ROWS = 10
_LABEL_WIDTH = 14
# Stored key -> heading and number of decimals, in the tables of file pairs or scoring cells and of thresholds.
_TILE_COLUMNS = {
    "apls": ("APLS", 3),
    "iou": ("IoU", 3),
    "topo_f1": ("TOPO", 3),
    "completeness": ("completeness", 3),
    "correctness": ("correctness", 3),
    "truth_km": ("truth km", 2),
    "proposal_km": ("predicted km", 2),
}
_THRESHOLD_COLUMNS = {
    "apls": ("APLS", 4),
    "iou": ("IoU", 4),
    "f1": ("F1", 4),
    "precision": ("precision", 4),
    "recall": ("recall", 4),
    "topo_f1": ("TOPO", 4),
    "completeness": ("completeness", 4),
    "correctness": ("correctness", 4),
}


def format_report(result: "Evaluation") -> Iterator[str]:
    """Yield the lines of the full report: the scores, the settings, and the tiles with the lowest APLS."""
    yield from format_scores(result)
    yield from _format_settings(result)
    tile_count = len(result.tiles)
    if tile_count > 1 and (scored_rows := result.worst(tile_count)):
        if len(scored_rows) > _MAX_TABLE_ROWS:
            yield f"\nThe {_MAX_TABLE_ROWS} of {len(scored_rows):,} tiles with the lowest APLS:"
        else:
            yield "\nTiles, lowest APLS first:"
        labelled_rows = [(console.sanitize_line(row.label), row) for row in scored_rows[:_MAX_TABLE_ROWS]]
        yield from _align_columns(_build_table("tile", labelled_rows, _TILE_COLUMNS))


def format_scores(result: "Evaluation") -> Iterator[str]:
    """Yield one line per metric and, for several thresholds, a table with the best threshold for each metric."""
    intervals = result.confidence_intervals
    yield _format_apls(result)
    if result.pixel_counts:
        pixel_scores = {"F1": result.f1, "precision": result.precision, "recall": result.recall}
        yield _format_score_line("IoU", result.iou, intervals.get("iou"), pixel_scores)
    if result.length_m:
        truth_note = f"of {result.truth_length_km:,.2f} km of ground truth road"
        prediction_note = f"of {result.prediction_length_km:,.2f} km of predicted road"
        yield _format_score_line("Completeness", result.completeness, intervals.get("completeness"), {}, truth_note)
        yield _format_score_line("Correctness", result.correctness, intervals.get("correctness"), {}, prediction_note)
    if result.topo_counts:
        topo_scores = {"precision": result.topo_precision, "recall": result.topo_recall}
        yield _format_score_line("TOPO F1", result.topo_f1, intervals.get("topo_f1"), topo_scores)
    if result.by_threshold:
        yield from _format_thresholds(result)


def _format_thresholds(result: "Evaluation") -> Iterator[str]:
    best_thresholds = result.best_thresholds
    labelled_scores = [(f"{threshold:g}", evaluation) for threshold, evaluation in result.by_threshold.items()]
    best_row = ["best", *(f"{best_thresholds[key]:g}" for key in _THRESHOLD_COLUMNS if key in best_thresholds)]
    yield f"\nThe scores above are those of threshold {result.settings.threshold:g}, which has the highest APLS:"
    yield from _align_columns([*_build_table("threshold", labelled_scores, _THRESHOLD_COLUMNS), best_row])


def _format_apls(result: "Evaluation") -> str:
    if result.apls is None:
        return _format_score_line(
            "APLS", None, None, {}, "no score, because neither input has roads in the scored area"
        )
    details = {
        "ground truth to prediction": result.truth_onto_proposal,
        "prediction to ground truth": result.proposal_onto_truth,
    }
    if result.standard_error is not None:
        details["standard error"] = result.standard_error
    notes = [f"mean of {sum(row.apls is not None for row in result.files):,} pairs"] if len(result.files) > 1 else []
    for status, names in (("missing", result.missing), ("failed", result.failed)):
        if names:
            notes.append(f"{len(names):,} {status}")
    return _format_score_line("APLS", result.apls, result.confidence_intervals.get("apls"), details, ", ".join(notes))


def _format_settings(result: "Evaluation") -> Iterator[str]:
    settings = result.settings.to_dict()
    parts = ["snap {snap_m:g} m, control points every {control_spacing_m:g} m, cells of {tile_size_m:g} m"]
    if result.standard_error is None:
        parts.append("all paths counted")
    else:
        parts.append("paths from {sample[sources]:,} sampled control points, seed {sample[seed]}")
    if result.pixel_counts:
        parts.append("threshold {threshold:g}")
    yield f"\n{'Settings':<{_LABEL_WIDTH}}{', '.join(parts).format(**settings)}"
    if settings["topo"]:
        template = (
            "TOPO: seeds every {seed_spacing_m:g} m, sample points every {step_m:g} m up to {reach_m:g} m, "
            "matched within {match_m:g} m, pooled over {pooled_over}"
        )
        yield " " * _LABEL_WIDTH + template.format(**settings["topo"])


def _build_table(
    label_heading: str, labelled_scores: "Sequence[tuple[str, Scores]]", columns: dict[str, tuple[str, int]]
) -> list[list[str]]:
    """Return a heading row and one row per item of `labelled_scores`, without the `columns` that have no values."""
    records = [scores.get_numeric_columns(include_topo=True) for _, scores in labelled_scores]
    columns = {key: spec for key, spec in columns.items() if any(record[key] is not None for record in records)}
    table = [[label_heading, *(heading for heading, _ in columns.values())]]
    for (label, _), record in zip(labelled_scores, records, strict=True):
        table.append([label, *(_format_number(record[key], decimals) for key, (_, decimals) in columns.items())])
    return table


def _align_columns(table: list[list[str]]) -> Iterator[str]:
    label_width, *value_widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for label, *values in table:
        yield "  ".join([label.ljust(label_width), *map(str.rjust, values, value_widths)])


def _format_score_line(
    label: str,
    score: float | None,
    interval: tuple[float, float] | None,
    details: dict[str, float | None],
    note: str = "",
) -> str:
    interval_text = "(95% CI {:.4f} to {:.4f})  ".format(*interval) if interval else ""
    parts = [f"{name} {_format_number(value)}" for name, value in details.items()]
    details_text = ", ".join(filter(None, [*parts, note]))
    return f"{label:<{_LABEL_WIDTH}}{_format_number(score):<8}{interval_text}{details_text}".rstrip()


def _format_number(value: float | None, decimals: int = 4) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"
