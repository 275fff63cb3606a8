"""Selecting part of a scene with `bounds` and `aoi`."""

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from pyproj import CRS, Transformer
from raster_forms import (
    UTM,
    UTM_TRANSFORM,
    VARIANT_WRITERS,
    generate_texture,
    open_scene_at_1m,
    read_full_raster,
    write_raster,
)

from roadseg.errors import InputError, UsageError
from roadseg.geo.reprojection import reproject_points
from roadseg.raster.imagery.aoi import parse_aoi
from roadseg.raster.windows import get_full_window

RGB = generate_texture()
BOX = shapely.box(500_050, 6_651_800, 500_250, 6_651_900)


def read_native_valid(scene):
    return scene.read_native_valid(get_full_window(scene.native_grid))


@pytest.mark.parametrize("name", ["clean", "web_mercator", "rotated", "black_collar", "vrt_mosaic"])
def test_aoi_does_not_change_pixels(tmp_path, name):
    path = VARIANT_WRITERS[name](tmp_path / "scene.tif", RGB)
    scene = open_scene_at_1m(path, aoi=(shapely.Point(500_280, 6_651_780).buffer(10), CRS(UTM)))
    assert scene.full_window.col_off < 0
    assert np.array_equal(scene.read(scene.full_window)[0], read_full_raster(open_scene_at_1m(path))[0])


def test_aoi_in_large_scene_does_not_change_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr("roadseg.raster.imagery.scene._MAX_TRIMMED_PIXEL_COUNT", 0)
    path = write_raster(tmp_path / "scene.tif", np.tile(RGB, 10), UTM_TRANSFORM @ Affine.scale(0.7))
    scene = open_scene_at_1m(path, bounds=(501_500, 6_651_900, 501_600, 6_651_950))
    assert np.array_equal(scene.read(scene.full_window)[0], read_full_raster(open_scene_at_1m(path))[0])
    assert scene.get_footprint().area == pytest.approx(100 * 50)


@pytest.mark.parametrize(
    "aoi",
    [
        BOX,
        geopandas.GeoSeries([BOX], crs=UTM).to_crs(4326)[0],
        geopandas.GeoDataFrame(geometry=[BOX, None, BOX.centroid], crs=UTM).to_crs(3857),
        geopandas.GeoSeries([BOX]),
    ],
)
def test_aoi_can_be_an_object(tmp_path, aoi):
    scene = open_scene_at_1m(write_raster(tmp_path / "scene.tif", RGB), aoi=aoi)
    assert scene.get_footprint().symmetric_difference(BOX).area < 1


@pytest.mark.parametrize("aoi", [[1, 2, 3, 4], BOX.exterior, shapely.Polygon()])
def test_aoi_without_polygons_is_rejected(aoi):
    with pytest.raises(UsageError, match="aoi must"):
        parse_aoi(aoi)


def test_bounds_crop_in_degrees_or_scene_units(tmp_path):
    path = write_raster(tmp_path / "scene.tif", RGB)
    box = (500_050, 6_651_800, 500_250, 6_651_900)
    for bounds in (box, Transformer.from_crs(UTM, 4326, always_xy=True).transform_bounds(*box)):
        scene = open_scene_at_1m(path, bounds=bounds)
        assert scene.get_footprint().bounds == pytest.approx(box, abs=0.1)
        assert scene.native_grid.width <= 202
        assert read_native_valid(scene).sum() == 200 * 100
    assert read_full_raster(open_scene_at_1m(path, bounds=(-180, -90, 180, 90)))[1].sum() == 240 * 300
    with pytest.raises(InputError, match=r"--bounds does not intersect it; its extent is 15\.0"):
        open_scene_at_1m(path, bounds=(60, 15, 61, 16))
    with pytest.raises(UsageError, match="west, south, east and north"):
        open_scene_at_1m(path, bounds=(16, 60, 15, 61))


def test_bounds_select_correct_overview_window(tmp_path):
    box = (500_051, 6_651_800, 500_250, 6_651_903)
    fine, clean = (
        open_scene_at_1m(VARIANT_WRITERS[name](tmp_path / f"{name}.tif", RGB), bounds=box)
        for name in ("four_times_finer", "clean")
    )
    assert "overview" in fine.get_summary()["resampling"]
    assert np.array_equal(read_full_raster(fine)[0], read_full_raster(clean)[0])


def test_bounds_can_cross_antimeridian(tmp_path):
    path = VARIANT_WRITERS["across_the_antimeridian"](tmp_path / "scene.tif", RGB)
    assert open_scene_at_1m(path, bounds=(179.999, 59, -179.999, 61)).display_grid.width == pytest.approx(112, abs=2)
    assert open_scene_at_1m(path, bounds=(-180, 59, -179.999, 61)).display_grid.width == pytest.approx(56, abs=2)


@pytest.mark.parametrize("name", ["four_times_finer", "rotated"])
def test_aoi_limits_valid_pixels(tmp_path, name):
    ring = shapely.Point(500_151, 6_651_883).buffer(90) - shapely.Point(500_150, 6_651_880).buffer(30)
    in_degrees = shapely.transform(ring, lambda points: reproject_points(points, CRS(UTM), CRS(4326)))
    scene = open_scene_at_1m(VARIANT_WRITERS[name](tmp_path / "scene.tif", RGB), aoi=(in_degrees, CRS(4326)))
    valid_area_m2 = read_native_valid(scene).sum() * np.prod(scene.native_grid.pixel_size_m)
    assert valid_area_m2 == pytest.approx(ring.area, rel=0.01)
    assert scene.clip_polygon.symmetric_difference(ring).area < 0.01 * ring.area
    assert scene.get_footprint().symmetric_difference(ring).area < 0.01 * ring.area
    assert scene.get_summary()["area_km2"] == pytest.approx(ring.area / 1e6, rel=0.01)
