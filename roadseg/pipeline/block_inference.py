"""Block-wise inference on a scene, with a resumable on-disk cache.

A tile is one model input, and a block is a rectangle of tiles. A block stores the blend-weighted sum of its own tiles'
probabilities, and `ProbabilityRaster` adds the blocks where they overlap. Each tile is therefore predicted once,
blocks are independent, and an interrupted run keeps its completed blocks.

A block's array is uint8 with shape (bands, height, width): the weighted sums scaled to 0-255, followed by the valid
mask if any pixel is invalid. None represents a block without valid pixels.
"""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Protocol

import numpy as np
import rasterio
from affine import Affine
from numpy import ndarray
from rasterio.errors import RasterioError
from rasterio.io import MemoryFile
from rasterio.windows import Window
from shapely import Geometry

from roadseg.common.atomic_write import stage_output, wrap_write_errors
from roadseg.errors import OutputError
from roadseg.geo.grid import Grid
from roadseg.model.inference.tiling import TILE_PX, TileAxis, TileBlock
from roadseg.parallel.executor import Executor
from roadseg.pipeline.model_loader import ModelSpec
from roadseg.raster.imagery.scene import Scene
from roadseg.raster.road_raster import RoadPixels
from roadseg.raster.windows import get_full_window, get_window_slices, intersect_windows, round_window, shift_window

logger = logging.getLogger("roadseg")

BLOCK_PX = 2048
CACHE_VERSION = 2  # increment when the contents of a block change, to invalidate cached blocks

BlockIndex = tuple[int, int]  # (row, column)


