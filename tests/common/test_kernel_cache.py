"""Invalidation of cached kernels. Importing the test package again stands for a new process."""

import importlib
import sys

import pytest
from numba import config
from numba.core.caching import IndexDataCacheFile

pytestmark = pytest.mark.slow

SOURCES = {
    "__init__": "",
    "constants": "OFFSET = 100\n",
    "unrelated": "def get_name():\n    return 1\n",
    "inner": "from numba import njit\n@njit\ndef get_factor():\n    return 2\n",
    "outer": (
        "from numba import njit\nfrom kernel_package.inner import get_factor\n"
        "@njit\ndef scale_value(value):\n    return value * get_factor()\n"
    ),
    "kernels": (
        "from roadseg.common.jit import compile_kernel\nfrom kernel_package.constants import OFFSET\n"
        "from kernel_package.outer import scale_value\nfrom kernel_package.unrelated import get_name\n"
        "@compile_kernel\ndef transform_value(value):\n    return scale_value(value) + OFFSET\n"
    ),
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "kernel_package"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    return directory


def run_kernel():
    """Import the package and return the kernel's result for 1, and whether it was loaded from the cache."""
    try:
        kernel = importlib.import_module("kernel_package.kernels").transform_value
        return kernel(1), bool(kernel.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.startswith("kernel_package")]:
            del sys.modules[name]


def replace_in_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_cache_is_invalidated_only_by_dependencies(package_directory):
    assert run_kernel() == (102, False)
    replace_in_file(package_directory / "unrelated.py", "1", "2")
    assert run_kernel() == (102, True)
    replace_in_file(package_directory / "inner.py", "2", "3")
    assert run_kernel() == (103, False)
    replace_in_file(package_directory / "constants.py", "100", "200")
    assert run_kernel() == (203, False)


def test_corrupt_cache_file_is_a_miss_and_is_replaced(package_directory, tmp_path):
    run_kernel()
    for pattern, byte_count in [("*.nbi", 0), ("*.nbi", 40), ("*.nbc", 100)]:
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:byte_count])
        assert run_kernel() == (102, False)
        assert run_kernel() == (102, True)


def test_failed_write_does_not_restore_stale_code(package_directory, monkeypatch):
    def fail_write(*arguments):
        raise OSError("no space left on device")

    run_kernel()
    replace_in_file(package_directory / "inner.py", "2", "3")
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail_write)
    assert run_kernel() == (103, False)
    assert run_kernel() == (103, False)
