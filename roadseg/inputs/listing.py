"""Expansion of command-line paths into a list of rasters."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from roadseg.common.source_names import RASTER_SUFFIXES, get_display_name
from roadseg.errors import InputError, UsageError

logger = logging.getLogger("roadseg")


def list_rasters(arguments: Sequence[Any], excluded_suffixes: tuple[str, ...]) -> list[Any]:
    """Return the files and URLs in `arguments`, with each directory replaced by its rasters in name order.

    `excluded_suffixes` are the suffixes of roadseg's outputs, such as ".mask.tif". A file with such a suffix is skipped
    in a directory. As an argument it is skipped only if its scene is an argument too, as in a second run on `*.tif`.
    Paths are returned as strings, and other objects unchanged.
    """
    if not arguments:
        raise UsageError("no input given; give a raster or a directory of rasters")
    sources = [os.fspath(argument) if isinstance(argument, os.PathLike) else argument for argument in arguments]
    # `Path` would alter URLs.
    stems = {os.path.splitext(source)[0] for source in sources if isinstance(source, str)}  # noqa: PTH122
    rasters = []
    for source in sources:
        if not isinstance(source, str):
            rasters.append(source)
        elif source == "-":
            raise UsageError("-: a raster cannot be read from stdin; for a list of paths, use --files-from -")
        elif os.path.isdir(source):  # noqa: PTH112 (does not raise for a URL that is too long to be a path)
            rasters += _list_directory_rasters(Path(source), excluded_suffixes)
        elif any(source.endswith(suffix) and source.removesuffix(suffix) in stems for suffix in excluded_suffixes):
            logger.info("%s: skipped because it is a roadseg output", get_display_name(source))
        else:
            rasters.append(source)
    return rasters


def list_visible_paths(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory` that are not hidden. Raises InputError if it cannot be listed."""
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{directory}: cannot be listed ({error.strerror}); check its permissions") from error


def _list_directory_rasters(directory: Path, excluded_suffixes: tuple[str, ...]) -> list[str]:
    rasters = [
        str(path)
        for path in list_visible_paths(directory)
        if path.suffix.lower() in RASTER_SUFFIXES and not path.name.endswith(excluded_suffixes)
    ]
    if not rasters:
        raise InputError(f"{directory}: contains no raster files; give the rasters or the directory that contains them")
    return rasters
