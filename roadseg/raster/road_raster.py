"""The input of road extraction: a raster of road values, from a user's mask or from the model's probabilities."""

from typing import NamedTuple, Protocol

from numpy import ndarray
from rasterio.windows import Window
from shapely import Geometry

from roadseg.geo.grid import Grid

# The band descriptions of a probability raster. Each is also the name of a RoadPixels field.
PROBABILITY_BANDS = ("centre", "surface")


class RoadPixels(NamedTuple):
    """One window of a RoadRaster, as three arrays of shape (rows, columns).

    Attributes:
        centre: Centre line probability, from which the graph is traced. uint8 from 0 to 255, and 0 where invalid.
        surface: Road surface probability, which gives widths and the output mask. Encoded like `centre`, and the
            same array if the raster has one band.
        valid_mask: Boolean valid mask.
    """

    centre: ndarray
    surface: ndarray
    valid_mask: ndarray


class RoadRaster(Protocol):
    """A raster that is read in windows of RoadPixels. Implementations are picklable and thread-safe."""

    @property
    def grid(self) -> Grid: ...

    @property
    def has_probabilities(self) -> bool:
        """False if every pixel is read as 0 or 255."""

    def read(self, window: Window) -> RoadPixels:
        """Read `window`. It may extend beyond the grid, where pixels are invalid."""

    def get_footprint(self) -> Geometry:
        """Return the valid area, in the CRS of `grid`."""
