"""A `WorkerPool` on a Dask cluster."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

lazy from distributed import KilledWorker, get_worker
lazy from distributed.client import ClosedClientError
lazy from distributed.comm import CommClosedError

from roadseg.errors import RoadsegError, UsageError
from roadseg.parallel.executor import WorkerPool, worker_thread_count

logger = logging.getLogger("roadseg")

CONNECT_TIMEOUT_S = 15
THREAD_COUNT_REFRESH_S = 10


@contextmanager
def _wrap_cluster_errors(address: str) -> Iterator[None]:
    """Convert Dask's exceptions into a `RoadsegError` that names the scheduler."""
    try:
        yield
    except KilledWorker as error:
        raise RoadsegError(
            f"{address}: several workers died on the same block; check their logs, memory and roadseg installation"
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise RoadsegError(
            f"{address}: lost the connection to the scheduler; rerun to resume from the completed blocks"
        ) from error


@dataclass(frozen=True)
class _DaskFuture:
    """Adapts a `distributed.Future` to the `Future` protocol."""

    address: str
    future: Any

    def result(self) -> Any:
        with _wrap_cluster_errors(self.address):
            return self.future.result()

    def cancel(self) -> None:
        self.future.release()


def _run_on_worker(task: Callable[[], Any]) -> Any:
    # Dask sets OMP_NUM_THREADS to 1, which would restrict inference to one of the worker's cores.
    worker_thread_count.set(get_worker().state.nthreads)
    return task()


@contextmanager
def open_dask_pool(address: str) -> Iterator[WorkerPool]:
    """Yield a pool on the Dask scheduler at `address`.

    The scheduler retries the tasks of a worker that dies. Retries are safe because blocks are written atomically.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError(
            "--scheduler requires Dask; in roadseg's source directory, run: pip install '.[dask]'"
        ) from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise RoadsegError(f"--scheduler {address}: cannot connect to a Dask scheduler; check the address") from error

    def submit_task(task: Callable[[], Any]) -> _DaskFuture:
        with _wrap_cluster_errors(address):
            return _DaskFuture(address, client.submit(partial(_run_on_worker, task), key=f"roadseg-{uuid4().hex}"))

    @lru_cache(maxsize=1)
    def count_cluster_threads(refresh_period: int) -> int:
        """`refresh_period` is only the cache key: it limits the rate of requests to the scheduler."""
        with _wrap_cluster_errors(address):
            return sum(client.nthreads().values())

    def get_concurrency() -> int:
        thread_count = count_cluster_threads(int(time.monotonic() // THREAD_COUNT_REFRESH_S))
        # Tasks complete out of order but are consumed in order, so a longer queue is needed to keep workers busy.
        return 2 * max(thread_count, 1)

    with client:
        if not client.nthreads():
            logger.warning("%s: the scheduler has no workers; waiting for one to join", address)
        yield WorkerPool(submit_task, get_concurrency, wait_on_cancel=False)
