"""The `roadseg info` command."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from roadseg.cli import console, options
from roadseg.cli.options import define_option

EPILOG = options.format_examples(
    ("Show how a scene would be read, and estimate the prediction time:", "roadseg info scene.tif"),
    ("Print the full metadata of a weights file:", "roadseg info --weights weights.safetensors --json"),
    ("Count the parameters of an architecture:", "roadseg info --arch pathmamba"),
)

_LABEL_WIDTH = 17

Rows = Iterator[tuple[str, str]]  # (label, value)


def info(
    scene: Annotated[
        str | None,
        typer.Argument(metavar="SCENE", help="Image file, URL, STAC item, or directory of adjacent images (a mosaic)."),
    ] = None,
    arch: Annotated[
        str | None,
        define_option(
            "--arch",
            metavar="NAME",
            help="Architecture to describe: pathmamba-compact, pathmamba-large or pathmamba. "
            "Default: that of the weights.",
        ),
    ] = None,
    bounds: options.Bounds = None,
    aoi: options.Aoi = None,
    layer: options.Layer = None,
    bands: options.Bands = None,
    pixel_size: options.PixelSize = None,
    allow_coarse: options.AllowCoarse = False,
    asset: options.Asset = None,
    elevation: options.Elevation = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Show how SCENE would be read, the model metadata, the compute devices and library versions."""
    console.configure_logging(quiet=True, verbose=verbose)  # the notes about the scene would repeat the summary

    from roadseg.inputs.listing import list_rasters
    from roadseg.model.architectures import get_architecture
    from roadseg.pipeline.info import collect_info
    from roadseg.pipeline.jobs import EXTRA_OUTPUT_SUFFIXES
    from roadseg.pipeline.model_loader import ModelSpec
    from roadseg.pipeline.scene_options import SceneOptions, read_aoi

    architecture = None if arch is None else get_architecture(arch)
    model_spec = ModelSpec.from_options(weights, device=device, jobs=jobs)
    scene_options = SceneOptions(
        pixel_size, options.parse_bands(bands), bounds, read_aoi(aoi, layer), allow_coarse, asset, elevation
    )
    opened_scene = None
    if scene is not None:
        sources = list_rasters([scene], tuple(EXTRA_OUTPUT_SUFFIXES.values()))
        opened_scene = scene_options.open_scene(sources, model_spec.metadata.ground_resolution_m)
    report = collect_info(model_spec, architecture, opened_scene)
    if json:
        console.print_json(report)
    else:
        console.print_line(_format_report(report))


def _format_report(report: dict[str, Any]) -> str:
    """Format the result of `collect_info` as titled sections of aligned rows."""
    sections = {}
    if "scene" in report:
        sections["Scene"] = _format_scene_rows(report["scene"])
    sections["Architecture"] = _format_architecture_rows(report["architecture"], report["parameters"])
    sections["Weights"] = _format_weights_rows(report["weights"])
    sections["Devices"] = ((row["device"], f"{row['name']}, {row['precision']}") for row in report["devices"])
    sections["Versions"] = ((name, version) for name, version in report["versions"].items() if version)
    return "\n\n".join(_format_section(title, rows) for title, rows in sections.items())


def _format_section(title: str, rows: Rows) -> str:
    return "\n".join([title, *(console.sanitize_line(f"  {label:<{_LABEL_WIDTH}} {value}") for label, value in rows)])


def _format_scene_rows(scene: dict[str, Any]) -> Rows:
    x_size_m, y_size_m = scene["pixel_size_m"]
    yield "Name", scene["name"] + (f" (mosaic of {scene['files']} files)" if scene["files"] > 1 else "")
    yield "Size", f"{scene['width']:,} x {scene['height']:,} px, {scene['dtype']}"
    yield "Pixel size", f"{x_size_m:g} x {y_size_m:g} m"
    yield "CRS", scene["crs"] or "none (local metres)"
    yield "Bands", f"{','.join(map(str, scene['bands']))} ({scene['bands_reason']})"
    yield "Nodata", scene["validity"]
    yield "Valid area", f"{scene['area_km2']:,.3f} km2"
    yield "Model input size", f"{scene['working_width']:,} x {scene['working_height']:,} px"
    yield "Resampling", scene["resampling"]
    yield "Prediction time", f"about {console.format_duration(scene['estimated_seconds'])}"


def _format_architecture_rows(architecture: dict[str, Any], parameter_count: int) -> Rows:
    yield "Name", architecture["name"]
    yield "Parameters", f"{parameter_count:,}"
    yield "Outputs", ", ".join(architecture["outputs"])


def _format_weights_rows(weights: dict[str, Any]) -> Rows:
    """Summarize the model metadata. The hyperparameters of the training recipe are left to `--json`."""
    yield "File", str(weights["path"])
    yield "Architecture", weights["architecture"]["name"]
    yield "Resolution", f"{weights['ground_resolution_m']:g} m/px"
    yield "Threshold", f"{weights['threshold']:g}"
    # The training metadata is free-form, so any key can be absent.
    training = weights["training"]
    if isinstance(sample_counts := training.get("data"), Mapping):
        yield "Training samples", ", ".join(f"{count} from {name}" for name, count in sample_counts.items())
    if isinstance(recipe := training.get("recipe"), Mapping) and "name" in recipe:
        yield "Training recipe", str(recipe["name"])
    if "step" in training:
        yield "Training steps", str(training["step"])
    if training.get("init"):
        yield "Initial weights", str(training["init"])
