"""The self-contained HTML page. Bokeh provides panning, zooming, the image layers and the scale bar."""

from importlib.resources import files

from bokeh.core.templates import get_env
from bokeh.document import Document
from bokeh.embed import file_html
from bokeh.models import ColumnDataSource, CustomJS, Range1d, WheelZoomTool
from bokeh.models.annotations.legends import ScaleBar
from bokeh.plotting import figure
from bokeh.resources import INLINE

from roadseg.geo.grid import Grid
from roadseg.graph.formats.reader import VectorLayer
from roadseg.raster.imagery.scene import Scene
from roadseg.viewer.layers import encode_imagery, encode_roads, encode_scores

_BACKGROUND_COLOR = "#16191f"


def _read_asset(name: str) -> str:
    return files("roadseg.viewer").joinpath(name).read_text("utf-8")


def render_page(title: str, grid: Grid, roads: VectorLayer, scene: Scene | None, scores: VectorLayer | None) -> str:
    """Return the page for the north-up `grid`, which must be the display grid of `scene` if there is one."""
    width_m, height_m = grid.width * grid.pixel_size_m[0], grid.height * grid.pixel_size_m[1]
    zoom_tool = WheelZoomTool(zoom_on_axis=False, maintain_focus=False, speed=1 / 400)
    plot = figure(
        name="map",
        x_range=Range1d(start=0, end=width_m),
        y_range=Range1d(start=-height_m, end=0),
        tools=["pan", zoom_tool],
        active_scroll=zoom_tool,
        toolbar_location=None,
        x_axis_type=None,
        y_axis_type=None,
        sizing_mode="stretch_both",
        min_border=0,
        background_fill_color=_BACKGROUND_COLOR,
        outline_line_color=None,
    )
    imagery = plot.image_url([encode_imagery(scene)], 0, 0, width_m, height_m, name="imagery") if scene else None
    overlay = ColumnDataSource({key: [] for key in ("url", "x", "y", "w", "h")}, name="overlay")
    plot.image_url("url", "x", "y", "w", "h", source=overlay)
    plot.add_layout(ScaleBar(range=plot.x_range, unit="m", location="bottom_right", bar_length=0.15))

    arguments = {"plot": plot, "imagery": imagery, "overlay": overlay, "extent": [width_m, height_m]}
    layers = {"roads": encode_roads(roads, grid), "scores": scores and encode_scores(scores, grid)}
    document = Document()
    document.add_root(plot)
    document.js_on_event("document_ready", CustomJS(args=arguments | layers, code=_read_asset("map.js")))
    return file_html(document, INLINE, title, template=get_env().from_string(_read_asset("page.html")))
