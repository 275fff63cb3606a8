"""A smooth field of local contrast stretches, so that the model's input depends only on nearby imagery.

The grid is divided into square cells. The centre of each cell is a node, with a stretch that is fitted to the
statistics of the cells within _RADIUS_CELLS. Each pixel interpolates the stretches of its four nearest nodes.
A cell's statistics depend only on its own pixels, so the result does not depend on the windows that are read.

Arrays of cell statistics have shape (rows, columns, statistic, bands), with the statistics of `_Statistic`.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby, product

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view
from rasterio.windows import Window

from roadseg.common.jit import compile_loop
from roadseg.raster.imagery.stretch import compute_outlier_limits, compute_stretch_parameters
from roadseg.raster.windows import WindowReader, get_window_slices, pad_window

CELL_PX = 64
_RADIUS_CELLS = 4
# A pixel depends on imagery up to this far from it, along each axis.
CONTEXT_PX = (_RADIUS_CELLS + 2) * CELL_PX

_SAMPLE_STEP_PX = 4
_CELL_QUANTILES = (0.005, 0.5, 0.995)  # of a cell's low, median and high values
# Each statistic of a node is the mean over a range of weighted quantiles of that statistic in its cells.
_LOW_QUANTILES = (0.05, 0.3)
_CENTRAL_QUANTILES = (0.3, 0.7)
_HIGH_QUANTILES = (0.7, 0.95)

# A cell is featureless if its range is below this multiple of its noise or this fraction of its level.
_FEATURELESS_RANGE_TO_NOISE = 10.0
_FEATURELESS_RANGE_TO_LEVEL = 0.12
# In integer data, dark water has a few quantization steps of sensor striping, which are large only in proportion.
_FEATURELESS_INTEGER_RANGE = 24.0
_MIN_INTEGER_LEVEL = 40.0
# A cell's weight in a node is halved at each of these ratios to the typical value near the node.
_MAX_LEVEL_RATIO = 1.8
_MAX_RANGE_TO_PEAK = 1.5
_MAX_LOWER_RANGE_RATIO = 1.8
_MIN_BOUNDARY_WEIGHT = 0.1  # of a cell beside a dissimilar one, part of which it may contain

# How quickly a node's weight falls for a pixel whose brightness is outside its range, in multiples of that range.
_EXCESS_PENALTY = np.float32(4)
_MAX_EXCESS = np.float32(100)
_MIN_WEIGHT = np.float32(1e-37)
_EPSILON = 1e-30
_MAX_CACHED_CELL_COUNT = 50_000
_NODE_RAMP = (1 - np.abs(np.arange(2 * CELL_PX) + 0.5 - CELL_PX) / CELL_PX).astype(np.float32)  # bilinear weights
_ROW_MARGIN_PX = CELL_PX + CELL_PX // 2  # pads a row to the extent of the outermost nodes


class _Statistic(IntEnum):
    LOW = 0
    MEDIAN = 1
    HIGH = 2
    NOISE = 3
    VALID_FRACTION = 4


class StretchField:
    """Reads windows of one raster as stretched 8-bit RGB. Thread-safe.

    The statistics of recent cells are cached, because adjacent windows need the same cells.
    """

    def __init__(self, *, is_integer: bool) -> None:
        """`is_integer` describes the data type of the raster before resampling."""
        self._is_integer = is_integer
        self._cached_cells: OrderedDict[tuple[int, ...], ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, read_window: WindowReader, window: Window) -> tuple[ndarray, ndarray]:
        """Return uint8 RGB, shape (rows, columns, 3), that is 0 where invalid, and the valid mask.

        `read_window` reads the raster, including windows beyond it, and must read the same raster in every call.
        """
        cell_window = _get_covering_cells(window)
        pixel_window = _convert_to_pixels(cell_window)
        pixels, valid_mask = read_window(pixel_window)
        rows, columns = get_window_slices(window, pixel_window)
        rgb = np.zeros((window.height, window.width, 3), np.uint8)
        if valid_mask[rows, columns].any():
            statistics = self._collect_statistics(
                read_window, cell_window, _summarize_cells(pixels, valid_mask, self._is_integer)
            )
            nodes = _fit_nodes(statistics, self._is_integer)
            # Numba compiles one version of the kernel for each data type.
            pixels = np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32)
            scratch_rows = np.zeros((9, pixel_window.width + 2 * _ROW_MARGIN_PX), np.float32)
            flat_rgb = rgb.reshape(window.height, -1)
            _apply_nodes(
                pixels, np.ascontiguousarray(valid_mask), nodes, rows.start, columns.start, scratch_rows, flat_rgb
            )
        return rgb, valid_mask[rows, columns]

    def _collect_statistics(self, read_window: WindowReader, cell_window: Window, inner_statistics: ndarray) -> ndarray:
        """Return the statistics of `cell_window`, which are given, and of the cells around it that its nodes use."""
        self._cache_cells(cell_window, inner_statistics)
        outer_window = pad_window(cell_window, _RADIUS_CELLS + 1)
        statistics = np.full((outer_window.height, outer_window.width, *inner_statistics.shape[2:]), np.nan, np.float32)
        statistics[get_window_slices(cell_window, outer_window)] = inner_statistics
        with self._lock:
            for row, column in np.argwhere(np.isnan(statistics[..., 0, 0])).tolist():
                key = (row + outer_window.row_off, column + outer_window.col_off)
                statistics[row, column] = self._cached_cells.get(key, np.nan)
        for missing_window in _find_rectangles(np.isnan(statistics[..., 0, 0]), outer_window):
            missing_statistics = _summarize_cells(*read_window(_convert_to_pixels(missing_window)), self._is_integer)
            statistics[get_window_slices(missing_window, outer_window)] = missing_statistics
            self._cache_cells(missing_window, missing_statistics)
        return statistics

    def _cache_cells(self, cell_window: Window, statistics: ndarray) -> None:
        keys = product(*(range(start, stop) for start, stop in cell_window.toranges()))
        with self._lock:
            self._cached_cells.update(zip(keys, statistics.reshape(-1, *statistics.shape[2:]), strict=True))
            while len(self._cached_cells) > _MAX_CACHED_CELL_COUNT:
                self._cached_cells.popitem(last=False)


def _get_covering_cells(window: Window) -> Window:
    """Return the window, in cells, that contains the pixel `window`."""
    left, top = window.col_off // CELL_PX, window.row_off // CELL_PX
    right, bottom = -(-(window.col_off + window.width) // CELL_PX), -(-(window.row_off + window.height) // CELL_PX)
    return Window(left, top, right - left, bottom - top)


def _convert_to_pixels(cell_window: Window) -> Window:
    return Window(*(value * CELL_PX for value in cell_window.flatten()))


def _find_rectangles(mask: ndarray, window: Window) -> Iterator[Window]:
    """Yield disjoint windows that cover the True elements of `mask`, whose extent is `window`."""
    top = window.row_off
    for row, equal_rows in groupby(mask.tolist()):
        height = len(list(equal_rows))
        for start, stop in np.flatnonzero(np.diff([False, *row, False])).reshape(-1, 2).tolist():
            yield Window(window.col_off + start, top, stop - start, height)
        top += height


def _summarize_cells(pixels: ndarray, valid_mask: ndarray, is_integer: bool) -> ndarray:
    """Return the statistics of each cell of `pixels`, shape (bands, rows, columns). All are 0 for an empty cell."""
    band_count, height, width = pixels.shape
    row_count, column_count, side = height // CELL_PX, width // CELL_PX, CELL_PX // _SAMPLE_STEP_PX
    statistics = np.zeros((row_count, column_count, len(_Statistic), band_count), np.float32)
    if not valid_mask.any():
        return statistics

    def sample_cells(array: ndarray, column_offset: int) -> ndarray:
        """Return the samples of `array`, shape (bands, rows, columns), as (rows, columns, bands, samples)."""
        samples = array[:, ::_SAMPLE_STEP_PX, column_offset::_SAMPLE_STEP_PX]
        samples = samples.reshape(-1, row_count, side, column_count, side).transpose(1, 3, 0, 2, 4)
        return samples.reshape(row_count, column_count, -1, side**2)

    values, neighbors = (sample_cells(pixels, offset).astype(np.float32) for offset in (0, 1))
    # Pure black is often undeclared fill, such as a dropped scan line.
    is_used = sample_cells(valid_mask[None], 0) & values.any(axis=2, keepdims=True)
    has_neighbor = is_used & sample_cells(valid_mask[None], 1)
    differences = np.sort(np.where(has_neighbor, np.abs(values - neighbors), np.inf))
    values = np.sort(np.where(is_used, values, np.inf))

    def get_quantile(sorted_values: ndarray, quantile: float, start: ndarray | int, stop: ndarray) -> ndarray:
        indices = (start + quantile * (stop - start)).astype(np.intp).clip(max=side**2 - 1)
        return np.nan_to_num(np.take_along_axis(sorted_values, indices, -1), posinf=0)

    count = is_used.sum(axis=-1, keepdims=True)
    quartiles = [get_quantile(values, quantile, 0, count) for quantile in (0.25, 0.5, 0.75)]
    minimum, maximum = compute_outlier_limits(*quartiles, is_integer=is_integer)
    start, stop = (values < minimum).sum(axis=-1, keepdims=True), (values <= maximum).sum(axis=-1, keepdims=True)
    for index, quantile in enumerate(_CELL_QUANTILES):
        statistics[:, :, index] = get_quantile(values, quantile, start, stop)[..., 0]
    noise_count = has_neighbor.sum(axis=-1, keepdims=True) * 3 // 4
    noise_sums = np.where(np.arange(side**2) < noise_count, differences, 0).sum(axis=-1)
    statistics[:, :, _Statistic.NOISE] = noise_sums / np.maximum(noise_count[..., 0], 1)
    statistics[:, :, _Statistic.VALID_FRACTION] = count[..., 0] / side**2
    return statistics


def _fit_nodes(statistics: ndarray, is_integer: bool) -> ndarray:
    """Return the nodes of the cells of `statistics`, except for a border of _RADIUS_CELLS.

    Returns:
        Float32, shape (rows, columns, 8): three low values, three ranges, the weight of a square root in the tone
        curve, and the density. The density is the inverse of the summed ranges, or 0 if the node has no imagery.
    """
    weights = _compute_cell_weights(statistics, is_integer)

    def pool_statistic(statistic: _Statistic, quantiles: tuple[float, float]) -> ndarray:
        return _average_quantiles(_gather_neighbors(statistics[:, :, statistic]), weights, *quantiles)

    low, high, gamma = compute_stretch_parameters(
        pool_statistic(_Statistic.LOW, _LOW_QUANTILES),
        pool_statistic(_Statistic.MEDIAN, _CENTRAL_QUANTILES),
        pool_statistic(_Statistic.HIGH, _HIGH_QUANTILES),
        pool_statistic(_Statistic.NOISE, _CENTRAL_QUANTILES),
        is_integer=is_integer,
    )
    low, value_range = (np.broadcast_to(array, (*gamma.shape, 3)) for array in (low, high - low))
    # A mixture of x and sqrt(x), equal to x ** gamma at x = 0.2, is several times faster than the power.
    root_weight = (0.2**gamma - 0.2) / (0.2**0.5 - 0.2)
    density = weights.any(axis=-1) / value_range.sum(axis=-1)
    return np.dstack([low, value_range, root_weight, density]).astype(np.float32)


def _compute_cell_weights(statistics: ndarray, is_integer: bool) -> ndarray:
    """Return the weight of each cell around each node, shape (rows, columns, neighbours).

    Cells count little if they are featureless, like water, or unlike those nearest to the node, like a cloud or
    another sensor's imagery. A cell that straddles such a boundary has an unusually wide range.
    """
    low, median, high, noise, valid_fraction = np.moveaxis(statistics.mean(axis=-1, dtype=np.float64), -1, 0)
    level = np.maximum(np.abs(median), median - low)  # the second term is for data centred on 0
    level = np.maximum(level, _MIN_INTEGER_LEVEL if is_integer else _EPSILON)
    texture = (high - low) / np.maximum(_FEATURELESS_RANGE_TO_NOISE * noise, _FEATURELESS_RANGE_TO_LEVEL * level)
    if is_integer:
        texture = np.minimum(texture, (high - low) / _FEATURELESS_INTEGER_RANGE)
    weights = _gather_neighbors(valid_fraction * texture.clip(0.1, 1) ** 6)
    distances = np.hypot(*(np.indices((2 * _RADIUS_CELLS + 1,) * 2) - _RADIUS_CELLS)).ravel()

    log_levels = _gather_neighbors(np.log(level))
    nearest_log_level = _average_quantiles(log_levels, weights / (distances**2 + 0.25) ** 2, 0.49, 0.51)[..., None]
    similarity = _compute_falloff((log_levels - nearest_log_level) / np.log(_MAX_LEVEL_RATIO), 8)
    adjacent_similarity = _erode_neighborhoods(np.where(_gather_neighbors(valid_fraction) > 0, similarity, 1))
    weights = weights * similarity * np.maximum(adjacent_similarity, _MIN_BOUNDARY_WEIGHT)

    ranges, lower_ranges = _gather_neighbors(high - low), _gather_neighbors(median - low)
    typical_peak = _average_quantiles(_gather_neighbors(level + high - low), weights, 0.3, 0.5)[..., None]
    typical_lower_range = _average_quantiles(lower_ranges, weights, 0.4, 0.7)[..., None]
    weights *= _compute_falloff(ranges / (_MAX_RANGE_TO_PEAK * typical_peak + _EPSILON), 8)
    weights *= _compute_falloff(lower_ranges / (_MAX_LOWER_RANGE_RATIO * typical_lower_range + _EPSILON), 4)
    return weights * np.clip(_RADIUS_CELLS + 1 - distances, 0, 2)


def _erode_neighborhoods(values: ndarray) -> ndarray:
    """Return the minimum of each cell and its four adjacent cells, in a result of `_gather_neighbors`."""
    squares = values.reshape(*values.shape[:-1], 2 * _RADIUS_CELLS + 1, -1)
    eroded = squares.copy()
    for source, target in ((squares, eroded), (squares.mT, eroded.mT)):
        np.minimum(target[..., 1:], source[..., :-1], out=target[..., 1:])
        np.minimum(target[..., :-1], source[..., 1:], out=target[..., :-1])
    return eroded.reshape(values.shape)


def _compute_falloff(ratios: ndarray, exponent: int) -> ndarray:
    """Return weights that fall from 1 at a ratio of 0 through 0.5 at a ratio of 1. They never reach 0."""
    return 1 / (1 + np.minimum(np.abs(ratios), 10) ** exponent)


def _gather_neighbors(array: ndarray) -> ndarray:
    """Return the neighbourhoods of the inner cells of `array`, shape (rows, columns, ...), along a new last axis."""
    neighborhoods = sliding_window_view(array, (2 * _RADIUS_CELLS + 1,) * 2, axis=(0, 1))
    return neighborhoods.reshape(*neighborhoods.shape[:-2], -1)


def _average_quantiles(values: ndarray, weights: ndarray, start: float, stop: float) -> ndarray:
    """Return the mean of `values` between two weighted quantiles, along the last axis. It is 0 without any weight.

    `weights` has shape (rows, columns, neighbours), and `values` may have an axis of bands before the last.
    """
    weights = weights.reshape(-1, weights.shape[-1])
    node_values = np.ascontiguousarray(values, np.float32).reshape(len(weights), -1, weights.shape[-1])
    means = np.zeros(node_values.shape[:2])
    _average_sorted(node_values, node_values.argsort(), weights, start, stop, means)
    return means.reshape(values.shape[:-1])


@compile_loop
def _average_sorted(
    values: ndarray, order: ndarray, weights: ndarray, start: float, stop: float, means: ndarray
) -> None:
    """The loop of `_average_quantiles`. `values` and their sort `order` have shape (nodes, bands, neighbours)."""
    for node in range(len(values)):
        total_weight = 0.0
        for weight in weights[node]:
            total_weight += weight
        for band in range(values.shape[1] if total_weight > 0 else 0):
            cumulative_weight, previous_quantile = 0.0, start
            for index in order[node, band]:
                cumulative_weight += weights[node, index]
                quantile = min(max(cumulative_weight / total_weight, start), stop)
                means[node, band] += values[node, band, index] * (quantile - previous_quantile) / (stop - start)
                previous_quantile = quantile
                if quantile == stop:
                    break


@compile_loop
def _apply_nodes(
    pixels: ndarray, valid_mask: ndarray, nodes: ndarray, top: int, left: int, scratch_rows: ndarray, rgb: ndarray
) -> None:
    """Write the stretched pixels to `rgb`, shape (rows, 3 * columns), whose first pixel is (`top`, `left`) of `pixels`.

    A node's bilinear weight is multiplied by how well its range fits the pixel's brightness. The field therefore
    follows an abrupt change, such as the edge of a cloud or a seam between files, instead of blurring across it.

    Args:
        pixels: Whole cells, shape (1 or 3, rows, columns).
        valid_mask: Their valid mask.
        nodes: The result of `_fit_nodes` for these cells and one more on each side.
        top: The first row to convert.
        left: The first column to convert.
        scratch_rows: Zeros, shape (9, columns + 2 * _ROW_MARGIN_PX).
        rgb: The output.
    """
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    width, output_width, half_cell, margin = pixels.shape[2], rgb.shape[1] // 3, CELL_PX // 2, _ROW_MARGIN_PX
    # The sums are red, green, blue, root weight and weight.
    values, sums, weights = scratch_rows[:3], scratch_rows[3:8], scratch_rows[8]
    for row in range(top, top + rgb.shape[0]):
        for band in range(3):
            source, target = pixels[min(band, len(pixels) - 1), row], values[band, margin:]
            for x in range(width):
                target[x] = source[x]
        for band in range(len(sums)):
            for x in range(sums.shape[1]):
                sums[band, x] = 0
        upper_node_row, row_remainder = divmod(row + half_cell, CELL_PX)
        for node_row in range(upper_node_row, upper_node_row + 2):
            row_weight = _NODE_RAMP[row_remainder + (CELL_PX if node_row == upper_node_row else 0)]
            for node_column in range(nodes.shape[1]):
                node, start = nodes[node_row, node_column], node_column * CELL_PX
                low_sum, inverse_range = node[0] + node[1] + node[2], one / (node[3] + node[4] + node[5])
                root_weight, density = node[6], node[7]
                red, green, blue = values[0, start:], values[1, start:], values[2, start:]
                root_sums, weight_sums = sums[3, start:], sums[4, start:]
                for x in range(2 * CELL_PX):
                    brightness = (red[x] + green[x] + blue[x] - low_sum) * inverse_range
                    excess = min(max(abs(brightness - half) - half, zero), _MAX_EXCESS)
                    fit = density / (one + _EXCESS_PENALTY * excess * excess)
                    weights[x] = row_weight * _NODE_RAMP[x] * fit * fit
                for x in range(2 * CELL_PX):
                    root_sums[x] += weights[x] * root_weight
                    weight_sums[x] += weights[x]
                for band in range(3):
                    band_values, band_sums = values[band, start:], sums[band, start:]
                    low, gain = node[band], one / node[3 + band]
                    for x in range(2 * CELL_PX):
                        band_sums[x] += weights[x] * ((band_values[x] - low) * gain)
        root_sums, weight_sums, is_valid = sums[3, margin + left :], sums[4, margin + left :], valid_mask[row, left:]
        for band in range(3):
            band_sums, output = sums[band, margin + left :], rgb[row - top, band:]
            for x in range(output_width):
                inverse_weight = one / max(weight_sums[x], _MIN_WEIGHT)
                linear = min(max(band_sums[x] * inverse_weight, zero), one)
                curved = linear + (np.sqrt(linear) - linear) * (root_sums[x] * inverse_weight)
                band_sums[x] = curved * np.float32(255) + half
            for x in range(output_width):
                output[3 * x] = np.int32(band_sums[x]) * is_valid[x]
