"""The model metadata in the header of a weights file. This module does not import torch."""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from roadseg.common.atomic_write import describe_missing_path
from roadseg.errors import InputError
from roadseg.model.architectures import IMAGENET_MEAN, IMAGENET_STD, SCAN_PATTERNS, STRIDE_PX, TILE_PX, Architecture

FORMAT_VERSION = 2  # version 1 lacks `tile_px`, and so has its default
_DEFAULT_WEIGHTS_NAME = "pathmamba-compact.safetensors"

# Keys of the safetensors header.
METADATA_KEY = "roadseg"
METADATA_CHECKSUM_KEY = "record_crc32"
TENSOR_CHECKSUM_KEY = "crc32"

# Dataclass field -> key in the JSON under `METADATA_KEY`. The keys are part of the file format and of the output of
# `roadseg info --json`: a field may be renamed, its key may not.
METADATA_KEY_BY_FIELD = {
    "architecture": "architecture",
    "ground_resolution_m": "ground_resolution_m",
    "mean": "mean",
    "std": "std",
    "threshold": "threshold",
    "training": "training",
    "tile_px": "tile_px",
}
ARCHITECTURE_KEY_BY_FIELD = {
    "name": "name",
    "widths": "widths",
    "stage_layouts": "blocks",
    "head_width": "head_width",
    "outputs": "outputs",
    "convnext": "convnext",
    "pixel_shuffle": "pixel_shuffle",
    "drop_path": "drop_path",
    "scan_pattern": "scan",
}
_VERSION_KEY = "format_version"


def _map_fields_to_keys(fields: Mapping[str, Any], key_by_field: Mapping[str, str]) -> dict[str, Any]:
    return {key_by_field[name]: value for name, value in fields.items()}


def _map_keys_to_fields(stored: Mapping[str, Any], key_by_field: Mapping[str, str]) -> dict[str, Any]:
    """Return `stored` keyed by field name, with JSON arrays as tuples. Raises KeyError for an unknown key."""
    field_by_key = {key: name for name, key in key_by_field.items()}
    return {field_by_key[key]: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}


def serialize_architecture(architecture: Architecture) -> dict[str, Any]:
    """Return the fields of `architecture` under their stored keys."""
    return _map_fields_to_keys(asdict(architecture), ARCHITECTURE_KEY_BY_FIELD)


@dataclass(frozen=True)
class WeightsMetadata:
    """Everything besides the tensors that is needed to build a model and apply it to imagery."""

    architecture: Architecture
    ground_resolution_m: float = 1.0  # pixel size of the model's input
    mean: tuple[float, ...] = IMAGENET_MEAN  # input normalization, for RGB from 0 to 255 after the contrast stretch
    std: tuple[float, ...] = IMAGENET_STD
    threshold: float = 0.5  # default probability threshold for road pixels
    training: dict[str, Any] = field(default_factory=dict)  # provenance: data, recipe, step count and scores
    tile_px: int = TILE_PX  # maximum side of an inference tile

    def to_dict(self) -> dict[str, Any]:
        """Return the format version and the fields under their stored keys."""
        fields = asdict(self) | {"architecture": serialize_architecture(self.architecture)}
        return {_VERSION_KEY: FORMAT_VERSION, **_map_fields_to_keys(fields, METADATA_KEY_BY_FIELD)}

    def to_header(self) -> dict[str, str]:
        """Return the safetensors header entry. `write_tensors` adds the checksums."""
        return {METADATA_KEY: json.dumps(self.to_dict())}


def add_checksum(header: dict[str, str]) -> dict[str, str]:
    """Return `header` plus the CRC-32 of its model metadata, where one corrupt digit could change every prediction."""
    return {**header, METADATA_CHECKSUM_KEY: f"{zlib.crc32(header[METADATA_KEY].encode()):08x}"}


def get_default_weights_path() -> Path:
    """Return the path of the bundled weights: inside the package in a wheel, next to it in a source checkout."""
    package_directory = Path(__file__).resolve().parents[2]
    root = package_directory if (package_directory / "weights").is_dir() else package_directory.parent
    return root / "weights" / _DEFAULT_WEIGHTS_NAME


