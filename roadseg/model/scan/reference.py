"""The reference scan: a direct, sequential implementation of the equations. It is the oracle for the other backends."""

import torch
from torch import Tensor
from torch.nn import functional as F


def _compute_coefficients(x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
    """Return each token's decay, increment and output gate, given the arguments for one direction."""
    step_input, input_gate, output_gate = gates.to(weight.dtype).split([len(weight), 1, 1], dim=-1)
    dt = F.softplus(step_input @ weight + bias)
    return torch.exp(-dt * rate), dt * input_gate * x, output_gate


def _run_recurrence(decays: Tensor, increments: Tensor, dim: int) -> Tensor:
    """Return all states of `state = decay * state + increment` along axis `dim`, starting from 0."""
    state = torch.zeros_like(increments.select(dim, 0))
    states = []
    for decay, increment in zip(decays.unbind(dim), increments.unbind(dim), strict=True):
        state = torch.addcmul(increment, decay, state)
        states.append(state)
    return torch.stack(states, dim)


def run_scan(x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, order: Tensor) -> Tensor:
    """Run the scan one token at a time. See `roadseg.model.scan` for the arguments."""
    y = torch.zeros_like(x, dtype=weight.dtype)
    for direction, token_indices in enumerate(order.long()):
        decays, increments, output_gate = _compute_coefficients(
            x[:, token_indices], gates[:, token_indices, direction], weight[direction], bias[direction], rate[direction]
        )
        y = y.index_add(1, token_indices, output_gate * _run_recurrence(decays, increments, 1))
    return y


def run_scan_2d(x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, height: int) -> Tensor:
    """Run the "vertical-2d" pattern on `height` rows of tokens: scan each row, then scan those states by column.

    The arguments are those of `run_scan`, with one direction.
    """
    coefficients = _compute_coefficients(x, gates[:, :, 0], weight[0], bias[0], rate[0])
    decays, increments, output_gate = (tensor.unflatten(1, (height, -1)) for tensor in coefficients)
    row_states = _run_recurrence(decays, increments, 2)
    return (output_gate * _run_recurrence(decays, row_states, 1)).flatten(1, 2)
