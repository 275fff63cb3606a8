import numpy as np
import pytest

from roadseg.errors import UsageError
from roadseg.inputs.files_from import read_input_list

ENTRIES = ["tiles/a b.tif", "déjà #1.tif", "s3://bucket/key.tif?a=1,2"]


@pytest.mark.parametrize(
    ("template", "encoding"),
    [
        ("{}\n{}\n{}", "utf-8"),
        ("{}\r\n\r\n{} \r\n{}\r\n", "utf-8-sig"),
        ('"{}"\r\n"{}"\r\n"{}"\r\n', "utf-16"),
        ("{}\0{}\0{}\0", "utf-8"),
    ],
)
def test_list_is_read_as_editors_and_shells_write_it(tmp_path, template, encoding):
    (tmp_path / "list").write_bytes(template.format(*ENTRIES).encode(encoding))
    assert read_input_list(str(tmp_path / "list")) == ENTRIES


def test_name_of_existing_file_keeps_its_spaces(tmp_path):
    path = tmp_path / "a.tif "
    path.touch()
    (tmp_path / "list").write_text(f"{path}\n")
    assert read_input_list(str(tmp_path / "list")) == [str(path)]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(b"\n \n", "lists no inputs"), (np.random.default_rng(0).bytes(1000), "not a text file")],
    ids=["blank", "binary"],
)
def test_unusable_list_is_rejected(tmp_path, content, expected_message):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(UsageError, match=expected_message):
        read_input_list(str(tmp_path / "list"))
