"""Running a batch of jobs and printing each job's result."""

import sys
import time
from contextlib import closing, suppress
from typing import Any

from roadseg.cli import console, startup
from roadseg.common.atomic_write import wrap_write_errors
from roadseg.errors import UsageError
from roadseg.graph.formats import geojson
from roadseg.graph.formats.registry import OutputFormat
from roadseg.graph.network import RoadNetwork
from roadseg.pipeline.batch import Batch, JobResult, run_batch

_SUMMARY_SCORE_LABELS = {"apls": "APLS", "iou": "IoU"}
_SUMMARY_LENGTH_LABELS = {
    "reference_km": "in the reference",
    "detected_km": "missing from it",
    "outside_km": "outside its footprint",
    "added_km": "added",
    "removed_km": "removed",
    "unchanged_km": "unchanged",
    "filtered_km": "filtered out",
}
_OMITTED_IF_ZERO = ("outside_km", "filtered_km")


def run_and_report_batch(batch: Batch, *, as_json: bool) -> int:
    """Run `batch`, print each result when it is available, and return the exit status: 1 if a job failed, else 0."""
    if as_json and not batch.jobs[0].writes_roads_file:
        raise UsageError("--json and -o - both write to stdout; omit one of them")
    start_time = time.perf_counter()
    startup.import_numba_without_blas()
    job_count = len(batch.jobs)
    records = []
    with console.show_progress() as progress, closing(run_batch(batch, progress)) as results:
        for result in results:
            record = _build_record(result)
            records.append(record)
            _print_result(result, record, as_json)
            progress(f"{job_count} inputs", len(records), job_count)
    if job_count > 1 and not (as_json or console.is_quiet()):
        console.print_line(_format_batch_summary(records, time.perf_counter() - start_time))
    return int(any(record["status"] == "failed" for record in records))


def _build_record(result: JobResult) -> dict[str, Any]:
    """Return the object that `--json` prints. Its keys are documented in docs/commands.md."""
    job, network = result.job, result.network
    if result.error is not None:
        return console.describe_failure(result.error, job.name)
    if network is None:
        return {"input": job.name, "status": "skipped", "outputs": job.output_paths}
    _, node_degrees = network.nodes()
    return {
        "input": job.name,
        "status": "done",
        "outputs": job.output_paths,
        "area_km2": None if (area_km2 := network.area_km2) is None else round(area_km2, 6),
        "length_km": round(float(network.lengths_m.sum()) / 1000, 4),
        "edges": len(network),
        "nodes": len(node_degrees),
        "components": network.component_count,
        "local": network.crs is None,
        "seconds": round(result.elapsed_s, 2),
        **result.details,
        **result.scores,
    }


def _print_result(result: JobResult, record: dict[str, Any], as_json: bool) -> None:
    roads_use_stdout = not result.job.writes_roads_file
    if result.error is not None:
        console.log_error(result.error, result.job.name)
    elif roads_use_stdout and result.network is not None:
        _print_network(result.network, result.job.output_format)
    if as_json:
        console.print_json(record)
    elif result.error is None and not console.is_quiet():
        summary = console.sanitize_line(_format_job_summary(record))
        console.print_line(summary, sys.stderr if roads_use_stdout else sys.stdout)


def _print_network(network: RoadNetwork, output_format: OutputFormat) -> None:
    dump_network = geojson.dump_collection if output_format.name == "geojson" else geojson.dump_sequence
    with wrap_write_errors("stdout"), suppress(BrokenPipeError):  # a reader such as `head` may close the pipe early
        dump_network(output_format.reproject_network(network), sys.stdout)
        sys.stdout.flush()


def _format_job_summary(record: dict[str, Any]) -> str:
    if record["status"] == "skipped":
        return f"{record['input']}: skipped because {record['outputs']['roads']} exists"
    parts = [
        *([] if record["area_km2"] is None else [_format_area(record["area_km2"])]),
        _format_roads(record),
        *(
            f"{record[key]:,.2f} km {label}"
            for key, label in _SUMMARY_LENGTH_LABELS.items()
            if key in record and (record[key] or key not in _OMITTED_IF_ZERO)
        ),
        *([f"offset {record['offset_m']:.1f} m"] if record.get("offset_m") else []),
        *(f"{label} {record[key]:.3f}" for key, label in _SUMMARY_SCORE_LABELS.items() if record.get(key) is not None),
        console.format_duration(record["seconds"]),
    ]
    crs_note = " (local metres, not georeferenced)" if record["local"] else ""
    return f"{record['input']}: {', '.join(parts)} -> {record['outputs'].get('roads', 'stdout')}{crs_note}"


def _format_roads(record: dict[str, Any]) -> str:
    if not (count := record["components"]):
        return "no roads"
    return f"{record['length_km']:,.2f} km of road in {count:,} {'component' if count == 1 else 'components'}"


def _format_batch_summary(records: list[dict[str, Any]], elapsed_s: float) -> str:
    statuses = [record["status"] for record in records]
    counts = [f"{statuses.count(status)} {status}" for status in ("done", "skipped", "failed") if status in statuses]
    area_km2 = sum(record.get("area_km2") or 0 for record in records)
    length_km = sum(record.get("length_km", 0) for record in records)
    parts = [_format_area(area_km2), f"{length_km:,.2f} km of road"]
    if apls_scores := [record["apls"] for record in records if record.get("apls") is not None]:
        parts.append(f"mean APLS {sum(apls_scores) / len(apls_scores):.3f}")
    return f"{', '.join(counts)}: {', '.join(parts)}, {console.format_duration(elapsed_s)}"


def _format_area(area_km2: float) -> str:
    decimals = 3 if area_km2 < 1 else 2
    return f"{area_km2:,.{decimals}f} km2"
