"""Tests of the CUDA kernels that need no GPU: they run in Triton's interpreter, and compile for real targets."""

import ast
import importlib.util
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from chunked_recurrence import run_chunked_recurrence

from roadseg.model.scan import reference
from roadseg.model.scan.fused import FusedScanFunction
from roadseg.model.scan.verification import compute_relative_error

CPU = torch.device("cpu")
COMPUTE_CAPABILITIES = (80, 90)
# Shape, scan pattern, dtype and chunks per program.
SCAN_CASES = [
    ((1, 1, 1, 1), "uni", torch.float32, 16),
    ((2, 7, 19, 12), "uni", torch.float32, 16),
    ((1, 5, 15, 20), "bi", torch.float32, 16),
    ((1, 33, 35, 20), "uni", torch.float32, 16),  # several programs along both the tokens and the channels
    ((1, 256, 256, 6), "uni", torch.float32, 2048),  # one large program, because interpretation costs per instruction
    ((1, 9, 8, 20), "uni", torch.bfloat16, 16),
]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is available only on Linux"),
]


def call_in_subprocess(function, *args, interpret):
    """Return `function(*args)` from a new process, because Triton reads `TRITON_INTERPRET` at import."""
    code = f"import runpy; print(runpy.run_path({__file__!r})[{function.__name__!r}](*{args!r}))"
    environment = {**os.environ, "TRITON_INTERPRET": str(int(interpret)), "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return ast.literal_eval(result.stdout)


def compute_scan_errors():
    """Return the relative error for each of `SCAN_CASES`."""
    from roadseg.model.scan import cuda

    reference._run_recurrence = run_chunked_recurrence  # affects only this subprocess
    scan_function, errors = partial(FusedScanFunction.apply, cuda), []
    for shape, pattern, dtype, program_chunks in SCAN_CASES:
        cuda.PROGRAM_CHUNKS = cuda.constexpr(program_chunks)
        errors.append(compute_relative_error(scan_function, CPU, shape, pattern=pattern, dtype=dtype))
    return errors


def compute_layer_norm_errors(device_name):
    """Return the largest relative errors in float32 and in bfloat16."""
    from roadseg.model.kernels import cuda_layers

    device, shapes = torch.device(device_name), ((1, 3), (2, 7, 19, 40), (3, 5, 768))
    return [
        max(cuda_layers.compute_relative_error(device, shape, dtype) for shape in shapes)
        for dtype in (torch.float32, torch.bfloat16)
    ]


def compute_all_errors():
    return {"scan": compute_scan_errors(), "layer_norm": compute_layer_norm_errors("cpu")}


@pytest.fixture(scope="module")
def interpreter_errors():
    return call_in_subprocess(compute_all_errors, interpret=True)


def test_interpreted_scan_matches_reference(interpreter_errors):
    *float32_errors, bfloat16_error = interpreter_errors["scan"]
    assert max(float32_errors) < 1e-4
    assert bfloat16_error < 5e-3


def test_interpreted_layer_norm_matches_torch(interpreter_errors):
    float32_error, bfloat16_error = interpreter_errors["layer_norm"]
    assert float32_error < 1e-5
    assert bfloat16_error < 1e-2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
def test_cuda_layer_norm_matches_torch():
    float32_error, bfloat16_error = call_in_subprocess(compute_layer_norm_errors, "cuda", interpret=False)
    assert float32_error < 1e-5
    assert bfloat16_error < 1e-2


def compile_kernels():
    """Return the sizes of the binaries for each compute capability.

    The real launch code runs against a stub driver, and each launch stops after compilation.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    from roadseg.model.kernels import cuda_layers
    from roadseg.model.scan import cuda

    binary_sizes = {capability: [] for capability in COMPUTE_CAPABILITIES}

    def compile_without_launch(run_kernel, *args, warmup, **options):
        capability = triton.runtime.driver.active.get_current_target().arch
        compiled_kernel = run_kernel(*args, warmup=True, **options)
        assert compiled_kernel.metadata.target.arch == capability
        binary_sizes[capability].append(len(compiled_kernel.asm["cubin"]))

    scan_kernels = cuda.reduce_chunks, cuda.propagate_states, cuda.scan_chunks, cuda.compute_gradients
    for kernel in (*scan_kernels, cuda_layers.normalize_rows, cuda_layers.compute_norm_gradients):
        kernel.run = partial(compile_without_launch, kernel.run)
    # Triton caches the target per device index, so each capability gets its own.
    for device_index, capability in enumerate(COMPUTE_CAPABILITIES):
        stub_driver = SimpleNamespace(
            get_current_device=partial(int, device_index),
            get_current_stream=lambda _: 0,
            get_current_target=partial(GPUTarget, "cuda", capability, 32),
        )
        triton.runtime.driver.set_active(stub_driver)
        for shape, dtype in (((1, 16, 16, 40), torch.bfloat16), ((1, 1, 1, 768), torch.float32)):
            compute_relative_error(partial(FusedScanFunction.apply, cuda), CPU, shape, pattern="bi", dtype=dtype)
            cuda_layers.compute_relative_error(CPU, shape, dtype)
    return binary_sizes


@pytest.fixture(scope="module")
def binary_sizes():
    return call_in_subprocess(compile_kernels, interpret=False)


@pytest.mark.parametrize("capability", COMPUTE_CAPABILITIES)
def test_kernels_compile_ahead_of_time(binary_sizes, capability):
    assert len(binary_sizes[capability]) == 18
    assert min(binary_sizes[capability]) > 1000
