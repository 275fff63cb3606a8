"""The jobs of `conflate`, `compare` and `convert`. The CLI and the Python API both build them here."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadseg.common import validation
from roadseg.common.progress import ProgressCallback
from roadseg.common.source_names import get_file_name
from roadseg.errors import InputError
from roadseg.graph.formats.reader import VectorSource, get_vector_name
from roadseg.graph.matching.changes import CHANGE_COLUMN, CHANGES, compare_networks
from roadseg.graph.matching.conflation import SOURCE_COLUMN, conflate_networks
from roadseg.graph.matching.filtering import filter_network, get_confidences
from roadseg.graph.matching.noding import node_layer
from roadseg.graph.network import RoadNetwork
from roadseg.parallel.executor import Executor
from roadseg.pipeline.batch import Batch, JobResult
from roadseg.pipeline.extraction import write_roads_file
from roadseg.pipeline.jobs import InputGroup, Job, OutputOptions, plan_jobs, stage_job_outputs
from roadseg.pipeline.reference import report_conflation
from roadseg.pipeline.vector_inputs import LineInput, build_network_pair, prefix_input_errors
lazy from roadseg.pipeline.overlays import create_category_overlays
lazy from roadseg.raster.output.preview import write_preview

# The end of a file name that is not part of its stem: roadseg's tag, the extension and a compression suffix.
_NAME_ENDING_PATTERN = re.compile(r"(?<=.)(\.roads)?(\.osm|\.shp)?\.[^.]+(\.gz|\.bz2)?$", re.IGNORECASE)
_MIN_UNCHANGED_FRACTION = 0.05  # of the shorter network; with less, the inputs probably cover different areas

logger = logging.getLogger("roadseg")


@dataclass(frozen=True, kw_only=True)
class VectorOptions(OutputOptions):
    """The options that the three commands share. docs/commands.md describes each one."""

    layer: str | None = None
    preview: bool = False


class _VectorJobResult(NamedTuple):
    network: RoadNetwork
    details: dict[str, float]
    color_column: str | None = None  # the attribute that selects each edge's colour in the preview


def build_conflate_batch(
    roads: VectorSource, reference: VectorSource, options: VectorOptions, *, reference_layer: str | None
) -> Batch:
    def conflate_inputs() -> _VectorJobResult:
        inputs = LineInput.read(roads, options.layer), LineInput.read(reference, reference_layer or options.layer)
        networks = build_network_pair(*inputs)
        with prefix_input_errors(" and ".join(lines.name for lines in inputs)):
            conflation = conflate_networks(*networks)
        return _VectorJobResult(conflation.network, report_conflation(conflation, inputs[1]), SOURCE_COLUMN)

    return _build_batch([roads, reference], ".conflated", options, conflate_inputs)


def build_compare_batch(
    old: VectorSource, new: VectorSource, options: VectorOptions, *, old_layer: str | None, min_confidence: float | None
) -> Batch:
    validation.validate_range(min_confidence, "--min-confidence", 1)

    def compare_inputs() -> _VectorJobResult:
        inputs = LineInput.read(old, old_layer or options.layer, "roads"), LineInput.read(new, options.layer, "roads")
        networks, name = build_network_pair(*inputs), " and ".join(lines.name for lines in inputs)
        with prefix_input_errors(name):
            network, offset_m = compare_networks(*networks, min_confidence=min_confidence)
        changes, lengths_km = network.attributes[CHANGE_COLUMN], network.lengths_m / 1000
        totals = {f"{change}_km": round(float(lengths_km[changes == change].sum()), 4) for change in CHANGES}
        if totals["unchanged_km"] < _MIN_UNCHANGED_FRACTION * min(totals["added_km"], totals["removed_km"]):
            logger.warning("%s: have almost no road in common; check their extents and CRS", name)
        return _VectorJobResult(network, {**totals, "offset_m": round(offset_m, 2)}, CHANGE_COLUMN)

    return _build_batch([new, old], ".changes", options, compare_inputs)


def build_convert_batch(
    roads: VectorSource,
    options: VectorOptions,
    *,
    min_confidence: float | None,
    min_component_length_m: float | None,
    snap_m: float,
    join_crossings: bool,
) -> Batch:
    validation.validate_range(min_confidence, "--min-confidence", 1)
    validation.validate_range(min_component_length_m, "--min-component-length", np.inf)
    validation.validate_range(snap_m, "--snap", validation.MAX_NODING_SNAP_M)

    def convert_input() -> _VectorJobResult:
        lines = LineInput.read(roads, options.layer)
        with prefix_input_errors(lines.name):
            network = node_layer(lines.layer, snap_m=snap_m, join_crossings=join_crossings)
        if min_confidence and len(network) and np.isnan(get_confidences(network)).all():
            raise InputError(f"{lines.name}: has no numeric `confidence` attribute; omit --min-confidence")
        filtered = filter_network(
            network, min_confidence=min_confidence or 0.0, min_component_length_m=min_component_length_m or 0.0
        )
        filtered_m = max(0.0, float(network.lengths_m.sum() - filtered.lengths_m.sum()))
        return _VectorJobResult(filtered, {"filtered_km": round(filtered_m / 1000, 4)})

    batch = _build_batch([roads], ".roads", options, convert_input)
    if batch.jobs[0].protected_paths:  # the default name is the input's own; an explicit one fails in either case
        return _build_batch([roads], ".converted", options, convert_input)
    return batch


def get_vector_stem(source: VectorSource) -> str:
    """Return the part of the name of `source` that its outputs are named after."""
    is_path = isinstance(source, str | os.PathLike)
    return _NAME_ENDING_PATTERN.sub("", get_file_name(get_vector_name(source))) if is_path else "network"


def _build_batch(
    sources: Sequence[VectorSource], name_tag: str, options: VectorOptions, compute: Callable[[], _VectorJobResult]
) -> Batch:
    """Return a batch of one job, which is named after the first of `sources`."""
    jobs = plan_jobs(
        [],
        options,
        extra_outputs=["preview"] if options.preview else [],
        auxiliary_inputs=sources,
        group=InputGroup(get_vector_name(sources[0]), get_vector_stem(sources[0]), tuple(sources)),
        name_tag=name_tag,
    )

    def process_job(job: Job, _executor: Executor, _progress: ProgressCallback) -> JobResult:
        with stage_job_outputs(job) as staged_paths:
            network, details, color_column = compute()
            if network.crs is None:
                job.output_format.validate_local_input(job.name, job.crs)
            write_roads_file(job, staged_paths, network)
            if color_column and "preview" in staged_paths:
                write_preview(staged_paths["preview"], create_category_overlays(network, color_column))
        return JobResult(job, network, details=details)

    return Batch(jobs, process_job, 1, None)
