"""Band selection and palettes."""

import logging

import numpy as np
import pytest
from raster_forms import (
    generate_texture,
    open_scene_at_1m,
    read_full_raster,
    write_raster,
)
from rasterio.enums import ColorInterp

from roadseg.errors import InputError, UsageError

RGB = generate_texture()


@pytest.mark.parametrize(
    ("count", "dtype", "options", "expected"),
    [
        (1, "uint16", {}, [1]),
        (4, "uint16", {}, [3, 2, 1]),
        (4, "uint8", {"photometric": "minisblack"}, [1, 2, 3]),
        (4, "uint16", {"descriptions": ["R", "G", "B", "N"]}, [1, 2, 3]),
        (3, "uint16", {"colorinterp": [ColorInterp.blue, ColorInterp.green, ColorInterp.red]}, [3, 2, 1]),
        (4, "uint16", {"descriptions": ["B2", "B3", "B4", "B8"]}, [3, 2, 1]),
        (4, "uint16", {"descriptions": ["Red (0.66 um)", "Green (0.56 µm)", "Blue 450-520nm", "NIR"]}, [1, 2, 3]),
        (
            5,
            "uint16",
            {"descriptions": ["Near infra-red", "red edge", "SR_B4 red", "B3: green", "B2: blue"]},
            [3, 4, 5],
        ),
        (3, "uint8", {"descriptions": ["nir", "red", "green"]}, [2, 3, 3]),
        (3, "uint8", {"descriptions": ["green", "red", "Near Infrared"]}, [2, 1, 1]),
        (3, "uint8", {"descriptions": ["nir", None, None]}, [2, 3, 3]),
        (4, "uint16", {"descriptions": ["nir", None, None, None]}, [2, 3, 4]),
        (2, "uint16", {"descriptions": ["nir", "red"]}, [2]),
        (8, "uint16", {"photometric": "rgb"}, [5, 3, 2]),
        (
            8,
            "uint16",
            {"descriptions": ["coastal_blue", "blue", "green_i", "green", "yellow", "red", "red edge", "nir"]},
            [6, 4, 2],
        ),
    ],
)
def test_bands_are_detected_and_logged(tmp_path, caplog, count, dtype, options, expected):
    caplog.set_level(logging.INFO, "roadseg")
    scene = open_scene_at_1m(write_raster(tmp_path / "scene.tif", RGB[[0] * count].astype(dtype), **options))
    assert scene.get_summary()["bands"] == expected
    assert ",".join(map(str, expected)) in caplog.text


def test_bands_option_overrides_detection(tmp_path, scenes):
    path = write_raster(tmp_path / "scene.tif", RGB[::-1])
    assert np.array_equal(
        read_full_raster(open_scene_at_1m(path, bands=(3, 2, 1)))[0], read_full_raster(scenes["clean"])[0]
    )
    with pytest.raises(InputError, match="has no band 5"):
        open_scene_at_1m(path, bands=(5, 3, 2))
    with pytest.raises(UsageError, match="--bands must be three"):
        open_scene_at_1m(path, bands=(1, 2))


def test_palette_expands_to_rgb(tmp_path):
    colors = np.random.default_rng(0).integers(10, 245, (256, 3), np.uint8)
    palette = {index: (*color, 255) for index, color in enumerate(colors.tolist())}
    indexed = open_scene_at_1m(write_raster(tmp_path / "indexed.tif", RGB[0], palette=palette))
    expanded = open_scene_at_1m(write_raster(tmp_path / "expanded.tif", np.moveaxis(colors[RGB[0]], -1, 0)))
    assert np.array_equal(read_full_raster(indexed)[0], read_full_raster(expanded)[0])
