"""Measure the accuracy of `conflate` and `compare` on Massachusetts `val`, and the speed of the three vector commands.

    python -m benchmarks.conflation [conflate] [compare] [speed] [--images N] [--weights FILE]

A label's network is its `roadseg vectorize --no-bridge`. docs/conflation.md describes each experiment.
"""

import argparse
import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

import roadseg
from benchmarks import scene_edits
from benchmarks.timing import DATA_DIRECTORY, ROADSEG_COMMAND, measure_command
from roadseg import RoadNetwork
from roadseg.metrics.apls import compute_apls

VAL_DIRECTORY = DATA_DIRECTORY / "training/massachusetts/val"
REMOVED_EDGE_FRACTION = 0.15
LABEL_SHIFT_M = 3.0
FOUND_TOLERANCE_M = 8.0


def read_image(name: str) -> np.ndarray:
    with Image.open(VAL_DIRECTORY / f"images/{name}.jpg") as image:
        return np.asarray(image).transpose(2, 0, 1)


@functools.cache
def vectorize_label(name: str) -> RoadNetwork:
    return roadseg.vectorize(VAL_DIRECTORY / f"labels/{name}.png", pixel_size_m=1, bridge=False)


@functools.cache
def predict_original(name: str, weights: Path | None) -> RoadNetwork:
    return roadseg.predict(read_image(name), pixel_size_m=1, weights=weights)


def measure_conflation(names: list[str], weights: Path | None) -> None:
    scores = []
    for seed, name in enumerate(names):
        label, rng = vectorize_label(name), np.random.default_rng(seed)
        reference = label.select_edges(rng.permutation(len(label)) >= round(REMOVED_EDGE_FRACTION * len(label)))
        angle = rng.uniform(0, 2 * np.pi)
        shift_m = LABEL_SHIFT_M * np.array([np.cos(angle), np.sin(angle)])
        shifted_label = replace(label, coordinates=label.coordinates + shift_m)
        conflated = [roadseg.conflate(roads, reference) for roads in (predict_original(name, weights), shifted_label)]
        scores.append([compute_apls(network.lines(), label.lines()).apls for network in (reference, *conflated)])
    before, with_prediction, with_label = np.mean(scores, axis=0)
    print(
        f"conflate, {len(names)} images: APLS {before:.3f} without {REMOVED_EDGE_FRACTION:.0%} of the edges, "
        f"{with_prediction:.3f} with the prediction ({(with_prediction - before) / (1 - before):.0%} of the loss "
        f"recovered), {with_label:.3f} with the label shifted by {LABEL_SHIFT_M:g} m",
        flush=True,
    )


def compute_covered_fractions(lines: np.ndarray, covering_lines: np.ndarray) -> np.ndarray:
    area = shapely.union_all(shapely.buffer(covering_lines, FOUND_TOLERANCE_M))
    return shapely.length(shapely.intersection(lines, area)) / shapely.length(lines)


def measure_comparison(names: list[str], weights: Path | None) -> None:
    changed_m = total_m = 0.0
    # For each painted road: whether `compare` reports most of it, and whether the new prediction reflects the edit.
    outcomes: dict[str, list[tuple[bool, bool]]] = {"added": [], "removed": []}
    for seed, name in enumerate(names):
        image, old, rng = read_image(name), predict_original(name, weights), np.random.default_rng(seed)
        label_lines = vectorize_label(name).lines()
        erased_lines = scene_edits.select_erased_roads(label_lines, old.lines(), rng)
        new_lines = scene_edits.select_new_roads(label_lines, erased_lines, image.shape[1], rng)
        unedited, edited = (
            roadseg.predict(scene_edits.shift_and_recolor(pixels), pixel_size_m=1, weights=weights)
            for pixels in (image, scene_edits.paint_roads(image, label_lines, new_lines, erased_lines, rng))
        )
        changes = roadseg.compare(old, unedited)
        changed_m += changes.lengths_m[changes.attributes["change"] != "unchanged"].sum()
        total_m += changes.lengths_m.sum()
        changes = roadseg.compare(old, edited)
        for change, lines in (("added", new_lines), ("removed", erased_lines)):
            is_found = compute_covered_fractions(lines, changes.lines()[changes.attributes["change"] == change]) > 0.5
            is_predicted = compute_covered_fractions(lines, edited.lines()) > 0.5
            outcomes[change] += zip(is_found, is_predicted == (change == "added"), strict=True)
    print(f"compare, {len(names)} images: {changed_m / total_m:.2%} of the length changes without edits")
    for change, verb in (("added", "in"), ("removed", "out")):
        is_found, is_reflected = np.transpose(outcomes[change])
        print(
            f"  roads painted {verb}: {is_found.sum()} of {len(is_found)} found ({is_found.mean():.0%}); of the "
            f"{is_reflected.sum()} edits that the prediction reflects, {is_found[is_reflected].sum()}",
            flush=True,
        )


def measure_speed() -> None:
    full, simplified = (DATA_DIRECTORY / f"cities/salt_lake_city{tag}.geojson.gz" for tag in ("", "_simplified"))
    for arguments in (["conflate", full, simplified], ["compare", simplified, full], ["convert", full]):
        with tempfile.TemporaryDirectory() as directory:
            usage = measure_command([*ROADSEG_COMMAND, *arguments, "-q", "-o", directory])
        duration = f"{usage.wall_s:.1f} s ({usage.cpu_s:.1f} s of CPU)"
        print(f"{arguments[0]}, Salt Lake City: {duration}, {usage.peak_mb:.0f} MB", flush=True)


def main() -> None:
    experiments = ("conflate", "compare", "speed")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", choices=experiments, help="default: all")
    parser.add_argument("--images", type=int, help="number of images (default: all 14)")
    parser.add_argument("--weights", type=Path, help="weights file (default: the bundled weights)")
    arguments = parser.parse_args()
    selected = arguments.experiments or experiments
    names = sorted(path.stem for path in VAL_DIRECTORY.glob("images/*.jpg"))[: arguments.images]
    if "speed" in selected:  # first, because a child process inherits this process's peak memory
        measure_speed()
    if "conflate" in selected:
        measure_conflation(names, arguments.weights)
    if "compare" in selected:
        measure_comparison(names, arguments.weights)


if __name__ == "__main__":
    main()
