"""Measure the time and peak memory of `roadseg predict --mask` as a function of scene area.

Each scene is one JPEG-compressed GeoTIFF at 1 m/px, a mosaic of real aerial images. The baseline for a larger scene is
the linear extrapolation of the smallest scene's time, so a speedup of at least 1 means linear scaling or better.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image
from rasterio.windows import Window

from benchmarks.timing import DATA_DIRECTORY, ROADSEG_COMMAND, ResourceUsage, measure_command, print_comparison

IMAGE_DIRECTORY = DATA_DIRECTORY / "training/massachusetts/val/images"
PATCH_SIZE_PX = 1280  # a multiple of the GeoTIFF tile size, so that each tile is compressed once
WARMUP_AREA_KM2 = 0.25


def write_scene(path: Path, area_km2: float, image_paths: Sequence[Path]) -> None:
    """Write a square RGB GeoTIFF of `area_km2` at 1 m/px, filled with patches cropped from `image_paths`."""
    size_px = round(1000 * area_km2**0.5)
    georeference = {"crs": "EPSG:32619", "transform": Affine(1, 0, 300_000, 0, -1, 4_700_000)}
    profile = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90, "bigtiff": "if_safer"}
    patch_offsets = product(range(0, size_px, PATCH_SIZE_PX), repeat=2)
    # A child process inherits its parent's peak resident set size, so limit GDAL's cache in this process.
    with (
        rasterio.Env(GDAL_CACHEMAX=32 << 20),
        rasterio.open(path, "w", "GTiff", size_px, size_px, 3, dtype="uint8", **georeference, **profile) as dataset,
    ):
        for (row, column), image_path in zip(patch_offsets, cycle(image_paths)):
            width, height = min(PATCH_SIZE_PX, size_px - column), min(PATCH_SIZE_PX, size_px - row)
            pixels = np.asarray(Image.open(image_path).convert("RGB").crop((0, 0, width, height)))
            dataset.write(np.moveaxis(pixels, -1, 0), window=Window(column, row, width, height))


def measure_prediction(area_km2: float, image_paths: Sequence[Path], predict_options: Sequence[str]) -> ResourceUsage:
    """Return the resource usage of `roadseg predict --mask` on a temporary scene of `area_km2`."""
    with tempfile.TemporaryDirectory() as directory:
        scene_path = Path(directory, "scene.tif")
        write_scene(scene_path, area_km2, image_paths)
        arguments = ["predict", scene_path, "--mask", "-q", "-o", directory, *predict_options]
        return measure_command([*ROADSEG_COMMAND, *arguments])


def _format_usage(usage: ResourceUsage) -> str:
    return f"({usage.cpu_s:.0f} CPU s, peak {usage.peak_mb:.0f} MB)"


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed to `roadseg predict`.")
    parser.add_argument("--km2", type=float, nargs="+", default=[100, 1000], help="scene areas in square kilometres")
    parser.add_argument(
        "--images",
        type=Path,
        default=IMAGE_DIRECTORY,
        help=f"directory of JPEG images at 1 m/px, at least {PATCH_SIZE_PX} px wide and high",
    )
    arguments, predict_options = parser.parse_known_args(argv)
    if not (image_paths := sorted(arguments.images.glob("*.jpg"))):
        sys.exit(f"{arguments.images}: no *.jpg files found; pass a directory of aerial images to --images")

    measure_prediction(WARMUP_AREA_KM2, image_paths, predict_options)  # populates the Numba cache
    smallest_km2, *larger_areas_km2 = sorted(arguments.km2)
    baseline = measure_prediction(smallest_km2, image_paths, predict_options)
    print(f"predict --mask, {smallest_km2:g} km2: roadseg {baseline.wall_s:.3g} s", _format_usage(baseline), flush=True)
    for area_km2 in larger_areas_km2:
        usage = measure_prediction(area_km2, image_paths, predict_options)
        extrapolated_s = baseline.wall_s * area_km2 / smallest_km2
        task = f"predict --mask, {area_km2:g} km2"
        print_comparison(task, usage.wall_s, "linear extrapolation", extrapolated_s, _format_usage(usage))


if __name__ == "__main__":
    main(sys.argv[1:])
