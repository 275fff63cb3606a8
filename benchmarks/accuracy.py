"""Measure IoU and APLS (0 to 1) with `roadseg predict` and `roadseg evaluate` at their default settings.

python -m benchmarks.accuracy [--datasets DIRECTORY] [OPTIONS FOR PREDICT, such as --weights FILE or --tta]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import tomllib
from pathlib import Path

from benchmarks.timing import DATA_DIRECTORY, ROADSEG_COMMAND


def _run_roadseg(*arguments: str | Path) -> str:
    """Run `roadseg` quietly and return its stdout."""
    return subprocess.check_output([*ROADSEG_COMMAND, *arguments, "-q"], text=True)


def _run_evaluate(*arguments: str | Path) -> dict:
    """Run `roadseg evaluate` and return its JSON output."""
    return json.loads(_run_roadseg("evaluate", *arguments, "--json"))


def score_validation_split(dataset_directory: Path, predict_options: list[str]) -> tuple[float, float]:
    """Return the pooled IoU and the mean APLS on the `val` split of `dataset_directory`."""
    metadata = tomllib.loads((dataset_directory / "dataset.toml").read_text())
    pixel_size_option = ("--pixel-size", str(metadata["pixel_size_m"]))
    image_directory, label_directory = dataset_directory / "val/images", dataset_directory / "val/labels"
    # IoU must use the output that matches the labels: the mask is the road surface, and band 1 is `centre`.
    is_surface = metadata["labels"] == "surface"
    raster_option, band_option = ("--mask", ()) if is_surface else ("--probability", ("--band", "1"))
    with tempfile.TemporaryDirectory() as vector_directory, tempfile.TemporaryDirectory() as raster_directory:
        _run_roadseg(
            "predict", image_directory, raster_option, "-o", vector_directory, *pixel_size_option, *predict_options
        )
        # Separate the rasters from the vector files, so that each label pairs with one prediction.
        for path in list(Path(vector_directory).glob("*.tif")):
            path.rename(Path(raster_directory, path.name))
        iou = _run_evaluate(raster_directory, label_directory, *pixel_size_option, *band_option)["iou"]
        apls = _run_evaluate(vector_directory, label_directory, *pixel_size_option)["apls"]
    return iou, apls


def compute_mean_apls(image_directory: Path, ground_truth_path: Path, predict_options: list[str]) -> tuple[float, int]:
    """Return the mean APLS (0 to 1) over the images in `image_directory`, and the image count."""
    with tempfile.TemporaryDirectory() as output_directory:
        stdout = _run_roadseg(
            "predict", image_directory, "--truth", ground_truth_path, "--json", "-o", output_directory, *predict_options
        )
    scores = [json.loads(line)["apls"] for line in stdout.splitlines()]
    return statistics.fmean(scores), len(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--datasets", type=Path, default=DATA_DIRECTORY / "training", help="directory of the datasets")
    arguments, predict_options = parser.parse_known_args()
    for dataset_name in ("deepglobe", "massachusetts"):
        iou, apls = score_validation_split(arguments.datasets / dataset_name, predict_options)
        print(f"{dataset_name} val: IoU {iou:.3f}, APLS {apls:.3f}", flush=True)
    spacenet_directory = DATA_DIRECTORY / "spacenet"
    for image_type in ("rgb", "pan", "multispectral"):
        apls, image_count = compute_mean_apls(
            spacenet_directory / image_type, spacenet_directory / "roads", predict_options
        )
        print(f"SpaceNet {image_type}: APLS {apls:.3f} over {image_count} chips", flush=True)


if __name__ == "__main__":
    main()
