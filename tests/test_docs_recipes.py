"""Run every recipe in docs/recipes.md with the default weights, on synthetic sample inputs.

A recipe is a `##` section. Its `sh` and `python` blocks run in order, in a fresh copy of the sample inputs, and must
create the files in its `Output:` paragraph. A new recipe needs code here only if it needs a new kind of input.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from PIL import Image

from roadseg.cli.app import run_cli

RECIPES_PAGE = (Path(__file__).resolve().parents[1] / "docs/recipes.md").read_text(encoding="utf-8")
INTRODUCTION, *RECIPE_SECTIONS = re.split(r"^## ", RECIPES_PAGE, flags=re.MULTILINE)
SHORT_TRAINING_OPTIONS = "--steps 2 --batch 2 --crop 64"
SHELL_SYNTAX = re.compile(r"[|&;<>$`*?#]")

CRS = "EPSG:32611"
WEST_M, NORTH_M = 500_000, 4_000_000
SCENE_SIZE_PX = 256  # at 1 m/px
ROAD_CENTRES_PX = (64, 192)  # of both the horizontal and the vertical roads
ROAD_WIDTH_PX = 10
ROAD_CLASS = 3


def create_road_mask():
    """Return a (height, width) boolean mask of a street grid."""
    pixel_centres = np.arange(SCENE_SIZE_PX) + 0.5
    on_road = (np.abs(pixel_centres[:, None] - ROAD_CENTRES_PX) < ROAD_WIDTH_PX / 2).any(axis=1)
    return on_road[:, None] | on_road


def create_imagery(seed):
    """Return (3, height, width) uint8 imagery of grey roads on noisy green ground."""
    colors = np.where(create_road_mask(), np.reshape((150, 150, 150), (3, 1, 1)), np.reshape((60, 95, 45), (3, 1, 1)))
    noise = np.random.default_rng(seed).normal(0, 8, colors.shape[1:])
    return (colors + noise).clip(0, 255).astype(np.uint8)


def create_road_lines():
    """Return the centre lines of the street grid, noded at their junctions."""
    east_m, south_m = WEST_M + SCENE_SIZE_PX, NORTH_M - SCENE_SIZE_PX
    lines = []
    for offset in ROAD_CENTRES_PX:
        lines.append(shapely.LineString([(WEST_M, NORTH_M - offset), (east_m, NORTH_M - offset)]))
        lines.append(shapely.LineString([(WEST_M + offset, NORTH_M), (WEST_M + offset, south_m)]))
    return list(shapely.union_all(lines).geoms)


def write_geotiff(path, bands, column_offset=0):
    """Write (band, height, width) `bands` at 1 m/px, `column_offset` pixels east of the scene's origin."""
    path.parent.mkdir(parents=True, exist_ok=True)
    band_count, height, width = bands.shape
    transform = Affine(1, 0, WEST_M + column_offset, 0, -1, NORTH_M)
    with rasterio.open(path, "w", "GTiff", width, height, band_count, CRS, transform, bands.dtype) as dataset:
        dataset.write(bands)


def write_geometries(path, geometries):
    geopandas.GeoSeries(geometries, crs=CRS).to_file(path)


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    """A directory with the sample inputs that the page's introduction lists."""
    directory = tmp_path_factory.mktemp("samples")
    rgb, road_mask = create_imagery(seed=0), create_road_mask()[None]
    binary_mask = road_mask * np.uint8(255)
    write_geotiff(directory / "scene.tif", rgb)
    write_geotiff(directory / "multispectral.tif", rgb[[2, 2, 1, 1, 0, 0, 1, 1]] * np.uint16(8))
    Image.fromarray(np.moveaxis(rgb, 0, -1)).save(directory / "photo.png")
    west_tile, east_tile = np.split(rgb, 2, axis=2)
    write_geotiff(directory / "tiles/west.tif", west_tile)
    write_geotiff(directory / "tiles/east.tif", east_tile, column_offset=SCENE_SIZE_PX // 2)
    write_geotiff(directory / "mask.tif", binary_mask)
    background_classes = np.random.default_rng(0).integers(0, ROAD_CLASS, road_mask.shape, dtype=np.uint8)
    write_geotiff(directory / "landcover.tif", np.where(road_mask, ROAD_CLASS, background_classes))
    write_geometries(directory / "aoi.geojson", [shapely.box(WEST_M, NORTH_M - 160, WEST_M + 160, NORTH_M)])
    road_lines = create_road_lines()
    write_geometries(directory / "truth.gpkg", road_lines)
    write_geometries(directory / "osm.gpkg", road_lines[: len(road_lines) // 2])
    for seed, dataset_name in enumerate(("chips", "holdout"), start=1):
        write_geotiff(directory / dataset_name / f"images/{seed}.tif", create_imagery(seed))
        write_geotiff(directory / dataset_name / f"labels/{seed}.tif", binary_mask)
    return directory


def run_command_line(command_line):
    """Run one line of an `sh` block and return its exit status.

    A plain `roadseg` command runs in this process, which saves importing torch. Any other line runs in a shell.
    """
    command_line = command_line.replace("roadseg train ", f"roadseg train {SHORT_TRAINING_OPTIONS} ")
    if command_line.startswith("roadseg ") and not SHELL_SYNTAX.search(command_line):
        return run_cli(shlex.split(command_line)[1:])
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["sh", "-c", command_line], env=os.environ | {"PATH": search_path}, check=False).returncode


def test_sample_inputs_match_introduction(sample_directory):
    input_cells = re.findall(r"^\| (`.+?) \|", INTRODUCTION, flags=re.MULTILINE)
    documented_names = {name.rstrip("/") for cell in input_cells for name in re.findall(r"`(.+?)`", cell)}
    assert documented_names == {path.name for path in sample_directory.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPE_SECTIONS, ids=lambda recipe: recipe.splitlines()[0])
def test_recipe_creates_its_outputs(recipe, sample_directory, tmp_path, monkeypatch):
    shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    code_blocks = re.findall(r"^```(sh|python)\n(.*?)^```", recipe, flags=re.MULTILINE | re.DOTALL)
    assert code_blocks, "the recipe has no `sh` or `python` block"

    for language, source in code_blocks:
        if language == "python":
            exec(source, {})
            continue
        for command_line in filter(str.strip, source.replace("\\\n", " ").splitlines()):
            assert run_command_line(command_line) == 0, command_line

    output_names = re.findall(r"`(.+?)`", recipe.partition("\nOutput:")[2].split("\n\n")[0])
    assert output_names, "the recipe has no `Output:` paragraph"
    for output_path in map(Path, output_names):
        assert any(output_path.iterdir()) if output_path.is_dir() else output_path.stat().st_size > 0
        if output_path.suffix in {".geojson", ".gpkg", ".shp"}:
            assert len(geopandas.read_file(output_path, layer=0)) > 0, f"{output_path} has no features"
