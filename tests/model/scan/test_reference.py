"""The reference scan on closed-form cases: softplus(0) is ln 2, so with a rate of 1 the state halves at each token."""

import numpy as np
import pytest
import torch
from chunked_recurrence import CHUNK_LENGTH, run_chunked_recurrence

from roadseg.model.scan import reference

WEIGHT, BIAS, RATE = torch.ones(1, 1, 1), torch.zeros(1, 1), torch.ones(1, 1)


def test_scan_matches_closed_form():
    x = torch.tensor([[[1.0], [2.0], [4.0]]])
    gates = torch.tensor([0.0, 1.0, 3.0]).expand(1, 3, 1, 3)
    y = reference.run_scan(x, gates, WEIGHT, BIAS, RATE, order=torch.tensor([[2, 1, 0]]))
    assert y.flatten().tolist() == pytest.approx(3 * np.log(2) * np.array([3, 4, 4]))


def test_chunked_recurrence_matches_sequential_recurrence():
    torch.manual_seed(0)
    decays, increments = torch.rand(2, 2, 3 * CHUNK_LENGTH, 5, dtype=torch.float64)
    decays = decays**0.01  # close to 1, so that the state persists across chunks
    expected = reference._run_recurrence(decays, increments, 1)
    torch.testing.assert_close(run_chunked_recurrence(decays, increments, 1), expected)


def test_2d_scan_decays_with_manhattan_distance():
    x = torch.zeros(1, 12, 1)
    x[0, 0] = 1
    gates = torch.tensor([0.0, 1.0, 1.0]).expand(1, 12, 1, 3)
    y = reference.run_scan_2d(x, gates, WEIGHT, BIAS, RATE, height=3).view(3, 4)
    np.testing.assert_allclose(y, np.log(2) * 0.5 ** np.add.outer(range(3), range(4)), rtol=1e-6)
