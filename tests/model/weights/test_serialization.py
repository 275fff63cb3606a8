import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from tiny_models import make_tiny_architecture

from roadseg.errors import InputError
from roadseg.model.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.metadata import WeightsMetadata, get_default_weights_path
from roadseg.model.weights.serialization import load_weights, save_weights, write_tensors

ARCHITECTURE = make_tiny_architecture()
METADATA = WeightsMetadata(
    ARCHITECTURE, ground_resolution_m=0.5, mean=(1.0, 2.0, 3.0), threshold=0.4, training={"step": 3}
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_weights_and_metadata_round_trip(path):
    model = PathMamba(ARCHITECTURE)
    save_weights(path, model, METADATA)
    loaded_model, metadata = load_weights(path)
    assert metadata == METADATA
    assert loaded_model.mean.tolist() == [1, 2, 3]
    assert not loaded_model.training
    torch.testing.assert_close(loaded_model.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-6)


def test_default_weights_have_default_architecture_and_are_under_16_mb():
    _, metadata = load_weights(get_default_weights_path())
    assert metadata.architecture == ARCHITECTURES[DEFAULT_ARCHITECTURE]
    assert metadata.training["step"] >= 1000
    assert get_default_weights_path().stat().st_size < 16e6


@pytest.mark.parametrize(
    ("corrupt_bytes", "message"),
    [
        (lambda data: data[: len(data) // 2], "corrupt or not a safetensors file"),
        (lambda data: b"", "corrupt or not a safetensors file"),
        (lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:], r"corrupt tensor data \(checksum"),
        (lambda data: data.replace(b"architecture", b"architectore"), "corrupt model metadata"),
        (lambda data: data.replace(b'm\\": 0.5', b'm\\": 0.7'), "corrupt model metadata"),
    ],
    ids=["truncated", "empty", "tensor-bit", "metadata-key", "metadata-value"],
)
def test_corrupt_file_is_rejected(path, corrupt_bytes, message):
    save_weights(path, PathMamba(ARCHITECTURE), METADATA)
    path.write_bytes(corrupt_bytes(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_weights(path)


@pytest.mark.parametrize("change", [{"unknown_key": 1}, {"architecture": {"name": "incomplete"}}, {"architecture": []}])
def test_invalid_metadata_with_valid_checksum_is_rejected(path, change):
    write_tensors(path, {}, {"roadseg": json.dumps(METADATA.to_dict() | change)})
    with pytest.raises(InputError, match="corrupt model metadata"):
        load_weights(path)


def test_missing_tensor_is_rejected(path):
    tensors = PathMamba(ARCHITECTURE).state_dict()
    del tensors["head.classify.bias"]
    write_tensors(path, tensors, METADATA.to_header())
    with pytest.raises(InputError, match="do not match architecture"):
        load_weights(path)


def test_wrong_tensor_shape_is_rejected(path):
    save_weights(path, PathMamba(replace(ARCHITECTURE, head_width=8)), METADATA)
    with pytest.raises(InputError, match="do not match architecture"):
        load_weights(path)


def test_third_party_safetensors_file_is_rejected(path):
    save_file({"a": torch.ones(1)}, path)
    with pytest.raises(InputError, match="not a roadseg weights file"):
        load_weights(path)


def test_newer_format_version_is_rejected(path):
    write_tensors(path, {}, {"roadseg": json.dumps({**METADATA.to_dict(), "format_version": 99})})
    with pytest.raises(InputError, match="upgrade roadseg"):
        load_weights(path)
