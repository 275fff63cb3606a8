"""Jobs: the mapping from inputs to output files, overwrite protection, and atomic output of a job's files."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pyproj import CRS

from roadseg.common.atomic_write import check_output_path, get_file_ids, move_staged_files, wrap_write_errors
from roadseg.common.output_lock import get_work_directory, lock_work_directory
from roadseg.common.output_paths import OutputLocation, parse_output_path
from roadseg.common.source_names import get_display_name, get_stem
from roadseg.errors import OutputError, UsageError
from roadseg.geo.crs import parse_crs
from roadseg.graph.formats.registry import OUTPUT_FORMATS, OutputFormat, get_format_by_name, get_format_by_path
from roadseg.inputs.listing import list_rasters
lazy from roadseg.raster.io.stac import is_stac_item

# The outputs other than the road network, by kind. The kinds are also keys of `outputs` in `--json`.
EXTRA_OUTPUT_SUFFIXES = {
    "mask": ".mask.tif",
    "probability": ".probability.tif",
    "preview": ".preview.png",
    "scores": ".scores.csv",
}
_STDOUT_FORMATS = ("geojson", "geojsonseq")
# GDAL and QGIS store these next to a raster. Stale ones would override the metadata and pixels of its replacement.
_RASTER_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The options that determine where and how a job's outputs are written."""

    output: str | Path | None = None  # the value of `-o`
    format_name: str | None = None
    crs: Any = None
    overwrite: bool = False
    skip_existing: bool = False
    # True for the Python API, which returns exactly one road network and writes it only if `output` is given.
    returns_network: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    """The inputs and outputs of one road network, extracted from one raster or one mosaic."""

    name: str  # identifies the input in messages
    stem: str  # matches the input with its ground truth file
    sources: tuple[Any, ...]  # paths and URLs as strings, and the objects of the Python API
    output_paths: dict[str, Path]  # by kind: the keys of `EXTRA_OUTPUT_SUFFIXES`, then "roads"
    output_format: OutputFormat
    crs: CRS | None
    work_directory: Path  # hidden directory for the block cache and staged outputs
    overwrite: bool = False
    skip_existing: bool = False
    writes_roads_file: bool = True  # False if the road network goes only to stdout or to the Python caller
    protected_paths: tuple[Path, ...] = ()  # inputs of the run that an output could overwrite

    def list_output_files(self) -> list[Path]:
        """Return every file that the job may replace, including the sidecar files of the vector format."""
        roads_path = self.output_paths.get("roads")
        sidecar_paths = [] if roads_path is None else self.output_format.list_sidecar_files(roads_path)
        return [*self.output_paths.values(), *sidecar_paths]

    def drop_existing_outputs(self) -> Job | None:
        """Apply `skip_existing`: return the job without the outputs that exist, or None if all of them exist."""
        if not self.skip_existing:
            return self
        missing_paths = {kind: path for kind, path in self.output_paths.items() if not path.is_file()}
        return replace(self, output_paths=missing_paths) if missing_paths else None

    def check_outputs(self) -> None:
        """Raise `OutputError` if the job would replace an input, or an existing file without `overwrite`."""
        for path in self.list_output_files():
            # An interrupted run can leave a Shapefile's sidecar files without the .shp, which is moved last.
            # `skip_existing` must be able to replace them.
            is_sidecar = path not in self.output_paths.values()
            may_overwrite = self.overwrite or (self.skip_existing and is_sidecar)
            with wrap_write_errors(path):
                check_output_path(path, overwrite=may_overwrite, input_paths=self.protected_paths)


class InputGroup(NamedTuple):
    """The inputs of one job. The fields are as in `Job`."""

    name: str
    stem: str
    sources: tuple[Any, ...]


