"""The just-in-time compilation decorators for Numba kernels.

A user waits for compilation on the first run. Each NumPy function in a kernel adds 0.05 to 0.5 s to that, so kernels on
the path of `predict` are plain loops over arrays that their callers allocate.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numba import njit
from numba.extending import register_jitable

from roadseg.common.kernel_cache import KernelCache


def compile_kernel(function: Callable[..., Any] | None = None, **njit_options: Any) -> Any:
    """Decorate `function` with `njit(nogil=True, **njit_options)`, and cache it on disk if possible."""
    if function is None:
        return partial(compile_kernel, **njit_options)
    njit_options = {"nogil": True, "no_cfunc_wrapper": True, **njit_options}
    kernel: Any = njit(**njit_options)(function)
    with suppress(RuntimeError):  # raised if Numba finds no writable cache directory
        kernel._cache = KernelCache(function, njit_options)  # `cache=True` would assign Numba's own cache
    return kernel


# Without Numba's runtime (`_nrt`), a function cannot allocate or return arrays, and needs no reference counting.
_LOOP_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
compile_loop = compile_kernel(**_LOOP_OPTIONS)  # decorator for a kernel that does not allocate
compile_subroutine: Any = register_jitable(**_LOOP_OPTIONS)  # the same, for a function that only kernels call
