"""Division of a scene into equal scoring cells."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy import ndarray

from roadseg.metrics.segment_graph import SegmentGraph
from roadseg.metrics.segments import clip_segments, compute_bounding_boxes, densify_segments

DEFAULT_CELL_SIZE_M = 500.0
_BOUNDARY_MARGIN_M = 0.01  # A road on the boundary between two cells belongs to both.


@dataclass(frozen=True)
class CellGrid:
    """A bounding box divided into equal cells, indexed in row-major order from the north-west corner."""

    west: float
    south: float
    east: float
    north: float
    row_count: int
    column_count: int

    @classmethod
    def from_bounds(cls, bounds: tuple[float, float, float, float], cell_size_m: float) -> CellGrid:
        """Divide `bounds` (west, south, east, north, in metres) into cells of approximately `cell_size_m`."""
        west, south, east, north = bounds
        row_count, column_count = (
            max(1, round(round(extent_m, 1) / cell_size_m)) for extent_m in (north - south, east - west)
        )
        return cls(west, south, east, north, row_count, column_count)

    def __len__(self) -> int:
        return self.row_count * self.column_count

    @property
    def min_side_m(self) -> float:
        """The shortest side of a cell along the axes that are divided, or infinity for a single cell."""
        extents = (self.east - self.west, self.column_count), (self.north - self.south, self.row_count)
        return min((extent_m / count for extent_m, count in extents if count > 1), default=np.inf)

    def create_boxes(self, cell_indices: ndarray) -> ndarray:
        """Return one Polygon for each of `cell_indices`."""
        rows, columns = np.divmod(cell_indices, self.column_count)
        xs = np.linspace(self.west, self.east, self.column_count + 1)
        ys = np.linspace(self.north, self.south, self.row_count + 1)
        return shapely.box(xs[columns], ys[rows + 1], xs[columns + 1], ys[rows])

    def find_cells_near(self, segments: ndarray) -> ndarray:
        """Return the sorted indices of a superset of the cells that `segments` touch. Requires several cells."""
        # A box smaller than a cell has a corner in every cell that it overlaps.
        boxes = compute_bounding_boxes(densify_segments(segments, self.min_side_m / 2), _BOUNDARY_MARGIN_M)
        corners = np.stack([boxes[:, [0, 0, 1, 1], 0], boxes[:, [0, 1, 0, 1], 1]], axis=-1)
        return np.unique(self.find_cell_indices(corners.reshape(-1, 2)))

    def find_cell_indices(self, points: ndarray) -> ndarray:
        """Return the index of the cell that contains, or is nearest to, each of the (n, 2) `points`."""
        fractions = (points - (self.west, self.north)) / (self.east - self.west, self.south - self.north)
        counts = np.array([self.column_count, self.row_count])
        columns, rows = np.clip(fractions * counts, 0, counts - 1).astype(int).T
        return rows * self.column_count + columns


def clip_graph(graph: SegmentGraph, box: shapely.Geometry) -> SegmentGraph:
    """Return the part of `graph` inside `box`. Edges that cross the boundary end at new nodes."""
    _, segment_indices = graph.query_segments(np.reshape(box.bounds, (1, 2, 2)), 0.0)
    return SegmentGraph.from_segments(clip_segments(graph.segments[segment_indices], box))
