from pathlib import Path

import pytest

from roadseg import OutputError, UsageError
from roadseg.common.output_paths import OutputLocation, parse_output_path


@pytest.fixture(autouse=True)
def existing_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("existing.directory").mkdir()
    Path("existing_file").touch()


@pytest.mark.parametrize("output", [None, "new", "new/nested", "v1.2/", "existing.directory"])
def test_parse_output_path_detects_directory(output):
    assert parse_output_path(output) == OutputLocation(Path(output or "."))


@pytest.mark.parametrize("output", ["roads.gpkg", Path("new/roads.gpkg"), "existing_file"])
def test_parse_output_path_detects_file(output):
    assert parse_output_path(output) == OutputLocation(Path(output).parent, Path(output))


def test_stdout_requires_allow_stdout():
    assert parse_output_path("-", allow_stdout=True).is_stdout
    with pytest.raises(UsageError, match="stdout"):
        parse_output_path("-")


def test_file_with_trailing_slash_is_rejected():
    with pytest.raises(OutputError, match="is a file, not a directory"):
        parse_output_path("existing_file/")


def test_url_is_rejected_and_redacted():
    with pytest.raises(UsageError, match=r"^-o https:///roads\.gpkg: cannot write to a URL"):
        parse_output_path("https:///roads.gpkg?signature=SECRET")
