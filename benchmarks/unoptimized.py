"""PathMamba without roadseg's optimizations: the baseline for timings and the oracle for the optimized model."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from roadseg.model.nn.head import MultiScaleConv3x3
from roadseg.model.nn.layers import LayerNorm
from roadseg.model.nn.mixers import AttentionMixer, ScanMixer
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.scan import ScanFunction


def _upsample_and_convolve(conv: MultiScaleConv3x3, feature_maps: list[Tensor]) -> Tensor:
    first, *others = feature_maps
    upsampled = [F.interpolate(feature_map, first.shape[2:], mode="bilinear") for feature_map in others]
    return nn.Conv2d.forward(conv, torch.cat([first, *upsampled], 1) if upsampled else first)


def _apply_torch_attention(mixer: AttentionMixer, x: Tensor) -> Tensor:
    return mixer.project_output(F.scaled_dot_product_attention(*mixer.project_qkv(x)), x.shape)


def create_unoptimized_model(model: PathMamba, scan_function: ScanFunction) -> PathMamba:
    """Return a copy of `model` with `scan_function`, the standard UPerNet head, and torch's attention and norm."""
    model = copy.deepcopy(model).eval().to(memory_format=torch.channels_last)
    for module in model.modules():
        if isinstance(module, ScanMixer):
            module.scan_function = scan_function
        elif isinstance(module, AttentionMixer):
            module.forward = partial(_apply_torch_attention, module)
        elif isinstance(module, LayerNorm):
            module.forward = partial(nn.LayerNorm.forward, module)
        elif isinstance(module, MultiScaleConv3x3):
            module.forward = partial(_upsample_and_convolve, module)
    return model
