import numpy as np
import pytest
import shapely
from scoring_fixtures import TOWN, TOWN_WITH_GAP, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg
from roadseg import InputError
from roadseg.evaluation import Scorer


@pytest.fixture
def truth_path(tmp_path):
    return write_mask(tmp_path / "truth.tif", rasterize_paths(TOWN))


@pytest.mark.parametrize(
    ("filename", "encode"),
    [
        ("ones.png", lambda mask: mask // 255),
        ("rgb.png", lambda mask: np.dstack([mask] * 3)),
        ("lossy.jpg", lambda mask: mask),
        ("probabilities.tif", lambda mask: (mask / 255 * 0.7 + np.linspace(0, 0.3, 300)).astype(np.float32)),
    ],
)
def test_mask_encodings_give_equal_scores(tmp_path, truth_path, filename, encode):
    """The PNG and JPEG files have no georeferencing, so they also test taking the grid of the paired mask."""
    encoded_path = write_mask(tmp_path / filename, encode(rasterize_paths(TOWN)))
    for result in (roadseg.evaluate(encoded_path, truth_path), roadseg.evaluate(truth_path, encoded_path)):
        assert (result.apls, result.iou) == pytest.approx((1, 1), abs=1e-3)


def test_plain_images_require_pixel_size(tmp_path, truth_path):
    full_size_path = write_mask(tmp_path / "full.png", rasterize_paths(TOWN))
    half_size_path = write_mask(tmp_path / "half.png", rasterize_paths(TOWN, 2))
    for pair in ((full_size_path, full_size_path), (half_size_path, truth_path)):
        with pytest.raises(InputError, match="--pixel-size"):
            roadseg.evaluate(*pair)
    result = roadseg.evaluate(full_size_path, full_size_path, pixel_size_m=2)
    assert result.length_m.truth_total == pytest.approx(2 * 775, rel=0.02)


def test_resized_plain_image_takes_paired_grid_if_extents_match(tmp_path, truth_path):
    fine_path = write_mask(tmp_path / "fine.png", rasterize_paths(TOWN, 0.5))
    for pair in ((fine_path, truth_path), (truth_path, fine_path)):
        result = roadseg.evaluate(*pair, pixel_size_m=0.5)
        assert result.apls > 0.98 and result.iou > 0.85
        with pytest.raises(InputError, match="--pixel-size at which both have the same extent"):
            roadseg.evaluate(*pair, pixel_size_m=1)


@pytest.mark.parametrize("corners", [[(0, 0), (100, -300)], [(-9e4, 0), (-8e4, -300)]], ids=["merged", "reprojected"])
def test_outdated_footprint_is_ignored(tmp_path, truth_path, caplog, corners):
    metadata = {"footprint": shapely.geometry.mapping(shapely.LineString(*georeference_paths([corners])).envelope)}
    outdated_path = write_lines(tmp_path / "outdated.geojson", georeference_paths(TOWN_WITH_GAP), roadseg=metadata)
    no_footprint_path = write_lines(tmp_path / "no_footprint.geojson", georeference_paths(TOWN_WITH_GAP))
    assert roadseg.evaluate(outdated_path, truth_path).apls == roadseg.evaluate(no_footprint_path, truth_path).apls
    assert "outside its stored footprint" in caplog.text


def test_road_class_applies_only_to_multiclass_inputs(tmp_path, truth_path):
    classes = np.where(rasterize_paths(TOWN), 3, np.arange(300) // 100).astype(np.uint8)
    classes_path = write_mask(tmp_path / "classes.tif", classes)
    with pytest.raises(InputError, match="--class"):
        roadseg.evaluate(truth_path, classes_path)
    for pair in ((truth_path, classes_path), (classes_path, truth_path), (classes_path, classes_path)):
        assert roadseg.evaluate(*pair, road_class=3).iou == 1


def test_network_in_memory_scores_the_same_as_its_file(tmp_path):
    network = roadseg.vectorize(write_mask(tmp_path / "a.tif", rasterize_paths(TOWN_WITH_GAP)))
    network.to_file(tmp_path / "a.roads.geojson")
    longer_roads = [[(-500, -101), (120, -101), (900, -101)], [(120, 400), (120, -101), (120, -700)]]
    truth_directory = write_lines(tmp_path / "truths/a.geojson", georeference_paths(longer_roads)).parent
    memory_result = Scorer(truth_directory).score_network("a", network)
    file_result = roadseg.evaluate(tmp_path / "a.roads.geojson", truth_directory)
    assert memory_result.length_m.truth_total == pytest.approx(600, abs=0.1)
    assert memory_result.apls == pytest.approx(file_result.apls, abs=1e-9)
