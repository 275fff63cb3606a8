"""Paths with special characters, and URLs, as pyogrio and pyarrow receive them."""

import socket
import traceback
from pathlib import Path

import geopandas
import pyogrio
import pytest
import shapely
from raster_server import SIGNATURE, USER_INFO, serve_directory

from roadseg.errors import InputError
from roadseg.geo.file_access import localize_input, localize_output, read_bytes
from roadseg.raster.io.source_factory import open_source

ROADS = geopandas.GeoDataFrame({"lanes": [2]}, geometry=[shapely.LineString([(0, 0), (9, 9)])], crs=32611)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The served directory and its URL."""
    directory = tmp_path_factory.mktemp("served")
    with serve_directory(directory) as url:
        yield directory, url


@pytest.mark.parametrize("suffix", [".gpkg", ".fgb", ".shp"])
@pytest.mark.parametrize("stem", ["x!y", "x;y", "x!/y", "x?a=1!y"])
def test_special_characters_are_literal(tmp_path, monkeypatch, stem, suffix):
    monkeypatch.chdir(tmp_path)
    path = Path(stem + suffix)
    path.parent.mkdir(exist_ok=True)
    with localize_output(path) as safe_path:
        pyogrio.write_dataframe(ROADS, safe_path)
    assert {str(file.relative_to(tmp_path).with_suffix("")) for file in tmp_path.rglob("*.*")} == {stem}
    with localize_input(path) as safe_path:
        table = pyogrio.read_dataframe(safe_path)
    assert table.lanes.tolist() == [2]
    assert table.crs == ROADS.crs
    assert path.is_file()


def test_file_url_and_missing_file(tmp_path):
    (tmp_path / "a b.txt").write_text("text")
    assert read_bytes((tmp_path / "a b.txt").as_uri()) == b"text"
    with pytest.raises(InputError, match="no such file"):
        read_bytes(tmp_path / "missing.txt")


@pytest.mark.parametrize("url_format", ["{url}/roads é;1.shp?" + SIGNATURE, "s3://bucket/roads é;1.shp"])
def test_shapefile_is_downloaded_with_its_sidecars(server, url_format):
    directory, url = server
    with localize_output(directory / "roads é;1.shp") as safe_path:
        pyogrio.write_dataframe(ROADS, safe_path)
    (directory / "roads é;1.cpg").unlink()
    with localize_input(url_format.format(url=url)) as path:
        assert pyogrio.read_dataframe(path).crs == ROADS.crs
    assert not path.exists()


@pytest.mark.parametrize("failure", ["503", "drop", "truncate"])
def test_failed_download_is_retried(server, failure):
    directory, url = server
    (directory / "no_ranges.bin").write_bytes(data := bytes(range(256)) * 400)
    (directory / "failures_any.txt").write_text(failure)
    assert read_bytes(f"{url}/no_ranges.bin?{SIGNATURE}") == data


def test_password_is_sent_only_in_authorization_header(server, monkeypatch):
    directory, url = server
    (directory / "private.txt").write_text("text")
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: pytest.fail(f"resolved {host}"))
    assert read_bytes(url.replace("://", f"://{USER_INFO}@") + "/private.txt") == b"text"
    with pytest.raises(InputError, match="HTTP 403") as exception_info:
        read_bytes(url.replace("://", f"://{USER_INFO}/2@") + "/private.txt")
    assert "SECRET" not in "".join(traceback.format_exception(exception_info.value))


def test_changed_object_is_downloaded_again(server):
    directory, _ = server
    for text in ("first", "the second"):
        (directory / "changing.txt").write_text(text)
        assert read_bytes("s3://bucket/changing.txt") == text.encode()


@pytest.mark.parametrize(
    ("bucket", "expected"),
    [
        ("AccessDenied", r"\(AccessDenied\).*AWS_REQUEST_PAYER"),
        ("InvalidAccessKeyId", r"\(InvalidAccessKeyId\).*AWS_ACCESS_KEY_ID"),
        ("bucket", r"\(NoSuchKey\)"),
    ],
)
def test_s3_error_names_code_and_setting(server, bucket, expected):
    for read in (read_bytes, open_source):
        with pytest.raises(InputError, match=expected):
            read(f"s3://{bucket}/missing.tif")
