import math
from functools import partial

import numpy as np
import pytest

from roadseg import UsageError
from roadseg.common import validation


@pytest.mark.parametrize(
    ("option", "validate", "valid_values", "invalid_values"),
    [
        ("--threshold", validation.validate_threshold, [0.01, 0.99], [0, 1, math.nan]),
        ("--snap", partial(validation.validate_distance, name="--snap"), [0.1], [0, -1, math.inf, math.nan]),
        ("--rate", partial(validation.validate_positive, name="--rate"), [1e-6], [0, math.inf, math.nan]),
        ("--jobs", validation.validate_job_count, [1, np.int64(4)], [0, -1, 1.5]),
        ("--bands", validation.validate_bands, [[1], np.array([5, 3, 2])], [[], [0], [1, 2], ["red"]]),
        (
            "--bounds",
            validation.validate_bounds,
            [(0, 0, 1, 1), (179, 0, -179, 1)],
            [(0, 1, 1, 0), (0, 0, 0, 1), (0, 0, math.inf, 1), (0, 0, 1)],
        ),
    ],
)
def test_validator_rejects_only_invalid_values(option, validate, valid_values, invalid_values):
    for value in [None, *valid_values]:
        validate(value)
    for value in invalid_values:
        with pytest.raises(UsageError, match=f"^{option} must be .*, got "):
            validate(value)