def plan_jobs(
    inputs: Sequence[Any],
    options: OutputOptions,
    *,
    extra_outputs: Sequence[str] = (),
    merge: bool = False,
    excluded_suffixes: tuple[str, ...] = (),
    auxiliary_inputs: Sequence[object] = (),
    group: InputGroup | None = None,
    name_tag: str = ".roads",
) -> list[Job]:
    """Return one job for each raster in `inputs`, or one job for all of them if `merge` is set.

    `extra_outputs` are keys of `EXTRA_OUTPUT_SUFFIXES`, and `excluded_suffixes` is passed to `list_rasters`.
    `auxiliary_inputs` are the other files that the run reads. Like `inputs`, they are never overwritten.
    A command with vector inputs passes its only job's `group` instead of `inputs`. `name_tag` follows the stem in
    the default output name.
    """
    if options.overwrite and options.skip_existing:
        raise UsageError("--overwrite and --skip-existing are mutually exclusive; omit one of them")
    location = parse_output_path(options.output, allow_stdout=True)
    output_format = _select_output_format(location, options)
    # A road network that is only returned has no file format that restricts its CRS.
    is_only_returned = options.returns_network and not options.output
    crs = parse_crs(options.crs) if is_only_returned else output_format.validate_crs(options.crs)
    writes_roads_file = not (is_only_returned or location.is_stdout)

    if group is None:
        rasters = list_rasters(inputs, excluded_suffixes)
        groups = [_group_as_mosaic(inputs, rasters)] if merge else list(map(_group_single_raster, rasters))
    else:
        rasters, groups = [], [group]
    if len(groups) > 1 and options.returns_network:
        raise UsageError(f"got {len(groups)} rasters; pass merge=True to read them as a mosaic, or call once for each")
    if len(groups) > 1 and (location.file or location.is_stdout):
        raise UsageError(
            f"-o {options.output}: cannot store {len(groups)} road networks; give a directory (DIR/), or add --merge"
        )

    # A raster object can be backed by a file.
    input_file_ids = get_file_ids([*(getattr(raster, "path", raster) for raster in rasters), *auxiliary_inputs])
    jobs = []
    for group in groups:
        roads_path = location.file or location.directory / f"{group.stem}{name_tag}{output_format.suffixes[0]}"
        base_name = roads_path.stem.removesuffix(".osm").removesuffix(".roads")  # `.osm.pbf` is one extension
        output_paths = {kind: location.directory / (base_name + EXTRA_OUTPUT_SUFFIXES[kind]) for kind in extra_outputs}
        if writes_roads_file:
            output_paths["roads"] = roads_path
        # Without a road network file there is nothing to lock, so concurrent runs need different work directories.
        work_directory = get_work_directory(roads_path)
        if not writes_roads_file:
            work_directory = work_directory.with_suffix(f".{secrets.token_hex(4)}")
        job = Job(
            name=group.name,
            stem=group.stem,
            sources=group.sources,
            output_paths=output_paths,
            output_format=output_format,
            crs=crs,
            work_directory=work_directory,
            overwrite=options.overwrite,
            skip_existing=options.skip_existing,
            writes_roads_file=writes_roads_file,
        )
        protected_paths = tuple(path for path in job.list_output_files() if get_file_ids([path]) & input_file_ids)
        jobs.append(replace(job, protected_paths=protected_paths))
    _check_unique_outputs(jobs)
    return jobs


def _select_output_format(location: OutputLocation, options: OutputOptions) -> OutputFormat:
    """Return the format given by the output file's extension or by `--format`. The default is GeoJSON."""
    requested_format = None if options.format_name is None else get_format_by_name(options.format_name)
    if location.file is not None:
        file_format = get_format_by_path(location.file)
        if requested_format not in (None, file_format):
            raise UsageError(
                f"-o {location.file}: the extension does not match --format {options.format_name}; omit one of them"
            )
        return file_format
    output_format = requested_format or OUTPUT_FORMATS["geojson"]
    if location.is_stdout and (output_format.name not in _STDOUT_FORMATS or options.skip_existing):
        raise UsageError("-o -: stdout supports only geojson and geojsonseq, without --skip-existing; give a file")
    return output_format


