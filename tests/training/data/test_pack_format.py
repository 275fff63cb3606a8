"""Packs of format 2 must open in every release.

Commit b9ce35b wrote format_2.pack, from the images of `write_source_images`; `STORED_INDEX` is its index.json.
If a test fails, correct the field-to-key table or add a migration; do not edit either.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from training_data import load_split, write_pairs

from roadseg.cli.app import run_cli
from roadseg.raster.imagery.stretch import Stretch

STORED_PACK_PATH = Path(__file__).with_name("format_2.pack")
STORED_INDEX = """{
    "version": 2,
    "resolution_m": 1.0,
    "training": {"one": [{
        "name": "training/0/1", "low": [40.0, 40.0, 40.0], "high": [186.0, 186.0, 186.0], "gamma": 0.5,
        "is_8_bit": true, "is_surface": true, "pixel_m": 1.0
    }]},
    "validation": {"one": [{
        "name": "validation/0/1", "low": [40.0, 40.0, 40.0], "high": [186.0, 186.0, 186.0], "gamma": 0.5,
        "is_8_bit": true, "is_surface": true, "pixel_m": 1.0
    }]}
}"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_source_images():
    write_pairs(Path("one/train"), [0], size_px=16, road_width_px=4)
    write_pairs(Path("one/val"), [1], size_px=16, road_width_px=4)


def test_written_index_and_member_names_match_stored_pack():
    write_source_images()
    assert run_cli(["train", "one", "--pixel-size", "1", "--pack"]) == 0
    with zipfile.ZipFile("samples.pack") as written, zipfile.ZipFile(STORED_PACK_PATH) as stored:
        assert json.loads(stored.read("index.json")) == json.loads(STORED_INDEX)
        assert json.loads(written.read("index.json")) == json.loads(STORED_INDEX)
        assert written.namelist() == stored.namelist()


def test_stored_pack_decodes_to_source_samples():
    write_source_images()
    source_split = load_split("one", pixel_size_m=1)
    for (stored_set,), (source_set,) in zip(load_split(STORED_PACK_PATH), source_split, strict=True):
        (stored,), (source,) = stored_set.samples, source_set.samples
        assert stored_set.name == "one"
        assert stored.stretch == Stretch((40.0,) * 3, (186.0,) * 3, 0.5)
        assert (stored.pixels.dtype, stored.is_surface, stored.pixel_size_m) == (np.uint8, True, 1.0)
        np.testing.assert_array_equal(stored.valid_mask, source.valid_mask)
        np.testing.assert_array_equal(stored.road_coverage, source.road_coverage)
        np.testing.assert_allclose(stored.segments, source.segments, atol=1 / 16)
        assert np.abs(stored.pixels.astype(int) - source.pixels).mean() < 10
