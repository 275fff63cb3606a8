"""The `roadseg vectorize` command."""

from typing import Annotated

import typer

from roadseg.cli import console, mask_options, options

EPILOG = options.format_examples(
    ("Write mask.roads.geojson:", "roadseg vectorize mask.tif"),
    ("Vectorize class 3 of a land cover raster:", "roadseg vectorize landcover.tif --class 3 -o roads.gpkg"),
    ("Vectorize masks without georeferencing:", "roadseg vectorize labels/ --pixel-size 0.5 -o roads/"),
)

Masks = Annotated[
    list[str] | None,
    typer.Argument(metavar="MASK", help="Road masks or probability rasters: files, URLs or directories."),
]


def vectorize(
    masks: Masks = None,
    output: options.RoadsOutput = None,
    preview: options.Preview = False,
    overwrite: options.Overwrite = False,
    merge: options.Merge = False,
    files_from: options.FilesFrom = None,
    bounds: options.Bounds = None,
    aoi: options.Aoi = None,
    pixel_size: options.PixelSize = None,
    road_class: mask_options.RoadClasses = None,
    band: mask_options.Band = None,
    full_scale: mask_options.FullScale = None,
    layer: options.Layer = None,
    format_name: options.Format = None,
    crs: options.Crs = None,
    missing_from: options.MissingFrom = None,
    threshold: options.Threshold = None,
    no_bridge: options.NoBridge = False,
    skip_existing: options.SkipExisting = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Convert a road mask to a road network: mask.tif gives mask.roads.geojson."""
    console.configure_logging(quiet=quiet, verbose=verbose)

    from roadseg.cli.batch_report import run_and_report_batch
    from roadseg.pipeline.job_builder import VectorizeOptions, build_vectorize_batch

    vectorize_options = VectorizeOptions(
        output=output,
        preview=preview,
        overwrite=overwrite,
        merge=merge,
        pixel_size_m=pixel_size,
        bounds=bounds,
        aoi=aoi,
        road_class=mask_options.parse_road_classes(road_class),
        band=band,
        full_scale=full_scale,
        layer=layer,
        format_name=format_name,
        crs=crs,
        missing_from=missing_from,
        threshold=threshold,
        bridge=not no_bridge,
        skip_existing=skip_existing,
        core_count=jobs,
        scheduler=scheduler,
    )
    batch = build_vectorize_batch(options.collect_inputs(masks, files_from), vectorize_options)
    raise typer.Exit(run_and_report_batch(batch, as_json=json))