def _group_single_raster(raster: Any) -> InputGroup:
    if not isinstance(raster, str) and is_stac_item(raster):
        return InputGroup(raster.id, re.sub(r"[^\w.-]", "_", raster.id), (raster,))
    return InputGroup(get_display_name(raster), get_stem(raster), (raster,))


def _group_as_mosaic(inputs: Sequence[Any], rasters: list[Any]) -> InputGroup:
    """Group all `rasters`. The stem is that of the only input file or directory, or "merged" for several inputs."""
    first_group = _group_single_raster(rasters[0])
    if len(inputs) > 1:
        return InputGroup(f"{first_group.name} and {len(rasters) - 1} more", "merged", tuple(rasters))
    (only_input,) = inputs
    if isinstance(only_input, str | os.PathLike) and rasters != [os.fspath(only_input)]:
        return InputGroup(get_display_name(only_input), Path(only_input).resolve().name or "merged", tuple(rasters))
    return first_group


def _check_unique_outputs(jobs: list[Job]) -> None:
    job_by_path: dict[Path, Job] = {}
    for job in jobs:
        for path in job.output_paths.values():
            first_job = job_by_path.setdefault(path, job)
            if first_job is not job:
                raise UsageError(
                    f"{first_job.name} and {job.name}: both would write {path}; "
                    "rename one, or run them separately with different -o"
                )


@contextmanager
def stage_job_outputs(job: Job) -> Iterator[dict[str, Path]]:
    """Yield a temporary path for each of `job.output_paths`. On success, move the files there, the road network last.

    Holds the lock of the work directory. The directory is removed on success. After a failure it remains only if it
    contains completed blocks.
    """
    with _lock_job(job):
        try:
            job.check_outputs()  # again, because the previous holder of the lock may have created an output
            with _stage_files(job) as staged_paths:
                yield staged_paths
            for directory in job.work_directory.glob("*/"):  # not the lock file
                shutil.rmtree(directory, ignore_errors=True)
        finally:
            _remove_empty_directories(job.work_directory)


def _lock_job(job: Job) -> AbstractContextManager[None]:
    if not job.writes_roads_file:
        return nullcontext()
    *_, primary_path = job.output_paths.values()
    return lock_work_directory(job.work_directory, primary_path)


def _remove_empty_directories(root: Path) -> None:
    for directory, _, _ in root.walk(top_down=False):
        with suppress(OSError):  # not empty
            directory.rmdir()


@contextmanager
def _stage_files(job: Job) -> Iterator[dict[str, Path]]:
    if not job.output_paths:
        yield {}
        return
    *_, primary_path = job.output_paths.values()
    staging_directory = job.work_directory / "out"
    shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed run
    with wrap_write_errors(primary_path):
        staging_directory.mkdir(parents=True)
    try:
        yield {kind: staging_directory / path.name for kind, path in job.output_paths.items()}
        job.check_outputs()  # again, because another process may have created an output during the job
        with wrap_write_errors(primary_path):
            for stale_path in _list_stale_files(job):
                stale_path.unlink(missing_ok=True)
            move_staged_files(staging_directory, primary_path)
    except OutputError as error:
        # Report the final path instead of the temporary one.
        staging_prefix = f"{job.work_directory.name}{os.sep}{staging_directory.name}{os.sep}"
        raise OutputError(str(error).replace(staging_prefix, "")) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _list_stale_files(job: Job) -> Iterator[Path]:
    """Yield the files of previous outputs that must be deleted before the new outputs replace them."""
    for kind, path in job.output_paths.items():
        if kind == "roads":
            if job.output_format.name == "shp":
                yield path  # an interruption must not leave the old .shp with the new .dbf
            yield from job.output_format.list_sidecar_files(path)
        elif kind != "scores":
            yield from (path.with_name(path.name + suffix) for suffix in _RASTER_SIDECAR_SUFFIXES)
