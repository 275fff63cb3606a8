"""The options that say how a mask encodes roads, shared by the commands that read masks."""

from typing import Annotated

import typer

from roadseg.cli.options import INPUT_PANEL, define_option

RoadClasses = Annotated[
    list[str] | None,
    define_option(
        "--class",
        metavar="VALUE",
        panel=INPUT_PANEL,
        help="Pixel value of roads in a multi-class raster. For several, repeat the option or separate them by commas.",
    ),
]
Band = Annotated[
    int | None,
    define_option(
        "--band", metavar="N", panel=INPUT_PANEL, help="1-based index of the road band of a multi-band mask."
    ),
]
FullScale = Annotated[
    float | None,
    define_option(
        "--full-scale",
        metavar="VALUE",
        panel=INPUT_PANEL,
        help="Pixel value that represents a probability of 1, such as 100 or 255. Default: declared or detected.",
    ),
]


def parse_road_classes(arguments: list[str] | None) -> tuple[int, ...] | None:
    """Return the integers in the comma-separated `arguments` of --class, or None if there are no arguments."""
    if not arguments:
        return None
    text = ",".join(arguments)
    try:
        return tuple(int(value) for value in text.split(","))
    except ValueError:
        raise typer.BadParameter(f"must be integers, such as 3 or 3,4; got {text!r}", param_hint="--class") from None
