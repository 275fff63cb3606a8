"""The complete PathMamba model: input normalization, backbone and head."""

import torch
from torch import Tensor, nn

from roadseg.model.architectures import IMAGENET_MEAN, IMAGENET_STD, Architecture
from roadseg.model.nn.backbone import Backbone
from roadseg.model.nn.head import Head


class PathMamba(nn.Module):
    """Maps RGB from 0 to 255, (batch, height, width, 3), to logits, (batch, outputs, height, width).

    Height and width must be multiples of `STRIDE_PX`. `mean` and `std` normalize the three input channels.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, architecture: Architecture, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)
        self.backbone = Backbone(architecture)
        self.head = Head(architecture)

    def extract_features(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps of `pixels` at strides 4, 8, 16 and 32, each (batch, channels, height, width)."""
        # Normalize whole image rows, because torch does not vectorize an innermost axis of length 3.
        width = pixels.shape[2]
        normalized = (pixels.flatten(2) - self.mean.repeat(width)).div_(self.std.repeat(width)).view(pixels.shape)
        stem_dtype = self.get_parameter("backbone.entries.0.0.weight").dtype
        normalized = normalized.to(stem_dtype)
        return [feature_map.permute(0, 3, 1, 2) for feature_map in self.backbone(normalized)]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.extract_features(pixels))
