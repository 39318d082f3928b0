"""The widgets in real JupyterLab."""

import json
import shutil
import sqlite3
import urllib.error
from collections import Counter

import psutil
import pytest
from lab import CHROMIUM, execute, jupyterlab, run_cell

import odstkit
from odstkit.compute.processes import recorded_process

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, on the PATH or named by CHROMIUM")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory, isolated):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def lab(server, manifest):
    server.start = f"import os, odstkit\nfrom odstkit.widgets import *\ntask = odstkit.load_task({str(manifest)!r})\n"
    server.store = odstkit.LabelStore(server.folder / "labels" / "tiny.sqlite")
    yield server
    for context in server.browser.contexts:
        context.close()
    server.close_kernels()
    for name in ("labels", "runs"):
        shutil.rmtree(server.folder / name, ignore_errors=True)


def keys_of(grid):
    return grid.locator(".odst-tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


def labeller_in(page, cell=0):
    run_cell(page, cell)
    grid = page.locator(".odst:has(button)").first
    expect(grid.locator(".odst-tile").first).to_be_visible()
    return grid


def confirm(page, grid, saved):
    page.wait_for_timeout(300)
    grid.focus()
    page.keyboard.press("Enter")
    expect(grid.locator(".odst-status")).to_contain_text(f"Saved: {saved} out-of")


def test_the_lab_has_the_notebooks_keeps_its_token_and_stays_local(lab):
    assert lab.url.startswith("http://127.0.0.1:")
    assert (lab.folder / "00-quickstart.ipynb").exists()
    with pytest.raises(urllib.error.HTTPError, match="403"):
        lab.api("contents", token=False)


def test_widgets_are_drawn_and_reach_their_kernel(lab):
    """The oldest JupyterLab and ipywidgets run this too."""
    page = lab.open("drawn", lab.start + "OodLabeller(task, page_size=10)")
    confirm(page, labeller_in(page), 10)
    assert len(lab.store.labels()) == 10


def test_label_undo_kill_the_kernel_reopen_and_run_odst_plus(lab):
    train = "run = odstkit.run(task, 'odst+', rounds=1)\nprint('used', run.metrics.ood_labels.tolist())"
    page = lab.open(
        "label", lab.start + "open('pid', 'w').write(str(os.getpid()))\nOodLabeller(task, page_size=30)", train
    )
    grid = labeller_in(page)
    tiles, first = grid.locator(".odst-tile"), keys_of(grid)
    tiles.nth(2).click()
    expect(tiles.nth(2).locator(".odst-badge")).to_have_text("✓ class?")
    tiles.nth(4).click(modifiers=["Shift"])
    page.wait_for_timeout(300)
    page.keyboard.press("Enter")
    expect(grid.locator(".odst-notice")).to_contain_text("Which class?")
    page.keyboard.press("1")
    tiles.nth(9).click()
    for key in ["z", "ArrowRight", "u", "ArrowRight", "0", "ArrowRight", "Shift+ArrowRight", "c", "b", "l", "Enter"]:
        page.keyboard.press(key)
    expect(tiles.nth(11).locator(".odst-badge")).to_have_text("✓ <b>x</b>")
    expect(page.locator(".odst-caption").first).to_have_text("<b>x</b>")
    assert page.locator(".odst b").count() == 0
    assert not lab.store.labels()
    page.keyboard.press("v")
    expect(grid.locator(".odst-detail")).to_contain_text(first[13])
    page.keyboard.press("Escape")
    confirm(page, grid, 23)
    said = {first.index(label.id): label[3:] for label in lab.store.labels() if label.answer != "ood"}
    named = {11: ("relevant", "<b>x</b>"), 12: ("relevant", "blue"), 13: ("relevant", "blue"), 10: ("unsure", None)}
    assert said == dict.fromkeys([2, 3, 4], ("relevant", "=green")) | named

    second = keys_of(grid)
    confirm(page, grid, 53)
    page.keyboard.press("z")
    expect(grid.locator(".odst-status")).to_contain_text("Saved: 23 out-of")
    assert keys_of(grid) == second
    assert len(lab.store.labels()) == 30
    confirm(page, grid, 53)

    cells = "window.jupyterapp.shell.currentWidget.model.toJSON().cells"
    notebook = f"() => {cells}.map(cell => [cell.cell_type, cell.source])"
    before = page.evaluate(notebook)
    for key in ["b", "d", "d", "x", "y", "a", "0", "0", "z", "z", "j", "i", "i", "m"]:
        page.keyboard.press(key)
    expect(tiles).to_have_count(1)
    page.keyboard.press("o")
    expect(grid.locator(".odst-status")).to_contain_text("Saved: 54 out-of")
    assert page.evaluate(notebook) == before
    assert page.locator(".jp-Dialog").count() == 0
    upcoming = keys_of(grid)
    page.keyboard.press("Escape")
    page.keyboard.press("b")
    expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(3)

    psutil.Process(int((lab.folder / "pid").read_text())).kill()
    page.close()
    lab.close_kernels()
    page = lab.open("label")
    grid = labeller_in(page)
    expect(grid.locator(".odst-status")).to_contain_text(
        "Saved: 54 out-of-distribution, enough for alpha 0.9; 6 relevant"
    )
    assert keys_of(grid)[:1] == upcoming
    run_cell(page, 1)
    expect(page.locator(".jp-OutputArea").last).to_contain_text("used [54, 54]")


def test_two_kernels_lose_nothing_and_a_failing_save_does_not_advance(lab):
    cells = [
        (lab.start + f"OodLabeller(task, page_size=10, seed={seed})", "import time; time.sleep(2)") for seed in (0, 1)
    ]
    pages = [lab.open(f"kernel{number}", *each) for number, each in enumerate(cells)]
    grids, shown = [labeller_in(page) for page in pages], set()
    for _ in range(3):
        pages[0].wait_for_timeout(300)
        firsts = [keys_of(grid) for grid in grids]
        for page, grid in zip(pages, grids, strict=True):
            grid.focus()
            page.keyboard.press("Enter")
        for grid, ids in zip(grids, firsts, strict=True):
            expect(grid.locator(".odst-tile").first).not_to_have_attribute("title", ids[0])
            shown.update(ids)
    assert Counter(label.id for label in lab.store.labels()) == Counter(shown)
    assert len(shown) > 50

    page, grid, stuck = pages[0], grids[0], keys_of(grids[0])
    database = sqlite3.connect(lab.store.path)
    database.execute("CREATE TRIGGER full BEFORE INSERT ON answers BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
    run_cell(page, 1)
    page.wait_for_timeout(300)
    grid.focus()
    grid.locator(".odst-tile").first.click()
    page.keyboard.press("0")
    grid.get_by_text("Confirm page").click()
    expect(grid.locator(".odst-waiting")).to_contain_text("Pending")
    expect(grid.locator(".odst-error")).to_contain_text("disk is full")
    assert keys_of(grid) == stuck
    assert len(lab.store.labels()) == len(shown)
    database.execute("DROP TRIGGER full")
    database.close()
    grid.get_by_text("Confirm page").click()
    expect(grid.locator(".odst-status")).to_contain_text("1 relevant")
    expect(grid.locator(".odst-error")).to_be_empty()


def marked(grid):
    return grid.locator(".odst-tile:not([data-mark=''])")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def restart(page):
    page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")


def save(page):
    page.evaluate("() => window.jupyterapp.shell.currentWidget.context.save()")


def reload(page):
    save(page)
    page.reload()


def test_marks_hold_and_only_a_plain_enter_saves(lab):
    page = lab.open("marks", lab.start + "OodLabeller(task, page_size=150)", "1", width=1366, height=700)
    grid = labeller_in(page)
    tiles, notice = grid.locator(".odst-tile"), grid.locator(".odst-notice")
    confirm(page, grid, 150)
    expect(notice).to_contain_text("That is enough labels")
    press(page, "0", "ArrowRight", "u", "ArrowRight", "0", "m")
    expect(tiles).to_have_count(1)
    press(page, "m")
    expect(marked(grid)).to_have_count(3)

    press(page, "v")
    expect(viewer := grid.locator(".odst-detail")).to_be_visible()
    box = viewer.bounding_box()
    assert 0 <= box["y"] < box["y"] + box["height"] <= 700
    assert 0 <= box["x"] < box["x"] + box["width"] <= 1366
    press(page, "Enter")
    expect(viewer).to_be_hidden()

    save(page)
    second = lab.open("marks")
    expect(marked(second.locator(".odst:has(button)"))).to_have_count(3)
    second.close()
    reload(page)
    expect(marked(grid)).to_have_count(3)
    grid.focus()
    press(page, "z")
    expect(marked(grid)).to_have_count(2)

    page.evaluate("() => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = 0 }")
    grid.focus()
    press(page, "Shift+Enter")  # JupyterLab runs the cell again, and goes on to the next.
    expect(notice).to_contain_text("are back: 2")
    assert page.evaluate("window.jupyterapp.shell.currentWidget.content.activeCellIndex") == 1
    assert len(lab.store.labels()) == 150

    restart(page)
    expect(grid.locator(".odst-error")).to_contain_text("Disconnected")
    grid.focus()
    press(page, "ArrowRight", "ArrowRight", "r", "Enter")
    expect(marked(grid)).to_have_count(2)
    run_cell(page, 0)
    expect(notice).to_contain_text("are back: 2")
    expect(grid.locator(".odst-error")).to_be_empty()
    confirm(page, grid, 298)
    press(page, "z")
    expect(notice).to_contain_text("150 answers are no longer saved")
    assert len(lab.store.labels()) == 150
    lab.close_kernels()
    expect(grid.locator(".odst-error")).to_contain_text("Disconnected")


def expect_plots_hold_data(page):
    """The explorer's histograms and bars, and the monitor's curve."""
    drawn = "(plot) => plot.querySelectorAll('.js-line').length"
    page.wait_for_function(f"() => [...document.querySelectorAll('.odst-plot')].filter({drawn}).length == 2")
    expect(page.locator(".odst-plot .bars .point")).to_have_count(6)


def test_plots_flags_and_the_monitor_through_run_all_a_reload_and_a_restart(lab):
    page = lab.open(
        "views",
        lab.start + "open('pid', 'w').write(str(os.getpid()))\nrun = odstkit.Run(task, 'oe').fit()\n"
        "SelectionGallery(run, page_size=10)",
        "ThresholdExplorer(run, 0)",
        "monitor = TrainingMonitor(odstkit.Run(task, 'plain', steps=100_000), start=True)\n"
        "if os.path.exists('colab'): monitor._closed.set()  # No news from a thread.\nmonitor",
        "monitor.result()",
        "open('went on', 'w')",
        height=2600,
    )
    job, monitor = lab.folder / "runs/tiny/plain-0/job.json", page.locator(".odst-monitor")
    try:
        execute(page, "notebook:run-all-cells")
        expect_plots_hold_data(page)
        monitor.get_by_text("Stop").click()
        expect(monitor).to_contain_text("PLAIN is stopped")
        expect(page.get_by_text("Stopped waiting.")).to_be_visible()

        reload(page)
        expect_plots_hold_data(page)
        expect(page.locator(".x2tick").first).to_have_text("<b>x</b>")
        page.locator(".noUi-handle").nth(1).focus()
        press(page, "ArrowLeft")
        expect(page.get_by_text("The class <b>x</b> has 11,")).to_be_visible()

        gallery = page.locator(".odst:has(.odst-tile)").first
        flags = gallery.locator("[data-mark=no]")
        gallery.locator(".odst-tile").nth(1).dblclick()
        expect(gallery.locator(".odst-detail")).to_be_visible()
        assert not lab.store.labels()
        press(page, "f")
        expect(flags).to_have_count(1)
        expect(gallery.locator(".odst-detail")).to_be_visible()
        press(page, "f", "Escape")
        expect(flags).to_have_count(0)
        for key, count in (("f", 1), ("f", 0), ("z", 1), ("z", 0), ("x", 1)):
            press(page, key)
            expect(flags).to_have_count(count)
        assert [label[1:4] for label in lab.store.labels()] == [(keys_of(gallery)[1], "flag", "mistake")]
        kernel, first = psutil.Process(int((lab.folder / "pid").read_text())), keys_of(gallery)
        expect(gallery).to_have_attribute("aria-busy", "false")
        expect(gallery.locator("[data-ahead]")).to_be_attached()
        kernel.suspend()
        press(page, "n")
        expect(gallery.locator(".odst-status")).to_contain_text("11 to 12 of")
        ahead = keys_of(gallery)
        kernel.resume()
        expect(gallery).to_have_attribute("aria-busy", "false")
        assert keys_of(gallery) == ahead
        assert len(ahead) == 2
        assert not set(ahead) & set(first)
        press(page, "p")
        expect(flags).to_have_count(1)
        assert keys_of(gallery) == first

        (lab.folder / "colab").touch()
        kernel.kill()
        expect(monitor).to_contain_text("Disconnected")
        expect(gallery).to_contain_text("Disconnected")
        page.locator(".jp-Dialog .jp-mod-accept").click()
        page.wait_for_selector(".jp-StatusBar-TextItem:has-text('| Idle')")
        execute(page, "notebook:run-all-cells")
        expect(page.get_by_text("PLAIN is stopped. Press its button")).to_be_visible()
        expect_plots_hold_data(page)
        assert not (lab.folder / "went on").exists()

        monitor.get_by_text("Resume").click()
        expect(monitor).to_contain_text("PLAIN is running")
        psutil.Process(json.loads(job.read_text())["pid"]).kill()
        expect(monitor).to_contain_text("PLAIN has died")
        expect(monitor).to_contain_text("Its log ends with")
    finally:
        if process := recorded_process(job):
            process.kill()
