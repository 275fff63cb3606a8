"""Reading the road networks that `conflate`, `compare`, `convert` and `--missing-from` take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import shapely
from pyproj import CRS

from roadseg.errors import InputError
from roadseg.graph.formats.reader import VectorLayer, VectorSource, get_vector_name, read_lines
from roadseg.graph.matching.noding import node_layer
from roadseg.graph.network import RoadNetwork
from roadseg.graph.road_classes import Selection
from roadseg.metrics.segments import extract_segments, is_footprint_outdated


@dataclass(frozen=True)
class LineInput:
    """The lines of one input, with their attributes, and the input's name for messages."""

    name: str
    layer: VectorLayer

    @classmethod
    def read(cls, source: VectorSource, layer_name: str | None, selection: Selection = "reference") -> LineInput:
        layer = read_lines(source, layer=layer_name, selection=selection, with_attributes=True)
        # The ways of an OSM extract extend beyond its bounds by design.
        if layer.footprint is not None and layer.osm is None:
            is_outdated = is_footprint_outdated(layer.footprint, extract_segments(layer.geometries))
            layer = replace(layer, footprint=None) if is_outdated else layer
        return cls(get_vector_name(source), layer)

    @property
    def is_blank(self) -> bool:
        """True if there are neither lines nor a footprint, so that the CRS is meaningless."""
        return not len(self.layer.geometries) and self.layer.footprint is None

    def adapt_to_crs(self, other_name: str, other_crs: CRS | None) -> LineInput:
        """Return an input that can be overlaid on the input `other_name`, or raise InputError."""
        if self.is_blank:
            return replace(self, layer=replace(self.layer, crs=other_crs))
        if (self.layer.crs is None) != (other_crs is None):
            local_name = other_name if other_crs is None else self.name
            raise InputError(
                f"{other_name} and {self.name}: only one of them is georeferenced; assign a CRS to {local_name}"
            )
        return self

    def select_intersecting(self, tree: shapely.STRtree, boxes: list[shapely.Geometry]) -> LineInput:
        """Return the lines whose bounding boxes intersect `boxes`. `tree` indexes this input's lines."""
        rows = sorted(set(tree.query(boxes)[1].tolist()))
        attributes = {name: values[rows] for name, values in self.layer.attributes.items()}
        return replace(self, layer=replace(self.layer, geometries=self.layer.geometries[rows], attributes=attributes))

    def build_network(self) -> RoadNetwork:
        with prefix_input_errors(self.name):
            return node_layer(self.layer)


def build_network_pair(first: LineInput, second: LineInput) -> tuple[RoadNetwork, RoadNetwork]:
    """Return both inputs as noded networks that can be overlaid."""
    if first.is_blank:
        first = first.adapt_to_crs(second.name, second.layer.crs)
    return first.build_network(), second.adapt_to_crs(first.name, first.layer.crs).build_network()


@contextmanager
def prefix_input_errors(name: str) -> Iterator[None]:
    """Prefix `name` to the InputErrors of operations on networks, which do not know their files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
