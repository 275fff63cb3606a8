from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from tiny_models import make_tiny_architecture

from benchmarks.gpu import zero_scan_bypass_weights
from benchmarks.unoptimized import create_unoptimized_model
from roadseg.errors import RoadsegError
from roadseg.model.architectures import ARCHITECTURES
from roadseg.model.inference import predictor as predictor_module
from roadseg.model.inference.predictor import Predictor, optimize_model
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.scan import fused, reference

CPU = torch.device("cpu")
TILES = np.random.default_rng(0).integers(256, size=(7, 32, 64, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return zero_scan_bypass_weights(PathMamba(make_tiny_architecture()))


def predict_tiles(predictor, tiles=TILES):
    return np.stack(list(predictor(tiles)))


def return_zeros(x, *_):
    """A defective scan, to show that a comparison depends on the scan's output."""
    return torch.zeros_like(x)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_optimized_model_matches_unoptimized_model(name, dtype, tolerance):
    torch.manual_seed(0)
    model = zero_scan_bypass_weights(PathMamba(make_tiny_architecture(name)))
    tiles = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    model(tiles)  # updates batch norm's running statistics, so that folding them is tested
    with torch.inference_mode():
        expected = create_unoptimized_model(model, reference.run_scan)(tiles)
        actual = optimize_model(model, CPU, dtype, fused.run_scan)(tiles)
        without_scan = optimize_model(model, CPU, dtype, return_zeros)(tiles)
    assert actual.shape == (2, len(model.architecture.outputs), 64, 96)
    assert (actual - expected).norm() <= tolerance * expected.norm()
    assert (without_scan - expected).norm() > tolerance * expected.norm()


def test_predictions_are_ordered_and_identical_for_any_worker_count(model):
    sequential_predictor = Predictor(model, CPU, jobs=1)
    expected = np.concatenate([predict_tiles(sequential_predictor, tile[None]) for tile in TILES])
    assert expected.shape == (7, 2, 32, 64)
    with ThreadPoolExecutor(2) as callers:
        for actual in callers.map(predict_tiles, [Predictor(model, CPU, jobs=3)] * 2):
            np.testing.assert_array_equal(actual, expected)


def test_predictor_preserves_caller_thread_count(model, monkeypatch, request):
    original_thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(original_thread_count))
    # An empty cache, so that the pool is created in this test.
    monkeypatch.setattr(predictor_module, "_get_worker_pool", cache(predictor_module._get_worker_pool.__wrapped__))
    torch.set_num_threads(3)  # must differ from the workers' 1
    predict_tiles(Predictor(model, CPU, jobs=5))
    with ThreadPoolExecutor(1) as new_thread:
        assert torch.get_num_threads() == new_thread.submit(torch.get_num_threads).result() == 3


def test_reference_backend_matches_fused_backend(model, monkeypatch):
    monkeypatch.setattr(predictor_module, "select_compute_dtype", lambda _: torch.float32)
    monkeypatch.setattr(reference, "run_scan", Mock(wraps=reference.run_scan))
    tolerance = 1e-5

    expected = predict_tiles(Predictor(model, CPU, scan_backend="reference"))
    assert reference.run_scan.called
    np.testing.assert_allclose(predict_tiles(Predictor(model, CPU)), expected, atol=tolerance, rtol=0)

    monkeypatch.setattr(fused, "run_scan", return_zeros)
    assert np.abs(predict_tiles(Predictor(model, CPU)) - expected).max() > 10 * tolerance


def test_tta_is_equivariant_to_transposition_and_flips(model):
    predictor, tiles = Predictor(model, CPU, tta=True), TILES[:2]
    expected = predict_tiles(predictor, tiles)
    np.testing.assert_allclose(predict_tiles(predictor, tiles.swapaxes(1, 2)).swapaxes(2, 3), expected, atol=1e-6)
    np.testing.assert_allclose(predict_tiles(predictor, tiles[:, ::-1])[:, :, ::-1], expected, atol=1e-6)


def make_memory_limited_predictor(model, max_batch_size):
    """Return a predictor with a batch size of 16 that runs out of memory above `max_batch_size`."""
    predictor = Predictor(model, CPU, jobs=1)
    optimized_model = predictor.model

    def run_model(batch):
        if len(batch) > max_batch_size:
            raise torch.OutOfMemoryError
        return optimized_model(batch)

    predictor.model, predictor.batch_size = run_model, 16
    return predictor


def test_out_of_memory_reduces_batch_size(model):
    predictor = make_memory_limited_predictor(model, 2)
    np.testing.assert_allclose(predict_tiles(predictor), predict_tiles(Predictor(model, CPU)), atol=5e-3)
    assert predictor.batch_size <= 2


def test_out_of_memory_at_batch_size_1_is_an_error(model):
    with pytest.raises(RoadsegError, match="out of memory at batch size 1"):
        predict_tiles(make_memory_limited_predictor(model, 0))
