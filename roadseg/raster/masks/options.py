"""The user's options for decoding a mask, and what they and the header of a file determine."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from roadseg.errors import InputError, UsageError
from roadseg.geo.grid import check_grid_size
from roadseg.raster.io.bands import find_alpha_band
from roadseg.raster.io.georeferencing import Georeference
from roadseg.raster.io.mosaic import RasterImage
from roadseg.raster.masks.decoders import ClassDecoder, LinearDecoder, MaskDecoder
from roadseg.raster.masks.sampling import (
    MaskSample,
    create_band_error,
    find_road_band,
    read_sample,
    sample_mask,
)
from roadseg.raster.road_raster import PROBABILITY_BANDS

type RoadClasses = int | Sequence[int] | None


@dataclass(frozen=True)
class MaskOptions:
    """The values of --class, --band and --full-scale."""

    road_classes: tuple[int, ...]
    band: int | None
    full_scale: float | None

    @classmethod
    def from_arguments(cls, road_class: RoadClasses, band: int | None, full_scale: float | None) -> MaskOptions:
        """Raise UsageError for invalid values."""
        road_classes = () if road_class is None else tuple(road_class) if np.iterable(road_class) else (road_class,)
        if road_class is not None and not (road_classes and all(isinstance(item, Real) for item in road_classes)):
            raise UsageError(f"--class must be one or more pixel values, got {road_class!r}")
        if band is not None and not (isinstance(band, Integral) and band >= 1):
            raise UsageError(f"--band must be an integer of at least 1, got {band!r}")
        if full_scale is not None and not (isinstance(full_scale, Real) and 1e-9 < full_scale < 1e30):
            raise UsageError(f"--full-scale must be a positive number, got {full_scale!r}")
        if road_classes and full_scale:
            raise UsageError("--class selects labels and --full-scale applies to probabilities; omit one of them")
        return cls(road_classes, band and int(band), full_scale)  # type: ignore[arg-type]

    def open_image(self, georeference: Georeference) -> RasterImage:
        """Select the bands, the nodata value and the palette from the options and the header."""
        source = georeference.source
        check_grid_size(source.name, georeference.grid, "split it into smaller files")
        if self.band and self.band > source.band_count:
            raise InputError(f"{source}: --band is {self.band}, but it has {source.band_count} band(s)")
        band = self.band or find_road_band(source.descriptions)
        # An untagged second band of 0 and 255 is another class, not alpha.
        may_have_alpha = not band and (source.band_count == 4 or "alpha" in source.color_interpretations)
        alpha_band = find_alpha_band(source) if may_have_alpha else None
        bands = (band,) if band else tuple(index for index in range(1, source.band_count + 1) if index != alpha_band)
        # Value 0 is often declared as nodata, or made transparent in the palette, only to hide the background in a GIS.
        nodata = None if source.nodata in (0, *self.road_classes) else source.nodata
        palette = None
        if source.palette is not None and len(bands) == 1 and not (self.road_classes or self.full_scale or self.band):
            palette = source.palette.copy()
            palette[3, 0] = 255  # the alpha of index 0
        return RasterImage(georeference, bands, alpha_band, nodata, palette)

    def sample_image(self, image: RasterImage) -> MaskSample | None:
        """Return a sample of `image`, or None if the options or the header determine its decoder."""
        source = image.source
        is_boolean_array = source.path is None and source.nbits == 1
        if self.road_classes or self.full_scale or source.descriptions == PROBABILITY_BANDS:
            return None
        return None if is_boolean_array and len(image.bands) == 1 else sample_mask(image)

    def create_decoder(self, image: RasterImage) -> MaskDecoder:
        """Return the decoder of an image for which `sample_image` returns None."""
        is_own_output = not self.road_classes and image.source.descriptions == PROBABILITY_BANDS
        if len(image.bands) > 1 and image.pixel_format != (3, np.uint8) and not is_own_output:
            raise create_band_error(image)
        if self.full_scale or is_own_output:
            return LinearDecoder((0,), (self.full_scale or 255,))
        values = self.road_classes or (1,)
        if len(image.bands) == 3 and max(values) < 256 and not np.ptp(read_sample(image)[0], axis=0).any():
            values = tuple(value * 0x010101 for value in values)  # greyscale stored as RGB
        return ClassDecoder(values)
