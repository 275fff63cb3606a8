"""Reading and verifying the tensors of a weights file as NumPy arrays. This module does not import torch."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from numpy import ndarray
from safetensors.numpy import load_file

from roadseg.errors import InputError
from roadseg.model.weights.metadata import TENSOR_CHECKSUM_KEY, read_header


def compute_checksum(arrays: Mapping[str, ndarray]) -> str:
    """Return the hexadecimal CRC-32 of the bytes of the contiguous `arrays`, sorted by name."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"


def read_arrays(path: Path) -> dict[str, ndarray]:
    """Read the tensors of `path` and verify their checksum, because safetensors itself detects only truncation.

    The arrays are copies, so the file can be replaced while they are in use, also on Windows.
    """
    expected_checksum = read_header(path).get(TENSOR_CHECKSUM_KEY)
    try:
        arrays = {name: array.copy() for name, array in load_file(path).items()}
    except (TypeError, AttributeError) as error:  # a dtype that NumPy lacks, and that roadseg never writes
        raise InputError(f"{path}: corrupt tensor data ({error}); copy the file again") from error
    if compute_checksum(arrays) != expected_checksum:
        raise InputError(f"{path}: corrupt tensor data (checksum mismatch); copy the file again")
    return arrays
