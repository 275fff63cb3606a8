import logging
import sys
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from chunked_recurrence import run_chunked_recurrence

from roadseg.model.kernels.scan_orders import DIRECTIONS_BY_PATTERN
from roadseg.model.scan import cpu, fused, reference
from roadseg.model.scan.verification import MAX_RELATIVE_ERROR, compute_relative_error

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
SHAPES = [(1, 1, 1, 1), (2, 1, 67, 12), (3, 7, 19, 40), (1, 16, 8, 96), (1, 3, 5, 330)]


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_cpu_kernel_matches_reference(shape, thread_count, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    assert compute_relative_error(fused.run_scan, CPU, shape) < 1e-5


@pytest.mark.slow
def test_cpu_kernel_matches_reference_on_65536_tokens(monkeypatch):
    monkeypatch.setattr(reference, "_run_recurrence", run_chunked_recurrence)
    assert compute_relative_error(fused.run_scan, CPU, (1, 128, 512, 18), pattern="uni") < 1e-4


def test_cpu_kernel_matches_reference_in_bfloat16():
    assert compute_relative_error(fused.run_scan, CPU, dtype=torch.bfloat16) < 5e-3


@pytest.mark.parametrize("pattern", DIRECTIONS_BY_PATTERN)
def test_cpu_kernel_matches_reference_for_each_pattern(pattern):
    assert compute_relative_error(fused.run_scan, CPU, (1, 7, 10, 8), pattern=pattern) < 1e-5


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
@pytest.mark.parametrize("shape", [*SHAPES, (1, 256, 256, 40)])
def test_cuda_kernel_matches_reference(shape):
    assert fused.load_gpu_kernels(CUDA) is not None
    assert compute_relative_error(fused.run_scan, CUDA, shape) < MAX_RELATIVE_ERROR


class TestLoadGpuKernels:
    """Verification on first use, with the CPU kernels substituted for the Triton module."""

    @pytest.fixture
    def load_kernels(self, monkeypatch, caplog):
        """A function that calls `load_gpu_kernels` with `kernels` installed as `roadseg.model.scan.cuda`."""
        monkeypatch.setattr(fused, "compute_relative_error", lambda function, _: compute_relative_error(function, CPU))
        monkeypatch.setattr(fused, "load_gpu_kernels", cache(fused.load_gpu_kernels.__wrapped__))
        monkeypatch.setattr(logging.getLogger("roadseg"), "propagate", True)

        def install_and_load(kernels, device=CUDA):
            monkeypatch.setitem(sys.modules, "roadseg.model.scan.cuda", kernels)
            with torch.inference_mode(), caplog.at_level(logging.WARNING, "roadseg"):
                return fused.load_gpu_kernels(device)

        return install_and_load

    def test_correct_kernel_is_used(self, load_kernels, caplog):
        assert load_kernels(cpu) is cpu
        assert not caplog.messages

    @pytest.mark.parametrize("factor", [1.01, float("nan")])
    def test_incorrect_kernel_is_rejected(self, load_kernels, caplog, factor):
        kernels = SimpleNamespace(
            run_forward=lambda x, *other_inputs: cpu.run_forward(x * factor, *other_inputs),
            run_backward=cpu.run_backward,
        )
        assert load_kernels(kernels) is None
        assert "differs from the reference" in caplog.text

    def test_missing_triton_logs_warning(self, load_kernels, caplog):
        assert load_kernels(None) is None
        assert "falls back to the CPU" in caplog.text

    def test_unsupported_device_logs_warning(self, load_kernels, caplog):
        assert load_kernels(cpu, torch.device("mps")) is None
        assert "no scan kernel for device type mps" in caplog.text


def test_cpu_fallback_returns_output_and_gradients(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(fused, "load_gpu_kernels", lambda _: None)
    assert compute_relative_error(fused.run_scan, CPU) < 1e-5
