"""Decoding masks by what they declare, by the rest of their batch, and by the user's options."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from raster_forms import UTM_TRANSFORM, read_full_raster, write_raster
from scipy import ndimage

from roadseg.errors import InputError, RoadClassRequiredError, UsageError
from roadseg.raster.masks.reader import open_mask, sample_mask_batch

ROWS, COLUMNS = np.indices((200, 260))
ROAD = (abs(ROWS - 60) < 5) | (abs(COLUMNS - ROWS - 30) < 7)
BUILDINGS = (ROWS % 50 > 30) & (COLUMNS % 50 > 30) & ~ROAD
BINARY = ROAD.astype(np.uint8)
PROBABILITIES = ndimage.gaussian_filter(ROAD.astype(np.float32), 2)
NOISE = np.random.default_rng(0).random(ROAD.shape, np.float32)


def quantize_probabilities(probabilities, full_scale):
    return np.rint(probabilities * float(full_scale)).astype(np.uint8 if full_scale < 256 else np.uint16)


def read_values(*sources, **options):
    return read_full_raster(open_mask(sources, pixel_size_m=1, **options)).centre


def assert_probabilities_equal(values, expected, tolerance=2):
    assert np.abs(values - expected * 255.0).max() <= tolerance


def write_tiles(directory, *tiles):
    """Write `tiles` side by side, and return their paths."""
    return [
        write_raster(directory / f"{index}.tif", tile, transform=UTM_TRANSFORM @ Affine.translation(260 * index, 0))
        for index, tile in enumerate(tiles)
    ]


@pytest.fixture(params=["batch", "mosaic"])
def read_tiles(request, tmp_path):
    def read(*tiles):
        paths = write_tiles(tmp_path, *tiles)
        if request.param == "mosaic":
            return np.split(read_values(*paths), len(paths), axis=1)
        batch = sample_mask_batch(paths)
        return [read_values(path, batch=batch) for path in paths]

    return read


@pytest.mark.parametrize("peak", [0.92, 0.99, 1])
@pytest.mark.parametrize("full_scale", [100, 127, 255, 4095, 10_000, 32_767, 65_535])
def test_full_scale_is_identified_by_peak(full_scale, peak):
    assert_probabilities_equal(
        read_values(quantize_probabilities(PROBABILITIES * peak, full_scale)), PROBABILITIES * peak
    )


@pytest.mark.parametrize(("full_scale", "peak"), [(100, 0.7), (4095, 0.7), (65_535, 0.015)])
def test_ambiguous_scale_requires_full_scale(full_scale, peak):
    pixels = quantize_probabilities(PROBABILITIES * peak, full_scale)
    with pytest.raises(InputError, match="--full-scale"):
        read_values(pixels)
    assert_probabilities_equal(read_values(pixels, full_scale=full_scale), PROBABILITIES * peak)


@pytest.mark.parametrize(
    ("scale", "offset", "unit", "peak"),
    [(1 / 200, 0, 1, 1), (1 / 255, 0, 1, 0.39), (1 / 255, 0, 1, 0.004), (1e-4, -0.1, 1, 0.7), (0.01, 0, 100, 0.8)],
)
def test_declared_scale_takes_precedence(tmp_path, scale, offset, unit, peak):
    path = write_raster(
        tmp_path / "mask.tif", np.rint((PROBABILITIES * peak * unit - offset) / scale).astype(np.uint16)
    )
    with rasterio.open(path, "r+") as dataset:
        dataset.scales, dataset.offsets = (scale,), (offset,)
    assert_probabilities_equal(read_values(path), PROBABILITIES * peak)


@pytest.mark.parametrize("nbits", [4, 7, 10, 12])
def test_declared_bit_depth_sets_scale(tmp_path, nbits):
    path = write_raster(tmp_path / "mask.tif", quantize_probabilities(PROBABILITIES * 0.75, 2**nbits - 1), nbits=nbits)
    assert_probabilities_equal(read_values(path), PROBABILITIES * 0.75, tolerance=1 + 128 / (2**nbits - 1))


@pytest.mark.parametrize(("full_scale", "peak"), [(65_535, 0.015), (65_535, 0.06), (255, 0.36), (255, 0.012)])
def test_faint_tile_has_scale_of_batch(read_tiles, full_scale, peak):
    tiles = [PROBABILITIES * peak, PROBABILITIES, NOISE * 0.02, NOISE * 0]
    for values, expected in zip(
        read_tiles(*(quantize_probabilities(tile, full_scale) for tile in tiles)), tiles, strict=True
    ):
        assert_probabilities_equal(values, expected)


@pytest.mark.parametrize("peak", [1, 99, 100])
def test_faint_blob_that_peaks_at_another_scale_has_scale_of_batch(read_tiles, peak):
    tile = quantize_probabilities(np.exp(-((ROWS - 90) ** 2 / 50 + (COLUMNS - 90) ** 2 / 900)), peak)
    assert np.array_equal(read_tiles(tile, quantize_probabilities(PROBABILITIES, 255))[0], tile)


def test_noise_below_half_scale_is_not_a_photograph_in_batch(read_tiles):
    assert_probabilities_equal(read_tiles(NOISE * 0.45, PROBABILITIES)[0], NOISE * 0.45)


def test_undershoot_of_cubic_resampling_is_clipped():
    pixels = ndimage.shift(BINARY * np.float32(255), 0.5, mode="nearest")
    assert_probabilities_equal(read_values(pixels), pixels.clip(0, 255) / 255)


@pytest.mark.parametrize("array", [1 - BINARY, 1 - PROBABILITIES])
def test_inverted_array_is_read_as_its_file(tmp_path, array):
    assert np.array_equal(read_values(array), read_values(write_raster(tmp_path / "mask.tif", array)))


@pytest.mark.parametrize("building_value", [1, 3, 255])
def test_tile_with_one_class_requires_class_in_batch(tmp_path, building_value):
    buildings = BUILDINGS * np.uint8(building_value)
    paths = write_tiles(tmp_path, buildings, buildings + 2 * BINARY)
    for sources, batch in ((paths[:1], sample_mask_batch(paths)), (paths, None)):
        with pytest.raises(RoadClassRequiredError, match=r"several classes.*--class"):
            read_values(*sources, batch=batch)
    assert np.array_equal(read_values(*paths, road_class=2), np.hstack([0 * BINARY, 255 * BINARY]))


def test_tiles_with_different_single_classes_require_class(read_tiles):
    with pytest.raises(RoadClassRequiredError, match=r"\(0, 1, 2\)"):
        read_tiles(BINARY, BUILDINGS * np.uint8(2))


@pytest.mark.parametrize(("background", "road"), [(1, 2), (255, 0), (0, 7)])
def test_constant_tile_has_background_of_batch(read_tiles, background, road):
    empty, roads = read_tiles(np.full_like(BINARY, background), np.where(ROAD, road, background).astype(np.uint8))
    assert not empty.any()
    assert np.array_equal(roads, BINARY * 255)


@pytest.mark.parametrize("other", [BINARY * 255, PROBABILITIES, quantize_probabilities(PROBABILITIES, 65_535)])
def test_tiles_with_different_encodings_are_all_read(read_tiles, other):
    for values in read_tiles(BINARY, other):
        assert np.mean((values > 127) != ROAD) < 0.002


@pytest.mark.parametrize("tile", [BINARY, quantize_probabilities(PROBABILITIES, 100)])
def test_tile_that_contradicts_scale_of_batch_is_rejected(read_tiles, tile):
    with pytest.raises(InputError, match=r"other masks have 0 to 255.*--full-scale"):
        read_tiles(tile, quantize_probabilities(PROBABILITIES, 255))


def test_batch_sampling_skips_unreadable_files(tmp_path):
    paths = write_tiles(tmp_path, BINARY, BINARY)
    paths[1].write_bytes(b"not a raster")
    assert np.array_equal(read_values(paths[0], batch=sample_mask_batch(paths)), BINARY * 255)


def test_large_raster_is_searched_for_its_scale():
    pixels = np.tile(quantize_probabilities(PROBABILITIES, 70), (10, 8))
    pixels[:10, :300] = 255
    assert np.array_equal(read_values(pixels), pixels)


@pytest.mark.parametrize(
    ("bands", "road_band"),
    [
        ([BINARY, quantize_probabilities(PROBABILITIES, 100)], 1),
        ([BINARY * 255, BUILDINGS * np.uint8(255)], 1),
        ([BUILDINGS * np.uint8(255), BINARY * 255, BINARY * 0, (ROWS > 190) * (COLUMNS < 9) * np.uint8(255)], 2),
        ([BINARY * 0] * 7 + [BINARY * 255], 8),
        ([np.float32(~ROAD & ~BUILDINGS), np.float32(BUILDINGS), np.float32(ROAD)], 3),
    ],
)
def test_road_band_is_selected_by_option_or_name(tmp_path, bands, road_band):
    path = write_raster(tmp_path / "bands.tif", np.stack(bands))
    with pytest.raises(RoadClassRequiredError, match="--band"):
        read_values(path)
    assert np.array_equal(read_values(path, band=road_band), BINARY * 255)
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = ["Road probability" if index == road_band else "non-road" for index in dataset.indexes]
    assert np.array_equal(read_values(path), BINARY * 255)


def test_several_classes_are_road():
    speeds = BINARY * np.uint8([78, 98, 137, 200])[COLUMNS // 65] + BUILDINGS * np.uint8(5)
    assert np.array_equal(read_values(speeds, road_class=[78, 98, 137, 200]), BINARY * 255)


@pytest.mark.parametrize(
    ("name", "pixels", "expected"),
    [
        ("black_on_white.png", 255 - BINARY * 255, BINARY),
        ("black_on_white_rgb.png", np.stack([255 - BINARY * 255] * 3), BINARY),
        ("black_on_white.jpg", 255 - BINARY * 255, BINARY),
        ("zero_on_one.tif", 1 - BINARY, BINARY),
        ("background.tif", 1 - PROBABILITIES, PROBABILITIES),
        ("background_percent.tif", quantize_probabilities(1 - PROBABILITIES, 100), PROBABILITIES),
    ],
)
def test_minority_is_road(tmp_path, name, pixels, expected):
    assert_probabilities_equal(read_values(write_raster(tmp_path / name, pixels)), expected)


def test_empty_tile_of_background_probabilities_has_no_roads(read_tiles):
    assert read_tiles(1 - NOISE * 0.05, 1 - PROBABILITIES)[0].max() < 14


def test_ambiguous_majority_is_rejected(tmp_path):
    is_high = ((ROWS + 10) % 20 > 4) & ((COLUMNS + 10) % 20 > 4)
    with pytest.raises(RoadClassRequiredError, match="--class 0 or --class 1"):
        read_values(write_raster(tmp_path / "mask.tif", is_high.astype(np.uint8)))


@pytest.mark.parametrize("array", [~ROAD, NOISE, NOISE**0.2, 0.4 + 0.2 * NOISE, np.ones_like(NOISE)])
def test_array_from_0_to_1_is_read_literally(array):
    assert_probabilities_equal(read_values(array), array)


@pytest.mark.parametrize(
    "options",
    [{"band": 0}, {"band": 1.5}, {"road_class": []}, {"road_class": "3"}, {"full_scale": np.nan}, {"full_scale": 0}],
)
def test_invalid_option_is_usage_error(options):
    with pytest.raises(UsageError):
        read_values(BINARY, **options)


def test_band_beyond_band_count_is_rejected():
    with pytest.raises(InputError, match="--band is 2, but it has 1"):
        read_values(BINARY, band=2)
