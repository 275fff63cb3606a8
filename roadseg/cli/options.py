"""Options that several commands share, and helpers for defining options."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from roadseg.common import validation

# Panels of `--help`. The most common options have no panel, which lists them first.
INPUT_PANEL = "Input"
OUTPUT_PANEL = "Output"
TUNING_PANEL = "Tuning"
BATCH_PANEL = "Batch and parallel processing"
LOGGING_PANEL = "Reporting"

BoundingBox = tuple[float, float, float, float]  # west, south, east, north

FORMAT_NAMES = ("geojson", "geojsonseq", "gpkg", "fgb", "parquet", "shp", "graphml", "osm", "pbf", "kml")


def define_option(
    *names: str, help: str, panel: str | None = None, metavar: str = "", choices: Sequence[str] = (), **settings: Any
) -> Any:
    """Return a `typer.Option` that `--help` lists in `panel`.

    `metavar` names the option's value. It is empty for a flag, which Typer would otherwise show as taking `<bool>`.
    `choices` are the values that shell completion offers. They do not restrict the value.
    """
    if choices:
        settings["autocompletion"] = lambda: list(choices)
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, **settings)


def format_examples(*examples: tuple[str, str]) -> str:
    """Return the epilog of a command's `--help` for (description, command line) pairs."""
    paragraphs = [f"{description}\n$ {command_line}" for description, command_line in examples]
    return "\n\n".join(["Examples:", *paragraphs])


# Typer callbacks. They run while the command line is parsed, before a command's slow imports.


def check_distance(parameter: typer.CallbackParam, distance_m: float | None) -> float | None:
    validation.validate_distance(distance_m, parameter.opts[-1])
    return distance_m


def check_positive(parameter: typer.CallbackParam, value: float | None) -> float | None:
    validation.validate_positive(value, parameter.opts[-1])
    return value


def check_threshold(threshold: float | None) -> float | None:
    validation.validate_threshold(threshold)
    return threshold


def check_bounds(bounds: BoundingBox | None) -> BoundingBox | None:
    validation.validate_bounds(bounds)
    return bounds


def check_job_count(context: typer.Context, parameter: typer.CallbackParam, jobs: int | None) -> int | None:
    source = context.get_parameter_source(parameter.name or "")
    validation.validate_job_count(jobs, "ROADSEG_JOBS" if source and source.name == "ENVIRONMENT" else "--jobs")
    return jobs


def collect_inputs(arguments: list[str] | None, files_from: str | None) -> list[str]:
    """Return the positional `arguments`, followed by the entries of the list that `--files-from` names."""
    from roadseg.inputs.files_from import read_input_list

    return [*(arguments or []), *([] if files_from is None else read_input_list(files_from))]


def parse_bands(text: str | None) -> tuple[int, ...] | None:
    """Parse the value of `--bands`: 1-based band indices separated by commas or spaces."""
    if text is None:
        return None
    tokens = text.replace(",", " ").split()
    validation.validate_bands([int(token) if token.isdecimal() else token for token in tokens])
    return tuple(map(int, tokens))


RoadsOutput = Annotated[
    str | None,
    define_option(
        "-o",
        "--output",
        metavar="PATH",
        help="Output directory (DIR/), output file (FILE.EXT), whose extension selects the format, or - for stdout. "
        "Default: the current directory.",
    ),
]
Preview = Annotated[bool, define_option("--preview", help="Also write a PNG preview of the result.")]
Overwrite = Annotated[bool, define_option("--overwrite", help="Replace existing output files.")]

