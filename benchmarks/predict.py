"""Time `roadseg predict` on the CPU: a first run, a 512 px chip, and 81 km2 against a U-Net in OpenVINO.

python -m benchmarks.predict
"""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.scale import IMAGE_DIRECTORY, write_scene
from benchmarks.timing import ROADSEG_COMMAND, measure_command, print_comparison
from benchmarks.unet_openvino import compile_fastest_unet, time_forward_passes
from roadseg.model.inference.tiling import TileBlock

SCENE_SIDE_PX = 9000
WARMUP_SIDE_PX = 2200  # more than one block, so that every kernel is compiled
ROUND_COUNT = 3


def _prepare_command(directory: str, side_px: int) -> list[str | Path]:
    """Write a square scene at 1 m/px to `directory`, and return the command that predicts it."""
    scene_path = Path(directory, f"{side_px}.tif")
    write_scene(scene_path, side_px**2 / 1e6, sorted(IMAGE_DIRECTORY.glob("*.jpg")))
    return [*ROADSEG_COMMAND, "predict", scene_path, "--device", "cpu", "-q", "-o", directory, "--overwrite"]


def _time_against_unet(command: list[str | Path]) -> tuple[float, float, str]:
    """Return the seconds for `command`, the seconds for the U-Net on the same tiles, and the U-Net's configuration.

    The measurements are interleaved, so that background load affects both equally.
    """
    tiles = TileBlock.from_shape(SCENE_SIDE_PX, SCENE_SIDE_PX)
    tile_count = len(tiles.rows) * len(tiles.columns)
    model, configuration = compile_fastest_unet(tiles.row_axis.tile_px)
    roadseg_s = baseline_s = 0.0
    for _ in range(ROUND_COUNT):
        roadseg_s += measure_command(command).wall_s / ROUND_COUNT
        baseline_s += time_forward_passes(model, tile_count // ROUND_COUNT) * tile_count / ROUND_COUNT
    return roadseg_s, baseline_s, f"({tile_count} tiles, {configuration})"


def main() -> None:
    if not IMAGE_DIRECTORY.is_dir():
        raise SystemExit(f"{IMAGE_DIRECTORY}: not found; this benchmark requires the public test data")
    with tempfile.TemporaryDirectory() as directory:
        measure_command(_prepare_command(directory, WARMUP_SIDE_PX))
        chip_command = _prepare_command(directory, 512)
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(directory, "empty-cache"))):
            print(f"predict, one 512 px chip, first run: {measure_command(chip_command).wall_s:.3g} s")
        print(f"predict, one 512 px chip: {measure_command(chip_command, repeats=7).wall_s:.3g} s", flush=True)
        roadseg_s, baseline_s, note = _time_against_unet(_prepare_command(directory, SCENE_SIDE_PX))
        task = f"predict, {SCENE_SIDE_PX**2 / 1e6:g} km2"
        print_comparison(task, roadseg_s, "ResNet-34 U-Net forward passes in OpenVINO", baseline_s, note)


if __name__ == "__main__":
    main()
