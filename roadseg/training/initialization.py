"""Building the model that a training run starts from."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from roadseg.errors import InputError
from roadseg.model.architectures import DEFAULT_ARCHITECTURE, get_architecture, override_architecture
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.metadata import WeightsMetadata, has_weights_metadata
from roadseg.model.weights.pretrained import load_backbone
from roadseg.model.weights.serialization import load_weights


@dataclass(frozen=True)
class InitialModel:
    """A model before its first training step."""

    model: PathMamba
    metadata: WeightsMetadata
    pretrained_names: set[str]  # of the tensors loaded from a file; the others are randomly initialized

    @property
    def is_fully_pretrained(self) -> bool:
        return self.pretrained_names >= dict(self.model.named_parameters()).keys()


def _read_backbone_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a third-party checkpoint by name, without executing any code that it contains."""
    if path.suffix == ".safetensors":
        return load_file(path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{path}: is missing, is corrupt, or contains objects that are unsafe to load; "
            "save only its tensors, as a safetensors file"
        ) from error
    if not isinstance(checkpoint, dict):
        return {}
    candidates = (checkpoint.get(key) for key in ("model", "state_dict"))
    state_dict = next((candidate for candidate in candidates if isinstance(candidate, dict)), checkpoint)
    # Segmentation checkpoints prefix the names of the backbone's tensors.
    return {
        str(name).removeprefix("backbone."): value for name, value in state_dict.items() if isinstance(value, Tensor)
    }


def _copy_matching_tensors(source: PathMamba, target: PathMamba) -> set[str]:
    """Copy each tensor of `source` that `target` has with the same name and shape, and return their names."""
    target_shapes = {name: tensor.shape for name, tensor in target.state_dict().items()}
    matching = {name: tensor for name, tensor in source.state_dict().items() if target_shapes.get(name) == tensor.shape}
    target.load_state_dict(matching, strict=False)
    return set(matching)


def initialize_model(
    init_path: Path | None,
    *,
    architecture_name: str | None = None,
    stage_layouts: str | None = None,
    scan_pattern: str | None = None,
    seed: int = 0,
) -> InitialModel:
    """Build a model with random weights from `seed`, then load the matching tensors of `init_path`.

    `init_path` contains roadseg weights, or a ConvNeXt or VMamba backbone. roadseg weights define the architecture;
    otherwise `architecture_name` does. `stage_layouts` and `scan_pattern` override it in both cases.
    """
    pretrained_model = None
    if init_path and has_weights_metadata(init_path):
        pretrained_model, metadata = load_weights(init_path)
        if architecture_name not in (None, metadata.architecture.name):
            raise InputError(
                f"{init_path}: has architecture {metadata.architecture.name}, got --arch {architecture_name}; "
                "omit --arch, or change --init"
            )
    else:
        metadata = WeightsMetadata(get_architecture(architecture_name or DEFAULT_ARCHITECTURE))
    architecture = override_architecture(metadata.architecture, stage_layouts=stage_layouts, scan_pattern=scan_pattern)
    metadata = replace(metadata, architecture=architecture)

    torch.manual_seed(seed)
    model = PathMamba(architecture, metadata.mean, metadata.std)
    model.backbone.initialize_weights()
    if pretrained_model is not None:
        return InitialModel(model, metadata, _copy_matching_tensors(pretrained_model, model))
    try:
        backbone_names = load_backbone(model.backbone, _read_backbone_tensors(init_path)) if init_path else set()
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{init_path}: does not match architecture {architecture.name} ({error}); check --arch"
        ) from error
    return InitialModel(model, metadata, {f"backbone.{name}" for name in backbone_names})
