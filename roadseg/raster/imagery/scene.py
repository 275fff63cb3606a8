"""Reading imagery as model input: north-up, at the model's resolution, and stretched to 8-bit RGB."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy import ndarray
from rasterio.windows import Window
from shapely import Geometry

from roadseg.errors import InputError
from roadseg.geo.grid import MAX_SIDE_PX, Grid, check_grid_size, crop_grid, project_geometries_to_pixels, resize_grid
from roadseg.geo.reprojection import repair_polygons
from roadseg.raster.imagery.aoi import AoiInput, AreaOfInterest
from roadseg.raster.imagery.stretch import Stretch
from roadseg.raster.imagery.stretch_field import CONTEXT_PX, StretchField
from roadseg.raster.imagery.validity import SceneValidity
from roadseg.raster.io.bands import DEFAULT_RGB_REASON, BandSelection, find_alpha_band, select_bands
from roadseg.raster.io.footprint import convert_polygon_to_world
from roadseg.raster.io.georeferencing import resolve_georeference
from roadseg.raster.io.mosaic import Mosaic, RasterImage
from roadseg.raster.io.sensor_model import Elevation, parse_elevation
from roadseg.raster.io.source_factory import RasterInput, open_source
from roadseg.raster.io.stac import is_stac_item, resolve_stac_asset
from roadseg.raster.resample import ResampledReader, compute_scale_factors, get_pixel_mapping
from roadseg.raster.windows import (
    MaskedPixels,
    WindowReader,
    create_invalid_pixels,
    get_full_window,
    get_sample_windows,
    intersect_windows,
    paste_pixels,
    round_window,
    shift_window,
)
from roadseg.raster.working_grid import create_working_grid

COARSE_PIXEL_SIZE_M = 3.0
# Roads are extracted this far beyond an area of interest, so that its boundary does not affect their clean-up.
AOI_MARGIN_PX = 128
_COLLAR_SEARCH_MARGIN_PX = 640  # around an area of interest in a large scene: AOI_MARGIN_PX and an inference tile
# An overview is used only if it is this many times finer than the target grid. Many overviews are subsampled without
# averaging, and the remaining downsampling reduces their aliasing.
_MIN_OVERVIEW_OVERSAMPLING = 1.5
_MAX_TRIMMED_PIXEL_COUNT = 6000**2
_STRETCH_SAMPLE_PIXEL_COUNT = 400_000
_logger = logging.getLogger("roadseg")


def open_scene(
    sources: Sequence[RasterInput],
    *,
    resolution_m: float,
    pixel_size_m: float | None = None,
    bands: Sequence[int] | None = None,
    bounds: Sequence[float] | None = None,
    aoi: AoiInput | None = None,
    allow_coarse: bool = False,
    asset: str | None = None,
    elevation: float | RasterInput | None = None,
) -> Scene:
    """Open one or more rasters as a single scene. Of a large scene, only headers and small samples are read here.

    Args:
        sources: Inputs of `open_source`, or STAC items.
        resolution_m: The pixel size of the working grid.
        pixel_size_m: The pixel size of a file without georeferencing.
        bands: One or three 1-based band numbers. By default they are detected.
        bounds: West, south, east and north, as `parse_bounds` interprets them.
        aoi: Polygons that limit the scene, as `parse_aoi` interprets them.
        allow_coarse: Accept pixels larger than COARSE_PIXEL_SIZE_M.
        asset: The key of the asset to read from a STAC item.
        elevation: The terrain for RPCs: a height in metres, or the path or URL of a DEM.
    """
    terrain = parse_elevation(elevation)
    sources = [resolve_stac_asset(source, asset) if is_stac_item(source) else source for source in sources]
    opened_images = [_open_image(source, pixel_size_m, bands, terrain) for source in sources]
    mosaic = selected_mosaic = validity_mosaic = Mosaic.from_images([image for image, _ in opened_images])
    name = mosaic.name
    # Inference tiles start at the corner of the working grid, so a collar shifts them and changes the result unless it
    # is trimmed. Trimming reads the full raster, and has little effect on a large scene.
    should_trim = mosaic.grid.width * mosaic.grid.height <= _MAX_TRIMMED_PIXEL_COUNT
    if area_of_interest := AreaOfInterest.from_options(name, mosaic.grid, bounds, aoi):
        selected_mosaic = mosaic.crop_to_window(area_of_interest.get_window())
        if not selected_mosaic.members:
            raise InputError(f"{name}: no input file intersects the area of interest; check --bounds and --aoi")
    check_grid_size(name, selected_mosaic.grid)
    _check_resolution(name, selected_mosaic.grid, allow_coarse)
    if area_of_interest and not should_trim:
        margin_px = _COLLAR_SEARCH_MARGIN_PX * resolution_m / min(selected_mosaic.grid.pixel_size_m)
        validity_mosaic = mosaic.crop_to_window(area_of_interest.get_window(margin_px))

    validity = SceneValidity(validity_mosaic)
    # An area of interest uses the working grid of the whole scene, unless the scene is too large for one.
    full_grid = None
    if max(mosaic.grid.width, mosaic.grid.height) <= MAX_SIDE_PX:
        full_grid = create_working_grid(
            mosaic.grid, resolution_m, validity.find_row_endpoints() if should_trim else None
        )
    if full_grid is None or (validity_mosaic is not mosaic and full_grid.crs != mosaic.grid.crs):
        full_grid = create_working_grid(validity_mosaic.grid, resolution_m)

    first_image, band_selection = opened_images[0]
    scene = Scene(mosaic, selected_mosaic, validity, full_grid, band_selection, area_of_interest)
    check_grid_size(f"{name} at {resolution_m:g} m/px", scene.grid)
    _log_band_selection(name, first_image, band_selection)
    return scene


def _open_image(
    raster: RasterInput, pixel_size_m: float | None, bands: Sequence[int] | None, elevation: Elevation | None
) -> tuple[RasterImage, BandSelection]:
    source = open_source(raster)
    georeference = resolve_georeference(source, pixel_size_m, elevation=elevation)
    alpha_band = find_alpha_band(source)
    selection = select_bands(source, alpha_band, bands)
    palette = source.palette if selection.numbers == (1,) else None
    is_signed = source.dtype.kind in "if"
    image = RasterImage(
        georeference, selection.numbers, alpha_band, source.nodata, palette, has_implicit_nodata=is_signed
    )
    return image, selection


def _check_resolution(name: str, grid: Grid, allow_coarse: bool) -> None:
    # The geometric mean, because pixels that are square in degrees are not square on the ground.
    pixel_size_m = float(np.prod(grid.pixel_size_m) ** 0.5)
    if pixel_size_m > COARSE_PIXEL_SIZE_M * 1.01 and not allow_coarse:
        raise InputError(
            f"{name}: resolution is {pixel_size_m:.1f} m/px, but road extraction needs {COARSE_PIXEL_SIZE_M:g} m/px or "
            "finer; use finer imagery, or pass --allow-coarse"
        )


def _log_band_selection(name: str, image: RasterImage, selection: BandSelection) -> None:
    """Log `selection` unless `image` is an ordinary three-band RGB file."""
    if selection.reason != DEFAULT_RGB_REASON or image.source.band_count - bool(image.alpha_band) > 3:
        label = "band" if len(selection.numbers) == 1 else "bands"
        _logger.info("%s: reading %s %s (%s)", name, label, ",".join(map(str, selection.numbers)), selection.reason)


class Scene:
    """Imagery that is read in windows. Picklable and thread-safe. Create it with `open_scene`.

    An area of interest (AOI) selects part of the scene, but does not change any pixel that `read` returns.

    Attributes:
        name: The name to show in messages.
        grid: The working grid, which `read` uses. It is cropped to the AOI plus AOI_MARGIN_PX.
        full_window: The extent of the whole scene, in pixel coordinates of `grid`.
        display_grid: The working grid, cropped to the AOI.
        native_grid: The grid of the input, cropped to the AOI.
        clip_polygon: The AOI in the CRS of `grid`, or None.
    """

    def __init__(
        self,
        mosaic: Mosaic,
        selected_mosaic: Mosaic,
        validity: SceneValidity,
        full_grid: Grid,
        band_selection: BandSelection,
        aoi: AreaOfInterest | None,
    ) -> None:
        """`selected_mosaic` is `mosaic` cropped to `aoi`, and `full_grid` is the working grid before cropping."""
        self.name = mosaic.name
        self.grid = self.display_grid = self._full_grid = full_grid
        self.full_window = get_full_window(full_grid)
        self.native_grid = selected_mosaic.grid
        self.clip_polygon: Geometry | None = None
        self._aoi: AreaOfInterest | None = None
        self._native_aoi = aoi and aoi.to_grid(self.native_grid)
        if aoi:
            full_grid_aoi = aoi.to_grid(full_grid)
            window = full_grid_aoi.get_window(AOI_MARGIN_PX)
            self.grid = crop_grid(full_grid, *window.flatten())
            self.display_grid = crop_grid(full_grid, *full_grid_aoi.get_window().flatten())
            self.full_window = shift_window(self.full_window, -window.col_off, -window.row_off)
            self._aoi = aoi.to_grid(self.grid)
            self.clip_polygon = convert_polygon_to_world(self._aoi.polygon, self.grid)
        self._mosaic = mosaic
        self._selected_mosaic = selected_mosaic
        self._validity = validity
        self._band_selection = band_selection
        self._is_integer = mosaic.pixel_format.dtype.kind in "iu"
        self._initialize_process_state()

    def read(self, window: Window) -> tuple[ndarray, ndarray]:
        """Return uint8 RGB, shape (rows, columns, 3), and the valid mask. `window` may extend beyond `grid`."""
        return self._stretch_field.read(self._read_full_grid, self._shift_to_full_grid(round_window(window)))

    def read_raw(self, window: Window) -> MaskedPixels:
        """Return the pixels of `window` without a stretch, shape (bands, rows, columns), and the valid mask."""
        return self._read_full_grid(self._shift_to_full_grid(window))

    def fit_stretch(self, pixels: ndarray, valid_mask: ndarray) -> Stretch:
        """Return a single stretch for a result of `read_raw`."""
        step = max(1, int(np.count_nonzero(valid_mask)) // _STRETCH_SAMPLE_PIXEL_COUNT)
        sample = np.where(valid_mask[::step], pixels[:, ::step].astype(np.float32), np.float32("nan"))
        return Stretch.fit(np.moveaxis(sample, 0, -1), is_integer=self._is_integer)

    def is_window_required(self, window: Window) -> bool:
        """Return False if `window` is too far from the AOI to affect its roads."""
        left, top, width, height = window.flatten()
        box = shapely.box(left, top, left + width, top + height)
        return self._aoi is None or bool(self._aoi.polygon.dwithin(box, AOI_MARGIN_PX))

    def read_native_valid(self, window: Window) -> ndarray:
        """Return the valid mask of a `window` of `native_grid`, clipped to the AOI."""
        window, mosaic = round_window(window), self._selected_mosaic
        member_windows = [member.window for member in mosaic.members]
        is_in_one_file = len(member_windows) == 1 and intersect_windows(window, member_windows[0]) == window
        if is_in_one_file and self._validity.is_all_valid and intersect_windows(window, mosaic.full_window) == window:
            valid_mask = np.ones((window.height, window.width), bool)
        else:
            _, valid_mask = self._validity.create_reader(mosaic)(window)
        return valid_mask & self._native_aoi.rasterize_window(window) if self._native_aoi else valid_mask

    def render_image(self, width: int, height: int) -> tuple[ndarray, ndarray]:
        """Return the extent of `display_grid` in `width` x `height` pixels, in the format of `read`.

        The pixels are resampled from the input, so they can be finer than those of `grid`. They have a single stretch,
        which looks more natural than local ones, and are clipped to the AOI.
        """
        grid = resize_grid(self.display_grid, width, height)
        window = get_full_window(grid)
        pixels, valid_mask = self._create_reader(grid)(window)
        if self._aoi:
            valid_mask = valid_mask & self._aoi.to_grid(grid).rasterize_window(window)
        rgb = self.fit_stretch(pixels, valid_mask).apply(np.moveaxis(pixels, 0, -1))
        return rgb if valid_mask.all() else rgb * valid_mask[..., None], valid_mask

    def reserve_row_cache(self, row_count: int) -> bool:
        """Enlarge GDAL's cache for reading `row_count` rows of striped files. Return False if they do not fit."""
        if self._select_overview(self.grid).overview_factor > 1:  # overviews are tiled
            return True
        _, native_rows_per_row = self._compute_scale_factors(self.grid)
        native_row_count = round((row_count + CONTEXT_PX) * native_rows_per_row)
        # A list, so that every file reserves its rows even if an earlier one cannot.
        results = [image.source.reserve_row_cache(native_row_count) for image in self._selected_mosaic.images]
        return all(results)

    def check_readable(self) -> None:
        """Read samples along the edges of the scene, which raises InputError if a file is truncated."""
        self._validity.create_reader(self._mosaic)

    def check_unchanged(self) -> None:
        """Raise InputError if an input has changed since it was opened."""
        for image in self._mosaic.images:
            image.source.check_unchanged()

    def get_footprint(self) -> Geometry:
        """Return the valid area within the AOI, in the CRS of `grid`."""
        with self._lock:
            return convert_polygon_to_world(self._valid_polygon, self.grid)

    def get_summary(self) -> dict[str, Any]:
        """Return a JSON-serialisable description of how the scene is read. This computes the footprint."""
        native_grid = self.native_grid
        with self._lock:
            area_px = self._valid_polygon.area
        return {
            "name": self.name,
            "files": len(self._selected_mosaic.members),
            "width": native_grid.width,
            "height": native_grid.height,
            "crs": native_grid.crs and (":".join(native_grid.crs.to_authority() or ()) or native_grid.crs.name),
            "pixel_size_m": [round(size_m, 3) for size_m in native_grid.pixel_size_m],
            "dtype": str(self._mosaic.images[0].source.dtype),
            "bands": list(self._band_selection.numbers),
            "bands_reason": self._band_selection.reason,
            "validity": ", ".join(self._validity.nodata_markers) or "all valid",
            "resampling": self._describe_resampling(),
            "working_width": self.grid.width,
            "working_height": self.grid.height,
            "area_km2": round(area_px * float(np.prod(self.grid.pixel_size_m)) / 1e6, 6),
        }

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 hex digest that changes when an input or a read option changes."""
        files = [
            (image.source.get_fingerprint(), image.bands, image.nodata_markers, image.georeference.get_fingerprint())
            for image in self._mosaic.images
        ]
        grids = [(grid.width, grid.height, grid.transform[:6], str(grid.crs)) for grid in (self.grid, self.native_grid)]
        digest = hashlib.sha256(repr((files, grids, self.full_window)).encode())
        digest.update(self._aoi.polygon.wkb if self._aoi else b"")
        digest.update(self._sample_digest)
        return digest.hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        self.check_readable()  # detects the collar once here instead of in every worker
        with self._lock:
            return {name: value for name, value in vars(self).items() if name not in ("_lock", "_stretch_field")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._initialize_process_state()

    def _initialize_process_state(self) -> None:
        """Create the attributes that are not pickled."""
        self._lock = threading.RLock()
        self._stretch_field = StretchField(is_integer=self._is_integer)

    def _shift_to_full_grid(self, window: Window) -> Window:
        return shift_window(window, -self.full_window.col_off, -self.full_window.row_off)

    def _read_full_grid(self, window: Window) -> MaskedPixels:
        """Read `window` of the uncropped working grid. Pixels beyond it are invalid."""
        clipped_window = intersect_windows(window, get_full_window(self._full_grid))
        if clipped_window is None:
            return create_invalid_pixels(window, *self._mosaic.pixel_format)
        pixels, valid_mask = self._full_grid_reader(clipped_window)
        if clipped_window == window:
            return pixels, valid_mask
        result = create_invalid_pixels(window, len(pixels), pixels.dtype)
        paste_pixels(result, window, (pixels, valid_mask), clipped_window)
        return result

    def _describe_resampling(self) -> str:
        mosaic = self._select_overview(self.grid)
        reader = ResampledReader.from_grids(mosaic.read, mosaic.grid, self.grid)
        method = "none" if reader.is_copy else "scaled" if reader.is_separable else "warped to north up"
        return method + (f", from the 1:{mosaic.overview_factor} overview" if mosaic.overview_factor > 1 else "")

    def _compute_scale_factors(self, target_grid: Grid) -> tuple[float, float]:
        """Return the number of native columns and native rows per pixel of `target_grid`."""
        return compute_scale_factors(get_pixel_mapping(target_grid, self.native_grid), target_grid.centre_px)

    def _select_overview(self, target_grid: Grid) -> Mosaic:
        return self._mosaic.select_overview(min(self._compute_scale_factors(target_grid)) / _MIN_OVERVIEW_OVERSAMPLING)

    def _create_reader(self, target_grid: Grid) -> WindowReader:
        mosaic = self._select_overview(target_grid)
        return ResampledReader.from_grids(self._validity.create_reader(mosaic), mosaic.grid, target_grid)

    @cached_property
    def _full_grid_reader(self) -> WindowReader:
        return self._create_reader(self._full_grid)

    @cached_property
    def _valid_polygon(self) -> Geometry:
        """The valid area within the AOI, in pixel coordinates of `grid`."""
        world_polygon = self._validity.get_footprint()
        polygon = repair_polygons(project_geometries_to_pixels(world_polygon, self.native_grid.crs, self.grid))
        return repair_polygons(polygon.intersection(self._aoi.polygon)) if self._aoi else polygon

    @cached_property
    def _sample_digest(self) -> bytes:
        """A digest of a few pixels, for remote files without version headers and for the remote sources of a VRT."""
        windows = get_sample_windows(self.grid.width, self.grid.height, (8, 8), max_per_axis=4)
        return hashlib.sha256(b"".join(self.read_raw(window)[0].tobytes() for window in windows)).digest()
