"""Attribute columns of networks and vector layers.

A normalized column is a 1D array of float64 (NaN is null), int64 or bool, or an object array whose values all have one
of the types str, int and bool (None is null).
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from types import NoneType
from typing import Any

import numpy as np
from numpy import ndarray

type Attributes = dict[str, ndarray]

# Computed from the geometry whenever a network is written, so they replace attributes with these names.
DERIVED_COLUMNS = ("u", "v", "length_m", "component")
# roadseg's measurements, and the number of decimals that files store.
MEASUREMENT_DECIMALS = {"length_m": 2, "width_m": 2, "confidence": 3, "bridged_m": 2}

_INT64_RANGE = range(-(2**63), 2**63)
_VALUE_TYPES = {"f": float, "i": int, "b": bool}


def normalize_column(values: ndarray | Sequence[Any]) -> ndarray:
    """Return `values` as a normalized column. Dates become ISO 8601 text, and nested or mixed values JSON text."""
    if isinstance(values, ndarray):
        if values.dtype.kind in _VALUE_TYPES:
            return values.astype(_VALUE_TYPES[values.dtype.kind], copy=False)
        values = values.tolist()
    if not set(map(type, values)) <= {str, int, bool, NoneType}:
        values = [_convert_to_builtin(value) for value in values]
    types = set(map(type, values))
    value_types = types - {NoneType}
    if int not in types or all(value in _INT64_RANGE for value in values if type(value) is int):
        if float in value_types and value_types <= {int, float}:
            return np.array(values, np.float64)
        if value_types in ({int}, {bool}):
            return np.array(values, object if NoneType in types else value_types.pop())
    return np.array([None if value is None else _convert_to_text(value) for value in values], object)


def get_value_type(column: ndarray) -> type:
    """Return the Python type of the values of a normalized column. A column of nulls is text."""
    return _VALUE_TYPES.get(column.dtype.kind) or next((type(value) for value in column if value is not None), str)


def list_values(column: ndarray) -> list[Any]:
    """Return the values of a normalized column as Python objects, with None for nulls and for infinity."""
    return (np.where(np.isfinite(column), column, np.array(None)) if column.dtype.kind == "f" else column).tolist()


def concatenate_attributes(tables: Sequence[tuple[Mapping[str, ndarray], int]]) -> Attributes:
    """Concatenate (attributes, row count) pairs. A column that a table lacks is null in that table's rows."""
    attributes = {}
    for name in dict.fromkeys(name for table, _ in tables for name in table):
        dtypes = {table[name].dtype for table, _ in tables if name in table}
        is_float = all(dtype.kind == "f" for dtype in dtypes)
        parts = [table.get(name, np.full(row_count, np.nan if is_float else None)) for table, row_count in tables]
        attributes[name] = normalize_column(np.concatenate(parts, dtype=np.float64 if is_float else object))
    return attributes


def rename_conflicting_columns[Column](
    columns: Mapping[str, Column], reserved_names: Iterable[str] = (), max_bytes: int | None = None
) -> dict[str, Column]:
    """Append `_1`, `_2`... to the names that equal, ignoring case, an earlier name or one of `reserved_names`.

    If `max_bytes` is given, names are also truncated to that length in UTF-8.
    """
    used_names, renamed = {"", *(name.casefold() for name in reserved_names)}, {}
    for name, column in columns.items():
        for index in range(len(used_names) + 1):
            suffix = f"_{index}" if index else ""
            new_name = name.encode()[: max_bytes and max_bytes - len(suffix)].decode(errors="ignore") + suffix
            if new_name.casefold() not in used_names:
                break
        used_names.add(new_name.casefold())
        renamed[new_name] = column
    return renamed


def _convert_to_builtin(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and value != value else value


def _convert_to_text(value: Any) -> str:
    if not isinstance(value, str):
        serializable = _convert_to_json(value)
        is_text = isinstance(serializable, str)
        value = serializable if is_text else json.dumps(serializable, ensure_ascii=False, default=_convert_to_json)
    return value if value.isascii() else value.encode(errors="replace").decode()  # UTF-8 has no lone surrogates


def _convert_to_json(value: Any) -> Any:
    match value:
        case ndarray() | np.generic():
            return value.tolist()
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case int() | float() | list() | tuple() | dict():
            return value
    return str(value)
