"""Input names for messages and output files. URL credentials and query strings are secret, and are removed."""

import os
import re
from pathlib import Path, PurePath
from urllib.parse import unquote

RASTER_SUFFIXES = frozenset(
    {".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg", ".vrt", ".img", ".ntf", ".webp", ".bmp", ".gif"}
)

# The second alternative matches a password that contains an unencoded `/`, `?` or `#`. It excludes a port number.
USER_INFO_PATTERN = re.compile(r"(?<=://)(?:[^/?#\s]*@|[^/?#:\s\[]*:(?!\d*[/?#])[^@\s]*@)")

_REMOTE_PATTERN = re.compile(r"(https?|ftp|s3|gs|az)://|/vsi(curl|s3|gs|az)", re.IGNORECASE)
_OBJECT_STORE_PATTERN = re.compile(r"(s3|gs|az)://|/vsi(s3|gs|az)/", re.IGNORECASE)
# `?name=` matches without a preceding scheme, because GDAL's messages may quote only the last segment of a URL.
_QUERY_PATTERN = re.compile(r"""(://[^?\s]*|/vsicurl|(?=\?[^\s=]+=))\?[^\s'"]*[^\s'":;,]""")


def is_remote(source: object) -> bool:
    """Return True if `source` is a URL or a path in one of GDAL's network file systems."""
    return _REMOTE_PATTERN.search(str(source)) is not None and not os.path.lexists(str(source))


def get_local_path(source: str | os.PathLike[str]) -> Path | None:
    """Return the absolute path of a local path or a `file://` URL, and None for any other URL or a /vsi path."""
    text = os.fspath(source)
    if text.startswith("file:///"):
        return Path.from_uri(text)
    is_virtual = is_remote(text) or (text.startswith("/vsi") and not os.path.lexists(text))
    return None if is_virtual else Path(text).absolute()


def get_display_name(source: object) -> str:
    """Return a local path unchanged, or a URL without its credentials, query string and fragment."""
    name = str(source)
    if not is_remote(name) or _OBJECT_STORE_PATTERN.match(name):  # `?` and `#` are literal in an object key
        return name
    if name.startswith("/vsicurl?"):  # GDAL's syntax with options: /vsicurl?option=value&url=ENCODED_URL
        name = unquote(name.partition("url=")[2].partition("&")[0])
    return re.split(r"[?#]", USER_INFO_PATTERN.sub("", name))[0]


def get_file_name(source: object) -> str:
    """Return the last component of a path or URL."""
    name = get_display_name(source)
    return PurePath(unquote(name) if is_remote(source) or name.startswith("file://") else name).name


def get_stem(source: object) -> str:
    """Return the file name of a path or URL without its extension."""
    return PurePath(get_file_name(source)).stem


def redact_credentials(message: str) -> str:
    """Remove the credentials and query string of every URL in a message or traceback."""
    return _QUERY_PATTERN.sub(r"\1", USER_INFO_PATTERN.sub("", message))