PixelSize = Annotated[
    float | None,
    define_option(
        "--pixel-size",
        metavar="METRES",
        callback=check_distance,
        panel=INPUT_PANEL,
        help="Pixel size (ground sample distance) in m/px of rasters without georeferencing.",
    ),
]
FilesFrom = Annotated[
    str | None,
    define_option(
        "--files-from",
        metavar="FILE",
        panel=BATCH_PANEL,
        help="Text file that lists further inputs, one per line, or - for stdin.",
    ),
]
Merge = Annotated[
    bool, define_option("--merge", panel=INPUT_PANEL, help="Read all inputs as one mosaic and write one road network.")
]
Bands = Annotated[
    str | None,
    define_option(
        "--bands",
        metavar="R,G,B",
        panel=INPUT_PANEL,
        help="1-based indices of the red, green and blue bands, such as 5,3,2, or of one band. Default: detected.",
    ),
]
Bounds = Annotated[
    BoundingBox | None,
    define_option(
        "--bounds",
        metavar="W S E N",
        callback=check_bounds,
        panel=INPUT_PANEL,
        help="Bounding box to process, in degrees, or in the input's CRS if the values cannot be degrees.",
    ),
]
Aoi = Annotated[
    str | None,
    define_option(
        "--aoi", metavar="POLYGONS", panel=INPUT_PANEL, help="Area of interest: a vector file of polygons to process."
    ),
]
Layer = Annotated[
    str | None,
    define_option("--layer", metavar="NAME", panel=INPUT_PANEL, help="Layer to read from a multi-layer vector file."),
]
Asset = Annotated[
    str | None,
    define_option(
        "--asset", metavar="KEY", panel=INPUT_PANEL, help="Asset of a STAC item to read. Default: its visual asset."
    ),
]
Elevation = Annotated[
    str | None,
    define_option(
        "--elevation",
        metavar="METRES|DEM",
        panel=INPUT_PANEL,
        help="Terrain height above the WGS 84 ellipsoid, or a DEM raster, for imagery with RPCs.",
    ),
]
AllowCoarse = Annotated[
    bool, define_option("--allow-coarse", panel=INPUT_PANEL, help="Accept imagery coarser than 3 m/px.")
]

Format = Annotated[
    str | None,
    define_option(
        "--format",
        metavar="NAME",
        panel=OUTPUT_PANEL,
        choices=FORMAT_NAMES,
        help=f"Vector format: {', '.join(FORMAT_NAMES)}. Default: from the extension of -o, or geojson.",
    ),
]
Crs = Annotated[
    str | None,
    define_option(
        "--crs",
        metavar="CRS",
        panel=OUTPUT_PANEL,
        help="Coordinate reference system of the output, such as EPSG:32611, if the format supports it.",
    ),
]
MissingFrom = Annotated[
    str | None,
    define_option(
        "--missing-from",
        metavar="REFERENCE",
        panel=OUTPUT_PANEL,
        help="Reference road network (a vector file). Write only the roads that it does not contain.",
    ),
]

Weights = Annotated[
    str | None,
    define_option(
        "--weights",
        envvar="ROADSEG_WEIGHTS",
        metavar="FILE",
        panel=TUNING_PANEL,
        help="Model weights written by roadseg train. Default: the bundled weights.",
    ),
]
Device = Annotated[
    str,
    define_option(
        "--device",
        envvar="ROADSEG_DEVICE",
        choices=("auto", "cpu", "cuda"),
        metavar="NAME",
        panel=TUNING_PANEL,
        help="Compute device: cpu, cuda, cuda:N, or auto for CUDA if available.",
    ),
]
Threshold = Annotated[
    float | None,
    define_option(
        "--threshold",
        metavar="T",
        callback=check_threshold,
        panel=TUNING_PANEL,
        help="Minimum probability of a road pixel, between 0 and 1. "
        "Default: 0.5 for masks, and the value in the model metadata for imagery.",
    ),
]
NoBridge = Annotated[
    bool,
    define_option("--no-bridge", panel=TUNING_PANEL, help="Disable gap closing, which reconnects interrupted roads."),
]

SkipExisting = Annotated[
    bool,
    define_option(
        "--skip-existing", panel=BATCH_PANEL, help="Write only missing outputs, and skip inputs that have all of them."
    ),
]
Jobs = Annotated[
    int | None,
    define_option(
        "-j",
        "--jobs",
        envvar="ROADSEG_JOBS",
        metavar="N",
        callback=check_job_count,
        panel=BATCH_PANEL,
        help="Number of CPU cores to use. Default: all.",
    ),
]
Scheduler = Annotated[
    str | None,
    define_option(
        "--scheduler",
        metavar="ADDRESS",
        panel=BATCH_PANEL,
        help="Address of a Dask scheduler, such as tcp://HOST:8786, whose workers process the inputs.",
    ),
]

Json = Annotated[bool, define_option("--json", panel=LOGGING_PANEL, help="Print results as JSON, one object per line.")]
Quiet = Annotated[
    bool, define_option("-q", "--quiet", panel=LOGGING_PANEL, help="Suppress progress bars, notes and the summary.")
]
Verbose = Annotated[
    bool, define_option("-v", "--verbose", panel=LOGGING_PANEL, help="Print debug messages and tracebacks.")
]
