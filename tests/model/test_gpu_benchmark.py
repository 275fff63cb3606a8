"""Tests of benchmarks/gpu.py, with the CPU as its device."""

from itertools import cycle

import pytest
import torch
from tiny_models import make_tiny_architecture

from benchmarks import gpu
from roadseg.model.inference.predictor import optimize_model
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.scan import fused

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return gpu.zero_scan_bypass_weights(PathMamba(make_tiny_architecture()))


@pytest.mark.slow
def test_verification_and_timings_run_on_cpu(model, capsys):
    assert gpu.verify_device(CPU, [(1, 3, 5, 8)], [model])
    gpu.time_paper_model(model, CPU, tile_count=1, tile_px=32)
    gpu.time_default_model(model, CPU, tile_count=1, tile_px=32)
    assert capsys.readouterr().out.count("speedup") == 2


def test_model_verification_detects_scan_that_returns_zeros(model, monkeypatch):
    assert gpu.verify_device(CPU, [], [model])
    # Each comparison optimizes the model twice: for the expected logits, then for the actual ones.
    scan_functions = cycle([fused.run_scan, lambda x, *_: torch.zeros_like(x)])
    monkeypatch.setattr(
        gpu,
        "optimize_model",
        lambda model, device, dtype, _: optimize_model(model, device, dtype, next(scan_functions)),
    )
    assert not gpu.verify_device(CPU, [], [model])
