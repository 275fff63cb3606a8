"""A loopback HTTP server for one directory. It requires credentials, serves byte ranges and can inject failures."""

import base64
import os
import re
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

SIGNATURE = "sig=SECRET"
USER_INFO = "user:SECRET@1"  # for basic authentication
S3_MESSAGES = {
    "AccessDenied": "Access Denied",
    "InvalidAccessKeyId": "The AWS Access Key Id you provided does not exist in our records.",
    "NoSuchKey": "The specified key does not exist.",
}
FAILURES_LOCK = threading.Lock()  # GDAL requests several ranges concurrently


@contextmanager
def serve_directory(directory):
    """Serve `directory` and yield its URL. A request needs the query SIGNATURE, USER_INFO or an S3 signature.

    Each word of the file `failures.txt`, an HTTP status or "drop", fails one request for a range beyond the header.
    Each word of `failures_any.txt` fails one request of any kind. "truncate" sends half of the response.
    A file whose name starts with "no_ranges" is served without range support.
    `s3://bucket/NAME` is the file NAME, and a bucket that is named like a key of S3_MESSAGES responds with that error.
    """
    # A separate process, because some rasterio calls hold the GIL while they wait for a response.
    with subprocess.Popen([sys.executable, __file__], cwd=directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = f"127.0.0.1:{server.stdout.readline().strip()}"
            environment = {
                "no_proxy": "127.0.0.1",
                "AWS_S3_ENDPOINT": address,
                "AWS_HTTPS": "NO",
                "AWS_VIRTUAL_HOSTING": "FALSE",
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "SECRET",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            with mock.patch.dict(os.environ, environment):
                yield f"http://{address}"
        finally:
            server.terminate()


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.lstrip("/").partition("?")
        name, authorization = unquote(path), self.headers.get("Authorization", "")
        if authorization.startswith("AWS4"):
            bucket, _, name = name.partition("/")
            if bucket != "bucket" or not Path(name).is_file():
                return self.send_s3_error(*((404, "NoSuchKey") if bucket == "bucket" else (403, bucket)))
        elif query != SIGNATURE and authorization != f"Basic {base64.b64encode(USER_INFO.encode()).decode()}":
            return self.send_error(403)
        if not Path(name).is_file():
            return self.send_error(404)
        data = Path(name).read_bytes()
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        byte_range = None if name.startswith("no_ranges") else byte_range
        start, stop = (int(byte_range[1]), min(int(byte_range[2]) + 1, len(data))) if byte_range else (0, len(data))
        failure = self.pop_failure("failures_any.txt") or (start and self.pop_failure("failures.txt"))
        if failure and failure != "truncate":
            return None if failure == "drop" else self.send_error(int(failure))
        self.send_response(206 if byte_range else 200)
        self.send_header("ETag", f'"{zlib.crc32(data)}"')
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(stop - start))
        if byte_range:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.end_headers()
        self.wfile.write(data[start : (start + stop) // 2 if failure else stop])

    def do_HEAD(self):
        self.send_error(403)  # as for a URL that is signed for GET

    def send_s3_error(self, status, code):
        message = S3_MESSAGES[code]
        body = f'<?xml version="1.0"?><Error><Code>{code}</Code><Message>{message}</Message></Error>'.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def pop_failure(self, file_name):
        path = Path(file_name)
        with FAILURES_LOCK:
            failures = path.read_text().split() if path.exists() else []
            if failures:
                path.write_text("\n".join(failures[1:]))
        return failures[0] if failures else None

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), RangeRequestHandler)
    server.handle_error = lambda *_: None  # clients close the connection when they have the headers
    print(server.server_port, flush=True)
    server.serve_forever()
