"""The result of `roadseg.predict`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from affine import Affine
from numpy import ndarray
from pyproj import CRS
from rasterio.windows import Window

from roadseg.graph.network import RoadNetwork
from roadseg.raster.windows import MaskedPixels

if TYPE_CHECKING:
    from roadseg.evaluation.results import Evaluation


@dataclass(frozen=True, eq=False)
class PredictionRasters:
    """The pixels of `NAME.probability.tif` and `NAME.mask.tif`, as (rows, columns) arrays on the scene's own grid."""

    centre: ndarray  # centre line probability, float32 from 0 to 1
    surface: ndarray  # road surface probability, float32 from 0 to 1
    mask: ndarray  # True on the road surface
    valid: ndarray  # False for nodata and outside the area of interest, where the other arrays are 0
    transform: Affine
    crs: CRS | None  # None for local metres


@dataclass(frozen=True, eq=False, repr=False)
class PredictedNetwork(RoadNetwork):
    """A `RoadNetwork` with the other results of its prediction."""

    rasters: PredictionRasters | None = None  # with `rasters=True`
    scores: Evaluation | None = None  # with `truth`


def assemble_chunks(chunks: Iterable[tuple[Window, MaskedPixels]], shape: tuple[int, int, int]) -> MaskedPixels:
    """Return the uint8 pixels of `chunks` as one array of `shape`, (bands, rows, columns), and the valid mask."""
    pixels, valid_mask = np.empty(shape, np.uint8), np.empty(shape[1:], bool)
    for window, (chunk_pixels, chunk_valid_mask) in chunks:
        pixels[:, *window.toslices()] = chunk_pixels
        valid_mask[window.toslices()] = chunk_valid_mask
    return pixels, valid_mask
