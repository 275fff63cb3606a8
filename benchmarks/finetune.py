"""Measure APLS (0 to 1) before and after fine-tuning on six images, on held-out images of the same region.

python -m benchmarks.finetune [OPTIONS OF roadseg train, such as --steps N]
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

from benchmarks.accuracy import compute_mean_apls
from benchmarks.timing import DATA_DIRECTORY, ROADSEG_COMMAND, measure_command

TRAINING_IMAGE_COUNT = 6
COARSE_PIXEL_SIZE_M = 3
MASK_NODATA = 128


def write_geotiff(path: Path, image: Image.Image, pixel_size_m: int, nodata: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.moveaxis(np.atleast_3d(image), -1, 0)
    transform = Affine(pixel_size_m, 0, 230_000, 0, -pixel_size_m, 900_000)
    with rasterio.open(path, "w", "GTiff", *image.size, len(bands), "EPSG:26986", transform, "uint8", nodata) as file:
        file.write(bands)


def prepare_coarse_massachusetts(training_selection: slice, directory: Path) -> tuple[Path, Path]:
    """Write images downsampled to 3 m/px, a resolution that the bundled weights were not trained on.

    Returns the directories of the test images and their ground truth.
    """
    for split, selection in (("train", training_selection), ("val", slice(None))):
        source_directory = DATA_DIRECTORY / "training/massachusetts" / split
        for image_path in sorted((source_directory / "images").iterdir())[selection]:
            name = image_path.stem
            image = Image.open(image_path).reduce(COARSE_PIXEL_SIZE_M)
            mask = Image.open(source_directory / f"labels/{name}.png")
            write_geotiff(directory / split / f"images/{name}.tif", image, COARSE_PIXEL_SIZE_M)
            write_geotiff(directory / split / f"labels/{name}.tif", mask, pixel_size_m=1, nodata=MASK_NODATA)
    return directory / "val/images", directory / "val/labels"


def prepare_las_vegas(directory: Path) -> tuple[Path, Path]:
    """Copy images that are also in the training data of the bundled weights.

    Returns the directories of the test images and their ground truth.
    """
    source_directory = DATA_DIRECTORY / "training/spacenet-vegas"
    for subdirectory in ("train/images", "train/labels"):
        (directory / subdirectory).mkdir(parents=True)
        for path in sorted((source_directory / subdirectory).iterdir())[:TRAINING_IMAGE_COUNT]:
            shutil.copy(path, directory / subdirectory)
    shutil.copy(source_directory / "dataset.toml", directory)
    shutil.copytree(DATA_DIRECTORY / "spacenet/rgb", directory / "test", ignore=shutil.ignore_patterns("*Shanghai*"))
    return directory / "test", DATA_DIRECTORY / "spacenet/roads"


SCENARIOS = {
    "Las Vegas": prepare_las_vegas,
    "Massachusetts, from across the state": partial(prepare_coarse_massachusetts, slice(8, None, 17)),
    "Massachusetts, six others": partial(prepare_coarse_massachusetts, slice(3, None, 17)),
    "Massachusetts, from one rural valley": partial(prepare_coarse_massachusetts, slice(TRAINING_IMAGE_COUNT)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    _, extra_train_options = parser.parse_known_args()
    for title, prepare_data in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            image_directory, truth_directory = prepare_data(directory)
            weights_path = directory / "tuned.safetensors"
            # Only train/ is passed, so the test images do not influence which weights are saved.
            options = ["--mask-kind", "centreline", *extra_train_options, "-o", weights_path, "-q"]
            usage = measure_command([*ROADSEG_COMMAND, "train", directory / "train", *options])
            initial_apls, image_count = compute_mean_apls(image_directory, truth_directory, [])
            tuned_apls, _ = compute_mean_apls(image_directory, truth_directory, ["--weights", str(weights_path)])
        scores = f"APLS {initial_apls:.3f} to {tuned_apls:.3f} on {image_count} images"
        print(f"{title}: {scores}, in {usage.wall_s:.0f} s", flush=True)


if __name__ == "__main__":
    main()
