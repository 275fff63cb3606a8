"""The scan's token orders as tensors."""

from functools import lru_cache

import torch

from roadseg.model.kernels.scan_orders import compute_token_order


@lru_cache(maxsize=256)
def get_token_order(pattern: str, height: int, width: int, device: torch.device) -> torch.Tensor:
    """Return `compute_token_order` on `device`."""
    with torch.inference_mode(False):  # the cached tensor may be reused in training, where autograd must save it
        return torch.from_numpy(compute_token_order(pattern, height, width)).to(device)
