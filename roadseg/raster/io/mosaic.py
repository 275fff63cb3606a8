"""Reading one or more raster files as a single raster, with the valid mask that their metadata declares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from numpy import ndarray
from rasterio.windows import Window
from shapely import Geometry

from roadseg.errors import InputError
from roadseg.geo.grid import Grid, crop_grid, project_points_to_pixels, resize_grid
from roadseg.raster.io.georeferencing import Georeference
from roadseg.raster.io.source import RasterSource
from roadseg.raster.resample import ResampledReader
from roadseg.raster.windows import (
    MaskedPixels,
    create_invalid_pixels,
    get_bounding_window,
    get_full_window,
    get_window_slices,
    intersect_windows,
    paste_pixels,
    shift_window,
)

_MAX_MISALIGNMENT_PX = 0.02
_MAX_VALID_MAGNITUDE = np.float64(1e30)  # excludes NaN and the lowest float, which is a common fill value
# Conventional nodata values, which often lose their declaration in processing. No imagery has them.
_IMPLICIT_NODATA_VALUES = (-999, -9999, -32767, -32768, -99999, -(2**31))


class PixelFormat(NamedTuple):
    """The number of bands and the data type of the pixels that a read returns."""

    band_count: int
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.band_count} band(s) of {self.dtype}"


@dataclass(frozen=True)
class RasterImage:
    """Selected bands of one georeferenced file, and the metadata that marks their pixels as invalid.

    Attributes:
        georeference: The file and its grid.
        bands: The 1-based numbers of the bands to read.
        alpha_band: The number of the band in which 0 marks invalid pixels.
        nodata: The value that marks a pixel as invalid if all `bands` have it.
        palette: An RGBA lookup table, shape (4, values), that expands a single band to RGB.
        has_implicit_nodata: _IMPLICIT_NODATA_VALUES in any band also mark a pixel as invalid.
    """

    georeference: Georeference
    bands: tuple[int, ...]
    alpha_band: int | None
    nodata: float | None
    palette: ndarray | None
    has_implicit_nodata: bool = field(default=False, kw_only=True)

    @property
    def source(self) -> RasterSource:
        return self.georeference.source

    @property
    def grid(self) -> Grid:
        return self.georeference.grid

    @property
    def pixel_format(self) -> PixelFormat:
        if self.palette is not None:
            return PixelFormat(3, np.dtype(np.uint8))
        return PixelFormat(len(self.bands), self.source.dtype)

    @property
    def nodata_markers(self) -> list[str]:
        """A description of each mechanism that can mark pixels of this image as invalid."""
        # Transparent black does not count, because unused palette entries have that value.
        has_transparency = self.palette is not None and (self.palette[3] == 0)[self.palette[:3].any(axis=0)].any()
        markers = {
            f"nodata {self.nodata or 0:g}": self.nodata is not None,
            f"alpha in band {self.alpha_band}": self.alpha_band is not None,
            "an internal mask": self.source.has_mask_band,
            "transparent colours": has_transparency,
            "fill values such as -9999": self.has_implicit_nodata and self.source.dtype.kind == "i",
            "NaN": self.source.dtype.kind == "f",
        }
        return [description for description, is_used in markers.items() if is_used]

    def read(self, window: Window, overview_factor: int = 1) -> MaskedPixels:
        """Read `window` from the overview with `overview_factor`. Pixels beyond its extent are invalid."""
        clipped_window = intersect_windows(window, Window(0, 0, *self.source.get_overview_size(overview_factor)))
        if clipped_window == window:
            return self._read_clipped_window(window, overview_factor)
        result = create_invalid_pixels(window, *self.pixel_format)
        if clipped_window is not None:
            paste_pixels(result, window, self._read_clipped_window(clipped_window, overview_factor), clipped_window)
        return result

    def _read_clipped_window(self, window: Window, overview_factor: int) -> MaskedPixels:
        source = self.source
        pixels = source.read((*self.bands, self.alpha_band) if self.alpha_band else self.bands, window, overview_factor)
        valid_mask = (
            source.read_mask_band(window, overview_factor) if source.has_mask_band else np.ones(pixels.shape[1:], bool)
        )
        if self.alpha_band:
            pixels, valid_mask = pixels[:-1], valid_mask & (pixels[-1] > 0)
        if self.nodata is not None:
            # A deep shadow can equal the nodata value in one band, so all bands must match.
            with np.errstate(over="ignore"):
                valid_mask &= (pixels != self.nodata).any(axis=0)
        if pixels.dtype.kind == "f":
            valid_mask &= (np.abs(pixels) < _MAX_VALID_MAGNITUDE).all(axis=0)
        if self.has_implicit_nodata and (pixels <= max(_IMPLICIT_NODATA_VALUES)).any():
            valid_mask &= ~np.isin(pixels, _IMPLICIT_NODATA_VALUES).any(axis=0)
        if self.palette is not None:
            rgba = self.palette.take(pixels[0], axis=1)
            pixels, valid_mask = rgba[:3], valid_mask & (rgba[3] > 0)
        if not valid_mask.all():
            np.copyto(pixels, 0, where=~valid_mask)
        return pixels, valid_mask


@dataclass(frozen=True)
class MosaicMember:
    image: RasterImage
    window: Window  # the extent of the image on the mosaic's grid
    is_aligned: bool  # the image shares the mosaic's pixel grid, so it needs no resampling


@dataclass(frozen=True)
class Mosaic:
    """Images on a common grid.

    Attributes:
        grid: The common grid.
        members: The images, in descending priority where they overlap.
        is_mask: The values are road labels: they are resampled by nearest neighbour, and white is never a collar.
        overview_factor: The decimation factor of the overviews that are read, or 1 for full resolution.
    """

    grid: Grid
    members: tuple[MosaicMember, ...]
    is_mask: bool = False
    overview_factor: int = 1

    @classmethod
    def from_images(cls, images: Sequence[RasterImage], *, is_mask: bool = False) -> Mosaic:
        """Combine `images` on the grid of the finest. Priority in overlaps is by resolution, then by name."""
        if not images:
            raise InputError("no input files; pass at least one raster")
        images = sorted(images, key=lambda image: image.source.name)
        base_grid = images[0].grid
        if len(images) == 1 and not images[0].georeference.needs_warp:
            return cls(base_grid, (MosaicMember(images[0], get_full_window(base_grid), is_aligned=True),), is_mask)
        for image in images:
            _check_mergeable(image, images[0])
            if max(image.grid.pixel_size_m) < 0.9 * max(base_grid.pixel_size_m):
                base_grid = image.grid
        # Resolutions are rounded to powers of two, so that files of similar resolution stay in name order.
        images.sort(key=lambda image: round(np.log2(max(image.grid.pixel_size_m) / max(base_grid.pixel_size_m))))
        mosaic = cls(base_grid, tuple(_create_member(image, base_grid) for image in images), is_mask)
        return mosaic.crop_to_window(get_bounding_window(mosaic._member_bounds.reshape(-1, 2)))

    @property
    def name(self) -> str:
        """The name to show in messages."""
        other_count = len(self.members) - 1
        return self.members[0].image.source.name + (f" and {other_count} more" if other_count else "")

    @property
    def images(self) -> list[RasterImage]:
        return [member.image for member in self.members]

    @property
    def pixel_format(self) -> PixelFormat:
        return self.members[0].image.pixel_format

    @property
    def full_window(self) -> Window:
        return get_full_window(self.grid)

    @property
    def is_aligned(self) -> bool:
        """Whether no member needs resampling."""
        return all(member.is_aligned for member in self.members)

    @property
    def nodata_markers(self) -> list[str]:
        return sorted({marker for image in self.images for marker in image.nodata_markers})

    def compute_coverage(self) -> Geometry:
        """Return the union of the members' windows, clipped to the grid, in pixel coordinates."""
        grid_box = shapely.box(0, 0, self.grid.width, self.grid.height)
        return shapely.union_all(shapely.box(*self._member_bounds.T)).intersection(grid_box).simplify(0)

    def crop_to_window(self, window: Window) -> Mosaic:
        """Return a mosaic whose grid is `window`, with only the members that intersect it."""
        members = tuple(
            replace(member, window=shift_window(member.window, -window.col_off, -window.row_off))
            for member in self.find_members(window)
        )
        return replace(self, grid=crop_grid(self.grid, *window.flatten()), members=members)

    def select_overview(self, max_factor: float) -> Mosaic:
        """Return the mosaic of the coarsest overviews with a factor up to `max_factor`, or `self` if there are none.

        Every member must have the overview, and the overviews must share a pixel grid.
        """
        if not self.is_aligned:
            return self
        shared_factors = set.intersection(*(set(image.source.overview_levels) for image in self.images))
        for factor in sorted((factor for factor in shared_factors if factor <= max_factor), reverse=True):
            if len(self.members) == 1:
                return self._create_single_file_overview(factor)
            if not (self._member_bounds % factor).any():
                return self._create_multi_file_overview(factor)
        return self

    def find_members(self, window: Window) -> list[MosaicMember]:
        """Return the members that intersect `window`, in priority order."""
        left, top, width, height = window.flatten()
        starts, stops = self._member_bounds[:, :2], self._member_bounds[:, 2:]
        intersects = ((starts < (left + width, top + height)) & (stops > (left, top))).all(axis=1)
        return [self.members[index] for index in np.flatnonzero(intersects)]

    def read(self, window: Window) -> MaskedPixels:
        """Read `window`. Pixels beyond the grid or between members are invalid."""
        clipped_window = intersect_windows(window, self.full_window)
        members = self.find_members(clipped_window) if clipped_window is not None else []
        if len(members) == 1 and intersect_windows(clipped_window, members[0].window) == window:
            return self._read_member(members[0], window)
        pixels, valid_mask = create_invalid_pixels(window, *self.pixel_format)
        for member in members:
            member_window = intersect_windows(clipped_window, member.window)
            slices = get_window_slices(member_window, window)
            target = (pixels[:, *slices], valid_mask[slices])
            _fill_empty_pixels(target, self._read_member(member, member_window), white_is_empty=not self.is_mask)
        return pixels, valid_mask

    @cached_property
    def _member_bounds(self) -> ndarray:
        """The left, top, right and bottom of each member, shape (members, 4)."""
        windows = np.array([member.window.flatten() for member in self.members], np.int64).reshape(-1, 4)
        offsets, sizes = windows[:, :2], windows[:, 2:]
        return np.hstack([offsets, offsets + sizes])

    def _create_single_file_overview(self, factor: int) -> Mosaic:
        # An overview has exactly the extent of its file, so its pixels are only approximately `factor` times larger.
        (member,) = self.members
        file_grid = crop_grid(self.grid, *member.window.flatten())
        grid = resize_grid(file_grid, *member.image.source.get_overview_size(factor))
        overview = Mosaic(grid, (replace(member, window=get_full_window(grid)),), self.is_mask, factor)
        corners = self.grid.to_world(np.array([[0, 0], [self.grid.width, self.grid.height]]))
        return overview.crop_to_window(get_bounding_window(project_points_to_pixels(corners, grid.crs, grid)))

    def _create_multi_file_overview(self, factor: int) -> Mosaic:
        """Return the overview of members whose bounds are all multiples of `factor`."""
        width, height = math.ceil(self.grid.width / factor), math.ceil(self.grid.height / factor)
        grid = Grid(width, height, self.grid.transform @ Affine.scale(factor), self.grid.crs)
        members = tuple(
            replace(member, window=Window(*(value // factor for value in member.window.flatten())))
            for member in self.members
        )
        return replace(self, grid=grid, members=members, overview_factor=factor)

    def _read_member(self, member: MosaicMember, window: Window) -> MaskedPixels:
        read_image = partial(member.image.read, overview_factor=self.overview_factor)
        left, top, width, height = member.window.flatten()
        if member.is_aligned:
            return read_image(shift_window(window, -left, -top))
        mapping = member.image.georeference.get_mapping_from(self.grid)
        read_resampled = ResampledReader(read_image, mapping, (left + width / 2, top + height / 2), self.is_mask)
        pixels, valid_mask = read_resampled(window)
        dtype = self.pixel_format.dtype
        return (pixels if dtype.kind == "f" else np.rint(pixels)).astype(dtype), valid_mask


def _check_mergeable(image: RasterImage, first_image: RasterImage) -> None:
    name = image.source.name
    if image.grid.crs is None:
        raise InputError(f"{name}: has no georeferencing, which a mosaic requires; omit --merge")
    if image.pixel_format != first_image.pixel_format:
        raise InputError(
            f"{name}: has {image.pixel_format} but {first_image.source.name} has {first_image.pixel_format}; "
            "merge only files with the same band count and data type"
        )


def _create_member(image: RasterImage, mosaic_grid: Grid) -> MosaicMember:
    """Locate `image` on `mosaic_grid`, and determine whether their pixels are aligned."""
    grid = image.grid
    if grid.crs == mosaic_grid.crs and not image.georeference.needs_warp:
        corners = np.array([[0, 0], [grid.width, 0], [0, grid.height]])
        offsets = project_points_to_pixels(grid.to_world(corners), grid.crs, mosaic_grid) - corners
        left, top = (round(value) for value in offsets[0])
        if np.abs(offsets - (left, top)).max() < _MAX_MISALIGNMENT_PX:
            return MosaicMember(image, Window(left, top, grid.width, grid.height), is_aligned=True)
    border = project_points_to_pixels(image.georeference.compute_border(), grid.crs, mosaic_grid)
    if not np.isfinite(border).all():
        raise InputError(f"{image.source.name}: is too far from the other files to merge; omit --merge")
    return MosaicMember(image, get_bounding_window(border), is_aligned=False)


def _fill_empty_pixels(target: MaskedPixels, source: MaskedPixels, *, white_is_empty: bool) -> None:
    """Copy the valid pixels of `source` to where `target` is invalid, black or, if `white_is_empty`, white.

    Black and white pixels are replaced because they may be an undeclared collar.
    """
    target_pixels, target_valid = target
    source_pixels, source_valid = source
    if not target_valid.any():
        target_pixels[:], target_valid[:] = source
        return
    is_empty = ~target_pixels.any(axis=0)
    if white_is_empty and target_pixels.dtype.kind == "u":
        is_empty |= (target_pixels == np.iinfo(target_pixels.dtype).max).all(axis=0)
    np.copyto(target_pixels, source_pixels, where=source_valid & is_empty)
    target_valid |= source_valid
