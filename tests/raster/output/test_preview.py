"""PNG previews."""

import numpy as np
import pytest
import shapely
from affine import Affine
from PIL import Image
from pyproj import CRS
from raster_forms import ROAD_X, UTM, VARIANT_WRITERS, NorthSouthRoad, generate_texture, write_raster

from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.masks.reader import open_mask
from roadseg.raster.output import preview
from roadseg.raster.output.preview import LineOverlay, write_preview

RGB = generate_texture()


def find_color_columns(path, color):
    """Return the positions of `color` in the middle row of an image, as fractions of its width."""
    image = np.asarray(Image.open(path))
    return (np.flatnonzero((image[len(image) // 2] == color).all(axis=1)) + 0.5) / image.shape[1]


@pytest.mark.parametrize("name", ["clean", "degrees_at_60_north", "south_up"])
@pytest.mark.parametrize("over_roads", [False, True])
def test_preview_draws_lines_at_their_position(tmp_path, name, over_roads):
    scene = open_scene([VARIANT_WRITERS[name](tmp_path / "scene.tif", RGB)], resolution_m=1)
    line = shapely.LineString([(ROAD_X, 6_651_000), (ROAD_X, 6_653_000)])
    overlays = [LineOverlay([line], CRS(UTM), label="roads", show_nodes=True), LineOverlay([], None)]
    write_preview(tmp_path / "preview.png", overlays, NorthSouthRoad(scene) if over_roads else scene)
    assert Image.open(tmp_path / "preview.png").size == pytest.approx((1024, 819), abs=4)
    assert find_color_columns(tmp_path / "preview.png", preview.ROAD_COLOR).mean() == pytest.approx(
        120 / 300, abs=0.002
    )


def test_preview_without_background_is_continuous_across_antimeridian(tmp_path):
    east, west = (shapely.LineString([(lon, 60), (lon, 60.01)]) for lon in (179.99, -179.99))
    overlays = [
        LineOverlay([east], CRS(4326), preview.TRUE_POSITIVE_COLOR, "true positive"),
        LineOverlay([west], CRS(4326), preview.FALSE_NEGATIVE_COLOR, "false negative"),
    ]
    write_preview(tmp_path / "preview.png", overlays)
    assert find_color_columns(tmp_path / "preview.png", preview.TRUE_POSITIVE_COLOR).mean() < 0.1
    assert find_color_columns(tmp_path / "preview.png", preview.FALSE_NEGATIVE_COLOR).mean() > 0.9
    assert Image.open(tmp_path / "preview.png").size == pytest.approx((2048, 2048), rel=0.5)


def test_preview_size_is_bounded(tmp_path):
    strip = open_mask(
        [write_raster(tmp_path / "strip.tif", np.eye(20, 70_000, dtype=np.uint8), Affine(1, 0, 4e5, 0, -1, 6e6))]
    )
    write_preview(tmp_path / "strip.png", [], strip)
    assert Image.open(tmp_path / "strip.png").size == (preview.MAX_SIDE_PX, 1)
    write_preview(tmp_path / "empty.png", [LineOverlay([], None)])
    assert Image.open(tmp_path / "empty.png").size == (preview.MIN_SIDE_PX,) * 2
