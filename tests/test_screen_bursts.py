"""Bursts, clips and limits on a search's screen, without a browser."""

from pathlib import Path

import numpy as np
import pytest
from footage import film, shot
from helpers import photo
from test_screen_places import BOX, send, yes
from test_search_screen import click

from odstkit import widgets
from odstkit.labels import Box


def write_bursts():
    """In two folders and on two days, 4 red bursts and 20 others of 3 photos. Beside them, a red clip of 4 frames."""
    for event in range(24):
        label, folder = 0 if event < 4 else 3, ("north", "south")[event % 2]
        for frame in range(3):
            when = 86_400 * (event % 2) + 60 * event + frame
            shot(f"traps/{folder}/{label}-{event}-{frame}.jpg", when, photo(label, 900 + 3 * event + frame))
    film("traps/north/0-clip.mp4", 4, draw=lambda time: np.asarray(photo(0, time, (64, 48))))


@pytest.fixture
def screen(find):
    write_bursts()
    return widgets.Curator(find("traps"), page_size=6)


def burst_on(page):
    """A burst's tile, and all of its frames."""
    row = next(int(tile["key"]) for tile in page.grid.page["tiles"] if tile["burst"] == "3 frames")
    return row, page.task.state.scope.frames(np.array([row])).tolist()


def confirmed(search):
    return sorted(row for row, said in search.state.feedback.verdicts.items() if said.names)


def test_one_mark_answers_a_whole_burst_and_its_box_stays_with_its_frame(screen):
    page, search = screen.marking, screen.search
    assert sorted(tile.burst for tile in page.grid.tiles) == ["3 frames"] * 5 + ["4 frames"]
    row, frames = burst_on(page)
    page.confirm({row: yes(BOX)})
    assert confirmed(search) == sorted(frames)
    assert search.state.feedback.boxes == {(row, 0): Box(*BOX)}
    assert len(search.state.feedback.rejected) == 16
    assert "Saved: 6 answers, for 19 images" in page.grid.status
    captions = [tile.caption for tile in widgets.SelectionGallery(search).grid.tiles if "score" not in tile.caption]
    assert sorted(captions) == ["confirmed", "with its event", "with its event"]
    page.undo()
    assert not search.labels.history()


def test_an_open_burst_is_answered_by_frame_and_is_open_again_after_a_restart(screen):
    page = screen.marking
    row, frames = burst_on(page)
    page.grid.marks = {str(row): yes(BOX)}
    send(page.grid, "frames", key=str(row))
    assert [tile.burst for tile in page.grid.tiles if tile.alone] == ["1 of 3", "2 of 3", "3 of 3"]
    assert [frame for frame in frames if page.marks[frame].get("box")] == [row]
    empty = next(frame for frame in frames if frame != row)
    page.grid.marks = page.grid.marks | {str(empty): None}
    send(page.grid, "frames", key=str(row))
    assert "stay open" in page.grid.notice

    screen = widgets.Curator(screen.search.path, page_size=6)
    assert len(screen.marking.page) == 8
    send(screen.marking.grid, "confirm")
    assert confirmed(screen.search) == sorted({*frames} - {empty})

    screen.mode = "confirmed"
    send(screen.marking.grid, "confirm")
    send(screen.marking.grid, "frames", key=str(row))
    assert screen.marking.marks[empty]["answer"] != "relevant"
    send(screen.marking.grid, "confirm")
    assert screen.marking.page.tolist() == [row]
    assert confirmed(screen.search) == sorted({*frames} - {empty})


def test_a_burst_closes_on_the_frame_that_was_given_a_place(screen):
    page = screen.marking
    row, frames = burst_on(page)
    other = next(frame for frame in frames if frame != row)
    page.grid.marks = {str(row): yes()}
    send(page.grid, "frames", key=str(row))
    page.grid.marks = page.grid.marks | {str(other): yes(BOX) | {"alone": True}}
    send(page.grid, "frames", key=str(row))
    assert page.marks == {other: yes(BOX)}
    assert len(page.page) == 6
    page.refresh()
    assert page.marks == {other: yes(BOX)}


def test_a_random_draw_is_one_frame(screen):
    screen.mode = "random"
    assert not any(tile.burst for tile in screen.marking.grid.tiles)
    send(screen.marking.grid, "confirm")
    assert len(screen.search.state.feedback.rejected) == 6


def folders_on(screen):
    return {Path(id).parent.name for id in screen.search.pool.ids_at(screen.marking.page)}


def test_a_limit_is_set_refused_kept_and_lifted(screen):
    limits = screen.limits
    assert (limits.since.placeholder, limits.until.placeholder) == ("2024-06-01", "2024-06-02")
    limits.folder.label = "north"
    click(limits, "Limit")
    assert folders_on(screen) == {"north"}
    limits.folder.label, limits.since.value = "All folders", "June"
    click(limits, "Limit")
    assert "is no date" in limits.actions.value
    assert screen.search.record.limit.folders == ("north",)
    limits.since.value = "2024-06-02"
    click(limits, "Limit")
    again = widgets.Curator(screen.search.path, page_size=6)
    assert again.limits.since.value == "2024-06-02"
    assert folders_on(again) == {"south"}
    click(again.limits, "Lift the limit")
    assert folders_on(again) == {"north", "south"}
    assert not again.limits.since.value


def test_only_the_limits_that_could_apply_are_offered(find):
    limits = widgets.Curator(find()).limits
    assert [each.layout.display for each in (limits, limits.folder, limits.since)] == [None, None, "none"]
    assert widgets.Curator(find("roll/2020", out="searches/one")).limits.layout.display == "none"
