"""APLS run time against a SciPy baseline on a tile, a district and a town, and the cost of `roadseg evaluate`.

The baseline uses roadseg's graph, control points and snapping. It then inserts a node at each control point and runs
SciPy's Dijkstra from all of them. Requires the public test data in ../shared.
"""

import shutil
import tempfile
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np
import shapely
from numpy import ndarray
from pyproj import CRS
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import roadseg
from benchmarks.timing import DATA_DIRECTORY, ROADSEG_COMMAND, measure_command, print_comparison, time_call
from roadseg.geo.crs import WGS84
from roadseg.geo.reprojection import reproject_geometries
from roadseg.graph.formats.reader import read_lines
from roadseg.metrics.apls import DEFAULT_SNAP_M, MAX_EXACT_CONTROL_POINTS, compute_apls, generate_control_points
from roadseg.metrics.segment_graph import EdgePositions, SegmentGraph
from roadseg.metrics.segments import clip_segments, extract_segments

SHARED_DIRECTORY = DATA_DIRECTORY.parent
# Each list is a prediction and its ground truth.
TILE_PATHS = [SHARED_DIRECTORY / f"apls/cases/real_osm_img998/{name}.geojson" for name in ("proposal", "truth")]
CITY_PATHS = [DATA_DIRECTORY / f"cities/salt_lake_city{suffix}.geojson.gz" for suffix in ("_simplified", "")]
_ORIGIN_BATCH_SIZE = 1000  # The complete all-pairs matrices of 10,000 control points would take gigabytes.


def compute_scipy_apls(predicted_lines: ndarray, truth_lines: ndarray) -> float:
    """Return the APLS of two non-empty arrays of LineStrings in metres. The tests use this as a reference."""
    prediction, truth = SegmentGraph.from_lines(predicted_lines), SegmentGraph.from_lines(truth_lines)
    forward, backward = _score_direction(truth, prediction), _score_direction(prediction, truth)
    return 2 * forward * backward / (forward + backward or 1)


def _score_direction(source: SegmentGraph, target: SegmentGraph) -> float:
    control_points = generate_control_points(source)
    snapped_points = target.snap_points(source, control_points, DEFAULT_SNAP_M)
    source_matrix, source_nodes = _build_adjacency_matrix(source, control_points)
    target_matrix, target_nodes = _build_adjacency_matrix(target, snapped_points)
    cost = path_count = 0.0
    for start in range(0, len(source_nodes), _ORIGIN_BATCH_SIZE):
        batch = slice(start, start + _ORIGIN_BATCH_SIZE)
        source_paths_m = dijkstra(source_matrix, indices=source_nodes[batch])[:, source_nodes]
        target_paths_m = dijkstra(target_matrix, indices=target_nodes[batch])[:, target_nodes]
        has_path = np.isfinite(source_paths_m) & (source_paths_m > 0)
        differences_m = np.abs(source_paths_m[has_path] - target_paths_m[has_path])
        cost += np.minimum(1, differences_m / source_paths_m[has_path]).sum()
        path_count += has_path.sum()
    return 1 - cost / path_count


def _build_adjacency_matrix(graph: SegmentGraph, positions: EdgePositions) -> tuple[csr_array, ndarray]:
    """Return the adjacency matrix of `graph` with a node at each of `positions`, and the indices of those nodes.

    A missing position becomes an isolated node.
    """
    position_edges = graph.segment_edges[positions.segment_indices]
    position_nodes = graph.node_count + np.arange(len(position_edges))
    for side, end_offsets_m in enumerate((0, graph.edge_lengths_m[position_edges])):
        is_at_node = np.abs(positions.offsets_m - end_offsets_m) < 1e-9
        position_nodes = np.where(is_at_node, graph.edge_nodes[position_edges, side], position_nodes)
    is_interior = (position_nodes >= graph.node_count) & (positions.segment_indices >= 0)

    # Sort all nodes along their edges, and connect consecutive ones.
    all_edges = np.arange(len(graph))
    edge_indices = np.concatenate([all_edges, position_edges[is_interior], all_edges])
    offsets_m = np.concatenate([np.zeros(len(graph)), positions.offsets_m[is_interior], graph.edge_lengths_m])
    order = np.lexsort((offsets_m, edge_indices))
    nodes = np.concatenate([graph.edge_nodes[:, 0], position_nodes[is_interior], graph.edge_nodes[:, 1]])[order]
    is_same_edge = np.diff(edge_indices[order]) == 0
    arcs = np.column_stack([nodes[:-1], nodes[1:]])[is_same_edge]
    arcs, arc_lengths_m = np.vstack([arcs, arcs[:, ::-1]]), np.tile(np.diff(offsets_m[order])[is_same_edge], 2)

    # A sparse matrix would sum parallel arcs, so keep only the shortest.
    length_order = np.argsort(arc_lengths_m)
    arcs, shortest_indices = np.unique(arcs[length_order], axis=0, return_index=True)
    used_nodes, matrix_indices = np.unique(np.concatenate([arcs.ravel(), position_nodes]), return_inverse=True)
    tails, heads = matrix_indices[: arcs.size].reshape(-1, 2).T
    matrix = csr_array((arc_lengths_m[length_order][shortest_indices], (tails, heads)), shape=(len(used_nodes),) * 2)
    return matrix, matrix_indices[arcs.size :]


