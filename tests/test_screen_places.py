"""Boxes, clicks and close-ups on the screens, without a browser."""

import io
import json
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from helpers import photo
from odstkit.widgets.close_ups import CloseUps
from PIL import Image
from searching import answer_page
from test_search_screen import click

import odstkit
from odstkit import Search, widgets
from odstkit.data.close_ups import close_ups
from odstkit.figures.sheets import Tile, contact_sheet
from odstkit.labels import Box

BOX, CLICK = [0.25, 0.5, 0.5, 0.75], [0.5, 0.25, 0.5, 0.25]


def send(grid, command, **more):
    message = {"command": command, "token": "t", "keys": list(map(str, grid.rows)), "marks": grid.marks} | more
    grid._receive(None, message, None)
    assert not grid.error


def yes(box=None):
    return {"answer": "relevant", "name": "red"} | ({"box": box} if box else {})


def quadrants(path, **options):
    """Stored 1600 by 800 and shown 800 by 1600, red in the top right quarter as it is shown."""
    image, exif = Image.new("RGB", (1600, 800), "blue"), Image.Exif()
    image.paste("red", (0, 0, 800, 400))
    exif[0x0112] = 6
    image.save(path, exif=exif, **options)


def test_a_close_up_is_cut_from_the_upright_original_and_kept():
    Path("pool").mkdir()
    quadrants("pool/a.jpg")
    images = odstkit.read_images("pool")
    red, blue = close_ups(images, np.array([0, 0]), [(410, 10, 790, 770), (0, 0, 100, 100)])
    assert Image.open(io.BytesIO(red)).size == pytest.approx((160, 320), abs=1)
    assert np.asarray(Image.open(io.BytesIO(red)))[..., 0].min() > 240
    assert Image.open(io.BytesIO(blue)).size == (100, 100)
    assert np.asarray(Image.open(io.BytesIO(blue)))[..., 2].min() > 240

    kept, crop = CloseUps(), {"name": "n", "key": "0", "id": "a.jpg", "window": [0, 0, 100, 100]}
    assert b64decode(kept.urls(images, [crop])["n"].partition(",")[2]) == blue
    Path("pool/a.jpg").unlink()
    assert kept.urls(images, [crop])["n"]
    for other in ({"window": [0, 0, 50, 50]}, {"id": "b.jpg"}, {"key": "1"}):
        assert kept.urls(images, [crop | other]) == {"n": ""}


def test_a_figure_draws_the_box_on_its_picture():
    picture = io.BytesIO()
    Image.new("RGB", (100, 50)).save(picture, "PNG")
    figure = contact_sheet([[[Tile(picture.getvalue(), box=Box(*BOX))]]])
    left, _, _, top = figure.axes[0].images[0].get_extent()
    assert figure.axes[0].patches[0].get_bbox().bounds == pytest.approx((left + 0.25, top + 0.25, 0.25, 0.125))


def test_only_a_persons_places_are_saved_and_they_outlast_a_restart_and_an_undo(find):
    search = find()
    page = widgets.Curator(search, page_size=4).marking
    rows = page.page.tolist()
    assert all(tile.box and not tile.drawn for tile in page.grid.tiles)
    assert [tile.caption for tile in page.grid.tiles] == ["red?"] * 4
    page.grid.marks = dict(zip(map(str, rows), [yes(BOX), yes(CLICK), yes()], strict=False))
    page = widgets.Curator(search.path, page_size=4).marking
    send(page.grid, "confirm")
    assert search.state.feedback.boxes == {(rows[0], 0): Box(*BOX), (rows[1], 0): Box(*CLICK)}
    send(page.grid, "undo")
    assert not search.state.feedback.boxes
    assert page.marks[rows[0]] == yes(BOX)


