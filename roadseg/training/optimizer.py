"""AdamW, combined with Muon (Jordan et al. 2024) for large weight matrices.

Muon orthogonalizes a layer's momentum, so that directions with small singular values are updated as much as the
others. torch.optim.Muon is not used because it rejects convolutions and always computes in bfloat16, which most CPUs
emulate slowly.
"""

from typing import cast

import torch
from torch import Tensor, nn

from roadseg.model.devices import select_compute_dtype

_MOMENTUM = 0.95
_MOMENTUM_KEY = "momentum"  # of the optimizer state; stored in checkpoints
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of s, s**3 and s**5, for a singular value s
_NEWTON_SCHULZ_ITERATIONS = 4
_ADAMW_UPDATE_RMS = 0.2  # typical value; Muon's update is scaled to it, so that both use one learning rate
_MIN_MUON_CHANNELS = 40


def is_muon_compatible(module: nn.Module) -> bool:
    """Return True if `module` is a linear or convolution layer with many input and many output channels.

    This excludes depthwise convolutions and the classifier.
    """
    return isinstance(module, nn.Linear | nn.Conv2d) and min(module.weight.shape[:2]) >= _MIN_MUON_CHANNELS


def _compute_iteration_factor(gram: Tensor) -> Tensor:
    """Return the matrices by which one Newton-Schulz iteration multiplies matrices with the Gram matrices `gram`."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
    factor.diagonal(dim1=1, dim2=2).add_(linear)
    return factor


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Approximately orthogonalize `matrices`, (count, rows, columns), by Newton-Schulz iteration.

    The result has the same singular vectors, and all but its smallest singular values are close to 1.
    """
    is_tall = matrices.shape[1] > matrices.shape[2]  # the Gram matrix is that of the shorter side
    result = matrices
    for pair_index in range(_NEWTON_SCHULZ_ITERATIONS // 2):
        gram = result.mT @ result if is_tall else result @ result.mT
        scale: Tensor | float = 1.0
        if pair_index == 0:
            # An upper bound on the square of the largest singular value, which must be at most 1 for convergence.
            bound = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-20
            gram, scale = gram / bound, bound.rsqrt()
        # Two iterations are combined on the small Gram matrix. More would amplify the rounding errors of bfloat16.
        first_factor = _compute_iteration_factor(gram)
        factor = _compute_iteration_factor(first_factor @ gram @ first_factor) @ first_factor * scale
        result = result @ factor if is_tall else factor @ result
    return result


class MuonAdamW(torch.optim.AdamW):
    """Applies Muon to the parameter groups whose `use_muon` is True, and AdamW to the others."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not group["use_muon"]:
                continue
            # Batching by shape matters on a GPU, where launching these small products costs more than computing them.
            weights_by_shape: dict[torch.Size, list[Tensor]] = {}
            for weight in group["params"]:
                weights_by_shape.setdefault(weight.shape, []).append(weight)
            for weights in weights_by_shape.values():
                self._apply_muon_update(weights, group["lr"], group["weight_decay"])
        super().step()

    def _apply_muon_update(self, weights: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        """Update `weights`, which all have the same shape, with Nesterov momentum, and clear their gradients."""
        gradients, momenta = [], []
        for weight in weights:
            if _MOMENTUM_KEY not in self.state[weight]:
                self.state[weight][_MOMENTUM_KEY] = torch.zeros_like(weight)
            momenta.append(self.state[weight][_MOMENTUM_KEY])
            gradients.append(cast(Tensor, weight.grad))
            weight.grad = None  # AdamW skips parameters that have no gradient
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)
        stacked = weights[0].new_empty(len(weights), *weights[0].shape, dtype=select_compute_dtype(weights[0].device))
        torch._foreach_copy_(stacked.unbind(), gradients)
        updates = orthogonalize_matrices(stacked.flatten(2))
        step_size = learning_rate * _ADAMW_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(weights, updates.reshape(-1, *weights[0].shape).float().unbind(), alpha=step_size)
