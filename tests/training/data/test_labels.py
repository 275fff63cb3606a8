from pathlib import Path

import pytest
import shapely
from affine import Affine
from pyproj import CRS, Transformer

from roadseg.geo.grid import Grid
from roadseg.training.data.labels import Labels


def test_find_nearby_lines_searches_both_sides_of_antimeridian():
    easting, northing = Transformer.from_crs(4326, 32660, always_xy=True).transform(180, 10)
    grid = Grid(200, 200, Affine(1, 0, easting - 100, 0, -1, northing + 100), CRS.from_epsg(32660))
    longitudes = (179.9995, -179.9995, 180.0005, 179.9, 0)
    lines = shapely.linestrings([[(longitude, 10), (longitude, 10.0005)] for longitude in longitudes])
    nearby_lines = Labels(Path(), lines, CRS.from_epsg(4326)).find_nearby_lines(grid, margin_px=50)
    assert shapely.get_x(shapely.get_point(nearby_lines, 0)) == pytest.approx([45, 155, 155], abs=1)
