"""In-memory inputs and outputs of `roadseg.predict` and `roadseg.vectorize`."""

from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
from scenes import DEFAULT_EDGE_COUNT, NORTH, WEST, list_files, make_street_mask, write_street_mask, write_street_scene

import roadseg

CRS = "EPSG:32611"
AOI = shapely.box(WEST + 20, NORTH - 120, WEST + 250, NORTH - 10)  # 230 m of one street and 110 m of each of two others


@pytest.fixture(params=["predict", "vectorize"])
def extract_roads(request, working_directory):
    """`predict` or `vectorize`, with a suitable `input.tif` in the current directory."""
    if request.param == "vectorize":
        write_street_mask(working_directory / "input.tif")
        return roadseg.vectorize
    write_street_scene(working_directory / "input.tif")
    return partial(roadseg.predict, weights=request.getfixturevalue("weights_path"))


def assert_same_network(actual, expected):
    assert actual.crs == expected.crs
    np.testing.assert_allclose(actual.coordinates, expected.coordinates, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(actual.attributes["width_m"], expected.attributes["width_m"])


def test_raster_objects_give_the_network_of_their_file(extract_roads, working_directory):
    expected = extract_roads("input.tif")
    assert len(expected) == DEFAULT_EDGE_COUNT
    with rasterio.open("input.tif") as dataset, rioxarray.open_rasterio("input.tif") as data_array:
        assert_same_network(extract_roads(dataset), expected)
        assert_same_network(extract_roads(data_array), expected)
        assert_same_network(extract_roads([data_array[..., :180], data_array[..., 180:]], merge=True), expected)
        assert_same_network(extract_roads(dataset.read(), transform=dataset.transform, source_crs=CRS), expected)
        local_network = extract_roads(dataset.read(), pixel_size_m=1)
    assert_same_network(extract_roads(Path().glob("*.tif")), expected)
    assert local_network.crs is None
    np.testing.assert_allclose(np.add(local_network.coordinates, (WEST, NORTH)), expected.coordinates, rtol=0, atol=0.5)
    assert list_files(working_directory) == ["input.tif"]


def test_area_objects_give_the_network_of_their_file(extract_roads):
    frame = gpd.GeoDataFrame(geometry=[AOI], crs=CRS)
    frame.to_file("aoi.gpkg")
    expected = extract_roads("input.tif", aoi="aoi.gpkg")
    assert expected.lengths_m.sum() == pytest.approx(450, rel=0.01)
    assert expected.area_km2 == pytest.approx(AOI.area / 1e6, rel=0.01)
    for options in ({"aoi": frame}, {"aoi": frame.geometry}, {"aoi": AOI}, {"bounds": frame.total_bounds}):
        assert_same_network(extract_roads("input.tif", **options), expected)
    in_degrees = extract_roads("input.tif", aoi=frame.to_crs(4326).union_all())
    assert in_degrees.lengths_m.sum() == pytest.approx(expected.lengths_m.sum(), abs=0.01)


def test_reference_objects_give_the_network_of_their_file(extract_roads):
    street = shapely.LineString([(WEST, NORTH - 62), (WEST + 360, NORTH - 62)])
    frame = gpd.GeoDataFrame(geometry=[street], crs=CRS)
    frame.to_file("reference.gpkg")
    expected = extract_roads("input.tif", missing_from="reference.gpkg")
    assert expected.lengths_m.sum() == pytest.approx(360 + 3 * 240, rel=0.08)
    for reference in (frame, frame.geometry, roadseg.read_network(frame)):
        assert_same_network(extract_roads("input.tif", missing_from=reference), expected)


@pytest.mark.parametrize(
    ("raster", "options", "expected_message"),
    [
        (7, {}, "must be a path.*NumPy array.*got int"),
        (None, {}, "must be a path.*got NoneType"),
        ([[0, 1], [1, 0]], {}, "must be a path.*got list"),
        (b"input.tif", {}, "must be a path.*got bytes"),
        (gpd.GeoSeries([AOI]), {}, "must be a path.*got GeoSeries"),
        ("input.tif", {"aoi": 7}, "GeoDataFrame.*got int"),
        ("input.tif", {"missing_from": np.zeros((2, 2))}, "GeoDataFrame.*got ndarray"),
        ("input.tif", {"output": 7}, "output must be a path"),
        ("input.tif", {"bounds": AOI}, "four numbers"),
        ("input.tif", {"threshold": "0.5"}, "must be a number"),
        ("input.tif", {"jobs": 10**6}, "from 1 to 1024"),
        ("input.tif", {"source_crs": CRS}, "only if .* is one array"),
    ],
)
def test_unsupported_argument_raises_usage_error(extract_roads, raster, options, expected_message):
    with pytest.raises(roadseg.UsageError, match=expected_message):
        extract_roads(raster, **options)


def test_file_of_open_dataset_is_not_overwritten(working_directory, weights_path):
    with (
        rasterio.open(write_street_scene(working_directory / "town.mask.tif")) as dataset,
        pytest.raises(roadseg.OutputError, match="is an input file"),
    ):
        roadseg.predict(dataset, "town.gpkg", mask=True, overwrite=True, weights=weights_path)


def test_returned_rasters_equal_the_files(working_directory, weights_path):
    write_street_scene(working_directory / "scene.tif", 120, 2400)  # two blocks
    options = {"mask": True, "probability": True, "aoi": AOI.buffer(30) | shapely.affinity.translate(AOI, 2100)}
    rasters = roadseg.predict("scene.tif", rasters=True, crs=4326, weights=weights_path, **options).rasters
    with rasterio.open("scene.mask.tif") as mask, rasterio.open("scene.probability.tif") as probability:
        assert (rasters.transform, rasters.crs) == (mask.transform, CRS)
        np.testing.assert_array_equal(rasters.mask, mask.read(1) == 255)
        np.testing.assert_array_equal(rasters.valid, mask.read_masks(1) == 255)
        np.testing.assert_allclose([rasters.centre, rasters.surface], probability.read() / 255, atol=1e-6)
    assert rasters.mask.any()
    assert not rasters.valid.all()


def test_truth_objects_are_scored_without_writing_files(working_directory, weights_path):
    scene = write_street_scene(working_directory / "scene.tif")
    predict_scene = partial(roadseg.predict, scene, weights=weights_path)
    network = predict_scene()
    assert (network.scores, network.rasters) == (None, None)
    assert predict_scene(truth=network.to_geodataframe()).scores.apls > 0.999
    assert predict_scene(truth=make_street_mask(240, 360)).scores.iou > 0.7
    assert list_files(working_directory) == ["scene.tif"]
    predict_scene("out/", truth=network)
    assert list_files(working_directory / "out") == ["scene.roads.geojson", "scene.scores.csv"]
    with pytest.raises(roadseg.UsageError, match=r"truth must be.*GeoDataFrame"):
        predict_scene(truth=7)
