"""Fuzzing of the pack and `dataset.toml` readers. Each input must be read, or raise InputError, in bounded memory."""

import faulthandler
import io
import json
import random
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from training_data import load_split, sample_batch

from roadseg.errors import InputError
from roadseg.training.data.set_config import read_set_config

STORED_PACK_PATH = Path(__file__).with_name("format_2.pack")
MUTATION_COUNT = 150
MAX_PEAK_BYTES = 100e6
TIMEOUT_S = 600  # ends a hang; it does not measure speed
JSON_VALUES = [None, True, 0, -1, 1e-300, 1e300, 10**400, float("nan"), "", "training/0/1", [], [1], [[]], {}, {"a": 1}]
TOML_VALUES = ["true", "-1", "1e400", "nan", "9" * 5000, "0x" + "f" * 5000, "1979-05-27", '"\\n"', "{a=1}", "[" * 5000]


@pytest.fixture(autouse=True)
def resource_limits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faulthandler.dump_traceback_later(TIMEOUT_S, exit=True, file=2)
    tracemalloc.start()
    yield
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    faulthandler.cancel_dump_traceback_later()
    assert peak_bytes < MAX_PEAK_BYTES


def mutate_bytes(content, rng):
    """Return `content` with a few bytes replaced, inserted or deleted, or truncated."""
    start = rng.randrange(len(content))
    length = rng.choice([1, 1, 2, 4])
    return content[:start] + rng.randbytes(length) + content[start + rng.choice([length] * 4 + [0, 9, len(content)]) :]


def generate_json_mutations(value):
    """Yield copies of `value` in which one node is replaced by each of `JSON_VALUES`."""
    yield from JSON_VALUES
    if isinstance(value, dict):
        for key, child in value.items():
            yield from ({**value, key: mutated} for mutated in generate_json_mutations(child) if key != "validation")
    elif isinstance(value, list):
        yield from ([mutated, *value[1:]] for mutated in generate_json_mutations(value[0]))


def read_stored_members():
    with zipfile.ZipFile(STORED_PACK_PATH) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(members):
    with zipfile.ZipFile("mutated.pack", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def assert_pack_is_usable_or_rejected():
    with suppress(InputError):
        assert sample_batch(load_split("mutated.pack").training, 1, 8, strength=None).pixels.isfinite().all()


def encode_png(shape):
    buffer = io.BytesIO()
    Image.fromarray(np.zeros(shape, np.uint8)).save(buffer, "png")
    return buffer.getvalue()


@pytest.mark.slow
def test_mutated_archive_and_members():
    rng, members = random.Random(0), read_stored_members()
    for _ in range(MUTATION_COUNT):
        Path("mutated.pack").write_bytes(mutate_bytes(STORED_PACK_PATH.read_bytes(), rng))
        assert_pack_is_usable_or_rejected()
        name = rng.choice(sorted(members))
        write_members(members | {name: mutate_bytes(members[name], rng)})
        assert_pack_is_usable_or_rejected()


@pytest.mark.slow
def test_mutated_index_values():
    members = read_stored_members()
    for index in generate_json_mutations(json.loads(members["index.json"]) | {"weights": {"one": 2}}):
        write_members(members | {"index.json": json.dumps(index)})
        assert_pack_is_usable_or_rejected()


@pytest.mark.parametrize(
    ("name", "build_content", "message"),
    [
        ("index.json", lambda: "[" * 100_000, "corrupt"),
        ("training/0/1.lines", lambda: bytes(2**25), "limit of 33554432 bytes"),
        ("training/0/1.lines", lambda: bytes(2**20), "line segments"),
        ("training/0/1.lines", lambda: np.array([0, 0, 30_000, 0], "<i2").tobytes(), "limit of 64 px"),
        ("training/0/1.png", lambda: encode_png((2, 2049)), "limit of 2048 px"),
        ("training/0/1.png", lambda: encode_png((8, 8)), "differ in size"),
    ],
)
def test_member_past_limit_is_rejected(name, build_content, message):
    write_members(read_stored_members() | {name: build_content()})
    with pytest.raises(InputError, match=message):
        load_split("mutated.pack")


def test_mutated_dataset_toml():
    rng, path = random.Random(0), Path("dataset.toml")
    contents = [f"{key} = {value}".encode() for key in ("pixel_size_m", "labels", "weight") for value in TOML_VALUES]
    contents += [b"a." * 8000 + b"a = 1", b"#" * 10**6]
    contents += [
        mutate_bytes(b'pixel_size_m = 0.5\nlabels = "surface"\nweight = 2', rng) for _ in range(MUTATION_COUNT)
    ]
    for content in contents:
        path.write_bytes(content)
        with suppress(InputError):
            assert 0.001 <= read_set_config(path).weight <= 1000
