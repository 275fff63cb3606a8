"""Atomic file output and overwrite protection."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from roadseg.common.source_names import get_local_path
from roadseg.errors import OutputError

FileId = tuple[int, int]  # (device, inode)


def get_file_ids(paths: Iterable[object]) -> set[FileId]:
    """Return the IDs of the local files among `paths`, skipping URLs, directories, missing files and objects.

    Comparing IDs instead of paths detects symbolic links, hard links and different spellings of one path.
    """
    local_paths = filter(None, (get_local_path(path) for path in paths if isinstance(path, (str, os.PathLike))))
    return {(stat.st_dev, stat.st_ino) for stat in map(os.stat, filter(os.path.isfile, local_paths))}


def describe_missing_path(path: str | Path, expected_kind: str = "file or directory") -> str:
    """Return the problem and the remedy for a `path` whose `exists()` is False.

    `exists()` is also False if a parent directory denies access, which needs a different remedy.
    """
    try:
        Path(path).stat()
    except OSError as error:
        if isinstance(error, PermissionError):
            return "permission denied; check the permissions of its parent directories"
    return f"no such {expected_kind}; check the path"


def check_output_path(output_path: Path, *, overwrite: bool = False, input_paths: Iterable[str | Path] = ()) -> None:
    """Raise `OutputError` if `output_path` is one of `input_paths`, is a directory, or exists without `overwrite`."""
    if not os.path.lexists(output_path):
        return
    remedy = "choose another output with -o"
    if get_file_ids([output_path]) & get_file_ids(input_paths):
        raise OutputError(f"{output_path}: is an input file, which is never overwritten; {remedy}")
    if output_path.is_dir():
        raise OutputError(f"{output_path}: is a directory; {remedy}")
    if not overwrite:
        raise OutputError(f"{output_path}: already exists; pass --overwrite to replace it, or {remedy}")


@contextmanager
def wrap_write_errors(output_path: str | Path) -> Iterator[None]:
    """Convert an `OSError` into an `OutputError` that names `output_path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"{output_path}: cannot be written ({error.strerror or error}); check the directory and its free space"
        ) from error


@contextmanager
def stage_output(output_path: Path) -> Iterator[Path]:
    """Yield a temporary path with the file name of `output_path`, in a hidden directory next to it.

    On success, every file in that directory (a Shapefile has several) moves to the directory of `output_path`.
    On an exception, the files are deleted.
    """
    # Not `mkdtemp`: on Windows, files keep its owner-only permissions after they are moved.
    staging_directory = output_path.parent / f".roadseg-{secrets.token_hex(4)}"
    with wrap_write_errors(output_path):
        staging_directory.mkdir(parents=True)
        try:
            yield staging_directory / output_path.name
            move_staged_files(staging_directory, output_path)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def move_staged_files(staging_directory: Path, primary_path: Path) -> None:
    """Move the files in `staging_directory` to the directory of `primary_path`.

    The file named like `primary_path` moves last, so its existence implies that the other files are complete.
    """
    for staged_path in sorted(staging_directory.iterdir(), key=lambda path: path.name == primary_path.name):
        staged_path.replace(primary_path.with_name(staged_path.name))
