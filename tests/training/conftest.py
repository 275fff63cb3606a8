import pytest
from training_data import set_up_training_directory


@pytest.fixture
def training_directory(tmp_path, monkeypatch):
    """A working directory that contains the set `town` and the weights `start.safetensors`."""
    set_up_training_directory(tmp_path, monkeypatch)
    return tmp_path
