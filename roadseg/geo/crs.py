"""Parsing coordinate reference systems (CRS). Throughout roadseg, a CRS of None means local metres."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

from pyproj import CRS
from pyproj.exceptions import CRSError

from roadseg.errors import UsageError

WGS84 = CRS.from_epsg(4326)
METRES_PER_DEGREE = 111_320.0  # at the equator


def parse_crs(definition: Any, option: str = "--crs", *, alternative: str = "") -> CRS | None:
    """Parse the value of a user option into a projected or geographic CRS.

    Args:
        definition: Anything that pyproj accepts. None is returned unchanged.
        option: The option to name in error messages.
        alternative: Another value that the option accepts, to suggest in error messages.

    Raises:
        UsageError: `definition` is unknown to PROJ, or neither projected nor geographic.
    """
    if definition is None:
        return None
    try:
        crs = CRS.from_user_input(definition)
    except CRSError as error:
        examples = f"EPSG:32611, or {alternative}" if alternative else "EPSG:32611"
        raise UsageError(f"{option} must be a CRS that PROJ knows, such as {examples}, got '{definition}'") from error
    if not _has_horizontal_axes(crs):
        raise UsageError(f"{option} must be a projected or geographic CRS, got '{definition}'")
    return crs


@lru_cache(maxsize=16)
def parse_horizontal_crs(definition: Hashable) -> CRS | None:
    """Return the 2D component of the CRS in a file header.

    Return None if `definition` is empty, or neither projected nor geographic, such as an engineering CRS.
    An invalid `definition` raises pyproj's CRSError.
    """
    crs = CRS.from_user_input(definition) if definition else None
    if crs is None or not _has_horizontal_axes(crs):
        return None
    return crs.to_2d() if len(crs.axis_info) > 2 else crs


def get_metres_per_unit(crs: CRS | None) -> float:
    """Return the nominal length in metres of one coordinate unit of `crs`, ignoring projection distortion."""
    if crs is None:
        return 1.0
    return METRES_PER_DEGREE if crs.is_geographic else crs.axis_info[0].unit_conversion_factor


def create_stereographic_crs(longitude: float, latitude: float) -> CRS:
    """Return a conformal projection in metres, centred on a WGS 84 position in degrees."""
    return CRS(proj="stere", lon_0=longitude, lat_0=latitude, datum="WGS84")


def is_in_degree_range(coordinates: Sequence[float]) -> bool:
    """Return True if `coordinates`, which alternate between x and y, can be longitudes (up to 360) and latitudes."""
    return max(map(abs, coordinates[::2])) <= 360 and max(map(abs, coordinates[1::2])) <= 90


def _has_horizontal_axes(crs: CRS) -> bool:
    return crs.is_projected or crs.is_geographic
