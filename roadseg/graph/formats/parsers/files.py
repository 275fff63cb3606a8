"""Open a path, a URL or stdin as a local, uncompressed file, and pass it to the parser of its format."""

import bz2
import gzip
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
lazy import zipfile

from roadseg.errors import InputError
from roadseg.geo.file_access import localize_input
from roadseg.graph.formats.parsers.geojson import parse_geojson
from roadseg.graph.formats.parsers.raw_layer import RawLayer, ReadRequest
lazy from roadseg.graph.formats.parsers.gdal import read_with_gdal
lazy from roadseg.graph.formats.parsers.graphml import read_graphml
lazy from roadseg.graph.formats.parsers.osm import read_osm
lazy from roadseg.graph.formats.parsers.tables import read_geoparquet

STDIN_PATH = "-"
DECOMPRESSORS = {".gz": gzip.open, ".bz2": bz2.open}
_SEQUENCE_SUFFIXES = (".geojsonl", ".geojsons", ".ndjson", ".jsonl")
_JSON_SUFFIXES = (".geojson", ".json", *_SEQUENCE_SUFFIXES)
_PARQUET_SUFFIXES = (".parquet", ".geoparquet")
_OSM_SUFFIXES = (".osm", ".pbf", ".o5m", ".opl")
_ARCHIVE_SUFFIXES = (".zip", ".kmz")
# The extensions that a directory is searched for. A file given explicitly may have any format that GDAL reads.
VECTOR_SUFFIXES = frozenset(
    {*_JSON_SUFFIXES, *_PARQUET_SUFFIXES, *_OSM_SUFFIXES}
    | {".gpkg", ".shp", ".fgb", ".gml", ".kml", ".kmz", ".gdb", ".gpx", ".graphml"}
)

# Vector data compresses by a factor of up to about 30.
MAX_COMPRESSION_RATIO = 200
_UNCHECKED_DECOMPRESSED_BYTES = 256 << 20
# Contents identify stdin, and files such as Overpass downloads, which are named `map` or `interpreter`.
_SIGNATURES = {
    ".gz": rb"\x1f\x8b",
    ".bz2": rb"BZh\d1AY",
    ".pbf": rb".{6}OSMHeader",
    ".parquet": rb"PAR1",
    ".osm": rb"(\xef\xbb\xbf)?\s*<(.*<)?osm\s",
    ".graphml": rb"(\xef\xbb\xbf)?\s*<(.*<)?graphml\s",
    ".geojson": rb"(\xef\xbb\xbf)?[\s\x1e]*(\w+\t)?\{",
}
# GDAL needs an extension for these formats, which stdin lacks.
_STDIN_SIGNATURES = {
    ".gpkg": rb"SQLite format 3",
    ".fgb": rb"fgb",
    ".zip": rb"PK\x03\x04",
    ".kml": rb"\s*<(.*<)?kml\s",
    ".gpx": rb"\s*<(.*<)?gpx\s",
    ".csv": rb"[^<\x00]*\n[^\x00]*LINESTRING",
}
_SIGNATURE_BYTES = 2048


def read_file(path_or_url: str, request: ReadRequest) -> RawLayer:
    with ExitStack() as stack:
        path = stack.enter_context(_spool_stdin() if path_or_url == STDIN_PATH else localize_input(path_or_url))
        if (suffix := _detect_suffix(path)) in DECOMPRESSORS:
            path = stack.enter_context(_decompress_file(path, suffix, request))
        if path.suffix.lower() in _ARCHIVE_SUFFIXES and path.is_file():
            path = stack.enter_context(_extract_dataset(path, request))
            path = stack.enter_context(localize_input(path))
        return _parse_file(path, request)


def _parse_file(path: Path, request: ReadRequest) -> RawLayer:
    suffix = _detect_suffix(path)
    # An empty sequence is valid, but on stdin it is the output of a command that failed.
    if path.is_file() and not path.stat().st_size and path.suffix.lower() not in _SEQUENCE_SUFFIXES:
        raise ValueError("the file is empty")
    if suffix in _JSON_SUFFIXES and (raw_layer := parse_geojson(path.read_bytes(), request)):
        return raw_layer
    if suffix in _OSM_SUFFIXES and request.type_name == "Line":
        return read_osm(path, suffix.removeprefix("."), request)
    if suffix in _PARQUET_SUFFIXES:
        return read_geoparquet(path, request)
    if suffix == ".graphml":
        return read_graphml(path, request)
    return read_with_gdal(path, request)


