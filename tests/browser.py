"""Headless Chromium for the pages of `roadseg view`. The tests and the benchmark share it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM_PATH = shutil.which("chromium")
VIEWPORT = {"width": 1000, "height": 700}
_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def launch_browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_CHROMIUM_FLAGS) as browser,
    ):
        yield browser


def wait_until_drawn(page):
    """Wait until the vector overlay is up to date and Bokeh has painted it."""
    page.wait_for_selector("body[data-state=drawn]", state="attached")
    page.wait_for_function(
        """() => [...Bokeh.index.all_views()].filter(view => view.model.type == "ImageURL" && view.image)
            .every(view => view.image.every(image => image?.complete))"""
    )
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


@contextmanager
def open_map(browser, path):
    """Yield the drawn page of `path`, offline. Asserts that it raised no error and requested no other resource."""
    with browser.new_context(viewport=VIEWPORT, offline=True) as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.absolute().as_uri())
        wait_until_drawn(page)
        yield page
        assert errors == []
        assert [url for url in urls if not url.startswith(("data:", "blob:"))] == [page.url], urls
