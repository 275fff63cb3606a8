"""The `roadseg convert` command."""

from typing import Annotated

import typer

from roadseg.cli import console, options
from roadseg.common.validation import DEFAULT_NODING_SNAP_M

EPILOG = options.format_examples(
    ("Node an edited network and write it for a router:", "roadseg convert edited.gpkg -o roads.osm.pbf"),
    (
        "Keep confident, connected roads:",
        "roadseg convert scene.roads.geojson --min-confidence 0.8 --min-component-length 200 -o main.gpkg",
    ),
)

Roads = Annotated[str, typer.Argument(metavar="ROADS", help="Lines: a vector file, a URL, or - for stdin.")]
MinConfidence = Annotated[
    float | None,
    options.define_option(
        "--min-confidence",
        metavar="C",
        help="Drop edges whose confidence is lower, from 0 to 1. Edges without a confidence are kept.",
    ),
]
MinComponentLength = Annotated[
    float | None,
    options.define_option(
        "--min-component-length", metavar="METRES", help="Drop connected components whose total length is shorter."
    ),
]
Snap = Annotated[
    float,
    options.define_option(
        "--snap",
        metavar="METRES",
        panel=options.TUNING_PANEL,
        help="Join each dead end to a line within this distance.",
    ),
]
JoinCrossings = Annotated[
    bool,
    options.define_option(
        "--join-crossings",
        panel=options.TUNING_PANEL,
        help="Make a junction of every crossing except at bridges, tunnels and motorways, "
        "even in a network that is noded elsewhere.",
    ),
]


def convert(
    roads: Roads,
    output: options.RoadsOutput = None,
    min_confidence: MinConfidence = None,
    min_component_length: MinComponentLength = None,
    overwrite: options.Overwrite = False,
    layer: options.Layer = None,
    snap: Snap = DEFAULT_NODING_SNAP_M,
    join_crossings: JoinCrossings = False,
    format_name: options.Format = None,
    crs: options.Crs = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Convert any line file to a noded road network in any output format."""
    console.configure_logging(quiet=quiet, verbose=verbose)

    from roadseg.cli.batch_report import run_and_report_batch
    from roadseg.pipeline.vector_jobs import VectorOptions, build_convert_batch

    shared_options = VectorOptions(output=output, overwrite=overwrite, layer=layer, format_name=format_name, crs=crs)
    batch = build_convert_batch(
        roads,
        shared_options,
        min_confidence=min_confidence,
        min_component_length_m=min_component_length,
        snap_m=snap,
        join_crossings=join_crossings,
    )
    raise typer.Exit(run_and_report_batch(batch, as_json=json))