@dataclass(frozen=True)
class BlockLayout:
    """The partition of a scene's tiles into blocks. Windows are in pixel coordinates of the scene's grid.

    The tiles always cover the whole scene, so that an area of interest selects tiles but does not move them.
    """

    grid_window: Window  # the pixels to predict
    full_window: Window  # the whole scene, which contains `grid_window`
    tiles: TileBlock  # all tiles of `full_window`
    block_shape: tuple[int, int]  # (rows, columns) of tiles in a block

    @classmethod
    def from_scene(cls, scene: Scene, tile_px: int = TILE_PX) -> BlockLayout:
        """Return square blocks if possible.

        If a striped file's rows for one block do not fit in the row cache, each block would decode them again. Blocks
        are then made shorter and wider until the rows fit.
        """
        tiles = TileBlock.from_shape(scene.full_window.height, scene.full_window.width, tile_px)
        rows = columns = max(1, BLOCK_PX // tile_px)
        while rows > 1 and columns < tiles.column_axis.tile_count and not scene.reserve_row_cache(rows * tile_px):
            rows, columns = rows // 2, columns * 2
        return cls(get_full_window(scene.grid), scene.full_window, tiles, (rows, columns))

    def get_tiles(self, index: BlockIndex) -> TileBlock:
        """Return the tiles of a block that intersect `grid_window`."""
        rows, columns = (
            range(max(block_index * tile_count, required.start), min((block_index + 1) * tile_count, required.stop))
            for block_index, tile_count, required in zip(
                index, self.block_shape, self._find_ranges(self.grid_window, (1, 1)), strict=True
            )
        )
        return replace(self.tiles, rows=rows, columns=columns)

    def get_window(self, index: BlockIndex) -> Window:
        """Return the pixel window of a block, clipped to the scene."""
        rows, columns = self.get_tiles(index).pixel_slices
        left, top, scene_width, scene_height = self.full_window.flatten()
        height, width = min(rows.stop, scene_height) - rows.start, min(columns.stop, scene_width) - columns.start
        return Window(left + columns.start, top + rows.start, width, height)

    def find_intersecting_blocks(self, window: Window) -> Iterator[BlockIndex]:
        """Yield the blocks that intersect the part of `window` within `grid_window`."""
        clipped_window = intersect_windows(window, self.grid_window)
        return iter(()) if clipped_window is None else product(*self._find_ranges(clipped_window, self.block_shape))

    def list_blocks(self) -> list[BlockIndex]:
        return list(self.find_intersecting_blocks(self.grid_window))

    def _find_ranges(self, window: Window, block_shape: tuple[int, int]) -> tuple[range, range]:
        """Return the rows and columns of the blocks of `block_shape` tiles that intersect `window`."""
        rows, columns = get_window_slices(window, self.full_window)
        return (
            _find_block_range(self.tiles.row_axis, block_shape[0], rows),
            _find_block_range(self.tiles.column_axis, block_shape[1], columns),
        )


def _find_block_range(axis: TileAxis, tiles_per_block: int, pixels: slice) -> range:
    """Return the indices, along `axis`, of the blocks that intersect `pixels`, which are within the scene."""
    if axis.tile_count <= tiles_per_block:
        return range(1)
    block_stride_px = (axis.tile_px - axis.overlap_px) * tiles_per_block
    first_index = max(pixels.start - axis.overlap_px, 0) // block_stride_px
    last_index = min((pixels.stop - 1) // block_stride_px, (axis.tile_count - 1) // tiles_per_block)
    return range(first_index, last_index + 1)


class BlockReader(Protocol):
    def read_block(self, index: BlockIndex, window: Window) -> ndarray | None:
        """Return the part of a block's array in `window`, which is relative to the block."""


@dataclass(frozen=True)
class InMemoryBlock:
    """The `BlockReader` of a single-block scene, which needs no disk cache."""

    block: ndarray | None

    def read_block(self, index: BlockIndex, window: Window) -> ndarray | None:
        return None if self.block is None else self.block[:, *window.toslices()]


@dataclass(frozen=True)
class BlockCache:
    """A directory with one file for each completed block: `ROW-COLUMN.tif`, or `ROW-COLUMN.empty` for None.

    The TIFFs are tiled, so reading the border of a neighbouring block decodes little else.
    """

    directory: Path

    @classmethod
    def open(cls, work_directory: Path, cache_key: str) -> BlockCache:
        """Open or create the cache for `cache_key` in `work_directory`, and delete caches with other keys."""
        directory = work_directory.absolute() / f"blocks-{cache_key}"
        with wrap_write_errors(work_directory):
            directory.mkdir(parents=True, exist_ok=True)
            for stale_directory in set(directory.parent.glob("blocks-*")) - {directory}:
                shutil.rmtree(stale_directory, ignore_errors=True)
        return cls(directory)

    def _get_path(self, index: BlockIndex, extension: str) -> Path:
        row, column = index
        return self.directory / f"{row}-{column}.{extension}"

    def has_block(self, index: BlockIndex) -> bool:
        tiff_path = self._get_path(index, "tif")
        return self._get_path(index, "empty").exists() or (tiff_path.exists() and tiff_path.stat().st_size > 0)

    def write_block(self, index: BlockIndex, block: ndarray | None) -> None:
        if not self.directory.is_dir():
            raise OutputError(
                f"{self.directory}: was deleted or is inaccessible to a worker; point -o to shared storage"
            )
        with stage_output(self._get_path(index, "empty" if block is None else "tif")) as staged_path:
            staged_path.write_bytes(b"" if block is None else _encode_tiff(block))

    def read_block(self, index: BlockIndex, window: Window) -> ndarray | None:
        if self._get_path(index, "empty").exists():
            return None
        try:
            with (
                rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"),  # otherwise each open lists the directory
                rasterio.open(self._get_path(index, "tif"), driver="GTiff") as dataset,
            ):
                return dataset.read(window=window)
        except RasterioError as error:
            raise OutputError(
                f"{self.directory.parent}: a cached block is missing or corrupt; delete this directory and rerun"
            ) from error


def _encode_tiff(block: ndarray) -> bytes:
    """Encode in memory, because GDAL can close a file on a full disk without reporting an error."""
    band_count, height, width = block.shape
    profile = {
        "dtype": "uint8",
        "transform": Affine.scale(2),  # unused, but rasterio warns about a missing or identity transform
        "tiled": True,
        "interleave": "band",
        "compress": "zstd",
        "zstd_level": 1,
        "photometric": "minisblack",
    }
    with MemoryFile() as memory_file:
        with memory_file.open("GTiff", width, height, band_count, **profile) as dataset:
            dataset.write(block)
        return memory_file.read()


@dataclass(frozen=True)
class ProbabilityRaster:
    """A `RoadRaster` of the predictions for a whole scene, assembled from blocks on each read."""

    grid: Grid
    layout: BlockLayout
    block_reader: BlockReader
    output_count: int
    footprint: Geometry
    has_probabilities: bool = True

    def get_footprint(self) -> Geometry:
        return self.footprint

    def read(self, window: Window) -> RoadPixels:
        window = round_window(window)
        bands = np.zeros((self.output_count, window.height, window.width), np.uint8)
        valid_mask = np.zeros(bands.shape[1:], bool)
        for index in self.layout.find_intersecting_blocks(window):
            block_window = self.layout.get_window(index)
            intersection = round_window(block_window.intersection(window).intersection(self.layout.grid_window))
            window_in_block = shift_window(intersection, -block_window.col_off, -block_window.row_off)
            block = self.block_reader.read_block(index, window_in_block)
            if block is not None:
                slices = get_window_slices(intersection, window)
                valid_mask[slices] = block[-1] if len(block) > self.output_count else True
                _add_block(bands[:, *slices], block[: self.output_count], self.layout.tiles.row_axis.overlap_px)
        centre = bands[0]
        surface = bands[1] if self.output_count > 1 else centre
        return RoadPixels(centre, surface, valid_mask)


def _add_block(destination: ndarray, block: ndarray, overlap_px: int) -> None:
    """Add `block` to `destination`, which preceding blocks cover only in its first `overlap_px` rows and columns."""
    destination[:, overlap_px:, overlap_px:] = block[:, overlap_px:, overlap_px:]
    for strip in (np.s_[:, :overlap_px], np.s_[:, overlap_px:, :overlap_px]):
        # Saturating addition (~x is 255 - x), because the rounded contributions can sum to 256.
        destination[strip] += np.minimum(block[strip], ~destination[strip])


def _predict_block(scene: Scene, model_spec: ModelSpec, layout: BlockLayout, index: BlockIndex) -> ndarray | None:
    window = layout.get_window(index)

    def is_tile_required(rows: slice, columns: slice) -> bool:
        return scene.is_window_required(shift_window(Window.from_slices(rows, columns), window.col_off, window.row_off))

    if not scene.is_window_required(window):
        return None
    pixels, valid_mask = scene.read(window)
    if not valid_mask.any():
        return None
    output_count = len(model_spec.metadata.architecture.outputs)
    predictor = model_spec.load_predictor()
    sums = layout.get_tiles(index).blend_predictions(predictor, output_count, pixels, valid_mask, is_tile_required)
    sums *= 255
    block = np.rint(sums, out=sums).astype(np.uint8)
    return block if valid_mask.all() else np.concatenate([block, valid_mask[None]])


def _predict_and_cache_block(
    scene: Scene, model_spec: ModelSpec, layout: BlockLayout, cache: BlockCache, index: BlockIndex
) -> None:
    cache.write_block(index, _predict_block(scene, model_spec, layout, index))


def compute_cache_key(scene: Scene, model_spec: ModelSpec) -> str:
    """Return a hash of everything that determines the contents of a block."""
    dependencies = (
        CACHE_VERSION,
        scene.compute_fingerprint(),
        model_spec,
        BlockLayout.from_scene(scene, model_spec.metadata.tile_px),
    )
    return hashlib.sha256(repr(dependencies).encode()).hexdigest()[:16]


def predict_scene(
    scene: Scene,
    model_spec: ModelSpec,
    work_directory: Path,
    executor: Executor,
    on_progress: Callable[[int, int], None],
) -> ProbabilityRaster:
    """Predict the blocks that are not yet cached in `work_directory`, and return the probabilities of all blocks.

    `on_progress` is called with the number of completed blocks and the total.
    """
    layout = BlockLayout.from_scene(scene, model_spec.metadata.tile_px)
    indices = layout.list_blocks()
    block_reader: BlockReader
    if len(indices) == 1:
        on_progress(0, 1)
        (block,) = executor.map(partial(_predict_block, scene, model_spec, layout), indices)
        block_reader = InMemoryBlock(block)
        on_progress(1, 1)
    else:
        block_reader = cache = BlockCache.open(work_directory, compute_cache_key(scene, model_spec))
        missing_indices = [index for index in indices if not cache.has_block(index)]
        completed_count = len(indices) - len(missing_indices)
        if completed_count:
            logger.info("%s: resuming with %d of %d blocks completed", scene.name, completed_count, len(indices))
        on_progress(completed_count, len(indices))
        for _ in executor.map(partial(_predict_and_cache_block, scene, model_spec, layout, cache), missing_indices):
            completed_count += 1
            on_progress(completed_count, len(indices))
    output_count = len(model_spec.metadata.architecture.outputs)
    return ProbabilityRaster(scene.grid, layout, block_reader, output_count, scene.get_footprint())
