"""Reading several files as one raster."""

import numpy as np
import pytest
from affine import Affine
from raster_forms import (
    UTM,
    UTM_TRANSFORM,
    VARIANT_WRITERS,
    generate_texture,
    read_full_raster,
    write_raster,
    write_tiles,
)

from roadseg.errors import InputError
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.masks.reader import open_mask

RGB = generate_texture()


def assert_mosaic_matches(tiles, reference_path):
    merged, reference = open_scene(tiles, resolution_m=1), open_scene([reference_path], resolution_m=1)
    assert merged.grid.transform.almost_equals(reference.grid.transform, 1e-9)
    for actual, expected in zip(read_full_raster(merged), read_full_raster(reference), strict=True):
        assert np.array_equal(actual, expected)
    assert (
        merged.get_footprint().symmetric_difference(reference.get_footprint()).area
        <= 1e-6 * reference.get_footprint().area
    )


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (UTM_TRANSFORM, UTM),
        (UTM_TRANSFORM @ Affine.scale(0.3), UTM),
        (UTM_TRANSFORM @ Affine.rotation(20), UTM),
        (Affine(2.7e-6, 0, -115.2338076, 0, -2.7e-6, 36.1423377), "EPSG:4326"),
    ],
)
@pytest.mark.parametrize("has_collar", [False, True])
def test_tiles_match_single_file(tmp_path, transform, crs, has_collar):
    rgb = RGB * (np.add(*np.indices(RGB.shape[1:])) > 150) if has_collar else RGB
    tiles = write_tiles(tmp_path, rgb, [71, 200], [113], transform, crs)
    assert_mosaic_matches(tiles[::-1], write_raster(tmp_path / "reference.tif", rgb, transform, crs))


def test_tiles_with_overviews_match_single_file(tmp_path):
    options = {"transform": UTM_TRANSFORM @ Affine.scale(0.25), "overviews": [2, 4]}
    tiles = write_tiles(tmp_path, RGB, [128], [64], **options)
    assert "overview" in open_scene(tiles, resolution_m=1).get_summary()["resampling"]
    assert_mosaic_matches(tiles, write_raster(tmp_path / "reference.tif", RGB, **options))


def test_tile_count_can_exceed_dataset_pool_size(tmp_path):
    assert_mosaic_matches(
        write_tiles(tmp_path, RGB, range(30, 300, 30), range(30, 240, 30)),
        write_raster(tmp_path / "reference.tif", RGB),
    )


@pytest.mark.parametrize("fill", [0, 255])
def test_collar_does_not_hide_overlapping_tile(tmp_path, fill):
    left, right = RGB[:, :, :180].copy(), RGB[:, :, 120:].copy()
    left[:, :, 155:] = right[:, :, :25] = fill
    tiles = [
        write_raster(tmp_path / "a.tif", left),
        write_raster(tmp_path / "b.tif", right, UTM_TRANSFORM @ Affine.translation(120, 0)),
    ]
    assert_mosaic_matches(tiles, write_raster(tmp_path / "reference.tif", RGB))


def test_tiles_merge_across_antimeridian(tmp_path):
    east, west = (Affine(1e-5, 0, lon, 0, -1e-5, -17) for lon in (179.999, -180))
    tiles = [
        write_raster(tmp_path / "a.tif", RGB[:, :, :100], east, "EPSG:4326"),
        write_raster(tmp_path / "b.tif", RGB[:, :, 100:], west, "EPSG:4326"),
    ]
    assert_mosaic_matches(tiles, write_raster(tmp_path / "reference.tif", RGB, east, "EPSG:4326"))


def test_missing_tile_is_invalid(tmp_path):
    scene = open_scene(write_tiles(tmp_path, RGB, [100], [120])[1:], resolution_m=1)
    assert read_full_raster(scene)[1].sum() == scene.get_footprint().area == 240 * 300 - 100 * 120


def test_tile_in_another_crs_is_warped(tmp_path):
    right = RGB.copy()
    right[:, :, :140] = 0
    left = write_raster(
        tmp_path / "a.tif", RGB[:, :, :150].repeat(2, 1).repeat(2, 2), UTM_TRANSFORM @ Affine.scale(0.5)
    )
    tiles = [left, VARIANT_WRITERS["web_mercator"](tmp_path / "b.tif", right)]
    scene = open_scene(tiles, resolution_m=1, bounds=(500_000, 6_651_760, 500_300, 6_652_000))
    rgb, valid_mask = read_full_raster(scene)
    expected = read_full_raster(open_scene([write_raster(tmp_path / "reference.tif", RGB)], resolution_m=1))[0]
    assert valid_mask[3:-3, 3:-3].all()
    assert np.abs(rgb.astype(int) - expected)[valid_mask].mean() < 2


def test_subpixel_offset_between_tiles_leaves_no_gap(tmp_path):
    tiles = [
        write_raster(tmp_path / "a.tif", RGB[:, :, :150]),
        write_raster(tmp_path / "b.tif", RGB[:, :, 150:], UTM_TRANSFORM @ Affine.translation(150.4, 0.3)),
    ]
    assert read_full_raster(open_scene(tiles, resolution_m=1))[1][1:240, :300].all()


def test_mask_tiles_share_one_decoder(tmp_path):
    mask = np.zeros((240, 300), np.uint8)
    mask[50:57] = 1
    roads = read_full_raster(open_mask(write_tiles(tmp_path, mask, [100], [120], nodata=0)))
    assert np.array_equal(roads.centre, mask * 255)
    assert roads.valid_mask.all()


def test_incompatible_files_are_named_in_error(tmp_path):
    first = write_raster(tmp_path / "a.tif", RGB)
    with pytest.raises(InputError, match=r"b\.tif: has 1 band\(s\) of uint8 but .*a\.tif has 3"):
        open_scene([first, write_raster(tmp_path / "b.tif", RGB[0])], resolution_m=1)
    with pytest.raises(InputError, match=r"c\.png: has no georeferencing"):
        open_scene([first, write_raster(tmp_path / "c.png", RGB, None, None)], resolution_m=1, pixel_size_m=1)


def test_finer_file_takes_priority_over_coarse_file(tmp_path, scenes):
    browse = write_raster(tmp_path / "browse.tif", RGB[:, ::10, ::10], UTM_TRANSFORM @ Affine.scale(10))
    scene = open_scene([browse, write_raster(tmp_path / "tile.tif", RGB)], resolution_m=1)
    assert np.mean(read_full_raster(scene)[0] == read_full_raster(scenes["clean"])[0]) > 0.99
