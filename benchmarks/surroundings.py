"""Measure how much of a tile's road length is still found when its surroundings or the area of interest change.

python -m benchmarks.surroundings [TILE_COUNT]

The tiles are DeepGlobe `val` images at 1 m/px. The sea, cloud and desert beside them are synthetic.
"""

import sys
from collections import defaultdict
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from PIL import Image
from scipy.ndimage import gaussian_filter

import roadseg
from benchmarks.robustness import TOLERANCE_M
from benchmarks.timing import DATA_DIRECTORY

TILE_PX = 512
DEFAULT_TILE_COUNT = 20


def generate_noise(sigma_px: float) -> ndarray:
    """Return smooth noise with a standard deviation of 1, shape (TILE_PX, TILE_PX)."""
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(TILE_PX, TILE_PX)), sigma_px)
    return noise / noise.std()


def create_variants(tile: ndarray, other_tile: ndarray) -> dict[str, ndarray]:
    """Return scenes whose first TILE_PX columns are the uint8 `tile`, shape (3, TILE_PX, TILE_PX)."""
    tile_11_bit, with_hole = tile.astype(np.uint16) * 8, tile.astype(np.float32)
    with_hole[:, 200:260, 200:260] = -9999
    sea = np.reshape((12, 28, 42), (3, 1, 1)) + 2 * generate_noise(6) + 2 * generate_noise(0)
    cloud = np.stack([9000 + 1500 * generate_noise(30) + 300 * generate_noise(6)] * 3)
    desert = np.reshape((215, 190, 150), (3, 1, 1)) + (other_tile - other_tile.mean(axis=(1, 2), keepdims=True)) / 2
    return {
        "beside sea": np.dstack([tile, sea.clip(1, 254).astype(np.uint8)]),
        "beside 16-bit cloud": np.dstack([tile_11_bit, cloud.astype(np.uint16)]),
        "beside desert": np.dstack([tile, desert.clip(1, 254).astype(np.uint8)]),
        "11-bit beside 16-bit": np.dstack([tile_11_bit, other_tile.astype(np.uint16) * 257]),
        "with a 60 m hole of -9999": with_hole,
    }


def predict_lines(pixels: ndarray, **options: Any) -> shapely.Geometry:
    return shapely.multilinestrings(roadseg.predict(pixels, pixel_size_m=1, **options).lines())


def measure_retained_length(expected: shapely.Geometry, actual: shapely.Geometry) -> tuple[float, float]:
    """Return the length of `expected` within TOLERANCE_M of `actual`, and its total length."""
    return expected.intersection(actual.buffer(TOLERANCE_M)).length, expected.length


def main() -> None:
    tile_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_TILE_COUNT
    paths = sorted((DATA_DIRECTORY / "training/deepglobe/val/images").iterdir())[:tile_count]
    tiles = [np.moveaxis(np.asarray(Image.open(path).reduce(2)), -1, 0) for path in paths]
    lengths_m = defaultdict(list)
    for index, tile in enumerate(tiles):
        if (expected := predict_lines(tile)).is_empty:
            continue
        for name, pixels in create_variants(tile, tiles[index - 1]).items():
            visible = expected - shapely.box(200, -260, 260, -200) if pixels.min() < 0 else expected
            lengths_m[name].append(measure_retained_length(visible, predict_lines(pixels)))
        x, y = expected.interpolate(0.5, normalized=True).coords[0]
        areas = {"in a 6 m corridor": expected.buffer(6), "in a 100 m box": shapely.box(x - 50, y - 50, x + 50, y + 50)}
        for name, aoi in areas.items():
            lengths_m[name].append(measure_retained_length(expected & aoi, predict_lines(tile, aoi=aoi)))
    for name, pairs in lengths_m.items():
        retained_m, total_m = np.transpose(pairs)
        print(f"{name}: {retained_m.sum() / total_m.sum():.1%} retained, {min(retained_m / total_m):.0%} on the worst")


if __name__ == "__main__":
    main()
