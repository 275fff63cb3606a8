"""The parameters that affect a score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyproj import CRS

from roadseg.common.source_names import get_display_name
from roadseg.common.validation import DEFAULT_MASK_THRESHOLD, validate_bounds, validate_distance, validate_threshold
from roadseg.errors import UsageError
from roadseg.geo.crs import parse_crs
from roadseg.metrics import apls, topo
from roadseg.metrics.cells import DEFAULT_CELL_SIZE_M

LOCAL_CRS = "local"  # the value of `assume_crs` that selects local metres
MIN_TILE_SIZE_M = 1.0
MAX_THRESHOLD_COUNT = 255  # the number of distinct thresholds of an 8-bit probability
_THRESHOLD_DECIMALS = 7  # removes the error of float32 and of np.arange: 0.30000000000000004 becomes 0.3


def parse_thresholds(threshold: float | Sequence[float]) -> list[float]:
    """Return the distinct values of `threshold` in ascending order. Raises UsageError if one is invalid."""
    try:
        thresholds = sorted({round(float(value), _THRESHOLD_DECIMALS) for value in np.atleast_1d(threshold).tolist()})
    except TypeError, ValueError:
        raise UsageError(f"--threshold must be a probability or a list of probabilities, got {threshold!r}") from None
    if not 1 <= len(thresholds) <= MAX_THRESHOLD_COUNT:
        raise UsageError(f"--threshold must be 1 to {MAX_THRESHOLD_COUNT} values, got {len(thresholds):,}")
    for value in thresholds:
        validate_threshold(value)
    return thresholds


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    """The fields are the keyword arguments of `evaluate`, which documents them. Invalid values raise UsageError."""

    tile_size_m: float = DEFAULT_CELL_SIZE_M
    snap_m: float = apls.DEFAULT_SNAP_M
    topo: bool = False
    exact: bool = False
    threshold: float = DEFAULT_MASK_THRESHOLD
    pixel_size_m: float | None = None
    road_class: int | Sequence[int] | None = None
    band: int | None = None
    full_scale: float | None = None
    layer: str | None = None
    truth_layer: str | None = None
    assume_crs: Any = None
    bounds: Sequence[float] | None = None
    like: Any = None  # a path, a URL or a RasterSource
    # Not an argument of `evaluate`: the result of `sample_mask_batch` for the directory that these settings read.
    mask_batch: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        validate_distance(self.tile_size_m, "--tile-size")
        if self.tile_size_m < MIN_TILE_SIZE_M:
            raise UsageError(f"--tile-size must be at least {MIN_TILE_SIZE_M:g} m, got {self.tile_size_m:g}")
        validate_distance(self.snap_m, "--snap")
        validate_distance(self.pixel_size_m, "--pixel-size")
        validate_threshold(self.threshold)
        validate_bounds(self.bounds)
        self.parse_assumed_crs()

    @property
    def mask_options(self) -> dict[str, Any]:
        """The keyword arguments of `open_mask` and `sample_mask_batch` that determine the encoding."""
        return {"road_class": self.road_class, "band": self.band, "full_scale": self.full_scale}

    def parse_assumed_crs(self) -> CRS | None:
        """Return `assume_crs` as a CRS, or None if it is unset or selects local metres."""
        if self.assume_crs == LOCAL_CRS:
            return None
        return parse_crs(self.assume_crs, "--assume-crs", alternative=LOCAL_CRS)

    def to_dict(self) -> dict[str, Any]:
        """Return the `settings` object of the JSON, GeoJSON and GeoPackage outputs. Its keys must not change."""
        sampling = {
            "above_control_points": apls.MAX_EXACT_CONTROL_POINTS,
            "sources": apls.SAMPLE_SIZE,
            "seed": apls.SAMPLE_SEED,
        }
        topo_settings = {
            "seed_spacing_m": topo.SEED_SPACING_M,
            "step_m": topo.SAMPLE_SPACING_M,
            "reach_m": topo.MAX_PATH_LENGTH_M,
            "match_m": self.snap_m,
            "pooled_over": "seeds",
        }
        return {
            "snap_m": self.snap_m,
            "control_spacing_m": apls.CONTROL_POINT_SPACING_M,
            "sample": None if self.exact else sampling,
            "tile_size_m": self.tile_size_m,
            "threshold": self.threshold,
            "pixel_size_m": self.pixel_size_m,
            "bounds": None if self.bounds is None else list(self.bounds),
            "like": self.like and get_display_name(str(self.like)),
            "topo": topo_settings if self.topo else None,
        }
