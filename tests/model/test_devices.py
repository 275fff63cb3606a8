import pytest
import torch

from roadseg.errors import RoadsegError, UsageError
from roadseg.model.devices import select_device

CPU = torch.device("cpu")


def mock_gpu_count(monkeypatch, gpu_count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)


def test_select_device_without_gpu(monkeypatch):
    mock_gpu_count(monkeypatch, 0)
    assert select_device("auto") == CPU
    with pytest.raises(RoadsegError, match="no CUDA device"):
        select_device("cuda")


def test_select_device_rejects_invalid_name():
    with pytest.raises(UsageError, match=r"--device must be .* got 'gpu'"):
        select_device("gpu")


def test_select_device_with_two_gpus(monkeypatch):
    mock_gpu_count(monkeypatch, 2)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    assert select_device("auto") == torch.device("cuda")
    assert select_device("cuda:01") == select_device("auto", gpu_index=1) == torch.device("cuda:1")
    for name in ("cuda:2", "cuda:128"):
        with pytest.raises(RoadsegError, match="detects 2 CUDA"):
            select_device(name)
    with pytest.raises(RoadsegError, match="detects 2 CUDA"):
        select_device("auto", gpu_index=2)


def test_unusable_gpu_falls_back_to_cpu_only_for_auto(monkeypatch, caplog):
    def fail_on_cuda(size, device):
        if device.type == "cuda":
            raise RuntimeError("no kernel image is available\nCompile with a debugging flag")
        return torch.zeros(size)

    mock_gpu_count(monkeypatch, 1)
    monkeypatch.setattr(torch, "ones", fail_on_cuda)
    assert select_device("auto") == CPU
    assert "Falling back to the CPU" in caplog.text
    with pytest.raises(RoadsegError, match=r"\(no kernel image is available\)"):
        select_device("cuda")
