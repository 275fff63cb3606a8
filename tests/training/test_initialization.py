"""Loading third-party checkpoints with `--init`."""

from pathlib import Path

import pytest
import torch
from training_data import run_train

pytestmark = pytest.mark.usefixtures("training_directory")


class CreatesFileWhenUnpickled:
    def __reduce__(self):
        return Path("executed").touch, ()


def test_pickled_code_is_not_executed(capsys):
    torch.save({"model": CreatesFileWhenUnpickled()}, "untrusted.pth")
    assert run_train(init="untrusted.pth") == 1
    assert "unsafe to load" in capsys.readouterr().err
    assert not Path("executed").exists()


@pytest.mark.parametrize("state_dict", [{"patch_embed.0.weight": torch.ones(6, 3, 3, 3)}, "not a dictionary"])
def test_incompatible_checkpoint_is_rejected(state_dict, capsys):
    torch.save({"model": state_dict}, "vmamba.pth")
    assert run_train(init="vmamba.pth") == 1
    assert "does not match architecture" in capsys.readouterr().err
