"""The `dataset.toml` of a set."""

import reprlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from roadseg.errors import InputError
from roadseg.geo.grid import MAX_PIXEL_SIZE_M, MIN_PIXEL_SIZE_M
from roadseg.training.data.samples import SET_WEIGHT_RANGE, is_number_in_range

CONFIG_NAME = "dataset.toml"
MASK_KINDS = ("surface", "centreline")
_MAX_CONFIG_BYTES = 16_384
_RANGE_BY_KEY = {"pixel_size_m": (MIN_PIXEL_SIZE_M, MAX_PIXEL_SIZE_M), "weight": SET_WEIGHT_RANGE}


@dataclass(frozen=True)
class SetConfig:
    """The settings in a `dataset.toml`. None defers to the command's options."""

    pixel_size_m: float | None = None
    mask_kind: str | None = None
    weight: float = 1.0


def read_set_config(path: Path) -> SetConfig:
    """Read the `dataset.toml` at `path`, in UTF-8 or UTF-16. Raises InputError if it is invalid."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_CONFIG_BYTES + 1)
        if len(content) > _MAX_CONFIG_BYTES:
            raise InputError(f"{path}: is larger than the limit of {_MAX_CONFIG_BYTES} bytes; shorten it")
        # Windows PowerShell 5 writes UTF-16. Only comments can contain text in a legacy encoding.
        encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        config = tomllib.loads(content.decode(encoding, errors="replace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check its permissions") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML ({error}); correct the syntax") from error

    mask_kind = config.pop("labels", None)
    if mask_kind not in (None, *MASK_KINDS):
        raise InputError(f"{path}: labels must be {' or '.join(map(repr, MASK_KINDS))}, got {reprlib.repr(mask_kind)}")
    for key, value in config.items():
        if key not in _RANGE_BY_KEY:
            raise InputError(f"{path}: unknown key {key!r}; the valid keys are pixel_size_m, labels and weight")
        low, high = _RANGE_BY_KEY[key]
        if not is_number_in_range(value, low, high):
            raise InputError(f"{path}: {key} must be a number from {low:g} to {high:g}")
    return SetConfig(mask_kind=mask_kind, **config)
