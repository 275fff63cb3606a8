import numpy as np
import pytest
import torch

from roadseg.model.architectures import SCAN_PATTERNS
from roadseg.model.kernels.scan_orders import DIRECTIONS_BY_PATTERN
from roadseg.model.scan.orders import get_token_order

CPU = torch.device("cpu")


@pytest.mark.parametrize("pattern", DIRECTIONS_BY_PATTERN)
def test_directions_are_distinct_permutations(pattern):
    order = get_token_order(pattern, 7, 10, CPU)
    assert (order.sort().values == torch.arange(70)).all()
    assert len(order.unique(dim=0)) == len(order)


def test_every_scan_pattern_is_implemented():
    assert set(SCAN_PATTERNS) == {*DIRECTIONS_BY_PATTERN, "vertical-2d"}


@pytest.mark.parametrize("pattern", ["fractal", "zigzag"])
def test_continuous_patterns_visit_adjacent_tokens(pattern):
    y, x = np.divmod(get_token_order(pattern, 16, 16, CPU).numpy(), 16)
    assert (np.abs(np.diff(y)) + np.abs(np.diff(x)) == 1).all()
