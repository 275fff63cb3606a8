"""Concurrent execution of jobs. A job that fails because of its input or output does not stop the others."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.errors import InputError, OutputError, RoadsegError
from roadseg.graph.network import RoadNetwork
from roadseg.parallel.executor import Executor, open_thread_pool
from roadseg.parallel.factory import open_pool
from roadseg.pipeline.jobs import Job

MAX_CONCURRENT_JOBS = 32


@dataclass(frozen=True)
class JobResult:
    """The outcome of a job. If `network` and `error` are both None, the job was skipped."""

    job: Job
    network: RoadNetwork | None = None
    scores: dict[str, float | None] = field(default_factory=dict)
    error: Exception | None = None
    elapsed_s: float = 0.0
    details: dict[str, float] = field(default_factory=dict)  # further keys of `--json`, such as `added_km`


JobProcessor = Callable[[Job, Executor, ProgressCallback], JobResult]


@dataclass(frozen=True)
class Batch:
    """Validated jobs, the function that processes each one, and the workers to use. `job_builder` creates it."""

    jobs: Sequence[Job]
    process_job: JobProcessor
    core_count: int | None
    scheduler: str | None


def prefix_progress_labels(progress: ProgressCallback, prefix: str) -> ProgressCallback:
    return lambda label, completed, total: progress(f"{prefix}: {label}", completed, total)


def run_batch(batch: Batch, progress: ProgressCallback = ignore_progress) -> Generator[JobResult]:
    """Yield each job's result in input order. An error that would affect every job is raised instead."""
    # `block_pool` exits first. On an interrupt, that cancels the blocks of the running jobs and so ends their threads.
    with open_thread_pool(MAX_CONCURRENT_JOBS) as job_pool, open_pool(batch.core_count, batch.scheduler) as block_pool:
        run_job = partial(_run_job, batch.process_job, block_pool, progress)
        pending_jobs = iter(batch.jobs)
        # Run jobs serially until one succeeds, so that a single thread imports the libraries and compiles the kernels.
        for job in pending_jobs:
            result = run_job(job)
            yield result
            if result.network is not None:
                break
        # Run the rest concurrently, so that inference overlaps I/O. The concurrency is halved because `map` keeps
        # twice that many tasks pending.
        job_executor = replace(
            job_pool, get_concurrency=lambda: max(block_pool.get_concurrency() // 2, 1), wait_on_cancel=False
        )
        yield from job_executor.map(run_job, pending_jobs)


def _run_job(process_job: JobProcessor, executor: Executor, progress: ProgressCallback, job: Job) -> JobResult:
    start_time = time.perf_counter()
    try:
        remaining_job = job.drop_existing_outputs()
        if remaining_job is None:
            return JobResult(job)
        remaining_job.check_outputs()
        result = process_job(remaining_job, executor, prefix_progress_labels(progress, job.name))
    except Exception as error:
        if isinstance(error, RoadsegError) and not isinstance(error, InputError | OutputError):
            raise  # the options, weights, device or cluster are unusable
        result = JobResult(job, error=error)
    return replace(result, job=job, elapsed_s=time.perf_counter() - start_time)
