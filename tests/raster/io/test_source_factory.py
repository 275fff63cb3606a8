"""An array, a DataArray, a tensor or a dataset gives the same pixels as its file."""

import pickle

import numpy as np
import pytest
import rasterio
from raster_forms import (
    UTM,
    UTM_TRANSFORM,
    VARIANT_WRITERS,
    generate_texture,
    open_scene_at_1m,
    read_full_raster,
    write_raster,
)
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from roadseg.errors import InputError, UsageError
from roadseg.raster.io.source_factory import is_raster_object, open_source
from roadseg.raster.masks.reader import open_mask

RGB = generate_texture()
GEOREFERENCING = {"transform": UTM_TRANSFORM, "source_crs": UTM}


def assert_scenes_equal(actual, expected):
    assert (actual.grid.transform, actual.grid.crs) == (expected.grid.transform, expected.grid.crs)
    for actual_array, expected_array in zip(read_full_raster(actual), read_full_raster(expected), strict=True):
        assert np.array_equal(actual_array, expected_array)


def test_array_matches_file_and_is_not_modified(scenes):
    array = RGB.copy()
    array.flags.writeable = False
    scene = open_scene_at_1m(open_source(array, **GEOREFERENCING))
    assert_scenes_equal(pickle.loads(pickle.dumps(scene)), scenes["clean"])
    assert open_scene_at_1m(array, pixel_size_m=1).grid.crs is None
    with pytest.raises(InputError, match="transform and source_crs, or pixel_size_m"):
        open_scene_at_1m(array)


@pytest.mark.parametrize("name", ["nodata", "internal_mask", "alpha", "four_times_finer", "nonlinear_control_points"])
def test_dataset_matches_file(tmp_path, scenes, name):
    path = VARIANT_WRITERS[name](tmp_path / "scene.tif", RGB)
    with rasterio.open(path) as dataset:
        assert_scenes_equal(open_scene_at_1m(dataset), scenes[name])
    with rasterio.MemoryFile(path.read_bytes()) as memory_file, memory_file.open() as dataset:
        scene = open_scene_at_1m(dataset)
        assert_scenes_equal(scene, scenes[name])
        pickled_scene = pickle.dumps(scene)
    assert_scenes_equal(pickle.loads(pickled_scene), scenes[name])
    with pytest.raises(InputError, match="is closed"):
        read_full_raster(scene)


def test_masked_array_and_warped_vrt_match_file(tmp_path, scenes):
    with rasterio.open(VARIANT_WRITERS["nodata"](tmp_path / "scene.tif", RGB)) as dataset, WarpedVRT(dataset) as vrt:
        source = open_source(dataset.read(masked=True), transform=dataset.transform, source_crs=dataset.crs)
        assert_scenes_equal(open_scene_at_1m(source), scenes["nodata"])
        assert_scenes_equal(open_scene_at_1m(vrt), scenes["nodata"])


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_data_array_matches_file(tmp_path, scenes, masked):
    rioxarray = pytest.importorskip("rioxarray")
    for name in ("nodata", "rotated", "degrees_at_60_north"):
        with rioxarray.open_rasterio(VARIANT_WRITERS[name](tmp_path / f"{name}.tif", RGB), masked=masked) as array:
            assert_scenes_equal(open_scene_at_1m(array.transpose("x", "y", "band")), scenes[name])
    path = write_raster(tmp_path / "named.tif", RGB[::-1], descriptions=("blue", "green", "red"))
    with rioxarray.open_rasterio(path, masked=masked) as array:
        assert_scenes_equal(open_scene_at_1m(array.sel(band=[2, 3, 1])), scenes["clean"])
        source = open_source(array[0, 10::2, ::2])
        assert source.transform @ (0.5, 0.5) == UTM_TRANSFORM @ (0.5, 10.5)
        assert (source.transform.a, source.band_count) == (2, 1)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float16, ">u2"])
def test_mask_array_of_any_dtype_is_read(dtype):
    is_road = RGB[0] > 180
    mask = open_mask([is_road.astype(dtype)], pixel_size_m=1)
    assert np.array_equal(read_full_raster(mask).centre, is_road * 255)


@pytest.mark.slow
def test_tensor_is_read():
    torch = pytest.importorskip("torch")
    source = open_source(torch.full((1, 4, 5), 0.5, dtype=torch.bfloat16, requires_grad=True))
    assert source.read((1,), Window(0, 0, 5, 4)).tolist() == [[[0.5] * 5] * 4]


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (np.moveaxis(RGB, 0, -1), {}, "np.moveaxis"),
        (RGB[None], {}, "shape must be"),
        (RGB[:, :0], {}, "shape must be"),
        (RGB.astype(complex), {}, "dtype must be"),
        (RGB, {"transform": UTM_TRANSFORM.to_gdal()}, "affine.Affine"),
        (RGB, {"source_crs": UTM}, "requires transform"),
        ([[0, 1]], {}, "a rasterio dataset, a rioxarray DataArray"),
    ],
)
def test_invalid_object_is_rejected(value, options, expected):
    assert is_raster_object(value) == isinstance(value, np.ndarray)
    with pytest.raises(UsageError, match=expected):
        open_source(value, **options)
