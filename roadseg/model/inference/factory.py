"""Selection of the inference engine: OpenVINO on a CPU, and otherwise PyTorch.

Each engine is imported only when it is selected, because importing torch takes longer than predicting a small scene.
"""

import ctypes
import logging
import os
import sys
from pathlib import Path

from roadseg.model.inference.batching import BatchPredictor
from roadseg.model.weights.arrays import read_arrays
from roadseg.model.weights.metadata import read_weights_metadata

_logger = logging.getLogger("roadseg")

# OpenVINO 2026.5 crashes if one of these hides AVX-512 from oneDNN, because its own kernels still use it.
_ISA_LIMIT_VARIABLES = {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def resolve_device_name(name: str) -> str:
    """Return the name of the device that the `--device` value `name` selects."""
    if name == "cpu" or (name == "auto" and not _has_cuda_driver()):
        return "cpu"
    from roadseg.model.devices import select_device

    return str(select_device(name))


def load_predictor(path: Path, device: str, core_count: int, *, tta: bool, scan_backend: str) -> BatchPredictor:
    """Return a predictor for the weights file `path`. The other arguments are the command options."""
    device, metadata = resolve_device_name(device), read_weights_metadata(path)
    has_fused_scan = scan_backend == "fused" and metadata.architecture.scan_pattern != "vertical-2d"
    if device == "cpu" and has_fused_scan and not _ISA_LIMIT_VARIABLES & os.environ.keys():
        try:
            from roadseg.model.inference.openvino.predictor import OpenVinoPredictor

            return OpenVinoPredictor(read_arrays(path), metadata, core_count, tta=tta)
        except (ImportError, KeyError, IndexError, ValueError, RuntimeError) as error:
            # If the tensors do not match the architecture, `load_weights` reports that.
            _logger.debug("%s: OpenVINO cannot run these weights (%r); using PyTorch", path, error)

    from roadseg.model.devices import select_device
    from roadseg.model.inference.predictor import Predictor
    from roadseg.model.weights.serialization import load_weights

    return Predictor(load_weights(path)[0], select_device(device), jobs=core_count, tta=tta, scan_backend=scan_backend)
