import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch
from scipy.ndimage import gaussian_filter
from scoring_fixtures import TOWN, TOWN_WITH_GAP, UTM_EPSG, georeference_paths, rasterize_paths, write_lines, write_mask
from torch.utils.data import DataLoader

import roadseg
from roadseg import OutputError, UsageError

PREDICTION, TRUTH = rasterize_paths(TOWN_WITH_GAP, width_m=5), rasterize_paths(TOWN)


def get_scores(evaluation):
    return evaluation.apls, evaluation.pixel_counts, evaluation.length_m


@pytest.fixture(scope="module")
def mask_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("masks")
    return write_mask(directory / "a.tif", PREDICTION), write_mask(directory / "b.tif", TRUTH)


@pytest.fixture(scope="module")
def expected_local_scores(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    paths = write_mask(directory / "a.png", PREDICTION), write_mask(directory / "b.png", TRUTH)
    return get_scores(roadseg.evaluate(*paths, pixel_size_m=1))


CONVERTERS = {
    "uint8": lambda pixels: pixels,
    "bool": lambda pixels: pixels > 0,
    "int64": lambda pixels: (pixels > 0).astype(np.int64),
    "probabilities": lambda pixels: np.where(pixels, 0.9, 0.01),
    "rgb": lambda pixels: np.stack([pixels] * 3),
    "column_major": np.asfortranarray,
    "bool_tensor": lambda pixels: torch.from_numpy(pixels > 0),
    "tensor_with_gradient": lambda pixels: (torch.from_numpy(pixels) / 255)[None].requires_grad_(),
    "bfloat16_tensor": lambda pixels: torch.from_numpy(pixels / 255 - 0.5).mul(9).bfloat16().sigmoid(),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_arrays_score_as_their_files(expected_local_scores, convert):
    prediction, truth = PREDICTION.copy(), TRUTH.copy()
    assert get_scores(roadseg.evaluate(convert(prediction), convert(truth), pixel_size_m=1)) == expected_local_scores
    assert np.array_equal(prediction, PREDICTION) and prediction.flags.writeable


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_empty_prediction_scores_zero(convert):
    result = roadseg.evaluate(convert(np.zeros_like(TRUTH)), convert(TRUTH), pixel_size_m=1)
    assert (result.apls, result.iou) == (0, 0)


@pytest.mark.parametrize("mean_logit", [-2, 0, 2])
def test_output_of_an_untrained_model_is_scored(mean_logit):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=TRUTH.shape), 8)
    probabilities = torch.from_numpy(mean_logit + noise / noise.std()).float().sigmoid()
    is_road = probabilities >= 0.5
    for prediction in (probabilities, is_road, is_road.long()):
        counts = roadseg.evaluate(prediction, TRUTH, pixel_size_m=1).pixel_counts
        assert counts.prediction_total == pytest.approx(is_road.sum().item(), abs=1)


def test_georeferenced_raster_objects_score_as_their_files(mask_paths):
    expected = roadseg.evaluate(*mask_paths)
    with rasterio.open(mask_paths[0]) as prediction, rasterio.open(mask_paths[1]) as truth:
        assert roadseg.evaluate(prediction, truth) == expected
        results = [
            roadseg.evaluate(PREDICTION, TRUTH, transform=truth.transform, source_crs=truth.crs),
            roadseg.evaluate(PREDICTION, truth),
            roadseg.evaluate(prediction, TRUTH),
            roadseg.evaluate(PREDICTION, TRUTH, like=truth),
        ]
    assert [get_scores(result) for result in results] == [get_scores(expected)] * 4
    assert results[0].files[0].name == "prediction" and results[0].files[0].geometry == expected.files[0].geometry


