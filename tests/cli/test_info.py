from importlib import metadata
from types import SimpleNamespace

import pytest
from scenes import write_street_scene

import roadseg
from roadseg.model.weights.metadata import read_weights_metadata
from roadseg.pipeline import info
from roadseg.raster.imagery.scene import open_scene


def test_json_has_model_metadata_and_scene_properties(run_command, weights_path, working_directory):
    write_street_scene(working_directory / "scene.tif")
    (report,) = run_command("info", "scene.tif", "--weights", weights_path, "--bands", "3,2,1", "--json").records
    assert list(report) == ["versions", "devices", "weights", "architecture", "parameters", "scene"]
    assert report["architecture"] == report["weights"]["architecture"]
    assert report["architecture"]["blocks"] == ["", "", "m", "i"]
    assert report["weights"]["threshold"] == read_weights_metadata(weights_path).threshold
    assert report["devices"][0]["device"] == "cpu"
    assert (report["scene"]["width"], report["scene"]["bands"]) == (360, [3, 2, 1])
    assert report["scene"]["estimated_seconds"] > 0


def test_summary_starts_with_scene(run_command, weights_path, working_directory):
    write_street_scene(working_directory / "scene.tif")
    summary = run_command("info", "scene.tif", "--weights", weights_path).stdout
    titles = [line for line in summary.splitlines() if line[:1].isalpha()]
    assert titles == ["Scene", "Architecture", "Weights", "Devices", "Versions"]
    assert all(text in summary for text in ("torch", "tiny", "360 x 240 px", "EPSG:32611", "about"))


def test_summary_formats_training_metadata(run_command):
    summary = run_command("info").stdout
    assert "Training samples" in summary
    assert "{" not in summary


def test_version_does_not_require_package_metadata(run_command, weights_path, monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata.Distribution, "from_name", raise_not_found)
    (report,) = run_command("info", "--weights", weights_path, "--json").records
    assert (report["versions"]["roadseg"], report["versions"]["torch"]) == (roadseg.__version__, None)
    assert run_command("--version").stdout == f"roadseg {roadseg.__version__}\n"


def test_arch_option_counts_parameters(run_command):
    assert run_command("info", "--arch", "pathmamba", "--json").records[0]["parameters"] == 61_745_601
    assert run_command("info", "--arch", "unet").exit_status == 2


def test_time_estimate_counts_strip_decoding_once_per_row(working_directory, monkeypatch):
    """Uses a fake clock on which the first read takes 100 s and everything else takes no time."""
    scene = open_scene([write_street_scene(working_directory / "wide.tif", 100, 4800)], resolution_m=1)
    clock = SimpleNamespace(now_s=0.0)
    original_read = scene.read

    def read_slowly(window):
        clock.now_s = 100.0
        return original_read(window)

    monkeypatch.setattr(scene, "read", read_slowly)
    monkeypatch.setattr(info, "time", SimpleNamespace(perf_counter=lambda: clock.now_s))
    model_spec = SimpleNamespace(jobs=1, metadata=SimpleNamespace(tile_px=512), load_predictor=lambda: iter)
    assert info.estimate_prediction_seconds(scene, model_spec) == pytest.approx(
        100 * info._POSTPROCESSING_FACTOR, rel=0.1
    )
