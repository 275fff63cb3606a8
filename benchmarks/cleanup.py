"""Measure the APLS gain of graph clean-up over scikit-image thinning and sknw, on the same model probabilities.

    python -m benchmarks.cleanup DATA [--weights FILE] [--split train]

DATA contains DATASET/dataset.toml and DATASET/SPLIT/{images,labels}. The ground truth is each PNG label, vectorized as
`roadseg evaluate` does. Datasets with other label formats are skipped. Scores range from 0 to 1.
"""

import argparse
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
import sknw
from rasterio.windows import Window
from skimage.morphology import skeletonize

from roadseg.evaluation.mask_vectorization import vectorize_mask
from roadseg.geo.grid import Grid
from roadseg.graph.extract import extract_network
from roadseg.metrics.apls import compute_apls
from roadseg.parallel.executor import ThreadExecutor
from roadseg.pipeline.block_inference import predict_scene
from roadseg.pipeline.model_loader import ModelSpec
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.masks.reader import open_mask
from roadseg.raster.road_raster import RoadPixels, RoadRaster
from roadseg.raster.windows import get_full_window


@dataclass(frozen=True)
class ThresholdedRaster:
    """A binary view of a probability raster, like the mask that another model would supply to `vectorize`."""

    roads: RoadRaster
    threshold: float
    has_probabilities = False

    @property
    def grid(self) -> Grid:
        return self.roads.grid

    def read(self, window: Window) -> RoadPixels:
        centre, _, valid_mask = self.roads.read(window)
        mask = (centre >= 255 * self.threshold) * np.uint8(255)
        return RoadPixels(mask, mask, valid_mask)

    def get_footprint(self) -> shapely.Geometry:
        return self.roads.get_footprint()


def extract_baseline_lines(mask: RoadRaster) -> np.ndarray:
    """Return the LineStrings that scikit-image's `skeletonize` and sknw extract from `mask`, in its CRS."""
    is_road = mask.read(get_full_window(mask.grid)).centre > 0
    graph = sknw.build_sknw(skeletonize(is_road).astype(np.uint16), multi=True)
    pixel_lines = (points[:, ::-1] + 0.5 for _, _, points in graph.edges(data="pts"))
    return np.array([shapely.LineString(mask.grid.to_world(line)) for line in pixel_lines], object)


def score_image(image_path: Path, label_path: Path, pixel_size_m: float, model: ModelSpec) -> list[float | None]:
    """Return five APLS scores: the baseline, then the mask and the probabilities, each without and with gap closing."""
    threshold = model.metadata.threshold
    ground_truth = vectorize_mask(open_mask([label_path], pixel_size_m=pixel_size_m))
    scene = open_scene([image_path], resolution_m=model.metadata.ground_resolution_m, pixel_size_m=pixel_size_m)
    with tempfile.TemporaryDirectory() as work_directory:
        probabilities = predict_scene(scene, model, Path(work_directory), ThreadExecutor(), lambda *_: None)
        mask = ThresholdedRaster(probabilities, threshold)
        predictions = [
            extract_network(raster, threshold=threshold, bridge=bridge).lines()
            for raster in (mask, probabilities)
            for bridge in (False, True)
        ]
        return [compute_apls(lines, ground_truth).apls for lines in (extract_baseline_lines(mask), *predictions)]


def score_label(label_path: Path, pixel_size_m: float) -> list[float | None]:
    """Return the APLS without and with gap closing on the label itself, where every closed gap is an error."""
    mask = open_mask([label_path], pixel_size_m=pixel_size_m)
    ground_truth = vectorize_mask(mask)
    return [compute_apls(extract_network(mask, bridge=bridge).lines(), ground_truth).apls for bridge in (False, True)]


def score_dataset(dataset_directory: Path, model: ModelSpec, split: str = "val") -> np.ndarray:
    """Return `score_image` for each image, (images, 5). A score is NaN if both road networks are empty."""
    split_directory, pixel_size_m = dataset_directory / split, _read_pixel_size_m(dataset_directory)
    scores = [
        score_image(image_path, split_directory / f"labels/{image_path.stem}.png", pixel_size_m, model)
        for image_path in sorted((split_directory / "images").iterdir())
    ]
    return np.array(scores, float)


def _read_pixel_size_m(dataset_directory: Path) -> float:
    return tomllib.loads((dataset_directory / "dataset.toml").read_text())["pixel_size_m"]


def _format_gain(scores: np.ndarray, baseline_scores: np.ndarray) -> str:
    """Format the mean per-image difference and its standard error."""
    gains = scores - baseline_scores
    gains = gains[np.isfinite(gains)]
    return f"{gains.mean():+.3f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="directory of datasets")
    parser.add_argument("--weights", type=Path, help="weights file (default: the bundled weights)")
    parser.add_argument("--split", default="val", help="dataset split to score (default: val)")
    arguments = parser.parse_args()
    model, split = ModelSpec.from_options(arguments.weights), arguments.split
    labels_by_dataset = {
        directory: label_paths
        for directory in sorted(arguments.data.glob("*/"))
        if (label_paths := sorted((directory / split).glob("labels/*.png")))
    }
    if not labels_by_dataset:
        parser.error(f"{arguments.data} contains no DATASET/{split}/labels/*.png")
    for directory, label_paths in labels_by_dataset.items():
        baseline, unbridged_mask, mask, unbridged, default = score_dataset(directory, model, split).T
        pixel_size_m = _read_pixel_size_m(directory)
        unbridged_label, label = np.array([score_label(path, pixel_size_m) for path in label_paths], float).T
        print(
            f"{directory.name} {split}, {len(default)} images: APLS {np.nanmean(default):.3f}, "
            f"thinning and sknw {np.nanmean(baseline):.3f}, gain {_format_gain(default, baseline)}; "
            f"gap closing gains {_format_gain(default, unbridged)} on probabilities, "
            f"{_format_gain(mask, unbridged_mask)} on binary masks, "
            f"and {_format_gain(label, unbridged_label)} on the labels",
            flush=True,
        )


if __name__ == "__main__":
    main()