def _read_projected_lines(paths: list[Path], epsg: int) -> list[ndarray]:
    return [reproject_geometries(read_lines(path).geometries, WGS84, CRS.from_epsg(epsg)) for path in paths]


def _compare_with_scipy(task: str, pair: list[ndarray], repeats: int) -> None:
    scores = []
    roadseg_s = time_call(lambda: scores.append(compute_apls(*pair).apls), repeats=repeats)
    scipy_s = median(repeat(lambda: scores.append(compute_scipy_apls(*pair)), number=1, repeat=repeats))
    point_count = max(len(generate_control_points(SegmentGraph.from_lines(lines)).offsets_m) for lines in pair)
    assert point_count <= MAX_EXACT_CONTROL_POINTS and abs(scores[0] - scores[-1]) < 1e-9
    print_comparison(f"{task}, {point_count:,} control points", roadseg_s, "SciPy", scipy_s, f"(both {scores[0]:.6f})")


def _measure_memory_by_pair_count() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = [Path(temporary_directory, name) for name in ("predictions", "truths")]
        for pair_count in (10, 1000):
            for directory, source_path in zip(directories, TILE_PATHS, strict=True):
                directory.mkdir(exist_ok=True)
                for index in range(pair_count):
                    shutil.copyfile(source_path, directory / f"{index}.geojson")
            usage = measure_command([*ROADSEG_COMMAND, "evaluate", *directories])
            print(f"{pair_count:,} pairs, command: {usage.wall_s:.3g} s, {usage.peak_mb:.0f} MB", flush=True)


def main() -> None:
    if not SHARED_DIRECTORY.is_dir():
        raise SystemExit(f"{SHARED_DIRECTORY}: not found; this benchmark requires the public test data")
    # The commands run first, because a child process inherits its parent's peak memory.
    commands = ("tile", TILE_PATHS, 5), ("city", CITY_PATHS, 1), ("city, --exact", [*CITY_PATHS, "--exact"], 1)
    for task, arguments, repeats in commands:
        usage = measure_command([*ROADSEG_COMMAND, "evaluate", *arguments], repeats=repeats)
        print(f"{task}, command: {usage.wall_s:.3g} s ({usage.cpu_s:.3g} s of CPU), {usage.peak_mb:.0f} MB", flush=True)
    _measure_memory_by_pair_count()

    _compare_with_scipy("tile", _read_projected_lines(TILE_PATHS, 32611), repeats=51)
    evaluate_s = time_call(lambda: roadseg.evaluate(*TILE_PATHS), repeats=51)
    print(f"tile, roadseg.evaluate from its files: {evaluate_s:.3g} s", flush=True)
    city_pair = _read_projected_lines(CITY_PATHS, 32612)
    centre = shapely.Point(np.median(shapely.get_coordinates(city_pair[1]), axis=0))
    for task, half_side_m in (("district", 1000), ("town", 3050)):
        square = centre.buffer(half_side_m, cap_style="square")
        pair = [shapely.linestrings(clip_segments(extract_segments(lines), square)) for lines in city_pair]
        _compare_with_scipy(task, pair, repeats=1)


if __name__ == "__main__":
    main()
