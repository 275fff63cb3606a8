"""Reduction of the CLI's start-up time."""

import sys
from importlib import import_module

_BLAS_MODULE = "scipy.linalg.cython_blas"


def import_numba_without_blas() -> None:
    """Import Numba's array functions with SciPy's BLAS bindings disabled.

    Numba imports all of `scipy.linalg` to detect whether `np.correlate` can use BLAS. That takes a tenth of a small
    job's time, and no roadseg kernel calls `np.correlate`.
    """
    if _BLAS_MODULE in sys.modules:
        return
    # A None entry makes importing the module raise ImportError.
    sys.modules[_BLAS_MODULE] = None  # type: ignore[assignment]
    try:
        import_module("numba.np.arraymath")
    finally:
        del sys.modules[_BLAS_MODULE]
