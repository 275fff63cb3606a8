"""Shell integration: completion, environment variables, input lists and failures as JSON."""

import io
import sys

import pytest
from scenes import DEFAULT_EDGE_COUNT, NORTH, WEST, list_files, write_street_mask, write_street_scene

from roadseg.cli import options
from roadseg.graph.formats.registry import OUTPUT_FORMATS
from roadseg.pipeline import job_builder


@pytest.mark.parametrize(
    ("command_line", "expected_words"),
    [
        ("roadseg pre", ["predict"]),
        ("roadseg predict scene.tif --prob", ["--probability"]),
        ("roadseg vectorize --jobs 0 --format geo", ["geojson", "geojsonseq"]),
        ("roadseg predict --device c", ["cpu", "cuda"]),
        ("roadseg predict sce", []),  # the shell then completes file names
    ],
)
def test_completion_lists_matching_words(run_command, monkeypatch, capsys, command_line, expected_words):
    monkeypatch.setenv("_ROADSEG_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", command_line)
    monkeypatch.setenv("COMP_CWORD", str(command_line.count(" ")))
    with pytest.raises(SystemExit):
        run_command()
    assert capsys.readouterr().out.split() == expected_words


def test_completion_offers_every_output_format():
    assert tuple(OUTPUT_FORMATS) == options.FORMAT_NAMES


def test_environment_variables_are_defaults(run_command, working_directory, weights_path, monkeypatch):
    write_street_scene(working_directory / "scene.tif")
    monkeypatch.setenv("ROADSEG_WEIGHTS", str(weights_path))
    monkeypatch.setenv("ROADSEG_JOBS", "0")
    monkeypatch.setenv("ROADSEG_DEVICE", "abacus")
    assert "ROADSEG_JOBS must be" in run_command("predict", "scene.tif").stderr
    assert "abacus" in run_command("predict", "scene.tif", "-j", 1).stderr
    monkeypatch.setenv("ROADSEG_JOBS", "")
    assert run_command("predict", "scene.tif", "--device", "cpu", "--json").records[0]["edges"] == DEFAULT_EDGE_COUNT
    monkeypatch.setenv("ROADSEG_WEIGHTS", "absent.safetensors")
    assert "absent.safetensors" in run_command("info").stderr


def test_inputs_from_file_and_stdin_follow_the_arguments(run_command, working_directory, monkeypatch):
    for name in ("a.tif", "b c.tif"):
        write_street_mask(working_directory / name)
    (working_directory / "list.txt").write_text("b c.tif\nabsent.tif\n")
    records = run_command("vectorize", "a.tif", "--files-from", "list.txt", "--json").records
    statuses = [(record["input"], record["status"], record.get("error_type")) for record in records]
    assert statuses == [("a.tif", "done", None), ("b c.tif", "done", None), ("absent.tif", "failed", "input")]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a.tif\0b c.tif\0")))
    assert run_command("vectorize", "--files-from", "-", "-o", "out/").exit_status == 0
    assert list_files(working_directory / "out") == ["a.roads.geojson", "b c.roads.geojson"]


def test_vectorize_bounds_clip_the_network_of_the_whole_mask(run_command, working_directory):
    write_street_mask(working_directory / "mask.tif", 240, 1200)
    bounds = WEST + 600, NORTH - 65, WEST + 700, NORTH - 59  # narrower than the street along it
    (record,) = run_command("vectorize", "mask.tif", "--bounds", *bounds, "--json").records
    assert (record["edges"], record["area_km2"]) == (4, pytest.approx(600e-6, rel=0.01))
    assert record["length_km"] == pytest.approx(0.106, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_type"),
    [
        (["predict"], 2, "usage"),
        (["predict", "scene.tif", "--unknown"], 2, "usage"),
        (["vectorize", "mask.tif", "--jobs", "many"], 2, "usage"),
        (["vectorize", "-"], 2, "usage"),
        (["vectorize", "--files-from", "absent.txt"], 1, "input"),
        (["evaluate", "absent.gpkg", "absent.tif"], 1, "input"),
        (["info", "--weights", "absent.safetensors"], 1, "input"),
        (["train"], 2, "usage"),
    ],
)
def test_failure_prints_one_json_object(run_command, arguments, expected_status, expected_type):
    result = run_command(*arguments, "--json")
    message = result.stderr.removeprefix("error: ").removesuffix("\n")
    assert result.exit_status == expected_status
    assert result.records == [{"input": None, "status": "failed", "error": message, "error_type": expected_type}]
    assert run_command(*arguments).stdout == ""


@pytest.mark.parametrize(
    ("exception", "expected_status", "expected_type"),
    [(KeyboardInterrupt, 130, "interrupt"), (KeyError, 1, "internal")],
)
def test_exception_prints_one_json_object(run_command, monkeypatch, exception, expected_status, expected_type):
    def raise_exception(*arguments):
        raise exception

    monkeypatch.setattr(job_builder, "build_vectorize_batch", raise_exception)
    result = run_command("vectorize", "mask.tif", "--json")
    assert (result.exit_status, result.records[0]["error_type"]) == (expected_status, expected_type)
