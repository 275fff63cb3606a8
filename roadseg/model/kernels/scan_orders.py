"""The scan patterns: orders in which a scan visits an image's tokens, as tables of row-major token indices."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy import ndarray

# Maps the tokens' rows and columns to their sort keys, the most significant first.
_KeyFunction = Callable[[ndarray, ndarray], tuple[ndarray, ...]]
# A key function and a slice step: 1 for ascending order, -1 for descending.
_Direction = tuple[_KeyFunction, int]

_LOCAL_WINDOW_SIZE = 4  # tokens per side of a window of the "local" pattern


def _get_row_major_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    return y, x


def _get_diagonal_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    return x - y, y


def _get_antidiagonal_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    return x + y, y


def _get_zigzag_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    return y, np.where(y % 2, -x, x)


def _get_window_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    return y // _LOCAL_WINDOW_SIZE, x // _LOCAL_WINDOW_SIZE, y, x


def _get_dilated_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    return y % 2, x % 2, y, x


def _get_hilbert_keys(y: ndarray, x: ndarray) -> tuple[ndarray, ...]:
    """Return the quadrant at each level of a Hilbert curve over the enclosing power-of-two square."""
    quadrants = []
    for level in reversed(range(max(1, int(max(y.max(), x.max())).bit_length()))):
        is_right, is_lower, low_bits = x >> level & 1, y >> level & 1, (1 << level) - 1
        quadrants.append(3 * is_right ^ is_lower)
        # Reflect and transpose the coordinates into the quadrant's own frame.
        x, y = (np.where(is_right > is_lower, low_bits - (axis & low_bits), axis & low_bits) for axis in (x, y))
        x, y = np.where(is_lower, x, y), np.where(is_lower, y, x)
    return tuple(quadrants)


def _create_bidirectional(*key_functions: _KeyFunction) -> list[_Direction]:
    """Return each of `key_functions` in ascending order, then each in descending order."""
    return [(get_keys, step) for step in (1, -1) for get_keys in key_functions]


def _create_cross_scan(get_keys: _KeyFunction) -> list[_Direction]:
    """Return four directions: `get_keys` and its transpose, each ascending and descending."""
    return _create_bidirectional(get_keys, lambda y, x: get_keys(x, y))


DIRECTIONS_BY_PATTERN: dict[str, list[_Direction]] = {
    "cross": _create_cross_scan(_get_row_major_keys),
    "uni": [(_get_row_major_keys, 1)],
    "bi": _create_bidirectional(_get_row_major_keys),
    "omni": _create_cross_scan(_get_row_major_keys) + _create_bidirectional(_get_diagonal_keys, _get_antidiagonal_keys),
    "local": _create_cross_scan(_get_window_keys),
    "fractal": _create_cross_scan(_get_hilbert_keys),
    "zigzag": _create_cross_scan(_get_zigzag_keys),
    "atrous": _create_cross_scan(_get_dilated_keys),
}


@lru_cache(maxsize=256)
def compute_token_order(pattern: str, height: int, width: int) -> ndarray:
    """Return the scan's `order` argument for `pattern`: (directions, height * width), int32."""
    y, x = np.divmod(np.arange(height * width), width)
    orders = [np.lexsort(get_keys(y, x)[::-1])[::step] for get_keys, step in DIRECTIONS_BY_PATTERN[pattern]]
    return np.stack(orders).astype(np.int32)
