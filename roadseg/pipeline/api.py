"""The public functions `roadseg.predict` and `roadseg.vectorize`."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from affine import Affine

from roadseg.common.progress import ProgressCallback, ignore_progress
from roadseg.common.validation import DEFAULT_MASK_THRESHOLD
from roadseg.graph.network import RoadNetwork
from roadseg.parallel.factory import open_pool
from roadseg.pipeline.batch import Batch, prefix_progress_labels
from roadseg.pipeline.job_builder import PredictOptions, VectorizeOptions, build_predict_batch, build_vectorize_batch
from roadseg.pipeline.raster_inputs import open_raster_inputs

if TYPE_CHECKING:
    from roadseg.graph.formats.reader import VectorSource
    from roadseg.pipeline.predicted_network import PredictedNetwork
    from roadseg.raster.io.source_factory import RasterInput


def predict(
    scene: RasterInput | Sequence[RasterInput],
    output: str | Path | None = None,
    *,
    transform: Affine | None = None,
    source_crs: Any = None,
    rasters: bool = False,
    truth: VectorSource | RasterInput | None = None,
    mask: bool = False,
    probability: bool = False,
    preview: bool = False,
    overwrite: bool = False,
    merge: bool = False,
    bounds: Sequence[float] | None = None,
    aoi: VectorSource | None = None,
    bands: Sequence[int] | None = None,
    pixel_size_m: float | None = None,
    allow_coarse: bool = False,
    asset: str | None = None,
    elevation: float | str | Path | None = None,
    crs: Any = None,
    missing_from: VectorSource | None = None,
    layer: str | None = None,
    weights: str | Path | None = None,
    device: str = "auto",
    threshold: float | None = None,
    bridge: bool = True,
    tta: bool = False,
    scan: str = "fused",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> PredictedNetwork:
    """Extract the road network from imagery, and return it in `crs` (default: the CRS of `scene`).

    Args:
        scene: A path, a URL, a STAC item, a rasterio dataset, a rioxarray DataArray, or an array or tensor of shape
            (bands, rows, columns). With `merge=True`, a list or a directory of adjacent images.
        output: A file or a directory to which the road network is also written.
        transform: The geotransform of an array. An array without one needs `pixel_size_m`.
        source_crs: The CRS of `transform`.
        rasters: Whether to return the probabilities and the mask as arrays, in the result's `rasters`.
        truth: Ground truth of any type that `roadseg.evaluate` accepts. The result's `scores` are then set.
        aoi: The polygons to process: a path, a URL, a GeoDataFrame, a GeoSeries or a shapely geometry.
        missing_from: The reference roads, as one of the same types or a `RoadNetwork`.
        progress: Called with a label, the number of completed steps and the total.

    The other arguments are the options of `roadseg predict`. The model is cached between calls.
    """
    inputs = open_raster_inputs(scene, "scene", transform=transform, source_crs=source_crs)
    options = PredictOptions(
        returns_network=True,
        output=output,
        rasters=rasters,
        truth=truth,
        mask=mask,
        probability=probability,
        preview=preview,
        overwrite=overwrite,
        merge=merge,
        bounds=bounds,
        aoi=aoi,
        bands=bands,
        pixel_size_m=pixel_size_m,
        allow_coarse=allow_coarse,
        asset=asset,
        elevation=elevation,
        crs=crs,
        missing_from=missing_from,
        layer=layer,
        weights=weights,
        device=str(device),  # also accepts a `torch.device`
        threshold=threshold,
        bridge=bridge,
        tta=tta,
        scan=scan,
        core_count=jobs,
        scheduler=scheduler,
    )
    return cast("PredictedNetwork", run_single_job(build_predict_batch(inputs, options), progress))


def vectorize(
    mask: RasterInput | Sequence[RasterInput],
    output: str | Path | None = None,
    *,
    transform: Affine | None = None,
    source_crs: Any = None,
    preview: bool = False,
    overwrite: bool = False,
    merge: bool = False,
    bounds: Sequence[float] | None = None,
    aoi: VectorSource | None = None,
    pixel_size_m: float | None = None,
    road_class: int | Sequence[int] | None = None,
    band: int | None = None,
    full_scale: float | None = None,
    crs: Any = None,
    missing_from: VectorSource | None = None,
    layer: str | None = None,
    threshold: float = DEFAULT_MASK_THRESHOLD,
    bridge: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> RoadNetwork:
    """Convert a road mask or probability raster to a road network, and return it in `crs` (default: that of `mask`).

    `mask` has any of the types of `predict`'s `scene` except a STAC item, and an array may be (rows, columns). The
    other arguments are those of `predict`, and the options of `roadseg vectorize`.
    """
    inputs = open_raster_inputs(mask, "mask", transform=transform, source_crs=source_crs)
    options = VectorizeOptions(
        returns_network=True,
        output=output,
        preview=preview,
        overwrite=overwrite,
        merge=merge,
        bounds=bounds,
        aoi=aoi,
        pixel_size_m=pixel_size_m,
        road_class=road_class,
        band=band,
        full_scale=full_scale,
        crs=crs,
        missing_from=missing_from,
        layer=layer,
        threshold=threshold,
        bridge=bridge,
        core_count=jobs,
        scheduler=scheduler,
    )
    return run_single_job(build_vectorize_batch(inputs, options), progress)


def run_single_job(batch: Batch, progress: ProgressCallback) -> RoadNetwork:
    """Run the only job of `batch`. Unlike `run_batch`, this propagates input and output errors."""
    (job,) = batch.jobs
    job.check_outputs()
    with ExitStack() as stack:
        # A call without output files must not write to the current directory. Cluster workers cannot access a local
        # temporary directory, so they keep the default work directory.
        if not job.output_paths and batch.scheduler is None:
            temporary_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="roadseg-"))
            job = replace(job, work_directory=Path(temporary_directory, "job.work"))
        pool = stack.enter_context(open_pool(batch.core_count, batch.scheduler))
        network = batch.process_job(job, pool, prefix_progress_labels(progress, job.name)).network
    assert network is not None
    return network.to_crs(job.crs) if job.crs else network
