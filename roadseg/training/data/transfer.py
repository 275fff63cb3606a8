"""Copying NumPy arrays to the training device."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor


def upload_array(array: ndarray, device: torch.device) -> Tensor:
    """Return `array` on `device`, without waiting for queued CUDA kernels. On a CPU, the result shares its memory."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def upload_parameters(values: ndarray, device: torch.device) -> Tensor:
    """Return `values` as float32 on `device`, with two more axes that broadcast over a crop's rows and columns."""
    return upload_array(values.astype(np.float32), device)[..., None, None]
