"""The policy for URLs: their GDAL paths, HTTP options, credentials, retries and error messages."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

import rasterio
import rasterio.cache
from rasterio._err import CPLE_BaseError
from rasterio.env import ensure_env_with_credentials, get_gdal_config
from rasterio.errors import RasterioError

from roadseg.common.source_names import USER_INFO_PATTERN, redact_credentials

GDAL_ERRORS = (RasterioError, CPLE_BaseError)

_HTTP_OPTIONS = {
    "CPL_VSIL_CURL_USE_HEAD": "NO",  # a URL that is signed for GET rejects HEAD
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.3",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "VRT_NUM_THREADS": "1",  # these options are thread-local, so a VRT's own threads would lack them
}
_RETRY_DELAYS_S = (0.25, 1.0)
_RESERVED_CHARACTERS = "%!$&'()*+,;=:"

_ANONYMOUS_REMEDY = "or set AWS_NO_SIGN_REQUEST=YES for a public bucket"
_KEY_REMEDY = f"check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, {_ANONYMOUS_REMEDY}"
# (pattern in GDAL's message, S3 error code, remedy). For some codes, GDAL reports only S3's description.
_S3_ERRORS = (
    ("InvalidAccessKeyId|Access Key Id", "InvalidAccessKeyId", _KEY_REMEDY),
    ("SignatureDoesNotMatch|request signature we calculated", "SignatureDoesNotMatch", _KEY_REMEDY),
    ("ExpiredToken|token has expired", "ExpiredToken", "renew the credentials and AWS_SESSION_TOKEN"),
    ("AWS_SECRET_ACCESS_KEY|No valid AWS credentials", "no AWS credentials", _KEY_REMEDY),
    (
        "Access ?Denied|Requester Pays",
        "AccessDenied",
        "set AWS_PROFILE to credentials that may read it, set AWS_REQUEST_PAYER=requester for a requester-pays "
        f"bucket, {_ANONYMOUS_REMEDY}",
    ),
    ("BucketNotFound|bucket does not exist", "NoSuchBucket", "check the bucket name and AWS_S3_ENDPOINT"),
    ("ObjectNotFound|key does not exist", "NoSuchKey", "check the object key"),
)


def convert_to_gdal_path(url: str) -> str:
    """Return the /vsi path of `url`. rasterio's own conversion would drop text after `;` or `#` in an object key."""
    scheme, _, location = url.partition("://")
    if (scheme := scheme.lower()) in ("s3", "gs", "az"):
        return f"/vsi{scheme}/{location}"
    if scheme not in ("http", "https", "ftp"):
        return url
    # libcurl sends the user information only in the Authorization header, but rejects unencoded delimiters in it.
    url = USER_INFO_PATTERN.sub(
        lambda match: f"{quote(match[0][:-1], _RESERVED_CHARACTERS)}@", f"{scheme}://{location}"
    )
    return "/vsicurl/" + quote(url.partition("#")[0], _RESERVED_CHARACTERS + "/?@[]")


@contextmanager
def apply_default_options(options: dict[str, str]) -> Iterator[None]:
    """Apply the GDAL configuration `options` that the user has not set."""
    with rasterio.Env(**{name: value for name, value in options.items() if get_gdal_config(name) is None}):
        yield


@contextmanager
def configure_http(*, skip_sidecars: bool = True) -> Iterator[None]:
    """Apply the HTTP options. `skip_sidecars` saves the requests for sidecar files, but also hides local ones."""
    for logger_name in ("rasterio._env", "rasterio._err", "rasterio._base"):
        logging.getLogger(logger_name).addFilter(_redact_log_record)
    sidecar_options = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"} if skip_sidecars else {}
    with apply_default_options(_HTTP_OPTIONS | sidecar_options):
        yield


def call_with_credentials[Result](url: str, function: Callable[[], Result]) -> Result:
    """Return `function()`, with the cloud credentials that `rasterio.open(url)` would use."""
    return ensure_env_with_credentials(lambda _: function())(url)


def call_with_retries[Result](function: Callable[[], Result], gdal_paths: list[str]) -> Result:
    """Return `function()`, which reads `gdal_paths`, and repeat it after a GDAL error that may be transient.

    GDAL retries some HTTP statuses, but not a dropped connection, and not in every kind of read.
    """
    for delay_s in _RETRY_DELAYS_S:
        try:
            return function()
        except GDAL_ERRORS as error:
            message = get_root_message(error)
            if _find_s3_error(message) or find_http_status(message) in (400, 401, 403, 404, 410):
                raise
        time.sleep(delay_s)
        invalidate_cache(gdal_paths)  # GDAL also caches failures
    return function()


def invalidate_cache(gdal_paths: list[str]) -> None:
    """Discard GDAL's cached responses for `gdal_paths`, or for the remote archives that contain them."""
    for gdal_path in gdal_paths:
        rasterio.cache.invalidate(get_remote_file_path(gdal_path))


def get_remote_file_path(gdal_path: str) -> str:
    """Return the path of the remote archive that contains `gdal_path`, or `gdal_path` if it is not in one."""
    match = re.match(r"/vsi(?:zip|tar|gzip)/\{?/?(vsi.*?\.(?:zip|tar|tgz|gz)(?=$|[/}]))", gdal_path, re.IGNORECASE)
    return f"/{match[1]}" if match else gdal_path


def get_root_message(error: BaseException) -> str:
    """Return the message of the root cause of `error` on one line, with the credentials of any URL redacted."""
    while error.__cause__:
        error = error.__cause__
    return redact_credentials(" ".join(str(error).split())).rstrip(".")


def find_http_status(gdal_message: str) -> int | None:
    """Return the HTTP error status that `gdal_message` reports, if any."""
    match = re.search(r"(?:response|error) code(?: on \S+)?\D{0,3}([45]\d\d)\b", gdal_message)
    return int(match[1]) if match else None


def describe_remote_error(problem: str, gdal_message: str) -> str:
    """Return "`problem` (cause); remedy" for a failed request."""
    if "Range downloading not supported" in gdal_message:
        return "the server does not support HTTP range requests; download it first"
    if s3_error := _find_s3_error(gdal_message):
        cause, remedy = s3_error
    elif status := find_http_status(gdal_message):
        cause = f"HTTP {status}"
        remedy = "run again later" if status >= 429 else "check the URL, its credentials and its expiry time"
    else:
        cause, remedy = gdal_message or "no response", "check the URL, its credentials and the connection"
    return f"{problem} ({cause}); {remedy}"


def _find_s3_error(gdal_message: str) -> tuple[str, str] | None:
    return next(((code, remedy) for pattern, code, remedy in _S3_ERRORS if re.search(pattern, gdal_message)), None)


def _redact_log_record(record: logging.LogRecord) -> bool:
    """Remove credentials from `record`. GDAL's warnings, such as those about retries, contain the full URL."""
    record.msg, record.args = redact_credentials(record.getMessage()), ()
    return True
