import logging

import numpy as np
import pytest
import shapely
from affine import Affine
from scoring_fixtures import TOWN, TOWN_WITH_GAP, UTM_EPSG, georeference_paths, rasterize_paths, write_lines, write_mask

import roadseg
from roadseg import InputError

# TOWN, with roads that extend beyond TOWN_BOUNDARY.
CITY = [[(-3000, -100), *TOWN[0], (3000, -100)], [(120, 2000), *TOWN[1]], TOWN[2], [(900, 900), (1500, 900)]]
TOWN_BOUNDARY = [(0, 0), (300, 0), (300, -300), (0, -300), (0, 0)]


@pytest.fixture
def prediction_path(tmp_path):
    return write_lines(tmp_path / "prediction.geojson", georeference_paths(TOWN_WITH_GAP))


@pytest.fixture
def truth_path(tmp_path):
    return write_lines(tmp_path / "truth.geojson", georeference_paths(TOWN))


@pytest.fixture
def truth_mask_path(tmp_path):
    return write_mask(tmp_path / "truth.tif", rasterize_paths(TOWN))


def get_town_bounds(crs):
    return shapely.LineString(*georeference_paths([TOWN_BOUNDARY], crs)).bounds


def test_truth_is_clipped_to_footprint_like_or_bounds(tmp_path, prediction_path, truth_path, truth_mask_path):
    city_path = write_lines(tmp_path / "city.geojson", georeference_paths(CITY))
    expected_apls = roadseg.evaluate(prediction_path, truth_path).apls
    metadata = {"footprint": {"type": "Polygon", "coordinates": georeference_paths([TOWN_BOUNDARY])}}
    roads_path = write_lines(tmp_path / "out/a.roads.geojson", georeference_paths(TOWN_WITH_GAP), roadseg=metadata)
    utm_path = write_lines(tmp_path / "utm.geojson", georeference_paths(TOWN_WITH_GAP, UTM_EPSG))
    image_path = write_mask(tmp_path / "image.tif", np.random.default_rng(0).integers(40, 200, (300, 300), np.uint8))
    results = [
        roadseg.evaluate(roads_path, city_path),
        roadseg.evaluate(roads_path.parent, city_path),
        roadseg.evaluate(prediction_path, city_path, like=truth_mask_path),
        roadseg.evaluate(prediction_path, city_path, like=image_path),
        roadseg.evaluate(utm_path, city_path, assume_crs=UTM_EPSG, bounds=get_town_bounds(UTM_EPSG)),
    ]
    assert [result.apls for result in results] == pytest.approx([expected_apls] * 5, abs=1e-4)
    assert roadseg.evaluate(prediction_path, city_path).apls < expected_apls / 2
    wgs84_result = roadseg.evaluate(prediction_path, city_path, bounds=get_town_bounds(4326))
    assert wgs84_result.completeness == pytest.approx(results[0].completeness, abs=0.02)


@pytest.mark.parametrize(("bounds", "message"), [((10, 10, 11, 11), "km from"), ((6e5, 3e6, 7e5, 5e6), "in degrees")])
def test_implausible_bounds_are_rejected(prediction_path, truth_path, bounds, message):
    with pytest.raises(InputError, match=message):
        roadseg.evaluate(prediction_path, truth_path, bounds=bounds)


def test_outlier_feature_on_another_continent_is_rejected(tmp_path, truth_path):
    prediction_path = write_lines(tmp_path / "outlier.geojson", [*georeference_paths(TOWN), [(0, 0), (0.001, 0)]])
    with pytest.raises(InputError, match="outlier features"):
        roadseg.evaluate(prediction_path, truth_path)


def test_unknown_crs_requires_assume_crs(tmp_path, truth_path):
    utm_path = write_lines(tmp_path / "utm.geojson", georeference_paths(TOWN, UTM_EPSG))
    with pytest.raises(InputError, match=r"utm\.geojson: declares no CRS.*--assume-crs"):
        roadseg.evaluate(utm_path, truth_path)
    assert roadseg.evaluate(utm_path, truth_path, assume_crs=UTM_EPSG).apls == pytest.approx(1)


def test_local_input_requires_local_counterpart_or_like(tmp_path, truth_path, truth_mask_path):
    local_path = write_lines(tmp_path / "local.geojson", TOWN)
    png_path = write_mask(tmp_path / "mask.png", rasterize_paths(TOWN))
    assert roadseg.evaluate(local_path, local_path, assume_crs="local").apls == 1
    assert roadseg.evaluate(local_path, png_path, pixel_size_m=1).apls > 0.98
    with pytest.raises(InputError, match="local metres, but"):
        roadseg.evaluate(png_path, truth_path, pixel_size_m=1)
    assert roadseg.evaluate(png_path, truth_path, like=truth_mask_path).apls > 0.98


@pytest.mark.parametrize("end_longitude", [180.001, -179.999])
def test_road_across_antimeridian_matches_its_split_form(tmp_path, end_longitude):
    split_path = write_lines(tmp_path / "split.geojson", [[(179.999, -17), (180, -17)], [(-180, -17), (-179.999, -17)]])
    unsplit_path = write_lines(tmp_path / "unsplit.geojson", [[(179.999, -17), (end_longitude, -17)]])
    result = roadseg.evaluate(split_path, unsplit_path)
    assert (result.apls, result.length_m.truth_total) == (pytest.approx(1), pytest.approx(213, abs=1))


def test_plain_images_of_different_sizes_are_rejected(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "roadseg")
    full_size_path = write_mask(tmp_path / "full.png", rasterize_paths(TOWN))
    half_size_path = write_mask(tmp_path / "half.png", rasterize_paths(TOWN, 2))
    for pair in ((half_size_path, full_size_path), (full_size_path, half_size_path)):
        with pytest.raises(InputError, match=r"150 x 150.*resize, crop or pad"):
            roadseg.evaluate(*pair, pixel_size_m=1)
    network = roadseg.vectorize(full_size_path, pixel_size_m=1)
    with pytest.raises(InputError, match=r"covers 300 x 300 m, but .* only 150 x 150 m"):
        roadseg.evaluate(network, half_size_path, pixel_size_m=1)
    assert roadseg.evaluate(network, half_size_path, pixel_size_m=2).apls > 0.95 and not caplog.text
    roadseg.evaluate(network, full_size_path, pixel_size_m=2)
    assert "covers only part" in caplog.text


def test_masks_may_differ_in_resolution_and_crs(tmp_path, truth_mask_path):
    fine_path = write_mask(tmp_path / "fine.tif", rasterize_paths(TOWN, 0.5), 0.5)
    corner, east_point, south_point = np.array(georeference_paths([[(0, 0), (1, 0), (0, -1)]])[0])
    transform = Affine(*np.column_stack([east_point - corner, south_point - corner, corner]).ravel())
    wgs84_path = write_mask(tmp_path / "wgs84.tif", rasterize_paths(TOWN), crs=4326, transform=transform)
    for prediction_path, min_iou in ((fine_path, 0.95), (wgs84_path, 0.99)):
        result = roadseg.evaluate(prediction_path, truth_mask_path)
        assert result.apls > 0.98 and result.iou > min_iou


def test_nodata_in_either_input_is_not_scored(tmp_path, truth_mask_path):
    pixels = rasterize_paths(TOWN)
    pixels[150:] = 128
    partial_path = write_mask(tmp_path / "partial.png", pixels, transparency=128)
    for result in (roadseg.evaluate(partial_path, truth_mask_path), roadseg.evaluate(truth_mask_path, partial_path)):
        assert result.apls > 0.98 and result.iou == 1
