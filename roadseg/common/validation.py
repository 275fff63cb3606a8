"""Argument validation, shared by the CLI and the Python API.

Each function raises `UsageError` with the option's name and the invalid value. None means "not given" and is valid.
"""

import math
import os
from collections.abc import Collection, Sequence
from numbers import Integral, Real

from roadseg.errors import UsageError

DEFAULT_MASK_THRESHOLD = 0.5
# For `convert --snap`. A dead end within the default distance of a centre line is on that road's surface.
DEFAULT_NODING_SNAP_M = 2.0
MAX_NODING_SNAP_M = 50.0
MAX_JOB_COUNT = 1024


def validate_threshold(threshold: float | None, name: str = "--threshold") -> None:
    _validate_number(threshold, name)
    if threshold is not None and not 0 < threshold < 1:
        raise UsageError(f"{name} must be a probability greater than 0 and less than 1, got {threshold:g}")


def validate_distance(distance_m: float | None, name: str) -> None:
    _validate_number(distance_m, name)
    if distance_m is not None and not 0 < distance_m < math.inf:
        raise UsageError(f"{name} must be a finite distance in metres greater than 0, got {distance_m:g}")


def validate_positive(value: float | None, name: str) -> None:
    _validate_number(value, name)
    if value is not None and not 0 < value < math.inf:
        raise UsageError(f"{name} must be a finite number greater than 0, got {value:g}")


def validate_range(value: float | None, name: str, maximum: float) -> None:
    """Require a number from 0 to `maximum`, inclusive."""
    _validate_number(value, name)
    if value is not None and not 0 <= value <= maximum:
        expected = "of at least 0" if maximum == math.inf else f"from 0 to {maximum:g}"
        raise UsageError(f"{name} must be a number {expected}, got {value:g}")


def validate_job_count(jobs: int | None, name: str = "--jobs") -> None:
    if jobs is not None and not (_is_positive_integer(jobs) and jobs <= MAX_JOB_COUNT):
        raise UsageError(f"{name} must be an integer from 1 to {MAX_JOB_COUNT}, got {jobs!r}; omit it to use all cores")


def validate_path(path: object, name: str) -> None:
    if path is not None and not isinstance(path, (str, os.PathLike)):
        raise UsageError(f"{name} must be a path, as a str or a pathlib.Path, got {type(path).__name__}")


def validate_bounds(bounds: Sequence[float] | None) -> None:
    """Require (west, south, east, north) with a nonzero area. West exceeds east in a box across the antimeridian."""
    if bounds is None:
        return
    if not isinstance(bounds, Collection) or not all(isinstance(value, Real) for value in bounds):
        raise UsageError(f"--bounds must be four numbers (west, south, east, north), got {type(bounds).__name__}")
    if len(bounds) == 4:
        west, south, east, north = bounds
        if south < north and 0 < abs(east - west) < math.inf:
            return
    values = " ".join(f"{value:.12g}" for value in bounds)
    raise UsageError(f"--bounds must be west, south, east and north, in that order, with a nonzero area, got {values}")


def validate_bands(bands: Sequence[object] | None) -> None:
    """Require one or three 1-based band indices."""
    if bands is not None and not isinstance(bands, Collection):
        raise UsageError(f"--bands must be a sequence of band indices such as (5, 3, 2), got {type(bands).__name__}")
    if bands is not None and not (len(bands) in (1, 3) and all(map(_is_positive_integer, bands))):
        raise UsageError(
            "--bands must be three 1-based band indices (red, green, blue) such as 5,3,2, or one index, "
            f"got {','.join(map(str, bands)) or 'none'}"
        )


def _validate_number(value: object, name: str) -> None:
    if value is not None and not isinstance(value, Real):
        raise UsageError(f"{name} must be a number, got {type(value).__name__}")


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1
