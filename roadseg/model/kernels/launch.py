"""Passing tensors to Numba kernels, and running the kernels on as many threads as torch uses."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_flat_array(tensor: Tensor) -> np.ndarray:
    """Return `tensor` as a 1-D array: a view if it is contiguous, else a copy. bfloat16 is reinterpreted as uint16."""
    tensor = tensor.detach().contiguous().view(-1)
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@cache
def _get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="roadseg-kernel")


def launch_kernel(kernel: Callable[..., None], argument_tuples: Sequence[tuple[Any, ...]]) -> None:
    """Call `kernel` once with each of `argument_tuples`, in parallel. `kernel` must release the GIL."""
    thread_count = torch.get_num_threads()
    if thread_count == 1 or len(argument_tuples) == 1:
        for arguments in argument_tuples:
            kernel(*arguments)
    else:
        list(_get_thread_pool(thread_count).map(lambda arguments: kernel(*arguments), argument_tuples))


def split_range(length: int, part_count: int, alignment: int = 1) -> list[tuple[int, int]]:
    """Split `range(length)` into at most `part_count` (start, stop) pairs that start at multiples of `alignment`."""
    step = -(-length // (part_count * alignment)) * alignment
    return [(start, min(start + step, length)) for start in range(0, length, step)]
