"""Verify the CUDA kernels and both architectures against the CPU, then time them. Needs no geospatial library.

python -m benchmarks.gpu
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.timing import print_comparison, time_call
from benchmarks.unet import create_resnet34_unet
from benchmarks.unoptimized import create_unoptimized_model
from roadseg.errors import RoadsegError
from roadseg.model.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE
from roadseg.model.devices import select_compute_dtype
from roadseg.model.inference.predictor import Predictor, optimize_model
from roadseg.model.nn.mixers import ScanMixer
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.scan import ScanFunction, fused, mamba
from roadseg.model.scan.verification import MAX_RELATIVE_ERROR, compute_relative_error

CPU = torch.device("cpu")
# (batch, height, width, channels)
SCAN_SHAPES = [
    (1, 1, 1, 1),
    (3, 7, 19, 40),
    (2, 33, 35, 160),
    (2, 16, 16, 320),
    (1, 15, 13, 384),
    (1, 5, 3, 768),
    (1, 96, 96, 16),  # long enough for 288 chunks; the reference takes one Python step per token
]
SCAN_TOLERANCES = {torch.float32: MAX_RELATIVE_ERROR, torch.bfloat16: 1e-2}
MODEL_TOLERANCES = {torch.bfloat16: 4e-2, torch.float32: 5e-3}


def _report_check(label: str, relative_error: float, tolerance: float) -> bool:
    """Print the result of one check, and return True if it passed."""
    passed = relative_error <= tolerance
    print(f"{'ok' if passed else 'FAILED'}: {label}, relative error {relative_error:.1e}", flush=True)
    return passed


@torch.no_grad()
def zero_scan_bypass_weights(model: PathMamba) -> PathMamba:
    """Zero the scans' skip weights and the classifier bias of `model`, in place, and return it.

    With random weights those terms dominate the logits, and a scan that returned zeros would pass a comparison.
    """
    for module in model.modules():
        if isinstance(module, ScanMixer):
            module.skip.zero_()
    model.head.classify.bias.zero_()
    return model


@torch.inference_mode()
def _compute_model_error(model: PathMamba, device: torch.device, dtype: torch.dtype) -> float:
    """Return the relative L2 error of the logits on `device` in `dtype`, against float32 on the CPU."""
    tiles = torch.randint(256, (2, 160, 224, 3), dtype=torch.uint8)
    expected = optimize_model(model, CPU, torch.float32, fused.run_scan)(tiles)
    actual = optimize_model(model, device, dtype, fused.run_scan)(tiles.to(device)).float().cpu()
    return float((actual - expected).norm() / expected.norm())


def verify_device(device: torch.device, scan_shapes: list[tuple[int, int, int, int]], models: list[PathMamba]) -> bool:
    """Return True if the scan at each of `scan_shapes`, and each of `models`, is within tolerance on `device`."""
    results = []
    for shape in scan_shapes:
        for dtype, tolerance in SCAN_TOLERANCES.items():
            relative_error = compute_relative_error(fused.run_scan, device, shape, dtype=dtype)
            results.append(_report_check(f"scan {shape} {dtype}", relative_error, tolerance))
    for model in models:
        for dtype, tolerance in MODEL_TOLERANCES.items():
            relative_error = _compute_model_error(model, device, dtype)
            results.append(_report_check(f"{model.architecture.name} {dtype}", relative_error, tolerance))
    return all(results)


def _scan_directions_separately(
    x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, order: Tensor
) -> Tensor:
    """Copy each direction into its own sequence and scan that, as a kernel without an `order` argument must."""
    y = torch.zeros_like(x, dtype=torch.float32)
    identity_order = torch.arange(x.shape[1], dtype=torch.int32, device=x.device)[None]
    for index, tokens in enumerate(order.long()):
        direction = slice(index, index + 1)
        parameters = weight[direction], bias[direction], rate[direction]
        y[:, tokens] += fused.run_scan(x[:, tokens], gates[:, tokens, direction], *parameters, identity_order)
    return y


def _select_baseline_scan(device: torch.device) -> tuple[str, ScanFunction]:
    try:
        return "mamba-ssm", mamba.load_verified_scan(device)
    except RoadsegError:
        return "one scan per direction", _scan_directions_separately


@torch.inference_mode()
def _time_on_device(function: Callable[[], object], device: torch.device) -> float:
    """Return the median duration of `function` in seconds, including the work that it queues on `device`."""

    def call_and_synchronize() -> None:
        function()
        getattr(torch, device.type).synchronize()

    return time_call(call_and_synchronize, repeats=7)


def time_paper_model(model: PathMamba, device: torch.device, tile_count: int = 8, tile_px: int = 1024) -> None:
    """Print the time per tile of the optimized and the unoptimized `model`."""
    dtype = select_compute_dtype(device)
    scan_name, baseline_scan = _select_baseline_scan(device)
    tiles = torch.randint(256, (tile_count, tile_px, tile_px, 3), dtype=torch.uint8, device=device)
    roadseg_s = _time_on_device(partial(optimize_model(model, device, dtype, fused.run_scan), tiles), device)
    baseline = create_unoptimized_model(model, baseline_scan).to(device)
    for module in baseline.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.LayerNorm | nn.BatchNorm2d):
            module.to(dtype)
    baseline_s = _time_on_device(partial(baseline, tiles), device)
    print_comparison(
        f"Paper-size PathMamba, one {tile_px} px tile",
        roadseg_s / tile_count,
        f"unoptimized ({scan_name})",
        baseline_s / tile_count,
        f"({tile_count / roadseg_s:.0f} tiles/s)",
    )


def time_default_model(model: PathMamba, device: torch.device, tile_count: int = 256, tile_px: int = 512) -> None:
    """Print the time from tiles to probabilities in host memory, for `model` and for a ResNet-34 U-Net."""
    tiles = np.random.default_rng(0).integers(256, size=(tile_count, tile_px, tile_px, 3), dtype=np.uint8)
    predictor, dtype = Predictor(model, device), select_compute_dtype(device)
    unet = create_resnet34_unet(device, dtype)

    def run_unet() -> None:
        for batch in torch.from_numpy(tiles).split(16):
            unet(batch.to(device).permute(0, 3, 1, 2).to(dtype) / 255).sigmoid().cpu()

    roadseg_s = _time_on_device(lambda: sum(1 for _ in predictor(tiles)), device)
    baseline_s = _time_on_device(run_unet, device)
    note = f"({tile_count * tile_px**2 / roadseg_s / 1e6:.0f} megapixels/s)"
    task = f"Default model, {tile_count} tiles to probabilities"
    print_comparison(task, roadseg_s, "ResNet-34 U-Net", baseline_s, note)


def main() -> None:
    if not torch.cuda.is_available():
        print("GPU check: skipped, no CUDA device")
        return
    device = torch.device("cuda", torch.cuda.current_device())
    print(torch.cuda.get_device_name(device))
    torch.manual_seed(0)
    paper_model, default_model = (
        zero_scan_bypass_weights(PathMamba(ARCHITECTURES[name])) for name in ("pathmamba", DEFAULT_ARCHITECTURE)
    )
    if fused.load_gpu_kernels(device) is None or not verify_device(device, SCAN_SHAPES, [default_model, paper_model]):
        sys.exit("GPU check: failed")
    time_paper_model(paper_model, device)
    time_default_model(default_model, device)


if __name__ == "__main__":
    main()
