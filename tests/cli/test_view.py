import io
import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from browser import CHROMIUM_PATH, VIEWPORT, launch_browser, open_map, wait_until_drawn
from PIL import Image
from scenes import write_geotiff

import roadseg
from roadseg.errors import InputError, OutputError, UsageError
from roadseg.raster.output.preview import FALSE_NEGATIVE_COLOR, FALSE_POSITIVE_COLOR, TRUE_POSITIVE_COLOR

CENTRE = VIEWPORT["width"] // 2, VIEWPORT["height"] // 2
MARKUP = '</script><img src="x" onerror="document.title=1">{{ 7 * 7 }} $$x$$ &amp;'


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM_PATH is None:
        pytest.skip("requires chromium on PATH")
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def roads(working_directory):
    """Write a 400 m scene with a bright northern half. Return a road through its centre, and one 100 m to the north."""
    pixels = np.full((400, 400, 3), 40, np.uint8)
    pixels[:200] = 220
    with rasterio.open(write_geotiff(working_directory / "scene.tif", pixels)) as scene:
        lines = [shapely.LineString([scene.transform @ (x, row) for x in (100, 300)]) for row in (200, 100)]
        columns = {"source": ["reference", "detected"], "confidence": [0.95, 0.55], "bridged_m": [0.0, 9.0]}
        table = gpd.GeoDataFrame(
            columns | {MARKUP: [MARKUP, None], "id": [2**60 + 1, 2]}, geometry=lines, crs=scene.crs
        )
    table.to_crs(4326).to_file("scene.roads.geojson")
    return table


def take_screenshot(page):
    wait_until_drawn(page)
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)


def find_rows_of_color(screenshot, color):
    """Return the rows that have `color` in a column near the centre, which no control or marker covers."""
    return np.flatnonzero(np.abs(screenshot[:, CENTRE[0] + 40] - color).max(axis=1) < 25)


def read_attributes(page, x, y):
    page.mouse.click(x, y)
    page.wait_for_selector("#attributes:visible")
    return dict(zip(*(page.locator(f"#attributes {tag}").all_text_contents() for tag in ("th", "td")), strict=True))


@pytest.mark.slow
def test_roads_align_with_imagery_and_follow_controls(browser, roads, run_command):
    record = run_command("view", "scene.roads.geojson", "--imagery", "scene.tif", "--json").records[0]
    assert (record["edges"], record["outputs"]) == (2, {"map": "scene.map.html"})
    with open_map(browser, Path("scene.map.html")) as page:
        screenshot = take_screenshot(page)
        assert find_rows_of_color(screenshot, TRUE_POSITIVE_COLOR).mean() == pytest.approx(350, abs=3)
        assert find_rows_of_color(screenshot, FALSE_POSITIVE_COLOR).mean() == pytest.approx(175, abs=3)
        assert screenshot[340, CENTRE[0]].min() > screenshot[360, CENTRE[0]].max() + 50
        assert page.locator("#style option").all_text_contents() == ["source", "confidence", "component"]
        assert page.is_checked("#show-dead-ends")
        assert page.is_checked("#show-closed-gaps")

        page.uncheck("#show-imagery")
        assert take_screenshot(page)[340, CENTRE[0]].max() < 40

        page.mouse.move(700, 500)
        page.mouse.down()
        page.mouse.move(700, 600, steps=5)
        page.mouse.up()
        assert find_rows_of_color(take_screenshot(page), TRUE_POSITIVE_COLOR).mean() == pytest.approx(450, abs=3)
        page.mouse.move(CENTRE[0], 450)
        page.mouse.wheel(0, -100)
        page.wait_for_selector("body[data-state=drawing]", state="attached")
        assert find_rows_of_color(take_screenshot(page), FALSE_POSITIVE_COLOR).mean() < 260

        page.select_option("#style", "confidence")
        assert page.locator("#legend li").all_text_contents() == ["below 0.6", "0.9 or more"]


@pytest.mark.slow
def test_attributes_and_file_name_stay_text(browser, roads):
    roads.to_file("<b>{{ 1 }}.geojson")
    path = roadseg.view("<b>{{ 1 }}.geojson", "map.html", imagery="scene.tif").path
    with open_map(browser, path) as page:
        attributes = read_attributes(page, *CENTRE)
        assert (attributes[MARKUP], attributes["id"]) == (MARKUP, str(2**60 + 1))
        assert page.title() == page.text_content("h1") == "<b>{{ 1 }}.geojson"
        assert page.locator("img, b").count() == 0


@pytest.mark.slow
def test_evaluation_shows_matches_and_scores(browser, roads, run_command):
    roads[:1].to_file("prediction.geojson")
    run_command("evaluate", "prediction.geojson", "scene.roads.geojson", "--matches", "-o", "cells.geojson")
    (matches_path,) = Path().glob("*.matches.geojson")
    with open_map(browser, roadseg.view(matches_path, ".", imagery="scene.tif", scores="cells.geojson").path) as page:
        assert page.locator("#legend li").all_text_contents() == ["matched", "false negative"]
        assert len(find_rows_of_color(take_screenshot(page), FALSE_NEGATIVE_COLOR)) > 0
        expected_apls = json.loads(Path("cells.geojson").read_text())["features"][0]["properties"]["apls"]
        assert float(read_attributes(page, CENTRE[0], 260)["apls"]) == expected_apls


@pytest.mark.slow
@pytest.mark.parametrize("road_value", [0, 255], ids=["empty", "local"])
def test_network_in_local_metres_is_drawn(browser, working_directory, road_value):
    mask = np.zeros((100, 300), np.uint8)
    mask[47:54] = road_value
    with open_map(browser, roadseg.view(roadseg.vectorize(mask, pixel_size_m=1), "map.html").path) as page:
        assert page.locator("#legend li").count() == bool(road_value)
        assert not page.is_visible("#show-imagery")
        assert not page.is_visible("#show-dead-ends")  # both ends are on the border


def test_output_is_written_only_on_request(roads):
    page = roadseg.view(roads)
    assert (page.path, page.line_count, list(Path().glob("*.html"))) == (None, 2, [])
    Path("map.html").write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        roadseg.view(roads, "map.html")
    assert Path("map.html").read_text() == "mine"
    assert roadseg.view(roads, "map.html", overwrite=True).html == Path("map.html").read_text("utf-8")


def test_invalid_input_writes_nothing(roads):
    roads.set_geometry(roads.buffer(5)).to_file("polygons.geojson")
    with pytest.raises(UsageError, match=r"use the extension \.html"):
        roadseg.view(roads, "map.png")
    with pytest.raises(InputError, match="has no `apls` attribute"):
        roadseg.view(roads, ".", scores="polygons.geojson")
    with pytest.raises(InputError, match="only some of the roads"):
        roadseg.view(shapely.LineString([(0, 0), (900, -900)]), ".", imagery="scene.tif")
    with pytest.raises(InputError, match=r"has no road within scene\.tif"):
        roadseg.view(roads.translate(5000, 0), ".", imagery="scene.tif")
    assert list(Path().glob("*.html")) == []


def test_page_does_not_contain_directory_names(roads, working_directory):
    page = roadseg.view(working_directory / "scene.roads.geojson", imagery=working_directory / "scene.tif")
    assert "scene.roads.geojson" in page.html
    assert working_directory.name not in page.html


@pytest.mark.slow
def test_page_with_noisy_imagery_is_under_10_mb(roads):
    write_geotiff(Path("noise.tif"), np.random.default_rng(0).integers(1, 255, (4000, 4000, 3), np.uint8))
    assert len(roadseg.view(roads[:0], imagery="noise.tif").html) < 10e6
