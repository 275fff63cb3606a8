"""The `roadseg evaluate` command."""

from typing import Annotated

import typer

from roadseg.cli import console, mask_options, options, startup
from roadseg.cli.evaluation_report import format_report, format_scores
from roadseg.cli.options import INPUT_PANEL, LOGGING_PANEL, OUTPUT_PANEL, TUNING_PANEL, check_distance, define_option
from roadseg.common.validation import DEFAULT_MASK_THRESHOLD, validate_threshold
from roadseg.errors import UsageError

EPILOG = options.format_examples(
    ("Score a scene and draw its errors:", "roadseg evaluate scene.roads.geojson city.osm.pbf --preview"),
    ("Score masks without georeferencing:", "roadseg evaluate predictions/ labels/ --pixel-size 0.5 -o scores.csv"),
    ("Find the best threshold:", "roadseg evaluate probabilities/ labels/ --threshold 0.3,0.5,0.7 -o scores.csv"),
    (
        "Draw the worst file pairs or scoring cells over their imagery:",
        "roadseg evaluate predictions/ labels/ --worst 9 --imagery images/",
    ),
    ("Write per-cell scores for a GIS:", "roadseg evaluate town.gpkg survey.shp --topo -o cells.gpkg"),
)

Prediction = Annotated[
    str, typer.Argument(metavar="PRED", help="Prediction: a mask, a vector file, or a directory of them.")
]
Truth = Annotated[
    str, typer.Argument(metavar="GT", help="Ground truth: a mask, a vector file, or a directory of them.")
]
Output = Annotated[
    str | None,
    define_option(
        "-o",
        "--output",
        metavar="PATH",
        help="Score table: FILE.csv, FILE.geojson, FILE.gpkg, or DIR/ for DIR/NAME.scores.csv.",
    ),
]
Preview = Annotated[
    bool, define_option("--preview", help="Write a PNG of matched roads, false negatives and false positives.")
]
Matches = Annotated[
    bool,
    define_option(
        "--matches",
        panel=OUTPUT_PANEL,
        help="Write matched roads, false negatives and false positives to NAME.matches.geojson.",
    ),
]
Worst = Annotated[
    int | None,
    define_option(
        "--worst",
        metavar="N",
        panel=OUTPUT_PANEL,
        help="Draw the N file pairs or scoring cells with the lowest APLS in NAME.worst.preview.png.",
    ),
]
Imagery = Annotated[
    str | None,
    define_option(
        "--imagery",
        metavar="PATH",
        panel=OUTPUT_PANEL,
        help="Background of --preview and --worst: a raster, or a directory of images named like the pairs.",
    ),
]
TileSize = Annotated[
    float,
    define_option(
        "--tile-size",
        metavar="METRES",
        callback=check_distance,
        help="Side of the scoring cells. A larger scene is also scored cell by cell.",
    ),
]
Topo = Annotated[bool, define_option("--topo", help="Also compute the TOPO connectivity metric.")]
Like = Annotated[
    str | None,
    define_option(
        "--like",
        metavar="RASTER",
        panel=INPUT_PANEL,
        help="Reference raster: score only its valid area, and use its grid for masks without georeferencing.",
    ),
]
Layer = Annotated[
    str | None,
    define_option(
        "--layer",
        metavar="NAME",
        panel=INPUT_PANEL,
        help="Vector layer to read, in both inputs unless --truth-layer is given.",
    ),
]
TruthLayer = Annotated[
    str | None,
    define_option("--truth-layer", metavar="NAME", panel=INPUT_PANEL, help="Vector layer to read in the ground truth."),
]
AssumeCrs = Annotated[
    str | None,
    define_option(
        "--assume-crs",
        metavar="CRS",
        panel=INPUT_PANEL,
        help="CRS of vector files that declare none, such as EPSG:32611, or 'local' for local metres.",
    ),
]
Snap = Annotated[
    float,
    define_option(
        "--snap",
        metavar="METRES",
        callback=check_distance,
        panel=TUNING_PANEL,
        help="Matching tolerance for APLS, completeness, correctness and TOPO.",
    ),
]
Exact = Annotated[
    bool,
    define_option(
        "--exact",
        panel=TUNING_PANEL,
        help="Compute APLS from all control point pairs, without sampling above 10,000 control points.",
    ),
]
Thresholds = Annotated[
    list[str] | None,
    define_option(
        "--threshold",
        metavar="T[,T...]",
        panel=TUNING_PANEL,
        help="Minimum probability of a road pixel, in both inputs. Several values are all scored, and the best for "
        f"each metric is reported. Default: {DEFAULT_MASK_THRESHOLD}.",
    ),
]
Quiet = Annotated[bool, define_option("-q", "--quiet", panel=LOGGING_PANEL, help="Print only scores and problems.")]


def evaluate(
    prediction: Prediction,
    truth: Truth,
    output: Output = None,
    preview: Preview = False,
    matches: Matches = False,
    worst: Worst = None,
    imagery: Imagery = None,
    overwrite: options.Overwrite = False,
    tile_size_m: TileSize = 500.0,
    topo: Topo = False,
    pixel_size_m: options.PixelSize = None,
    road_class: mask_options.RoadClasses = None,
    band: mask_options.Band = None,
    full_scale: mask_options.FullScale = None,
    bounds: options.Bounds = None,
    like: Like = None,
    layer: Layer = None,
    truth_layer: TruthLayer = None,
    assume_crs: AssumeCrs = None,
    snap_m: Snap = 4.0,
    exact: Exact = False,
    threshold: Thresholds = None,
    jobs: options.Jobs = None,
    json_output: options.Json = False,
    quiet: Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Score predicted roads against ground truth.

    Reports Average Path Length Similarity (APLS), completeness, correctness and, for masks, IoU, each from 0 to 1.
    """
    console.configure_logging(quiet=quiet, verbose=verbose)
    thresholds = _parse_thresholds(threshold) if threshold else [DEFAULT_MASK_THRESHOLD]
    startup.import_numba_without_blas()

    from roadseg import evaluation

    with console.show_progress() as progress:
        result = evaluation.evaluate(
            prediction,
            truth,
            tile_size_m=tile_size_m,
            snap_m=snap_m,
            topo=topo,
            exact=exact,
            threshold=thresholds,
            pixel_size_m=pixel_size_m,
            road_class=mask_options.parse_road_classes(road_class),
            band=band,
            full_scale=full_scale,
            layer=layer,
            truth_layer=truth_layer,
            assume_crs=assume_crs,
            bounds=bounds,
            like=like,
            output=output,
            preview=preview,
            matches=matches,
            worst=worst,
            imagery=imagery,
            overwrite=overwrite,
            jobs=jobs,
            progress=progress,
        )
    if json_output:
        console.print_json(result.to_dict())
    else:
        console.print_line("\n".join(format_scores(result) if quiet else format_report(result)))
    raise typer.Exit(1 if result.missing or result.failed else 0)


def _parse_thresholds(values: list[str]) -> list[float]:
    """Parse the values of `--threshold`, each one or more probabilities separated by commas or spaces."""
    text = ",".join(values)
    try:
        thresholds = [float(token) for token in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f"--threshold must be probabilities separated by commas, got {text}") from None
    for threshold in thresholds:
        validate_threshold(threshold)
    return thresholds
