"""Measure `roadseg view`: the command, the size of its page, and opening and panning that page in headless Chromium.

python -m benchmarks.viewer
"""

import tempfile
import time
from pathlib import Path

import pandas as pd

import roadseg
from benchmarks.scale import IMAGE_DIRECTORY, write_scene
from benchmarks.timing import DATA_DIRECTORY, ROADSEG_COMMAND, measure_command
from tests.browser import launch_browser, open_map

FRAME_COUNT = 60
_PAN_SCRIPT = """async (frameCount) => {
    const range = Bokeh.documents[0].get_model_by_name("map").x_range
    const step = (range.end - range.start) / 500
    for (let frame = 0; frame < frameCount; frame++) {
        range.setv({start: range.start + step, end: range.end + step})
        await new Promise(requestAnimationFrame)
    }
}"""


def measure_page(label: str, page_path: Path, *arguments: str | Path) -> None:
    usage = measure_command([*ROADSEG_COMMAND, "view", *arguments, "-o", page_path, "--overwrite", "-q"])
    with launch_browser() as browser:
        start_s = time.perf_counter()
        with open_map(browser, page_path) as page:
            opened_s = time.perf_counter()
            page.evaluate(_PAN_SCRIPT, FRAME_COUNT)
            frame_rate = FRAME_COUNT / (time.perf_counter() - opened_s)
    print(
        f"view, {label}: {usage.wall_s:.2g} s, {usage.peak_mb:.0f} MB of memory; the page has "
        f"{page_path.stat().st_size / 1e6:.1f} MB, opens in {opened_s - start_s:.1f} s, {frame_rate:.0f} frames/s"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        page_path, scene_path, roads_path = (Path(directory, name) for name in ("map.html", "a.tif", "a.geojson"))

        city_path = DATA_DIRECTORY / "cities/salt_lake_city.geojson.gz"
        measure_page("Salt Lake City", page_path, city_path)
        city = roadseg.read_network(city_path).to_geodataframe()
        west, _, east, _ = city.total_bounds
        pd.concat([city, city.set_geometry(city.translate(east - west))]).to_file(roads_path)
        measure_page("Salt Lake City twice, side by side", page_path, roads_path)
        write_scene(scene_path, 10, sorted(IMAGE_DIRECTORY.glob("*.jpg")))
        roadseg.predict(scene_path).to_file(roads_path, overwrite=True)
        measure_page("10 km2 with imagery", page_path, roads_path, "--imagery", scene_path)


if __name__ == "__main__":
    main()
