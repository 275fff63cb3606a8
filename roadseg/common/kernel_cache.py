"""A disk cache for Numba kernels that tracks their dependencies and tolerates corrupt files.

Numba compiles the functions that a kernel calls, and the constants that it reads, into its machine code, but
invalidates the cache only if the kernel's own file changes.
"""

import hashlib
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from numbers import Number
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

logger = logging.getLogger("roadseg")


class KernelCache(FunctionCache):
    """Numba's cache of `function`, keyed on its dependencies and its compilation options.

    A failed read is a miss, and a failed write is ignored. Raises RuntimeError if no cache directory is writable.
    """

    def __init__(self, function: Callable[..., Any], njit_options: dict[str, Any]) -> None:
        super().__init__(function)
        source_stamp = hash_dependencies(function), njit_options
        self._cache_file = _VerifiedCacheFile(self._cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # The base class also imports all of Numba's implementations, which only compilation needs (0.2 s).
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception as error:  # unpickling a corrupt file can raise any exception
            logger.debug("%s: ignoring an unreadable kernel cache (%r)", self._cache_path, error)
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _VerifiedCacheFile(IndexDataCacheFile):
    """Stores each entry with its key and source hash.

    Numba writes the index before the data file and reuses the names of data files. After a failed or concurrent write,
    the index can therefore refer to the code of another version or signature.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry is not None and entry[:2] == (self._source_stamp, key) else None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # an empty index lets `save` replace a corrupt one
            return super()._load_index()
        return {}


def hash_dependencies(function: Callable[..., Any]) -> bytes:
    """Hash the source and the constants of the module of `function`, and of the kernel modules that it imports.

    Imports are followed transitively within the top-level package of `function`.
    """
    package = function.__module__.partition(".")[0]
    digest = hashlib.sha256()
    module_names = [function.__module__]
    for module_name in module_names:  # grows during the iteration
        module = sys.modules[module_name]
        digest.update(Path(module.__file__ or "").read_bytes())
        for name, value in list(vars(module).items()):
            if name.isupper():
                digest.update(_serialize_constant(value))
            dependency = _find_defining_module(value) or ""
            if dependency.partition(".")[0] == package and dependency not in module_names:
                module_names.append(dependency)
    return digest.digest()


def _find_defining_module(value: object) -> str | None:
    """Return the name of the module that defines `value`, or None if `value` cannot be part of a kernel."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, (Dispatcher, _Intrinsic)) or (isinstance(value, type) and issubclass(value, tuple)):
        return value.__module__
    # A kernel can call a plain function if the function's module has registered it with Numba.
    if isinstance(value, FunctionType) and not {"overload", "register_jitable"}.isdisjoint(value.__globals__):
        return value.__module__
    return None


def _serialize_constant(value: object) -> bytes:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return repr((value.dtype, value.shape)).encode() + value.tobytes()
    if isinstance(value, tuple):
        return b"(%b)" % b"".join(map(_serialize_constant, value))
    return f"{value!r},".encode() if isinstance(value, (Number, str, bytes)) else b""
