"""Console output: results on stdout; progress bars, notes, warnings and errors on stderr."""

import json
import logging
import math
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, TextIO

from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.common.source_names import redact_credentials
from roadseg.errors import InputError, OutputError, RoadsegError, UsageError, format_error

logger = logging.getLogger("roadseg")


class _StderrHandler(logging.Handler):
    """Resolves `sys.stderr` for each record, because an active progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        label = "note" if record.levelno == logging.INFO else record.levelname.lower()
        text = f"{label}: {sanitize_line(record.getMessage())}\n"
        if record.exc_info:
            text += logging.Formatter().formatException(record.exc_info) + "\n"
        sys.stderr.write(redact_credentials(text))


def sanitize_line(text: str) -> str:
    """Replace newlines and other control characters, which file names and library messages can contain, by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def configure_logging(*, quiet: bool = False, verbose: bool = False) -> None:
    """Log to stderr: only warnings and errors if `quiet`, and also debug messages and tracebacks if `verbose`."""
    logger.handlers[:] = [_StderrHandler()]
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
    # Python warnings from libraries concern code that users cannot change, so only -v shows them.
    warnings.showwarning = lambda message, *_, **__: logger.debug("%s", message)


def is_quiet() -> bool:
    return not logger.isEnabledFor(logging.INFO)


def log_error(error: BaseException, input_name: str | None = None) -> None:
    """Log the one-line message for `error`, followed by its traceback with `-v`."""
    include_traceback = logger.isEnabledFor(logging.DEBUG)
    logger.error("%s", format_error(error, input_name), exc_info=error if include_traceback else None)


def describe_failure(error: BaseException, input_name: str | None = None) -> dict[str, Any]:
    """Return the object that `--json` prints for `error`. `input_name` is None if it ends the whole command."""
    error_types = {UsageError: "usage", InputError: "input", OutputError: "output", RoadsegError: "environment"}
    default_type = "environment" if isinstance(error, MemoryError) else "internal"
    return {
        "input": input_name,
        "status": "failed",
        "error": redact_credentials(format_error(error, input_name)),
        "error_type": next((name for kind, name in error_types.items() if isinstance(error, kind)), default_type),
    }


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def print_line(text: str, stream: TextIO | None = None) -> None:
    """Print `text` in a single write, so that processes that share a pipe do not interleave partial lines."""
    stream = stream or sys.stdout
    stream.write(text + "\n")
    stream.flush()


def print_json(record: Mapping[str, Any]) -> None:
    """Print `record` as one line of JSON."""
    print_line(json.dumps(_convert_to_json_types(record)))


def _convert_to_json_types(value: Any) -> Any:
    """Recursively convert paths to strings, NumPy values to built-in types, and NaN and infinity to None."""
    if isinstance(value, Mapping):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_types(item) for item in value]
    if hasattr(value, "tolist"):
        return _convert_to_json_types(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a thread-safe callback that shows one progress bar for each incomplete label, if stderr is a terminal."""
    if is_quiet() or not sys.stderr.isatty():
        yield ignore_progress
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

    progress_bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # redirecting a piped stdout would send the results to the terminal
    )
    task_ids: dict[str, TaskID] = {}
    lock = threading.Lock()

    def update_bar(label: str, completed: int, total: int) -> None:
        with lock:
            if label not in task_ids:
                task_ids[label] = progress_bars.add_task(sanitize_line(label), total=total, completed=completed)
            progress_bars.update(task_ids[label], completed=completed, total=total)
            if completed >= total:
                progress_bars.remove_task(task_ids.pop(label))

    with progress_bars:
        yield update_bar
