"""`odstkit curate` in a real browser."""

import re
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, photo
from lab import CHROMIUM
from PIL import Image
from searching import colour
from served import chromium, grid_of, ids_on, mark_and_confirm, served

from odstkit import Search
from odstkit.cli import main

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, on the PATH or named by CHROMIUM")


CLASSES = {"red": "red", "blue": "blue", "navy": "blue", "azure": "blue"}


def is_red(id):
    return colour(id) == "red"


def status_of(address):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).status
    except urllib.error.HTTPError as error:
        return error.code


class Relay:
    """Passes a page's messages to its kernel, and can drop the connection as a laptop's sleep does."""

    def __init__(self, page):
        self.sockets, self.asleep = [], False
        page.route_web_socket("**/channels*", lambda route: self.connect(route))

    def connect(self, route):
        if self.asleep:
            return route.close(code=4000)
        server = route.connect_to_server()
        route.on_message(lambda message: self.asleep or server.send(message))
        self.sockets.extend([route, server])


def check_that_a_dropped_connection_loses_no_mark(grid, relay, search):
    saved, place = search.labels.history(), list(map(is_red, ids_on(grid))).index(False)
    grid.locator(".odst-tile").nth(place).click()
    grid.press("u")
    grid.page.wait_for_timeout(500)
    relay.asleep = True
    grid.press("Enter")
    expect(grid.locator(".odst-waiting")).to_contain_text("Pending")
    for each in relay.sockets:
        each.close(code=4000)
    expect(grid.locator(".odst-waiting")).to_contain_text("may not be saved")
    relay.asleep = False
    expect(grid.locator(".odst-error")).to_be_empty(timeout=60_000)
    assert search.labels.history() == saved
    mark_and_confirm(grid, is_red)
    assert [label.answer for label in search.labels.labels()].count("unsure") == 1


def test_from_an_example_photo_to_an_export_across_two_tabs_a_reload_a_restart_and_a_lost_connection(find):
    search = find(like={"<img src=x>": "birds/red/0.jpg"})
    Path("voila.py").write_text("open('ran', 'w')\nc.Voila.token = ''")
    with chromium() as browser:
        first, second = browser.new_page(), browser.new_page()
        with served(search.path) as address:
            root = address.partition("?")[0]
            assert root.startswith("http://127.0.0.1:")
            assert not Path("ran").exists()
            for path in ("", "?token=wrong", "api/kernels/0-0-0-0-0", "voila/files/page.ipynb", "report"):
                assert status_of(root + path) in (401, 403, 404), path
            loading = first.goto(address, wait_until="commit")
            second.goto(address)
            grids, shown = [grid_of(first), grid_of(second)], ids_on(grid_of(first))
            assert "Reading the images" in loading.text()
            assert ids_on(grids[1]) == shown
            assert not first.locator("img[src=x]").count()
            for grid, half in zip(grids, (shown[:8], shown[8:16]), strict=True):
                mark_and_confirm(grid, lambda id, half=half: id in half and is_red(id))
            assert search.progress.confirmed.item() == sum(map(is_red, shown[:16])) >= 14
            second.close()

            grids[0].focus()
            grids[0].press("Space")
            expect(grids[0].locator("[data-mark=relevant]")).to_have_count(1)
            while not list(Path("labels").glob(".*draft.json")):
                first.wait_for_timeout(50)
            first.reload()
            expect(grid_of(first).locator(".odst-notice")).to_contain_text("not yet confirmed are back: 1")
            grid_of(first).press("z")
            mark_and_confirm(grid_of(first), is_red)
        expect(first.locator(".odst-error").last).to_contain_text("start odstkit curate again", timeout=60_000)

        with served(search.path) as again:
            assert status_of(again.partition("?")[0] + "?" + address.partition("?")[2]) in (401, 403, 404)
            relay = Relay(first)
            first.goto(again)
            expect(grid_of(first)).to_contain_text("Saved: 40 answers")
            check_that_a_dropped_connection_loses_no_mark(grid_of(first), relay, search)
            while not search.progress.done.item():
                mark_and_confirm(grid_of(first), is_red)
            expect(first.locator(".odst-done")).to_be_visible()
            first.get_by_role("button", name="Export").click()
            expect(first.get_by_text("✓ Exported to")).to_be_visible(timeout=180_000)
    table = pd.read_csv("exports/s/selection.csv")
    assert len(table) == search.progress.selected.item() >= 14
    assert all(map(is_red, table.id))


def double_click(page, label):
    """As slowly as a person may, so that the first click's work can be over before the second."""
    page.get_by_role("button", name=label).hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.wait_for_timeout(350)


def expect_outcome(page, text):
    expect(page.locator(".odst-outcome", has_text=text)).to_be_visible(timeout=120_000)


def check_marking(page, heading, unmarked):
    """The same clicks and keys on any screen. They leave it with no mark."""
    expect(page.locator(".odst-status", has_text=heading)).to_be_visible(timeout=60_000)
    grid = grid_of(page)
    tiles, marked = grid.locator(".odst-tile"), grid.locator(".odst-badge:not(:empty)")
    expect(grid.locator(".odst-legend")).to_have_text(re.compile(f"^Click: ✓ .*Right-click: ✗ .*Unmarked: {unmarked}"))
    for button, symbol in (("left", "✓"), ("right", "✗")):
        tiles.first.click(button=button)
        expect(marked).to_contain_text([symbol])
    tiles.first.click(button="right")
    expect(marked).to_have_count(0)
    for key, symbols in (("u", ["?"]), ("x", ["✗"]), ("Shift+R", ["✗", *"✓" * (tiles.count() - 1)])):
        grid.press(key)
        expect(marked).to_contain_text(symbols)
    grid.press("z")
    expect(marked).to_have_count(1)
    grid.press("x")
    expect(marked).to_have_count(0)
    tiles.nth(1).dblclick()
    expect(grid.locator(".odst-detail")).to_be_visible()
    expect(marked).to_have_count(0)
    page.keyboard.press("Escape")


