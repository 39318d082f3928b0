"""Boxes and bursts on the page of `odstkit curate`, in a real browser."""

import json
from pathlib import Path

import pytest
from lab import CHROMIUM
from served import chromium, drag_box, grid_of, ids_on, served
from test_screen_bursts import write_bursts

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, on the PATH or named by CHROMIUM")


def test_from_a_box_through_a_burst_to_a_coco_export(find):
    write_bursts()
    search, errors = find("traps"), []
    with chromium() as browser, served(search.path) as address:
        page = browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        grid, viewer = grid_of(page), page.locator(".odst-detail[open]")
        page.set_default_timeout(40_000)
        page.locator(".odst-examples .odst-tile").click()
        drag_box(page, (0.5, 0.75), (0.25, 1.02))  # It ends outside the picture.
        expect(grid.locator(".odst-close-up[data-sharp] image")).to_have_count(40, timeout=60_000)
        page.keyboard.press("Escape")
        [[box]] = search.folder.record().classes.boxes["red"].values()
        assert box == pytest.approx((0.25, 0.75, 0.5, 1), abs=0.01)

        boxed, opened = [id for id in ids_on(grid) if id.endswith(".jpg")][:2]
        grid.get_by_title(boxed).dblclick()
        drag_box(page, (0.5, 0.5), (0.5, 0.5))
        expect(viewer.locator("[data-place=drawn] circle")).to_have_count(2)
        page.keyboard.press("z")
        expect(viewer.locator("[data-place=model]")).to_have_count(1)
        drag_box(page, (0.25, 0.25), (0.75, 0.75))
        page.keyboard.press("Escape")

        grid.get_by_title(opened).click()
        grid.get_by_title(opened).locator(".odst-burst").click()
        expect(grid.locator(".odst-alone[data-mark=relevant]")).to_have_count(3, timeout=30_000)
        page.keyboard.press("x")
        page.wait_for_timeout(300)  # A page ignores a confirmation in its first quarter of a second.
        page.keyboard.press("Enter")
        expect(grid).to_contain_text("Saved: 22 answers", timeout=60_000)

        page.get_by_text("COCO", exact=True).click()
        page.get_by_role("button", name="Export").click()
        expect(page.get_by_text("✓ Exported to")).to_be_visible(timeout=180_000)
    assert not errors
    coco = json.loads(Path("exports/s/coco.json").read_text())
    ids = {image["id"]: image["pool_path"] for image in coco["images"]}
    found = {ids[each["image_id"]]: each for each in coco["annotations"] if each["attributes"]["origin"] != "proposed"}
    frames = {f"{id[:-5]}{frame}.jpg" for id in (boxed, opened) for frame in range(3)}
    assert found.keys() == frames - {opened}
    assert [id for id, each in found.items() if each["attributes"]["box"] == "drawn"] == [boxed]
    assert found[boxed]["bbox"] == pytest.approx([15, 11, 30, 22], abs=1)
