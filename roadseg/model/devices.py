"""Selection of the torch device and the compute precision."""

import logging
import re

import torch

from roadseg.errors import RoadsegError, UsageError

_logger = logging.getLogger("roadseg")


def select_device(name: str, gpu_index: int | None = None) -> torch.device:
    """Return the device for the `--device` value `name`. "auto" selects CUDA if it is usable, else the CPU.

    `gpu_index`, the local rank in distributed training, overrides a CUDA index in `name`.
    Raises UsageError for an invalid `name`, and RoadsegError if the device is missing or unusable.
    """
    if name == "auto":
        try:
            return select_device("cuda" if torch.cuda.is_available() else "cpu", gpu_index)
        except RoadsegError as error:
            if gpu_index is not None:  # if one rank fell back to the CPU, the others would block on their GPUs
                raise
            _logger.warning("%s. Falling back to the CPU", error)
            return torch.device("cpu")
    if gpu_index is not None and name.startswith("cuda"):
        name = f"cuda:{gpu_index}"
    if not re.fullmatch(r"cpu|mps|(cuda|xpu)(:[0-9]+)?", name):
        raise UsageError(f"--device must be auto, cpu, cuda or cuda:N, got {name!r}")
    device_type, _, index = name.partition(":")
    device_count = getattr(torch, device_type).device_count()
    if int(index or 0) >= device_count:
        raise RoadsegError(
            f"--device {name}: PyTorch detects {device_count or 'no'} {device_type.upper()} device(s); use --device cpu"
        )
    device = torch.device(f"{device_type}:{int(index)}" if index else device_type)
    try:
        torch.ones(1, device=device).item()  # PyTorch also lists GPUs that its build has no kernels for
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise RoadsegError(
            f"{name}: device is unusable ({reason}); check its free memory and that this PyTorch build supports it"
        ) from error
    return device


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def set_thread_count(thread_count: int | None) -> None:
    """Limit torch's intra-op parallelism to `thread_count` threads. None or 0 keeps the current limit."""
    if thread_count:
        torch.set_num_threads(thread_count)