def write_phone_photos():
    """Three of 4 MB, which together are more than Jupyter's server takes in one message."""
    for number in range(3):
        noise = np.random.default_rng(number).integers(-30, 30, (1250, 1250, 3))
        pixels = np.asarray(photo(1, number, (1250, 1250))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"phone-{number}.png", compress_level=0)
    return sorted(Path().glob("phone-*.png"))


def test_marking_on_five_screens_double_clicks_a_large_upload_and_a_run_beside_the_search(find, start):
    like = {name: f"birds/{folder}/{n}.jpg" for n, (name, folder) in enumerate(CLASSES.items())}
    search = find(like=like)
    with chromium() as browser:
        page = browser.new_page()
        with served(search.path) as address:
            page.goto(address)
            grid = grid_of(page)
            expect(page.get_by_label("Aim at").locator("option:checked")).to_have_text("Any class")
            check_marking(page, "Search on", "saved as ✗")
            page.get_by_label("Aim at").select_option(label="red")
            expect(grid.locator(".odst-caption").last).to_contain_text("red?")
            grid.locator(".odst-tile").first.click()
            expect(grid.locator(".odst-badge").first).to_have_text("✓ red")
            for key in ("k", "b", "l", "Enter"):
                page.keyboard.press(key)
            expect(grid.locator(".odst-badge").first).to_have_text("✓ red + blue")
            grid.locator(".odst-tile").nth(1).click()
            page.wait_for_timeout(300)  # A page ignores a confirmation in its first quarter of a second.
            double_click(page, "Confirm page")
            expect(grid).to_contain_text("Saved: 20 answers")
            assert search.progress.confirmed[["red", "blue"]].tolist() == [2, 1]

            page.get_by_text("Add, rename or merge classes").click()
            for label, outcome, count in (("Merge", "is now a part", 3), ("Remove", "no longer sought", 2)):
                double_click(page, label)
                expect_outcome(page, outcome)
                assert len(search.classes) == count
            double_click(page, "Undo the last change")
            expect_outcome(page, "Undone: removing")
            page.get_by_label("New name").fill("sky")
            double_click(page, "Rename")
            expect_outcome(page, "is now called sky")
            page.get_by_label("New class").fill("green")
            page.locator("input[type=file]").set_input_files(write_phone_photos())
            expect(page.locator(".odst-upload")).to_contain_text("phone-2.png", timeout=60_000)
            double_click(page, "Add")
            expect_outcome(page, "green is now sought")
            assert Search.open(search.path).result().labelled.counts()["green"] == 3
            assert len(search.classes) == 4
            double_click(page, "Look for new photos")
            expect_outcome(page, "Photos added: 0")

        run, before = start(), search.progress
        with served(run.path) as address:
            page.goto(address)
            for view, heading, unmarked in (
                ("Gallery", "selected or confirmed", "unchanged"),
                ("OOD labeller", "Random pool images", "saved as ✗"),
                ("Audit", "Audit of odst-0", "not saved"),
                ("Review", "Review of odst-0", "not saved"),
            ):
                page.get_by_role("button", name=view).click()
                check_marking(page, heading, unmarked)
            mark_and_confirm(grid_of(page), colour, rest="Shift+X")
            double_click(page, "Write the report")
            with browser.expect_page() as opened:
                page.get_by_role("link", name="Open the report").click()
            expect(opened.value.locator("h1")).to_contain_text("ODST on birds")
    assert len(run.answers.people()) == 40
    assert search.progress.equals(before)


def test_a_wrong_folder_or_a_taken_port_gets_one_message(find, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = command(
            "curate", find().path, "--no-browser", "--port", taken.getsockname()[1], stderr=subprocess.PIPE
        )
        [error] = server.communicate()[1].splitlines()
    assert server.returncode == 1
    assert "is taken" in error
    assert main(["curate", "roll"]) == 1
    assert "neither a search nor a run" in capsys.readouterr().err


def test_from_a_search_to_a_certified_export_across_a_reload(find):
    for number in range(400):
        photo(0, 6000 + number).save(f"roll/0-more-{number}.jpg")
    search = find()
    with chromium() as browser, served(search.path) as address:
        page = browser.new_page()
        page.goto(address)
        for _ in range(2):
            mark_and_confirm(grid_of(page), is_red)
        page.get_by_role("button", name="Audit", exact=True).click()
        status = page.locator(".odst-status:visible").last
        expect(status).to_contain_text("The audit has no answer yet", timeout=60_000)
        mark_and_confirm(grid_of(page), is_red, rest="Shift+X")
        second_page = ids_on(grid_of(page))
        page.reload()
        page.get_by_role("button", name="Audit", exact=True).click()
        expect(status).to_contain_text("20 answers", timeout=60_000)
        assert ids_on(grid_of(page)) == second_page
        while "With 95% confidence" not in status.text_content():
            mark_and_confirm(grid_of(page), is_red, rest="Shift+X")
        page.get_by_role("button", name="Export", exact=True).click()
        expect(page.locator(".odst-outcome:visible").first).to_contain_text("With 95% confidence", timeout=120_000)
    table = pd.read_csv("exports/s/selection.csv").query("origin == 'certified'")
    assert len(table) == search.certify().certified > 0
    assert table.id.map(is_red).mean() >= 0.9