def read_header(path: Path) -> dict[str, str]:
    """Return the string entries of a safetensors header. Raises InputError if `path` is missing or unreadable."""
    if not path.is_file():
        raise InputError(f"{path}: {describe_missing_path(path, 'weights file')}")
    try:
        with safe_open(path, framework="numpy") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: corrupt or not a safetensors file ({error}); copy the file again") from error


def has_weights_metadata(path: Path) -> bool:
    """Return True if `path` is a roadseg weights file or checkpoint, and False for a third-party checkpoint."""
    return path.suffix == ".safetensors" and METADATA_KEY in read_header(path)


def _are_in_range(values: Any, low: float, high: float, count: int, value_type: Any = int | float) -> bool:
    """Return whether `values` is a tuple of `count` numbers of `value_type`, each from `low` to `high`."""
    is_tuple = isinstance(values, tuple) and len(values) == count
    return is_tuple and all(isinstance(value, value_type) and low <= value <= high for value in values)


def _evaluate_limits(metadata: WeightsMetadata) -> dict[str, bool]:
    """Map each requirement to whether `metadata` meets it. They bound the time and memory that a model can take."""
    architecture, layouts, outputs = (
        metadata.architecture,
        metadata.architecture.stage_layouts,
        metadata.architecture.outputs,
    )
    return {
        "name must be a string": isinstance(architecture.name, str),
        "widths must be 4 integers from 1 to 4096": _are_in_range(architecture.widths, 1, 4096, 4, int),
        "head_width must be an integer from 1 to 4096": _are_in_range((architecture.head_width,), 1, 4096, 1, int),
        "blocks must be 4 stages of at most 64 letters m, a or i": isinstance(layouts, tuple)
        and len(layouts) == 4
        and all(re.fullmatch("[mai]{0,64}", layout) for layout in layouts),
        "outputs must be 1 or 2 names": isinstance(outputs, tuple)
        and len(outputs) in (1, 2)
        and all(isinstance(name, str) for name in outputs),
        "drop_path must be from 0 to 1": _are_in_range((architecture.drop_path,), 0, 1, 1),
        f"scan must be one of {', '.join(SCAN_PATTERNS)}": architecture.scan_pattern in SCAN_PATTERNS,
        "ground_resolution_m must be from 0.1 to 10": _are_in_range((metadata.ground_resolution_m,), 0.1, 10, 1),
        "mean must be 3 numbers from 0 to 255": _are_in_range(metadata.mean, 0, 255, 3),
        "std must be 3 numbers from 0.001 to 255": _are_in_range(metadata.std, 0.001, 255, 3),
        "threshold must be from 0 to 1": _are_in_range((metadata.threshold,), 0, 1, 1),
        "training must be an object": isinstance(metadata.training, dict),
        f"tile_px must be a multiple of {STRIDE_PX} from 128 to 4096": metadata.tile_px in range(128, 4097, STRIDE_PX)
        and isinstance(metadata.tile_px, int),
    }


def read_weights_metadata(path: Path) -> WeightsMetadata:
    """Read the model metadata of `path`. Raises InputError if it is absent, corrupt or of a newer format."""
    header = read_header(path)
    if METADATA_KEY not in header:
        raise InputError(f"{path}: not a roadseg weights file; use a file written by `roadseg train`")
    try:
        stored = json.loads(header[METADATA_KEY])
        version = stored.pop(_VERSION_KEY)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: weights format version {version} is newer than the supported version {FORMAT_VERSION}; "
                "upgrade roadseg"
            )
        if header != add_checksum(header):
            raise ValueError("checksum mismatch")
        fields = _map_keys_to_fields(stored, METADATA_KEY_BY_FIELD)
        architecture = Architecture(**_map_keys_to_fields(fields.pop("architecture"), ARCHITECTURE_KEY_BY_FIELD))
        metadata = WeightsMetadata(architecture, **fields)
        violations = [requirement for requirement, is_met in _evaluate_limits(metadata).items() if not is_met]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: corrupt model metadata ({error}); copy the file again") from error
    if violations:
        raise InputError(f"{path}: invalid model metadata: {violations[0]}; use a file written by `roadseg train`")
    return metadata
