"""The screen of a search, and the page of a run, without a browser."""

import io
from pathlib import Path

import numpy as np
import pytest
from helpers import answer, encoded, photo
from odstkit.widgets.button import Button
from odstkit.widgets.page import page_for
from PIL import Image
from searching import colour

from odstkit import Search, widgets


def press(screen, command, **more):
    grid = screen.marking.grid
    message = {"command": command, "token": "t", "keys": list(map(str, grid.rows)), "marks": grid.marks} | more
    grid._receive(None, message, None)
    assert not grid.error


def mark_all(screen, rows=None):
    """Marks as clicks leave them, with the class that each tile is shown as."""
    grid = screen.marking.grid
    names = {tile["key"]: tile["proposal"] for tile in grid.page["tiles"]}
    keys = map(str, grid.rows if rows is None else rows)
    grid.marks = grid.marks | {key: {"answer": "relevant", "name": names[key]} for key in keys}


def click(widget, label):
    todo = [widget]
    while not (isinstance(found := todo.pop(), Button) and found.description == label):
        todo += getattr(found, "children", ())
    found.click()


def upload(editor, name, content):
    editor.photos._receive(None, {"files": [{"name": name, "size": len(content)}]}, [])
    click(editor, "Add")
    assert "Wait: 0%" in editor.actions.value
    editor.photos._receive(None, {"number": 0}, [memoryview(content)])


def colours(screen):
    return list(map(colour, screen.search.pool.ids_at(screen.marking.page)))


@pytest.fixture
def screen(find):
    return widgets.Curator(find(like={"red": "birds/red/0.jpg", "<b>blue": "birds/blue/0.jpg"}), page_size=10)


def test_marks_mean_the_proposal_and_the_rest_not_that_class_and_undo_takes_a_page_back(screen):
    first, search = screen.marking.page, screen.search
    assert colours(screen) == ["red"] * 5 + ["blue"] * 5
    assert "&lt;b&gt;blue" in screen.overview.value
    mark_all(screen, first[1:])
    press(screen, "confirm")
    assert search.progress[["confirmed", "answers"]].values.tolist() == [[4, 5], [5, 5]]
    assert search.state.feedback.verdicts[first[0]].rejected == {"red"}
    assert "10 answers" in screen.overview.value
    press(screen, "undo")
    assert len(screen.marking.marks) == 9
    assert not search.labels.history()


def test_aiming_more_like_random_draws_and_correcting_the_confirmed(screen):
    screen.name = "<b>blue"
    assert set(colours(screen)) == {"blue"}
    screen.name = None
    press(screen, "like", key=str(screen.marking.page[0]))
    assert set(colours(screen)) == {"red"}
    assert "most like" in screen.marking.grid.notice
    mark_all(screen)
    press(screen, "confirm")
    screen.mode = "confirmed"
    screen.marking.confirm({screen.marking.page[0]: {"answer": "ood"}})
    assert screen.search.progress.confirmed["red"] == 9
    screen.mode = "random"
    assert not any(tile.caption for tile in screen.marking.grid.tiles)
    press(screen, "confirm")
    assert len(screen.search.labels.labels("random")) == 10


def test_classes_change_on_the_screen_or_elsewhere_and_new_photos_join(screen):
    editor, search = screen.editor, screen.search
    click(editor, "Add")
    assert "needs a name" in editor.actions.value
    editor.new.value = "green"
    upload(editor, "notes.jpg", b"No image")
    click(editor, "Add")
    assert "Found no example photo in notes.jpg." in editor.actions.value
    upload(editor, "a.png", encoded(photo(1, 9)))
    click(editor, "Add")
    screen.name = "green"
    assert set(colours(screen)) == {"=green"}
    assert len(screen.marking.reference.rows) == 3
    mark_all(screen)
    Search.open(search.path).rename("green", "lime")
    press(screen, "confirm")
    assert search.progress.confirmed["lime"] == 10
    assert screen.name is None
    editor.chosen.value, editor.into.value = "lime", "red"
    click(editor, "Merge")
    editor.new_name.value = "blue"
    click(editor, "Rename")
    assert search.progress.confirmed.to_dict() == {"red": 10, "blue": 0}
    photo(0, 99).save("roll/0-new.jpg")
    click(screen, "Look for new photos")
    assert "Photos added: 1." in screen.actions.value
    assert len(screen.marking.grid.images) == 301
    screen.choice.value = "Audit"
    assert "proposes no image" in screen._view.children[0].grid.status
    screen.choice.value = "Search"
    click(editor, "Undo the last change")
    assert search.classes == ("red", "<b>blue")


