"""A picklable model specification, and a per-process cache of the model that it specifies."""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from roadseg.common.source_names import get_display_name, is_remote
from roadseg.errors import InputError, RoadsegError, UsageError
from roadseg.model.architectures import SCAN_BACKENDS
from roadseg.model.inference.factory import load_predictor
from roadseg.model.inference.tiling import TileModel
from roadseg.model.weights.metadata import WeightsMetadata, get_default_weights_path, read_header, read_weights_metadata
from roadseg.parallel.executor import count_available_cores, worker_thread_count

_load_lock = threading.Lock()


@dataclass(frozen=True)
class ModelSpec:
    """The weights and inference options, sent to a worker with each block. Creating one does not import torch.

    The `repr` is part of the block cache key, so it must contain exactly the fields that affect predictions.
    """

    weights_digest: str
    device: str
    tta: bool
    scan_backend: str
    weights_path: Path | None = field(repr=False)  # None for the bundled weights, whose path differs between workers
    jobs: int | None = field(repr=False)
    metadata: WeightsMetadata = field(repr=False, compare=False)

    @classmethod
    def from_options(
        cls,
        weights: str | Path | None = None,
        *,
        device: str = "auto",
        tta: bool = False,
        scan: str = "fused",
        jobs: int | None = None,
    ) -> ModelSpec:
        """Validate the command options of these names, and read the metadata of `weights`."""
        if scan not in SCAN_BACKENDS:
            raise UsageError(f"--scan must be one of {', '.join(SCAN_BACKENDS)}, got {scan!r}")
        if weights is not None and is_remote(weights):
            raise UsageError(f"--weights {get_display_name(weights)}: is a URL; download the file and give its path")
        path = get_default_weights_path() if weights is None else Path(weights)
        metadata = read_weights_metadata(path)
        weights_path = None if weights is None else path.absolute()
        return cls(_compute_weights_digest(path), device, tta, scan, weights_path, jobs, metadata)

    def load_predictor(self) -> TileModel:
        """Return the predictor, which is loaded on the first call in each process. Thread-safe."""
        with _load_lock:
            try:
                return _load_cached_predictor(self)
            except InputError as error:
                # An `InputError` fails one job. Invalid weights would fail every job, so they must stop the batch.
                raise RoadsegError(str(error)) from error


def _compute_weights_digest(path: Path) -> str:
    """Hash only the file's header. It contains the checksum of the tensors, which `load_weights` verifies."""
    return hashlib.sha256(json.dumps(read_header(path), sort_keys=True).encode()).hexdigest()


@lru_cache(maxsize=1)
def _load_cached_predictor(spec: ModelSpec) -> TileModel:
    path = spec.weights_path or get_default_weights_path()
    if _compute_weights_digest(path) != spec.weights_digest:
        raise InputError(f"{path}: differs from the weights at the start of the run; use one file on every machine")
    core_count = worker_thread_count.get() or spec.jobs or count_available_cores()
    return load_predictor(path, spec.device, core_count, tta=spec.tta, scan_backend=spec.scan_backend)
