"""Convolution and normalization layers for tensors of shape (batch, height, width, channels)."""

import logging
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from roadseg.model.kernels import cpu_layers
from roadseg.model.scan.verification import MAX_RELATIVE_ERROR

_logger = logging.getLogger("roadseg")


@cache
def _load_layer_norm_kernels(device: torch.device) -> ModuleType | None:
    """Return the module with the layer norm kernels for `device`, or None to use torch's implementation.

    The CUDA kernels are returned only if they match torch's results on `device`.
    """
    if device.type != "cuda":
        return cpu_layers if device.type == "cpu" else None
    try:
        kernels = import_module("roadseg.model.kernels.cuda_layers")
        return kernels if kernels.compute_relative_error(device) <= MAX_RELATIVE_ERROR else None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton raises many exception types, and the fallback costs only speed
        _logger.debug("%s: falling back to PyTorch's layer norm (%s)", device, error)
        return None


class ChannelsLastConv(nn.Conv2d):
    """`nn.Conv2d` with the channels as the last axis of its input and output."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class DepthwiseConv(ChannelsLastConv):
    """A depthwise convolution that preserves height and width, with a faster backward pass on the CPU."""

    def __init__(self, channels: int, kernel_size: int, *, bias: bool) -> None:
        super().__init__(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and torch.is_grad_enabled():
            return cpu_layers.DepthwiseConvFunction.apply(x, self.weight, self.bias)
        return super().forward(x)


class LayerNorm(nn.LayerNorm):
    """`nn.LayerNorm` over the last axis, using the Numba or Triton kernels where they are available."""

    def forward(self, x: Tensor) -> Tensor:
        if kernels := _load_layer_norm_kernels(x.device):
            return kernels.LayerNormFunction.apply(x, self.weight, self.bias, self.eps)
        return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.bias.to(x.dtype), self.eps)
