"""PathMamba as an OpenVINO graph, built from the tensors of a weights file.

Converting the modules of `roadseg.model.nn` would import and trace torch, which takes longer than predicting a small
scene. Those modules define the model, and the tests compare this graph with them for every architecture.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from roadseg.model.architectures import FEATURE_STRIDE_PX, NORM_EPSILON, POOL_SIZES, count_attention_heads
from roadseg.model.inference.openvino.layers import (
    LayerParameters,
    MapSize,
    apply_convolution,
    apply_linear,
    convolve_upsampled,
    get_channel_count,
    get_size,
    reshape_node,
    resize_bilinear,
    standardize_features,
    to_constant,
    to_grid,
    to_image,
    to_tokens,
)
from roadseg.model.inference.openvino.runtime import Node, ops, ov
from roadseg.model.inference.openvino.scan import create_scan
from roadseg.model.weights.metadata import WeightsMetadata

_MIN_WIDE_HEAD_WIDTH = 96


def build_model(arrays: Mapping[str, ndarray], metadata: WeightsMetadata) -> Any:
    """Return the `ov.Model` from one uint8 tile, (1, height, width, 3), to probabilities, (1, outputs, height, width).

    Raises KeyError, ValueError or RuntimeError if `arrays` do not match the architecture of `metadata`.
    """
    builder = _GraphBuilder(arrays, metadata)
    pixels = ops.parameter([1, -1, -1, 3], np.uint8)
    image = ops.transpose(ops.convert(pixels, np.float32), [0, 3, 1, 2])
    mean, std = (to_constant(np.reshape(values, (1, 3, 1, 1))) for values in (metadata.mean, metadata.std))
    probabilities = builder.build_head(builder.build_backbone(ops.divide(ops.subtract(image, mean), std)))
    if builder.unused_arrays:
        raise ValueError(f"unexpected tensor {min(builder.unused_arrays)}")
    return ov.Model([probabilities], [pixels])


class _GraphBuilder:
    """Each `name` is the path of a module in `PathMamba`, and so the prefix of its tensors' names."""

    def __init__(self, arrays: Mapping[str, ndarray], metadata: WeightsMetadata) -> None:
        self.architecture = metadata.architecture
        self.unused_arrays = {name: array.astype(np.float32) for name, array in arrays.items()}

    def _pop_layer(self, name: str, *, has_bias: bool = True) -> LayerParameters:
        weight = self.unused_arrays.pop(f"{name}.weight")
        return LayerParameters(weight, self.unused_arrays.pop(f"{name}.bias") if has_bias else None)

    def _pop_norm(self, name: str) -> tuple[ndarray, ndarray]:
        """Return the scale and offset of a layer norm or batch norm."""
        return self.unused_arrays.pop(f"{name}.weight"), self.unused_arrays.pop(f"{name}.bias")

    def _pop_layer_after_norm(self, name: str, norm_name: str, *, has_bias: bool = True) -> LayerParameters:
        """Return an unpadded layer with the scale and offset of the preceding layer norm folded in."""
        (weight, bias), (scale, offset) = self._pop_layer(name, has_bias=has_bias), self._pop_norm(norm_name)
        folded_bias = np.einsum("oi...,i->o...", weight, offset).reshape(len(weight), -1).sum(axis=1)
        return LayerParameters(
            np.einsum("oi...,i->oi...", weight, scale), folded_bias if bias is None else folded_bias + bias
        )

    def _pop_conv_bn(self, name: str) -> LayerParameters:
        """Return the convolution of `create_conv_bn_relu` with its batch norm folded in."""
        weight, (scale, offset) = self._pop_layer(f"{name}.0", has_bias=False).weight, self._pop_norm(f"{name}.1")
        mean, variance, _ = (
            self.unused_arrays.pop(f"{name}.1.{key}") for key in ("running_mean", "running_var", "num_batches_tracked")
        )
        scale = scale / np.sqrt(variance + NORM_EPSILON)
        return LayerParameters(weight * scale[:, None, None, None], offset - scale * mean)

    def _apply_normalization(self, tokens: Node, name: str, epsilon: float) -> Node:
        scale, offset = (to_constant(np.reshape(values, (1, 1, -1))) for values in self._pop_norm(name))
        return ops.add(ops.multiply(standardize_features(tokens, epsilon), scale), offset)

    def _convolve_and_normalize(self, image: Node, name: str, index: int, stride: int) -> tuple[Node, MapSize]:
        """Apply the convolution at `index` of the sequence `name`, and the layer norm that follows it."""
        image = apply_convolution(image, self._pop_layer(f"{name}.{index}"), stride=stride)
        epsilon = self.architecture.backbone_norm_epsilon
        return self._apply_normalization(to_tokens(image), f"{name}.{index + 1}", epsilon), get_size(image)

    def _build_stem(self, image: Node, name: str) -> tuple[Node, MapSize]:
        if self.architecture.convnext:
            return self._convolve_and_normalize(image, name, 0, 4)
        tokens, size = self._convolve_and_normalize(image, name, 0, 2)
        return self._convolve_and_normalize(to_image(ops.gelu(tokens, "erf"), size), name, 3, 2)

    def _build_downsampler(self, tokens: Node, size: MapSize, name: str) -> tuple[Node, MapSize]:
        if not self.architecture.convnext:
            return self._convolve_and_normalize(to_image(tokens, size), name, 0, 2)
        image = to_image(standardize_features(tokens, self.architecture.backbone_norm_epsilon), size)
        image = apply_convolution(image, self._pop_layer_after_norm(f"{name}.1", f"{name}.0"), stride=2)
        return to_tokens(image), get_size(image)

    def _build_scan_mixer(self, tokens: Node, size: MapSize, name: str) -> Node:
        projection = self._pop_layer_after_norm(f"{name}.project", f"{name}_norm", has_bias=False)
        image = to_image(apply_linear(standardize_features(tokens, NORM_EPSILON), projection), size)
        x = to_tokens(
            ops.swish(apply_convolution(image, self._pop_layer(f"{name}.conv", has_bias=False), is_depthwise=True))
        )
        gates = apply_linear(x, self._pop_layer(f"{name}.gates", has_bias=False))
        weight, bias, log_rate, skip = (
            self.unused_arrays.pop(f"{name}.{key}") for key in ("step_weight", "step_bias", "log_rate", "skip")
        )
        inputs = [to_grid(x, size).output(0), to_grid(gates, size).output(0)]
        scan = create_scan(inputs, [weight, bias, np.exp(log_rate)], self.architecture.scan_pattern)
        y = ops.add(
            reshape_node(scan, 1, -1, get_channel_count(x)), ops.multiply(x, to_constant(skip.sum(0)[None, None]))
        )
        output_layer = self._pop_layer_after_norm(f"{name}.out", f"{name}.norm", has_bias=False)
        return apply_linear(standardize_features(y, NORM_EPSILON), output_layer)

    def _build_attention_mixer(self, tokens: Node, name: str) -> Node:
        channel_count = get_channel_count(tokens)
        head_count = count_attention_heads(channel_count)
        head_width = channel_count // head_count
        weight, bias = self._pop_layer_after_norm(f"{name}.project", f"{name}_norm")
        tokens = standardize_features(tokens, NORM_EPSILON)
        scales = (head_width**-0.5, 1.0, 1.0)
        layers = zip(np.split(weight, 3), np.split(np.asarray(bias), 3), scales, strict=True)
        projections = (
            apply_linear(tokens, LayerParameters(weight * scale, bias * scale)) for weight, bias, scale in layers
        )
        query, key, value = (
            ops.transpose(reshape_node(x, 1, -1, head_count, head_width), [0, 2, 1, 3]) for x in projections
        )
        y = ops.matmul(ops.softmax(ops.matmul(query, key, False, True), 3), value, False, False)
        y = reshape_node(ops.transpose(y, [0, 2, 1, 3]), 1, -1, channel_count)
        return apply_linear(y, self._pop_layer(f"{name}.out"))

    def _build_block(self, tokens: Node, size: MapSize, block_type: str, name: str) -> Node:
        if block_type == "m":
            tokens = ops.add(tokens, self._build_scan_mixer(tokens, size, f"{name}.mixer"))
        elif block_type == "a":
            tokens = ops.add(tokens, self._build_attention_mixer(tokens, f"{name}.mixer"))
        x = tokens
        if self.architecture.convnext:
            x = to_tokens(apply_convolution(to_image(x, size), self._pop_layer(f"{name}.conv"), is_depthwise=True))
        x = standardize_features(x, self.architecture.backbone_norm_epsilon)
        x = ops.gelu(apply_linear(x, self._pop_layer_after_norm(f"{name}.expand", f"{name}.norm")), "erf")
        return ops.add(tokens, apply_linear(x, self._pop_layer(f"{name}.contract")))

    def build_backbone(self, image: Node) -> list[Node]:
        """Return the normalized output of each stage, as an image."""
        features = []
        tokens, size = self._build_stem(image, "backbone.entries.0")
        for stage, layout in enumerate(self.architecture.stage_layouts):
            if stage:
                tokens, size = self._build_downsampler(tokens, size, f"backbone.entries.{stage}")
            for index, block_type in enumerate(layout):
                tokens = self._build_block(tokens, size, block_type, f"backbone.stages.{stage}.{index}")
            features.append(to_image(self._apply_normalization(tokens, f"backbone.norms.{stage}", NORM_EPSILON), size))
        return features

    def _build_conv_bn_relu(self, image: Node, name: str) -> Node:
        return ops.relu(apply_convolution(image, self._pop_conv_bn(name)))

    def _fuse_levels(self, levels: list[Node]) -> Node:
        """Return tokens: `head.fuse` of the pyramid's `levels`, finest first."""
        weight, bias = self._pop_conv_bn("head.fuse")
        size, width = get_size(levels[0]), len(weight)
        # In a narrow head, upsampling the second level first is faster than multiplying by interpolation matrices.
        finest = [levels[0], resize_bilinear(levels[1], size)] if width < _MIN_WIDE_HEAD_WIDTH else levels[:1]
        tokens = to_tokens(
            apply_convolution(ops.concat(finest, 1), LayerParameters(weight[:, : len(finest) * width], bias))
        )
        for index in range(len(finest), len(levels)):
            level_weight = weight[:, index * width : (index + 1) * width]
            tokens = ops.add(tokens, convolve_upsampled(levels[index], level_weight, size))
        return ops.relu(tokens)

    def build_head(self, features: list[Node]) -> Node:
        """Return the probabilities from the result of `build_backbone`."""
        context = [features[-1]]
        for index, pool_size in enumerate(POOL_SIZES):
            pooled = ops.adaptive_avg_pool(features[-1], np.array([pool_size] * 2, np.int32))
            pooled = self._build_conv_bn_relu(pooled, f"head.pools.{index}")
            context.append(resize_bilinear(pooled, get_size(features[-1])))
        x = self._build_conv_bn_relu(ops.concat(context, 1), "head.context")
        levels = [x]
        for index in (2, 1, 0):
            lateral = self._build_conv_bn_relu(features[index], f"head.laterals.{index}")
            x = ops.add(lateral, resize_bilinear(x, get_size(lateral)))
            levels.insert(0, self._build_conv_bn_relu(x, f"head.smoothers.{index}"))
        size = get_size(levels[0])
        logits = to_image(apply_linear(self._fuse_levels(levels), self._pop_layer("head.classify")), size)
        if self.architecture.pixel_shuffle:
            return ops.depth_to_space(ops.sigmoid(logits), "depth_first", FEATURE_STRIDE_PX)
        tile_size = MapSize(*(ops.multiply(length, np.int64(FEATURE_STRIDE_PX)) for length in size))
        return ops.sigmoid(resize_bilinear(logits, tile_size))
