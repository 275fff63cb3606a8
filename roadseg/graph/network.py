"""The public road network class."""

import json
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

lazy from networkx import MultiDiGraph

from roadseg.graph.base_network import BaseNetwork
from roadseg.graph.formats.registry import OUTPUT_FORMATS, write_network
lazy from roadseg.graph.formats.geojson import dump_collection
lazy from roadseg.graph.osmnx_graph import build_graph
lazy from roadseg.graph.plotting import plot_network, render_svg


@dataclass(frozen=True, eq=False, repr=False)
class RoadNetwork(BaseNetwork):
    """Edges between junctions and dead ends, as `predict` and `vectorize` return them.

    Edge `i` runs from node `u[i]` to node `v[i]` through `coordinates[offsets[i] : offsets[i + 1]]`. This class adds
    file output, graph conversion and plotting to the fields and methods of `BaseNetwork`.
    """

    def to_file(self, path: str | Path, *, crs: Any = None, overwrite: bool = False) -> None:
        """Write the network atomically.

        Args:
            path: The output file. Its extension selects the format.
            crs: The output CRS. The default depends on the format: EPSG:4326 or the network's own.
            overwrite: Whether an existing file may be replaced. A GeoPackage keeps its other layers.
        """
        write_network(self, Path(path), crs=crs, overwrite=overwrite)

    def to_networkx(self) -> MultiDiGraph:
        """Return an OSMnx graph in the network's CRS, with `length` in metres and two edges for a two-way road."""
        return build_graph(self)

    def plot(self, column: str | None = None, ax: Any = None, **options: Any) -> Any:
        """Plot the edges in the network's CRS, and return the Matplotlib axes.

        Args:
            column: The attribute that colors the edges, such as "confidence" or "component".
            ax: The axes to draw on. The default is a new figure.
            options: Passed to `GeoDataFrame.plot`.
        """
        return plot_network(self, column, ax, **options)

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The network's GeoJSON FeatureCollection, in WGS 84 or local metres."""
        stream = StringIO()
        dump_collection(OUTPUT_FORMATS["geojson"].reproject_network(self), stream)
        return json.loads(stream.getvalue())

    def _repr_svg_(self) -> str:
        """Return the SVG image that Jupyter displays."""
        return render_svg(self)
