"""Reading the header and the pixels of a rasterio dataset."""

import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from roadseg.errors import InputError
from roadseg.raster.io.source import RasterSource


class DatasetSource(RasterSource):
    """A RasterSource that GDAL reads. Subclasses provide the dataset."""

    def read(self, bands: tuple[int, ...], window: Window, overview_factor: int = 1) -> ndarray:
        options = self._get_read_options(window, overview_factor)
        return self._call_with_dataset(lambda dataset: self._read_bands(dataset, bands, **options))

    def read_mask_band(self, window: Window, overview_factor: int = 1) -> ndarray:
        # Read through the full-resolution dataset, because external overviews often lack the mask.
        options = self._get_read_options(window, overview_factor)
        return self._call_with_dataset(lambda dataset: dataset.read_masks(1, **options) > 0)

    @abstractmethod
    def _call_with_dataset[Result](self, function: Callable[[DatasetReader], Result]) -> Result:
        """Return `function(dataset)`, with exclusive use of the dataset. A GDAL error becomes an InputError."""

    def _get_read_options(self, window: Window, overview_factor: int) -> dict[str, Any]:
        """Return the arguments of `DatasetReader.read` that select `window` of an overview."""
        if overview_factor == 1:
            return {"window": window}
        x_scale, y_scale = np.divide((self.width, self.height), self.get_overview_size(overview_factor))
        full_resolution_window = Window(*np.multiply(window.flatten(), (x_scale, y_scale) * 2))
        return {"window": full_resolution_window, "out_shape": (window.height, window.width)}

    def _read_bands(self, dataset: DatasetReader, bands: tuple[int, ...], **options: Any) -> ndarray:
        if len(set(dataset.dtypes)) == 1:
            return dataset.read(bands, **options)
        # The bands of a VRT may differ in type: `gdalbuildvrt -addalpha` gives 16-bit files an 8-bit alpha band.
        return np.stack([dataset.read(band, out_dtype=self.dtype, **options) for band in bands])

    def _read_header(self, dataset: DatasetReader) -> None:
        if not dataset.count:
            raise InputError(f"{self.name}: has subdatasets or no bands; export one subdataset as a GeoTIFF")
        if "complex" in dataset.dtypes[0]:
            raise InputError(f"{self.name}: has a complex data type, as radar data does; use optical imagery or a mask")
        self.width, self.height, self.band_count = dataset.width, dataset.height, dataset.count
        self.dtype = np.result_type(*dataset.dtypes)
        self.nodata, self.scales, self.offsets = dataset.nodata, dataset.scales, dataset.offsets
        self.color_interpretations = tuple(interpretation.name for interpretation in dataset.colorinterp)
        self.descriptions = tuple((text or "").strip().lower() for text in dataset.descriptions)
        self.palette = _read_palette(dataset)
        self.tags = dataset.tags()
        self.transform, self.crs, self.gcps, self.rpcs = dataset.transform, dataset.crs, dataset.gcps, dataset.rpcs
        with suppress(LookupError, ValueError):
            self.rpc_default_height_m = float(dataset.tags(ns="RPC")["HEIGHT_DEFAULT"].split()[0])
        with suppress(KeyError, ValueError):
            self.nbits = int(dataset.tags(1, ns="IMAGE_STRUCTURE")["NBITS"])
        mask_flags = dataset.mask_flag_enums[0]
        self.has_mask_band = MaskFlags.per_dataset in mask_flags and MaskFlags.alpha not in mask_flags
        compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
        self.is_lossy = re.search("JPEG|WEBP|JXL", dataset.driver + compression) is not None
        # GDAL synthesises the overviews of a JPEG, and those of a paletted file are subsampled rather than averaged.
        factors = [] if dataset.driver == "JPEG" or self.palette is not None else dataset.overviews(1)
        self.overview_levels = {factor: level for level, factor in enumerate(factors)}


def _read_palette(dataset: DatasetReader) -> ndarray | None:
    """Return the colour table of band 1 as an RGBA lookup table of shape (4, values), or None if there is none."""
    if dataset.colorinterp[0] != ColorInterp.palette or dataset.dtypes[0] not in ("uint8", "uint16"):
        return None
    try:
        colormap = dataset.colormap(1)
    except ValueError:  # tagged as paletted, but without a colour table
        return None
    palette = np.zeros((4, np.iinfo(dataset.dtypes[0]).max + 1), np.uint8)
    palette[:, list(colormap)] = np.transpose(list(colormap.values()))
    return palette
