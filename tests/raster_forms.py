"""Raster test helpers, and writers that store one RGB scene in each supported format, grid and band layout."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from pyproj import CRS, Transformer
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, Resampling
from rasterio.warp import reproject
from rasterio.windows import Window
from scipy import ndimage

from roadseg.geo.reprojection import reproject_points
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.io.gdal_env import open_dataset
from roadseg.raster.road_raster import RoadPixels

UTM = "EPSG:32633"
UTM_TRANSFORM = Affine(1, 0, 500_000, 0, -1, 6_652_000)  # 60 degrees north, on the zone's central meridian
ANTIMERIDIAN_SHIFT_DEGREES = 164.997
ROAD_X = 500_120
VARIANT_WRITERS = {}


def write_raster(path, pixels, transform=UTM_TRANSFORM, crs=UTM, *, mask=None, overviews=(), palette=None, **options):
    """Write `pixels`, shape (bands, rows, columns) or (rows, columns), and return `path`.

    `options` are creation options for `rasterio.open`, or the dataset attributes `colorinterp` and `descriptions`.
    """
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    band_attributes = {name: options.pop(name) for name in ("colorinterp", "descriptions") if name in options}
    count, height, width = pixels.shape
    profile = {"count": count, "height": height, "width": width, "dtype": pixels.dtype}
    with open_dataset(path, "w", transform=transform, crs=crs, **profile, **options) as dataset:
        for name, value in band_attributes.items():
            setattr(dataset, name, value)
        dataset.write(pixels)
        if palette:
            dataset.write_colormap(1, palette)
        if mask is not None:
            dataset.write_mask(mask)
        if overviews:
            dataset.build_overviews(overviews, Resampling.average)
    return path


def write_tiles(directory, pixels, columns, rows, transform=UTM_TRANSFORM, crs=UTM, **options):
    """Split `pixels` at the indices `columns` and `rows`, write one file per tile, and return the paths."""
    column_edges, row_edges = [0, *columns, pixels.shape[-1]], [0, *rows, pixels.shape[-2]]
    return [
        write_raster(
            Path(directory, f"tile_{top}_{left}.tif"),
            pixels[..., top:bottom, left:right],
            transform @ Affine.translation(left, top),
            crs,
            **options,
        )
        for top, bottom in pairwise(row_edges)
        for left, right in pairwise(column_edges)
    ]


def generate_texture(height=240, width=300, seed=0):
    """Return smooth uint8 noise without pure black or white, shape (3, height, width)."""
    noise = np.random.default_rng(seed).normal(size=(4, height, width))
    fields = ndimage.gaussian_filter(noise, (0, 4, 4))
    fields /= fields.std()
    return np.clip(120 + 32 * fields[3] + 14 * fields[:3], 25, 235).astype(np.uint8)


def read_full_raster(raster):
    return raster.read(Window(0, 0, raster.grid.width, raster.grid.height))


def open_scene_at_1m(path, **options):
    return open_scene([path], resolution_m=1.0, **options)


@dataclass
class NorthSouthRoad:
    """A RoadRaster on the grid of `scene`, with one road 20 m wide at the UTM easting ROAD_X."""

    scene: object
    has_probabilities = True

    @property
    def grid(self):
        return self.scene.grid

    def read(self, window):
        valid_mask = self.scene.read(window)[1]
        distances_m = compute_road_distances(self.grid, window.col_off, window.row_off, valid_mask.shape)
        centre, surface = (
            (np.clip(1 - distances_m / radius_m, 0, 1) * 255 * valid_mask).astype(np.uint8) for radius_m in (5, 20)
        )
        return RoadPixels(centre, surface, valid_mask)


def compute_road_distances(grid, left, top, shape):
    pixels = np.indices(shape)[::-1].reshape(2, -1).T + np.array([left + 0.5, top + 0.5])
    return np.abs(reproject_points(grid.to_world(pixels), grid.crs, CRS(UTM))[:, 0] - ROAD_X).reshape(shape)


def register_variant(writer):
    """Register `writer(path, rgb)`, which returns the path that it wrote, under its name without "write_"."""
    VARIANT_WRITERS[writer.__name__.removeprefix("write_")] = writer
    return writer


def _add_border(rgb, fill, dtype=None):
    """Pad `rgb` asymmetrically with `fill`. Return the pixels, their transform and their valid mask."""
    margins = ((37, 60), (80, 21))
    pixels = np.pad(rgb.astype(dtype or rgb.dtype), ((0, 0), *margins), constant_values=fill)
    return pixels, UTM_TRANSFORM @ Affine.translation(-80, -37), np.pad(np.ones(rgb.shape[1:], bool), margins)


def _warp_pixels(rgb, crs, axes, source_crs=UTM):
    """Warp `rgb` to a grid in `crs` with the linear transform `axes`. Return the pixels and their transform.

    Pixels outside the scene are black.
    """
    height, width = rgb.shape[1:]
    corners = UTM_TRANSFORM @ (np.array([0, width, width, 0]), np.array([0, 0, height, height]))
    x, y = Transformer.from_crs(source_crs, crs, always_xy=True, force_over=True).transform(*corners)
    columns, rows = ~axes @ (x, y)
    transform = axes @ Affine.translation(columns.min(), rows.min())
    pixels = np.zeros((3, round(np.ptp(rows)), round(np.ptp(columns))), np.uint8)
    source = {"src_transform": UTM_TRANSFORM, "src_crs": source_crs}
    reproject(rgb, pixels, dst_transform=transform, dst_crs=crs, resampling=Resampling.lanczos, **source)
    return pixels, transform


@register_variant
def write_clean(path, rgb):
    return write_raster(path, rgb)


@register_variant
def write_eleven_bit(path, rgb):
    return write_raster(path, rgb.astype(np.uint16) * 7 + 120)


@register_variant
def write_int16(path, rgb):
    pixels, transform, _ = _add_border(rgb.astype(np.int16) * 30 - 200, -9999)
    return write_raster(path, pixels, transform, nodata=-9999)


@register_variant
def write_float_with_nan(path, rgb):
    return write_raster(path, *_add_border(rgb / 255, np.nan, np.float32)[:2])


@register_variant
def write_dark(path, rgb):
    return write_raster(path, np.rint(rgb * 0.25).astype(np.uint8))


@register_variant
def write_hazy(path, rgb):
    return write_raster(path, np.rint(rgb * 0.35 + np.array([130, 140, 160])[:, None, None]).astype(np.uint8))


@register_variant
def write_nodata(path, rgb):
    return write_raster(path, *_add_border(np.maximum(rgb, 1), 0)[:2], nodata=0)


@register_variant
def write_alpha(path, rgb):
    pixels, transform, valid_mask = _add_border(rgb, 77)
    return write_raster(
        path, np.vstack([pixels, valid_mask[None] * np.uint8(255)]), transform, photometric="rgb", alpha="yes"
    )


@register_variant
def write_alpha_in_band_5(path, rgb):
    pixels, transform, valid_mask = _add_border(rgb, 77)
    tags = [ColorInterp[name] for name in ("red", "green", "blue", "undefined", "alpha")]
    return write_raster(
        path, np.vstack([pixels, 255 - pixels[:1], valid_mask[None] * np.uint8(255)]), transform, colorinterp=tags
    )


@register_variant
def write_internal_mask(path, rgb):
    pixels, transform, valid_mask = _add_border(rgb, 77)
    return write_raster(path, pixels, transform, mask=valid_mask)


@register_variant
def write_black_collar(path, rgb):
    return write_raster(path, *_add_border(rgb, 0)[:2])


@register_variant
def write_white_collar(path, rgb):
    return write_raster(path, *_add_border(rgb, 255)[:2])


@register_variant
def write_black_collar_in_jpeg(path, rgb):
    return write_raster(
        path, *_add_border(rgb, 0)[:2], compress="jpeg", photometric="ycbcr", jpeg_quality=90, tiled=True
    )


@register_variant
def write_white_collar_from_jpeg(path, rgb):
    pixels, transform, _ = _add_border(rgb, 255)
    with open_dataset(write_raster(path.with_suffix(".jpg"), pixels, quality=90)) as jpeg:
        return write_raster(path, jpeg.read(), transform)


@register_variant
def write_infrared_tagged_as_alpha(path, rgb):
    infrared = np.clip(rgb[1:2].astype(int) - 90, 0, 255).astype(np.uint8)  # often 0, as over water
    return write_raster(path, np.vstack([rgb, infrared]), photometric="rgb", alpha="yes")


@register_variant
def write_degrees_at_60_north(path, rgb):
    return write_raster(path, *_warp_pixels(rgb, "EPSG:4326", Affine.scale(8e-6, -8e-6)), "EPSG:4326")


@register_variant
def write_web_mercator(path, rgb):
    return write_raster(path, *_warp_pixels(rgb, "EPSG:3857", Affine.scale(1.194, -1.194)), "EPSG:3857")


@register_variant
def write_feet(path, rgb):
    crs = "+proj=utm +zone=33 +datum=WGS84 +units=us-ft"
    return write_raster(path, *_warp_pixels(rgb, crs, Affine.scale(2, -2)), crs)


@register_variant
def write_south_up(path, rgb):
    return write_raster(path, rgb[:, ::-1], UTM_TRANSFORM @ Affine(1, 0, 0, 0, -1, rgb.shape[1]))


@register_variant
def write_rotated_90_degrees(path, rgb):
    return write_raster(path, np.rot90(rgb, axes=(1, 2)), UTM_TRANSFORM @ Affine(0, -1, rgb.shape[2], 1, 0, 0))


@register_variant
def write_rotated(path, rgb):
    return write_raster(path, *_warp_pixels(rgb, UTM, Affine.rotation(30) @ Affine.scale(0.7, -0.7)))


@register_variant
def write_across_the_antimeridian(path, rgb):
    """Write the scene ANTIMERIDIAN_SHIFT_DEGREES east of the other variants."""
    pixels, transform = _warp_pixels(rgb, "EPSG:4326", Affine.scale(8e-6, -8e-6))
    return write_raster(path, pixels, Affine.translation(ANTIMERIDIAN_SHIFT_DEGREES, 0) @ transform, "EPSG:4326")


@register_variant
def write_four_times_finer(path, rgb):
    pixels = rgb.repeat(4, axis=1).repeat(4, axis=2)
    return write_raster(path, pixels, UTM_TRANSFORM @ Affine.scale(0.25), tiled=True, overviews=[2, 4, 8])


@register_variant
def write_control_points(path, rgb):
    to_degrees = Transformer.from_crs(UTM, 4326, always_xy=True).transform
    gcp_pixels = [(row, column) for row in (0, rgb.shape[1]) for column in (0, rgb.shape[2])]
    gcps = [GroundControlPoint(row, column, *to_degrees(*UTM_TRANSFORM @ (column, row))) for row, column in gcp_pixels]
    return write_raster(path, rgb, None, "EPSG:4326", gcps=gcps)


@register_variant
def write_nonlinear_control_points(path, rgb):
    """Write GCPs that no affine transform fits: each row is shifted by up to 12 m, along a parabola."""
    _, height, width = rgb.shape

    def compute_shift(row):
        return 12 * (2 * row / height - 1) ** 2

    rows, columns = np.mgrid[:height, : width + 12].astype(float)
    coordinates = [rows, columns - compute_shift(rows + 0.5)]
    pixels = np.stack([ndimage.map_coordinates(band, coordinates, float, order=3, mode="nearest") for band in rgb])
    pixels = np.rint(pixels.clip(1, 255)).astype(np.uint8) * ((coordinates[1] > -0.5) & (coordinates[1] < width - 0.5))
    gcp_pixels = [(row, column) for row in np.linspace(0, height, 4) for column in np.linspace(0, width, 4)]
    gcps = [
        GroundControlPoint(row, column, *UTM_TRANSFORM @ (column - compute_shift(row), row))
        for row, column in gcp_pixels
    ]
    return write_raster(path, pixels, None, gcps=gcps, nodata=0)


@register_variant
def write_tiled(path, rgb):
    return write_raster(path, rgb, tiled=True, blockxsize=128, blockysize=128, compress="deflate", interleave="band")


@register_variant
def write_jpeg_cog(path, rgb):
    return write_raster(path, rgb, driver="COG", compress="jpeg", quality=90)


@register_variant
def write_bigtiff(path, rgb):
    return write_raster(path, rgb, bigtiff="yes")


@register_variant
def write_vrt_mosaic(path, rgb):
    _, height, width = rgb.shape
    lefts = (0, width // 3)
    tiles = write_tiles(path.parent, rgb, lefts[1:], [])
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{tile.name}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" xSize="{size}" ySize="{height}"/>'
            f'<DstRect xOff="{left}" yOff="0" xSize="{size}" ySize="{height}"/></SimpleSource>'
            for tile, left, size in zip(tiles, lefts, (lefts[1], width - lefts[1]), strict=True)
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    return write_vrt(path.with_suffix(".vrt"), width, height, bands)


def format_vrt_band(number, dtype, file_name, source_band=1):
    source = f'<SourceFilename relativeToVRT="1">{file_name}</SourceFilename><SourceBand>{source_band}</SourceBand>'
    return f'<VRTRasterBand dataType="{dtype}" band="{number}"><SimpleSource>{source}</SimpleSource></VRTRasterBand>'


def write_vrt(path, width, height, bands='<VRTRasterBand dataType="Byte" band="1"/>'):
    georeferencing = f"<SRS>{UTM}</SRS><GeoTransform>{', '.join(map(str, UTM_TRANSFORM.to_gdal()))}</GeoTransform>"
    path.write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{georeferencing}{bands}</VRTDataset>')
    return path


@register_variant
def write_jpeg_2000(path, rgb):
    return write_raster(path.with_suffix(".jp2"), rgb, driver="JP2OpenJPEG", quality=40)


@register_variant
def write_png_with_world_file(path, rgb):
    path = write_raster(path.with_suffix(".png"), rgb, None, None, driver="PNG")
    path.with_suffix(".pgw").write_text("\n".join(map(str, (1, 0, 0, -1, *UTM_TRANSFORM @ (0.5, 0.5)))))
    path.with_suffix(".prj").write_text(rasterio.CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    return path


@register_variant
def write_blue_green_red_infrared(path, rgb):
    return write_raster(path, np.vstack([rgb[::-1], 255 - rgb[:1]]).astype(np.uint16) * 8)


@register_variant
def write_worldview(path, rgb):
    red, green, blue = rgb.astype(np.uint16) * 8
    other = 2047 - red
    return write_raster(path, np.stack([other, blue, green, other, red, other, other, other]), photometric="rgb")
