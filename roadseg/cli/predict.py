"""The `roadseg predict` command."""

from typing import Annotated

import typer

from roadseg.cli import console, options
from roadseg.cli.options import TUNING_PANEL, define_option

EPILOG = options.format_examples(
    ("Write scene.roads.geojson and a preview:", "roadseg predict scene.tif --preview"),
    ("Mosaic adjacent images into one GeoPackage:", "roadseg predict tiles/ --merge -o county.gpkg --crs EPSG:32611"),
    ("Process a directory, skipping completed images:", "roadseg predict scenes/ -o roads/ --skip-existing"),
    ("Score the result against ground truth:", "roadseg predict scene.tif --truth truth.geojson"),
)

Scenes = Annotated[
    list[str] | None, typer.Argument(metavar="SCENE", help="Image files, URLs, STAC items, or directories of images.")
]
Truth = Annotated[
    str | None,
    define_option(
        "--truth",
        metavar="GT",
        help="Ground truth to score against: a vector file, a mask, or a directory of them, matched by file name.",
    ),
]
Mask = Annotated[bool, define_option("--mask", help="Also write the binary road surface mask as a GeoTIFF.")]
Probability = Annotated[bool, define_option("--probability", help="Also write the road probabilities as a GeoTIFF.")]
Tta = Annotated[
    bool,
    define_option(
        "--tta",
        panel=TUNING_PANEL,
        help="Test-time augmentation: average 8 rotations and flips. Inference takes 8 times as long.",
    ),
]
Scan = Annotated[
    str,
    define_option(
        "--scan",
        choices=("fused", "reference", "mamba-ssm"),
        metavar="NAME",
        panel=TUNING_PANEL,
        help="Backend of the model's selective scan: fused, reference or mamba-ssm.",
    ),
]


def predict(
    scenes: Scenes = None,
    output: options.RoadsOutput = None,
    truth: Truth = None,
    mask: Mask = False,
    probability: Probability = False,
    preview: options.Preview = False,
    overwrite: options.Overwrite = False,
    merge: options.Merge = False,
    bounds: options.Bounds = None,
    aoi: options.Aoi = None,
    layer: options.Layer = None,
    bands: options.Bands = None,
    pixel_size: options.PixelSize = None,
    allow_coarse: options.AllowCoarse = False,
    asset: options.Asset = None,
    elevation: options.Elevation = None,
    format_name: options.Format = None,
    crs: options.Crs = None,
    missing_from: options.MissingFrom = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    threshold: options.Threshold = None,
    no_bridge: options.NoBridge = False,
    tta: Tta = False,
    scan: Scan = "fused",
    files_from: options.FilesFrom = None,
    skip_existing: options.SkipExisting = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Extract a road network from imagery: scene.tif gives scene.roads.geojson."""
    console.configure_logging(quiet=quiet, verbose=verbose)
    band_indices = options.parse_bands(bands)
    inputs = options.collect_inputs(scenes, files_from)

    from roadseg.cli.batch_report import run_and_report_batch
    from roadseg.model.runtime_config import configure_runtime
    from roadseg.pipeline.job_builder import PredictOptions, build_predict_batch

    configure_runtime()
    predict_options = PredictOptions(
        output=output,
        truth=truth,
        mask=mask,
        probability=probability,
        preview=preview,
        overwrite=overwrite,
        merge=merge,
        bounds=bounds,
        aoi=aoi,
        layer=layer,
        bands=band_indices,
        pixel_size_m=pixel_size,
        allow_coarse=allow_coarse,
        asset=asset,
        elevation=elevation,
        format_name=format_name,
        crs=crs,
        missing_from=missing_from,
        weights=weights,
        device=device,
        threshold=threshold,
        bridge=not no_bridge,
        tta=tta,
        scan=scan,
        skip_existing=skip_existing,
        core_count=jobs,
        scheduler=scheduler,
    )
    raise typer.Exit(run_and_report_batch(build_predict_batch(inputs, predict_options), as_json=json))
