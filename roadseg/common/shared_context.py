"""A reference-counted context manager for process-wide state."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class SharedContext:
    """A thread-safe, reentrant wrapper around the context that `context_factory` returns.

    The first `__enter__` enters the wrapped context and the last `__exit__` exits it, whichever threads call them.
    """

    def __init__(self, context_factory: Callable[[], AbstractContextManager[object]]) -> None:
        self._context_factory = context_factory
        self._exit_stack = ExitStack()
        self._lock = threading.Lock()
        self._reference_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._exit_stack.enter_context(self._context_factory())
            self._reference_count += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._exit_stack.close()
