import json

import geopandas
import numpy as np
import pytest
import rasterio
from PIL import Image
from scoring_fixtures import TOWN, TOWN_WITH_GAP, UTM_EPSG, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg
from roadseg import InputError, OutputError, UsageError
from roadseg.evaluation import ScoreRow
from roadseg.evaluation.previews import CAPTION_HEIGHT_PX, PANEL_SIZE_PX, format_caption
from roadseg.raster.output.preview import FALSE_NEGATIVE_COLOR

EXTRA_ROAD = [(10, -250), (90, -250)]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_imagery(channel):
    """Return a (300, 300, 3) image in which `channel` has the highest median, with or without a contrast stretch."""
    exponents = np.where(np.arange(3) == channel, 0.25, 4)
    blocks = 10 + 235 * np.random.default_rng(0).random((15, 15, 1)) ** exponents
    return blocks.astype(np.uint8).repeat(20, axis=0).repeat(20, axis=1)


def read_panels(path, column_count):
    """Return the caption and the image of each panel in the first row of a contact sheet."""
    first_row = np.asarray(Image.open(path))[: CAPTION_HEIGHT_PX + PANEL_SIZE_PX]
    return [np.split(panel, [CAPTION_HEIGHT_PX]) for panel in np.hsplit(first_row, column_count)]


def get_dominant_channel(image):
    return np.median(image, axis=(0, 1)).argmax()


def test_matches_partition_the_road_length(tmp_path):
    write_lines(tmp_path / "a.geojson", georeference_paths([*TOWN_WITH_GAP, EXTRA_ROAD]))
    result = roadseg.evaluate("a.geojson", write_lines(tmp_path / "b.geojson", georeference_paths(TOWN)), matches=True)
    lines = geopandas.read_file("a.matches.geojson").to_crs(UTM_EPSG)
    assert list(lines) == ["name", "match", "length_m", "geometry"] and set(lines["name"]) == {"a"}
    assert lines["length_m"].tolist() == pytest.approx(lines.length.tolist(), abs=0.03)
    # The gap of 30 m is within the matching tolerance of the prediction for 4 m at each end.
    expected_lengths_m = {"matched": result.length_m.prediction_matched, "false_positive": 80, "false_negative": 22}
    assert lines.groupby("match")["length_m"].sum().to_dict() == pytest.approx(expected_lengths_m, abs=0.01)


def test_matches_of_local_masks_are_marked_local_and_may_be_empty(tmp_path):
    path = write_mask(tmp_path / "a.png", np.zeros((50, 50), np.uint8))
    roadseg.evaluate(path, path, pixel_size_m=1, matches=True, output="out/")
    collection = json.loads((tmp_path / "out/a.matches.geojson").read_text())
    assert collection["roadseg"]["local"] and collection["features"] == []


def test_matches_in_the_prediction_directory_are_not_scored_and_not_overwritten(tmp_path):
    write_lines(tmp_path / "predictions/a.geojson", georeference_paths(TOWN_WITH_GAP))
    arguments = "predictions", write_lines(tmp_path / "truth.geojson", georeference_paths(TOWN))
    result = roadseg.evaluate(*arguments, matches=True, output="predictions/")
    assert roadseg.evaluate(*arguments) == result
    with pytest.raises(OutputError, match=r"a\.matches\.geojson: already exists"):
        roadseg.evaluate(*arguments, matches=True, output="predictions/other.csv")
    with pytest.raises(OutputError, match="is also the output of --matches"):
        roadseg.evaluate(*arguments, matches=True, output="a.matches.geojson")


@pytest.mark.slow
def test_worst_pairs_are_drawn_over_their_own_imagery(tmp_path, caplog):
    for channel, (name, paths) in enumerate({"1": TOWN, "2": TOWN_WITH_GAP, "3": TOWN[:1], "4": TOWN[:2]}.items()):
        write_mask(tmp_path / f"predictions/{name}.png", rasterize_paths(paths))
        write_mask(tmp_path / f"data/{name}_mask.png", rasterize_paths(TOWN))
        if name != "2":
            write_mask(tmp_path / f"data/{name}_sat.jpg", make_imagery(channel % 3))
    result = roadseg.evaluate("predictions", "data", pixel_size_m=1, worst=3, imagery="data")
    assert [row.name for row in result.worst(3)] == ["3_mask", "4_mask", "2_mask"]
    panels = read_panels("predictions.worst.preview.png", 2)
    assert [get_dominant_channel(image) for _, image in panels] == [2, 0]
    assert all(caption.any() and (image == FALSE_NEGATIVE_COLOR).all(axis=2).any() for caption, image in panels)
    assert "drawing 2_mask without imagery" in caplog.text


@pytest.mark.parametrize("keyword", ["imagery", "like"])
def test_worst_cell_is_drawn_over_its_part_of_the_scene(tmp_path, keyword):
    write_lines(tmp_path / "a.geojson", georeference_paths(TOWN_WITH_GAP))
    with rasterio.open(write_mask(tmp_path / "truth.tif", rasterize_paths(TOWN))) as truth:
        profile = truth.profile | {"count": 3}
    pixels = make_imagery(2)
    pixels[150:, :150] = make_imagery(1)[150:, :150]
    with rasterio.open("scene.tif", "w", **profile) as dataset:
        dataset.write(pixels.transpose(2, 0, 1))
    result = roadseg.evaluate("a.geojson", "truth.tif", tile_size_m=150, worst=1, **{keyword: "scene.tif"})
    ((_, image),) = read_panels("a.worst.preview.png", 1)
    assert result.worst(1)[0].cell == "r1c0" and get_dominant_channel(image) == 1


def test_caption_has_name_cell_and_defined_scores():
    assert format_caption(ScoreRow(name="a\nb", cell="r0c1", apls=0.25)) == ("a?b r0c1", "APLS 0.250")


def test_unusable_imagery_is_rejected_before_scoring(tmp_path):
    path = write_lines(tmp_path / "a.geojson", georeference_paths(TOWN))
    write_mask(tmp_path / "images/other.png", make_imagery(0))
    for imagery in ("images", "absent.tif"):
        with pytest.raises(InputError, match=f"^{imagery}: "):
            roadseg.evaluate(path, path, worst=1, imagery=imagery, output="scores.csv")
    with pytest.raises(UsageError, match="--worst"):
        roadseg.evaluate(path, path, imagery="images")
    assert not (tmp_path / "scores.csv").exists()
