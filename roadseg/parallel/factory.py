"""Selection of the worker pool from `--jobs` and `--scheduler`."""

from contextlib import AbstractContextManager

from roadseg.parallel.executor import WorkerPool, open_thread_pool, select_thread_count
lazy from roadseg.parallel.dask_executor import open_dask_pool


def open_pool(jobs: int | None = None, scheduler: str | None = None) -> AbstractContextManager[WorkerPool]:
    """Open a pool on the Dask cluster at address `scheduler`, or on `jobs` local threads if `scheduler` is None."""
    if scheduler is None:
        return open_thread_pool(select_thread_count(jobs))
    return open_dask_pool(scheduler)
