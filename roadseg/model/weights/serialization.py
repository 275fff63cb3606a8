"""Reading and writing weights files: safetensors with `WeightsMetadata` and checksums in the header."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from roadseg.common.atomic_write import stage_output
from roadseg.errors import InputError
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.arrays import compute_checksum, read_arrays
from roadseg.model.weights.metadata import (
    TENSOR_CHECKSUM_KEY,
    WeightsMetadata,
    add_checksum,
    read_weights_metadata,
)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: dict[str, str]) -> None:
    """Write `tensors` atomically and with checksums. `header` must include `WeightsMetadata.to_header()`."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    checksum = compute_checksum({name: tensor.numpy() for name, tensor in cpu_tensors.items()})
    header = {**add_checksum(header), TENSOR_CHECKSUM_KEY: checksum}
    with stage_output(path) as staging_path:
        staging_path.write_bytes(save(cpu_tensors, header))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return `read_arrays(path)` as tensors."""
    return {name: torch.from_numpy(array) for name, array in read_arrays(path).items()}


def save_weights(path: Path, model: PathMamba, metadata: WeightsMetadata) -> None:
    """Write a weights file, with matrices and filters in float16.

    Vectors stay float32: they are small, and batch norm's variances need the range.
    """
    tensors = {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in model.state_dict().items()}
    write_tensors(path, tensors, metadata.to_header())


def load_weights(path: Path) -> tuple[PathMamba, WeightsMetadata]:
    """Return the float32 model of `path`, on the CPU and in evaluation mode, and its metadata.

    Raises InputError if the file is corrupt, or if any tensor is missing, unexpected or of the wrong shape.
    """
    metadata = read_weights_metadata(path)
    tensors = read_tensors(path)
    try:
        model = PathMamba(metadata.architecture, metadata.mean, metadata.std)
        model.load_state_dict(tensors)
    except (RuntimeError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path}: tensors do not match architecture {metadata.architecture.name}; "
            "use the output of `roadseg train`, not its checkpoint"
        ) from error
    return model.eval(), metadata
