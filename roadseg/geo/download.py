"""Downloading files and response headers with rasterio's GDAL, so that one configuration applies to every URL.

rasterio does not wrap these functions of GDAL's C API, so they are called through ctypes.
"""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_int, c_uint64, c_void_p
from ctypes.util import dllist
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

from rasterio.errors import RasterioIOError

from roadseg.geo.remote import (
    GDAL_ERRORS,
    call_with_credentials,
    call_with_retries,
    configure_http,
    convert_to_gdal_path,
    get_remote_file_path,
    invalidate_cache,
)

_VERSION_HEADERS = (b"etag=", b"last-modified=")


class _HttpResult(ctypes.Structure):
    """The leading fields of GDAL's CPLHTTPResult."""

    _fields_ = (
        ("status", c_int),
        ("content_type", c_char_p),
        ("error_message", c_char_p),
        ("data_length", c_int),
        ("data_capacity", c_int),
        ("data", c_void_p),
    )


def download_file(url: str, output_path: Path) -> None:
    """Copy a URL or a /vsi path to `output_path`. Raise one of GDAL_ERRORS on failure."""
    gdal_path = convert_to_gdal_path(url)
    # A plain GET also works without range requests and without a Content-Length, as in the response of an API.
    download = _fetch_url if gdal_path.startswith("/vsicurl/http") else _copy_virtual_file
    _send_request(url, partial(download, gdal_path, output_path))


def fetch_version_headers(url: str) -> list[bytes]:
    """Return the ETag and Last-Modified headers of `url`, or an empty list if it has none or the request fails."""

    def fetch_headers() -> list[bytes]:
        gdal = _load_gdal()
        gdal_path = get_remote_file_path(convert_to_gdal_path(url))
        if not (header_list := gdal.VSIGetFileMetadata(gdal_path.encode(), b"HEADERS", None)):
            return []
        headers = [header.lower() for header in takewhile(bool, header_list)]
        gdal.CSLDestroy(header_list)
        return sorted(header for header in headers if header.startswith(_VERSION_HEADERS))

    with suppress(*GDAL_ERRORS):
        return _send_request(url, fetch_headers)
    return []


def _send_request[Result](url: str, function: Callable[[], Result]) -> Result:
    """Return `function()`, with the options, credentials and retries for `url`, and without cached responses."""
    gdal_paths = [convert_to_gdal_path(url)]
    with configure_http(skip_sidecars=False):
        invalidate_cache(gdal_paths)
        return call_with_credentials(url, partial(call_with_retries, function, gdal_paths))


def _fetch_url(gdal_path: str, output_path: Path) -> None:
    gdal = _load_gdal()
    result = gdal.CPLHTTPFetch(gdal_path.removeprefix("/vsicurl/").encode(), None)
    try:
        response = result.contents
        if response.status or response.error_message:
            raise RasterioIOError((response.error_message or b"").decode(errors="replace"))
        output_path.write_bytes(ctypes.string_at(response.data, response.data_length))
    finally:
        gdal.CPLHTTPDestroyResult(result)


def _copy_virtual_file(gdal_path: str, output_path: Path) -> None:
    gdal = _load_gdal()
    gdal.VSIErrorReset()
    gdal.CPLErrorReset()
    source, target = os.fsencode(gdal_path), os.fsencode(output_path)
    succeeded = False
    if output_path.suffix.lower() == ".gdb":  # a file geodatabase is a directory
        succeeded = gdal.VSISync(source.rstrip(b"/") + b"/", target, None, None, None, None)
    elif handle := gdal.VSIFOpenExL(source, b"rb", True):
        succeeded = gdal.VSICopyFile(source, target, c_void_p(handle), c_uint64(-1), None, None, None) == 0
        gdal.VSIFCloseL(c_void_p(handle))
    if not succeeded:
        message = gdal.VSIGetLastErrorMsg() or gdal.CPLGetLastErrorMsg() or b"no such file"
        raise RasterioIOError(message.decode(errors="replace"))


@cache
def _load_gdal() -> ctypes.CDLL:
    """Return the GDAL library that rasterio has loaded. pyogrio's wheel bundles a second copy."""
    paths = [Path(path) for path in dllist() if re.match(r"(lib)?gdal\d*[-.]", Path(path).name)]
    gdal = ctypes.CDLL(str(max(paths, key=lambda path: "rasterio" in str(path.resolve()))))
    gdal.CPLHTTPFetch.restype = POINTER(_HttpResult)
    gdal.VSIGetFileMetadata.restype = POINTER(c_char_p)
    gdal.VSIFOpenExL.restype = c_void_p
    gdal.VSIGetLastErrorMsg.restype = gdal.CPLGetLastErrorMsg.restype = c_char_p
    return gdal
