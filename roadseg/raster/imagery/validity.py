"""The valid pixels of a scene: those that its metadata declares valid, excluding any collar."""

import threading
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray
from rasterio.windows import subdivide
from shapely import Geometry

from roadseg.geo.reprojection import repair_polygons
from roadseg.raster.imagery.collar import Collar, detect_collar, may_have_collar
from roadseg.raster.io.footprint import SamplingGrid, convert_polygon_to_world, sample_mosaic, select_sampling_overview
from roadseg.raster.io.mosaic import Mosaic
from roadseg.raster.windows import MaskedPixels, WindowReader

_STRIP_HEIGHT_PX = 512


class SceneValidity:
    """The valid area of a mosaic, computed on first use and cached. Picklable and thread-safe."""

    def __init__(self, mosaic: Mosaic) -> None:
        self._mosaic = mosaic
        self._lock = threading.RLock()

    @property
    def is_all_valid(self) -> bool:
        """Whether every pixel of every file is valid."""
        with self._lock:
            return self._mosaic.is_aligned and not self._mosaic.nodata_markers and not self._collar

    @property
    def nodata_markers(self) -> list[str]:
        """A description of each mechanism that marks pixels as invalid, including the collar."""
        with self._lock:
            fill_values = self._collar.fill_regions if self._collar else ()
        return [*self._mosaic.nodata_markers, *(f"a collar of {value:g}" for value in fill_values)]

    def create_reader(self, mosaic: Mosaic) -> WindowReader:
        """Return a reader with the collar invalid. `mosaic` may be any crop or overview of the scene."""
        with self._lock:
            return partial(self._collar.read_masked, mosaic) if self._collar else mosaic.read

    def get_footprint(self) -> Geometry:
        """Return the valid area in the CRS of the mosaic."""
        with self._lock:
            return convert_polygon_to_world(self._valid_polygon, self._mosaic.grid)

    def find_row_endpoints(self) -> ndarray | None:
        """Return the centres of the first and last valid pixels of each row, shape (n, 2).

        This reads the full mosaic. Return None without doing so if its edges have no nodata and no collar.
        """
        with self._lock:
            if not self._may_have_collar or self.is_all_valid:
                return None
        read_window = self.create_reader(self._mosaic)
        endpoints = []
        for strip in subdivide(self._mosaic.full_window, _STRIP_HEIGHT_PX, self._mosaic.grid.width):
            _, valid_mask = read_window(strip)
            rows = np.flatnonzero(valid_mask.any(axis=1))
            first_columns = valid_mask[rows].argmax(axis=1)
            last_columns = strip.width - 1 - valid_mask[rows, ::-1].argmax(axis=1)
            for columns in (first_columns, last_columns):
                endpoints.append(np.column_stack([columns, rows + strip.row_off]) + 0.5)
        return np.concatenate(endpoints)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name not in ("_lock", "_samples")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @cached_property
    def _may_have_collar(self) -> bool:
        return may_have_collar(select_sampling_overview(self._mosaic))

    @cached_property
    def _samples(self) -> tuple[SamplingGrid, MaskedPixels]:
        return sample_mosaic(self._mosaic)

    @cached_property
    def _collar(self) -> Collar | None:
        return detect_collar(self._mosaic, *self._samples) if self._may_have_collar else None

    @cached_property
    def _valid_polygon(self) -> Geometry:
        coverage = self._mosaic.compute_coverage()
        if self.is_all_valid:
            return coverage
        sampling_grid, (pixels, valid_mask) = self._samples
        if self._collar:
            row_count, column_count = valid_mask.shape
            valid_mask = valid_mask & ~self._collar.compute_mask(pixels, np.arange(column_count), np.arange(row_count))
        return repair_polygons(sampling_grid.polygonize_samples(valid_mask, self._mosaic.grid)).intersection(coverage)
