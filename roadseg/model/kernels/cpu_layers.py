"""Numba kernels for layer norm and depthwise convolution, which torch runs slowly on tensors with few channels.

Tensors have the channels as their last axis.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from roadseg.model.kernels.launch import launch_kernel, split_range, to_flat_array
from roadseg.model.kernels.simd import (
    LANES,
    accumulate_vector,
    broadcast_scalar,
    jit_inline,
    jit_kernel,
    load_scalar,
    load_vector,
    mask_lanes,
    reduce_sum,
    store_vector,
)

# The moments of this many rows are computed together, so that one row's square root overlaps the next row's sums.
_ROWS_PER_GROUP = 32
_MIN_ROWS_PER_THREAD = 1024


@jit_inline
def _compute_moments(x: ndarray, offset: int, channel_count: int, eps: float) -> tuple[float, float]:
    """Return the mean and the inverse standard deviation of the row of `x` that starts at `offset`."""
    sums = squares = broadcast_scalar(0.0)
    for channel in range(0, channel_count, LANES):
        sums = sums + load_vector(x, offset + channel, channel_count - channel)
    inverse_count = np.float32(1 / channel_count)
    mean = reduce_sum(sums) * inverse_count
    for channel in range(0, channel_count, LANES):
        remaining = channel_count - channel
        centred = load_vector(x, offset + channel, remaining) - mask_lanes(remaining, broadcast_scalar(mean))
        squares = squares + centred * centred
    return mean, np.float32(1) / np.sqrt(reduce_sum(squares) * inverse_count + np.float32(eps))


@jit_kernel
def _normalize_rows(x: ndarray, weight: ndarray, bias: ndarray, eps: float, y: ndarray, moments: ndarray) -> None:
    """Write the layer norm of `x` to `y`, and each row's mean and inverse standard deviation to `moments`."""
    channel_count = len(weight)
    for first_row in range(0, len(moments), _ROWS_PER_GROUP):
        rows = range(first_row, min(first_row + _ROWS_PER_GROUP, len(moments)))
        for row in rows:
            moments[row, 0], moments[row, 1] = _compute_moments(x, row * channel_count, channel_count, eps)
        for channel in range(0, channel_count, LANES):
            remaining = channel_count - channel
            scale, shift = load_vector(weight, channel, remaining), load_vector(bias, channel, remaining)
            for row in rows:
                offset = row * channel_count + channel
                mean, inverse_std = load_scalar(moments, 2 * row), load_scalar(moments, 2 * row + 1)
                normalized = (load_vector(x, offset, remaining) - mean) * inverse_std
                store_vector(y, offset, remaining, normalized * scale + shift)


@jit_kernel
def _compute_norm_gradients(
    x: ndarray, weight: ndarray, moments: ndarray, grad_y: ndarray, grad_x: ndarray, grad_affine: ndarray
) -> None:
    """Write `grad_x`, and add the gradients of weight and bias to `grad_affine`, (2, channels padded to LANES)."""
    channel_count = len(weight)
    inverse_count = np.float32(1 / channel_count)
    for row in range(len(moments)):
        offset, mean, inverse_std = row * channel_count, moments[row, 0], moments[row, 1]
        sums = products = broadcast_scalar(0.0)
        for channel in range(0, channel_count, LANES):
            remaining = channel_count - channel
            normalized = (load_vector(x, offset + channel, remaining) - mean) * inverse_std
            grad_output = load_vector(grad_y, offset + channel, remaining)
            accumulate_vector(grad_affine, channel, LANES, grad_output * normalized)
            accumulate_vector(grad_affine, grad_affine.shape[1] + channel, LANES, grad_output)
            grad_normalized = grad_output * load_vector(weight, channel, remaining)
            sums, products = sums + grad_normalized, products + grad_normalized * normalized
        mean_gradient, mean_product = reduce_sum(sums) * inverse_count, reduce_sum(products) * inverse_count
        for channel in range(0, channel_count, LANES):
            remaining = channel_count - channel
            normalized = (load_vector(x, offset + channel, remaining) - mean) * inverse_std
            grad_normalized = load_vector(grad_y, offset + channel, remaining) * load_vector(weight, channel, remaining)
            grad_input = (grad_normalized - mean_gradient - normalized * mean_product) * inverse_std
            store_vector(grad_x, offset + channel, remaining, grad_input)


def _split_rows(row_count: int) -> list[slice]:
    """Return at most one slice of rows per thread."""
    return [slice(start, stop) for start, stop in split_range(row_count, torch.get_num_threads(), _MIN_ROWS_PER_THREAD)]


