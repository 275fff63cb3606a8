"""Time the `vectorize` command against a baseline script: scikit-image's `skeletonize`, sknw and GeoPandas.

    python -m benchmarks.vectorize [LABELS] [--repeats N] [--large]

LABELS is a directory of 1,024 px road labels at 0.5 m/px, such as DeepGlobe's. Without it, roads are drawn at random.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# A child process inherits its parent's peak memory, so these load only in the worker that writes the mosaic.
lazy import numpy as np
lazy import rasterio
lazy from PIL import Image, ImageDraw

from benchmarks.timing import ROADSEG_COMMAND, measure_command, print_comparison

TILE_PX = 1024
TILES_PER_SIDE = (1, 12)
LARGE_TILES_PER_SIDE = 38
BASELINE_SCRIPT = """
import sys
import geopandas, rasterio, shapely, sknw
from skimage.morphology import skeletonize

with rasterio.open(sys.argv[1]) as source:
    mask, transform, crs = source.read(1) > 127, source.transform, source.crs
graph = sknw.build_sknw(skeletonize(mask), multi=True)
lines = [shapely.LineString(points[:, ::-1] + 0.5) for _, _, points in graph.edges(data="pts")]
roads = geopandas.GeoSeries(lines, crs=crs).simplify(1).affine_transform(transform.to_shapely())
roads.to_crs(4326).to_file(sys.argv[2])
"""


def generate_tiles(label_directory: Path | None) -> Iterator[np.ndarray]:
    """Yield an infinite sequence of masks of `TILE_PX`: the labels in `label_directory`, or random lines."""
    if label_directory:
        for path in itertools.cycle(sorted(label_directory.glob("*.png"))):
            yield (np.asarray(Image.open(path).convert("L")) == 255) * np.uint8(255)
    rng = np.random.default_rng(0)
    while True:
        tile = Image.new("L", (TILE_PX, TILE_PX))
        for _ in range(3):
            vertices = rng.integers(-100, TILE_PX + 100, 6).tolist()
            ImageDraw.Draw(tile).line(vertices, 255, int(rng.integers(8, 24)), "curve")
        yield np.asarray(tile)


def write_mosaic(path: Path, label_directory: Path | None, tiles_per_side: int) -> None:
    size_px = tiles_per_side * TILE_PX
    georeference = {"crs": "EPSG:32647", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 2_000_000)}
    offsets = itertools.product(range(0, size_px, TILE_PX), repeat=2)
    with rasterio.open(
        path, "w", "GTiff", size_px, size_px, 1, dtype="uint8", tiled=True, compress="deflate", **georeference
    ) as dataset:
        for (row, column), tile in zip(offsets, generate_tiles(label_directory), strict=False):
            dataset.write(tile, 1, window=((row, row + TILE_PX), (column, column + TILE_PX)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, nargs="?", help="directory of PNG labels")
    parser.add_argument("--repeats", type=int, default=3, help="runs per measurement (default: 3)")
    parser.add_argument("--large", action="store_true", help="also time roadseg alone on a mask of 10 times the area")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        mask_path, output_path = Path(work_directory, "mask.tif"), Path(work_directory, "roads.geojson")
        command = [*ROADSEG_COMMAND, "vectorize", mask_path, "-o", output_path, "--overwrite", "-q"]
        baseline_command = [sys.executable, "-c", BASELINE_SCRIPT, mask_path, output_path]
        for tiles_per_side in (*TILES_PER_SIDE, LARGE_TILES_PER_SIDE) if arguments.large else TILES_PER_SIDE:
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_mosaic, mask_path, arguments.labels, tiles_per_side).result()
            if tiles_per_side == 1:
                measure_command(command)  # warms numba's cache
            task = f"vectorize, {tiles_per_side * TILE_PX:,} px square"
            if tiles_per_side == LARGE_TILES_PER_SIDE:
                usage = measure_command(command)
                print(f"{task}: roadseg {usage.wall_s:.3g} s (CPU {usage.cpu_s:.3g} s, peak {usage.peak_mb:.0f} MB)")
                continue
            usage = measure_command(command, repeats=arguments.repeats)
            baseline = measure_command(baseline_command, repeats=arguments.repeats)
            note = (
                f"(CPU {usage.cpu_s:.3g} s and {baseline.cpu_s:.3g} s, "
                f"peak {usage.peak_mb:.0f} MB and {baseline.peak_mb:.0f} MB)"
            )
            print_comparison(task, usage.wall_s, "scikit-image, sknw and GeoPandas", baseline.wall_s, note)


if __name__ == "__main__":
    main()
