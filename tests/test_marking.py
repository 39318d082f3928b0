"""The same marks save the same answers on every screen, and each screen says what it saves."""

import numpy as np
import pytest

from odstkit import widgets
from odstkit.labels import Feedback


def send(grid, command, marks):
    """Send a command as the browser does."""
    keyed = {str(row): mark for row, mark in marks.items()}
    grid._receive(grid, {"command": command, "token": "t", "keys": list(map(str, grid.rows)), "marks": keyed}, [])
    assert not grid.error


@pytest.fixture
def open_screen(request):
    """Gives the grid of a screen by its name, and the result that its answers go to."""

    def open_screen(name):
        if name == "search":
            search = request.getfixturevalue("find")(like={"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"})
            return widgets.Curator(search, page_size=6).marking.grid, search.result
        run = request.getfixturevalue("run")
        return getattr(widgets, name)(run, page_size=6).grid, run.result

    return open_screen


def verdicts_of(result):
    return Feedback.of(result.labels.history(), result).verdicts


@pytest.mark.parametrize(
    ("screen", "line", "rest"),
    [
        ("OodLabeller", "saved as ✗", "rejected"),
        ("search", "saved as ✗", "rejected"),
        ("Review", "not saved, and asked again", None),
        ("Auditor", "not saved, and asked again", None),
        ("SelectionGallery", "unchanged. Marks are saved at once", None),
    ],
)
def test_a_mark_means_the_same_on_every_screen_and_the_line_is_true(open_screen, screen, line, rest):
    grid, result = open_screen(screen)
    by_key = {key: choice["answer"] for choice in grid.page["choices"] for key in choice["keys"]}
    rows, names = grid.rows.tolist(), [tile["proposal"] for tile in grid.page["tiles"]]
    assert [action for action, _ in grid.page["legend"]] == ["Click", "Right-click", "Unmarked"]
    assert grid.page["legend"][2][1] == line
    assert [choice["keys"][0] for choice in grid.page["choices"][:2]] == ["r", "x"]

    marks = {row: {"answer": by_key[key]} for row, key in zip(rows, "rxou", strict=False)}
    send(grid, "mark" if screen == "SelectionGallery" else "confirm", marks)
    said = verdicts_of(result())
    assert said[rows[0]].names == (names[0],)
    assert names[1] in said[rows[1]].excluded
    assert said[rows[2]].rejected == set(result().classes)
    assert names[3] in said[rows[3]].unsure
    for row, name in zip(rows[4:], names[4:], strict=True):
        assert name in said[row].rejected if rest else row not in said
    if screen == "SelectionGallery":
        assert {row: mark["answer"] for row, mark in grid.marked.items()} == {
            row: mark["answer"] for row, mark in marks.items()
        }
    else:
        assert not set(rows[:4]) & set(grid.rows)
    if line.endswith("asked again"):
        assert set(rows[4:]) <= set(grid.rows)

    send(grid, "undo", {})
    assert not verdicts_of(result())


@pytest.mark.parametrize("screen", ["Review", "Auditor"])
def test_enter_alone_saves_nothing_in_a_review_or_an_audit(open_screen, screen):
    grid, result = open_screen(screen)
    send(grid, "confirm", {})
    assert "Nothing is marked" in grid.notice
    assert not result().labels.history()


def test_a_class_given_in_the_gallery_moves_the_image_and_can_be_taken_off(run):
    gallery = widgets.SelectionGallery(run, name="<b>x</b>")
    row = gallery.page[0]
    send(gallery.grid, "mark", {row: {"answer": "relevant", "name": "blue"}})
    gallery.name = "blue"
    assert gallery.grid.marked[row]["name"] == "blue"
    send(gallery.grid, "mark", {row: None})
    gallery.name = "<b>x</b>"
    assert row in gallery.page
    assert not gallery.grid.marked


def test_an_unmarked_tile_overrides_only_an_answer_that_its_image_had_when_it_was_shown(find):
    search = find(like={"red": "birds/red/0.jpg"})
    screen = widgets.Curator(search, page_size=2)
    earlier, meanwhile = screen.marking.page.tolist()
    search.answer({search.pool.ids[earlier]: "red"})
    screen.marking._show(np.array([earlier, meanwhile]), {})
    search.answer({search.pool.ids[meanwhile]: "red"})
    send(screen.marking.grid, "confirm", {})
    said = verdicts_of(search.result())
    assert said[earlier].rejected == {"red"}
    assert said[meanwhile].names == ("red",)

    screen.mode = "confirmed"
    send(screen.marking.grid, "confirm", {})
    assert verdicts_of(search.result()) == said
