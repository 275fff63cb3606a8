"""Writing masks and probabilities as Cloud Optimized GeoTIFFs (COGs), one chunk at a time."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import rasterio.shutil
from numpy import ndarray
from rasterio.windows import Window, subdivide

from roadseg.common.atomic_write import stage_output
from roadseg.errors import OutputError
from roadseg.geo.grid import Grid
from roadseg.geo.remote import GDAL_ERRORS
from roadseg.raster.io.gdal_env import configure_gdal, open_dataset
from roadseg.raster.io.georeferencing import LOCAL_TAG
from roadseg.raster.resample import resample_roads
from roadseg.raster.road_raster import PROBABILITY_BANDS, RoadRaster
from roadseg.raster.windows import MaskedPixels, WindowReader, get_full_window

_TIFF_TILE_PX = 512
_CHUNK_PX = 4 * _TIFF_TILE_PX

# Returns the boolean valid mask of a window.
ValidMaskReader = Callable[[Window], ndarray]


def write_mask(
    path: Path, roads: RoadRaster, grid: Grid, threshold: float, *, read_valid_mask: ValidMaskReader | None = None
) -> None:
    """Write the road surface as a one-band COG of 0 and 255.

    Args:
        path: The output file.
        roads: The raster to resample.
        grid: The grid of the output.
        threshold: The minimum surface probability of a road pixel, from 0 to 1.
        read_valid_mask: Reads the exact valid mask of `grid`. By default, that of `roads` is resampled.
    """
    chunks = read_mask_chunks(roads, grid, threshold, read_valid_mask)
    _write_cog(Path(path), grid, ("road",), chunks, overview_resampling="nearest")


def read_mask_chunks(
    roads: RoadRaster, grid: Grid, threshold: float, read_valid_mask: ValidMaskReader | None = None
) -> Iterator[tuple[Window, MaskedPixels]]:
    """Yield the windows of `grid`, each with the pixels that `write_mask` stores."""
    read_surface = resample_roads(roads, grid, ("surface",))

    def read_binary_mask(window: Window) -> MaskedPixels:
        surface, valid_mask = read_surface(window)
        return (surface >= threshold * 255).view(np.uint8) * np.uint8(255), valid_mask

    return _read_chunks(grid, read_binary_mask, read_valid_mask)


def write_probability(
    path: Path, roads: RoadRaster, grid: Grid, *, read_valid_mask: ValidMaskReader | None = None
) -> None:
    """Write the centre line and surface probabilities as a COG from 0 to 255. See `write_mask` for the arguments."""
    chunks = read_probability_chunks(roads, grid, read_valid_mask)
    _write_cog(Path(path), grid, PROBABILITY_BANDS, chunks, overview_resampling="average")


def read_probability_chunks(
    roads: RoadRaster, grid: Grid, read_valid_mask: ValidMaskReader | None = None
) -> Iterator[tuple[Window, MaskedPixels]]:
    """Yield the windows of `grid`, each with the pixels that `write_probability` stores."""
    read_probabilities = resample_roads(roads, grid, PROBABILITY_BANDS)

    def read_quantized(window: Window) -> MaskedPixels:
        pixels, valid_mask = read_probabilities(window)
        return pixels if pixels.dtype == np.uint8 else (pixels + 0.5).astype(np.uint8), valid_mask

    return _read_chunks(grid, read_quantized, read_valid_mask)


def _read_chunks(
    grid: Grid, read_pixels: WindowReader, read_valid_mask: ValidMaskReader | None
) -> Iterator[tuple[Window, MaskedPixels]]:
    """Yield the windows of `grid` in row-major order, each with its pixels."""
    for window in subdivide(get_full_window(grid), _CHUNK_PX, _CHUNK_PX):
        pixels, valid_mask = read_pixels(window)
        if read_valid_mask:
            valid_mask = read_valid_mask(window)
        yield window, (pixels if valid_mask.all() else pixels * valid_mask, valid_mask)


def _write_cog(
    path: Path,
    grid: Grid,
    band_names: tuple[str, ...],
    chunks: Iterable[tuple[Window, MaskedPixels]],
    *,
    overview_resampling: str,
) -> None:
    # GDAL's COG driver can only copy a dataset. Without the intermediate file, the full raster would be in memory.
    with stage_output(path) as staged_path, configure_gdal():
        intermediate_path = staged_path.with_name("intermediate.tmp")
        try:
            _write_tiled_geotiff(intermediate_path, grid, band_names, chunks)
            _verify_last_tile(intermediate_path)
            rasterio.shutil.copy(
                intermediate_path,
                staged_path,
                driver="COG",
                blocksize=_TIFF_TILE_PX,
                compress="deflate",
                level=4,
                bigtiff="if_safer",
                overview_resampling=overview_resampling,
            )
            _verify_last_tile(staged_path)
        except (*GDAL_ERRORS, SystemError) as error:  # rasterio raises SystemError if GDAL fails without a message
            raise OutputError(f"{path}: cannot be written; check the directory and its free space") from error
        intermediate_path.unlink()
    # The statistics and georeferencing in the sidecar file of an overwritten raster would override those of this one.
    path.with_name(f"{path.name}.aux.xml").unlink(missing_ok=True)


def _write_tiled_geotiff(
    path: Path, grid: Grid, band_names: tuple[str, ...], chunks: Iterable[tuple[Window, MaskedPixels]]
) -> None:
    with open_dataset(
        path,
        "w",
        driver="GTiff",
        width=grid.width,
        height=grid.height,
        transform=grid.transform,
        crs=grid.crs,
        count=len(band_names),
        dtype="uint8",
        compress="deflate",
        zlevel=1,
        tiled=True,
        blockxsize=_TIFF_TILE_PX,
        blockysize=_TIFF_TILE_PX,
        bigtiff="if_safer",
    ) as dataset:
        dataset.descriptions = band_names
        if grid.crs is None:
            dataset.update_tags(**{LOCAL_TAG: "metres"})
        for window, (pixels, valid_mask) in chunks:
            dataset.write(pixels, window=window)
            dataset.write_mask(valid_mask.view(np.uint8) * np.uint8(255), window=window)


def _verify_last_tile(path: Path) -> None:
    """Read the last tile of `path`, which fails if it is truncated. rasterio does not report write errors on close."""
    with open_dataset(path) as dataset:
        last_pixel = Window(dataset.width - 1, dataset.height - 1, 1, 1)
        dataset.read(window=last_pixel)
        dataset.read_masks(1, window=last_pixel)
