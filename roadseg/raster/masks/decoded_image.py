"""A mask file that is decoded as it is read."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from roadseg.errors import InputError, RoadClassRequiredError
from roadseg.raster.io.mosaic import PixelFormat, RasterImage
from roadseg.raster.masks.decoders import ClassDecoder, MaskDecoder, pack_pixel_values
from roadseg.raster.masks.detection import OVERSHOOT_FACTOR, MaskSummary
from roadseg.raster.windows import MaskedPixels

_MAX_LISTED_CLASS_COUNT = 12


@dataclass(frozen=True)
class DecodedImage(RasterImage):
    """A file whose pixels are read as road values from 0 to 255, so that a mosaic can combine any encodings."""

    encoded: RasterImage
    decoder: MaskDecoder
    has_surface_band: bool = False
    is_gray: bool = False
    nodata_is_background: bool = False
    partial_summary: MaskSummary | None = None  # of a sample that may have missed values

    @classmethod
    def from_image(cls, image: RasterImage, decoder: MaskDecoder, **fields: object) -> DecodedImage:
        return cls(image.georeference, image.bands, None, None, None, image, decoder, **fields)  # type: ignore[arg-type]

    @property
    def pixel_format(self) -> PixelFormat:
        return PixelFormat(1 + self.has_surface_band, np.dtype(np.uint8))

    @property
    def nodata_markers(self) -> list[str]:
        return [] if self.nodata_is_background else self.encoded.nodata_markers

    def _read_clipped_window(self, window: Window, overview_factor: int) -> MaskedPixels:
        pixels, valid_mask = self.encoded.read(window, overview_factor)
        if self.has_surface_band:
            return np.stack([self.decoder(band[None]) for band in pixels]), valid_mask
        pixels = pixels[:1] if self.is_gray else pixels
        if self.partial_summary and overview_factor == 1:
            self._check_values(self.partial_summary, pixels, valid_mask)
        values = self.decoder(pixels)
        if not valid_mask.all():
            values *= valid_mask
            valid_mask |= self.nodata_is_background
        return values[None], valid_mask

    def _check_values(self, summary: MaskSummary, pixels: np.ndarray, valid_mask: np.ndarray) -> None:
        """Raise InputError if `pixels` have values that invalidate the decoder that was chosen from `summary`."""
        if isinstance(self.decoder, ClassDecoder):
            values = pack_pixel_values(pixels)
            # Counting is faster than combining boolean masks.
            if sum(np.count_nonzero(values == value) for value in summary.values) == values.size:
                return
            if (unknown_values := values[valid_mask & ~np.isin(values, summary.values)]).size:
                raise create_multiclass_error(self.encoded, [*summary.values, *unknown_values[:1000].tolist()])
        elif (peak := pixels.max()) > OVERSHOOT_FACTOR * max(*self.decoder.road, *self.decoder.background):
            raise InputError(
                f"{self.source}: has a value of {peak:g}, above the scale of its sample; "
                "set the value of probability 1 with --full-scale, and declare any fill value as nodata"
            )


def create_multiclass_error(image: RasterImage, class_values: Iterable[float]) -> RoadClassRequiredError:
    """Return the error for a mask with several classes. It lists `class_values` in the form that --class takes."""
    values = sorted(set(class_values))
    is_rgb = image.pixel_format.band_count == 3 and values[-1] > 255
    if image.palette is not None:
        colors = pack_pixel_values(image.palette[:3]) if is_rgb else image.palette[0]
        values, is_rgb = sorted(int(np.argmax(colors == value)) for value in values), False
    labels = [f"{value} for #{int(value):06x}" if is_rgb else f"{value:g}" for value in values]
    listing = ", ".join(labels[:_MAX_LISTED_CLASS_COUNT]) + ", ..." * (len(labels) > _MAX_LISTED_CLASS_COUNT)
    return RoadClassRequiredError(
        f"{image.source}: it or its batch has several classes ({listing}); select the road values with --class"
        + ", or the road band with --band" * is_rgb
    )
