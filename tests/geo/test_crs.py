"""CRS parsing for user options and file headers."""

import pytest
import rasterio
from pyproj import CRS

from roadseg.errors import UsageError
from roadseg.geo.crs import METRES_PER_DEGREE, WGS84, get_metres_per_unit, parse_crs, parse_horizontal_crs

GEOCENTRIC = "EPSG:4978"


def test_parse_crs_accepts_codes_and_none():
    assert parse_crs("EPSG:32611") == parse_crs(32611) == CRS(32611)
    assert parse_crs(None) is None


def test_parse_crs_error_names_option_and_value():
    with pytest.raises(UsageError, match=r"^--assume-crs .*, or local, got 'unknown'$"):
        parse_crs("unknown", "--assume-crs", alternative="local")
    with pytest.raises(UsageError, match=f"^--crs must be a projected or geographic CRS, got '{GEOCENTRIC}'$"):
        parse_crs(GEOCENTRIC)


@pytest.mark.parametrize("definition", ["EPSG:32611", "EPSG:32611+5703", rasterio.CRS.from_epsg(32611)])
def test_parse_horizontal_crs_returns_2d_component(definition):
    assert parse_horizontal_crs(definition) == CRS(32611)


@pytest.mark.parametrize("definition", [None, "", rasterio.CRS(), GEOCENTRIC, 'LOCAL_CS["site",UNIT["metre",1]]'])
def test_parse_horizontal_crs_returns_none_without_horizontal_component(definition):
    assert parse_horizontal_crs(definition) is None


@pytest.mark.parametrize(("crs", "expected_m"), [(None, 1), (WGS84, METRES_PER_DEGREE), (CRS(2263), 1200 / 3937)])
def test_get_metres_per_unit(crs, expected_m):
    assert get_metres_per_unit(crs) == pytest.approx(expected_m)
