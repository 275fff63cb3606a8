"""Collection of the data that `roadseg info` prints."""

import platform
import time
from collections import deque
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import pyproj
import rasterio
from rasterio.windows import Window

from roadseg import __version__
from roadseg.model.architectures import Architecture
from roadseg.model.inference.tiling import TileBlock
from roadseg.model.weights.metadata import get_default_weights_path, serialize_architecture
from roadseg.parallel.executor import count_available_cores
from roadseg.pipeline.model_loader import ModelSpec
from roadseg.raster.imagery.scene import Scene
lazy from roadseg.model.summary import count_parameters, list_devices

_REPORTED_PACKAGES = ("torch", "openvino", "numba", "rasterio", "shapely", "triton", "distributed", "mamba-ssm")
_STARTUP_S = 1.5
_POSTPROCESSING_FACTOR = 1.25  # vectorization and output add about 25% to the time for reading and inference
_MIN_TIMED_TILES, _MAX_TIMED_TILES = 4, 16


def collect_info(model_spec: ModelSpec, architecture: Architecture | None, scene: Scene | None) -> dict[str, Any]:
    """Return the object that `info --json` prints. `architecture` defaults to that of the weights."""
    architecture = architecture or model_spec.metadata.architecture
    report = {
        "versions": _collect_versions(),
        "devices": list_devices(),
        "weights": {"path": model_spec.weights_path or get_default_weights_path(), **model_spec.metadata.to_dict()},
        "architecture": serialize_architecture(architecture),
        "parameters": count_parameters(architecture),
    }
    if scene is not None:
        summary = scene.get_summary()
        report["scene"] = summary | {"estimated_seconds": round(estimate_prediction_seconds(scene, model_spec), 1)}
    return report


def _collect_versions() -> dict[str, str | None]:
    return {
        "roadseg": __version__,
        "python": platform.python_version(),
        "gdal": rasterio.__gdal_version__,
        "proj": pyproj.proj_version_str,
        **{package: _get_installed_version(package) for package in _REPORTED_PACKAGES},
    }


def _get_installed_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def estimate_prediction_seconds(scene: Scene, model_spec: ModelSpec) -> float:
    """Estimate the wall time of `predict` on this machine by timing reads and inference on a few tiles."""
    grid = scene.grid
    core_count = model_spec.jobs or count_available_cores()
    tiles = TileBlock.from_shape(grid.height, grid.width, model_spec.metadata.tile_px)
    valid_fraction = scene.get_footprint().area / abs(grid.transform.determinant * grid.width * grid.height)
    tile_count = max(1.0, valid_fraction * tiles.row_axis.tile_count * tiles.column_axis.tile_count)

    # In a striped file, the first read decodes strips that the other tiles of its row reuse. Its time is therefore
    # divided among the row, and the read of the adjacent tile gives the cost of each tile.
    height, width = tiles.row_axis.tile_px, tiles.column_axis.tile_px
    left, top = max(grid.width // 2 - width, 0), (grid.height - height) // 2
    scene.check_readable()  # samples the scene once, which must not be timed
    start_time = time.perf_counter()
    tile, _ = scene.read(Window(left, top, width, height))
    first_read_s = time.perf_counter() - start_time
    start_time = time.perf_counter()
    scene.read(Window(left + width, top, width, height))
    read_s = first_read_s / tiles.column_axis.tile_count + time.perf_counter() - start_time

    predictor = model_spec.load_predictor()
    timed_tiles = [tile] * int(min(tile_count, max(core_count, _MIN_TIMED_TILES), _MAX_TIMED_TILES))
    deque(predictor(timed_tiles), maxlen=0)  # warm-up, which loads the kernels; `deque` exhausts the iterator
    start_time = time.perf_counter()
    deque(predictor(timed_tiles), maxlen=0)
    inference_s = (time.perf_counter() - start_time) / len(timed_tiles)
    return _STARTUP_S + tile_count * (read_s / core_count + inference_s) * _POSTPROCESSING_FACTOR
