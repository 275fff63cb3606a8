"""The `roadseg view` command."""

from typing import Annotated

import typer

from roadseg.cli import console, options

EPILOG = options.format_examples(
    ("Show roads over their imagery:", "roadseg view scene.roads.geojson --imagery scene.tif"),
    ("Show the errors and scores that evaluate wrote:", "roadseg view scene.matches.geojson --scores cells.gpkg"),
)

Roads = Annotated[str, typer.Argument(metavar="ROADS", help="Lines: a vector file, a URL, or - for stdin.")]
Output = Annotated[
    str | None, options.define_option("-o", "--output", metavar="PATH", help="Output directory, or an .html file.")
]
Imagery = Annotated[
    str | None, options.define_option("--imagery", metavar="SCENE", help="Image to show under the roads.")
]
Scores = Annotated[
    str | None,
    options.define_option("--scores", metavar="FILE", help="Scoring cells from evaluate -o, as GeoJSON or GeoPackage."),
]


def view(
    roads: Roads,
    output: Output = None,
    imagery: Imagery = None,
    scores: Scores = None,
    overwrite: options.Overwrite = False,
    pixel_size: options.PixelSize = None,
    layer: options.Layer = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Write an interactive map of a road network as one HTML file that works offline."""
    console.configure_logging(quiet=quiet, verbose=verbose)

    from roadseg.graph.formats.reader import get_vector_name
    from roadseg.pipeline.view import view as write_map

    page = write_map(
        roads, output or ".", imagery=imagery, scores=scores, pixel_size_m=pixel_size, layer=layer, overwrite=overwrite
    )
    name = get_vector_name(roads)
    if json:
        console.print_json({"input": name, "status": "done", "edges": page.line_count, "outputs": {"map": page.path}})
    elif not quiet:
        console.print_line(f"{name}: {page.line_count:,} lines, {len(page.html) / 1e6:.1f} MB -> {page.path}")
