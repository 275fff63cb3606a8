"""The selective scan for CPUs, in Numba, without torch. `roadseg.model.scan` has the equations and the argument shapes.

A job covers one image and a range of its channels. It processes one chunk of tokens and one SIMD vector of channels
at a time, in several short loops: a single loop would form a dependency chain of about 150 cycles, too long for
out-of-order execution to overlap. The forward pass saves only the state at the start of each chunk, and the backward
pass recomputes the other states from it.

Throughout, `t` is a token's index within its chunk, and `channel` is the first channel of the current vector.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from roadseg.model.kernels import simd
from roadseg.model.kernels.simd import (
    LANES,
    Vector,
    accumulate_vector,
    broadcast_scalar,
    jit_inline,
    jit_kernel,
    load_scalar,
    load_vector,
    reduce_sum,
    store_vector,
)

_CHUNK_LENGTH = 64  # tokens
CHUNK_BUFFER_SIZE = _CHUNK_LENGTH * LANES  # one vector per token


class ScanJob(NamedTuple):
    """The scan's arguments for one image, the range of channels to process, and scratch buffers for one chunk."""

    x: ndarray  # flattened, like gates, weight, bias and rate
    gates: ndarray
    weight: ndarray
    bias: ndarray
    rate: ndarray
    order: ndarray
    chunk_states: ndarray  # (directions, chunks + 1, channels): the state at the start of each chunk
    rank: int
    channel_count: int
    channel_start: int
    channel_stop: int
    token_offsets: ndarray  # (chunk length,): each token's offset in `x`
    chunk_gates: ndarray  # (rank + 2, chunk length): each token's gates
    steps: ndarray  # (chunk length, LANES): dt
    decays: ndarray  # (chunk length, LANES): exp(-dt * rate)


class ScanGradients(NamedTuple):
    """The gradients of one job. `y` is the input of the backward pass, and the rest are written by it."""

    y: ndarray
    x: ndarray
    gates: ndarray  # (length, directions, rank + 2)
    parameters: ndarray  # (directions, rank + 2, channels): `rank` rows of weight, then bias, then rate
    state: ndarray  # (directions, channels), carried from each chunk to the previous one
    gate_lanes: ndarray  # (rank + 2, chunk length, LANES): the gates' gradients before the sum over lanes


@jit_inline
def _gather_chunk(job: ScanJob, direction: int, chunk: int) -> int:
    """Fill `job.token_offsets` and `job.chunk_gates`, and return the number of tokens in the chunk."""
    direction_count, length = job.order.shape
    token_count = min(_CHUNK_LENGTH, length - chunk * _CHUNK_LENGTH)
    for t in range(token_count):
        token = np.int64(load_scalar(job.order, direction * length + chunk * _CHUNK_LENGTH + t))
        job.token_offsets[t] = token * job.channel_count
        gates_offset = (token * direction_count + direction) * (job.rank + 2)
        for gate in range(job.rank + 2):
            job.chunk_gates[gate, t] = load_scalar(job.gates, gates_offset + gate)
    return token_count


@jit_inline
def _get_gate(job: ScanJob, gate: int, t: int) -> float:
    """Return a component of r if `gate` is below `job.rank`, B if it is `job.rank`, and C if it is `job.rank + 1`."""
    return load_scalar(job.chunk_gates, gate * _CHUNK_LENGTH + t)


@jit_inline
def _compute_coefficients(job: ScanJob, direction: int, channel: int, token_count: int, output: ndarray) -> Vector:
    """Fill `job.steps` and `job.decays`, prefetch the chunk's part of `job.x` and `output`, and return the rate."""
    steps, decays, remaining = job.steps, job.decays, job.channel_stop - channel
    bias = load_vector(job.bias, direction * job.channel_count + channel, remaining)
    rate = load_vector(job.rate, direction * job.channel_count + channel, remaining)
    # z = r @ weight + bias, unrolled over four tokens. `steps` holds z until the softplus.
    for t in range(0, token_count, 4):
        z0 = z1 = z2 = z3 = bias
        for gate in range(job.rank):
            weight = load_vector(job.weight, (direction * job.rank + gate) * job.channel_count + channel, remaining)
            z0, z1 = z0 + weight * _get_gate(job, gate, t), z1 + weight * _get_gate(job, gate, t + 1)
            z2, z3 = z2 + weight * _get_gate(job, gate, t + 2), z3 + weight * _get_gate(job, gate, t + 3)
        store_vector(steps, t * LANES, LANES, z0)
        store_vector(steps, (t + 1) * LANES, LANES, z1)
        store_vector(steps, (t + 2) * LANES, LANES, z2)
        store_vector(steps, (t + 3) * LANES, LANES, z3)
    # softplus(z) = log1p(exp(-|z|)) + max(z, 0). `decays` holds exp(-|z|) between the two loops.
    for offset in range(0, token_count * LANES, LANES):
        store_vector(decays, offset, LANES, simd.exp(simd.negate_abs(load_vector(steps, offset, LANES))))
    for t in range(token_count):
        # In a column-major direction every token is on another memory page, so prefetch during the arithmetic.
        simd.prefetch_element(job.x, load_scalar(job.token_offsets, t) + channel)
        simd.prefetch_element(output, load_scalar(job.token_offsets, t) + channel)
        offset = t * LANES
        z = load_vector(steps, offset, LANES)
        dt = simd.log1p(load_vector(decays, offset, LANES)) + simd.select_less(z, 0.0, 0.0, z)
        store_vector(steps, offset, LANES, dt)
    for offset in range(0, token_count * LANES, LANES):
        store_vector(decays, offset, LANES, simd.exp(load_vector(steps, offset, LANES) * (0.0 - rate)))
    return rate


