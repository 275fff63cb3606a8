"""Images of matched roads, false positives and false negatives: one pair, or a contact sheet of several tiles."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from roadseg.common.atomic_write import stage_output
from roadseg.errors import InputError
from roadseg.evaluation.matched_lines import FALSE_NEGATIVE, FALSE_POSITIVE, MATCHED, MatchedLines
from roadseg.evaluation.pairs import is_directory
from roadseg.evaluation.scores import ScoreRow
from roadseg.geo.crs import WGS84
from roadseg.geo.reprojection import reproject_polygon
from roadseg.inputs.pairing import get_pairing_key, get_scene_name, is_raster, list_data_files, split_output_suffix
from roadseg.metrics.segments import clip_segments
from roadseg.raster.imagery.scene import Scene, open_scene
from roadseg.raster.output import preview

_COLOR_BY_MATCH = {
    MATCHED: preview.TRUE_POSITIVE_COLOR,
    FALSE_POSITIVE: preview.FALSE_POSITIVE_COLOR,
    FALSE_NEGATIVE: preview.FALSE_NEGATIVE_COLOR,
}
PANEL_SIZE_PX = 768
CAPTION_HEIGHT_PX = 72
_PANEL_MARGIN_PX = 8
_CAPTION_FONT_PX = 24

logger = logging.getLogger("roadseg")


class ImageryLookup:
    """The imagery of each pair: one raster for all pairs, or the files of a directory, matched by name."""

    def __init__(
        self, source: Any, pair_names: Collection[str], input_paths: Collection[str], pixel_size_m: float | None
    ) -> None:
        """Index `source`, except the masks in `input_paths`. Raises InputError if it has no imagery for any pair."""
        self._source, self._pixel_size_m = source, pixel_size_m
        self._paths_by_key: dict[str, list[Path]] | None = None
        if not is_directory(source):
            open_scene([source], resolution_m=1.0, pixel_size_m=pixel_size_m, allow_coarse=True)
            return
        self._paths_by_key = defaultdict(list)
        excluded_paths = {Path(path).resolve() for path in input_paths}
        for path in list_data_files(Path(source)):
            if is_raster(path) and not split_output_suffix(path)[1] and path.resolve() not in excluded_paths:
                self._paths_by_key[get_pairing_key(path.stem)].append(path)
        if not any(get_pairing_key(name) in self._paths_by_key for name in pair_names):
            raise InputError(
                f"{source}: contains no image that matches the name of a pair, such as '{min(pair_names)}'; "
                "name each image after its ground truth, or give one raster as --imagery"
            )

    def open_tile(self, row: ScoreRow, lines: MatchedLines) -> Scene | None:
        """Return the imagery in the area of `row`. If it is unavailable, log a warning and return None."""
        if row.geometry is None:
            return None
        area = _reproject_tile(row, lines)
        west, south, east, north = area.bounds
        try:
            return open_scene(
                [self._find_source(row.name)],
                resolution_m=max(east - west, north - south) / preview.MIN_SIDE_PX,
                pixel_size_m=self._pixel_size_m,
                aoi=(area, lines.crs),
                allow_coarse=True,
            )
        except InputError as error:
            logger.warning("%s; drawing %s without imagery", error, row.label)
            return None

    def _find_source(self, name: str) -> Any:
        if self._paths_by_key is None:
            return self._source
        paths = self._paths_by_key.get(get_pairing_key(name), [])
        # DeepGlobe stores the image NAME_sat.jpg in the same directory as its label NAME_mask.png.
        paths = [path for path in paths if path.stem.lower().endswith("_sat")] or paths
        paths = [path for path in paths if get_scene_name(path) == name] or paths
        if len(paths) != 1:
            raise InputError(f"{self._source}: contains {len(paths)} images that match the name '{name}'")
        return paths[0]


def write_pair_preview(path: Path, row: ScoreRow, lines: MatchedLines, imagery: ImageryLookup | None) -> None:
    """Draw the `lines` of the pair `row` over its imagery, or over their default background."""
    scene = imagery.open_tile(row, lines) if imagery else None
    preview.write_preview(path, _create_overlays(lines, None), scene or lines.background)


def render_panel(row: ScoreRow, lines: MatchedLines, imagery: ImageryLookup | None) -> Image.Image:
    """Return an image of the tile `row` below a caption with its name and scores. `lines` belong to its pair."""
    overlays = _create_overlays(lines, _reproject_tile(row, lines))
    image = preview.render_preview(overlays, imagery.open_tile(row, lines) if imagery else None)
    content_size_px = PANEL_SIZE_PX - 2 * _PANEL_MARGIN_PX
    image.thumbnail((content_size_px, content_size_px))
    panel = Image.new("RGB", (PANEL_SIZE_PX, CAPTION_HEIGHT_PX + PANEL_SIZE_PX))
    panel.paste(image, (_PANEL_MARGIN_PX, CAPTION_HEIGHT_PX))
    draw = ImageDraw.Draw(panel)
    for line_index, text in enumerate(format_caption(row)):
        text_width_px = draw.textlength(text, ImageFont.load_default(_CAPTION_FONT_PX))
        font = ImageFont.load_default(_CAPTION_FONT_PX * min(1, content_size_px / max(1, text_width_px)))
        draw.text((_PANEL_MARGIN_PX, _PANEL_MARGIN_PX + line_index * 1.25 * _CAPTION_FONT_PX), text, "white", font)
    return panel


def format_caption(row: ScoreRow) -> tuple[str, str]:
    """Return the two lines of the caption of `row`: its label and its scores."""
    scores = {"APLS": row.apls, "IoU": row.iou, "completeness": row.completeness, "correctness": row.correctness}
    label = "".join(character if character.isprintable() else "?" for character in row.label)
    return label, ", ".join(f"{heading} {value:.3f}" for heading, value in scores.items() if value is not None)


def write_contact_sheet(path: Path, panels: Sequence[Image.Image]) -> None:
    """Write the equally sized `panels` as one PNG, in row-major order."""
    column_count = math.ceil(math.sqrt(len(panels)))
    width, height = panels[0].size
    sheet = Image.new("RGB", (column_count * width, math.ceil(len(panels) / column_count) * height))
    for index, panel in enumerate(panels):
        sheet.paste(panel, (index % column_count * width, index // column_count * height))
    with stage_output(path) as staged_path:
        sheet.save(staged_path, "PNG", compress_level=1)


def _reproject_tile(row: ScoreRow, lines: MatchedLines) -> shapely.Geometry:
    """Return the polygon of `row` in the CRS of `lines`."""
    return reproject_polygon(row.geometry, None if row.is_local else WGS84, lines.crs)


def _create_overlays(lines: MatchedLines, area: shapely.Geometry | None) -> list[preview.LineOverlay]:
    """Return one overlay per kind of match, clipped to `area` unless it is None."""
    overlays = []
    for match, segments in lines.segments_by_match.items():
        geometries = np.asarray(shapely.linestrings(segments if area is None else clip_segments(segments, area)))
        overlays.append(preview.LineOverlay(geometries, lines.crs, _COLOR_BY_MATCH[match], match.replace("_", " ")))
    return overlays
