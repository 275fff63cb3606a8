import pytest
from tensor_assertions import DTYPES_AND_TOLERANCES, assert_output_and_gradients_match
from torch.nn import functional as F

from roadseg.model.kernels.cpu_layers import DepthwiseConvFunction, LayerNormFunction

pytestmark = pytest.mark.parametrize(("dtype", "tolerance"), DTYPES_AND_TOLERANCES)


@pytest.mark.parametrize("shape", [(1, 1, 1, 6), (2, 5, 7, 40), (1, 70, 33, 96)])
def test_layer_norm_matches_torch(shape, dtype, tolerance):
    assert_output_and_gradients_match(
        lambda x, weight, bias: LayerNormFunction.apply(x, weight, bias, 1e-5),
        lambda x, weight, bias: F.layer_norm(x, shape[-1:], weight, bias, 1e-5),
        [shape, shape[-1:], shape[-1:]],
        dtype,
        tolerance,
    )


@pytest.mark.parametrize("kernel_size", [3, 7])
@pytest.mark.parametrize("shape", [(1, 1, 1, 12), (2, 9, 5, 40)])
def test_depthwise_convolution_matches_torch(shape, kernel_size, dtype, tolerance):
    channels = shape[-1]

    def convolve_with_torch(x, weight, bias):
        y = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=kernel_size // 2, groups=channels)
        return y.permute(0, 2, 3, 1)

    input_shapes = [shape, (channels, 1, kernel_size, kernel_size), (channels,)]
    assert_output_and_gradients_match(DepthwiseConvFunction.apply, convolve_with_torch, input_shapes, dtype, tolerance)