class LayerNormFunction(torch.autograd.Function):
    """Layer norm over the last axis of a float32 or bfloat16 tensor, with float32 parameters."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        x_rows = x.reshape(-1, x.shape[-1])
        y, moments = x.new_empty(x.shape), torch.empty(len(x_rows), 2)
        y_rows, parameters = y.view(x_rows.shape), (to_flat_array(weight), to_flat_array(bias), eps)
        argument_tuples = [
            (to_flat_array(x_rows[rows]), *parameters, to_flat_array(y_rows[rows]), moments[rows].numpy())
            for rows in _split_rows(len(x_rows))
        ]
        launch_kernel(_normalize_rows, argument_tuples)
        ctx.save_for_backward(x_rows, weight, moments)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x_rows, weight, moments = ctx.saved_tensors
        row_slices, channel_count = _split_rows(len(x_rows)), len(weight)
        grad_x_rows, grad_y_rows = x_rows.new_empty(x_rows.shape), grad_y.reshape(x_rows.shape)
        partial_grad_affine = torch.zeros(len(row_slices), 2, -(-channel_count // LANES) * LANES)
        argument_tuples = [
            (
                to_flat_array(x_rows[rows]),
                to_flat_array(weight),
                moments[rows].numpy(),
                to_flat_array(grad_y_rows[rows]),
                to_flat_array(grad_x_rows[rows]),
                partial_grad_affine[index].numpy(),
            )
            for index, rows in enumerate(row_slices)
        ]
        launch_kernel(_compute_norm_gradients, argument_tuples)
        grad_weight, grad_bias = partial_grad_affine.sum(0)[:, :channel_count]
        return grad_x_rows.view(grad_y.shape), grad_weight, grad_bias, None


@jit_kernel
def _compute_filter_gradient(padded_x: ndarray, grad_y: ndarray, height: int, width: int, grad_weight: ndarray) -> None:
    """Add one image's filter gradient to `grad_weight`, (kernel size, kernel size + 1, channels).

    Filter columns are processed four at a time, so there is one extra column, which the caller discards.
    """
    kernel_size, filter_column_count, channel_count = grad_weight.shape
    for row in range(height):
        for channel in range(0, channel_count, LANES):
            remaining = channel_count - channel
            for filter_row in range(kernel_size):
                for filter_column in range(0, filter_column_count, 4):
                    # x0 to x3 are a sliding window of four adjacent pixels.
                    offset = ((row + filter_row) * (width + kernel_size) + filter_column) * channel_count + channel
                    x0 = load_vector(padded_x, offset, remaining)
                    x1 = load_vector(padded_x, offset + channel_count, remaining)
                    x2 = load_vector(padded_x, offset + 2 * channel_count, remaining)
                    sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0.0)
                    for column in range(width):
                        x3 = load_vector(padded_x, offset + (column + 3) * channel_count, remaining)
                        gradient = load_vector(grad_y, (row * width + column) * channel_count + channel, remaining)
                        sum0, sum1 = sum0 + gradient * x0, sum1 + gradient * x1
                        sum2, sum3 = sum2 + gradient * x2, sum3 + gradient * x3
                        x0, x1, x2 = x1, x2, x3
                    first_tap = filter_row * filter_column_count + filter_column
                    for tap, value in enumerate((sum0, sum1, sum2, sum3)):
                        accumulate_vector(grad_weight, (first_tap + tap) * channel_count + channel, remaining, value)


def _convolve_depthwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    y = F.conv2d(x.permute(0, 3, 1, 2), weight.to(x.dtype), bias, padding=weight.shape[-1] // 2, groups=len(weight))
    return y.permute(0, 2, 3, 1)


class DepthwiseConvFunction(torch.autograd.Function):
    """A 3 x 3 or 7 x 7 depthwise convolution. Only the filter gradient uses a Numba kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve_depthwise(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        (batch_size, height, width, channel_count), kernel_size = x.shape, weight.shape[-1]
        padding, grad_y = kernel_size // 2, grad_y.contiguous()
        padded_x = F.pad(x, (0, 0, padding, padding + 1, padding, padding))
        partial_grad_weight = torch.zeros(batch_size, kernel_size, kernel_size + 1, channel_count)
        argument_tuples = [
            (to_flat_array(padded_x[i]), to_flat_array(grad_y[i]), height, width, partial_grad_weight[i].numpy())
            for i in range(batch_size)
        ]
        launch_kernel(_compute_filter_gradient, argument_tuples)
        grad_weight = partial_grad_weight.sum(0)[:, :kernel_size].permute(2, 0, 1)[:, None]
        grad_bias = grad_y.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None
        return _convolve_depthwise(grad_y, weight.flip(2, 3)), grad_weight, grad_bias
