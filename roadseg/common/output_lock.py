"""The hidden work directory of an output file, and the lock in it that excludes other runs."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from roadseg.common.atomic_write import wrap_write_errors
from roadseg.errors import OutputError

# Keeps staged paths short, because Windows limits a path to 260 characters by default.
_MAX_NAME_LENGTH = 40
_DIGEST_LENGTH = 8


def get_work_directory(output_path: Path) -> Path:
    """Return `.NAME.work` next to `output_path`. The end of a long name is replaced by its hash."""
    name = output_path.name
    if len(name) > _MAX_NAME_LENGTH:
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:_DIGEST_LENGTH]
        name = f"{name[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1]}-{digest}"
    return output_path.with_name(f".{name}.work")


@contextmanager
def lock_outputs(output_paths: Iterable[Path]) -> Iterator[None]:
    """Lock the work directory of each of `output_paths`. Not reentrant."""
    with ExitStack() as stack:
        for output_path in output_paths:
            stack.enter_context(lock_work_directory(get_work_directory(output_path), output_path))
        yield


@contextmanager
def lock_work_directory(work_directory: Path, output_path: Path) -> Iterator[None]:
    """Create and lock `work_directory`, and remove it on exit if it is empty.

    Raises `OutputError`, naming `output_path`, if another thread or process holds the lock. The operating system
    releases the lock of a process that is killed.
    """
    from filelock import FileLock, Timeout

    lock_path = work_directory / "lock"
    lock = FileLock(lock_path, blocking=False, thread_local=False)
    with wrap_write_errors(output_path):
        work_directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f"{output_path}: is locked by another roadseg run that writes it; "
                "wait for that run, or choose another output with -o"
            ) from None
    try:
        yield
    finally:
        # POSIX requires the deletion before the release, or another run could lock the file in between.
        # Windows permits it only after the release.
        if os.name == "nt":
            lock.release()
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
        with suppress(OSError):  # not empty
            work_directory.rmdir()
