import os
from pathlib import Path

import pytest
from hypothesis import settings

# The test tensors are small. On a loaded machine, OpenMP threads busy-wait for much longer than the computation takes.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# These would change the defaults of the commands under test.
for variable in ("ROADSEG_WEIGHTS", "ROADSEG_DEVICE", "ROADSEG_JOBS"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of public test data, which is outside the repository. Skips the test if it is missing."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("requires the public test data in ../shared")
    return directory
