"""Parsing of `-o/--output`, shared by all commands."""

import os
from dataclasses import dataclass
from pathlib import Path

from roadseg.common.atomic_write import wrap_write_errors
from roadseg.common.source_names import get_display_name, is_remote
from roadseg.common.validation import validate_path
from roadseg.errors import OutputError, UsageError

STDOUT = "-"


@dataclass(frozen=True)
class OutputLocation:
    """The parsed value of `-o`."""

    directory: Path  # receives every output file
    file: Path | None = None  # the primary output, if `-o` names a file
    is_stdout: bool = False


def parse_output_path(output: str | Path | None, *, allow_stdout: bool = False) -> OutputLocation:
    """Classify `output` as a directory, a file or stdout. None selects the current directory.

    `output` is a directory if it ends with a path separator, is an existing directory, or has no extension and does
    not exist. The caller validates the extension of a file.
    """
    validate_path(output, "output")
    text = os.fspath(output or ".")
    if is_remote(text):
        raise UsageError(f"-o {get_display_name(text)}: cannot write to a URL; write to a directory, then upload it")
    if text == STDOUT:
        if not allow_stdout:
            raise UsageError("-o -: this command cannot write its output to stdout; give a file or a directory")
        return OutputLocation(Path(), is_stdout=True)
    path = Path(text)
    with wrap_write_errors(path):
        if path.is_dir():
            return OutputLocation(path)
        exists = path.exists()
    if text.endswith(("/", os.sep)):
        if exists:
            raise OutputError(f"{path}: is a file, not a directory; choose another output with -o")
        return OutputLocation(path)
    return OutputLocation(path.parent, path) if path.suffix or exists else OutputLocation(path)
