"""Extract a road network from a road raster: skeletonize in blocks, trace, clean up and measure."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from rasterio.windows import subdivide

from roadseg.graph.bridging.by_heading import find_candidates_by_heading
from roadseg.graph.bridging.least_cost import find_least_cost_candidates
from roadseg.graph.bridging.selection import close_gaps
from roadseg.graph.cleanup.edge_widths import compute_edge_widths
from roadseg.graph.cleanup.end_caps import extend_dead_ends
from roadseg.graph.cleanup.endpoints import extend_edges_to_border, trim_bent_ends
from roadseg.graph.cleanup.junctions import merge_junctions, recentre_junctions
from roadseg.graph.cleanup.pruning import (
    contract_subpixel_edges,
    drop_area_outlines,
    drop_low_confidence_edges,
    drop_small_components,
    prune_spurs,
)
from roadseg.graph.cleanup.smoothing import smooth_edges
from roadseg.graph.network import RoadNetwork
from roadseg.graph.skeleton.block_skeleton import BLOCK_PX, SparsePixels, measure_block, merge_blocks, skeletonize_block
from roadseg.graph.skeleton.skeleton_graph import SkeletonGraph
from roadseg.graph.skeleton.tracing import trace_pixels
from roadseg.parallel.executor import Executor, ThreadExecutor
from roadseg.raster.road_raster import RoadRaster
from roadseg.raster.windows import get_full_window

_DEFAULT_EXECUTOR = ThreadExecutor()


def trace_raster(
    roads: RoadRaster, *, threshold: float = 0.5, executor: Executor = _DEFAULT_EXECUTOR, block_px: int = BLOCK_PX
) -> RoadNetwork:
    """Return the raw skeleton of `roads`, with a vertex at each pixel's centre, in pixel coordinates and without a CRS.

    Edge padding makes roads reach the raster's edge. `evaluate` depends on this function, so it applies no clean-up.
    """
    blocks = subdivide(get_full_window(roads.grid), block_px, block_px)
    rows, columns, _ = merge_blocks(blocks, executor.map(partial(skeletonize_block, roads, threshold), blocks))
    path, offsets = trace_pixels(rows, columns)
    u, v = np.unique(path[np.stack([offsets[:-1], offsets[1:] - 1])], return_inverse=True)[1]
    return RoadNetwork(np.column_stack([columns[path], rows[path]]) + 0.5, offsets, u, v, None)


def extract_network(
    roads: RoadRaster,
    *,
    threshold: float = 0.5,
    bridge: bool = True,
    executor: Executor = _DEFAULT_EXECUTOR,
    on_progress: Callable[[int, int], None] | None = None,
    block_px: int = BLOCK_PX,
) -> RoadNetwork:
    """Return the cleaned road network in the raster's CRS. The result does not depend on `executor` or `block_px`.

    Args:
        roads: A binary mask or a probability raster.
        threshold: The lowest probability, from 0 to 1, that counts as road.
        bridge: Whether to close gaps.
        executor: Runs one task per block.
        on_progress: Called with the completed and total block counts.
        block_px: The side length of a block.
    """
    graph, border_pixels, mask_runs = _build_skeleton_graph(roads, threshold, executor, on_progress, block_px)
    graph = prune_spurs(graph, prune_border_forks=True)
    graph = drop_area_outlines(graph)
    graph = extend_edges_to_border(graph, border_pixels)
    # Small components go before gap closing, which would otherwise chain them into roads.
    graph = drop_small_components(trim_bent_ends(graph))
    if roads.has_probabilities:
        graph = drop_low_confidence_edges(graph, threshold)
        if bridge:
            graph = close_gaps(graph, partial(find_least_cost_candidates, roads, threshold, executor.map, block_px))
            graph = drop_low_confidence_edges(graph, threshold)
    elif bridge:
        graph = close_gaps(graph, find_candidates_by_heading)
    graph = drop_small_components(prune_spurs(graph))
    graph = extend_dead_ends(graph, mask_runs)
    graph = prune_spurs(merge_junctions(graph))
    graph = recentre_junctions(graph, np.multiply((roads.grid.width, roads.grid.height), graph.pixel_size_m))
    graph = prune_spurs(contract_subpixel_edges(graph))
    return _convert_to_network(graph, roads)


def _build_skeleton_graph(
    roads: RoadRaster,
    threshold: float,
    executor: Executor,
    on_progress: Callable[[int, int], None] | None,
    block_px: int,
) -> tuple[SkeletonGraph, SparsePixels, SparsePixels]:
    """Return the traced skeleton, and the `border_pixels` and `mask_runs` of `MeasuredSkeleton` for the raster."""
    pixel_size_m = roads.grid.pixel_size_m
    blocks = subdivide(get_full_window(roads.grid), block_px, block_px)
    border_pixels, mask_runs = [], []

    def generate_skeletons() -> Iterator[SparsePixels]:
        # A generator lets `merge_blocks` release the unmerged skeletons after each row of blocks.
        for result in executor.map(partial(measure_block, roads, threshold), blocks):
            border_pixels.append(result.border_pixels)
            mask_runs.append(result.mask_runs)
            if on_progress:
                on_progress(len(mask_runs), len(blocks))
            yield result.skeleton

    graph = SkeletonGraph.from_skeleton(merge_blocks(blocks, generate_skeletons()), pixel_size_m)
    return graph, merge_blocks(blocks, border_pixels), merge_blocks(blocks, mask_runs)


def _convert_to_network(graph: SkeletonGraph, roads: RoadRaster) -> RoadNetwork:
    """Smooth the edges, compute their attributes, and georeference them on the grid of `roads`."""
    grid = roads.grid
    vertices, offsets = smooth_edges(graph)
    path_length_m = np.concatenate([[0], np.hypot(*np.diff(vertices, axis=0).T).cumsum()])
    length_m = path_length_m[offsets[1:] - 1] - path_length_m[offsets[:-1]]
    attributes = {"width_m": compute_edge_widths(graph)}
    if roads.has_probabilities:
        attributes["confidence"] = graph.compute_mean(graph.points.probability) / 255
    attributes["bridged_m"] = graph.compute_bridged_fractions() * length_m
    u, v = graph.node_ids.astype(np.int64).reshape(-1, 2).T
    coordinates = grid.to_world((vertices / graph.pixel_size_m).clip(0, (grid.width, grid.height)))
    return RoadNetwork(coordinates, offsets, u, v, grid.crs, attributes, roads.get_footprint())
