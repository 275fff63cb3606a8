"""Assertions that compare a custom kernel with the torch operation that it replaces."""

import torch

DTYPES_AND_TOLERANCES = [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)]


def assert_max_error(actual, expected, tolerance):
    """Assert equal shapes, and a maximum error of `tolerance` times the largest magnitude in `expected`."""
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def assert_output_and_gradients_match(function, reference_function, input_shapes, dtype, tolerance):
    """Compare both functions on random inputs. The first input of `function` is `dtype`; the reference uses float64."""
    torch.manual_seed(0)
    inputs = [(torch.randn(shape) + 0.5).to(dtype).float().requires_grad_() for shape in input_shapes]
    outputs = function(inputs[0].to(dtype), *inputs[1:]), reference_function(*(tensor.double() for tensor in inputs))
    grad_y = torch.randn(outputs[1].shape)
    results = [(y, *torch.autograd.grad(y, inputs, grad_y.to(y.dtype))) for y in outputs]
    for actual, expected in zip(*results, strict=True):
        assert_max_error(actual, expected, tolerance)
