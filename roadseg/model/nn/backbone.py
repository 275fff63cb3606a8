"""PathMamba's four-stage backbone. Tensors are (batch, height, width, channels).

The attribute names of submodules and parameters are the tensor names in weights files, so they must not change.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from roadseg.model.architectures import Architecture
from roadseg.model.nn.layers import ChannelsLastConv, DepthwiseConv, LayerNorm
from roadseg.model.nn.mixers import AttentionMixer, ScanMixer


def _create_norm(channels: int, convnext: bool) -> LayerNorm:
    """Return a layer norm with the epsilon of ConvNeXt's or VMamba's pretrained weights."""
    return LayerNorm(channels, eps=1e-6 if convnext else 1e-5)


def _create_mixer(block_type: str, channels: int, scan_pattern: str) -> ScanMixer | AttentionMixer | None:
    if block_type == "m":
        return ScanMixer(channels, scan_pattern)
    if block_type == "a":
        return AttentionMixer(channels)
    return None


class Block(nn.Module):
    """A residual token mixer followed by a residual feed-forward layer.

    `block_type` is a letter of `Architecture.stage_layouts`, and `drop_path` is the stochastic depth rate.
    """

    def __init__(self, block_type: str, channels: int, architecture: Architecture, drop_path: float) -> None:
        super().__init__()
        convnext = architecture.convnext
        self.drop_path = drop_path
        self.mixer_norm = LayerNorm(channels) if block_type != "i" else nn.Identity()
        self.mixer = _create_mixer(block_type, channels, architecture.scan_pattern)
        self.conv = DepthwiseConv(channels, 7, bias=True) if convnext else nn.Identity()
        self.norm = _create_norm(channels, convnext)
        self.expand = nn.Linear(channels, 4 * channels)
        self.contract = nn.Linear(4 * channels, channels)

    def _apply_drop_path(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_path)

    def forward(self, x: Tensor) -> Tensor:
        if self.mixer is not None:
            x = x + self._apply_drop_path(self.mixer(self.mixer_norm(x)))
        return x + self._apply_drop_path(self.contract(F.gelu(self.expand(self.norm(self.conv(x))))))


def _create_stem(channels: int, convnext: bool) -> nn.Sequential:
    """Return the layers from RGB to `channels` at stride 4."""
    if convnext:
        return nn.Sequential(ChannelsLastConv(3, channels, 4, stride=4), _create_norm(channels, convnext))
    hidden_channels = channels // 2
    return nn.Sequential(
        ChannelsLastConv(3, hidden_channels, 3, stride=2, padding=1),
        _create_norm(hidden_channels, convnext),
        nn.GELU(),
        ChannelsLastConv(hidden_channels, channels, 3, stride=2, padding=1),
        _create_norm(channels, convnext),
    )


def _create_downsampler(in_channels: int, out_channels: int, convnext: bool) -> nn.Sequential:
    """Return the layers that halve the resolution between two stages."""
    if convnext:
        return nn.Sequential(
            _create_norm(in_channels, convnext), ChannelsLastConv(in_channels, out_channels, 2, stride=2)
        )
    return nn.Sequential(
        ChannelsLastConv(in_channels, out_channels, 3, stride=2, padding=1), _create_norm(out_channels, convnext)
    )


class Backbone(nn.Module):
    """Maps normalized images to feature maps at strides 4, 8, 16 and 32."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths, convnext = architecture.widths, architecture.convnext
        block_count = sum(map(len, architecture.stage_layouts))
        drop_rates = (architecture.drop_path * index / (block_count - 1) for index in range(block_count))
        # The input layers of each stage: the stem, then three downsamplers.
        self.entries = nn.ModuleList([_create_stem(widths[0], convnext)])
        self.entries.extend(_create_downsampler(widths[index], widths[index + 1], convnext) for index in range(3))
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(block_type, channels, architecture, next(drop_rates)) for block_type in layout))
            for channels, layout in zip(widths, architecture.stage_layouts, strict=True)
        )
        self.norms = nn.ModuleList(LayerNorm(channels) for channels in widths)

    @torch.no_grad()
    def initialize_weights(self) -> None:
        """Initialize the linear layers as VMamba does, for training from scratch."""
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear) and not name.endswith("gates"):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    module.bias.zero_()

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for entry, stage, norm in zip(self.entries, self.stages, self.norms, strict=True):
            x = stage(entry(x))
            features.append(norm(x))
        return features
