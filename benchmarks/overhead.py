"""Time everything in `predict` but the model: read, blend, store, vectorize and write. A GPU waits for this work.

python -m benchmarks.overhead [KM2]

A stand-in replaces the model. It instantly returns, in turn, the model's predictions for a crop of each image.
"""

import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import roadseg
from benchmarks.scale import IMAGE_DIRECTORY, write_scene
from roadseg.model.architectures import TILE_PX
from roadseg.model.runtime_config import configure_runtime
from roadseg.pipeline.model_loader import ModelSpec

WARMUP_AREA_KM2 = 5.0  # more than one block, so that every kernel is compiled


def main(area_km2: float = 400.0) -> None:
    configure_runtime()
    image_paths = sorted(IMAGE_DIRECTORY.glob("*.jpg"))
    crops = (np.asarray(Image.open(path).convert("RGB"))[:TILE_PX, :TILE_PX] for path in image_paths)
    predictions = cycle(list(ModelSpec.from_options(device="cpu").load_predictor()(crops)))

    def predict_instantly(tiles: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return (next(predictions)[:, : tile.shape[0], : tile.shape[1]] for tile in tiles)

    with tempfile.TemporaryDirectory() as directory, patch.object(ModelSpec, "load_predictor") as load_predictor:
        load_predictor.return_value = predict_instantly
        for scene_km2 in (WARMUP_AREA_KM2, area_km2):
            write_scene(scene_path := Path(directory, "scene.tif"), scene_km2, image_paths)
            start_s, start_cpu_s = time.perf_counter(), time.process_time()
            network = roadseg.predict(scene_path)
            network.to_file(Path(directory, "roads.geojson"), overwrite=True)
            wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    print(f"predict without the model, {area_km2:g} km2, {len(network)} edges: {wall_s:.3g} s ({cpu_s:.3g} CPU s)")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
