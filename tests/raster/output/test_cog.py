"""Writing masks and probabilities as COGs."""

import signal

import numpy as np
import pytest
import rasterio
from raster_forms import (
    UTM,
    VARIANT_WRITERS,
    NorthSouthRoad,
    compute_road_distances,
    generate_texture,
    read_full_raster,
    write_raster,
)

from roadseg.errors import OutputError
from roadseg.geo.grid import Grid
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.masks.reader import open_mask
from roadseg.raster.output.cog import write_mask, write_probability

RGB = generate_texture()


@pytest.mark.parametrize("name", ["clean", "black_collar", "web_mercator", "south_up", "rotated", "four_times_finer"])
def test_mask_is_written_on_native_grid(tmp_path, name):
    source = VARIANT_WRITERS[name](tmp_path / "scene.tif", RGB)
    scene = open_scene([source], resolution_m=1)
    write_mask(
        tmp_path / "mask.tif", NorthSouthRoad(scene), scene.native_grid, 0.5, read_valid_mask=scene.read_native_valid
    )
    with rasterio.open(tmp_path / "mask.tif") as mask, rasterio.open(source) as image:
        assert (mask.shape, mask.transform, mask.crs) == (image.shape, image.transform, image.crs)
        assert mask.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        pixels, valid_mask = mask.read(1), mask.read_masks(1) > 0
        max_mismatch_fraction = 0.001 if name == "web_mercator" else 1e-9  # warping leaves a thin black edge
        assert np.mean(valid_mask != image.read().any(axis=0)) < max_mismatch_fraction
    distances_m = compute_road_distances(scene.native_grid, 0, 0, valid_mask.shape)
    assert np.mean(pixels[valid_mask & (distances_m < 9.7)] == 255) > 0.999
    assert not pixels[~valid_mask | (distances_m > 10.3)].any()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mask.tif", "scene.tif"]


def test_probabilities_round_trip(tmp_path):
    roads = NorthSouthRoad(open_scene([VARIANT_WRITERS["nodata"](tmp_path / "scene.tif", RGB)], resolution_m=1))
    write_probability(tmp_path / "probability.tif", roads, roads.grid)
    reopened = open_mask([tmp_path / "probability.tif"])
    assert reopened.has_probabilities
    for actual, expected in zip(read_full_raster(reopened), read_full_raster(roads), strict=True):
        assert np.array_equal(actual, expected)


def test_local_mask_reopens_without_pixel_size(tmp_path):
    pixels = np.uint8(np.arange(2200)[None] % 100 < 9).repeat(40, axis=0)
    mask = open_mask([write_raster(tmp_path / "plain.png", pixels, None, None)], pixel_size_m=1)
    (tmp_path / "mask.tif.aux.xml").write_text(f"<PAMDataset><SRS>{UTM}</SRS></PAMDataset>")
    write_mask(tmp_path / "mask.tif", mask, mask.grid, 0.5)
    reopened = open_mask([tmp_path / "mask.tif"])
    assert reopened.grid == Grid.create_local(2200, 40, 1)
    assert np.array_equal(read_full_raster(reopened).centre, pixels * 255)


@pytest.mark.parametrize("size_fraction", [0.001, 0.3, 0.7, 0.9, 0.999])
def test_full_disk_leaves_no_file(tmp_path, capfd, size_fraction):
    resource = pytest.importorskip("resource")
    probabilities = np.random.default_rng(0).integers(0, 256, (2, 600, 600), np.uint8)
    roads = open_mask([write_raster(tmp_path / "in.tif", probabilities, descriptions=("centre", "surface"))])
    write_probability(tmp_path / "complete.tif", roads, roads.grid)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (int((tmp_path / "complete.tif").stat().st_size * size_fraction), limits[1])
    )
    try:
        with pytest.raises(OutputError, match="free space"):
            write_probability(tmp_path / "out" / "truncated.tif", roads, roads.grid)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list((tmp_path / "out").iterdir())
