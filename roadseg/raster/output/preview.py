"""PNG previews of lines over imagery, over a mask or on a plain background."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy import ndarray
from PIL import Image, ImageDraw, ImageFont
from pyproj import CRS
from shapely import Geometry

from roadseg.common.atomic_write import stage_output
from roadseg.geo.grid import Grid, project_geometries_to_pixels, resize_grid
from roadseg.geo.reprojection import get_x_period, reproject_points, unwrap_longitudes
from roadseg.raster.imagery.scene import Scene
from roadseg.raster.resample import resample_roads
from roadseg.raster.road_raster import RoadRaster
from roadseg.raster.windows import get_full_window
from roadseg.raster.working_grid import create_north_up_grid, create_working_grid

Color = tuple[int, int, int]

ROAD_COLOR: Color = (255, 208, 0)
# Distinguishable with any type of colour blindness.
TRUE_POSITIVE_COLOR: Color = (90, 200, 255)
FALSE_NEGATIVE_COLOR: Color = (255, 70, 90)
FALSE_POSITIVE_COLOR: Color = (255, 208, 0)
_BACKGROUND_COLOR: Color = (22, 25, 31)
_MASK_ZERO_COLOR: Color = (36, 41, 50)
_MASK_ROAD_COLOR: Color = (132, 140, 153)
_WHITE: Color = (255, 255, 255)

# Limits on the longer side of a preview.
MIN_SIDE_PX = 1024
MAX_SIDE_PX = 2048
_SUPERSAMPLING = 2  # Pillow draws lines without anti-aliasing
_LINE_WIDTH_M = 2.2
_LINE_WIDTH_RANGE_PX = (1.0, 4.5)


@dataclass(frozen=True)
class LineOverlay:
    """Lines to draw in one colour.

    Attributes:
        lines: Shapely line geometries.
        crs: Their CRS, or None for local metres.
        color: RGB from 0 to 255.
        label: The legend entry, if not empty.
        show_nodes: Draw a marker at the endpoints of each line.
    """

    lines: Sequence[Geometry] | ndarray
    crs: CRS | None
    color: Color = ROAD_COLOR
    label: str = ""
    show_nodes: bool = False


def write_preview(path: Path, overlays: Sequence[LineOverlay], background: Scene | RoadRaster | None = None) -> None:
    """Write the image of `render_preview` as a PNG."""
    image = render_preview(overlays, background)
    with stage_output(Path(path)) as staged_path:
        image.save(staged_path, "PNG", compress_level=1)


def render_preview(overlays: Sequence[LineOverlay], background: Scene | RoadRaster | None = None) -> Image.Image:
    """Return a north-up image of `overlays`, drawn in order over `background`, with a scale bar and a legend."""
    grid, image = _render_background(background, overlays)
    pixel_size_m = grid.pixel_size_m[0]
    line_image = Image.new("RGBA", (grid.width * _SUPERSAMPLING, grid.height * _SUPERSAMPLING))
    _draw_overlays(ImageDraw.Draw(line_image), overlays, resize_grid(grid, *line_image.size), pixel_size_m)
    line_image = line_image.reduce(_SUPERSAMPLING)
    image.paste(line_image, mask=line_image)
    _draw_legend(image, overlays, pixel_size_m)
    return image


def _render_background(
    background: Scene | RoadRaster | None, overlays: Sequence[LineOverlay]
) -> tuple[Grid, Image.Image]:
    """Return the grid of the preview and its background. Without a `background`, the grid covers `overlays`."""
    if background is None:
        grid = _resize_to_preview(create_overlay_grid(overlays))
        return grid, Image.new("RGB", (grid.width, grid.height), _BACKGROUND_COLOR)
    if isinstance(background, Scene):
        native_side_px = max(background.native_grid.width, background.native_grid.height)
        grid = _resize_to_preview(background.display_grid, native_side_px)
        rgb, valid_mask = background.render_image(grid.width, grid.height)
    else:
        grid = _resize_to_preview(create_working_grid(background.grid, min(background.grid.pixel_size_m)))
        (surface,), valid_mask = resample_roads(background, grid, ("surface",))(get_full_window(grid))
        color_ramp = np.linspace(_MASK_ZERO_COLOR, _MASK_ROAD_COLOR, 256).astype(np.uint8)
        rgb = color_ramp[surface.astype(np.uint8)]
    rgb[~valid_mask] = _BACKGROUND_COLOR
    return grid, Image.fromarray(rgb)


def _resize_to_preview(grid: Grid, native_side_px: int = 0) -> Grid:
    """Resize `grid` so that its longer side is at least `native_side_px`, clipped to MIN_SIDE_PX and MAX_SIDE_PX."""
    side_px = max(grid.width, grid.height)
    scale = np.clip(max(side_px, native_side_px), MIN_SIDE_PX, MAX_SIDE_PX) / side_px
    return resize_grid(grid, max(1, round(grid.width * scale)), max(1, round(grid.height * scale)))


def create_overlay_grid(overlays: Sequence[LineOverlay]) -> Grid:
    """Return a grid at 1 m/px that covers `overlays` with a margin, in the CRS of the first that is not empty."""
    point_sets = [
        (points, overlay.crs) for overlay in overlays if len(points := shapely.get_coordinates(overlay.lines))
    ]
    if not point_sets:
        return Grid.create_local(100, 100, 1.0)
    _, crs = point_sets[0]
    all_points = np.vstack([reproject_points(points, source_crs, crs) for points, source_crs in point_sets])
    if period := get_x_period(crs):
        all_points = unwrap_longitudes(all_points, period=period)
    southwest, northeast = all_points.min(axis=0), all_points.max(axis=0)
    margin = 0.06 * (northeast - southwest).max() or 1e-3
    return create_north_up_grid(np.array([southwest - margin, northeast + margin]), crs, 1.0)


def _draw_overlays(draw: ImageDraw.ImageDraw, overlays: Sequence[LineOverlay], grid: Grid, pixel_size_m: float) -> None:
    """Draw `overlays` on the supersampled `grid`. `pixel_size_m` is that of the final image."""
    width_px = float(np.clip(_LINE_WIDTH_M / pixel_size_m, *_LINE_WIDTH_RANGE_PX)) * _SUPERSAMPLING
    # At the scale of a city, line casings and node markers would hide the lines.
    is_large_scale = width_px >= 2 * _SUPERSAMPLING
    polylines_by_overlay = [_project_overlay(overlay, grid) for overlay in overlays]
    if is_large_scale:
        for polylines in polylines_by_overlay:
            _draw_polylines(draw, polylines, (*_BACKGROUND_COLOR, 190), width_px + 2.5 * _SUPERSAMPLING)
    for overlay, polylines in zip(overlays, polylines_by_overlay, strict=True):
        _draw_polylines(draw, polylines, overlay.color, max(width_px, 1.5 * _SUPERSAMPLING))
    for overlay, polylines in zip(overlays, polylines_by_overlay, strict=True):
        if overlay.show_nodes and is_large_scale:
            for endpoint in {tuple(polyline[index]) for polyline in polylines for index in (0, -1)}:
                _draw_disk(draw, endpoint, width_px + 1.2 * _SUPERSAMPLING, _BACKGROUND_COLOR)
                _draw_disk(draw, endpoint, width_px, _WHITE)


def _project_overlay(overlay: LineOverlay, grid: Grid) -> list[ndarray]:
    """Return the pixel coordinates, shape (n, 2), of each line of `overlay` that intersects `grid`."""
    lines = shapely.get_parts(project_geometries_to_pixels(np.array(overlay.lines, object), overlay.crs, grid))
    lines = lines[shapely.intersects(shapely.box(0, 0, grid.width, grid.height), lines)]
    points, line_indices = shapely.get_coordinates(lines, return_index=True)
    return np.split(points, np.flatnonzero(np.diff(line_indices)) + 1) if len(points) else []


def _draw_polylines(
    draw: ImageDraw.ImageDraw, polylines: list[ndarray], color: tuple[int, ...], width_px: float
) -> None:
    for polyline in polylines:
        draw.line(polyline.ravel().tolist(), color, round(width_px))
        if width_px > 3:  # round joins and caps
            for point in polyline.tolist():
                _draw_disk(draw, point, (round(width_px) - 1) / 2, color)


def _draw_disk(draw: ImageDraw.ImageDraw, centre: Sequence[float], radius_px: float, color: tuple[int, ...]) -> None:
    x, y = int(centre[0]), int(centre[1])
    draw.ellipse((x - radius_px, y - radius_px, x + radius_px, y + radius_px), color)


def _draw_legend(image: Image.Image, overlays: Sequence[LineOverlay], pixel_size_m: float) -> None:
    """Draw the scale bar and the overlay labels in one row at the bottom left, if they fit."""
    font_px = max(image.size) / 64
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(font_px)
    scale_bar_m = _round_scale_bar_length(image.width * pixel_size_m / 7)
    scale_bar_label = f"{scale_bar_m / 1000:g} km" if scale_bar_m >= 1000 else f"{scale_bar_m:g} m"
    entries = [(scale_bar_m / pixel_size_m, _WHITE, scale_bar_label)]
    entries += [(1.5 * font_px, overlay.color, overlay.label) for overlay in overlays if overlay.label]
    entry_widths = [bar_px + draw.textlength(label, font) + 1.5 * font_px for bar_px, _, label in entries]
    if image.height < 6 * font_px or image.width < sum(entry_widths) + 2 * font_px:
        return
    x, y = 1.5 * font_px, image.height - 1.75 * font_px
    panel = (x - 0.75 * font_px, y - font_px, x + sum(entry_widths) - font_px / 4, y + font_px)
    draw.rounded_rectangle(panel, font_px / 3, (*_BACKGROUND_COLOR, 205))
    for (bar_px, color, label), entry_width in zip(entries, entry_widths, strict=True):
        draw.line((x, y, x + bar_px, y), color, round(font_px / 4))
        draw.text((x + bar_px + font_px / 2, y), label, _WHITE, font, anchor="lm")
        x += entry_width


def _round_scale_bar_length(max_length_m: float) -> float:
    """Return the largest length up to `max_length_m` that is 1, 2 or 5 times a power of 10."""
    power = 10 ** np.floor(np.log10(max_length_m))
    return float(max(digit * power for digit in (1, 2, 5) if digit * power <= max_length_m * (1 + 1e-9)))