@jit_inline
def _update_state(job: ScanJob, state: Vector, t: int, channel: int) -> Vector:
    """Return the state after token `t`."""
    input_scale = load_vector(job.steps, t * LANES, LANES) * _get_gate(job, job.rank, t)
    decayed_state = load_vector(job.decays, t * LANES, LANES) * state
    x = load_vector(job.x, load_scalar(job.token_offsets, t) + channel, job.channel_stop - channel)
    return decayed_state + input_scale * x


@jit_kernel
def run_forward_job(job: ScanJob, y: ndarray) -> None:
    """Add the output of every direction to `y`, and fill `job.chunk_states`."""
    chunk_count = job.chunk_states.shape[1] - 1
    for direction in range(len(job.order)):
        for chunk in range(chunk_count):
            token_count = _gather_chunk(job, direction, chunk)
            for channel in range(job.channel_start, job.channel_stop, LANES):
                remaining = job.channel_stop - channel
                state_offset = (direction * (chunk_count + 1) + chunk) * job.channel_count + channel
                _compute_coefficients(job, direction, channel, token_count, y)
                state = load_vector(job.chunk_states, state_offset, remaining)
                for t in range(token_count):
                    state = _update_state(job, state, t, channel)
                    token_offset = load_scalar(job.token_offsets, t) + channel
                    accumulate_vector(y, token_offset, remaining, state * _get_gate(job, job.rank + 1, t))
                store_vector(job.chunk_states, state_offset + job.channel_count, remaining, state)


@jit_inline
def _backpropagate_chunk(
    job: ScanJob, grad: ScanGradients, states: ndarray, direction: int, channel: int, token_count: int, rate: Vector
) -> None:
    """Add one chunk's contribution to `grad`. `states` holds the state before each token and after the last."""
    remaining, rank, channel_count = job.channel_stop - channel, job.rank, job.channel_count
    grad_previous_state = load_vector(grad.state, direction * channel_count + channel, remaining)
    grad_bias = grad_rate = broadcast_scalar(0.0)
    # Each decay is read once, so its buffer is reused: first for minus the gradient of dt, then for that of z.
    scratch_buffer = job.decays

    # Through the recurrence, in reverse token order.
    for t in range(token_count - 1, -1, -1):
        offset, token_offset = t * LANES, load_scalar(job.token_offsets, t) + channel
        input_gate, dt = _get_gate(job, rank, t), load_vector(job.steps, offset, LANES)
        x, grad_y = load_vector(job.x, token_offset, remaining), load_vector(grad.y, token_offset, remaining)
        grad_state = grad_previous_state + grad_y * _get_gate(job, rank + 1, t)
        grad_previous_state = grad_state * load_vector(job.decays, offset, LANES)
        grad_log_decay = grad_previous_state * load_vector(states, offset, LANES)
        accumulate_vector(grad.x, token_offset, remaining, grad_state * dt * input_gate)
        accumulate_vector(grad.gate_lanes, rank * CHUNK_BUFFER_SIZE + offset, LANES, grad_state * dt * x)
        grad_output_gate = grad_y * load_vector(states, offset + LANES, LANES)
        accumulate_vector(grad.gate_lanes, (rank + 1) * CHUNK_BUFFER_SIZE + offset, LANES, grad_output_gate)
        grad_rate = grad_rate - grad_log_decay * dt
        store_vector(scratch_buffer, offset, LANES, grad_log_decay * rate - grad_state * x * input_gate)
    store_vector(grad.state, direction * channel_count + channel, remaining, grad_previous_state)

    # Through the softplus, whose derivative is -expm1(-dt).
    for offset in range(0, token_count * LANES, LANES):
        grad_z = load_vector(scratch_buffer, offset, LANES) * simd.expm1(0.0 - load_vector(job.steps, offset, LANES))
        store_vector(scratch_buffer, offset, LANES, grad_z)
        grad_bias = grad_bias + grad_z
    parameter_offset = direction * (rank + 2) * channel_count + channel
    accumulate_vector(grad.parameters, parameter_offset + rank * channel_count, remaining, grad_bias)
    accumulate_vector(grad.parameters, parameter_offset + (rank + 1) * channel_count, remaining, grad_rate)

    # Through z = r @ weight + bias.
    for gate in range(rank):
        weight = load_vector(job.weight, (direction * rank + gate) * channel_count + channel, remaining)
        grad_weight = broadcast_scalar(0.0)
        for t in range(token_count):
            grad_z = load_vector(scratch_buffer, t * LANES, LANES)
            grad_weight = grad_weight + grad_z * _get_gate(job, gate, t)
            accumulate_vector(grad.gate_lanes, gate * CHUNK_BUFFER_SIZE + t * LANES, LANES, grad_z * weight)
        accumulate_vector(grad.parameters, parameter_offset + gate * channel_count, remaining, grad_weight)


