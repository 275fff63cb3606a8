"""The device list and parameter counts that `roadseg info` prints."""

from typing import Any

import torch

from roadseg.model.architectures import Architecture
from roadseg.model.devices import select_compute_dtype
from roadseg.model.nn.pathmamba import PathMamba


def list_devices() -> list[dict[str, Any]]:
    """Return the `device`, `name` and `precision` of the CPU and of each CUDA device."""
    devices = [{"device": "cpu", "name": f"{torch.get_num_threads()} threads"}]
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        devices.append({"device": f"cuda:{index}", "name": f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"})
    for device in devices:
        device["precision"] = str(select_compute_dtype(torch.device(device["device"]))).removeprefix("torch.")
    return devices


def count_parameters(architecture: Architecture) -> int:
    """Return the parameter count at inference, which excludes the auxiliary training heads."""
    return sum(parameter.numel() for parameter in PathMamba(architecture).parameters())
