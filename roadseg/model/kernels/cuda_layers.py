"""Triton kernels for layer norm, which torch runs slowly on tensors with few channels.

torch launches a thread block per row. Here a program handles a tile of `TILE_ROWS` by `TILE_COLUMNS`, where
`TILE_COLUMNS` is `CHANNELS` rounded up to a power of two.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F
from triton.language import constexpr, tensor

_ELEMENTS_PER_PROGRAM = 2048


@triton.jit
def _load_normalized_tile(
    x_ptr: tensor, row_count: tensor, eps: tensor, CHANNELS: constexpr, TILE_ROWS: constexpr, TILE_COLUMNS: constexpr
) -> tuple:
    """Return this program's channel indices, offsets, mask, normalized rows and inverse standard deviations."""
    row = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    channel = tl.arange(0, TILE_COLUMNS)[None, :]
    offsets, mask = row * CHANNELS + channel, (row < row_count) & (channel < CHANNELS)
    x = tl.load(x_ptr + offsets, mask, 0.0).to(tl.float32)
    centred = tl.where(mask, x - tl.sum(x, 1, keep_dims=True) / CHANNELS, 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / CHANNELS + eps)
    return channel, offsets, mask, centred * inverse_std, inverse_std


@triton.jit(do_not_specialize=["row_count"])
def normalize_rows(
    x_ptr: tensor, weight_ptr: tensor, bias_ptr: tensor, y_ptr: tensor, row_count: tensor, eps: tensor,
    CHANNELS: constexpr, TILE_ROWS: constexpr, TILE_COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Write the layer norm of x, (row_count, CHANNELS), to y."""
    channel, offsets, mask, normalized, _ = _load_normalized_tile(
        x_ptr, row_count, eps, CHANNELS, TILE_ROWS, TILE_COLUMNS
    )
    weight = tl.load(weight_ptr + channel, channel < CHANNELS, 0.0)
    bias = tl.load(bias_ptr + channel, channel < CHANNELS, 0.0)
    tl.store(y_ptr + offsets, normalized * weight + bias, mask)


@triton.jit(do_not_specialize=["row_count"])
def compute_norm_gradients(
    x_ptr: tensor, weight_ptr: tensor, grad_y_ptr: tensor, grad_x_ptr: tensor, grad_affine_ptr: tensor,
    row_count: tensor, eps: tensor, CHANNELS: constexpr, TILE_ROWS: constexpr, TILE_COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Write the gradient of x, and the partial gradients of weight and bias as (programs, 2, CHANNELS)."""
    channel, offsets, mask, normalized, inverse_std = _load_normalized_tile(
        x_ptr, row_count, eps, CHANNELS, TILE_ROWS, TILE_COLUMNS
    )
    grad_y = tl.load(grad_y_ptr + offsets, mask, 0.0).to(tl.float32)
    grad_weight_ptr = grad_affine_ptr + tl.program_id(0).to(tl.int64) * 2 * CHANNELS + channel
    tl.store(grad_weight_ptr, tl.sum(grad_y * normalized, 0, keep_dims=True), channel < CHANNELS)
    tl.store(grad_weight_ptr + CHANNELS, tl.sum(grad_y, 0, keep_dims=True), channel < CHANNELS)
    grad_normalized = grad_y * tl.load(weight_ptr + channel, channel < CHANNELS, 0.0)
    mean_gradient = tl.sum(grad_normalized, 1, keep_dims=True) / CHANNELS
    mean_product = tl.sum(grad_normalized * normalized, 1, keep_dims=True) / CHANNELS
    tl.store(grad_x_ptr + offsets, (grad_normalized - mean_gradient - normalized * mean_product) * inverse_std, mask)


def _get_launch_config(x: Tensor, eps: float) -> tuple[int, tuple]:
    """Return the program count, and the kernels' arguments from `row_count` to `TILE_COLUMNS`."""
    channel_count = x.shape[-1]
    row_count, tile_columns = x.numel() // channel_count, 1 << (channel_count - 1).bit_length()
    tile_rows = max(1, _ELEMENTS_PER_PROGRAM // tile_columns)
    return -(-row_count // tile_rows), (row_count, eps, channel_count, tile_rows, tile_columns)


class LayerNormFunction(torch.autograd.Function):
    """Layer norm over the last axis of a float32 or bfloat16 tensor, with float32 parameters."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        x = x.contiguous()
        ctx.save_for_backward(x, weight)
        ctx.program_count, ctx.scalar_arguments = _get_launch_config(x, eps)
        y = torch.empty_like(x)
        with torch.cuda.device_of(x):
            normalize_rows[ctx.program_count,](x, weight, bias, y, *ctx.scalar_arguments)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad_x, partial_grad_affine = torch.empty_like(x), weight.new_empty(ctx.program_count, 2, len(weight))
        with torch.cuda.device_of(x):
            compute_norm_gradients[ctx.program_count,](
                x, weight, grad_y.contiguous(), grad_x, partial_grad_affine, *ctx.scalar_arguments
            )
        grad_weight, grad_bias = partial_grad_affine.sum(0)
        return grad_x, grad_weight, grad_bias, None


def compute_relative_error(
    device: torch.device, shape: tuple[int, ...] = (9, 19, 40), dtype: torch.dtype = torch.float32
) -> float:
    """Return the largest relative L2 error of the output and gradients against torch's, for a random input."""
    generator = torch.Generator().manual_seed(0)
    # A kernel is verified on first use, inside a forward pass that may have enabled inference mode or autocast.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        x, grad_y = (torch.randn(shape, generator=generator).mul(3).add(5).to(device, dtype) for _ in range(2))
        weight, bias = (torch.randn(shape[-1], generator=generator).to(device) for _ in range(2))
        inputs = [argument.requires_grad_() for argument in (x, weight, bias)]
        outputs = LayerNormFunction.apply(*inputs, 1e-5), F.layer_norm(x.float(), shape[-1:], weight, bias, 1e-5)
        actual_results, expected_results = (
            [y.detach(), *torch.autograd.grad(y, inputs, grad_y.to(y))] for y in outputs
        )
    errors = [
        (actual.float() - expected).norm() / expected.norm()
        for actual, expected in zip(actual_results, expected_results, strict=True)
    ]
    return float(torch.stack(errors).max())
