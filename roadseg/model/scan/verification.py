"""Numerical verification of a scan backend against the reference."""

from collections.abc import Callable

import torch
from torch import Tensor

from roadseg.model.scan import reference
from roadseg.model.scan.orders import get_token_order

MAX_RELATIVE_ERROR = 1e-3  # a GPU kernel with a larger error is not used


def compute_relative_error(
    scan_function: Callable[..., Tensor],
    device: torch.device,
    shape: tuple[int, int, int, int] = (2, 11, 13, 40),
    *,
    pattern: str = "cross",
    dtype: torch.dtype = torch.float32,
) -> float:
    """Return the largest relative L2 error of the output and gradients of `scan_function` on `device`.

    The expected values come from the reference scan, in float64 on the CPU. The input is random, of `shape` (batch,
    height, width, channels), and its decay lengths range from one token to thousands.
    """
    batch_size, height, width, channels = shape
    order = get_token_order(pattern, height, width, torch.device("cpu"))
    (direction_count, length), rank = order.shape, -(-channels // 16)
    generator = torch.Generator().manual_seed(0)

    def sample_normal(*size: int) -> Tensor:
        return torch.randn(size, generator=generator)

    def compute_output_and_gradients(function: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
        inputs = [tensor.clone().requires_grad_() for tensor in inputs]
        y = function(*inputs, order.to(inputs[0].device))
        return [tensor.detach().cpu().double() for tensor in (y, *torch.autograd.grad(y, inputs, grad_y.to(y)))]

    # A kernel is verified on first use, inside a forward pass that may have enabled inference mode or autocast.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        grad_y = sample_normal(batch_size, length, channels)
        x = sample_normal(batch_size, length, channels).to(dtype)
        gates = sample_normal(batch_size, length, direction_count, rank + 2).to(dtype)
        weight = sample_normal(direction_count, rank, channels) * rank**-0.5
        bias = sample_normal(direction_count, channels) + torch.linspace(-8, 2, channels)
        rate = sample_normal(direction_count, channels).mul(0.5).exp()
        inputs = [x, gates, weight, bias, rate]
        actual_results = compute_output_and_gradients(scan_function, [tensor.to(device) for tensor in inputs])
        expected_results = compute_output_and_gradients(reference.run_scan, [tensor.double() for tensor in inputs])
    errors = [
        (actual - expected).norm() / expected.norm().clamp(min=1e-12)
        for actual, expected in zip(actual_results, expected_results, strict=True)
    ]
    return float(torch.stack(errors).max())
