"""Decoders from pixels, shape (bands, rows, columns), to uint8 road values from 0 to 255, shape (rows, columns)."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

type MaskDecoder = ClassDecoder | LinearDecoder


@dataclass(frozen=True)
class ClassDecoder:
    """Pixels whose packed value is in `road_values` are road."""

    road_values: tuple[float, ...]
    has_probabilities = False

    def __call__(self, pixels: ndarray) -> ndarray:
        values = pack_pixel_values(pixels)
        is_road = values == self.road_values[0] if len(self.road_values) == 1 else np.isin(values, self.road_values)
        return is_road.view(np.uint8) * np.uint8(255)


@dataclass(frozen=True)
class LinearDecoder:
    """Pixels vary linearly from `background` to `road`, which have one value for each of the first bands."""

    background: tuple[float, ...]
    road: tuple[float, ...]
    has_probabilities: bool = True  # if False, the result is thresholded at the midpoint

    def __call__(self, pixels: ndarray) -> ndarray:
        values = pixels[0]
        if (pixels.dtype, self.background, self.road) != (np.uint8, (0,), (255,)):
            direction = np.subtract(self.road, self.background)
            weights = (255 * direction / (direction @ direction)).tolist()
            values = np.full(values.shape, 0.5 - np.dot(weights, self.background), np.float32)
            for band, weight in zip(pixels, weights, strict=False):
                values += np.multiply(band, weight, dtype=np.float32)
            values = values.clip(0, 255, out=values).astype(np.uint8)
        return values if self.has_probabilities else (values > 127).view(np.uint8) * np.uint8(255)


def pack_pixel_values(pixels: ndarray) -> ndarray:
    """Return one number per pixel: 0xRRGGBB for three bands, and otherwise the value of the first band."""
    if len(pixels) != 3:
        return pixels[0]
    return pixels[0].astype(np.int32) << 16 | pixels[1].astype(np.int32) << 8 | pixels[2]
