"""The UPerNet decoder head. Tensors are (batch, channels, height, width) in channels-last memory format.

The attribute names of submodules are the tensor names in weights files, so they must not change.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from roadseg.model.architectures import FEATURE_STRIDE_PX, POOL_SIZES, Architecture
from roadseg.model.nn.upsample import convolve_upsampled, upsample_bilinear


class MultiScaleConv3x3(nn.Conv2d):
    """A 3 x 3 convolution of several feature maps, upsampled to the size of the first and concatenated.

    The channels of each coarser map are mixed before upsampling, which gives the same result with far fewer operations.
    """

    def __init__(self, channels_per_input: Sequence[int], out_channels: int) -> None:
        super().__init__(sum(channels_per_input), out_channels, 3, padding=1, bias=False)
        self.channels_per_input = list(channels_per_input)

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:  # type: ignore[override]
        first_weight, *other_weights = self.weight.split(self.channels_per_input, dim=1)
        y = F.conv2d(feature_maps[0], first_weight, self.bias, padding=1)
        for feature_map, weight in zip(feature_maps[1:], other_weights, strict=True):
            y += convolve_upsampled(feature_map, weight, y.shape[2:])
        return y


def create_conv_bn_relu(conv: nn.Conv2d) -> nn.Sequential:
    """Return `conv` followed by batch norm and ReLU."""
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))


class Head(nn.Module):
    """Maps the backbone's four feature maps to logits at the input's resolution."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        *lateral_widths, top_width = architecture.widths
        width = architecture.head_width
        self.pixel_shuffle = architecture.pixel_shuffle
        # The pyramid pooling module, on the last stage.
        self.pools = nn.ModuleList(create_conv_bn_relu(nn.Conv2d(top_width, width, 1, bias=False)) for _ in POOL_SIZES)
        self.context = create_conv_bn_relu(MultiScaleConv3x3([top_width] + [width] * len(POOL_SIZES), width))
        # The feature pyramid network: a lateral and an output convolution for each of the other stages.
        self.laterals = nn.ModuleList(
            create_conv_bn_relu(nn.Conv2d(in_channels, width, 1, bias=False)) for in_channels in lateral_widths
        )
        self.smoothers = nn.ModuleList(create_conv_bn_relu(MultiScaleConv3x3([width], width)) for _ in lateral_widths)
        self.fuse = create_conv_bn_relu(MultiScaleConv3x3([width] * 4, width))
        logits_per_output = FEATURE_STRIDE_PX**2 if self.pixel_shuffle else 1
        self.classify = nn.Conv2d(width, len(architecture.outputs) * logits_per_output, 1)

    def forward(self, features: list[Tensor]) -> Tensor:
        return self.compute_logits(self.fuse_features(features))

    def fuse_features(self, features: list[Tensor]) -> Tensor:
        """Combine the four `features` into one map of `head_width` channels at stride 4."""
        top = features[-1]
        pool_input = top.cpu() if top.is_mps else top  # MPS pools only to sizes that divide the input size
        pooled = [
            pool(F.adaptive_avg_pool2d(pool_input, size).to(top.device))
            for size, pool in zip(POOL_SIZES, self.pools, strict=True)
        ]
        x = self.context([top, *pooled])
        levels = [x]
        for index in (2, 1, 0):
            x = self.laterals[index](features[index]) + upsample_bilinear(x, features[index].shape[2:])
            levels.insert(0, self.smoothers[index]([x]))
        return self.fuse(levels)

    def compute_logits(self, fused: Tensor) -> Tensor:
        """Return logits, (batch, outputs, height, width), from the result of `fuse_features`."""
        logits = self.classify(fused)
        if self.pixel_shuffle:
            return F.pixel_shuffle(logits.contiguous(), FEATURE_STRIDE_PX)
        return F.interpolate(logits.float(), scale_factor=FEATURE_STRIDE_PX, mode="bilinear", align_corners=False)
