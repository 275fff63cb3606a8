"""Helpers that measure commands and functions and print comparisons with a baseline."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROADSEG_COMMAND = (sys.executable, "-m", "roadseg")
DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared/data"


class ResourceUsage(NamedTuple):
    """Wall-clock time, user plus system CPU time, and peak resident set size of one process."""

    wall_s: float
    cpu_s: float
    peak_mb: float


def measure_command(command: Sequence[str | Path], *, repeats: int = 1) -> ResourceUsage:
    """Run `command` `repeats` times and return the usage of the run with the median wall-clock time.

    Raises `CalledProcessError` if a run exits with a nonzero status.
    """
    measurements = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, wait_status, usage = os.wait4(process.pid, 0)
        if wait_status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(wait_status), command)
        # ru_maxrss is in bytes on macOS and in KiB on Linux.
        peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        measurements.append(ResourceUsage(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, peak_mb))
    return sorted(measurements)[repeats // 2]


def time_call(function: Callable[[], object], *, repeats: int = 3) -> float:
    """Return the median duration in seconds of `repeats` calls to `function`, after one warmup call."""
    function()
    durations_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_s)
    return sorted(durations_s)[repeats // 2]


def print_comparison(task: str, roadseg_s: float, baseline_name: str, baseline_s: float, note: str = "") -> None:
    """Print both durations for `task` and the speedup `baseline_s / roadseg_s` on one line."""
    durations = f"roadseg {roadseg_s:.3g} s, {baseline_name} {baseline_s:.3g} s"
    print(f"{task}: {durations}, speedup {baseline_s / roadseg_s:.2f}x {note}", flush=True)
