"""`predict` with the bundled weights extracts the same roads from one real scene in every file variant."""

import numpy as np
import pytest
import shapely
from PIL import Image
from pyproj import CRS
from raster_forms import ANTIMERIDIAN_SHIFT_DEGREES, UTM, UTM_TRANSFORM, VARIANT_WRITERS, write_tiles
from raster_server import SIGNATURE, serve_directory

import roadseg
from benchmarks.robustness import TOLERANCE_M, compute_length_agreement
from roadseg.geo.reprojection import reproject_points
from roadseg.model.inference.predictor import Predictor

pytestmark = pytest.mark.slow

SIDE_PX = 1500


def get_utm_lines(network, variant="clean"):
    """Return the edges of `network` as one MultiLineString at the position of the clean variant."""
    offset = np.array([ANTIMERIDIAN_SHIFT_DEGREES if variant == "across_the_antimeridian" else 0, 0])
    lines = shapely.transform(network.lines(), lambda points: reproject_points(points - offset, network.crs, CRS(UTM)))
    return shapely.multilinestrings(lines)


@pytest.fixture(scope="module")
def rgb(shared_directory):
    """A full validation image at 1 m/px. In a small crop, one low-confidence road can be 10% of the total length."""
    path = min((shared_directory / "data/training/massachusetts/val/images").iterdir())
    return np.moveaxis(np.asarray(Image.open(path)), -1, 0).copy()


@pytest.fixture(scope="module")
def expected_lines(rgb, tmp_path_factory):
    """The roads of the clean variant.

    About half of the variants give byte-identical inference tiles, so the model's output for the tiles of the clean
    variant is cached until the end of this module.
    """
    predict_batch, cached_probabilities, is_recording = Predictor._predict_batch, {}, True

    def predict_cached_batch(predictor, batch):
        key = (batch.shape, batch.tobytes())
        if key in cached_probabilities:
            return cached_probabilities[key].copy()
        probabilities = predict_batch(predictor, batch)
        if is_recording:
            cached_probabilities[key] = probabilities.copy()
        return probabilities

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Predictor, "_predict_batch", predict_cached_batch)
        path = VARIANT_WRITERS["clean"](tmp_path_factory.mktemp("clean") / "scene.tif", rgb)
        lines = get_utm_lines(roadseg.predict(path))
        is_recording = False
        assert lines.length > 5000
        yield lines


@pytest.mark.parametrize("variant", sorted(VARIANT_WRITERS.keys() - {"clean"}))
def test_variant_matches_roads_of_clean_scene(tmp_path, rgb, expected_lines, variant):
    network = roadseg.predict(VARIANT_WRITERS[variant](tmp_path / "scene.tif", rgb))
    lines = get_utm_lines(network, variant)
    assert compute_length_agreement(lines, expected_lines) >= 0.9
    assert network.lengths_m.sum() == pytest.approx(lines.length, rel=0.002)

    extent = shapely.box(*UTM_TRANSFORM @ (0, SIDE_PX), *UTM_TRANSFORM @ (SIDE_PX, 0))
    border_lines = lines.difference(extent.buffer(-TOLERANCE_M))
    border_false_positives = border_lines.difference(expected_lines.buffer(3 * TOLERANCE_M))
    assert border_false_positives.length < 0.02 * extent.length


def test_signed_url_with_failed_request_matches_roads_of_clean_scene(tmp_path, rgb, expected_lines):
    VARIANT_WRITERS["jpeg_cog"](tmp_path / "scene.tif", rgb)
    (tmp_path / "failures.txt").write_text("503")
    with serve_directory(tmp_path) as url:
        network = roadseg.predict(f"{url}/scene.tif?{SIGNATURE}", f"{tmp_path}/out/", mask=True, preview=True)
    assert compute_length_agreement(get_utm_lines(network), expected_lines) >= 0.9
    outputs = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in outputs] == ["scene.mask.tif", "scene.preview.png", "scene.roads.geojson"]
    assert not any(b"SECRET" in path.read_bytes() for path in outputs)


def test_merged_tiles_match_roads_of_clean_scene_exactly(tmp_path, rgb, expected_lines):
    network = roadseg.predict(write_tiles(tmp_path, rgb, [233, 500], [351]), merge=True)
    assert get_utm_lines(network).equals_exact(expected_lines, 1e-6)
