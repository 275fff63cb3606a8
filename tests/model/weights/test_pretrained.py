from dataclasses import replace

import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from roadseg.model.architectures import ARCHITECTURES, override_architecture
from roadseg.model.nn.backbone import Backbone
from roadseg.model.weights.pretrained import load_backbone

SMALL_VMAMBA = replace(ARCHITECTURES["pathmamba"], widths=(12, 24, 48, 96), stage_layouts=("m", "m", "mm", "m"))


def test_backbone_reproduces_vmamba_features(shared_directory):
    backbone, expected = Backbone(SMALL_VMAMBA).eval(), load_file(shared_directory / "vmamba/expected.safetensors")
    loaded_names = load_backbone(backbone, load_file(shared_directory / "vmamba/weights.safetensors"))
    assert loaded_names == dict(backbone.named_parameters()).keys()
    for stage, features in enumerate(backbone(expected["input"].permute(0, 2, 3, 1)), 1):
        torch.testing.assert_close(features.permute(0, 3, 1, 2), expected[f"stage{stage}"], atol=1e-4, rtol=0)


def test_vmamba_checkpoint_loads_all_parameters_except_attention(shared_directory):
    backbone = Backbone(override_architecture(SMALL_VMAMBA, stage_layouts="m,m,ma,m"))
    loaded_names = load_backbone(backbone, load_file(shared_directory / "vmamba/weights.safetensors"))
    assert dict(backbone.named_parameters()).keys() - loaded_names == {
        f"stages.2.1.mixer.{layer}.{parameter}" for layer in ("project", "out") for parameter in ("weight", "bias")
    }


def compute_convnext_features(tensors, x, depths):
    """Yield each stage's output, channels last, from an independent ConvNeXt implementation over timm's `tensors`."""

    def get_weight_and_bias(name):
        return tensors[f"{name}.weight"].float(), tensors[f"{name}.bias"].float()

    def apply_conv(x, name, **options):
        return F.conv2d(x, *get_weight_and_bias(name), **options)

    def apply_norm(x, name):
        return F.layer_norm(x.movedim(1, -1), x.shape[1:2], *get_weight_and_bias(name), 1e-6).movedim(-1, 1)

    x = apply_norm(apply_conv(x, "stem.0", stride=4), "stem.1")
    for stage, depth in enumerate(depths):
        if stage:
            x = apply_conv(apply_norm(x, f"stages.{stage}.downsample.0"), f"stages.{stage}.downsample.1", stride=2)
        for block in (f"stages.{stage}.blocks.{index}" for index in range(depth)):
            y = apply_norm(apply_conv(x, f"{block}.conv_dw", padding=3, groups=x.shape[1]), f"{block}.norm")
            y = apply_conv(F.gelu(apply_conv(y, f"{block}.mlp.fc1")), f"{block}.mlp.fc2")
            x = x + y * tensors[f"{block}.gamma"][:, None, None]
        yield x.movedim(1, -1)


def test_compact_backbone_reproduces_convnext_features(shared_directory):
    tensors = load_file(shared_directory / "convnext_atto.safetensors")
    backbone = Backbone(ARCHITECTURES["pathmamba-compact"]).eval()
    load_backbone(backbone, tensors)
    x = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    convnext_features = compute_convnext_features(tensors, x, (2, 2, 6, 2))
    for actual, expected in zip(backbone(x.movedim(1, -1)), convnext_features, strict=True):
        torch.testing.assert_close(actual, F.layer_norm(expected, expected.shape[-1:]), atol=2e-4, rtol=0)
