import pytest
from tensor_assertions import DTYPES_AND_TOLERANCES, assert_output_and_gradients_match
from torch.nn import functional as F

from roadseg.model.nn.upsample import convolve_upsampled, upsample_bilinear

pytestmark = [
    pytest.mark.parametrize(("dtype", "tolerance"), DTYPES_AND_TOLERANCES),
    pytest.mark.parametrize(("input_size", "output_size"), [((1, 1), (8, 8)), ((3, 5), (12, 20)), ((6, 6), (2, 11))]),
]


def upsample_with_torch(x, size):
    return F.interpolate(x, size, mode="bilinear", align_corners=False)


def test_upsample_bilinear_matches_torch(input_size, output_size, dtype, tolerance):
    assert_output_and_gradients_match(
        lambda x: upsample_bilinear(x, output_size),
        lambda x: upsample_with_torch(x, output_size),
        [(2, 50, *input_size)],
        dtype,
        tolerance,
    )


def test_convolve_upsampled_matches_torch(input_size, output_size, dtype, tolerance):
    assert_output_and_gradients_match(
        lambda x, weight: convolve_upsampled(x, weight.to(dtype), output_size),
        lambda x, weight: F.conv2d(upsample_with_torch(x, output_size), weight, padding=1),
        [(2, 5, *input_size), (7, 5, 3, 3)],
        dtype,
        tolerance,
    )
