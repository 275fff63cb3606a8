"""The training log, and its CSV and PNG outputs."""

import csv
from pathlib import Path
from statistics import fmean

from roadseg.common.atomic_write import stage_output

# The keys of a log row. They are stored in checkpoints and weights, and are the columns of the CSV file.
STEP_KEY = "step"
LOSS_KEY = "loss"  # mean training loss since the previous row
IOU_PREFIX = "iou_"  # followed by the name of a validation set; present only for validated steps
APLS_PREFIX = "apls_"  # likewise, but absent without the geospatial libraries
SCORE_PREFIXES = (IOU_PREFIX, APLS_PREFIX)

LogRow = dict[str, float]


def get_iou_by_set(row: LogRow) -> dict[str, float]:
    """Return the validation IoU in `row`, keyed by set name."""
    return {key.removeprefix(IOU_PREFIX): value for key, value in row.items() if key.startswith(IOU_PREFIX)}


def get_scores(row: LogRow) -> dict[str, float]:
    """Return the IoU and APLS columns of `row`."""
    return {key: value for key, value in row.items() if key.startswith(SCORE_PREFIXES)}


def is_last_row_best(log: list[LogRow]) -> bool:
    """Return True if the last row of `log` was validated and no earlier row has a higher mean of its scores.

    Only the columns of every validated row count, because a run may resume on a machine that cannot compute APLS.
    """
    if not get_scores(log[-1]):
        return False
    validated_rows = [scores for scores in map(get_scores, log) if scores]
    columns = sorted(set.intersection(*map(set, validated_rows)))
    means = [fmean(row[column] for column in columns) for row in validated_rows]
    return means[-1] == max(means)


def _list_columns(log: list[LogRow]) -> list[str]:
    return list(dict.fromkeys(key for row in log for key in row))


def write_log_csv(path: Path, log: list[LogRow]) -> None:
    """Write `log` to `path`, with values rounded to 5 decimals."""
    with stage_output(path) as staged_path, staged_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _list_columns(log))
        writer.writeheader()
        writer.writerows({key: round(value, 5) for key, value in row.items()} for row in log)


def write_log_plot(path: Path, log: list[LogRow]) -> None:
    """Plot the loss and each score in `log` against the step. Requires matplotlib, an optional dependency."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for column in _list_columns(log):
        if column == STEP_KEY:
            continue
        steps, values = zip(*((row[STEP_KEY], row[column]) for row in log if column in row), strict=True)
        # matplotlib would parse a dollar sign in a set's name as mathtext.
        axes.plot(steps, values, marker=".", label=column.replace("$", r"\$"))
    axes.set(xlabel="step", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    with stage_output(path) as staged_path:
        figure.savefig(staged_path)
