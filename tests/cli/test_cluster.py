"""`--scheduler`, against a Dask cluster that the test starts on the loopback interface."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest
from processes import (
    LONG_SCENE_ARGUMENTS,
    ROADSEG_COMMAND,
    TIMEOUT_S,
    assert_expected_outputs,
    count_cached_blocks,
    requires_posix,
    wait_for_two_blocks,
    wait_until,
)
from scenes import DEFAULT_EDGE_COUNT, write_street_mask, write_street_scene

pytestmark = [requires_posix, pytest.mark.slow]

# An expression, because the workers cannot import this module to unpickle a function.
MODEL_LOAD_COUNT = (
    "__import__('sys').modules['roadseg.pipeline.model_loader']._load_cached_predictor.cache_info().misses"
)


@pytest.fixture
def cluster(tmp_path_factory):
    """(client, scheduler process, two worker processes). Their current directory differs from the test's."""
    distributed = pytest.importorskip("distributed")
    directory = tmp_path_factory.mktemp("cluster")
    loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start_dask(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *loopback_options]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler_file = directory / "scheduler.json"
        scheduler = start_dask("scheduler", "--port", "0", "--scheduler-file", scheduler_file.name)
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"), "the scheduler"
        )
        address = json.loads(scheduler_file.read_text())["address"]
        worker_options = ["--nthreads", "1", "--no-nanny", "--local-directory", "."]
        workers = [start_dask("worker", address, *worker_options) for _ in range(2)]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=TIMEOUT_S)
        yield client, scheduler, workers


@pytest.mark.usefixtures("long_scene")
def test_cluster_matches_local_run_and_handles_failures(
    run_predict, run_command, working_directory, weights_path, cluster
):
    """One test, because starting a cluster is slow and the last two steps destroy it."""
    client, scheduler, workers = cluster
    scheduler_option = ["--scheduler", client.scheduler.address]
    assert run_predict(*LONG_SCENE_ARGUMENTS, *scheduler_option).exit_status == 0
    assert_expected_outputs()

    # Each worker loads the model once for all runs with the same model options, which include `-j`.
    for index in range(4):
        write_street_scene(working_directory / f"small/{index}.tif")
    records = run_predict("small", "--json", "-j", 2, *scheduler_option).records
    assert [record["edges"] for record in records] == [DEFAULT_EDGE_COUNT] * 4
    mask_path = write_street_mask(working_directory / "mask.tif")
    assert run_command("vectorize", mask_path, "--json", *scheduler_option).records[0]["edges"] == DEFAULT_EDGE_COUNT
    assert list(client.run(eval, MODEL_LOAD_COUNT).values()) == [1, 1]

    # The run completes if a worker dies.
    command = [*ROADSEG_COMMAND, "predict", "--weights", weights_path, "--overwrite"]
    command += [*LONG_SCENE_ARGUMENTS, *scheduler_option]
    with subprocess.Popen(command) as process:
        wait_for_two_blocks(process)
        workers[0].kill()
        assert process.poll() is None
    assert process.returncode == 0
    assert_expected_outputs()

    # The run fails, but keeps its completed blocks, if the scheduler dies.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for_two_blocks(process)
        scheduler.kill()
        _, stderr = process.communicate()
    assert stderr.endswith("lost the connection to the scheduler; rerun to resume from the completed blocks\n")
    assert process.returncode == 1
    assert count_cached_blocks() >= 2
