"""The fixed procedure that converts a mask to lines for scoring.

It must not repair a prediction, and scores must be comparable between releases. It therefore has no tuning
parameters, and the tests pin its results.
"""

import numpy as np
import shapely
from numpy import ndarray

from roadseg.graph.extract import trace_raster
from roadseg.parallel.executor import Executor, ThreadExecutor
from roadseg.raster.road_raster import RoadRaster

_MIN_DANGLE_LENGTH_M = 8.0
_SIMPLIFY_TOLERANCE_PX = 1.0


def vectorize_mask(roads: RoadRaster, *, threshold: float = 0.5, executor: Executor | None = None) -> ndarray:
    """Return the simplified skeleton of `roads` as LineStrings in its CRS, without dangles and loops under 8 m."""
    skeleton = trace_raster(roads, threshold=threshold, executor=executor or ThreadExecutor())
    lines = skeleton.lines()
    lengths_m = shapely.length(shapely.transform(lines, lambda points_px: points_px * roads.grid.pixel_size_m))
    _, degrees = skeleton.nodes()
    is_dangle_or_loop = (np.minimum(degrees[skeleton.u], degrees[skeleton.v]) == 1) | (skeleton.u == skeleton.v)
    lines = lines[~is_dangle_or_loop | (lengths_m.round(6) >= _MIN_DANGLE_LENGTH_M)]
    simplified_lines = shapely.simplify(lines, _SIMPLIFY_TOLERANCE_PX, preserve_topology=False)
    return shapely.transform(simplified_lines, roads.grid.to_world)
