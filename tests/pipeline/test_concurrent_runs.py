"""Runs that share an output. The second run starts from the progress callback of the first."""

import os
import stat

import pytest
from scenes import DEFAULT_EDGE_COUNT, list_files, write_street_mask, write_street_scene

import roadseg
from roadseg.common.atomic_write import stage_output
from roadseg.common.output_lock import get_work_directory, lock_outputs


def test_second_run_is_rejected_and_first_run_completes(run_predict, working_directory, weights_path):
    write_street_scene(working_directory / "scene.tif", 120, 2400)  # two blocks
    results = []

    def start_second_run(label, completed, total):
        if label.endswith("predicting") and completed == 1:
            results.append(run_predict("scene.tif", "-o", f"{working_directory}/out/", "--overwrite", "--tta"))

    roadseg.predict("scene.tif", "out/", weights=weights_path, progress=start_second_run)
    (result,) = results
    assert result.exit_status == 1
    assert "scene.roads.geojson: is locked by another roadseg run" in result.stderr
    assert list_files(working_directory / "out") == ["scene.roads.geojson"]


def test_lock_excludes_only_its_own_output(working_directory):
    write_street_mask(working_directory / "mask.tif")
    locked_path, other_path = (working_directory / f"{'n' * 230}{index}.geojson" for index in range(2))
    with lock_outputs([locked_path]):
        assert len(roadseg.vectorize("mask.tif", other_path)) == DEFAULT_EDGE_COUNT
        with pytest.raises(roadseg.OutputError, match="locked"):
            roadseg.vectorize("mask.tif", locked_path)
    assert list_files(working_directory) == ["mask.tif", other_path.name]
    assert len(get_work_directory(locked_path).name) < 50


def test_files_of_killed_run_do_not_block_or_become_outputs(working_directory):
    write_street_mask(working_directory / "mask.tif")
    work_directory = get_work_directory(working_directory / "roads.gpkg")
    (work_directory / "out").mkdir(parents=True)
    (work_directory / "lock").touch()
    (work_directory / "out/roads.preview.png").touch()
    roadseg.vectorize("mask.tif", "roads.gpkg")
    assert list_files(working_directory) == ["mask.tif", "roads.gpkg"]


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX permissions")
def test_staging_directory_has_default_permissions(tmp_path):
    """On Windows, a file keeps the permissions that it inherits from this directory."""
    (tmp_path / "expected").mkdir()
    with stage_output(tmp_path / "roads.gpkg") as staged_path:
        assert stat.S_IMODE(staged_path.parent.stat().st_mode) == stat.S_IMODE((tmp_path / "expected").stat().st_mode)
