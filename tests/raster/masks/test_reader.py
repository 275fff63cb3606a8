"""Detecting the encoding of a mask, and reading it as roads."""

import pickle

import numpy as np
import pytest
from PIL import Image
from raster_forms import UTM_TRANSFORM, generate_texture, read_full_raster, write_raster
from rasterio.windows import Window
from scipy import ndimage

from roadseg.errors import InputError, RoadClassRequiredError
from roadseg.geo.grid import Grid
from roadseg.raster.masks.reader import open_mask, read_grid

ROWS, COLUMNS = np.indices((200, 260))
ROAD = (abs(ROWS - 60) < 5) | (abs(COLUMNS - ROWS - 30) < 7)
BINARY = ROAD.astype(np.uint8)
PROBABILITIES = ndimage.gaussian_filter(ROAD.astype(np.float32), 2)
NOISE = np.random.default_rng(0).random(ROAD.shape, np.float32)


def render_rgb_mask(background_color, road_color):
    return np.where(ROAD, np.uint8(road_color)[:, None, None], np.uint8(background_color)[:, None, None])


def open_mask_at_1m(path, **options):
    return open_mask([path], pixel_size_m=1, **options)


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("ones.tif", BINARY, {}),
        ("one_bit.tif", BINARY, {"nbits": 1}),
        ("uint8.png", BINARY * 255, {}),
        ("floats.tif", BINARY.astype(np.float64), {}),
        ("uint16.tif", BINARY * np.uint16(65535), {}),
        ("ones_and_twos.tif", BINARY + 1, {}),
        ("nodata_0.tif", BINARY, {"nodata": 0}),
        ("nodata_0.png", render_rgb_mask((0, 0, 0), (255, 255, 255)), {"nodata": 0}),
        ("nodata_roads.tif", BINARY * 255, {"nodata": 255}),
        ("nodata_background.tif", np.where(ROAD, 1, -9999).astype(np.int16), {"nodata": -9999}),
        ("nan_background.tif", np.where(ROAD, 1, np.nan), {}),
        ("white.png", render_rgb_mask((0, 0, 0), (255, 255, 255)), {}),
        ("red.png", render_rgb_mask((0, 0, 0), (128, 0, 0)), {}),
        ("red_on_white.png", render_rgb_mask((255, 255, 255), (255, 0, 0)), {}),
        ("viridis.png", render_rgb_mask((68, 1, 84, 255), (253, 231, 36, 255)), {}),
        ("on_transparent.png", render_rgb_mask((0, 0, 0, 0), (255, 255, 0, 255)), {}),
        ("black_on_transparent.png", render_rgb_mask((0, 0, 0, 0), (0, 0, 0, 255)), {}),
        ("palette.png", BINARY, {"palette": {0: (0, 0, 0, 255), 1: (128, 0, 0, 255)}}),
        ("palette_transparent.png", BINARY, {"palette": {0: (0, 0, 0, 0), 1: (128, 0, 0, 255)}}),
        ("palette_on_white.tif", BINARY, {"palette": {0: (255, 255, 255, 255), 1: (0, 0, 0, 255)}}),
        ("palette_reversed.png", 1 - BINARY, {"palette": {0: (255, 255, 255, 255), 1: (0, 0, 0, 255)}}),
        ("lossy.jpg", BINARY * 255, {"quality": 50}),
        ("lossy_rgb.jpg", render_rgb_mask((0, 0, 0), (255, 255, 255)), {}),
    ],
)
def test_binary_mask_encoding_is_detected(tmp_path, name, pixels, options):
    mask = pickle.loads(pickle.dumps(open_mask_at_1m(write_raster(tmp_path / name, pixels, **options))))
    roads = read_full_raster(mask)
    assert np.array_equal(roads.centre, BINARY * 255)
    assert roads.surface is roads.centre
    assert roads.valid_mask.all()
    assert not mask.has_probabilities
    assert mask.get_footprint().area == ROAD.size


@pytest.mark.parametrize("colors", [((0, 0, 0), (255, 0, 0)), ((68, 1, 84), (253, 231, 36))])
def test_two_color_jpeg_mask_is_decoded(tmp_path, colors):
    roads = read_full_raster(open_mask_at_1m(write_raster(tmp_path / "mask.jpg", render_rgb_mask(*colors))))
    assert np.mean(roads.centre != BINARY * 255) < 0.005


