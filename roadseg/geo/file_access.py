"""Converting users' paths and URLs to local paths that every library interprets literally.

pyogrio parses a path as a URI, so that `x!y.fgb` means `y.fgb`. It also has its own GDAL configuration, and pyarrow
has its own network clients. Both therefore receive only plain local paths.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from roadseg.common.atomic_write import describe_missing_path
from roadseg.common.source_names import get_display_name, get_file_name, get_local_path
from roadseg.errors import InputError
lazy from roadseg.geo.download import download_file
lazy from roadseg.geo.remote import GDAL_ERRORS, describe_remote_error, find_http_status, get_root_message

_URI_CHARACTERS = re.compile(r"[!;?\t\r\n]")
_SIDECAR_SUFFIXES = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".tab": (".map", ".dat", ".id"), ".mif": (".mid",)}


@contextmanager
def localize_input(path_or_url: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a local path with the contents and the extension of `path_or_url`, and its sidecar files beside it.

    Raise InputError if the input is missing or cannot be downloaded.
    """
    name, path = get_display_name(path_or_url), get_local_path(path_or_url)
    if path is not None and not path.exists():
        raise InputError(f"{name}: {describe_missing_path(path, 'file')}")
    if path is not None and not _needs_alias(path):
        yield path
        return
    with TemporaryDirectory(prefix="roadseg-") as directory:
        alias = Path(directory, _sanitize_name(get_file_name(path_or_url)))
        if path is None:
            _download_with_sidecars(os.fspath(path_or_url), alias)
        else:
            for sibling in path.parent.iterdir():
                if sibling.name == path.name or sibling.name.startswith((f"{path.stem}.", f"{path.name}-")):
                    _replace_stem(sibling, path, alias).symlink_to(sibling)
        yield alias


def read_bytes(path_or_url: str | os.PathLike[str]) -> bytes:
    """Return the contents of a file or URL. Raise InputError if it cannot be read."""
    try:
        with localize_input(path_or_url) as path:
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"{get_display_name(path_or_url)}: cannot be read ({error.strerror}); check it") from error


@contextmanager
def localize_output(output_path: Path) -> Iterator[Path]:
    """Yield a path through which pyogrio can create or update `output_path` and its sidecar files."""
    output_path = output_path.absolute()
    if not _needs_alias(output_path):
        yield output_path
        return
    with TemporaryDirectory(prefix="roadseg-") as directory:
        alias = Path(directory, _sanitize_name(output_path.name))
        if output_path.exists():
            shutil.copyfile(output_path, alias)
        yield alias
        for written_path in alias.parent.iterdir():
            shutil.move(written_path, _replace_stem(written_path, alias, output_path))


def _needs_alias(path: Path) -> bool:
    # pyogrio does not parse a path that starts with a drive letter.
    return not path.drive and _URI_CHARACTERS.search(str(path)) is not None


def _sanitize_name(file_name: str) -> str:
    """Replace the characters that are special in a URI or invalid in a Windows file name."""
    return re.sub(r'[!;?<>:"|*/\\\x00-\x1f]', "_", file_name) or "download"


def _replace_stem(sidecar_path: Path, old_path: Path, new_path: Path) -> Path:
    """Return the path that is to `new_path` what `sidecar_path` is to `old_path`."""
    if sidecar_path.name == old_path.name:
        return new_path
    return new_path.with_name(new_path.stem + sidecar_path.name.removeprefix(old_path.stem))


def _download_with_sidecars(url: str, output_path: Path) -> None:
    suffix = output_path.suffix
    sidecar_suffixes = [
        text.upper() if suffix.isupper() else text for text in _SIDECAR_SUFFIXES.get(suffix.lower(), ())
    ]
    for file_suffix in (suffix, *sidecar_suffixes):
        file_url = re.sub(rf"{re.escape(suffix)}(?=$|[?#&])", file_suffix, url, count=1)
        try:
            download_file(file_url, output_path.with_suffix(file_suffix))
        except GDAL_ERRORS as error:
            message = get_root_message(error)
            # Object stores respond with 403 to a missing key, unless the client may list the bucket.
            is_missing = find_http_status(message) in (403, 404) or re.search("not exist|no such|Denied", message)
            if file_suffix == suffix or not is_missing:
                # GDAL's message can contain the URL with its credentials, so the error is not chained.
                problem = describe_remote_error("cannot be downloaded", message)
                raise InputError(f"{get_display_name(file_url)}: {problem}") from None
