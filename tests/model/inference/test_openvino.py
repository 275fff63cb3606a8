import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import make_tiny_architecture

from benchmarks.gpu import zero_scan_bypass_weights
from roadseg.errors import InputError
from roadseg.model.architectures import ARCHITECTURES
from roadseg.model.inference.factory import load_predictor
from roadseg.model.inference.predictor import Predictor
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.arrays import read_arrays
from roadseg.model.weights.metadata import WeightsMetadata
from roadseg.model.weights.serialization import load_weights, read_tensors, save_weights, write_tensors

# `importorskip` on `openvino` itself would run its telemetry.
OpenVinoPredictor = pytest.importorskip("roadseg.model.inference.openvino.predictor").OpenVinoPredictor

TILES = np.random.default_rng(0).integers(256, size=(3, 64, 96, 3), dtype=np.uint8)


def write_random_weights(path, architecture):
    """Write weights in which every tensor affects the output, including the norms' scales and statistics."""
    torch.manual_seed(0)
    model = PathMamba(architecture)
    model(torch.from_numpy(TILES))
    for tensor in model.parameters():
        if tensor.ndim == 1:
            tensor.detach().add_(torch.randn_like(tensor) * 0.2)
    with torch.no_grad():
        zero_scan_bypass_weights(model).head.classify.weight.mul_(10)
        for name, tensor in model.named_parameters():
            if name.endswith("skip"):
                tensor.normal_(std=0.01)
    metadata = WeightsMetadata(architecture, mean=(100.0, 110.0, 120.0), std=(50.0, 60.0, 70.0))
    save_weights(path, model, metadata)
    return metadata


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    write_random_weights(path, make_tiny_architecture())
    return path


def load_cpu_predictor(path, core_count=1, *, tta=False, scan_backend="fused"):
    return load_predictor(path, "cpu", core_count, tta=tta, scan_backend=scan_backend)


def predict_tiles(predictor, tiles=TILES):
    return np.stack(list(predictor(tiles)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture",
    [
        *map(make_tiny_architecture, ARCHITECTURES),
        replace(make_tiny_architecture(), name="omni", widths=(8, 20, 64, 16), scan_pattern="omni"),
    ],
    ids=lambda architecture: architecture.name,
)
def test_probabilities_match_torch_for_any_tile_shape(tmp_path, architecture):
    path = tmp_path / "weights.safetensors"
    metadata = write_random_weights(path, architecture)
    model, _ = load_weights(path)
    predictor = OpenVinoPredictor(read_arrays(path), metadata, 1, precision="f32")
    for shape in [(32, 32), (96, 64), (352, 384)]:  # the last is compiled for its own shape
        tiles = np.random.default_rng(1).integers(256, size=(1, *shape, 3), dtype=np.uint8)
        with torch.inference_mode():
            expected = model(torch.from_numpy(tiles)).sigmoid().numpy()
        assert expected.std() > 0.01
        np.testing.assert_allclose(predict_tiles(predictor, tiles), expected, atol=2e-5)


def test_default_precision_is_close_to_reference_scan(weights_path):
    predictor, reference = (load_cpu_predictor(weights_path, scan_backend=name) for name in ("fused", "reference"))
    assert isinstance(predictor, OpenVinoPredictor)
    assert isinstance(reference, Predictor)
    np.testing.assert_allclose(predict_tiles(predictor), predict_tiles(reference), atol=0.03)


def test_predictions_are_identical_for_any_core_count(weights_path):
    expected = predict_tiles(load_cpu_predictor(weights_path))
    with ThreadPoolExecutor(2) as callers:
        for actual in callers.map(predict_tiles, [load_cpu_predictor(weights_path, 3)] * 2):
            np.testing.assert_array_equal(actual, expected)


def test_tta_is_equivariant_to_transposition(weights_path):
    predictor = load_cpu_predictor(weights_path, tta=True)
    transposed = predict_tiles(predictor, TILES[:1].swapaxes(1, 2))
    np.testing.assert_allclose(transposed.swapaxes(2, 3), predict_tiles(predictor, TILES[:1]), atol=1e-6)


def test_torch_is_used_without_openvino(weights_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "roadseg.model.inference.openvino.predictor", None)
    assert isinstance(load_cpu_predictor(weights_path), Predictor)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("head.classify.bias", None),
        ("unexpected", torch.zeros(1)),
        ("head.classify.weight", torch.zeros(32, 5, 1, 1)),
        ("backbone.stages.0.0.mixer.step_bias", torch.zeros(1, 1)),
    ],
)
def test_mismatched_tensor_is_an_input_error(weights_path, tmp_path, name, tensor):
    tensors = {key: value for key, value in (read_tensors(weights_path) | {name: tensor}).items() if value is not None}
    path = tmp_path / "mismatched.safetensors"
    write_tensors(path, tensors, WeightsMetadata(make_tiny_architecture()).to_header())
    with pytest.raises(InputError, match="tensors do not match architecture"):
        load_cpu_predictor(path)


@pytest.mark.slow
def test_predict_imports_neither_torch_nor_telemetry(weights_path):
    script = f"""
import sys, numpy, roadseg
image = numpy.random.default_rng(0).integers(256, size=(3, 64, 64), dtype=numpy.uint8)
roadseg.predict(image, pixel_size_m=1, weights={str(weights_path)!r}, device="cpu")
print(sorted({{"openvino", "openvino.tools.ovc", "openvino_telemetry", "torch"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['openvino']"