@jit_kernel
def run_backward_job(job: ScanJob, grad: ScanGradients, states: ndarray) -> None:
    """Fill `grad`. `states` is a scratch buffer, (chunk length + 1, LANES), for the recomputed states of a chunk."""
    chunk_count = job.chunk_states.shape[1] - 1
    for direction in range(len(job.order)):
        for chunk in range(chunk_count - 1, -1, -1):
            token_count = _gather_chunk(job, direction, chunk)
            for channel in range(job.channel_start, job.channel_stop, LANES):
                rate = _compute_coefficients(job, direction, channel, token_count, grad.x)
                state_offset = (direction * (chunk_count + 1) + chunk) * job.channel_count + channel
                state = load_vector(job.chunk_states, state_offset, job.channel_stop - channel)
                store_vector(states, 0, LANES, state)
                for t in range(token_count):
                    state = _update_state(job, state, t, channel)
                    store_vector(states, (t + 1) * LANES, LANES, state)
                _backpropagate_chunk(job, grad, states, direction, channel, token_count, rate)
            for t in range(token_count):
                token = job.order[direction, chunk * _CHUNK_LENGTH + t]
                for gate in range(job.rank + 2):
                    offset = gate * CHUNK_BUFFER_SIZE + t * LANES
                    grad.gates[token, direction, gate] = reduce_sum(load_vector(grad.gate_lanes, offset, LANES))
                    store_vector(grad.gate_lanes, offset, LANES, broadcast_scalar(0.0))


def allocate_buffer(*shape: int) -> ndarray:
    """Return float32 zeros that are aligned to a SIMD vector, and so to a cache line."""
    size = math.prod(shape)
    padded = np.zeros(size + LANES, np.float32)
    start = -padded.ctypes.data // padded.itemsize % LANES
    return padded[start : start + size].reshape(shape)


def allocate_chunk_states(batch_size: int, order: ndarray, channel_count: int) -> ndarray:
    """Return zeros for `ScanJob.chunk_states`, with a leading batch axis."""
    direction_count, length = order.shape
    return allocate_buffer(batch_size, direction_count, -(-length // _CHUNK_LENGTH) + 1, channel_count)


def create_job(inputs: Sequence[ndarray], order: ndarray, chunk_states: ndarray, channels: tuple[int, int]) -> ScanJob:
    """Return the job for the (start, stop) range `channels` of one image.

    `inputs` holds the image's `x` and `gates`, then `weight`, `bias` and `rate`, each flattened.
    """
    x, gates, weight, bias, rate = inputs
    rank = weight.size // bias.size
    return ScanJob(
        x,
        gates,
        weight,
        bias,
        rate,
        order,
        chunk_states,
        rank=rank,
        channel_count=chunk_states.shape[-1],
        channel_start=channels[0],
        channel_stop=channels[1],
        token_offsets=np.empty(_CHUNK_LENGTH, np.int64),
        chunk_gates=allocate_buffer(rank + 2, _CHUNK_LENGTH),
        steps=allocate_buffer(CHUNK_BUFFER_SIZE),
        decays=allocate_buffer(CHUNK_BUFFER_SIZE),
    )