@pytest.mark.parametrize(
    ("pixels", "scale"),
    [
        (PROBABILITIES, 1),
        (PROBABILITIES * 0.7 + NOISE * 0.3, 1),
        (NOISE * 0.05, 1),
        (np.where(ROAD, 0.9, 0.1), 1),
        (PROBABILITIES * 255, 255),
        (np.rint(PROBABILITIES * 255).astype(np.uint8), 255),
        (np.rint(PROBABILITIES * 4).astype(np.uint8) * 63, 255),
        (np.rint(PROBABILITIES * 100).astype(np.uint8), 100),
        (np.rint(PROBABILITIES * 65535).astype(np.uint16), 65535),
    ],
)
def test_probability_scale_is_detected(tmp_path, pixels, scale):
    mask = open_mask_at_1m(write_raster(tmp_path / "mask.tif", pixels, nodata=0))
    assert mask.has_probabilities
    assert np.abs(read_full_raster(mask).centre - pixels / scale * 255).max() < 0.51
    assert read_full_raster(mask).valid_mask.all()


def test_softmax_decodes_to_road_band(tmp_path):
    roads = read_full_raster(
        open_mask_at_1m(write_raster(tmp_path / "mask.tif", np.stack([1 - PROBABILITIES, PROBABILITIES])))
    )
    assert np.abs(roads.centre - PROBABILITIES * 255).max() < 0.51


@pytest.mark.parametrize("roads", [BINARY, BINARY * 0])
@pytest.mark.parametrize("nodata", [128, 255])
def test_declared_nodata_is_invalid(tmp_path, roads, nodata):
    labels = np.where(COLUMNS < 70, nodata, roads * (255 if nodata == 128 else 1)).astype(np.uint8)
    Image.fromarray(labels).save(tmp_path / "labels.png", transparency=nodata)
    mask = open_mask_at_1m(tmp_path / "labels.png")
    assert np.array_equal(read_full_raster(mask).valid_mask, COLUMNS >= 70)
    assert np.array_equal(read_full_raster(mask).centre, roads * 255 * (COLUMNS >= 70))
    assert mask.get_footprint().bounds == (70, -200, 260, 0)


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (1, 255), (255, 255)])
def test_constant_mask_is_empty_or_all_road(tmp_path, value, expected):
    roads = open_mask_at_1m(write_raster(tmp_path / "mask.tif", np.full((9, 9), value, np.uint8))).read(
        Window(-1, -1, 11, 11)
    )
    assert np.array_equal(roads.centre, np.pad(np.full((9, 9), expected), 1))
    assert roads.valid_mask.sum() == 81


@pytest.mark.parametrize("value", [1, 255])
def test_single_road_in_large_mask_is_found(tmp_path, value):
    pixels = np.zeros((2000, 5000), np.uint8)
    pixels[-8:, -300:] = value
    roads = open_mask_at_1m(write_raster(tmp_path / "mask.tif", pixels, tiled=True)).read(Window(4600, 1900, 400, 100))
    assert roads.centre.sum() == 8 * 300 * 255


@pytest.mark.parametrize("value", [1, 255])
def test_class_missed_by_sample_raises_on_read(tmp_path, value):
    pixels = np.zeros((2000, 2000), np.uint8)
    pixels[:, 900:910], pixels[:8, :8] = value, 2
    with pytest.raises(RoadClassRequiredError, match="--class"):
        read_full_raster(open_mask_at_1m(write_raster(tmp_path / "mask.tif", pixels)))


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 1, 255), (0, 255, 128), (11, 42, 95)])
def test_multiclass_mask_requires_road_class(tmp_path, values):
    path = write_raster(tmp_path / "classes.tif", np.uint8(values)[np.where(ROAD, 1, 2 * (COLUMNS > 150))])
    with pytest.raises(RoadClassRequiredError, match=rf"classes \({', '.join(map(str, sorted(values)))}\).*--class"):
        open_mask_at_1m(path)
    assert np.array_equal(read_full_raster(open_mask_at_1m(path, road_class=values[1])).centre, BINARY * 255)


