"""The scan backend that calls mamba-ssm's `selective_scan_fn`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from roadseg.errors import RoadsegError
from roadseg.model.scan.verification import MAX_RELATIVE_ERROR, compute_relative_error


def run_scan(
    selective_scan: Callable[..., Tensor],
    x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, order: Tensor,
) -> Tensor:  # fmt: skip
    """Run the scan through `selective_scan`, which has the signature of `selective_scan_fn`.

    That function scans in memory order only, so each direction is copied into a group of channels with its own B and
    C. See `roadseg.model.scan` for the other arguments.
    """
    order, direction_indices = order.long(), torch.arange(len(order), device=x.device)[:, None]
    sequences = x[:, order].mT.flatten(1, 2)  # (batch, directions * channels, length)
    step_input, input_gate, output_gate = gates[:, order, direction_indices].mT.split([weight.shape[1], 1, 1], dim=2)
    raw_steps = (weight.mT.to(step_input.dtype) @ step_input).flatten(1, 2)
    y = selective_scan(
        *(tensor.contiguous() for tensor in (sequences, raw_steps, -rate.reshape(-1, 1), input_gate, output_gate)),
        delta_bias=bias.flatten(),
        delta_softplus=True,
    )
    inverse_order = order.argsort(1)
    return y.unflatten(1, (len(order), -1)).mT[:, direction_indices, inverse_order].sum(1, dtype=torch.float32)


def load_verified_scan(device: torch.device) -> Callable[..., Tensor]:
    """Return mamba-ssm's scan. Raises RoadsegError unless it runs on `device` and matches the reference there."""
    remedy = "use --scan fused, or build mamba-ssm (the `mamba` extra) for this PyTorch version"
    if device.type != "cuda":
        raise RoadsegError(f"--scan mamba-ssm requires a CUDA device, got {device}; use --scan fused")
    try:
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

        scan_function = partial(run_scan, selective_scan_fn)
        relative_error = compute_relative_error(scan_function, device)
    except Exception as error:  # mamba-ssm can import without its kernel, and then raises any type on the first call
        reason = str(error).strip().partition("\n")[0]
        raise RoadsegError(f"--scan mamba-ssm: the kernel is missing or failed to run ({reason}); {remedy}") from error
    if not relative_error <= MAX_RELATIVE_ERROR:  # also true for NaN
        raise RoadsegError(
            f"--scan mamba-ssm: the kernel differs from the reference by a relative error of {relative_error:.1g}; "
            f"{remedy}"
        )
    return scan_function
