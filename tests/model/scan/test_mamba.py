import ast
import importlib.util
import sys
import tarfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from roadseg.errors import RoadsegError
from roadseg.model.scan import get_scan_function, mamba
from roadseg.model.scan.verification import compute_relative_error

CPU = torch.device("cpu")
INTERFACE_PATH = "ops/selective_scan_interface.py"


def read_interface_source():
    """Return the source of mamba-ssm's scan interface, or skip the test."""
    if module_spec := importlib.util.find_spec("mamba_ssm"):
        return (Path(module_spec.origin).parent / INTERFACE_PATH).read_bytes()
    for archive_path in (Path(__file__).parents[3] / "build").glob("mamba_ssm-*.tar.gz"):
        with tarfile.open(archive_path) as archive:
            member = next(name for name in archive.getnames() if name.endswith(INTERFACE_PATH))
            return archive.extractfile(member).read()
    pytest.skip("requires mamba-ssm, installed or as a source archive in build/ (see .ci/run)")


@pytest.fixture(scope="module")
def selective_scan_ref():
    """mamba-ssm's reference function, extracted from its module, which cannot be imported without CUDA."""
    einops = pytest.importorskip("einops")
    module = ast.parse(read_interface_source())
    body = [node for node in module.body if getattr(node, "name", "") == "selective_scan_ref"]
    namespace = {"torch": torch, "F": torch.nn.functional, "rearrange": einops.rearrange, "repeat": einops.repeat}
    exec(compile(ast.Module(body, []), INTERFACE_PATH, "exec"), namespace)
    return namespace["selective_scan_ref"]


@pytest.mark.parametrize("pattern", ["cross", "uni", "fractal"])
def test_adapter_matches_reference(selective_scan_ref, pattern):
    scan_function = partial(mamba.run_scan, selective_scan_ref)
    assert compute_relative_error(scan_function, CPU, (2, 5, 7, 20), pattern=pattern) < 1e-5


def raise_missing_kernel_error(*args, **kwargs):
    raise AttributeError("'NoneType' object has no attribute 'fwd'\nsecond line")


@pytest.mark.parametrize("module", [None, SimpleNamespace(selective_scan_fn=raise_missing_kernel_error)])
def test_missing_or_failing_kernel_raises_one_line_error(module, monkeypatch):
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", module)
    monkeypatch.setattr(mamba, "compute_relative_error", lambda function, _: compute_relative_error(function, CPU))
    with pytest.raises(RoadsegError, match=r"^--scan mamba-ssm: the kernel is missing or failed to run [^\n]*$"):
        get_scan_function("mamba-ssm", torch.device("cuda"))


def test_cpu_device_is_rejected():
    with pytest.raises(RoadsegError, match="requires a CUDA device"):
        get_scan_function("mamba-ssm", CPU)
