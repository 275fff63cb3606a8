"""Georeferencing from RPCs and sidecar files. test_source.py covers invalid georeferencing."""

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from raster_forms import VARIANT_WRITERS, generate_texture, open_scene_at_1m, read_full_raster, write_raster
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from roadseg.errors import InputError, UsageError

RGB = generate_texture()


def test_rpcs_georeference_scene_with_warning(tmp_path, caplog):
    constant_term, east_term, south_term = np.eye(20)[0].tolist(), np.eye(20)[1].tolist(), (-np.eye(20)[2]).tolist()
    model = RPC(
        0, 100, 60, 0.001, constant_term, south_term, 119.5, 120, 15, 0.0025, constant_term, east_term, 149.5, 150
    )
    scene = open_scene_at_1m(write_raster(tmp_path / "raw.tif", RGB, None, None, rpcs=model))
    assert scene.get_footprint().bounds == pytest.approx((14.9975, 59.999, 15.0025, 60.001), abs=1e-6)
    assert "not orthorectified" in caplog.text


def test_uppercase_sidecar_files_are_read(tmp_path, scenes):
    VARIANT_WRITERS["png_with_world_file"](tmp_path / "scene.png", RGB)
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    assert open_scene_at_1m(tmp_path / "SCENE.PNG").grid.transform == scenes["clean"].grid.transform


def write_off_nadir_scene(path, transform=None, crs=None, *, default_height_m=None, **options):
    """Write RPCs with a HEIGHT_OFF of 500 m, for which each metre of height moves the scene east by 2.5e-6 degrees."""
    terms = np.eye(20)
    constant, sample, line = terms[0].tolist(), (terms[1] - 0.1 * terms[3]).tolist(), (-terms[2]).tolist()
    rpcs = RPC(500, 100, 60, 0.001, constant, line, 119.5, 120, 15, 0.0025, constant, sample, 149.5, 150)
    write_raster(path, RGB, transform, crs, rpcs=rpcs, **options)
    if default_height_m is None:
        return path
    vrt_path = path.with_suffix(".vrt")  # the RPC tag of a GeoTIFF cannot hold HEIGHT_DEFAULT
    rasterio.shutil.copy(path, vrt_path, driver="VRT")
    domain = '<Metadata domain="RPC">'
    vrt_path.write_text(
        vrt_path.read_text().replace(domain, f'{domain}<MDI key="HEIGHT_DEFAULT">{default_height_m}</MDI>')
    )
    return vrt_path


def get_apparent_height_m(scene):
    return 500 + (scene.get_footprint().centroid.x - 15) / 2.5e-6


def test_rpcs_use_elevation_then_default_height(tmp_path):
    path = write_off_nadir_scene(tmp_path / "raw.tif", default_height_m=100)
    assert get_apparent_height_m(open_scene_at_1m(path)) == pytest.approx(100, abs=1)
    assert get_apparent_height_m(open_scene_at_1m(path, elevation="250")) == pytest.approx(250, abs=1)
    with pytest.raises(UsageError, match="--elevation must be"):
        open_scene_at_1m(path, elevation=np.inf)


def test_rpcs_use_dem(tmp_path):
    path, heights = write_off_nadir_scene(tmp_path / "raw.tif"), np.full((50, 50), 300, np.float32)
    dem_path = write_raster(tmp_path / "dem.tif", heights, Affine(30, 0, 499_200, 0, -30, 6_652_200))
    scene = open_scene_at_1m(path, elevation=dem_path)
    assert get_apparent_height_m(scene) == pytest.approx(300, abs=5)
    expected_rgb = read_full_raster(open_scene_at_1m(path, elevation=300))[0]
    assert np.abs(read_full_raster(scene)[0] - expected_rgb.astype(int)).mean() < 2
    with pytest.raises(InputError, match="does not cover"):
        open_scene_at_1m(path, elevation=write_raster(tmp_path / "distant.tif", heights))


@pytest.mark.parametrize("approximation", ["gcps", "transform"])
def test_rpcs_beside_approximate_georeferencing(tmp_path, caplog, approximation):
    transform = Affine(0.005 / 300, 0, 14.9975, 0, -0.002 / 240, 60.001)
    gcps = [GroundControlPoint(row, column, *transform @ (column, row)) for row in (0, 240) for column in (0, 300)]
    options = {"gcps": gcps} if approximation == "gcps" else {"transform": transform}
    path = write_off_nadir_scene(tmp_path / "raw.tif", crs="EPSG:4326", default_height_m=100, **options)
    expected_height_m = 100 if approximation == "gcps" else 500
    assert get_apparent_height_m(open_scene_at_1m(path)) == pytest.approx(expected_height_m, abs=1)
    assert "not orthorectified" in caplog.text
    assert get_apparent_height_m(open_scene_at_1m(path, elevation=0)) == pytest.approx(0, abs=1)
