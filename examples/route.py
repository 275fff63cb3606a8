"""Find the shortest route between two points on an extracted road network, and print it as GeoJSON.

    roadseg predict scene.tif
    python examples/route.py scene.roads.geojson FROM_LON FROM_LAT TO_LON TO_LAT > route.geojson

The route starts and ends at the nodes (junctions or dead ends) nearest to the two points.
"""

import argparse
import json
import sys
from itertools import pairwise

import geopandas
import networkx
import pyproj


def read_graph(path: str) -> networkx.MultiDiGraph:
    """Read a roads file as a two-way graph. The columns `u` and `v` give the topology, so no snapping is needed."""
    graph = networkx.MultiDiGraph()
    for road in geopandas.read_file(path, layer=0).to_crs(4326).itertuples():
        points = list(road.geometry.coords)
        for source, target, line in (road.u, road.v, points), (road.v, road.u, points[::-1]):
            graph.add_node(source, coordinates=line[0])
            graph.add_edge(source, target, length_m=road.length_m, line=line)
    return graph


def find_nearest_node(graph: networkx.MultiDiGraph, longitude: float, latitude: float) -> int:
    geod = pyproj.Geod(ellps="WGS84")
    return min(graph, key=lambda node: geod.inv(longitude, latitude, *graph.nodes[node]["coordinates"])[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("roads", help="roads file written by roadseg")
    for name in ("from_lon", "from_lat", "to_lon", "to_lat"):
        parser.add_argument(name, type=float, help="WGS 84 degrees")
    arguments = parser.parse_args()

    graph = read_graph(arguments.roads)
    if not graph:
        sys.exit(f"{arguments.roads} has no roads")
    source = find_nearest_node(graph, arguments.from_lon, arguments.from_lat)
    target = find_nearest_node(graph, arguments.to_lon, arguments.to_lat)
    if source == target:
        sys.exit(f"no route: both points are nearest to node {source}")
    if not networkx.has_path(graph, source, target):
        sys.exit(f"no route: nodes {source} and {target} are not connected")

    nodes = networkx.shortest_path(graph, source, target, weight="length_m")
    edges = [min(graph[u][v].values(), key=lambda edge: edge["length_m"]) for u, v in pairwise(nodes)]
    points = [graph.nodes[source]["coordinates"], *(point for edge in edges for point in edge["line"][1:])]
    properties = {"length_m": round(sum(edge["length_m"] for edge in edges), 2)}
    geometry = {"type": "LineString", "coordinates": points}
    print(json.dumps({"type": "Feature", "properties": properties, "geometry": geometry}))


if __name__ == "__main__":
    main()
