"""Thread pools preserve the caller's warning filters."""

import threading
import warnings
from contextlib import ExitStack

import numpy as np
import pytest
from affine import Affine

from roadseg.parallel.executor import ThreadExecutor
from roadseg.parallel.factory import open_pool
from roadseg.raster.io.footprint import polygonize_mask

pytestmark = pytest.mark.filterwarnings("error")

TIMEOUT_S = 30


def test_concurrent_catch_warnings_does_not_change_caller_filters():
    first_entered, second_entered, first_exited = (threading.Event() for _ in range(3))

    def run_first_thread():
        with warnings.catch_warnings(action="ignore"):
            first_entered.set()
            assert second_entered.wait(TIMEOUT_S)
        first_exited.set()

    def run_second_thread():
        """Enters and exits last, so it restores the first thread's filters, which ignore every warning."""
        assert first_entered.wait(TIMEOUT_S)
        with warnings.catch_warnings(action="ignore"):
            second_entered.set()
            assert first_exited.wait(TIMEOUT_S)

    list(ThreadExecutor(2).map(lambda task: task(), [run_first_thread, run_second_thread]))
    with pytest.raises(UserWarning):
        warnings.warn("emitted by the caller", stacklevel=1)


def test_polygonize_in_threads_emits_no_warnings():
    original_filters = list(warnings.filters)
    areas = ThreadExecutor(4).map(
        lambda mask: polygonize_mask(mask, Affine.identity()).area, [np.tri(100, dtype=bool)] * 60
    )
    assert list(areas) == pytest.approx([5050] * 60, rel=0.03)
    assert warnings.filters == original_filters


def test_pools_can_close_in_any_order():
    original_filters, first_pool = list(warnings.filters), ExitStack()
    first_pool.enter_context(open_pool(1))
    with open_pool(1):
        first_pool.close()
        assert warnings.filters != original_filters
    assert warnings.filters == original_filters
