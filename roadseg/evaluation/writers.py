"""Writers for scores, as a CSV table or as GeoJSON or GeoPackage polygons, and for matched lines."""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import shapely
lazy from geopandas import GeoDataFrame

from roadseg.common.atomic_write import stage_output
from roadseg.errors import OutputError, UsageError
from roadseg.evaluation.matched_lines import MatchedLines
from roadseg.evaluation.scores import ScoreRow
from roadseg.evaluation.settings import EvaluationSettings
from roadseg.geo.crs import WGS84
from roadseg.graph.formats.metadata import METADATA_KEY
from roadseg.graph.formats.registry import OUTPUT_FORMATS
lazy from roadseg.graph.formats.tables import copy_geopackage, write_layer

_TABLE_SUFFIXES = (".csv", ".geojson", ".gpkg")


def validate_table_path(path: Path) -> None:
    """Raise UsageError unless the extension of `path` is that of a supported score format."""
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        raise UsageError(
            f"-o {path}: unsupported output format '{path.suffix}'; choose from {', '.join(_TABLE_SUFFIXES)}, "
            "or end the path with / for a directory"
        )


def write_score_table(
    path: Path,
    list_records: Callable[[], list[dict[str, Any]]],
    tiles: Sequence[ScoreRow],
    settings: EvaluationSettings,
) -> None:
    """Write `list_records()` as CSV, or `tiles` as polygons, atomically. The extension of `path` selects the format."""
    validate_table_path(path)
    suffix = path.suffix.lower()
    if suffix != ".csv" and len({row.is_local for row in tiles if row.geometry is not None}) > 1:
        raise OutputError(
            f"{path}: cannot store both georeferenced and local geometries; write CSV, or score them separately"
        )
    with stage_output(path) as staging_path:
        if suffix == ".csv":
            _write_csv(staging_path, list_records())
        elif suffix == ".geojson":
            _write_geojson(staging_path, tiles, settings)
        else:
            copy_geopackage(path, staging_path)
            _write_geopackage(staging_path, tiles, settings)
            # SQLite would apply the journal of the previous file to the new one.
            for sidecar_path in OUTPUT_FORMATS["gpkg"].list_sidecar_files(path):
                sidecar_path.unlink(missing_ok=True)


def write_matched_lines(path: Path, name: str, lines: MatchedLines, settings: EvaluationSettings) -> None:
    """Write the `lines` of the pair `name` atomically as GeoJSON."""
    with stage_output(path) as staging_path:
        _write_feature_collection(staging_path, lines.generate_features(name), lines.crs is None, settings)


def _write_csv(path: Path, records: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        writer = csv.DictWriter(stream, list(records[0]))
        writer.writeheader()
        writer.writerows({**record, "name": _escape_formula(record["name"])} for record in records)


def _escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _write_geojson(path: Path, rows: Sequence[ScoreRow], settings: EvaluationSettings) -> None:
    features = [
        {
            "type": "Feature",
            "properties": row.to_record(include_topo=settings.topo),
            "geometry": shapely.geometry.mapping(shapely.orient_polygons(row.geometry)) if row.geometry else None,
        }
        for row in rows
    ]
    _write_feature_collection(path, features, any(row.is_local for row in rows), settings)


def _write_feature_collection(
    path: Path, features: Iterable[dict[str, Any]], is_local: bool, settings: EvaluationSettings
) -> None:
    metadata = {"local": is_local, "settings": settings.to_dict()}
    collection = {"type": "FeatureCollection", METADATA_KEY: metadata, "features": list(features)}
    path.write_text(json.dumps(collection), encoding="utf-8")


def _write_geopackage(path: Path, rows: Sequence[ScoreRow], settings: EvaluationSettings) -> None:
    records = [row.to_record(include_topo=settings.topo) for row in rows]
    crs = None if any(row.is_local for row in rows) else WGS84
    table = GeoDataFrame(records, geometry=[row.geometry for row in rows], crs=crs)
    # A column of nulls would otherwise be written as text, which QGIS cannot use for graduated symbology.
    table = table.astype(dict.fromkeys(rows[0].get_numeric_columns(include_topo=settings.topo), float))
    metadata = json.dumps({"settings": settings.to_dict()})
    write_layer(table, path, "GPKG", layer="scores", layer_metadata={METADATA_KEY: metadata})
