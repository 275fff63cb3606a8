"""Behaviour that requires a separate process: imports, signals, terminals and resource limits."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from processes import (
    LONG_SCENE_ARGUMENTS,
    ROADSEG_COMMAND,
    assert_expected_outputs,
    requires_posix,
    wait_for_two_blocks,
)
from scenes import list_files, write_street_mask, write_street_scene

pytestmark = [requires_posix, pytest.mark.slow]

SLOW_IMPORTS = {"geopandas", "pandas", "networkx", "matplotlib", "skimage", "pyogrio", "distributed"}


def restore_sigint_handler():
    """The child of a background process inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "roadseg", *map(str, arguments)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_commands_do_not_import_unused_libraries(working_directory, weights_path):
    mask_path = write_street_mask(working_directory / "mask.tif")
    scene_path = write_street_scene(working_directory / "scene.tif")
    assert not list_imported_modules("predict", "--help") & {"numpy", "rasterio"}
    assert not list_imported_modules("vectorize", mask_path) & {"torch", *SLOW_IMPORTS}
    assert not list_imported_modules("predict", scene_path, "--weights", weights_path) & SLOW_IMPORTS


def test_command_runs_without_writable_kernel_cache(working_directory):
    """Simulates a container whose user can write to neither the installation nor a home directory."""
    line = {"type": "LineString", "coordinates": [[10, 50], [10.01, 50]]}
    (working_directory / "roads.geojson").write_text(json.dumps(line))
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": f"{os.devnull}/cache",
        "NUMBA_OPT": "0",  # compiles faster
    }
    command = [*ROADSEG_COMMAND, "evaluate", "roads.geojson", "roads.geojson", "--json"]
    result = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert json.loads(result.stdout.splitlines()[0])["apls"] == 1


@pytest.mark.usefixtures("long_scene")
@pytest.mark.parametrize(("signal_name", "expected_status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_interrupted_run_writes_no_output_and_resumes(
    run_predict, working_directory, weights_path, signal_name, expected_status
):
    command = [*ROADSEG_COMMAND, "predict", "--weights", weights_path, *LONG_SCENE_ARGUMENTS]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_sigint_handler) as process:
        wait_for_two_blocks(process)
        process.send_signal(getattr(signal, signal_name))
        _, stderr = process.communicate()
    assert b"Traceback" not in stderr
    assert process.returncode == expected_status
    assert [path.name for path in (working_directory / "out").iterdir()] == [".long.roads.geojson.work"]
    assert "resuming with" in run_predict(*LONG_SCENE_ARGUMENTS).stderr
    assert_expected_outputs()


def test_sigint_stops_batch_without_partial_outputs(working_directory, weights_path):
    scene_count = 40
    for index in range(scene_count):
        write_street_scene(working_directory / f"{index}.tif")
    command = [*ROADSEG_COMMAND, "predict", ".", "--mask", "-o", "out/", "--weights", weights_path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore_sigint_handler
    ) as process:
        for _ in range(2):  # one summary line for each completed scene
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    assert (process.returncode, stderr) == (130, b"")
    # A completed scene has two files. A leftover hidden directory would have an empty stem.
    stems = [name.partition(".")[0] for name in list_files(working_directory / "out")]
    assert 4 <= len(stems) < 2 * scene_count
    assert all(stem and stems.count(stem) == 2 for stem in stems)


def test_progress_bar_goes_to_terminal_and_results_to_pipe(working_directory):
    write_street_mask(working_directory / "mask.tif", 240, 4800)
    parent_fd, child_fd = os.openpty()
    command = [*ROADSEG_COMMAND, "vectorize", "mask.tif", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=child_fd, env=environment) as process:
        os.close(child_fd)
        terminal_output = b""
        with suppress(OSError):  # Linux raises EIO when the child closes the terminal
            while chunk := os.read(parent_fd, 4096):
                terminal_output += chunk
        os.close(parent_fd)
        assert json.loads(process.stdout.read())["status"] == "done"
    assert b"mask.tif: vectorizing" in terminal_output


def test_full_disk_leaves_no_output(working_directory, weights_path):
    import resource

    max_file_bytes = 8000  # enough for the GeoJSON file, but not for the preview
    write_street_scene(working_directory / "scene.tif")
    result = subprocess.run(
        [*ROADSEG_COMMAND, "predict", "scene.tif", "--preview", "--weights", weights_path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: scene.preview.png: cannot be written")
    assert list_files(working_directory) == ["scene.tif"]
