"""A faster form of the reference scan's recurrence, for tests on long sequences."""

from roadseg.model.scan.reference import _run_recurrence as run_sequential_recurrence

CHUNK_LENGTH = 256


def run_chunked_recurrence(decays, increments, dim):
    """Return the result of `reference._run_recurrence` in 512 Python iterations for 65,536 tokens.

    Falls back to the sequential recurrence unless the length along `dim` is a multiple of `CHUNK_LENGTH`.
    """
    if decays.shape[dim] % CHUNK_LENGTH:
        return run_sequential_recurrence(decays, increments, dim)
    # (chunks, tokens, ...)
    decays, increments = (tensor.movedim(dim, 0).unflatten(0, (-1, CHUNK_LENGTH)) for tensor in (decays, increments))
    local_states = run_sequential_recurrence(decays, increments, 1)
    cumulative_decays = decays.log().cumsum(1).exp()  # the gradient of cumprod is inexact after an underflow
    initial_states = run_sequential_recurrence(cumulative_decays[:, -1], local_states[:, -1], 0).roll(1, 0)
    initial_states[0] = 0
    return (local_states + cumulative_decays * initial_states[:, None]).flatten(0, 1).movedim(0, dim)
