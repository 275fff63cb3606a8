"""Reading the list of inputs that `--files-from` names."""

import codecs
import os
import re
import sys
from pathlib import Path

from roadseg.errors import InputError, UsageError

STDIN = "-"
MAX_LIST_BYTES = 256 * 2**20
_MAX_ENTRY_LENGTH = 32_767  # the longest path on Windows, which also exceeds that of any signed URL


def read_input_list(list_path: str) -> list[str]:
    """Return the paths and URLs in the file `list_path`, or in stdin for `-`.

    Entries are separated by line breaks or, as `find -print0` writes them, by NUL. Blank lines are skipped.
    """
    name = "stdin" if list_path == STDIN else list_path
    try:
        if list_path == STDIN:
            content = sys.stdin.buffer.read(MAX_LIST_BYTES + 1)
        else:
            with Path(list_path).open("rb") as file:
                content = file.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror}); check the path of --files-from") from error
    entries = _split_entries(_decode_list(content)) if len(content) <= MAX_LIST_BYTES else None
    if entries is None or any(len(entry) > _MAX_ENTRY_LENGTH or re.search("[\x01-\x08]", entry) for entry in entries):
        raise UsageError(
            f"--files-from {name}: is not a text file of at most {MAX_LIST_BYTES // 2**20} MiB with one path per line; "
            "give a raster as an argument instead"
        )
    if not entries:
        raise UsageError(f"--files-from {name}: lists no inputs; write one path or URL per line")
    return entries


def _decode_list(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # written by `>` in Windows PowerShell
        return content.decode("utf-16", errors="replace")
    return content.removeprefix(codecs.BOM_UTF8).decode(sys.getfilesystemencoding(), errors="surrogateescape")


def _split_entries(text: str) -> list[str]:
    if "\0" in text:
        return list(filter(None, text.split("\0")))
    # Spreadsheets and Explorer's "Copy as path" add quotes, which like outer spaces can also be part of a name.
    lines = (line for line in re.split("[\r\n]", text) if line.strip())
    return [line if os.path.lexists(line) else re.sub('^"(.+)"$', r"\1", line.strip()) for line in lines]
