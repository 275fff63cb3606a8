"""Basic layers as OpenVINO operations, for one image whose size is known only at run time.

OpenVINO fuses linear layers and layer norms only on tokens, (1, height * width, channels). Its convolutions take
images, (1, channels, height, width), but store them channels-last, so converting between the two copies nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from roadseg.model.inference.openvino.runtime import Node, ops


class MapSize(NamedTuple):
    """The size of a feature map. Each field has shape (1,)."""

    height: Node
    width: Node


class LayerParameters(NamedTuple):
    """The parameters of a linear layer or a convolution."""

    weight: ndarray  # (outputs, inputs) or (outputs, inputs, height, width)
    bias: ndarray | None = None


def to_constant(values: ndarray) -> Node:
    return ops.constant(np.ascontiguousarray(values, np.float32))


def get_channel_count(tokens: Node) -> int:
    return tokens.get_output_partial_shape(0)[2].get_length()


def get_size(image: Node) -> MapSize:
    shape = ops.shape_of(image)
    return MapSize(ops.gather(shape, [2], 0), ops.gather(shape, [3], 0))


def reshape_node(x: Node, *dimensions: int | Node) -> Node:
    parts = [ops.constant(np.array([size], np.int64)) if isinstance(size, int) else size for size in dimensions]
    return ops.reshape(x, ops.concat(parts, 0), False)


def to_grid(tokens: Node, size: MapSize) -> Node:
    """Return `tokens` with the shape (1, height, width, channels)."""
    return reshape_node(tokens, 1, *size, get_channel_count(tokens))


def to_image(tokens: Node, size: MapSize) -> Node:
    return ops.transpose(to_grid(tokens, size), [0, 3, 1, 2])


def to_tokens(image: Node) -> Node:
    return reshape_node(ops.transpose(image, [0, 2, 3, 1]), 1, -1, image.get_output_partial_shape(0)[1].get_length())


def standardize_features(tokens: Node, epsilon: float) -> Node:
    """Return layer normalization without its scale and offset."""
    return ops.mvn(tokens, [2], True, epsilon, "inside_sqrt")


def apply_linear(tokens: Node, layer: LayerParameters) -> Node:
    y = ops.matmul(tokens, to_constant(layer.weight.reshape(len(layer.weight), -1)), False, True)
    return y if layer.bias is None else ops.add(y, to_constant(layer.bias[None, None]))


def apply_convolution(image: Node, layer: LayerParameters, *, stride: int = 1, is_depthwise: bool = False) -> Node:
    """Apply a convolution. A filter of odd size is zero-padded, and one of even size is not."""
    size = layer.weight.shape[-1]
    padding = [size // 2 if size % 2 else 0] * 2
    operation = ops.group_convolution if is_depthwise else ops.convolution
    filters = to_constant(layer.weight[:, None] if is_depthwise else layer.weight)
    y = operation(image, filters, [stride] * 2, padding, padding, [1, 1])
    return y if layer.bias is None else ops.add(y, to_constant(layer.bias[None, :, None, None]))


def resize_bilinear(image: Node, size: MapSize) -> Node:
    """Resize `image` without aligning the corners."""
    return ops.interpolate(image, ops.concat(list(size), 0), "linear_onnx", "sizes", axes=np.array([2, 3]))


def _build_tap_interpolation(input_length: Node, output_length: Node) -> Node:
    """Return the (output_length, input_length * 3) matrix that upsamples, shifts and sums three interleaved taps."""
    identity = reshape_node(ops.eye(input_length, input_length, 0, "f32"), 1, 1, input_length, input_length)
    bilinear = reshape_node(resize_bilinear(identity, MapSize(output_length, input_length)), -1, input_length, 1)
    shifted = [ops.pad(bilinear, [1 - tap, 0, 0], [tap - 1, 0, 0], "constant") for tap in range(3)]
    return reshape_node(ops.concat(shifted, 2), output_length, -1)


def convolve_upsampled(image: Node, weight: ndarray, size: MapSize) -> Node:
    """Return tokens: the 3 x 3 convolution of `image` upsampled to `size`, by the method of `nn.upsample`."""
    height, width = get_size(image)
    channel_count = len(weight)
    taps = apply_linear(to_tokens(image), LayerParameters(weight.transpose(3, 2, 0, 1).reshape(9 * channel_count, -1)))
    rows = reshape_node(taps, height, -1, 3 * channel_count)
    rows = ops.matmul(_build_tap_interpolation(width, size.width), rows, False, False)
    rows = ops.transpose(reshape_node(rows, height, size.width, 3, channel_count), [0, 2, 1, 3])
    columns = reshape_node(rows, ops.multiply(height, np.int64(3)), -1)
    columns = ops.matmul(_build_tap_interpolation(height, size.height), columns, False, False)
    return reshape_node(columns, 1, -1, channel_count)