@pytest.mark.parametrize("like", ["birds/red/0.jpg", photo(0, 1)])
def test_a_box_on_an_example_turns_the_search_to_regions_until_it_is_undone(find, like):
    screen = widgets.Curator(find(like={"red": like}), page_size=4)
    examples, grid = screen.marking.reference, screen.marking.grid
    assert not any(tile.enlarged for tile in grid.tiles)
    send(examples, "place", marks={"0": {"box": BOX}})
    [boxes] = Search.open("searches/s").record.classes.boxes.values()
    assert list(boxes.values()) == [[Box(*BOX)]]
    assert [tile.box for tile in examples.tiles] == [Box(*BOX)]
    assert all(tile.enlarged for tile in grid.tiles)
    screen.mode = "random"
    assert not any(tile.box for tile in grid.tiles)
    screen.mode = "collect"
    send(examples, "undo")
    assert not screen.search.record.classes.boxes
    assert not any(tile.enlarged for tile in grid.tiles)


def test_a_pool_image_becomes_an_example_with_its_box(find):
    screen = widgets.Curator(find(), page_size=4)
    page, search = screen.marking, screen.search
    row, other = page.page[:2].tolist()
    page.grid.marks = {str(row): yes(CLICK)}
    send(page.grid, "example", key=str(row))
    assert "needs a box" in page.grid.notice
    page.grid.marks = {str(row): yes(BOX), str(other): {"answer": "no", "name": "red"}}
    send(page.grid, "example", key=str(other))
    assert "Mark it ✓ first" in page.grid.notice
    send(page.grid, "example", key=str(row))
    assert page.reference.tiles[-1].box == pytest.approx(BOX)
    assert search.state.feedback.boxes == {(row, 0): Box(*BOX)}
    assert row not in page.page
    assert [mark["answer"] for mark in json.loads(page._draft.path.read_text())["marks"].values()] == ["no"]
    send(page.reference, "undo")
    assert len(page.reference.rows) == 1
    assert not search.labels.history()


def test_the_gallery_shows_and_corrects_places(find):
    search = find()
    page = search.page(size=2)
    search.answer(dict.fromkeys(page.id, "red"))
    grid = widgets.SelectionGallery(search, order="most confident").grid
    assert grid.page["placing"] == "answer"
    send(grid, "mark", marks={str(grid.rows[0]): yes(BOX)})
    assert grid.tiles[0][3:5] == (Box(*BOX), True)
    assert search.result().boxes(grid.rows[:1], [0]).tolist() == [BOX]
    send(grid, "undo")
    assert not grid.tiles[0].drawn


def test_an_audit_shows_the_models_places_and_saves_a_persons(find):
    for number in range(60):
        photo(0, 6000 + number).save(f"roll/0-more-{number}.jpg")
    search = find()
    for _ in range(2):
        answer_page(search)
    auditor = widgets.Auditor(search, page_size=3)
    assert [bool(tile.box) for tile in auditor.grid.tiles] == [True] * 3
    row = int(auditor.page[0])
    auditor.confirm({row: yes(BOX)})
    assert auditor.audit.answers == 3
    assert search.state.feedback.boxes == {(row, 0): Box(*BOX)}


def test_a_runs_gallery_and_review_show_its_boxes(start):
    run = start()
    for grid in (widgets.SelectionGallery(run).grid, widgets.Review(run, page_size=3).grid):
        assert {bool(tile.box) for tile in grid.tiles} == {True}
        assert grid.page["placing"] == "answer"


def test_without_regions_no_screen_takes_a_place(find):
    page = widgets.Curator(find(field_of_view="centre")).marking
    assert not page.grid.page["placing"]
    assert not page.reference.page["placing"]
    assert not any(tile.box or tile.enlarged for tile in page.grid.tiles)


def test_the_formats_of_an_export_are_ticked_when_the_page_opens_again(find, no_model):
    screen = widgets.Curator(find(), page_size=2)
    screen.marking.confirm(dict.fromkeys(screen.marking.page.tolist(), yes(BOX)))
    screen.exporting.formats["coco"].value = screen.exporting.formats["xmp"].value = True
    click(screen, "Export")
    coco = json.loads(Path("exports/s/coco.json").read_text())
    assert [11, 30, 11, 15] in [each["bbox"] for each in coco["annotations"]]
    again = widgets.Curator("searches/s").exporting
    assert [name for name, box in again.formats.items() if box.value] == ["coco", "xmp"]
