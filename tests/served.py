"""`odstkit curate` on localhost, and headless Chromium. The tests and the benchmark of searches share it."""

import re
import subprocess
import sys
from contextlib import contextmanager

from lab import CHROMIUM


@contextmanager
def served(folder, *options):
    """Gives the address that the command prints."""
    command = [sys.executable, "-P", "-m", "odstkit", "curate", str(folder), "--no-browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        context = browser.new_context(viewport={"width": 1400, "height": 1000})
        context.set_default_timeout(120_000)
        yield context


def grid_of(page):
    grid = page.locator(".odst:has(button):visible").last
    grid.locator(".odst-tile").first.wait_for()
    return grid


def ids_on(grid):
    return grid.locator(".odst-tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


def mark_and_confirm(grid, wanted, rest=None):
    """Simulated: one click on each image whose id is `wanted`, perhaps a key for the `rest`, and Enter."""
    status = grid.locator(".odst-status")
    before = status.text_content()
    for place, id in enumerate(ids_on(grid)):
        if wanted(id):
            grid.locator(".odst-tile").nth(place).click()
    if rest:
        grid.press(rest)
    grid.page.wait_for_timeout(300)
    grid.press("Enter")
    status.filter(has_not_text=before).wait_for()


def drag_box(page, start, end):
    """Drag between two points of the enlarged picture, given as shares of its width and height."""
    overlay = page.locator(".odst-detail[open] .odst-place[viewBox]")
    on_screen = """(svg, points) => points.map(([x, y]) => {
        const { width, height } = svg.viewBox.baseVal;
        const point = new DOMPoint(x * width, y * height).matrixTransform(svg.getScreenCTM());
        return [point.x, point.y];
    })"""
    start, end = overlay.evaluate(on_screen, [list(start), list(end)])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()
