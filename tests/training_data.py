"""Small labelled scenes, small initial weights, and helpers that run training on them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
import torch
from affine import Affine
from PIL import Image
from pyproj import Transformer
from safetensors.torch import load_file
from tiny_models import make_tiny_architecture

from roadseg.cli.app import run_cli
from roadseg.common.progress import ignore_progress
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.metadata import WeightsMetadata
from roadseg.model.weights.serialization import save_weights
from roadseg.pipeline.train import load_samples, open_dataset
from roadseg.training.data.crops import build_batch
from roadseg.training.data.samples import DatasetOptions
from roadseg.training.data.windows import read_crop_windows
from roadseg.training.trainer import Trainer

UTM_EPSG = 32611
ORIGIN = (500_000, 4_000_000)
SMALL_BATCH_OPTIONS = ["--crop", "64", "--batch", "2", "--device", "cpu"]
# Some of its layers have enough channels for Muon.
MUON_ARCHITECTURE = replace(make_tiny_architecture(), widths=(12, 16, 48, 48), head_width=40)


def generate_crossroads(seed, size_px=64, road_width_px=8):
    """Return an image of two bright roads on dark noise, its mask, and the (row, column) of the junction."""
    rng = np.random.default_rng(seed)
    row, column = rng.integers(size_px // 4, 3 * size_px // 4, 2).tolist()
    half_width_px = road_width_px // 2
    mask = np.zeros((size_px, size_px), np.uint8)
    mask[row - half_width_px : row + half_width_px] = 255
    mask[:, column - half_width_px : column + half_width_px] = 255
    image = rng.integers(40, 60, (size_px, size_px, 3)) + mask[..., None] // 2
    return image.astype(np.uint8), mask, (row, column)


def write_pairs(directory, seeds, image_pattern="images/{}.png", label_pattern="labels/{}.png", **sizes):
    """Write an image and a mask for each of `seeds`. The patterns are paths in `directory`, formatted with the seed."""
    for seed in seeds:
        image, mask, _ = generate_crossroads(seed, **sizes)
        for pattern, pixels in ((image_pattern, image), (label_pattern, mask)):
            path = directory / pattern.format(seed)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return directory


def write_dataset(directory):
    """Write four training pairs, two validation pairs and a dataset.toml."""
    write_pairs(directory / "train", range(4))
    write_pairs(directory / "val", [10, 11])
    (directory / "dataset.toml").write_text('pixel_size_m = 1.0\nlabels = "surface"\n')
    return directory


def write_geotiff(path, pixels, **profile):
    """Write `pixels`, (height, width, bands), at 1 m/px with the top left corner at `ORIGIN`."""
    height, width, band_count = pixels.shape
    transform = Affine(1, 0, ORIGIN[0], 0, -1, ORIGIN[1])
    with rasterio.open(
        path, "w", "GTiff", width, height, band_count, f"EPSG:{UTM_EPSG}", transform, pixels.dtype, **profile
    ) as file:
        file.write(np.moveaxis(pixels, -1, 0))
    return path


def convert_to_degrees(points):
    """Return the longitude and latitude of (column, row) `points` on the grid of `write_geotiff`."""
    transformer = Transformer.from_crs(UTM_EPSG, 4326, always_xy=True)
    return [transformer.transform(ORIGIN[0] + column, ORIGIN[1] - row) for column, row in points]


def write_lines(path, lines):
    """Write `lines` of (column, row) points as GeoJSON in longitude and latitude."""
    path.write_text(json.dumps({"type": "MultiLineString", "coordinates": list(map(convert_to_degrees, lines))}))
    return path


def write_initial_weights(path, architecture=None):
    """Write seeded random weights of `architecture`, which defaults to the tiny one."""
    architecture = architecture or make_tiny_architecture()
    torch.manual_seed(0)
    save_weights(path, PathMamba(architecture), WeightsMetadata(architecture))
    return path


def set_up_training_directory(directory, monkeypatch):
    """Change to `directory` and write the inputs of `run_train`. Disables the log plot and APLS, which are slow."""
    monkeypatch.chdir(directory)
    monkeypatch.setattr("roadseg.training.history.write_log_plot", lambda path, log: None)
    monkeypatch.setattr("roadseg.pipeline.train._load_apls_function", lambda: None)
    write_dataset(directory / "town")
    write_initial_weights(directory / "start.safetensors")


def run_train(*arguments, init="start.safetensors", step_count=6):
    """Run `roadseg train` on the set `town` in this process, and return its exit status."""
    return run_cli(["train", "town", "--init", init, "--steps", str(step_count), *SMALL_BATCH_OPTIONS, *arguments])


def run_interrupted_train(monkeypatch, *arguments, completed_steps, step_count):
    """Run `run_train`, but fail after `completed_steps` steps, which leaves a checkpoint."""
    run_step = Trainer.run_step

    def run_step_or_fail(trainer, seed, batch):
        if trainer.step >= completed_steps:
            raise RuntimeError("simulated interruption")
        return run_step(trainer, seed, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_step", run_step_or_fail)
        assert run_train(*arguments, step_count=step_count) == 1


def assert_weights_close(actual_path, expected_path, tolerance=0):
    torch.testing.assert_close(load_file(actual_path), load_file(expected_path), rtol=0, atol=tolerance)


def load_split(*paths, jobs=1, **options):
    """Return the samples at 1 m/px that `roadseg train` would read from `paths` with the DatasetOptions `options`."""
    dataset = open_dataset(DatasetOptions(list(map(Path, paths)), **options))
    return load_samples(dataset, 1.0, Path("output"), jobs, ignore_progress)


def sample_batch(sample_sets, batch_size, crop_px, *, strength=1.0, device="cpu"):
    """Return a seeded batch. A `strength` of None limits augmentation to flips and 90-degree rotations."""
    rng = np.random.default_rng(0)
    windows = read_crop_windows(sample_sets, batch_size, crop_px, rng, flips_only=strength is None)
    return build_batch(windows, crop_px, rng, torch.device(device), augmentation_strength=strength)
