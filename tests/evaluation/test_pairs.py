from pathlib import Path

import pytest

from roadseg import InputError
from roadseg.evaluation.pairs import match_files

SPACENET_NAME = "SN3_roads_train_AOI_2_Vegas_{}_img{}"


@pytest.fixture
def match_filenames(tmp_path):
    """A function that creates two directories of empty files and returns {truth filename: prediction filenames}."""

    def join_filenames(spec):
        return spec and "+".join(Path(path).name for path in spec.paths)

    def match_directories(predictions, truths):
        for directory_name, filenames in (("predictions", predictions), ("truths", truths)):
            (tmp_path / directory_name).mkdir()
            for filename in filenames:
                (tmp_path / directory_name / filename).touch()
        pairs = match_files(tmp_path / "predictions", tmp_path / "truths")
        return {join_filenames(pair.truth): join_filenames(pair.prediction) for pair in pairs}

    return match_directories


def test_deepglobe_labels_match_and_imagery_is_skipped(match_filenames):
    truths = ["104_mask.png", "104_sat.jpg", "1045_mask.png", "1045_sat.jpg"]
    assert match_filenames(["104_sat.PNG"], truths) == {"104_mask.png": "104_sat.PNG", "1045_mask.png": None}


def test_spacenet_prefixes_may_differ(match_filenames):
    predictions = ["RGB-PanSharpen_AOI_2_Vegas_img99.tif", SPACENET_NAME.format("PS-RGB", 990) + ".roads.geojson"]
    truths = [SPACENET_NAME.format("geojson_roads", 99) + ".geojson", "spacenetroads_AOI_2_Vegas_img990.geojson"]
    assert match_filenames(predictions, truths) == dict(zip(truths, predictions, strict=True))


def test_outputs_of_one_scene_form_one_prediction(match_filenames):
    suffixes = ("tif", "roads.geojson", "mask.tif", "probability.tif", "preview.png", "scores.csv", "scores.gpkg")
    matches = match_filenames([f"a.b.{suffix}" for suffix in suffixes], ["a.b.shp", "a.b.dbf", "._a.b.shp", "c.txt"])
    assert matches == {"a.b.shp": "a.b.roads.geojson+a.b.mask.tif"}


def test_exact_names_resolve_ambiguity(match_filenames):
    filenames = ["a_gt.png", "a_mask.png"]
    assert match_filenames(filenames, filenames) == {filename: filename for filename in filenames}


@pytest.mark.parametrize(
    ("predictions", "truths"),
    [
        (["a.png", "a.tif"], ["a.geojson"]),
        (["a.png"], ["a.geojson", "a.tif"]),
        (["a_pred.png"], ["a_gt.png", "a_mask.png"]),
        (["a.roads.geojson", "a.roads.gpkg"], ["a.png"]),
    ],
)
def test_ambiguous_pairing_is_rejected(match_filenames, predictions, truths):
    with pytest.raises(InputError, match="ambiguous"):
        match_filenames(predictions, truths)


def test_directories_without_matching_names_are_rejected(match_filenames):
    with pytest.raises(InputError, match="no file name matches"):
        match_filenames(["a.png"], ["b.png"])


def test_prediction_without_truth_is_logged_and_skipped(match_filenames, caplog):
    assert match_filenames(["a.png", "extra.png"], ["a.png"]) == {"a.png": "a.png"}
    assert "no ground truth for extra" in caplog.text
