"""The scripts in examples/ that wrap the CLI or read its output."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from processes import requires_posix
from scenes import list_files, write_street_mask, write_street_scene

pytestmark = pytest.mark.slow

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@requires_posix
def test_batch_script_runs_concurrent_processes_with_empty_kernel_cache(working_directory, weights_path):
    stems = ["a b", "déjà", "it's"]
    for stem in stems:
        write_street_scene(working_directory / f"in/{stem}.TIF")
    (working_directory / "in/bad.tif").write_text("not a raster")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COPIES": "2",
        "CHUNK": "2",
        "NUMBA_CACHE_DIR": str(working_directory / "cache"),
        "NUMBA_OPT": "0",  # compiles faster
    }
    command = ["sh", EXAMPLES_DIRECTORY / "batch.sh", "in", "out", "--weights", weights_path]
    result = subprocess.run(command, env=environment)
    records = [json.loads(line) for line in (working_directory / "out/results.jsonl").read_text().splitlines()]
    assert result.returncode == 1
    assert sorted(record["status"] for record in records) == ["done", "done", "done", "failed"]
    assert list_files(working_directory / "out") == [*(f"{stem}.roads.geojson" for stem in stems), "results.jsonl"]


def test_route_example_finds_shortest_path(run_command, working_directory):
    run_command("vectorize", write_street_mask(working_directory / "mask.tif"))
    origin, destination = [-116.99931, 36.14416], [-116.99664, 36.14308]  # junctions at opposite corners
    command = [sys.executable, EXAMPLES_DIRECTORY / "route.py", "mask.roads.geojson", *map(str, origin + destination)]
    route = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert route["properties"]["length_m"] == pytest.approx(360, rel=0.01)
    assert route["geometry"]["coordinates"][0] == pytest.approx(origin, abs=2e-5)
    assert route["geometry"]["coordinates"][-1] == pytest.approx(destination, abs=2e-5)
