"""Weights format 1, pinned as commit b9ce35b wrote it.

Every release must open these files. If a test here fails, add a migration instead of changing the pinned values.
"""

import json
import zlib
from dataclasses import fields

import pytest
import torch
from safetensors.torch import save_file

from roadseg.model.architectures import ARCHITECTURES, Architecture
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.metadata import (
    ARCHITECTURE_KEY_BY_FIELD,
    METADATA_KEY_BY_FIELD,
    WeightsMetadata,
    read_header,
    read_weights_metadata,
)
from roadseg.model.weights.serialization import read_tensors, write_tensors
from roadseg.training.recipes import RECIPES
from roadseg.training.trainer import Trainer

COMPACT_METADATA_JSON = """{
    "format_version": 1,
    "architecture": {
        "name": "pathmamba-compact", "widths": [40, 80, 160, 320], "blocks": ["mm", "mm", "mmmaaa", "mm"],
        "head_width": 48, "outputs": ["centre", "surface"], "convnext": true, "pixel_shuffle": true, "drop_path": 0.0,
        "scan": "cross"
    },
    "ground_resolution_m": 1.0, "mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "threshold": 0.5,
    "training": {}
}"""

# No field has its default value and no two are equal, so a dropped or swapped key changes the result.
METADATA = WeightsMetadata(
    architecture=Architecture(
        name="custom",
        widths=(12, 16, 20, 24),
        stage_layouts=("m", "i", "ma", "mm"),
        head_width=8,
        outputs=("road",),
        convnext=False,
        pixel_shuffle=True,
        drop_path=0.1,
        scan_pattern="zigzag",
    ),
    ground_resolution_m=0.5,
    mean=(1.0, 2.0, 3.0),
    std=(4.0, 5.0, 6.0),
    threshold=0.4,
    training={"step": 3},
)
TENSORS = {"b": torch.arange(3.0), "a": torch.ones(2, 2).half()}
# The header that b9ce35b wrote for METADATA and TENSORS.
PINNED_HEADER = {
    "roadseg": (
        '{"format_version": 1, "architecture": {"name": "custom", "widths": [12, 16, 20, 24], '
        '"blocks": ["m", "i", "ma", "mm"], "head_width": 8, "outputs": ["road"], "convnext": false, '
        '"pixel_shuffle": true, "drop_path": 0.1, "scan": "zigzag"}, "ground_resolution_m": 0.5, '
        '"mean": [1.0, 2.0, 3.0], "std": [4.0, 5.0, 6.0], "threshold": 0.4, "training": {"step": 3}}'
    ),
    "record_crc32": "e03e6ad4",
    "crc32": "29bc23dc",
}


def hash_names_and_shapes(tensors):
    return zlib.crc32(repr(sorted((name, tuple(tensor.shape)) for name, tensor in tensors.items())).encode())


def test_written_header_adds_only_tile_size_to_pinned_header(tmp_path):
    path = tmp_path / "weights.safetensors"
    write_tensors(path, TENSORS, METADATA.to_header())
    header = read_header(path)
    assert header.keys() == PINNED_HEADER.keys()
    assert header["crc32"] == PINNED_HEADER["crc32"]
    assert json.loads(header["roadseg"]) == json.loads(PINNED_HEADER["roadseg"]) | {"format_version": 2, "tile_px": 512}


def test_file_with_pinned_header_is_readable(tmp_path):
    path = tmp_path / "weights.safetensors"
    save_file(TENSORS, path, PINNED_HEADER)
    assert read_weights_metadata(path) == METADATA
    torch.testing.assert_close(read_tensors(path), TENSORS)


def test_pinned_compact_metadata_equals_defaults(tmp_path):
    path = tmp_path / "weights.safetensors"
    write_tensors(path, {}, {"roadseg": COMPACT_METADATA_JSON})
    assert read_weights_metadata(path) == WeightsMetadata(ARCHITECTURES["pathmamba-compact"])


@pytest.mark.parametrize(
    ("dataclass_type", "key_by_field"),
    [(WeightsMetadata, METADATA_KEY_BY_FIELD), (Architecture, ARCHITECTURE_KEY_BY_FIELD)],
)
def test_every_field_has_a_unique_stored_key(dataclass_type, key_by_field):
    assert key_by_field.keys() == {field.name for field in fields(dataclass_type)}
    assert len(set(key_by_field.values())) == len(key_by_field)


@pytest.mark.parametrize(("name", "expected_hash"), [("pathmamba-compact", 2889297721), ("pathmamba", 1022153728)])
def test_weights_tensor_names_and_shapes(name, expected_hash):
    with torch.device("meta"):  # skips allocating and initializing the parameters
        model = PathMamba(ARCHITECTURES[name])
    assert hash_names_and_shapes(model.state_dict()) == expected_hash


def test_checkpoint_tensor_names_and_shapes():
    trainer = Trainer(PathMamba(ARCHITECTURES["pathmamba-compact"]), RECIPES["paper"], (), torch.device("cpu"))
    for parameter in trainer.trainable_parameters.values():
        parameter.grad = torch.zeros_like(parameter)
    trainer.optimizer.step()
    assert hash_names_and_shapes(trainer.get_checkpoint_tensors()) == 2997743855
