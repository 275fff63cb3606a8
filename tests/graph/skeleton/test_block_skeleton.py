"""The extracted network does not depend on the block size or the executor."""

import pickle

import numpy as np
import pytest
from drawn_roads import (
    ArrayRoadRaster,
    draw_mask,
    get_degrees,
)
from scipy import ndimage

from roadseg.graph.extract import extract_network, trace_raster
from roadseg.parallel.executor import ThreadExecutor


class PicklingExecutor:
    """An executor that pickles the function, items and results, as a Dask cluster does."""

    def map(self, function, items):
        function = pickle.loads(pickle.dumps(function))
        return (pickle.loads(pickle.dumps(function(pickle.loads(pickle.dumps(item))))) for item in items)


def make_roads_on_block_boundaries():
    """Return roads along the boundaries of 64 px blocks, with junctions on block corners and a ring around one."""
    lines = [[(0, y), (400, y)] for y in (64, 128.5)] + [[(x, 0), (x, 200)] for x in (63.5, 256)]
    ring = [(192 + 30 * np.cos(angle), 256 + 30 * np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 40)]
    return ArrayRoadRaster(draw_mask([*lines, [(0, 0), (190, 190)], ring], 8, (320, 400)))


def make_noisy_probabilities():
    """Return curved roads of varying probability, with noise and a corner of nodata."""
    rng = np.random.default_rng(1)
    terrain, attenuation, noise = (ndimage.gaussian_filter(rng.normal(size=(330, 390)), sigma) for sigma in (14, 8, 1))
    roads = np.exp(-((terrain / np.hypot(*np.gradient(terrain)) / 5) ** 2))
    probabilities = np.clip(roads * (0.9 + 9 * attenuation) + 0.3 * noise, 0, 1)
    return ArrayRoadRaster(probabilities, surface=np.sqrt(roads), valid_mask=np.add.outer(range(330), range(390)) > 120)


def make_area_wider_than_halo():
    mask = draw_mask([[(0, 300), (700, 350)]], 9, (600, 700)) | draw_mask([[(300, 280), (400, 320)]], 420, (600, 700))
    mask[np.random.default_rng(2).random(mask.shape) < 0.002] = False
    return ArrayRoadRaster(mask)


def make_porous_roads_with_square_ends():
    lines = [[(0, 20), (400, 150)], [(62, 150), (130, 250)], [(190, 192), (322, 192)], [(256, 250), (250, 320)]]
    mask = draw_mask(lines, 24, (320, 400), cap_style="flat")
    return ArrayRoadRaster(mask & (np.random.default_rng(3).random(mask.shape) > 0.2))


def assert_networks_equal(expected, actual):
    for name in ("coordinates", "offsets", "u", "v"):
        assert np.array_equal(getattr(expected, name), getattr(actual, name)), name
    for name, values in expected.attributes.items():
        assert np.array_equal(values, actual.attributes[name]), name


@pytest.mark.parametrize("build_graph", [trace_raster, extract_network])
@pytest.mark.parametrize(
    "make_raster",
    [
        make_roads_on_block_boundaries,
        make_noisy_probabilities,
        make_area_wider_than_halo,
        make_porous_roads_with_square_ends,
    ],
)
def test_network_is_independent_of_block_size_and_executor(make_raster, build_graph):
    roads = make_raster()
    expected = build_graph(roads, executor=ThreadExecutor(1))
    assert len(expected) >= 4
    assert_networks_equal(expected, build_graph(roads, block_px=64, executor=ThreadExecutor(3)))
    assert_networks_equal(expected, build_graph(roads, block_px=151, executor=PicklingExecutor()))


def test_fixture_rasters_have_junction_on_block_corner_and_gaps():
    assert get_degrees(extract_network(make_roads_on_block_boundaries(), block_px=64)).count(6) == 1
    assert np.count_nonzero(extract_network(make_noisy_probabilities()).attributes["bridged_m"]) >= 3


def test_progress_reports_block_counts():
    reports = []
    extract_network(
        make_roads_on_block_boundaries(),
        block_px=256,
        on_progress=lambda completed, total: reports.append((completed, total)),
    )
    assert reports == [(1, 4), (2, 4), (3, 4), (4, 4)]
