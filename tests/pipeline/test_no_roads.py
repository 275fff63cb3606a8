"""The bundled weights predict no roads in real images of cloud and water."""

import numpy as np
import pytest
from PIL import Image
from raster_forms import write_raster

import roadseg

# (index among the sorted Massachusetts validation images, crop box as (left, top, right, bottom))
WATER_CROPS = {
    "lake": (6, (1040, 60, 1470, 620)),
    "river": (1, (0, 1310, 230, 1500)),
    "pond": (4, (170, 1010, 340, 1170)),
}


def test_cloud_has_no_roads(shared_directory):
    assert len(roadseg.predict(shared_directory / "data/geotiffs/jpeg_4326_clouds_no_roads.tif")) == 0


@pytest.mark.parametrize("name", WATER_CROPS)
def test_water_has_no_roads(shared_directory, tmp_path, name):
    """In a scene without land, the contrast stretch amplifies waves and sensor striping."""
    image_index, crop_box = WATER_CROPS[name]
    image_paths = sorted((shared_directory / "data/training/massachusetts/val/images").iterdir())
    pixels = np.asarray(Image.open(image_paths[image_index]).crop(crop_box))
    assert len(roadseg.predict(write_raster(tmp_path / "water.tif", np.moveaxis(pixels, -1, 0)))) == 0
