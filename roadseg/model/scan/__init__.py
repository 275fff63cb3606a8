"""Mamba's selective scan, with a state size of 1.

Every backend is a differentiable function `run_scan(x, gates, weight, bias, rate, order)`:

    x       (batch, length, channels)               the tokens, float32 or bfloat16
    gates   (batch, length, directions, rank + 2)   per token: r, the low-rank step input; B, the input gate; and C,
                                                    the output gate. The dtype is that of `x`
    weight  (directions, rank, channels)            the step projection, float32
    bias    (directions, channels)                  the step bias, float32
    rate    (directions, channels)                  the decay rate (Mamba's -A), float32 and non-negative
    order   (directions, length)                    int32; each row is a permutation of the token indices

For each direction it visits the tokens in that row's order, with the state h initially 0:

    dt = softplus(r @ weight + bias)                the step size
    h = exp(-dt * rate) * h + dt * B * x            that is, decay * h + increment
    y = C * h

It returns y summed over the directions: (batch, length, channels), float32.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from roadseg.errors import UsageError
from roadseg.model.architectures import SCAN_BACKENDS
from roadseg.model.scan import fused, mamba, reference

ScanFunction = Callable[..., Tensor]


def get_scan_function(backend: str, device: torch.device) -> ScanFunction:
    """Return the scan of `backend`, one of `SCAN_BACKENDS`. Raises RoadsegError if it cannot run on `device`."""
    if backend == "fused":
        return fused.run_scan
    if backend == "reference":
        return reference.run_scan
    if backend == "mamba-ssm":
        return mamba.load_verified_scan(device)
    raise UsageError(f"--scan must be one of {', '.join(SCAN_BACKENDS)}, got {backend!r}")
