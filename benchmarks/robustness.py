"""Measure how much of the extracted network is unchanged when the input is reprojected, compressed or recolored.

python -m benchmarks.robustness [WEIGHTS]

The inputs are the Massachusetts `val` images.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import roadseg
from benchmarks.scale import IMAGE_DIRECTORY
from tests.raster_forms import UTM, VARIANT_WRITERS

TOLERANCE_M = 3.0
VARIANTS_BY_PERTURBATION = {
    "reprojected or rotated": ("degrees_at_60_north", "rotated"),
    "JPEG-compressed": ("jpeg_cog",),
    "red and blue swapped": ("swapped",),
}
WRITERS = VARIANT_WRITERS | {"swapped": lambda path, rgb: VARIANT_WRITERS["clean"](path, rgb[::-1])}


def compute_length_agreement(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """Return the fraction of each geometry's length within `TOLERANCE_M` of the other, whichever is smaller."""
    return min(
        lines.intersection(reference.buffer(TOLERANCE_M)).length / lines.length
        for lines, reference in ((first, second), (second, first))
    )


def predict_variant(image_path: Path, variant: str, weights: str | None) -> shapely.Geometry:
    """Write `image_path` with `WRITERS[variant]` and return the roads predicted from it, in `UTM`."""
    rgb = np.moveaxis(np.asarray(Image.open(image_path)), -1, 0).copy()
    with tempfile.TemporaryDirectory() as directory:
        scene_path = WRITERS[variant](Path(directory, "scene.tif"), rgb)
        return shapely.multilinestrings(roadseg.predict(scene_path, crs=UTM, weights=weights).lines())


def main(weights: str | None = None) -> None:
    baseline_roads = {path: predict_variant(path, "clean", weights) for path in sorted(IMAGE_DIRECTORY.iterdir())}
    for perturbation, variants in VARIANTS_BY_PERTURBATION.items():
        fractions = [
            compute_length_agreement(predict_variant(image_path, variant, weights), roads)
            for image_path, roads in baseline_roads.items()
            for variant in variants
        ]
        summary = f"median {np.median(fractions):.0%}, minimum {min(fractions):.0%}"
        print(f"{perturbation}: road length within {TOLERANCE_M:g} m of the baseline: {summary}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
