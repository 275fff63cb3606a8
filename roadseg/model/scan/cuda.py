"""The fused scan for CUDA, in Triton. `roadseg.model.scan` has the equations and the argument shapes.

The recurrence is associative, so a sequence is split into chunks that run in parallel, in three kernels:

1. `reduce_chunks` reduces each chunk to one affine map, `state -> decay * state + increment`.
2. `propagate_states` applies those maps in sequence, which gives the state at the start of each chunk.
3. `scan_chunks` scans each chunk from its initial state.

A Triton program handles a tile of chunks by channels for one direction. Each program writes its partial sums to
separate memory, which avoids atomics and makes the results bitwise deterministic.

Chunks are numbered across the whole batch, so that short sequences also fill a program; `batch_chunks` is their count.
`PADDED_RANK` is `RANK` rounded up to a size that `tl.dot` accepts.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

CHUNK_LENGTH = constexpr(32)  # tokens
PROGRAM_CHUNKS = constexpr(16)  # chunks per program; also the minimum size for tl.dot
PROGRAM_CHANNELS = constexpr(16)  # channels per program
_PREFETCH_CHUNKS = constexpr(16)  # chunks per load in `propagate_states`
_WARP_SIZE = constexpr(32)
_WARP_COUNT = 1

# Specializing on these sizes would recompile the kernels for each tile size.
_jit_scan_kernel = triton.jit(do_not_specialize=["length", "batch_chunks"])


@triton.jit
def _load_program_tile(
    weight_ptr: tensor, bias_ptr: tensor, rate_ptr: tensor, batch_chunks: tensor,
    DIRECTIONS: constexpr, RANK: constexpr, PADDED_RANK: constexpr, CHANNELS: constexpr,
) -> tuple:  # fmt: skip
    """Return this program's chunk and channel indices, their offsets and mask, and their weight, bias and rate.

    The offsets index an array of shape (batch_chunks, DIRECTIONS, CHANNELS).
    """
    chunk = tl.program_id(0) * PROGRAM_CHUNKS + tl.arange(0, PROGRAM_CHUNKS)[:, None]
    channel = tl.program_id(1) * PROGRAM_CHANNELS + tl.arange(0, PROGRAM_CHANNELS)[None, :]
    rank_index, direction = tl.arange(0, PADDED_RANK)[:, None], tl.program_id(2)
    weight_offsets = (direction * RANK + rank_index) * CHANNELS + channel
    weight = tl.load(weight_ptr + weight_offsets, (rank_index < RANK) & (channel < CHANNELS), 0.0)
    bias = tl.load(bias_ptr + direction * CHANNELS + channel, channel < CHANNELS, 0.0)
    rate = tl.load(rate_ptr + direction * CHANNELS + channel, channel < CHANNELS, 0.0)
    state_offsets = (chunk.to(tl.int64) * DIRECTIONS + direction) * CHANNELS + channel
    return chunk, channel, state_offsets, (chunk < batch_chunks) & (channel < CHANNELS), weight, bias, rate


@triton.jit
def _multiply_matrices(left: tensor, right: tensor, gates_ptr: tensor) -> tensor:
    """Return `left @ right`, at a precision no lower than that of the gates' dtype."""
    return tl.dot(left, right, input_precision="tf32x3" if gates_ptr.dtype.element_ty == tl.float32 else "tf32")


