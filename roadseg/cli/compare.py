"""The `roadseg compare` command."""

from typing import Annotated

import typer

from roadseg.cli import console, options

EPILOG = options.format_examples(
    ("Write 2026.changes.geojson and a preview:", "roadseg compare 2020.roads.geojson 2026.roads.geojson --preview"),
    ("Compare two layers of one file:", "roadseg compare map.gpkg map.gpkg --old-layer before --layer after"),
)

Old = Annotated[str, typer.Argument(metavar="OLD", help="Earlier roads: a vector file, a URL, or - for stdin.")]
New = Annotated[str, typer.Argument(metavar="NEW", help="Later roads of the same area.")]
OldLayer = Annotated[
    str | None,
    options.define_option(
        "--old-layer",
        metavar="NAME",
        panel=options.INPUT_PANEL,
        help="Layer to read from OLD. Default: that of --layer.",
    ),
]
MinConfidence = Annotated[
    float | None,
    options.define_option(
        "--min-confidence",
        metavar="C",
        panel=options.TUNING_PANEL,
        help="Minimum confidence of an added or removed road, from 0 to 1. "
        "Default: the lower its confidence, the longer a road must be to count.",
    ),
]


def compare(
    old: Old,
    new: New,
    output: options.RoadsOutput = None,
    preview: options.Preview = False,
    overwrite: options.Overwrite = False,
    layer: options.Layer = None,
    old_layer: OldLayer = None,
    min_confidence: MinConfidence = None,
    format_name: options.Format = None,
    crs: options.Crs = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Classify the roads of two dates as added, removed or unchanged."""
    console.configure_logging(quiet=quiet, verbose=verbose)

    from roadseg.cli.batch_report import run_and_report_batch
    from roadseg.pipeline.vector_jobs import VectorOptions, build_compare_batch

    shared_options = VectorOptions(
        output=output, preview=preview, overwrite=overwrite, layer=layer, format_name=format_name, crs=crs
    )
    batch = build_compare_batch(old, new, shared_options, old_layer=old_layer, min_confidence=min_confidence)
    raise typer.Exit(run_and_report_batch(batch, as_json=json))
