"""The fused scan for tensors on a CPU: the kernels of `kernels.cpu_scan`, distributed over torch's threads."""

import torch
from torch import Tensor

from roadseg.model.kernels.cpu_scan import (
    CHUNK_BUFFER_SIZE,
    ScanGradients,
    ScanJob,
    allocate_buffer,
    allocate_chunk_states,
    create_job,
    run_backward_job,
    run_forward_job,
)
from roadseg.model.kernels.launch import launch_kernel, split_range, to_flat_array
from roadseg.model.kernels.simd import LANES


def _create_jobs(
    chunk_states: Tensor, x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, order: Tensor
) -> dict[tuple[int, int], ScanJob]:
    """Return about one job per thread, and at least one per image, keyed by (image index, channel range index)."""
    batch_size, _, channel_count = x.shape
    x, gates = x.contiguous(), gates.float()
    channel_ranges = split_range(channel_count, -(-torch.get_num_threads() // batch_size), LANES)
    jobs = {}
    for image_index in range(batch_size):
        inputs = [to_flat_array(tensor) for tensor in (x[image_index], gates[image_index], weight, bias, rate)]
        for range_index, channels in enumerate(channel_ranges):
            jobs[image_index, range_index] = create_job(
                inputs, order.numpy(), chunk_states[image_index].numpy(), channels
            )
    return jobs


def run_forward(
    x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, order: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the scan's output, and the state at the start of each chunk for `run_backward`."""
    y = torch.zeros(x.shape, dtype=torch.float32)
    chunk_states = torch.from_numpy(allocate_chunk_states(len(x), order.numpy(), x.shape[2]))
    jobs = _create_jobs(chunk_states, x, gates, weight, bias, rate, order)
    launch_kernel(run_forward_job, [(job, to_flat_array(y[image_index])) for (image_index, _), job in jobs.items()])
    return y, chunk_states


def run_backward(
    grad_y: Tensor, chunk_states: Tensor,
    x: Tensor, gates: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, order: Tensor,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Return the gradients of `x`, `gates`, `weight`, `bias` and `rate`."""
    (batch_size, _, direction_count, gate_count), channel_count = gates.shape, x.shape[2]
    jobs = _create_jobs(chunk_states, x, gates, weight, bias, rate, order)
    grad_x = torch.zeros(x.shape)
    # Jobs write separate partial sums, so that they need no locks: per channel range here, and per image below.
    partial_grad_gates = torch.zeros(len(jobs) // batch_size, *gates.shape)
    partial_grad_parameters = torch.zeros(batch_size, direction_count, gate_count, channel_count)

    def run_job(image_index: int, range_index: int) -> None:
        gradients = ScanGradients(
            y=to_flat_array(grad_y[image_index]),
            x=to_flat_array(grad_x[image_index]),
            gates=partial_grad_gates[range_index, image_index].numpy(),
            parameters=to_flat_array(partial_grad_parameters[image_index]),
            state=allocate_buffer(direction_count, channel_count),
            gate_lanes=allocate_buffer(gate_count, CHUNK_BUFFER_SIZE),
        )
        run_backward_job(jobs[image_index, range_index], gradients, allocate_buffer(CHUNK_BUFFER_SIZE + LANES))

    launch_kernel(run_job, list(jobs))
    grad_parameters = partial_grad_parameters.sum(0)
    return grad_x, partial_grad_gates.sum(0), grad_parameters[:, :-2], grad_parameters[:, -2], grad_parameters[:, -1]
