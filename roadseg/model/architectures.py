"""The PathMamba architectures and their configurable variants. This module does not import torch."""

import re
from dataclasses import dataclass, replace

from roadseg.errors import UsageError

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
STRIDE_PX = 32  # stride of the last stage; the input's height and width must be multiples of it
TILE_PX = 512  # default maximum side of an inference tile
FEATURE_STRIDE_PX = 4  # stride of the first stage, and of the head's fused feature map
POOL_SIZES = (1, 2, 3, 6)  # output sizes of the head's pyramid pooling module
NORM_EPSILON = 1e-5  # of batch norm, and of layer norm outside ConvNeXt's layers
SCAN_PATTERNS = ("cross", "uni", "bi", "omni", "local", "fractal", "vertical-2d", "zigzag", "atrous")
SCAN_BACKENDS = ("fused", "reference", "mamba-ssm")


@dataclass(frozen=True)
class Architecture:
    """The hyperparameters that define a model. `weights.metadata` maps each field to its key in a weights file."""

    name: str
    widths: tuple[int, ...]  # channel count of each stage
    stage_layouts: tuple[str, ...]  # per stage, one letter per block: m (Mamba), a (attention) or i (no mixer)
    head_width: int  # channel count of the head
    outputs: tuple[str, ...]  # names of the output channels
    convnext: bool  # use ConvNeXt's stem, downsampling and feed-forward layer instead of VMamba's
    pixel_shuffle: bool  # predict one logit per pixel instead of upsampling logits from stride 4
    drop_path: float  # stochastic depth rate of the last block; it rises linearly from 0 at the first
    scan_pattern: str = "cross"  # one of `SCAN_PATTERNS`

    @property
    def backbone_norm_epsilon(self) -> float:
        """The epsilon of the layer norms that are loaded from a pretrained ConvNeXt or VMamba."""
        return 1e-6 if self.convnext else NORM_EPSILON


def count_attention_heads(channel_count: int) -> int:
    """Return the number of heads of an attention mixer. Each has about 32 channels."""
    return max(1, channel_count // 32)


ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(
            name="pathmamba-compact",
            widths=(40, 80, 160, 320),
            stage_layouts=("mm", "mm", "mmmaaa", "mm"),
            head_width=48,
            outputs=("centre", "surface"),
            convnext=True,
            pixel_shuffle=True,
            drop_path=0.0,
        ),
        # The paper's widths and mixers on the 3, 3, 9 and 3 blocks of ConvNeXt-T.
        Architecture(
            name="pathmamba-large",
            widths=(96, 192, 384, 768),
            stage_layouts=("imm", "imm", "immmmaaaa", "imm"),
            head_width=128,
            outputs=("centre", "surface"),
            convnext=True,
            pixel_shuffle=True,
            drop_path=0.0,
        ),
        Architecture(
            name="pathmamba",
            widths=(96, 192, 384, 768),
            stage_layouts=("mm", "mm", "mmmmaaaa", "mm"),
            head_width=512,
            outputs=("road",),
            convnext=False,
            pixel_shuffle=False,
            drop_path=0.2,
        ),
    )
}
DEFAULT_ARCHITECTURE = "pathmamba-compact"


def get_architecture(name: str) -> Architecture:
    """Return the architecture called `name`, or raise UsageError."""
    if name not in ARCHITECTURES:
        raise UsageError(f"--arch must be one of {', '.join(ARCHITECTURES)}, got {name!r}")
    return ARCHITECTURES[name]


def override_architecture(
    architecture: Architecture, *, stage_layouts: str | None = None, scan_pattern: str | None = None
) -> Architecture:
    """Return `architecture` with other `stage_layouts` (such as "mm,mm,mama,ii") or another `scan_pattern`.

    None keeps the current value. Raises UsageError for an invalid value.
    """
    if stage_layouts is not None:
        if not re.fullmatch(r"[mai]{1,64}(,[mai]{1,64}){3}", stage_layouts):
            raise UsageError(
                "--blocks must be four comma-separated stages of 1 to 64 letters m, a or i, "
                f"such as mm,mm,mmmaaa,mm, got {stage_layouts!r}"
            )
        architecture = replace(architecture, stage_layouts=tuple(stage_layouts.split(",")))
    if scan_pattern is not None:
        if scan_pattern not in SCAN_PATTERNS:
            raise UsageError(f"--scan-pattern must be one of {', '.join(SCAN_PATTERNS)}, got {scan_pattern!r}")
        architecture = replace(architecture, scan_pattern=scan_pattern)
    return architecture
