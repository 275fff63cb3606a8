"""The `roadseg conflate` command."""

from typing import Annotated

import typer

from roadseg.cli import console, options

EPILOG = options.format_examples(
    ("Write scene.conflated.geojson:", "roadseg conflate scene.roads.geojson map.gpkg"),
    ("Prepare an OpenStreetMap edit for review in JOSM:", "roadseg conflate scene.roads.geojson map.osm -o edit.osm"),
)

Roads = Annotated[str, typer.Argument(metavar="ROADS", help="Detected roads: a vector file, a URL, or - for stdin.")]
Reference = Annotated[
    str, typer.Argument(metavar="REFERENCE", help="Existing road network, such as an OpenStreetMap extract.")
]
ReferenceLayer = Annotated[
    str | None,
    options.define_option(
        "--reference-layer",
        metavar="NAME",
        panel=options.INPUT_PANEL,
        help="Layer to read from REFERENCE. Default: that of --layer.",
    ),
]


def conflate(
    roads: Roads,
    reference: Reference,
    output: options.RoadsOutput = None,
    preview: options.Preview = False,
    overwrite: options.Overwrite = False,
    layer: options.Layer = None,
    reference_layer: ReferenceLayer = None,
    format_name: options.Format = None,
    crs: options.Crs = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Add the detected roads that a reference network lacks, and connect them to it."""
    console.configure_logging(quiet=quiet, verbose=verbose)

    from roadseg.cli.batch_report import run_and_report_batch
    from roadseg.pipeline.vector_jobs import VectorOptions, build_conflate_batch

    shared_options = VectorOptions(
        output=output, preview=preview, overwrite=overwrite, layer=layer, format_name=format_name, crs=crs
    )
    batch = build_conflate_batch(roads, reference, shared_options, reference_layer=reference_layer)
    raise typer.Exit(run_and_report_batch(batch, as_json=json))
