"""Time `roadseg.evaluate` on two arrays against a baseline: scikit-image's `skeletonize`, sknw and SciPy's Dijkstra.

    python -m benchmarks.validation [LABELS] [--pairs N] [--repeats N]

LABELS is a directory of 1,024 px road labels at 0.5 m/px, such as DeepGlobe's. Without it, roads are drawn at random.
Each prediction is its label, shifted by 1 m, with gaps and with some roads of the next label as false positives.
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import shapely
import sknw
from numpy import ndarray
from skimage.morphology import skeletonize

import roadseg
from benchmarks.apls import compute_scipy_apls
from benchmarks.timing import print_comparison, time_call
from benchmarks.vectorize import TILE_PX, generate_tiles

PIXEL_SIZE_M = 0.5
_GAP_COUNT = 30
_GAP_SIZE_PX = 40


def generate_pairs(label_directory: Path | None) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield an infinite sequence of boolean predictions and their ground truth."""
    rng = np.random.default_rng(0)
    for label, next_label in itertools.pairwise(generate_tiles(label_directory)):
        prediction = np.pad(label > 0, ((2, 0), (0, 0)), mode="edge")[:TILE_PX]
        prediction[: TILE_PX // 4] |= next_label[: TILE_PX // 4] > 0
        for row, column in rng.integers(0, TILE_PX - _GAP_SIZE_PX, (_GAP_COUNT, 2)):
            prediction[row : row + _GAP_SIZE_PX, column : column + _GAP_SIZE_PX] = False
        yield prediction, label > 0


def compute_baseline_scores(prediction: ndarray, truth: ndarray) -> tuple[float, float]:
    """Return APLS and IoU. The APLS step shares roadseg's control points and snapping."""
    apls = compute_scipy_apls(_trace_with_sknw(prediction), _trace_with_sknw(truth))
    return apls, np.count_nonzero(prediction & truth) / np.count_nonzero(prediction | truth)


def _trace_with_sknw(mask: ndarray) -> ndarray:
    graph = sknw.build_sknw(skeletonize(mask), multi=True)
    lines = [shapely.LineString(points * PIXEL_SIZE_M) for _, _, points in graph.edges(data="pts")]
    return shapely.simplify(lines, PIXEL_SIZE_M, preserve_topology=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, nargs="?", help="directory of PNG labels")
    parser.add_argument("--pairs", type=int, default=40, help="number of pairs (default: 40)")
    parser.add_argument("--repeats", type=int, default=3, help="runs per measurement (default: 3)")
    arguments = parser.parse_args()
    pairs_with_roads = (pair for pair in generate_pairs(arguments.labels) if all(mask.any() for mask in pair))
    durations_s, baseline_durations_s, scores, baseline_scores = [], [], [], []
    for pair in itertools.islice(pairs_with_roads, arguments.pairs):
        evaluate = partial(roadseg.evaluate, *pair, pixel_size_m=PIXEL_SIZE_M)
        durations_s.append(time_call(evaluate, repeats=arguments.repeats))
        baseline_durations_s.append(time_call(partial(compute_baseline_scores, *pair), repeats=arguments.repeats))
        scores.append(evaluate().apls or 0.0)
        baseline_scores.append(compute_baseline_scores(*pair)[0])
    note = (
        f"(slowest pair {max(durations_s):.3g} s and {max(baseline_durations_s):.3g} s, "
        f"mean APLS {fmean(scores):.3f} and {fmean(baseline_scores):.3f})"
    )
    task = f"evaluate, two {TILE_PX:,} px arrays, median of {len(scores)} pairs"
    print_comparison(task, median(durations_s), "scikit-image, sknw and SciPy", median(baseline_durations_s), note)


if __name__ == "__main__":
    main()