def _detect_suffix(path: Path, signatures: dict[str, bytes] = _SIGNATURES) -> str:
    """Return the extension for the first of `signatures` that the file matches, or else the file's own."""
    if not path.is_file():
        return path.suffix.lower()
    with path.open("rb") as stream:
        header = stream.read(_SIGNATURE_BYTES)
    matches = (suffix for suffix, pattern in signatures.items() if re.match(pattern, header, re.DOTALL))
    return next(matches, path.suffix.lower())


@contextmanager
def _create_directory() -> Iterator[Path]:
    with TemporaryDirectory(prefix="roadseg-") as directory:
        yield Path(directory)


@contextmanager
def _spool_stdin() -> Iterator[Path]:
    with _create_directory() as directory:
        with (path := directory / "stdin").open("wb") as stream:
            shutil.copyfileobj(sys.stdin.buffer, stream)
        yield path.rename(path.with_suffix(_detect_suffix(path, _SIGNATURES | _STDIN_SIGNATURES)))


def _check_decompressed_size(size: int, compressed_path: Path, request: ReadRequest) -> None:
    if size > max(_UNCHECKED_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_path.stat().st_size):
        raise InputError(
            f"{request.name}: expands to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit; "
            "decompress it first"
        )


@contextmanager
def _decompress_file(path: Path, suffix: str, request: ReadRequest) -> Iterator[Path]:
    with _create_directory() as directory:
        output_path = directory / (path.stem if path.suffix.lower() == suffix else path.name)
        with DECOMPRESSORS[suffix](path) as source, output_path.open("wb") as output:  # type: ignore[operator]
            try:
                while chunk := source.read(1 << 20):
                    _check_decompressed_size(output.tell(), path, request)
                    output.write(chunk)
            except OSError as error:
                if error.errno is not None:
                    raise
                raise ValueError(str(error)) from error  # gzip and bz2 report invalid data as OSError
        yield output_path


@contextmanager
def _extract_dataset(path: Path, request: ReadRequest) -> Iterator[Path]:
    """Extract the data set of a zip archive, and yield the path of its file or directory."""
    with _create_directory() as directory:
        try:
            with zipfile.ZipFile(path) as archive:
                members = {PurePosixPath(member.filename): member for member in archive.infolist()}
                dataset = _select_dataset(list(members), request)
                paths = [
                    member_path
                    for member_path in members
                    if dataset in member_path.parents
                    or (member_path.parent, member_path.stem) == (dataset.parent, dataset.stem)
                ]
                _check_decompressed_size(sum(members[member_path].file_size for member_path in paths), path, request)
                archive.extractall(directory, [members[member_path] for member_path in paths])
        except zipfile.BadZipFile as error:
            raise ValueError(str(error)) from error
        except RuntimeError as error:  # encryption, or an unsupported compression method
            raise InputError(f"{request.name}: unsupported zip archive; extract it first") from error
        # `extractall` drops the same components, so that no member is outside the directory.
        yield directory.joinpath(*(part for part in dataset.parts if part not in ("/", "..")))


def _select_dataset(member_paths: list[PurePosixPath], request: ReadRequest) -> PurePosixPath:
    """Return the member or directory to read. The stem of a member counts as a layer name."""
    paths = {path.parent if path.parent.suffix.lower() == ".gdb" else path for path in member_paths}
    visible_paths = sorted(path for path in paths if not path.name.startswith("."))
    # JSON and CSV files beside another data set are usually its documentation.
    for suffixes in (VECTOR_SUFFIXES - {".json"} | {".tab", ".mif"}, {".json", ".csv", ".tsv"}):
        if candidates := [path for path in visible_paths if path.suffix.lower() in suffixes]:
            break
    else:
        raise InputError(f"{request.name}: contains no vector file; extract it, and pass the file of lines")
    candidates = [path for path in candidates if path.stem == request.layer] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if {(path.parent, path.suffix) for path in candidates} == {(candidates[0].parent, ".shp")}:
        return candidates[0].parent  # GDAL reads a directory of Shapefiles as layers
    names = ", ".join(path.stem for path in candidates)
    raise InputError(f"{request.name}: has several layers; choose one of {names} with --layer, or extract it")
