"""The output formats for road networks, and their lookup by name or file extension."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from pyproj import CRS

from roadseg.common.atomic_write import check_output_path, stage_output
from roadseg.errors import InputError, UsageError
from roadseg.geo.crs import WGS84, parse_crs
from roadseg.graph.base_network import BaseNetwork
lazy from roadseg.graph.formats.tables import copy_geopackage


@dataclass(frozen=True)
class OutputFormat:
    """A vector file format and its CRS constraints."""

    name: str
    suffixes: tuple[str, ...]  # the first is the default
    writer: str  # "module.function" in this package; imported on first use, because some writers import pandas
    defaults_to_wgs84: bool = False  # otherwise the default is the network's CRS
    requires_wgs84: bool = False
    supports_local_metres: bool = True
    sidecar_suffixes: tuple[str, ...] = ()  # of the files that readers treat as part of the dataset

    def list_sidecar_files(self, path: Path) -> list[Path]:
        """Return the paths of all possible sidecar files of `path`, whether or not they exist."""
        return [path.with_suffix(suffix) for suffix in self.sidecar_suffixes]

    def list_files(self, path: Path) -> list[Path]:
        """Return `path`, followed by its possible sidecar files."""
        return [path, *self.list_sidecar_files(path)]

    def validate_crs(self, crs: Any) -> CRS | None:
        """Parse the requested `crs`, and raise UsageError if the format cannot store it. None means the default."""
        parsed_crs = parse_crs(crs)
        if parsed_crs and self.requires_wgs84 and not parsed_crs.equals(WGS84, ignore_axis_order=True):
            raise UsageError(f"--crs {crs}: {self.name} supports only EPSG:4326; add --format gpkg, or omit --crs")
        return parsed_crs

    def validate_local_input(self, name: str | Path, crs: CRS | None) -> None:
        """Raise InputError if the format or the requested `crs` needs the georeferencing that input `name` lacks."""
        if crs is not None:
            raise InputError(f"{name}: has no georeferencing, so its roads cannot be reprojected; omit --crs")
        if not self.supports_local_metres:
            raise InputError(f"{name}: has no georeferencing, which {self.name} requires; choose another --format")

    def reproject_network[Network: BaseNetwork](self, network: Network, crs: CRS | None = None) -> Network:
        """Reproject `network` to `crs`, or to the format's default CRS. Local metres are returned unchanged."""
        if network.crs is None:
            return network
        return network.to_crs(crs or (WGS84 if self.defaults_to_wgs84 else network.crs))

    def write(
        self, network: BaseNetwork, path: Path, crs: CRS | None = None, *, existing_path: Path | None = None
    ) -> None:
        """Write `network` directly to `path`. The caller is responsible for staging and validation.

        `existing_path` is the file that `path` will replace. If it is a GeoPackage, its other layers are kept.
        """
        if existing_path is not None and self.name == "gpkg":
            copy_geopackage(existing_path, path)
        module_name, function_name = self.writer.split(".")
        write_file = getattr(import_module(f"{__package__}.{module_name}"), function_name)
        write_file(self.reproject_network(network, crs), path)


_WGS84_ONLY: dict[str, Any] = {"defaults_to_wgs84": True, "requires_wgs84": True, "supports_local_metres": False}
OUTPUT_FORMATS = {
    output_format.name: output_format
    for output_format in (
        OutputFormat(
            "geojson", (".geojson", ".json"), "geojson.write_collection", defaults_to_wgs84=True, requires_wgs84=True
        ),
        OutputFormat(
            "geojsonseq",
            (".geojsonl", ".geojsons"),
            "geojson.write_sequence",
            defaults_to_wgs84=True,
            requires_wgs84=True,
        ),
        OutputFormat("gpkg", (".gpkg",), "tables.write_geopackage", sidecar_suffixes=(".gpkg-wal", ".gpkg-shm")),
        OutputFormat("fgb", (".fgb",), "tables.write_flatgeobuf"),
        OutputFormat("parquet", (".parquet", ".geoparquet"), "tables.write_parquet"),
        OutputFormat(
            "shp",
            (".shp",),
            "tables.write_shapefile",
            sidecar_suffixes=(".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx"),
        ),
        OutputFormat("graphml", (".graphml",), "graphml.write_graphml", defaults_to_wgs84=True),
        OutputFormat("osm", (".osm",), "osm.write_xml", **_WGS84_ONLY),
        OutputFormat("pbf", (".osm.pbf", ".pbf"), "osm.write_pbf", **_WGS84_ONLY),
        OutputFormat("kml", (".kml",), "kml.write_kml", **_WGS84_ONLY),
    )
}
_NAME_ALIASES = {"geopackage": "gpkg", "flatgeobuf": "fgb", "geoparquet": "parquet", "shapefile": "shp"}
_FORMATS_BY_SUFFIX = {
    suffix: output_format for output_format in OUTPUT_FORMATS.values() for suffix in output_format.suffixes
}


def get_format_by_name(name: str) -> OutputFormat:
    """Return the format for a `--format` value: a name, an alias, or an extension without the dot, in any case."""
    key = name.lower()
    output_format = OUTPUT_FORMATS.get(_NAME_ALIASES.get(key, key)) or _FORMATS_BY_SUFFIX.get(f".{key}")
    if output_format is None:
        raise UsageError(f"unsupported --format {name!r}; choose from {', '.join(OUTPUT_FORMATS)}")
    return output_format


def get_format_by_path(path: Path) -> OutputFormat:
    """Return the format that the extension of `path` selects."""
    suffix = path.suffix.lower()
    if suffix == ".shp" and path.suffix != suffix:
        raise UsageError(f"{path}: GDAL writes Shapefile extensions in lower case; use .shp, not {path.suffix}")
    if suffix not in _FORMATS_BY_SUFFIX:
        choices = ", ".join(output_format.suffixes[0] for output_format in OUTPUT_FORMATS.values())
        raise UsageError(
            f"{path}: unsupported output format {path.suffix!r}; choose from {choices}, "
            "or end the path with / for a directory"
        )
    return _FORMATS_BY_SUFFIX[suffix]


def write_network(network: BaseNetwork, path: Path, *, crs: Any = None, overwrite: bool = False) -> None:
    """Validate the arguments, then write `network` atomically in the format that the extension of `path` selects."""
    output_format = get_format_by_path(path)
    output_crs = output_format.validate_crs(crs)
    if network.crs is None:
        output_format.validate_local_input(path, output_crs)
    for file_path in output_format.list_files(path):
        check_output_path(file_path, overwrite=overwrite)
    with stage_output(path) as staged_path:
        output_format.write(network, staged_path, output_crs, existing_path=path)
        for stale_path in output_format.list_sidecar_files(path):
            stale_path.unlink(missing_ok=True)
