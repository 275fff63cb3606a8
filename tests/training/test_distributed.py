"""Training in two processes under torchrun."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from training_data import SMALL_BATCH_OPTIONS, assert_weights_close, set_up_training_directory

from roadseg.cli.app import run_cli

pytestmark = pytest.mark.slow

TRAIN_ARGUMENTS = [
    *("train", "town", "--init", "start.safetensors", "--recipe", "full", "--steps", "6", "-j", "1", "--json"),
    *SMALL_BATCH_OPTIONS,
]
EXIT_AFTER_THREE_STEPS_SCRIPT = """
import sys
from roadseg.cli.app import run_cli
from roadseg.training.trainer import Trainer

run_step = Trainer.run_step
Trainer.run_step = lambda trainer, seed, batch: run_step(trainer, seed, batch) if trainer.step < 3 else sys.exit()
run_cli(sys.argv[1:])
"""
SEPARATE_DISKS_SCRIPT = """
import os
from roadseg.cli.app import main

if os.environ["RANK"] == "1":
    os.chdir("rank_1")
main()
"""


def run_torchrun(*arguments):
    """Run two processes that communicate over the loopback interface, and return their stdout."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.check_output([*command, "--nproc-per-node", "2", *arguments], env=environment, timeout=300)


def read_losses(csv_path):
    return [line.split(",")[1] for line in Path(csv_path).read_text().splitlines()[1:]]


@pytest.fixture(scope="module")
def complete_run_stdout(tmp_path_factory):
    """The stdout of an uninterrupted run, whose outputs `complete.*` are in the working directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_up_training_directory(tmp_path_factory.mktemp("torchrun"), monkeypatch)
        yield run_torchrun("-m", "roadseg", *TRAIN_ARGUMENTS, "-o", "complete.safetensors")


@pytest.mark.usefixtures("complete_run_stdout")
def test_interrupted_run_resumes_exactly_without_shared_disk():
    Path("interrupt.py").write_text(EXIT_AFTER_THREE_STEPS_SCRIPT)
    run_torchrun("interrupt.py", *TRAIN_ARGUMENTS, "-o", "resumed.safetensors")
    assert len(read_losses("resumed.log.csv")) == 3
    Path("separate_disks.py").write_text(SEPARATE_DISKS_SCRIPT)
    shutil.copytree("town", "rank_1/town")
    shutil.copy("start.safetensors", "rank_1")
    run_torchrun("separate_disks.py", *TRAIN_ARGUMENTS, "-o", "resumed.safetensors", "--resume")
    assert Path("resumed.log.csv").read_text() == Path("complete.log.csv").read_text()
    assert_weights_close("resumed.safetensors", "complete.safetensors")


def test_gradients_are_averaged_and_only_one_process_prints(complete_run_stdout):
    assert json.loads(complete_run_stdout)["steps"] == 6
    assert run_cli([*TRAIN_ARGUMENTS, "-o", "single.safetensors"]) == 0
    single_losses, distributed_losses = read_losses("single.log.csv"), read_losses("complete.log.csv")
    # Rank 0 has the same batches in both runs, so its loss differs only after updates with rank 1's gradients.
    assert single_losses[0] == distributed_losses[0]
    assert single_losses[2] != distributed_losses[2]