def test_multiclass_error_lists_values_that_road_class_accepts(tmp_path):
    classes = np.where(ROAD, 1, 2 * (COLUMNS > 150)).astype(np.uint8)
    colors = np.uint8([[0, 0, 0], [255, 0, 0], [0, 200, 0]])
    rgb = write_raster(tmp_path / "rgb.png", np.moveaxis(colors[classes], -1, 0))
    indexed = write_raster(
        tmp_path / "indexed.png", classes, palette={i: (*c, 255) for i, c in enumerate(colors.tolist())}
    )
    for path, expected_message, road_class in ((rgb, "16711680 for #ff0000", 0xFF0000), (indexed, r"\(0, 1, 2\)", 1)):
        with pytest.raises(RoadClassRequiredError, match=expected_message):
            open_mask_at_1m(path)
        assert np.array_equal(read_full_raster(open_mask_at_1m(path, road_class=road_class)).centre, BINARY * 255)


@pytest.mark.parametrize(
    "pixels",
    [
        generate_texture(),
        generate_texture()[0],
        generate_texture()[0] / 255,
        generate_texture()[0] * np.uint16(8),
        generate_texture() * (np.arange(300) > 200),
        generate_texture() * 8.0,
    ],
)
def test_imagery_is_rejected(tmp_path, pixels):
    with pytest.raises(RoadClassRequiredError, match="use `roadseg predict` for imagery"):
        open_mask_at_1m(write_raster(tmp_path / "photo.tif", pixels))


@pytest.mark.parametrize("band_count", [1, 3])
def test_low_contrast_imagery_is_rejected(tmp_path, band_count):
    water = np.random.default_rng(0).normal(40, 1, (band_count, 200, 200))
    water[:, 90:99, 90:99] = np.arange(170, 251).reshape(9, 9)
    with pytest.raises(RoadClassRequiredError, match="looks like imagery"):
        open_mask_at_1m(write_raster(tmp_path / "water.tif", water.astype(np.uint8)))


def test_logits_are_rejected(tmp_path):
    with pytest.raises(InputError, match="not probabilities") as exception_info:
        open_mask_at_1m(write_raster(tmp_path / "logits.tif", PROBABILITIES * 20 - 10))
    assert not isinstance(exception_info.value, RoadClassRequiredError)


def test_mask_without_georeferencing_uses_reference_grid_of_same_size(tmp_path):
    plain, georeferenced = (
        write_raster(tmp_path / "plain.png", BINARY, None, None),
        write_raster(tmp_path / "georeferenced.tif", BINARY),
    )
    assert read_grid(plain) is None
    assert open_mask([plain], reference_grid=read_grid(georeferenced)).grid.transform == UTM_TRANSFORM
    assert open_mask([plain], pixel_size_m=0.5).grid == Grid.create_local(260, 200, 0.5)
    with pytest.raises(InputError, match="--pixel-size"):
        open_mask([plain], reference_grid=Grid.create_local(10, 10, 1))


@pytest.mark.slow
def test_public_labels_are_accepted_and_images_rejected(shared_directory):
    for directory in (shared_directory / "data" / "training").glob("*/train"):
        labels, images = sorted((directory / "labels").iterdir()), sorted((directory / "images").iterdir())
        for label, image in list(zip(labels, images, strict=True))[:2]:
            assert np.array_equal(
                read_full_raster(open_mask_at_1m(label)).centre == 255, np.asarray(Image.open(label)) == 255
            )
            with pytest.raises(RoadClassRequiredError, match="looks like imagery"):
                open_mask_at_1m(image)


@pytest.mark.parametrize("rows", [slice(0, 8), slice(20, 80)], ids=["along_an_edge", "wide"])
def test_nodata_is_background_if_all_valid_pixels_are_road(tmp_path, rows):
    pixels = np.full((100, 200), -9999, np.int16)
    pixels[rows] = 1
    roads = read_full_raster(open_mask_at_1m(write_raster(tmp_path / "mask.tif", pixels, nodata=-9999)))
    assert np.array_equal(roads.centre > 0, pixels == 1)
    assert roads.valid_mask.all()
