"""Initialization of a backbone from third-party checkpoints: timm's ConvNeXt and the official VMamba."""

import re

import torch
from torch import Tensor, nn

from roadseg.model.nn.backbone import Backbone
from roadseg.model.nn.mixers import AttentionMixer

# Each table maps a regular expression for the start of a checkpoint's tensor name to its replacement in `Backbone`.
_BLOCK_PREFIX = r"(?:stages|layers)\.(\d)\.blocks\.(\d+)\."
_CONVNEXT_RENAMES = {
    r"stem\.": "entries.0.",
    r"stages\.(\d)\.downsample\.": r"entries.\1.",
    _BLOCK_PREFIX + r"conv_dw\.": r"stages.\1.\2.conv.",
    _BLOCK_PREFIX + r"norm\.": r"stages.\1.\2.norm.",
    _BLOCK_PREFIX + r"mlp\.fc1\.": r"stages.\1.\2.expand.",
    _BLOCK_PREFIX + r"mlp\.fc2\.": r"stages.\1.\2.contract.",
}
_VMAMBA_BLOCK_RENAMES = {
    r"norm\.": "mixer_norm.",
    r"norm2\.": "norm.",
    r"mlp\.fc1\.": "expand.",
    r"mlp\.fc2\.": "contract.",
    r"op\.in_proj\.": "mixer.project.",
    r"op\.conv2d\.": "mixer.conv.",
    r"op\.x_proj_weight": "mixer.gates.weight",
    r"op\.dt_projs_weight": "mixer.step_weight",
    r"op\.dt_projs_bias": "mixer.step_bias",
    r"op\.A_logs": "mixer.log_rate",
    r"op\.Ds": "mixer.skip",
    r"op\.out_norm\.": "mixer.norm.",
    r"op\.out_proj\.": "mixer.out.",
}
_VMAMBA_RENAMES = {
    **{rf"patch_embed\.{source}\.": f"entries.0.{target}." for source, target in ((0, 0), (2, 1), (5, 3), (7, 4))},
    **{
        rf"layers\.{stage}\.downsample\.{source}\.": f"entries.{stage + 1}.{target}."
        for stage in range(3)
        for source, target in ((1, 0), (3, 1))
    },
    r"outnorm(\d)\.": r"norms.\1.",
    **{_BLOCK_PREFIX + source: rf"stages.\1.\2.{target}" for source, target in _VMAMBA_BLOCK_RENAMES.items()},
}


def _rename_tensors(tensors: dict[str, Tensor], renames: dict[str, str]) -> dict[str, Tensor]:
    """Return the tensors whose names match a pattern of `renames`, renamed and in float32."""
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in renames.items():
            if re.match(pattern, name):
                renamed[re.sub(pattern, replacement, name)] = tensor.float()
    return renamed


def _convert_convnext(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the tensors, and fold each block's layer scale (`gamma`) into its last linear layer."""
    folded = dict(tensors)
    for name in tensors:
        if name.endswith(".gamma"):
            prefix, gamma = name.removesuffix("gamma") + "mlp.fc2.", tensors[name].float()
            folded[prefix + "weight"] = tensors[prefix + "weight"].flatten(1) * gamma[:, None]
            folded[prefix + "bias"] = tensors[prefix + "bias"] * gamma
    return _rename_tensors(folded, _CONVNEXT_RENAMES)


def _convert_vmamba(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the tensors, and transpose each `step_weight` to (directions, rank, channels)."""
    return {
        name: tensor.transpose(1, 2) if name.endswith("step_weight") else tensor
        for name, tensor in _rename_tensors(tensors, _VMAMBA_RENAMES).items()
    }


@torch.no_grad()
def load_backbone(backbone: Backbone, tensors: dict[str, Tensor]) -> set[str]:
    """Copy the matching `tensors` into `backbone`, and return the names of the parameters that were loaded.

    For a ConvNeXt checkpoint the mixers' output projections are zeroed, so that `backbone` initially computes exactly
    that ConvNeXt. Raises ValueError for a checkpoint of another model family or size.
    """
    is_convnext = "stem.0.weight" in tensors
    converted = _convert_convnext(tensors) if is_convnext else _convert_vmamba(tensors)
    parameters = dict(backbone.named_parameters())
    # An attention mixer has the same tensor names as a scan mixer (`project`, `out`), but not the same meaning.
    attention_prefixes = tuple(
        f"{name}." for name, module in backbone.named_modules() if isinstance(module, AttentionMixer)
    )
    loaded_names = {name for name in converted.keys() & parameters.keys() if not name.startswith(attention_prefixes)}
    if not loaded_names:
        raise ValueError("no tensor name matches ConvNeXt or VMamba")
    for name in sorted(loaded_names):
        source, target = converted[name], parameters[name]
        if source.numel() != target.numel():
            raise ValueError(f"tensor {name} has shape {tuple(source.shape)}, expected {tuple(target.shape)}")
        target.copy_(source.reshape(target.shape))
    if is_convnext:
        for name, parameter in parameters.items():
            if ".mixer.out." in name:
                nn.init.zeros_(parameter)
    return loaded_names
