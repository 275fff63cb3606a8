"""The steps that `predict` and `vectorize` share: from a road raster to a road network and its output files."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapely import Geometry

from roadseg.common.atomic_write import wrap_write_errors
from roadseg.common.progress import ProgressCallback
from roadseg.geo.grid import Grid
from roadseg.graph.network import RoadNetwork
from roadseg.parallel.executor import Executor
from roadseg.pipeline.jobs import Job
from roadseg.raster.road_raster import RoadRaster
lazy from roadseg.graph.extract import extract_network
lazy from roadseg.graph.matching.editing import clip_network
lazy from roadseg.pipeline import reference as references
lazy from roadseg.pipeline.overlays import create_missing_road_overlays
lazy from roadseg.raster.imagery.scene import Scene
lazy from roadseg.raster.output.preview import LineOverlay, write_preview

# Not `lazy`: `dataclass` evaluates field annotations, which would trigger the import.
if TYPE_CHECKING:
    from roadseg.graph.formats.reader import VectorSource
    from roadseg.pipeline.reference import ReferenceNetwork


class OutputRoads(NamedTuple):
    """The roads that a job writes."""

    network: RoadNetwork
    reference: RoadNetwork | None  # the nearby part of the reference of `--missing-from`
    details: dict[str, float]  # as in `JobResult`


@dataclass(frozen=True)
class ExtractionOptions:
    """The options for converting a road raster to a road network."""

    threshold: float  # minimum probability of a road pixel
    bridge: bool = True  # enables gap closing
    reference: ReferenceNetwork | None = None  # the roads of `--missing-from`

    @classmethod
    def from_options(
        cls, threshold: float, bridge: bool, missing_from: VectorSource | None, layer: str | None
    ) -> ExtractionOptions:
        """Create the options, reading the reference roads from `layer` of the file `missing_from`."""
        if missing_from is None:
            return cls(threshold, bridge)
        return cls(threshold, bridge, references.ReferenceNetwork(missing_from, layer))

    def check_georeferencing(self, job: Job, grid: Grid) -> None:
        """Raise `InputError` before processing if the outputs or the reference are incompatible with `grid.crs`."""
        if grid.crs is None:
            job.output_format.validate_local_input(job.name, job.crs)
        if self.reference is not None:
            self.reference.check_georeferencing(job.name, grid.crs)

    def extract_network(
        self,
        road_raster: RoadRaster,
        executor: Executor,
        progress: ProgressCallback,
        clip_polygon: Geometry | None = None,
    ) -> RoadNetwork:
        """Return the road network of `road_raster`, clipped to `clip_polygon`, which is in the raster's CRS."""
        on_progress = partial(progress, "vectorizing")
        network = extract_network(
            road_raster, threshold=self.threshold, bridge=self.bridge, executor=executor, on_progress=on_progress
        )
        return network if clip_polygon is None else clip_network(network, clip_polygon)

    def drop_mapped_roads(self, job: Job, network: RoadNetwork) -> OutputRoads:
        """Return `network` without the roads that the reference contains, or unchanged if there is no reference."""
        if self.reference is None:
            return OutputRoads(network, None, {})
        return OutputRoads(*self.reference.find_missing_roads(job.name, network))


def write_roads_file(job: Job, staged_paths: dict[str, Path], network: RoadNetwork) -> None:
    """Write the vector file of `network`, if it is in `staged_paths`."""
    if "roads" in staged_paths:
        with wrap_write_errors(job.output_paths["roads"]):
            job.output_format.write(network, staged_paths["roads"], job.crs, existing_path=job.output_paths["roads"])


def write_network_outputs(
    job: Job, staged_paths: dict[str, Path], roads: OutputRoads, background: Scene | RoadRaster
) -> None:
    """Write the vector file and the preview of `roads` over `background`, if they are in `staged_paths`."""
    network = roads.network
    write_roads_file(job, staged_paths, network)
    if "preview" in staged_paths:
        if roads.reference is None:
            overlays = [LineOverlay(network.lines(), network.crs, show_nodes=True)]
        else:
            overlays = create_missing_road_overlays(network, roads.reference)
        write_preview(staged_paths["preview"], overlays, background)
