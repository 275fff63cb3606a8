"""Inference on tiles in PyTorch, for GPUs, for validation during training, and as the reference for OpenVINO."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from roadseg.errors import RoadsegError
from roadseg.model.devices import select_compute_dtype
from roadseg.model.inference.batching import BatchPredictor, average_augmentations, count_cpu_workers
from roadseg.model.nn.mixers import ScanMixer
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.scan import ScanFunction, get_scan_function

_GPU_BATCH_SIZE = 16


def optimize_model(
    model: PathMamba, device: torch.device, dtype: torch.dtype, scan_function: ScanFunction
) -> PathMamba:
    """Return an inference-only copy of `model` on `device`, with batch norm folded into the convolutions.

    Linear layers and convolutions are cast to `dtype`. Scans and layer norms keep float32 parameters.
    """
    model = copy.deepcopy(model).eval().requires_grad_(False).to(device)
    for module in list(model.modules()):
        if isinstance(module, nn.Sequential) and len(module) > 1 and isinstance(module[1], nn.BatchNorm2d):
            module[0], module[1] = fuse_conv_bn_eval(module[0], module[1]), nn.Identity()  # type: ignore[type-var]
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif isinstance(module, ScanMixer):
            module.scan_function = scan_function
    return model


@cache
def _get_worker_pool(worker_count: int, threads_per_worker: int) -> ThreadPoolExecutor:
    """Return a pool of `worker_count` threads, each with `threads_per_worker` torch intra-op threads."""
    caller_thread_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(worker_count, thread_name_prefix="roadseg-tile")
    all_started = threading.Barrier(worker_count)  # makes each worker take exactly one initialization task

    def initialize_worker(_: int) -> None:
        torch.get_num_threads()  # triggers torch's per-thread initialization, which would overwrite the next setting
        torch.set_num_threads(threads_per_worker)
        all_started.wait()

    list(pool.map(initialize_worker, range(worker_count)))
    torch.set_num_threads(caller_thread_count)  # the workers also changed the default for new threads
    return pool


class Predictor(BatchPredictor):
    """Runs `model` on `device`: one tile per worker on a CPU, and batches on one worker on a GPU.

    `jobs` is the CPU core count, `tta` enables test-time augmentation (rotations and flips), and `scan_backend` is one
    of `SCAN_BACKENDS`.
    """

    def __init__(
        self,
        model: PathMamba,
        device: torch.device,
        *,
        jobs: int | None = None,
        tta: bool = False,
        scan_backend: str = "fused",
    ) -> None:
        scan_function = get_scan_function(scan_backend, device)
        self.model = optimize_model(model, device, select_compute_dtype(device), scan_function)
        self.outputs = model.architecture.outputs
        self.device, self.tta = device, tta
        core_count = jobs or torch.get_num_threads()
        worker_count, batch_size = (count_cpu_workers(core_count), 1) if device.type == "cpu" else (1, _GPU_BATCH_SIZE)
        super().__init__(_get_worker_pool(worker_count, core_count // worker_count), worker_count, batch_size)

    def _predict_batch(self, batch: ndarray) -> ndarray:
        """Return the probabilities of `batch`. If memory runs out, halve `batch_size` and retry."""
        if len(batch) <= self.batch_size:
            try:
                return self._compute_probabilities(torch.from_numpy(batch)).numpy()
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise RoadsegError(f"{self.device}: out of memory at batch size 1; use --device cpu") from None
                self.batch_size = len(batch) // 2
        # Retry outside the exception handler, whose traceback holds references to the failed batch's tensors.
        return np.concatenate([self._predict_batch(half) for half in np.array_split(batch, 2)])

    def _run_model(self, batch: Tensor) -> Tensor:
        return self.model(batch.contiguous()).float().sigmoid_()

    @torch.inference_mode()
    def _compute_probabilities(self, batch: Tensor) -> Tensor:
        pin_memory = self.device.type == "cuda"
        batch = (batch.pin_memory() if pin_memory else batch).to(self.device, non_blocking=pin_memory)
        probabilities = average_augmentations(self._run_model, batch, torch) if self.tta else self._run_model(batch)
        return torch.empty(probabilities.shape, pin_memory=pin_memory).copy_(probabilities)