def test_data_array_keeps_its_georeferencing_when_transform_is_given(mask_paths):
    rioxarray = pytest.importorskip("rioxarray")
    with rioxarray.open_rasterio(mask_paths[0]) as prediction, rioxarray.open_rasterio(mask_paths[1]) as truth:
        assert get_scores(roadseg.evaluate(prediction, truth)) == get_scores(roadseg.evaluate(*mask_paths))
        transform = truth.rio.transform() @ rasterio.Affine.translation(50, 0)
        assert roadseg.evaluate(TRUTH[:, 50:], truth, transform=transform, source_crs=UTM_EPSG).iou == 1


def test_vector_objects_score_as_their_files(tmp_path):
    paths = [
        write_lines(tmp_path / f"{name}.geojson", georeference_paths(roads))
        for name, roads in {"a": TOWN_WITH_GAP, "b": TOWN}.items()
    ]
    expected_scores, tables = get_scores(roadseg.evaluate(*paths)), list(map(geopandas.read_file, paths))
    assert get_scores(roadseg.evaluate(*tables)) == expected_scores
    assert get_scores(roadseg.evaluate(tables[0].geometry, paths[1])) == expected_scores
    assert (
        get_scores(roadseg.evaluate(*(shapely.multilinestrings(table.geometry) for table in tables))) == expected_scores
    )
    assert roadseg.evaluate(tmp_path, tables[1]).files[0].apls == expected_scores[0]


def test_network_and_its_geodataframe_score_as_its_file(mask_paths, tmp_path):
    network = roadseg.vectorize(mask_paths[0])
    network.to_file(tmp_path / "a.gpkg")
    expected_apls = roadseg.evaluate(tmp_path / "a.gpkg", mask_paths[1]).apls
    for prediction in (network, network.to_geodataframe()):
        assert roadseg.evaluate(prediction, mask_paths[1]).apls == pytest.approx(expected_apls, abs=1e-4)


def test_array_is_scored_against_local_geometry():
    assert roadseg.evaluate(TRUTH, shapely.MultiLineString(TOWN), pixel_size_m=1).apls > 0.98


@pytest.mark.parametrize("value", [None, 3, [[0, 1]], {"type": "LineString"}, b"a.tif"])
def test_unsupported_type_is_a_usage_error_that_lists_the_accepted_types(value):
    for name, arguments in {"prediction": (value, TRUTH), "truth": (PREDICTION, value)}.items():
        with pytest.raises(UsageError, match=f"^{name} must be a path.*NumPy array.*GeoDataFrame.*, got "):
            roadseg.evaluate(*arguments, pixel_size_m=1)


def test_invalid_array_arguments_are_usage_errors(mask_paths):
    with pytest.raises(UsageError, match=r"^prediction: shape must be"):
        roadseg.evaluate(torch.zeros(2, 1, 300, 300), TRUTH, pixel_size_m=1)
    with pytest.raises(UsageError, match="apply only to arrays"):
        roadseg.evaluate(*mask_paths, transform=rasterio.Affine.scale(1, -1), source_crs=UTM_EPSG)


def test_file_of_an_open_dataset_is_never_overwritten(mask_paths, tmp_path):
    (tmp_path / "a.scores.csv").symlink_to(mask_paths[0])
    with rasterio.open(mask_paths[0]) as prediction, pytest.raises(OutputError, match="is an input"):
        roadseg.evaluate(prediction, TRUTH, output=tmp_path, overwrite=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")
def test_forked_data_loader_workers_score_as_the_parent(expected_local_scores):
    samples = [(torch.from_numpy(PREDICTION > 0), torch.from_numpy(TRUTH))] * 4
    loader = DataLoader(
        samples,
        batch_size=None,
        collate_fn=lambda sample: roadseg.evaluate(*sample, pixel_size_m=1),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert list(map(get_scores, loader)) == [expected_local_scores] * 4


@pytest.mark.slow
def test_spawned_process_scores_as_the_parent(expected_local_scores):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(partial(roadseg.evaluate, PREDICTION, TRUTH, pixel_size_m=1)).result(timeout=120)
    assert get_scores(result) == expected_local_scores
