"""ResNet U-Net baselines for inference speed and for training, with segmentation_models.pytorch's decoder widths."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from roadseg.model.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE, IMAGENET_MEAN, IMAGENET_STD
from roadseg.model.nn.head import create_conv_bn_relu

_DECODER_CHANNELS = (512, 256, 128, 64, 32, 16)
_SKIP_CHANNELS = (256, 128, 64, 64, 0)


def _create_conv3x3(in_channels: int, out_channels: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, stride=stride, padding=1, bias=False)


class _BasicBlock(nn.Module):
    """ResNet's residual block, with timm's tensor names. It halves the resolution if it doubles the channels."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1, self.bn1 = _create_conv3x3(in_channels, out_channels, stride), nn.BatchNorm2d(out_channels)
        self.conv2, self.bn2 = _create_conv3x3(out_channels, out_channels), nn.BatchNorm2d(out_channels)
        self.downsample = (
            nn.Identity()
            if stride == 1
            else nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


class _Decoder(nn.Module):
    """The U-Net decoder, with the methods of PathMamba's `Head` that `Trainer` calls."""

    def __init__(self, output_count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                create_conv_bn_relu(_create_conv3x3(in_channels + skip_channels, out_channels)),
                create_conv_bn_relu(_create_conv3x3(out_channels, out_channels)),
            )
            for (in_channels, out_channels), skip_channels in zip(
                pairwise(_DECODER_CHANNELS), _SKIP_CHANNELS, strict=True
            )
        )
        self.classifier = nn.Conv2d(_DECODER_CHANNELS[-1], output_count, 3, padding=1)

    def fuse_features(self, features: list[Tensor]) -> Tensor:
        *skip_connections, x = features
        for block in self.blocks:
            x = F.interpolate(x, scale_factor=2)
            x = block(torch.cat([x, skip_connections.pop()], 1) if skip_connections else x)
        return x

    def compute_logits(self, fused: Tensor) -> Tensor:
        return self.classifier(fused)


class _UNet(nn.Module):
    """A U-Net whose ResNet encoder has `depths` blocks per stage."""

    def __init__(self, depths: tuple[int, ...], output_count: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleDict({"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)})
        for index, (in_channels, out_channels) in enumerate(pairwise((64, 64, 128, 256, 512))):
            other_blocks = (_BasicBlock(out_channels, out_channels) for _ in range(depths[index] - 1))
            self.encoder[f"layer{index + 1}"] = nn.Sequential(_BasicBlock(in_channels, out_channels), *other_blocks)
        self.head = _Decoder(output_count)

    def extract_features(self, x: Tensor) -> list[Tensor]:
        conv, norm, *stages = self.encoder.values()
        features = [norm(conv(x)).relu_()]
        for index, stage in enumerate(stages):
            features.append(stage(features[-1] if index else F.max_pool2d(features[-1], 3, 2, 1)))
        return features

    def forward(self, x: Tensor) -> Tensor:
        return self.head.compute_logits(self.head.fuse_features(self.extract_features(x)))


def create_resnet34_unet(device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Return a randomly initialized ResNet-34 U-Net for timing: channels-last, with batch norm folded."""
    model = _UNet((3, 4, 6, 3), 1).eval()
    for module in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
    return model.to(device, dtype, memory_format=torch.channels_last)


class TrainableResNet18(_UNet):
    """A ResNet-18 U-Net with PathMamba's input and output conventions, so that `Trainer` can train it."""

    architecture = ARCHITECTURES[DEFAULT_ARCHITECTURE]  # provides the output names

    def __init__(self, resnet_tensors: dict[str, Tensor]) -> None:
        """`resnet_tensors` is the state dict of timm's ResNet-18."""
        super().__init__((2, 2, 2, 2), len(self.architecture.outputs))
        encoder_tensors = {name: tensor for name, tensor in resnet_tensors.items() if not name.startswith("fc.")}
        self.encoder.load_state_dict(encoder_tensors)
        self.to(memory_format=torch.channels_last)

    def extract_features(self, pixels: Tensor) -> list[Tensor]:
        normalized = (pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
        return super().extract_features(normalized.permute(0, 3, 1, 2))
