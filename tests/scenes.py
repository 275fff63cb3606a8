"""Synthetic scenes of a bright street grid on a dark background, tiny weights that segment it, and CLI fixtures."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import rasterio
from affine import Affine

from roadseg.cli.app import run_cli

WEST, NORTH = 500_000, 4_000_000  # the top left corner of every scene, in EPSG:32611
BACKGROUND_COLOR, ROAD_COLOR = (40, 110, 30), (220, 200, 210)
STREET_SPACING_PX = 120
DEFAULT_EDGE_COUNT = 17  # in a 240 x 360 px scene, which has 2 horizontal and 3 vertical streets


def make_street_mask(height, width):
    """Return a boolean mask of streets 12 px wide, centred on rows and columns 62, 182, 302 and so on."""
    rows, columns = (np.abs(np.arange(length) % STREET_SPACING_PX - 61.5) < 6 for length in (height, width))
    return rows[:, None] | columns


def compute_street_length_m(height, width):
    return len(range(62, height, STREET_SPACING_PX)) * width + len(range(62, width, STREET_SPACING_PX)) * height


def make_street_image(height, width):
    """Return a uint8 image of shape (height, width, 3)."""
    return np.where(make_street_mask(height, width)[..., None], ROAD_COLOR, BACKGROUND_COLOR).astype(np.uint8)


def write_geotiff(path, pixels, *, column=0, row=0, **profile):
    """Write `pixels`, (height, width) or (height, width, bands), at 1 m/px and offset by `column` and `row`."""
    bands = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    band_count, height, width = bands.shape
    profile |= {"crs": "EPSG:32611", "transform": Affine(1, 0, WEST + column, 0, -1, NORTH - row), "dtype": bands.dtype}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", width, height, band_count, **profile) as dataset:
        dataset.write(bands)
    return path


def write_street_scene(path, height=240, width=360, **profile):
    return write_geotiff(path, make_street_image(height, width), **profile)


def write_street_mask(path, height=240, width=360):
    return write_geotiff(path, make_street_mask(height, width) * np.uint8(255))


def write_tiny_weights(path, outputs=("centre", "surface")):
    """Write a PathMamba of a few kilobytes whose classifier is fitted to the street grid by ridge regression.

    Its output depends only on the finest feature level, so it cannot detect a defect in the selective scan.
    """
    import torch

    from roadseg.model.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE
    from roadseg.model.nn.pathmamba import PathMamba
    from roadseg.model.weights.metadata import WeightsMetadata
    from roadseg.model.weights.serialization import save_weights
    from roadseg.raster.imagery.scene import open_scene

    architecture = replace(
        ARCHITECTURES[DEFAULT_ARCHITECTURE],
        name="tiny",
        outputs=outputs,
        widths=(16,) * 4,
        stage_layouts=("", "", "m", "i"),
        head_width=16,
        pixel_shuffle=False,
    )
    torch.manual_seed(0)
    model = PathMamba(architecture).eval().requires_grad_(False)
    head = model.head
    for coarse_branch in (head.context, *head.laterals[1:]):
        coarse_branch[0].weight.zero_()
    head.laterals[0][0].weight.mul_(30)

    scene = open_scene([np.moveaxis(make_street_image(256, 256), -1, 0)], resolution_m=1, pixel_size_m=1)
    pixels, _ = scene.read(scene.full_window)
    classifier_inputs = []
    with head.classify.register_forward_pre_hook(lambda _, inputs: classifier_inputs.append(inputs[0])):
        model(torch.from_numpy(pixels)[None])
    features = classifier_inputs[0][0].flatten(1).T  # (pixels at stride 4, channels)
    features = torch.nn.functional.pad(features, (0, 1), value=1.0).double()  # the constant column fits the bias
    target_logits = torch.from_numpy(np.where(make_street_mask(256, 256)[::4, ::4], 8.0, -8.0)).flatten()
    regularized_gram = features.T @ features + torch.eye(features.shape[1])
    coefficients = torch.linalg.solve(regularized_gram, features.T @ target_logits)
    head.classify.weight[:] = coefficients[:-1, None, None]
    head.classify.bias[:] = coefficients[-1]
    save_weights(path, model, WeightsMetadata(architecture))
    return path


@pytest.fixture(scope="session")
def weights_path(tmp_path_factory):
    return write_tiny_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty directory, which is the current directory during the test."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@dataclass
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """The objects that `--json` printed."""
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_command(capsys, working_directory):
    """A function that runs `roadseg` with the given arguments in this process, and returns a `CommandResult`."""

    def run_and_capture(*arguments):
        capsys.readouterr()
        exit_status = run_cli(list(map(str, arguments)))
        return CommandResult(exit_status, *capsys.readouterr())

    return run_and_capture


@pytest.fixture
def run_predict(run_command, weights_path):
    return lambda *arguments: run_command("predict", "--weights", weights_path, *arguments)


def list_files(directory):
    """Return the sorted relative paths of the files and hidden directories under `directory`."""
    paths = (path for path in directory.rglob("*") if path.is_file() or path.name.startswith("."))
    return sorted(str(path.relative_to(directory)) for path in paths)
