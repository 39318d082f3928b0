"""The speed of the widgets in real JupyterLab.

Each time is measured in the browser, from the key press until the new images are decoded and a frame is drawn. Page
turns alternate with those of a baseline that has one ipywidget for each of 100 tiles. The large pools are `digits`
repeated, with made-up scores: only their size matters here.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from timing import Row, gain

import odstkit

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from lab import jupyterlab, run_cell

SETUP = """
from dataclasses import replace
import ipywidgets as w, numpy as np, odstkit
from odstkit.data.originals import tiles
from odstkit.widgets import OodLabeller, SelectionGallery, ThresholdExplorer

digits = odstkit.load_task()

def large(count):
    random = np.random.default_rng(0)
    rows = random.integers(len(digits.pool), size=count)
    task = replace(digits, pool=digits.pool.subset(rows).unlabelled(), truth=digits.truth[rows])
    run = odstkit.Run(task, "plain", steps=100, quota=500, out=f"runs/{count}")
    run.calibrate(0)
    np.save(run.path / "round-0/scores/pool.npy", 4 * random.standard_normal((count, 6), np.float32))
    return run

def one_widget_a_tile():
    pictures = [w.Image(width=56) for _ in range(100)]
    buttons = [w.Button(layout={"width": "56px"}) for _ in pictures]
    pages = iter(np.random.default_rng(0).integers(len(digits.pool), size=(99, 100)))
    def turn(_):
        rows = next(pages)
        for picture, button, row, tile in zip(pictures, buttons, rows, tiles(digits.pool, rows)):
            picture.value, button.description = tile, str(row)
    forward = w.Button(description="Next")
    forward.on_click(turn)
    turn(None)
    return w.VBox([forward, w.HBox(list(map(w.VBox, zip(pictures, buttons))), layout={"flex_flow": "row wrap"})])
"""
TIMER = """async ([target, key, watched]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const state = () => [...document.querySelectorAll(watched)].at(-1).src;
    const [before, start, control] = [state(), performance.now(), [...document.querySelectorAll(target)].at(-1)];
    key ? control.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true})) : control.click();
    while (state() === before) await frame();
    await Promise.all([...document.querySelectorAll(watched)].map((image) => image.decode()));
    await frame();
    await new Promise((drawn) => setTimeout(drawn));
    return performance.now() - start;
}"""
TILES = ".odst-tile img"
BASELINE = ("one_widget_a_tile()", ".widget-vbox > .widget-button:first-child", "", ".widget-image")
CASES = {
    "Labeller, 100 tiles, saved, pool of 75,000": (
        "OodLabeller(digits, labels='speed.sqlite')",
        ".odst",
        "Enter",
        TILES,
    ),
}
for size in ("1_000_000", "10_000_000"):
    pool = f"pool of {int(size):,}"
    CASES[f"Gallery, 100 tiles, {pool}"] = (
        f"SelectionGallery(run := large({size}), page_size=100)",
        ".odst",
        "n",
        TILES,
    )
    if size == "1_000_000":
        source = "gallery = SelectionGallery(run, page_size=100)\ngallery.grid.next_page = None\ngallery"
        CASES["The same, if the next page has not been sent ahead"] = (source, ".odst", "n", TILES)
    CASES[f"Quota slider, {pool}"] = ("ThresholdExplorer(run)", ".noUi-handle", "ArrowRight", TILES)


def label_2000(page: Any, task: odstkit.Task) -> int:
    """Count the clicks and keys that label 2,000 outliers. The answers are simulated from the truth."""
    grid, actions, saved = page.locator(".odst").last, 0, 0
    while saved < 2000:
        page.wait_for_timeout(300)
        rows = grid.locator(".odst-tile").evaluate_all("tiles => tiles.map(tile => Number(tile.dataset.key))")
        relevant = np.flatnonzero(np.asarray(task.truth)[rows] >= 0)
        grid.focus()
        for place in relevant:
            grid.locator(".odst-tile").nth(int(place)).click()
        grid.press("Enter")
        actions, saved = actions + len(relevant) + 1, saved + len(rows) - len(relevant)
        grid.get_by_text(f"Saved: {saved:,} out-of").wait_for()
    return actions


def measure() -> Iterator[Row]:
    task = odstkit.load_task()
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab:
        page = lab.open("speed", SETUP, "", "", height=1900)
        run_cell(page, 0)
        page.evaluate("() => window.jupyterapp.commands.execute('notebook:hide-all-cell-code')")

        def show(source: str, selector: str, number: int = 2) -> None:
            cell = f"window.jupyterapp.shell.currentWidget.content.widgets[{number}].model"
            page.evaluate(f"source => {{ {cell}.outputs.clear(); {cell}.sharedModel.setSource(source) }}", source)
            run_cell(page, number)
            page.wait_for_selector(selector, timeout=300_000)
            page.wait_for_timeout(4000)

        def timed(timer: Sequence[str]) -> float:
            page.wait_for_timeout(400)
            return page.evaluate(TIMER, list(timer))

        show(BASELINE[0], BASELINE[3], 1)
        for name, (source, *timer) in CASES.items():
            show(source, timer[2])
            sides = [timer] if "slider" in name else [timer, BASELINE[1:]]
            ours, *theirs = zip(*[list(map(timed, sides)) for _ in range(13)][2:], strict=True)
            found = f"{median(ours):.0f} ms ({min(ours):.0f} to {max(ours):.0f})"
            if theirs:
                found += f" against {median(theirs[0]):.0f}: {gain(ours, theirs[0], '{:.1f}')} times as fast"
            yield name, found
        show("OodLabeller(digits)", TILES)
        yield "Labelling 2,000 outliers on `digits`, simulated", f"{label_2000(page, task)} actions"
