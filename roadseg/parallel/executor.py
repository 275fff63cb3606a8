"""Ordered parallel `map` with a bounded number of pending tasks."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from roadseg.common.warning_filters import suppress_library_warnings

# Each running block uses about 100 MB. The limit does not slow inference, which has its own threads for all cores.
MAX_LOCAL_THREADS = 12

# Set on a Dask worker to its thread count, which takes precedence over the client's `--jobs`.
worker_thread_count: ContextVar[int | None] = ContextVar("worker_thread_count", default=None)


class Executor(Protocol):
    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` in input order. On a cluster, the function, items and results must be picklable."""


class Future(Protocol):
    """The subset of `concurrent.futures.Future` that `WorkerPool` uses."""

    def result(self) -> Any: ...

    def cancel(self) -> object: ...


@dataclass(frozen=True)
class WorkerPool:
    """An `Executor` on local threads or Dask workers, shared by all jobs of a run."""

    submit: Callable[[Callable[[], Any]], Future]
    get_concurrency: Callable[[], int]  # a function, because workers can join a running cluster
    wait_on_cancel: bool = True  # whether a `map` that exits early waits for its running tasks

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` in input order, with at most `2 * get_concurrency() + 1` tasks pending.

        The bound makes memory use independent of the number of items.
        """
        pending: deque[Future] = deque()
        try:
            for item in items:
                pending.append(self.submit(partial(function, item)))
                if len(pending) > 2 * self.get_concurrency():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            self._cancel_futures(pending)

    def _cancel_futures(self, futures: Iterable[Future]) -> None:
        running = [future for future in futures if not future.cancel()]
        if not self.wait_on_cancel:
            return
        # A running task could otherwise write to a directory that the caller is about to remove.
        for future in running:
            with suppress(Exception):
                future.result()


def count_available_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def select_thread_count(jobs: int | None) -> int:
    """Return the size of the local thread pool for `--jobs`. None selects all available cores."""
    return min(jobs or count_available_cores(), MAX_LOCAL_THREADS)


@contextmanager
def open_thread_pool(thread_count: int) -> Iterator[WorkerPool]:
    """Yield a pool of local threads. They run in parallel because GDAL, Numba kernels and torch release the GIL."""
    threads = ThreadPoolExecutor(thread_count, thread_name_prefix="roadseg")
    with suppress_library_warnings:
        try:
            yield WorkerPool(threads.submit, lambda: thread_count)
        finally:
            threads.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class ThreadExecutor:
    """An `Executor` that opens a thread pool for each `map` call."""

    jobs: int | None = None

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with open_thread_pool(select_thread_count(self.jobs)) as pool:
            yield from pool.map(function, items)