def test_marks_wait_with_their_class_when_the_aim_or_the_classes_change(screen):
    screen.name = "red"
    rows = screen.marking.page
    mark_all(screen)
    screen.name = "<b>blue"
    assert "not saved yet: 10." in screen.marking.grid.notice
    screen.editor.chosen.value, screen.editor.new_name.value = "red", "warm"
    click(screen.editor, "Rename")
    screen.marking.more_like(rows[0])
    back = screen.marking.marks
    assert len(back) >= 3
    press(screen, "confirm")
    assert screen.search.progress.confirmed.to_dict() == {"warm": len(back), "<b>blue": 0}


def test_a_relevant_random_draw_gets_its_likeliest_class_and_may_get_another_too(screen):
    screen.mode = "random"
    first, second = map(str, screen.marking.page[:2])
    likeliest = screen.marking.grid.page["tiles"][0]["proposal"]
    both = {"answer": "relevant", "name": "red", "also": ["<b>blue"]}
    press(screen, "confirm", marks={first: {"answer": "relevant"}, second: both})
    verdicts = screen.search.state.feedback.verdicts
    assert verdicts[int(first)].names == (likeliest,)
    assert verdicts[int(second)].names == ("red", "<b>blue")
    assert screen.search.scores.rejected.sum() == 8


def test_the_count_of_embedded_images_follows_the_work(find, empty_cache, monkeypatch):
    empty_cache()
    monkeypatch.setattr("odstkit.curate.background.Embedding.elsewhere", lambda self: None)
    screen = widgets.Curator(find(wait=False))
    assert "100 of 300 images are" in screen.overview.value
    assert screen._timer.active
    Search.open("searches/s")
    screen._timer.click()
    assert "embedded so far" not in screen.overview.value
    assert not screen._timer.active


def test_one_image_at_a_time_is_its_original(find):
    photo(0, 1, (900, 700)).save("roll/0-large.jpg")
    screen = widgets.Curator(find(like={"red": "roll/0-large.jpg"}))
    screen.marking.confirm({row: {"answer": "relevant"} for row in screen.marking.page})
    row = screen.search.pool.ids.index("0-large.jpg")
    screen.marking._proposals[row], screen.marking._single = "red", True
    screen.marking._show(np.array([row]), {})
    assert Image.open(io.BytesIO(screen.marking.grid.tiles[0].picture)).size == (900, 700)


def views_of(page):
    """Choose each of the page's views, the first one last, and give their types."""
    shown = []
    for name in reversed(page.choice.options):
        page.choice.value = name
        shown += [type(view).__name__ for view in page.children[-1].children]
    return shown[::-1]


def test_the_page_of_a_search_opens_before_its_pool_is_embedded(find, empty_cache, monkeypatch):
    empty_cache()
    monkeypatch.setattr("odstkit.curate.background.Embedding.elsewhere", lambda self: None)
    page = page_for(find(wait=False).path).children[-1].children[0]
    assert "100 of 300 images are" in page.overview.value
    assert page.choice.options == ("Search", "Gallery", "Audit")
    assert views_of(page) == ["VBox", "SelectionGallery"]  # An audit needs the whole pool.


def test_the_page_of_a_run_has_every_view_grows_and_exports(start, no_model):
    page = page_for(start().path).children[-1].children[0]
    assert views_of(page) == ["SelectionGallery", "Review", "OodLabeller", "Auditor"]
    click(page, "Open as a search")
    assert isinstance(page.children[-1], widgets.Curator)
    click(page, "‹ Back to the run")
    click(page, "Look for new photos")
    assert "Photos added: 0." in page.actions.value
    click(page, "Export")
    assert "✓ Exported" in page.actions.value
    assert Path("exports/birds/odst-0/selection.csv").exists()
    click(page, "Learn from the answers")
    assert "learnt from every answer" in page.actions.value
    answer(page.run, [0], "ood")
    click(page, "Learn from the answers")
    assert "✓ Round" in page.actions.value
    assert len(page.run.metrics) == 2
    assert "neither a search nor a run" in page_for("roll").children[1].value
