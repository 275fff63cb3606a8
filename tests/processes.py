"""Helpers for the tests that run roadseg in a subprocess and interrupt it."""

import shutil
import sys
import time
from pathlib import Path

import pytest
import rasterio
from scenes import list_files, write_street_scene

from roadseg.cli.app import run_cli

ROADSEG_COMMAND = [sys.executable, "-m", "roadseg"]
# Two threads, so that a machine with many cores does not complete all blocks before the test interrupts it.
LONG_SCENE_ARGUMENTS = ["long.tif", "--probability", "-j", "2", "-o", "out/"]
TIMEOUT_S = 300

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals and a shell")


def wait_until(condition, description):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_S} s waiting for {description}"
        time.sleep(0.002)


@pytest.fixture(scope="session")
def long_scene_directory(tmp_path_factory, weights_path):
    """A directory with `long.tif`, which has 13 blocks, and the outputs of an uninterrupted run in `expected/`."""
    directory = tmp_path_factory.mktemp("long_scene")
    scene_path = write_street_scene(directory / "long.tif", 120, 24_000, compress="deflate", tiled=True)
    options = ["--weights", str(weights_path), "--probability", "-j", "2", "-o", f"{directory}/expected/"]
    assert run_cli(["predict", str(scene_path), *options]) == 0
    return directory


@pytest.fixture
def long_scene(long_scene_directory, working_directory):
    """Copies `long.tif` and `expected/` to the current directory."""
    shutil.copytree(long_scene_directory, working_directory, dirs_exist_ok=True)


def count_cached_blocks():
    return len(list(Path("out").glob(".*.work/blocks-*/*.tif")))


def wait_for_two_blocks(process):
    wait_until(lambda: count_cached_blocks() >= 2 or process.poll() is not None, "two cached blocks")


def assert_expected_outputs():
    """Assert that the outputs for `long.tif` in `out/` equal those in `expected/`."""
    assert list_files(Path("out")) == list_files(Path("expected"))
    assert Path("out/long.roads.geojson").read_text() == Path("expected/long.roads.geojson").read_text()
    with (
        rasterio.open("out/long.probability.tif") as actual,
        rasterio.open("expected/long.probability.tif") as expected,
    ):
        assert (actual.read() == expected.read()).all()
