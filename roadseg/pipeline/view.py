"""`roadseg.view`, which the `view` command also calls."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import shapely

from roadseg.common.atomic_write import check_output_path, stage_output
from roadseg.common.output_paths import parse_output_path
from roadseg.common.source_names import get_file_name
from roadseg.errors import InputError, UsageError
from roadseg.geo.grid import project_geometries_to_pixels
from roadseg.graph.formats.reader import VectorSource, get_vector_name, read_lines, read_polygons
from roadseg.pipeline.vector_jobs import get_vector_stem
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.io.source_factory import RasterInput
from roadseg.raster.output.preview import LineOverlay, create_overlay_grid
lazy from roadseg.viewer.page import render_page


@dataclass(frozen=True)
class MapPage:
    """A self-contained HTML map."""

    html: str = field(repr=False)
    line_count: int
    path: Path | None  # None if the page was not written


def _resolve_output_path(roads: VectorSource, output: str | Path) -> Path:
    location = parse_output_path(output)
    path = location.file or location.directory / f"{get_vector_stem(roads)}.map.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"-o {path}: unsupported output format {path.suffix!r}; use the extension .html")
    return path


def view(
    roads: VectorSource,
    output: str | Path | None = None,
    *,
    imagery: RasterInput | None = None,
    scores: VectorSource | None = None,
    pixel_size_m: float | None = None,
    layer: str | None = None,
    overwrite: bool = False,
) -> MapPage:
    """Return an offline, interactive map of `roads`, and write it if `output` is given.

    Args:
        roads: Any lines: a path, a URL, a RoadNetwork, a GeoDataFrame or shapely geometry.
        output: An `.html` file, or a directory for `NAME.map.html`.
        imagery: A scene to show under the roads.
        scores: The scoring cells that `evaluate` wrote to a GeoJSON or GeoPackage file.
        pixel_size_m: The pixel size of `imagery`, if it has no georeferencing.
        layer: The layer of `roads` to read, if it has several.
        overwrite: Replace an existing output file.
    """
    name = get_vector_name(roads)
    path = None if output is None else _resolve_output_path(roads, output)
    if path:
        input_paths = [os.fspath(source) for source in (roads, imagery, scores) if isinstance(source, str | Path)]
        check_output_path(path, overwrite=overwrite, input_paths=input_paths)
    lines = read_lines(roads, layer=layer, selection="all", with_attributes=True)
    cells = None if scores is None else read_polygons(scores, layer="scores", with_attributes=True)
    if scores is not None and cells and "apls" not in cells.attributes:
        raise InputError(f"{get_vector_name(scores)}: has no `apls` attribute; write it with `evaluate -o FILE.gpkg`")
    scene = None
    if imagery is not None:
        scene = open_scene([imagery], resolution_m=1.0, pixel_size_m=pixel_size_m, allow_coarse=True)
    vector_layers = [lines, cells] if cells else [lines]
    overlays = [LineOverlay(vector_layer.geometries, vector_layer.crs) for vector_layer in vector_layers]
    crs_values = [overlay.crs for overlay in overlays if len(overlay.lines)] + ([scene.grid.crs] if scene else [])
    if len({crs is None for crs in crs_values}) > 1:
        raise InputError(
            f"{name}: only some of the roads, --imagery and --scores are georeferenced; use matching files"
        )

    grid = scene.display_grid if scene else create_overlay_grid(overlays)
    if scene and len(lines.geometries):
        pixel_lines = project_geometries_to_pixels(lines.geometries, lines.crs, grid)
        if not shapely.intersects(shapely.box(0, 0, grid.width, grid.height), pixel_lines).any():
            raise InputError(f"{name}: has no road within {scene.name}; check --imagery and the CRS of both")
    html = render_page(get_file_name(name), grid, lines, scene, cells)
    if path:
        with stage_output(path) as staged_path:
            staged_path.write_text(html, "utf-8", "replace")  # a file name may have undecodable bytes
    return MapPage(html, len(lines.geometries), path)
