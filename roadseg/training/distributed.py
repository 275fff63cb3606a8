"""Data-parallel training under torchrun. Without torchrun, every function assumes a single process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_torchelastic_launched()


def get_rank() -> int:
    """Return this process's index among the processes of all machines."""
    return int(os.environ["RANK"]) if _is_distributed() else 0


def get_local_rank() -> int | None:
    """Return this process's index on its machine, which is also its GPU index, or None without torchrun."""
    return int(os.environ["LOCAL_RANK"]) if _is_distributed() else None


@contextmanager
def open_process_group(device: torch.device) -> Iterator[None]:
    """Initialize the default process group for this process's `device`, and destroy it on exit."""
    if not _is_distributed():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace the gradients of `parameters` with their mean over all processes, using a single all-reduce."""
    if not _is_distributed():
        return
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat_mean = torch.cat([gradient.reshape(-1) for gradient in gradients]) / distributed.get_world_size()
    distributed.all_reduce(flat_mean)
    means = flat_mean.split([gradient.numel() for gradient in gradients])
    for gradient, mean in zip(gradients, means, strict=True):
        gradient.copy_(mean.view_as(gradient))


def broadcast_object[Value](value: Value) -> Value:
    """Return rank 0's picklable `value` in every process. The other ranks' `value` is ignored."""
    values = [value]
    if _is_distributed():
        distributed.broadcast_object_list(values)
    return values[0]