@triton.jit
def _load_tokens(
    gates_ptr: tensor, order_ptr: tensor, chunk: tensor, step: tensor, length: tensor, batch_chunks: tensor,
    weight: tensor, bias: tensor, DIRECTIONS: constexpr, RANK: constexpr, PADDED_RANK: constexpr,
) -> tuple:  # fmt: skip
    """For token `step` of each chunk, return its row in `x`, its mask, r, dt, the softplus derivative, B and C."""
    chunks_per_image, direction = tl.cdiv(length, CHUNK_LENGTH), tl.program_id(2)
    position = chunk % chunks_per_image * CHUNK_LENGTH + step
    token_mask = (position < length) & (chunk < batch_chunks)
    first_row = (chunk // chunks_per_image).to(tl.int64) * length
    row = first_row + tl.load(order_ptr + direction * length + position, token_mask, 0)
    token_gates_ptr = gates_ptr + (row * DIRECTIONS + direction) * (RANK + 2)
    rank_index = tl.arange(0, PADDED_RANK)[None, :]
    step_input = tl.load(token_gates_ptr + rank_index, token_mask & (rank_index < RANK), 0.0).to(tl.float32)
    z = _multiply_matrices(step_input, weight, gates_ptr) + bias
    # softplus(z) = max(z, 0) + log(1 + u). For a small u the Taylor series replaces the logarithm, which would lose
    # the significant digits of a small dt and so distort long decay lengths.
    u = tl.exp(-tl.abs(z))
    series = u * (1 - u * (0.5 - u * (1 / 3 - u * 0.25)))
    dt = tl.maximum(z, 0.0) + tl.where(u < 0.03, series, tl.log(1 + u))
    softplus_derivative = tl.where(z < 0, u, 1.0) / (1 + u)
    input_gate = tl.load(token_gates_ptr + RANK, token_mask, 0.0).to(tl.float32)
    output_gate = tl.load(token_gates_ptr + RANK + 1, token_mask, 0.0).to(tl.float32)
    return row, token_mask, step_input, tl.where(token_mask, dt, 0.0), softplus_derivative, input_gate, output_gate


@_jit_scan_kernel
def reduce_chunks(
    x_ptr: tensor, gates_ptr: tensor, weight_ptr: tensor, bias_ptr: tensor, rate_ptr: tensor, order_ptr: tensor,
    decays_ptr: tensor, increments_ptr: tensor, length: tensor, batch_chunks: tensor,
    DIRECTIONS: constexpr, RANK: constexpr, PADDED_RANK: constexpr, CHANNELS: constexpr, BACKWARD: constexpr,
) -> None:  # fmt: skip
    """Write each chunk's total decay and increment: of the state or, if `BACKWARD`, of the state's gradient.

    If `BACKWARD`, `x_ptr` points to the gradient of y.
    """
    chunk, channel, state_offsets, tile_mask, weight, bias, rate = _load_program_tile(
        weight_ptr, bias_ptr, rate_ptr, batch_chunks, DIRECTIONS, RANK, PADDED_RANK, CHANNELS
    )
    state = tl.zeros((PROGRAM_CHUNKS, PROGRAM_CHANNELS), tl.float32)
    total_dt = tl.zeros((PROGRAM_CHUNKS, PROGRAM_CHANNELS), tl.float32)
    for iteration in range(CHUNK_LENGTH):
        step = CHUNK_LENGTH - 1 - iteration if BACKWARD else iteration
        row, token_mask, _, dt, _, input_gate, output_gate = _load_tokens(
            gates_ptr, order_ptr, chunk, step, length, batch_chunks, weight, bias, DIRECTIONS, RANK, PADDED_RANK
        )
        x = tl.load(x_ptr + row * CHANNELS + channel, token_mask & tile_mask, 0.0).to(tl.float32)
        decay = tl.exp(-dt * rate)
        state = decay * (state + output_gate * x) if BACKWARD else decay * state + dt * input_gate * x
        total_dt += dt
    tl.store(decays_ptr + state_offsets, tl.exp(-total_dt * rate), tile_mask)
    tl.store(increments_ptr + state_offsets, state, tile_mask)


@triton.jit(do_not_specialize=["chunk_count", "lane_count"])
def propagate_states(
    decays_ptr: tensor, increments_ptr: tensor, chunk_states_ptr: tensor, chunk_count: tensor, lane_count: tensor,
    BACKWARD: constexpr,
) -> None:  # fmt: skip
    """Write each chunk's initial state. The arrays are (batch, chunk_count, lane_count); a lane is one recurrence."""
    lane = tl.program_id(1) * _WARP_SIZE + tl.arange(0, _WARP_SIZE)[None, :]
    buffer_row = tl.arange(0, _PREFETCH_CHUNKS)[:, None]
    state = tl.zeros((1, _WARP_SIZE), tl.float32)
    for first_position in range(0, chunk_count, _PREFETCH_CHUNKS):
        position = first_position + buffer_row
        chunk = chunk_count - 1 - position if BACKWARD else position
        offsets = (tl.program_id(0).to(tl.int64) * chunk_count + chunk) * lane_count + lane
        mask = (position < chunk_count) & (lane < lane_count)
        decay, increment = tl.load(decays_ptr + offsets, mask, 0.0), tl.load(increments_ptr + offsets, mask, 0.0)
        initial_states = tl.zeros((_PREFETCH_CHUNKS, _WARP_SIZE), tl.float32)
        for index in tl.static_range(_PREFETCH_CHUNKS):
            # Triton cannot index a tensor, so a mask selects the row.
            initial_states = tl.where(buffer_row == index, state, initial_states)
            state = tl.sum(tl.where(buffer_row == index, decay * state + increment, 0.0), 0, keep_dims=True)
        tl.store(chunk_states_ptr + offsets, initial_states, mask)


@_jit_scan_kernel
def scan_chunks(
    x_ptr: tensor, gates_ptr: tensor, weight_ptr: tensor, bias_ptr: tensor, rate_ptr: tensor, order_ptr: tensor,
    chunk_states_ptr: tensor, output_ptr: tensor, length: tensor, batch_chunks: tensor,
    DIRECTIONS: constexpr, RANK: constexpr, PADDED_RANK: constexpr, CHANNELS: constexpr, WRITE_STATES: constexpr,
) -> None:  # fmt: skip
    """Write each direction's y to `output_ptr` or, if `WRITE_STATES`, the state before each token."""
    chunk, channel, state_offsets, tile_mask, weight, bias, rate = _load_program_tile(
        weight_ptr, bias_ptr, rate_ptr, batch_chunks, DIRECTIONS, RANK, PADDED_RANK, CHANNELS
    )
    state = tl.load(chunk_states_ptr + state_offsets, tile_mask, 0.0)
    for step in range(CHUNK_LENGTH):
        row, token_mask, _, dt, _, input_gate, output_gate = _load_tokens(
            gates_ptr, order_ptr, chunk, step, length, batch_chunks, weight, bias, DIRECTIONS, RANK, PADDED_RANK
        )
        previous_state, mask = state, token_mask & tile_mask
        x = tl.load(x_ptr + row * CHANNELS + channel, mask, 0.0).to(tl.float32)
        state = tl.exp(-dt * rate) * state + dt * input_gate * x
        output_offsets = (row * DIRECTIONS + tl.program_id(2)) * CHANNELS + channel
        tl.store(output_ptr + output_offsets, previous_state if WRITE_STATES else output_gate * state, mask)


@_jit_scan_kernel
def compute_gradients(
    x_ptr: tensor, gates_ptr: tensor, weight_ptr: tensor, bias_ptr: tensor, rate_ptr: tensor, order_ptr: tensor,
    grad_chunk_states_ptr: tensor, states_ptr: tensor, grad_y_ptr: tensor,
    grad_x_ptr: tensor, grad_gates_ptr: tensor, grad_parameters_ptr: tensor, length: tensor, batch_chunks: tensor,
    DIRECTIONS: constexpr, RANK: constexpr, PADDED_RANK: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """Write partial gradients: of x per direction, of the gates per channel tile, of the parameters per chunk tile."""
    chunk, channel, state_offsets, tile_mask, weight, bias, rate = _load_program_tile(
        weight_ptr, bias_ptr, rate_ptr, batch_chunks, DIRECTIONS, RANK, PADDED_RANK, CHANNELS
    )
    direction, rank_index = tl.program_id(2), tl.arange(0, PADDED_RANK)
    grad_previous_state = tl.load(grad_chunk_states_ptr + state_offsets, tile_mask, 0.0)
    grad_weight = tl.zeros((PADDED_RANK, PROGRAM_CHANNELS), tl.float32)
    grad_bias = tl.zeros((PROGRAM_CHUNKS, PROGRAM_CHANNELS), tl.float32)
    grad_rate = tl.zeros((PROGRAM_CHUNKS, PROGRAM_CHANNELS), tl.float32)
    for iteration in range(CHUNK_LENGTH):
        step = CHUNK_LENGTH - 1 - iteration
        row, token_mask, step_input, dt, softplus_derivative, input_gate, output_gate = _load_tokens(
            gates_ptr, order_ptr, chunk, step, length, batch_chunks, weight, bias, DIRECTIONS, RANK, PADDED_RANK
        )
        token_offsets = row * CHANNELS + channel
        direction_offsets = (row * DIRECTIONS + direction) * CHANNELS + channel
        mask = token_mask & tile_mask
        x = tl.load(x_ptr + token_offsets, mask, 0.0).to(tl.float32)
        grad_y = tl.load(grad_y_ptr + token_offsets, mask, 0.0)
        decay = tl.exp(-dt * rate)
        decayed_state = decay * tl.load(states_ptr + direction_offsets, mask, 0.0)
        grad_state = grad_previous_state + grad_y * output_gate
        grad_previous_state = grad_state * decay
        grad_z = grad_state * (x * input_gate - decayed_state * rate) * softplus_derivative  # z = r @ weight + bias
        grad_weight += _multiply_matrices(tl.trans(step_input), grad_z, gates_ptr)
        grad_bias += grad_z
        grad_rate -= grad_state * decayed_state * dt
        tl.store(grad_x_ptr + direction_offsets, grad_state * dt * input_gate, mask)
        # The gradients of r, B and C.
        gates_row = (row * tl.num_programs(1) + tl.program_id(1)) * DIRECTIONS + direction
        row_ptr = grad_gates_ptr + gates_row * (RANK + 2)
        grad_step_input = _multiply_matrices(grad_z, tl.trans(weight), gates_ptr)
        tl.store(row_ptr + rank_index[None, :], grad_step_input, token_mask & (rank_index[None, :] < RANK))
        tl.store(row_ptr + RANK, tl.sum(grad_state * dt * x, 1, keep_dims=True), token_mask)
        state = decayed_state + dt * input_gate * x
        tl.store(row_ptr + RANK + 1, tl.sum(grad_y * state, 1, keep_dims=True), token_mask)
    # The parameters' gradients are stored as `RANK` rows of weight, then bias, then rate.
    first_row = (tl.program_id(0).to(tl.int64) * DIRECTIONS + direction) * (RANK + 2)
    column_ptr, channel_mask = grad_parameters_ptr + first_row * CHANNELS + channel, channel < CHANNELS
    tl.store(column_ptr + rank_index[:, None] * CHANNELS, grad_weight, (rank_index[:, None] < RANK) & channel_mask)
    tl.store(column_ptr + RANK * CHANNELS, tl.sum(grad_bias, 0, keep_dims=True), channel_mask)
    tl.store(column_ptr + (RANK + 1) * CHANNELS, tl.sum(grad_rate, 0, keep_dims=True), channel_mask)


def _get_launch_config(x: Tensor, weight: Tensor) -> tuple[tuple[int, int, int], tuple[int, ...]]:
    """Return the launch grid, and the kernels' size arguments from `length` to `CHANNELS`."""
    (batch_size, length, channel_count), (direction_count, rank, _) = x.shape, weight.shape
    batch_chunks = batch_size * -(-length // CHUNK_LENGTH.value)
    grid = -(-batch_chunks // PROGRAM_CHUNKS.value), -(-channel_count // PROGRAM_CHANNELS.value), direction_count
    padded_rank = max(16, 1 << (rank - 1).bit_length())
    return grid, (length, batch_chunks, direction_count, rank, padded_rank, channel_count)


def _compute_chunk_states(inputs: list[Tensor], *, backward: bool) -> Tensor:
    """Return the state at the start of each chunk: (batch, chunks, directions * channels).

    If `backward`, `inputs` has the gradient of y in place of x, and the result is the state's gradient at each end.
    """
    x, _, weight, bias, _, _ = inputs
    grid, sizes = _get_launch_config(x, weight)
    batch_size, chunk_count, lane_count = len(x), -(-x.shape[1] // CHUNK_LENGTH.value), bias.numel()
    decays, increments, chunk_states = (
        x.new_empty(batch_size, chunk_count, lane_count, dtype=torch.float32) for _ in range(3)
    )
    reduce_chunks[grid](*inputs, decays, increments, *sizes, backward, num_warps=_WARP_COUNT)
    propagate_states[batch_size, -(-lane_count // _WARP_SIZE.value)](
        decays, increments, chunk_states, chunk_count, lane_count, backward, num_warps=1
    )
    return chunk_states


def _scan_from_chunk_states(inputs: list[Tensor], chunk_states: Tensor, *, return_states: bool) -> Tensor:
    """Return y or, if `return_states`, the state before each token: (batch, length, directions, channels)."""
    x, _, weight, bias, _, _ = inputs
    grid, sizes = _get_launch_config(x, weight)
    output = chunk_states.new_empty(*x.shape[:2], *bias.shape)
    scan_chunks[grid](*inputs, chunk_states, output, *sizes, return_states, num_warps=_WARP_COUNT)
    return output


def run_forward(*scan_arguments: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scan's output, and the state at the start of each chunk for `run_backward`."""
    inputs = [argument.contiguous() for argument in scan_arguments]
    with torch.cuda.device_of(inputs[0]):
        chunk_states = _compute_chunk_states(inputs, backward=False)
        return _scan_from_chunk_states(inputs, chunk_states, return_states=False).sum(2), chunk_states


def run_backward(grad_y: Tensor, chunk_states: Tensor, *scan_arguments: Tensor) -> tuple[Tensor, ...]:
    """Return the gradients of `x`, `gates`, `weight`, `bias` and `rate`."""
    inputs = [argument.contiguous() for argument in scan_arguments]
    x, gates, weight = inputs[:3]
    grid, sizes = _get_launch_config(x, weight)
    partial_grad_gates = grad_y.new_empty(*x.shape[:2], grid[1], *gates.shape[2:])
    partial_grad_parameters = grad_y.new_empty(grid[0], *gates.shape[2:], x.shape[2])
    with torch.cuda.device_of(x):
        grad_chunk_states = _compute_chunk_states([grad_y, *inputs[1:]], backward=True)
        states = _scan_from_chunk_states(inputs, chunk_states, return_states=True)
        partial_grad_x = torch.empty_like(states)
        outputs = partial_grad_x, partial_grad_gates, partial_grad_parameters
        compute_gradients[grid](*inputs, grad_chunk_states, states, grad_y, *outputs, *sizes, num_warps=_WARP_COUNT)
    grad_parameters = partial_grad_parameters.sum(0)
    grad_weight, grad_bias, grad_rate = grad_parameters[:, :-2], grad_parameters[:, -2], grad_parameters[:, -1]
    return partial_grad_x.sum(2), partial_grad_gates.sum(2), grad_weight, grad_bias, grad_rate
