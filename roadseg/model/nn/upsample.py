"""Bilinear upsampling as one matrix product per axis, which lets a following convolution run before it.

A 3 x 3 convolution is a sum of 9 shifted 1 x 1 convolutions, one per filter tap. Those commute with upsampling, so
they can run at the low resolution, and the interpolation matrices then apply the shifts and the sum.

Tensors are (batch, channels, height, width) in channels-last memory format.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from roadseg.model.kernels.launch import launch_kernel, split_range, to_flat_array
from roadseg.model.kernels.simd import LANES, broadcast_scalar, jit_kernel, load_scalar, load_vector, store_vector

# Elements of each row per pass: few enough that the inputs shared with the next row are still in the cache.
_STRIP_SIZE = 96 * LANES


class _Interpolation(NamedTuple):
    """Upsampling along one axis. `tap_count` is 3 with a convolution and 1 without."""

    input_size: int
    output_size: int
    tap_count: int


class _CsrMatrix(NamedTuple):
    """A matrix in compressed sparse row format."""

    row_starts: ndarray
    column_indices: ndarray
    values: ndarray


def _build_matrix(interpolation: _Interpolation) -> ndarray:
    """Return the (output_size, input_size * tap_count) matrix that upsamples, shifts and sums interleaved taps."""
    input_size, output_size, tap_count = interpolation
    positions = np.clip((np.arange(output_size) + 0.5) * input_size / output_size - 0.5, 0, input_size - 1)
    bilinear = np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(input_size)))
    padded = np.pad(bilinear, ((tap_count // 2, tap_count // 2), (0, 0)))
    shifted = [padded[tap : tap + output_size] for tap in range(tap_count)]
    return np.stack(shifted, axis=-1).reshape(output_size, -1).astype(np.float32)


@lru_cache(maxsize=256)
def _get_sparse_matrix(interpolation: _Interpolation, *, transposed: bool) -> _CsrMatrix:
    matrix = _build_matrix(interpolation).T if transposed else _build_matrix(interpolation)
    rows, columns = np.nonzero(matrix)
    return _CsrMatrix(np.searchsorted(rows, np.arange(len(matrix) + 1)), columns.copy(), matrix[rows, columns])


@lru_cache(maxsize=256)
def _get_dense_matrix(interpolation: _Interpolation, device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # the cached tensor may be reused in training, where autograd must save it
        return torch.from_numpy(_build_matrix(interpolation)).to(device, dtype)


@jit_kernel
def _multiply_sparse_rows(
    matrix: _CsrMatrix, x: ndarray, input_size: int, inner_size: int, row_start: int, row_stop: int, y: ndarray
) -> None:
    """Compute rows `row_start` to `row_stop` of `y = matrix @ x`, with rows numbered across the outer axis.

    `x` is (outer, input_size, inner_size) and `y` is (outer, output_size, inner_size), both flattened.
    """
    output_size, row_count = len(matrix.row_starts) - 1, row_stop - row_start
    strip_count = -(-inner_size // _STRIP_SIZE)
    for index in range(strip_count * row_count):
        strip_start, row = index // row_count * _STRIP_SIZE, row_start + index % row_count
        outer_index, matrix_row = divmod(row, output_size)
        entries = range(matrix.row_starts[matrix_row], matrix.row_starts[matrix_row + 1])
        for column in range(strip_start, min(strip_start + _STRIP_SIZE, inner_size), 3 * LANES):
            remaining = inner_size - column
            sum0 = sum1 = sum2 = broadcast_scalar(0.0)
            for entry in entries:
                offset = (outer_index * input_size + load_scalar(matrix.column_indices, entry)) * inner_size + column
                value = load_scalar(matrix.values, entry)
                sum0 = sum0 + load_vector(x, offset, remaining) * value
                sum1 = sum1 + load_vector(x, offset + LANES, remaining - LANES) * value
                sum2 = sum2 + load_vector(x, offset + 2 * LANES, remaining - 2 * LANES) * value
            for vector_index, result in enumerate((sum0, sum1, sum2)):
                shift = vector_index * LANES
                store_vector(y, row * inner_size + column + shift, remaining - shift, result)


def _multiply_sparse(matrix: _CsrMatrix, x: Tensor) -> Tensor:
    """Return `matrix @ x` for a CPU tensor `x` of shape (outer, matrix columns, inner)."""
    outer_size, input_size, inner_size = x.shape
    y = x.new_empty(outer_size, len(matrix.row_starts) - 1, inner_size)
    flat_x, flat_y = to_flat_array(x), to_flat_array(y)
    row_ranges = split_range(outer_size * y.shape[1], torch.get_num_threads())
    launch_kernel(
        _multiply_sparse_rows,
        [(matrix, flat_x, input_size, inner_size, start, stop, flat_y) for start, stop in row_ranges],
    )
    return y


class _SparseInterpolationFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, interpolation: _Interpolation) -> Tensor:
        ctx.interpolation = interpolation
        return _multiply_sparse(_get_sparse_matrix(interpolation, transposed=False), x)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, None]:
        return _multiply_sparse(_get_sparse_matrix(ctx.interpolation, transposed=True), grad_y), None


def _upsample_axis(x: Tensor, output_size: int, tap_count: int) -> Tensor:
    """Map (outer, input_size * tap_count, inner) to (outer, output_size, inner)."""
    interpolation = _Interpolation(x.shape[1] // tap_count, output_size, tap_count)
    if x.is_cpu:
        return _SparseInterpolationFunction.apply(x, interpolation)
    # On a GPU the dense product is faster than the sparse one.
    return torch.bmm(_get_dense_matrix(interpolation, x.device, x.dtype).expand(len(x), -1, -1), x)


def _upsample_taps(x: Tensor, size: Sequence[int], tap_count: int) -> Tensor:
    """Map (batch, rows, columns, horizontal taps * vertical taps * channels) to (batch, channels, *size)."""
    (batch_size, row_count, column_count, _), (height, width) = x.shape, size
    x = _upsample_axis(x.reshape(batch_size * row_count, column_count * tap_count, -1), width, tap_count)
    x = x.view(batch_size * row_count, width, tap_count, -1).transpose(1, 2)
    x = _upsample_axis(x.reshape(batch_size, row_count * tap_count, -1), height, tap_count)
    return x.view(batch_size, height, width, -1).permute(0, 3, 1, 2)


def upsample_bilinear(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `x` to `size`, (height, width), like `F.interpolate(mode="bilinear", align_corners=False)`."""
    return _upsample_taps(x.permute(0, 2, 3, 1), size, 1)


def convolve_upsampled(x: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
    """Return the zero-padded convolution of `upsample_bilinear(x, size)` with the 3 x 3 filters `weight`."""
    tap_matrix = weight.permute(3, 2, 0, 1).flatten(0, 2)  # (9 * outputs, inputs), with separate outputs per tap
    return _upsample_taps(F.linear(x.permute(0, 2, 3, 1), tap_matrix), size, 3)
