"""The fused scan backend: selects the kernels for a tensor's device and connects them to autograd."""

import logging
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from roadseg.model.scan import cpu
from roadseg.model.scan.verification import MAX_RELATIVE_ERROR, compute_relative_error

_logger = logging.getLogger("roadseg")


class FusedScanFunction(torch.autograd.Function):
    """`apply(kernels, *scan_arguments)`, where `kernels` is a module with `run_forward` and `run_backward`."""

    @staticmethod
    def forward(ctx: Any, kernels: ModuleType, *inputs: Tensor) -> Tensor:
        ctx.kernels = kernels
        y, chunk_states = kernels.run_forward(*inputs)
        ctx.save_for_backward(chunk_states, *inputs)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        # The first and last arguments, `kernels` and `order`, have no gradient.
        return None, *ctx.kernels.run_backward(grad_y.contiguous(), *ctx.saved_tensors), None


def _load_verified_triton_kernels(device: torch.device) -> ModuleType:
    if device.type != "cuda":
        raise RuntimeError(f"no scan kernel for device type {device.type}")
    kernels = import_module("roadseg.model.scan.cuda")
    relative_error = compute_relative_error(partial(FusedScanFunction.apply, kernels), device)
    if not relative_error <= MAX_RELATIVE_ERROR:  # also true for NaN
        raise RuntimeError(f"the Triton kernel differs from the reference by a relative error of {relative_error:.1g}")
    return kernels


@cache
def load_gpu_kernels(device: torch.device) -> ModuleType | None:
    """Return the kernels for a non-CPU `device` if they match the reference there. Otherwise warn and return None."""
    try:
        return _load_verified_triton_kernels(device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton can fail to import, to find a C compiler, to compile or to launch
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        _logger.warning("%s: the scan falls back to the CPU, which is slower (%s)", device, reason)
        return None


def run_scan(x: Tensor, *other_inputs: Tensor) -> Tensor:
    """Run the scan on the device of `x`, or on the CPU if that has no kernel. See `roadseg.model.scan`."""
    kernels = cpu if x.is_cpu else load_gpu_kernels(x.device)
    if kernels is None:
        return FusedScanFunction.apply(cpu, x.cpu(), *(tensor.cpu() for tensor in other_inputs)).to(x.device)
    return FusedScanFunction.apply(kernels, x, *other_inputs)
