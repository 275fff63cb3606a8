"""Measure the CPU time per edge to write and read each vector format, with GeoPandas as the baseline for GeoJSON."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np

from roadseg.geo.crs import WGS84
from roadseg.graph.formats.reader import read_lines
from roadseg.graph.formats.registry import OUTPUT_FORMATS
from roadseg.graph.network import RoadNetwork

_POINTS_PER_EDGE = 4


def create_network(edge_count: int) -> RoadNetwork:
    """Return a random walk in WGS 84, cut into edges with roadseg's three measurements."""
    generator = np.random.default_rng(0)
    step_count = _POINTS_PER_EDGE - 1
    points = generator.normal(0, 1e-4, (step_count * edge_count + 1, 2)).cumsum(axis=0) + np.array([-117, 36])
    edges = np.arange(edge_count)
    coordinates = points[(step_count * edges[:, None] + np.arange(_POINTS_PER_EDGE)).ravel()]
    attributes = {name: generator.random(edge_count) for name in ("width_m", "confidence", "bridged_m")}
    return RoadNetwork(coordinates, _POINTS_PER_EDGE * np.arange(edge_count + 1), edges, edges + 1, WGS84, attributes)


def measure_cpu_time_s(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum CPU time of `repeats` calls."""
    durations_s = []
    for _ in range(repeats):
        start_s = time.process_time()
        function()
        durations_s.append(time.process_time() - start_s)
    return min(durations_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=20_000, help="number of edges")
    edge_count = parser.parse_args().edges
    network = create_network(edge_count)

    def print_times(name: str, write: Callable[[], object], read: Callable[[], object]) -> None:
        write_us, read_us = (1e6 * measure_cpu_time_s(function) / edge_count for function in (write, read))
        print(f"{name}: write {write_us:.1f} us/edge, read {read_us:.1f} us/edge", flush=True)

    with TemporaryDirectory() as directory:
        for name, output_format in OUTPUT_FORMATS.items():
            path = Path(directory, f"roads{output_format.suffixes[0]}")
            print_times(name, partial(network.to_file, path, overwrite=True), partial(read_lines, path))
        path, table = Path(directory, "baseline.geojson"), network.to_geodataframe()
        print_times("geojson with GeoPandas", partial(table.to_file, path), partial(gpd.read_file, path))


if __name__ == "__main__":
    main()
