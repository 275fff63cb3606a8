"""The public functions `roadseg.conflate`, `roadseg.compare` and `roadseg.convert`.

Each input is a path or URL of a vector file, a GeoDataFrame, a GeoSeries, a shapely geometry or a `RoadNetwork`. If
`output` names a file or a directory, the result is also written there. The keywords are the command's options.
"""

from pathlib import Path
from typing import Any

from roadseg.common.progress import ignore_progress
from roadseg.common.validation import DEFAULT_NODING_SNAP_M
from roadseg.graph.formats.reader import VectorSource
from roadseg.graph.network import RoadNetwork
from roadseg.pipeline.api import run_single_job
from roadseg.pipeline.vector_jobs import VectorOptions, build_compare_batch, build_conflate_batch, build_convert_batch


def conflate(
    roads: VectorSource,
    reference: VectorSource,
    output: str | Path | None = None,
    *,
    preview: bool = False,
    overwrite: bool = False,
    crs: Any = None,
    layer: str | None = None,
    reference_layer: str | None = None,
) -> RoadNetwork:
    """Return one noded network of `reference` and the parts of `roads` that it lacks.

    The attribute `source` is "reference" or "detected". The reference keeps its geometry and attributes.

    Args:
        roads: The detected roads: a path, a URL, a GeoDataFrame, a shapely geometry or a `RoadNetwork`.
        reference: The existing map, as one of the same types. It may be empty.
        output: A file or directory to also write the network to.
        preview: Whether to also write a PNG preview.
        overwrite: Whether existing files may be replaced.
        crs: The CRS of the result. The default is that of `reference`.
        layer: The layer to read from an input that has several.
        reference_layer: The layer of `reference`, if it differs from `layer`.
    """
    options = VectorOptions(
        returns_network=True, output=output, preview=preview, overwrite=overwrite, crs=crs, layer=layer
    )
    batch = build_conflate_batch(roads, reference, options, reference_layer=reference_layer)
    return run_single_job(batch, ignore_progress)


def compare(
    old: VectorSource,
    new: VectorSource,
    output: str | Path | None = None,
    *,
    min_confidence: float | None = None,
    preview: bool = False,
    overwrite: bool = False,
    crs: Any = None,
    layer: str | None = None,
    old_layer: str | None = None,
) -> RoadNetwork:
    """Return the roads within both footprints, with the attribute `change`: "added", "removed" or "unchanged".

    Args:
        old: The earlier roads: a path, a URL, a GeoDataFrame, a shapely geometry or a `RoadNetwork`.
        new: The later roads, as one of the same types.
        output: A file or directory to also write the network to.
        min_confidence: The lowest confidence of a change, from 0 to 1. By default, confidence weights the evidence.
        preview: Whether to also write a PNG preview.
        overwrite: Whether existing files may be replaced.
        crs: The CRS of the result. The default is that of `new`.
        layer: The layer to read from an input that has several.
        old_layer: The layer of `old`, if it differs from `layer`.
    """
    options = VectorOptions(
        returns_network=True, output=output, preview=preview, overwrite=overwrite, crs=crs, layer=layer
    )
    batch = build_compare_batch(old, new, options, old_layer=old_layer, min_confidence=min_confidence)
    return run_single_job(batch, ignore_progress)


def convert(
    roads: VectorSource,
    output: str | Path | None = None,
    *,
    min_confidence: float | None = None,
    min_component_length_m: float | None = None,
    snap_m: float = DEFAULT_NODING_SNAP_M,
    join_crossings: bool = False,
    overwrite: bool = False,
    crs: Any = None,
    layer: str | None = None,
) -> RoadNetwork:
    """Return any lines as a noded network, with their attributes.

    Args:
        roads: A path, a URL, a GeoDataFrame, a shapely geometry or a `RoadNetwork`.
        output: A file or directory to also write the network to. A file's extension selects the format.
        min_confidence: Drop the edges whose `confidence` is lower. Edges without one are kept.
        min_component_length_m: Then drop the connected components that are shorter.
        snap_m: Join each dead end to a line within this distance.
        join_crossings: Whether untagged crossings become junctions even in a network that is noded elsewhere.
        overwrite: Whether an existing file may be replaced.
        crs: The CRS of the result. The default is that of `roads`.
        layer: The layer to read if there are several.
    """
    batch = build_convert_batch(
        roads,
        VectorOptions(returns_network=True, output=output, overwrite=overwrite, crs=crs, layer=layer),
        min_confidence=min_confidence,
        min_component_length_m=min_component_length_m,
        snap_m=snap_m,
        join_crossings=join_crossings,
    )
    return run_single_job(batch, ignore_progress)
