"""Reprojection, longitude unwrapping and densification."""

import numpy as np
import pytest
import shapely
from pyproj import CRS

from roadseg.geo.crs import WGS84
from roadseg.geo.reprojection import densify_polygon, reproject_points, reproject_polygon, unwrap_longitudes

UTM = CRS(32633)


def test_reproject_points_takes_longitude_first():
    np.testing.assert_allclose(reproject_points(np.array([[15.0, 0]]), WGS84, UTM), [[500_000, 0]], atol=1e-6)


@pytest.mark.parametrize(("source_crs", "target_crs"), [(None, UTM), (UTM, None), (UTM, CRS(32633))])
def test_reproject_points_returns_input_for_missing_or_equal_crs(source_crs, target_crs):
    points = np.ones((2, 2))
    assert reproject_points(points, source_crs, target_crs) is points


def test_unwrap_longitudes_is_continuous_across_antimeridian():
    points = np.array([[179.0, 1], [-179.0, 2]])
    assert unwrap_longitudes(points).tolist() == [[179, 1], [181, 2]]
    assert unwrap_longitudes(points, reference_x=-170).tolist() == [[-181, 1], [-179, 2]]
    assert points[:, 0].tolist() == [179, -179]
    assert unwrap_longitudes(np.empty((0, 2))).shape == (0, 2)


def test_densify_polygon_limits_segment_length_and_count():
    square = shapely.box(0, 0, 1000, 1000)
    assert shapely.get_num_coordinates(densify_polygon(square, 2.0, 500)) == 16 + 1
    assert shapely.get_num_coordinates(densify_polygon(square, 2.0, 500, max_segment_count=8)) == 8 + 1


def test_reproject_polygon_follows_curved_sides():
    polygon = reproject_polygon(shapely.box(14, 60, 16, 61), WGS84, UTM)
    (south_midpoint,) = reproject_points(np.array([[15.0, 60]]), WGS84, UTM)
    assert polygon.exterior.distance(shapely.Point(south_midpoint)) < 0.01


def test_reproject_polygon_is_empty_outside_projection_domain():
    assert reproject_polygon(shapely.box(179, -1, 180, 1), WGS84, CRS("+proj=ortho +datum=WGS84")).is_empty
