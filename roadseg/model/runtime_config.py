"""Process-wide OpenMP and malloc settings, for processes that roadseg starts itself."""

import ctypes
import os
import platform

# Parameter numbers of mallopt(3), from glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def configure_runtime() -> None:
    """Tune OpenMP and glibc's allocator. Call this before importing torch, when OpenMP reads its environment."""
    # By default torch's threads busy-wait for milliseconds after each operation, on cores that the Numba kernels need.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Reuse the pages of freed tensors. Returning them to the OS causes page faults worth a quarter of inference time.
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((_M_TRIM_THRESHOLD, 2**31 - 1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)
