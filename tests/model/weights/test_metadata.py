import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from tiny_models import make_tiny_architecture

from roadseg.errors import InputError
from roadseg.model.weights.metadata import WeightsMetadata, add_checksum, read_weights_metadata

STORED_METADATA = WeightsMetadata(make_tiny_architecture()).to_dict()
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.text(max_size=2), values, max_size=2),
    max_leaves=6,
)


def write_metadata(path, key, value):
    """Write a header with a valid checksum, in which the metadata or architecture key `key` has `value`."""
    change = (
        {key: value} if key in STORED_METADATA else {"architecture": STORED_METADATA["architecture"] | {key: value}}
    )
    save_file({}, path, add_checksum({"roadseg": json.dumps(STORED_METADATA | change)}))
    return path


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ground_resolution_m", 0),
        ("ground_resolution_m", 0.001),
        ("ground_resolution_m", float("nan")),
        ("blocks", ["m" * 400_000, "m", "m", "m"]),
        ("widths", [10**9] * 4),
        ("std", [0, 1, 1]),
        ("outputs", []),
        ("tile_px", 500),
    ],
)
def test_value_outside_limits_is_rejected_by_name(tmp_path, key, value):
    with pytest.raises(InputError, match=f"{key} must be"):
        read_weights_metadata(write_metadata(tmp_path / "weights.safetensors", key, value))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(key=st.sampled_from([*STORED_METADATA, *STORED_METADATA["architecture"]]), value=JSON_VALUES)
@example(key="threshold", value=0.25)
def test_any_value_is_read_or_is_an_input_error(tmp_path_factory, key, value):
    path = write_metadata(tmp_path_factory.getbasetemp() / "fuzzed.safetensors", key, value)
    try:
        metadata = read_weights_metadata(path)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        stored = metadata.to_dict() | metadata.to_dict()["architecture"]
        assert key == "format_version" or json.dumps(stored[key]) == json.dumps(value)
