"""Simulate a second acquisition of an RGB image at 1 m/px: shifted, recoloured, and with roads painted in and out.

Images are (3, rows, columns) uint8. Lines are in local metres, where x is the column and y is minus the row.
"""

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from scipy import ndimage

SHIFT_PX = 2
_PAINTED_COUNT = 4  # of each kind, per image
_ROAD_WIDTH_M = 8.0
_ERASED_WIDTH_M = 24.0
_TEXTURE_SIZE_PX = 64
_LENGTH_RANGE_M = (80.0, 300.0)


def shift_and_recolor(image: np.ndarray) -> np.ndarray:
    """Move the content 2 m east, and apply a different gain, gamma and haze to each band."""
    gains, gammas, haze = np.reshape([[1.06, 0.97, 0.88], [0.85, 0.9, 1.0], [0.0, 0.02, 0.05]], (3, 3, 1, 1))
    shifted = np.pad(image, ((0, 0), (0, 0), (SHIFT_PX, 0)), mode="edge")[..., :-SHIFT_PX]
    return (255 * (gains * (shifted / 255) ** gammas + haze)).clip(0, 255).round().astype(np.uint8)


def select_erased_roads(label_lines: np.ndarray, predicted_lines: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose labelled edges that were also predicted, and that no other road runs beside."""
    predicted_area = shapely.multilinestrings(predicted_lines).buffer(5)
    lengths_m = shapely.length(label_lines)
    candidates = np.flatnonzero((lengths_m >= _LENGTH_RANGE_M[0]) & (lengths_m <= _LENGTH_RANGE_M[1]))
    selected = []
    for index in rng.permutation(candidates):
        line, other_lines = label_lines[index], shapely.multilinestrings(np.delete(label_lines, index))
        is_isolated = other_lines.intersection(line.buffer(20)).length < 100
        if is_isolated and predicted_area.covers(line) and not any(shapely.dwithin(line, selected, 50)):
            selected.append(line)
        if len(selected) == _PAINTED_COUNT:
            break
    return np.array(selected, object)


def select_new_roads(
    existing_lines: np.ndarray, erased_lines: np.ndarray, size_m: int, rng: np.random.Generator
) -> np.ndarray:
    """Choose straight side streets that leave an existing road and pass no other."""
    roads, selected = shapely.multilinestrings(existing_lines), []
    for _ in range(500):
        start = shapely.get_coordinates(roads.interpolate(rng.random(), normalized=True))[0]
        angle = rng.uniform(0, 2 * np.pi)
        heading = np.array([np.cos(angle), np.sin(angle)])
        end = start + rng.uniform(*_LENGTH_RANGE_M) * heading
        line = shapely.LineString([start, end])
        is_clear = roads.distance(shapely.LineString([start + 30 * heading, end])) > 25
        is_separate = not any(shapely.dwithin(line, [*erased_lines, *selected], 50))
        if is_clear and is_separate and shapely.box(0, -size_m, size_m, 0).covers(line):
            selected.append(line)
        if len(selected) == _PAINTED_COUNT:
            break
    return np.array(selected, object)


def paint_roads(
    image: np.ndarray,
    label_lines: np.ndarray,
    new_lines: np.ndarray,
    erased_lines: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Cover `erased_lines` with the terrain that is farthest from a road, and draw `new_lines` in the roads' colour."""
    shape = image.shape[1:]
    margin = _TEXTURE_SIZE_PX // 2
    is_road = _rasterize_lines(label_lines, 3.0, shape)
    is_blank = (image == 255).all(0)
    clearances = ndimage.distance_transform_edt(~(is_road | is_blank))[margin:-margin, margin:-margin]
    row, column = np.unravel_index(clearances.argmax(), clearances.shape)
    texture = image[:, row : row + _TEXTURE_SIZE_PX, column : column + _TEXTURE_SIZE_PX]
    terrain = np.pad(texture, [(0, 0), *((0, size - _TEXTURE_SIZE_PX) for size in shape)], mode="symmetric")
    remaining_lines = label_lines[~np.isin(label_lines, erased_lines)]
    is_erased = _rasterize_lines(erased_lines, _ERASED_WIDTH_M, shape)
    is_erased &= ~_rasterize_lines(remaining_lines, _ROAD_WIDTH_M, shape)
    asphalt = np.median(image[:, is_road], axis=1)[:, None, None] + rng.normal(0, 4, shape)
    opacity = ndimage.gaussian_filter(_rasterize_lines(new_lines, _ROAD_WIDTH_M, shape).astype(np.float32), 0.7)
    return (np.where(is_erased, terrain, image) * (1 - opacity) + asphalt * opacity).clip(0, 255).astype(np.uint8)


def _rasterize_lines(lines: np.ndarray, width_m: float, shape: tuple[int, ...]) -> np.ndarray:
    if not len(lines):
        return np.zeros(shape, bool)
    return rasterize(shapely.buffer(lines, width_m / 2), shape, transform=Affine.scale(1, -1), dtype="uint8") > 0
