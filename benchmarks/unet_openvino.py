"""The ResNet-34 U-Net of `benchmarks.unet` in OpenVINO, with random weights: the baseline for inference on a CPU.

It is built from operations, because OpenVINO's model converter sends telemetry.
"""

import time
from typing import Any

import numpy as np

from roadseg.model.inference.openvino.layers import LayerParameters, apply_convolution
from roadseg.model.inference.openvino.runtime import Node, ops, ov

_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # channel count and block count
_DECODER_CHANNELS = (256, 128, 64, 32, 16)


def _convolve_randomly(x: Node, channel_count: int, size: int = 3, stride: int = 1) -> Node:
    """Apply a random convolution, whose bias stands for a folded batch norm."""
    shape = (channel_count, x.shape[1], size, size)
    weight = np.random.default_rng(0).normal(0, np.prod(shape[1:]) ** -0.5, shape)
    return apply_convolution(x, LayerParameters(weight, np.full(channel_count, 0.01)), stride=stride)


def _build_unet(tile_px: int) -> Any:
    pixels = ops.parameter([1, 3, tile_px, tile_px], np.float32)
    skip_connections = [ops.relu(_convolve_randomly(pixels, 64, 7, 2))]
    x = ops.max_pool(skip_connections[0], [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
    for channel_count, block_count in _STAGES:
        for _ in range(block_count):
            stride = channel_count // x.shape[1]
            branch = _convolve_randomly(ops.relu(_convolve_randomly(x, channel_count, 3, stride)), channel_count)
            x = ops.relu(ops.add(branch, x if stride == 1 else _convolve_randomly(x, channel_count, 1, stride)))
        skip_connections.append(x)
    skip_connections.pop()
    for channel_count in _DECODER_CHANNELS:
        x = ops.interpolate(x, np.array([2, 2], np.float32), "nearest", "scales", axes=np.array([2, 3]))
        x = ops.concat([x, skip_connections.pop()], 1) if skip_connections else x
        x = ops.relu(_convolve_randomly(ops.relu(_convolve_randomly(x, channel_count)), channel_count))
    return ov.Model([_convolve_randomly(x, 1)], [pixels])


def time_forward_passes(compiled_model: Any, tile_count: int) -> float:
    """Return the mean seconds per tile over `tile_count` tiles, with OpenVINO's optimal number of parallel requests."""
    tile = np.random.default_rng(0).random(tuple(compiled_model.input().shape), np.float32)
    queue = ov.AsyncInferQueue(compiled_model)
    start_s = time.perf_counter()
    for _ in range(tile_count):
        queue.start_async([tile])
    queue.wait_all()
    return (time.perf_counter() - start_s) / tile_count


def compile_fastest_unet(tile_px: int) -> tuple[Any, str]:
    """Return the U-Net compiled for all cores at its fastest precision and scheduling, and a description of those."""
    core, model, candidates = ov.Core(), _build_unet(tile_px), {}
    has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for precision in ("f32", "bf16") if has_bfloat16 else ("f32",):
        for hint in ("LATENCY", "THROUGHPUT"):
            settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": hint, "ENABLE_HYPER_THREADING": True}
            candidates[f"{precision}, {hint.lower()}"] = compiled_model = core.compile_model(model, "CPU", settings)
            time_forward_passes(compiled_model, 2)
    fastest = min(candidates, key=lambda name: time_forward_passes(candidates[name], 8))
    return candidates[fastest], fastest
