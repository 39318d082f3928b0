"""A search among bursts: pages of events, answers for all of one, and limits by folder and date."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from footage import film, shot
from helpers import photo
from pandas.testing import assert_frame_equal
from searching import answer_page, colour, until_done

import odstkit
from odstkit import OdstError, Search
from odstkit.cli import main
from odstkit.curate.pool import HashIndex
from odstkit.curate.scope import Scope
from odstkit.labels import Shown

DAY = 86_400


@pytest.fixture(scope="module")
def bursts(tmp_path_factory):
    """Sixty bursts of four, one a day from 1 June. The first twelve are red, but for their last frame.

    A name has the colour's number, the burst's, and the frame's counted backwards.
    """
    root = tmp_path_factory.mktemp("bursts")
    for burst, frame in np.ndindex(60, 4):
        label = 0 if burst < 12 and frame < 3 else 3
        path = root / ("north", "south")[burst % 2] / f"{label}-{burst}-{3 - frame}.jpg"
        shot(path, burst * DAY + frame, photo(label, 1000 + 4 * burst + frame))
    return root


@pytest.fixture
def search(find, bursts):
    shutil.copytree(bursts, "trap")
    return find("trap")


def burst_of(id):
    return int(Path(id).stem.split("-")[1])


def answer_events(search, size=20):
    page = search.page(size=size)
    search.answer({id: "red" if colour(id) == "red" else None for id in page.id}, whole_events=True)
    return page


def confirmed(search):
    return set(search.scores.dropna(subset="confirmed_as").id)


def learnt_from(search):
    data = search.state.class_models[0].data
    return dict(zip(search.pool.ids_at(data.rows), data.found.tolist(), strict=True))


def test_a_page_shows_the_best_frame_of_each_event_which_opens_in_order_of_time(search):
    page = search.page()
    assert page.id.map(burst_of).is_unique
    assert page.event.is_unique
    assert set(page.frames) == {4}
    frames = search.frames(page.id[0])
    assert list(frames) == list(page)
    assert [id[-5] for id in frames.id] == list("3210")
    assert set(frames.event) == {page.event[0]}
    assert frames.probability.max() == page.probability[0]
    with pytest.raises(OdstError, match="no image with the id"):
        search.frames("absent.jpg")


def test_a_whole_event_costs_one_answer_teaches_once_and_is_undone_as_one(search):
    before = search.page()
    search.answer({"north/0-0-2.jpg": "red", "north/3-20-0.jpg": None}, whole_events=True)
    row = search.progress.loc["red"]
    assert (row.confirmed, row.confirmed_events, row.answers) == (4, 1, 2)
    assert search.state.answered == 2
    assert search.scores.rejected.sum() == 4
    assert learnt_from(search) == {"north/0-0-2.jpg": True, "north/3-20-0.jpg": False}
    assert list(search.page(mode="confirmed").id) == ["north/0-0-2.jpg"]
    assert not search.page(size=100).id.map(burst_of).isin([0, 20]).any()
    assert_frame_equal(Search.open(search.path).page(), search.page())
    search.undo()
    assert not confirmed(search)
    assert_frame_equal(search.page(), before)


def test_an_answer_for_a_single_frame_outlasts_those_for_its_event(search):
    search.answer({"north/3-0-0.jpg": None})
    search.answer({"north/0-0-2.jpg": "red"}, whole_events=True)
    assert confirmed(search) == {"north/0-0-1.jpg", "north/0-0-2.jpg", "north/0-0-3.jpg"}
    search.answer({"north/0-0-1.jpg": "red"})
    search.answer({"north/0-0-3.jpg": None}, whole_events=True)
    assert confirmed(search) == {"north/0-0-1.jpg"}
    assert learnt_from(search) == {"north/0-0-1.jpg": True}


def test_a_frame_that_was_answered_for_one_class_gets_its_events_answer_for_another(search):
    search.add("blue", like="birds/blue/0.jpg")
    search.page("blue", 100)
    [id] = search.frames("north/0-0-1.jpg", "blue").id[:1]
    search.answer({id: "blue"})
    search.frames(id, "red")
    search.answer({"north/0-0-1.jpg": "red"}, whole_events=True)
    assert search.progress.confirmed.to_dict() == {"blue": 1, "red": 4}


def test_a_box_stays_on_its_frame_and_that_frame_teaches(search):
    search.answer({"north/0-0-2.jpg": "red"}, whole_events=True)
    search.answer({"north/0-0-1.jpg": "red"}, {"north/0-0-1.jpg": (6, 11, 30, 22)}, whole_events=True)
    [(row, _)] = search.state.feedback.boxes
    assert search.pool.ids[row] == "north/0-0-1.jpg"
    assert learnt_from(search) == {"north/0-0-1.jpg": True}


def test_if_the_named_frame_is_taken_back_the_one_most_like_the_class_teaches(search):
    search.answer({"north/0-0-2.jpg": "red"}, whole_events=True)
    search.answer({"north/0-0-2.jpg": None, "north/0-0-3.jpg": None})
    assert confirmed(search) == {"north/0-0-1.jpg", "north/3-0-0.jpg"}
    assert learnt_from(search) == {"north/0-0-1.jpg": True}
    assert search.state.log.reverses.sum() == 1


def test_further_frames_of_an_event_change_neither_the_held_out_scores_nor_the_forecast(search):
    search.answer({"north/0-0-2.jpg": "red", "south/0-1-1.jpg": "red", "north/3-20-0.jpg": None})
    before = search.state.class_models[0]
    search.answer({"north/0-0-1.jpg": "red", "north/0-0-3.jpg": "red", "north/3-0-0.jpg": None})
    after = search.state.class_models[0]
    assert after is not before
    assert np.array_equal(after.held_out, before.held_out)
    assert after.forecast == before.forecast


def test_the_rest_of_an_examples_burst_is_no_find(find, search):
    search = find("trap", like={"red": "trap/north/0-0-1.jpg"})
    search.answer({"north/0-0-2.jpg": "red"}, whole_events=True)
    assert learnt_from(search) == {}
    assert search.progress.confirmed["red"] == 4


def test_frame_by_frame_every_frame_of_a_found_event_is_asked_about(search):
    row = until_done(search).progress.loc["red"]
    assert (row.confirmed, row.confirmed_events) == (36, 12)
    assert search.scores.rejected[search.scores.id.map(burst_of) < 12].sum() == 12


def test_by_whole_events_three_pages_answer_everything(search):
    assert search.progress.left_high["red"] == 60
    for _ in range(3):
        answer_events(search)
    row = search.progress.loc["red"]
    assert (row.answers, row.confirmed_events, row.left_high) == (60, 12, 0)


def test_a_gap_of_zero_and_a_search_from_before_events_have_single_frames(find, search):
    assert set(find("trap", event_gap=0).page().frames) == {1}
    file = search.path / "search.json"
    record = json.loads(file.read_text())
    del record["settings"]["event_gap"], record["limit"], record["limited_at"]
    file.write_text(json.dumps(record))
    assert set(Search.open(search.path).page().frames) == {1}
    assert set(find("trap", event_gap=5).page().frames) == {4}
    with pytest.raises(OdstError, match="event_gap"):
        find("trap", event_gap=31)


def test_a_limit_is_stored_and_lifted_with_nothing_lost(find, search):
    answer_events(search, 10)
    page, progress, found = search.page(), search.progress, confirmed(search)
    search.limit("south", since="2024-06-10", until=date(2024, 6, 20))
    inside = {9, 11, 13, 15, 17, 19}
    for limited in (search, Search.open(search.path), find("trap")):
        assert set(limited.page().id.map(burst_of)) <= inside
    assert confirmed(search) == found
    assert search.progress.left_high["red"] == len(search.page())
    proposed = search.scores.query("origin == 'proposed'")
    assert set(proposed.id.map(burst_of)) <= inside
    search.limit()
    assert_frame_equal(search.page(), page)
    assert_frame_equal(search.progress, progress)


def test_done_within_a_limit_is_not_done_without_it(find, search):
    search = find("trap", folders="north")
    answer_events(search, 30)
    assert search.progress.status["red"].startswith("done within the limit")
    assert not find("trap", folders=[]).progress.done["red"]


def test_a_bad_limit_changes_nothing_and_a_lost_folder_leaves_nothing_to_show(find, search, capsys):
    search.limit("north")
    with pytest.raises(OdstError, match="east"):
        search.limit("east")
    with pytest.raises(OdstError, match="is no date"):
        find("trap", since="June")
    assert search.folder.record().limit.folders == ("north",)
    shutil.move("trap/north", "trap/east")
    again = Search.open(search.path)
    assert again.page().empty
    assert "lift the limit" in "".join(capsys.readouterr())
    again.limit()
    assert len(again.page()) == 20


def test_a_limit_offers_its_own_copy_of_an_image(find):
    shutil.copytree("roll/2020", "roll/copies")
    search = find(folders="copies")
    assert answer_page(search).id.str.startswith("copies/").all()
    assert search.progress.answers["red"] == 20


def test_the_best_frames_of_the_best_events(search):
    events = np.array([0, 1, 0, 2, 1, 2, 3])
    scope = Scope(HashIndex(search.pool.subset(np.arange(7))), events, np.array([2, 0, 1, 4, 5, 3]))
    values = np.array([1, 5, 3, 0, 4, 2, -np.inf])
    assert scope.maxima(values).tolist() == [3, 5, 2, -np.inf]
    assert scope.best(values, 2).tolist() == [1, 2]
    assert scope.best(values, 9).tolist() == [1, 2, 5]
    assert scope.frames(np.array([3, 0])).tolist() == [2, 0, 5, 3]
    assert scope.open_events(np.array([0, 2, 1])) == 3


def test_an_export_and_a_run_tell_the_frame_that_was_seen_from_the_rest_of_its_event(search):
    search.answer({"north/0-0-2.jpg": "red", "south/0-1-1.jpg": "red"}, whole_events=True)
    search.answer({"north/0-0-1.jpg": "red"})
    seen = {"north/0-0-1.jpg", "north/0-0-2.jpg", "south/0-1-1.jpg"}
    out = odstkit.export(search, "out", format="coco", onnx=False)
    table = pd.read_csv(out / "selection.csv")
    assert set(table.query("origin == 'confirmed'").id) == seen
    assert table.query("origin == 'event'").claim.str.contains("may lack the subject").sum() == 5
    assert "They are in 2 of 60 events" in (out / "report.html").read_text()
    notes = json.loads((out / "coco.json").read_text())["annotations"]
    assert [each["attributes"]["origin"] for each in notes].count("event") == 5
    assert set(search.pool.ids_at(search.state.feedback.confirmed[0])) == seen
    assert len(search.as_task().known) == 4


def test_a_table_of_the_answers_carries_whole_events_to_another_search(find, search):
    search.answer({"north/3-0-0.jpg": None})
    search.answer({"north/0-0-2.jpg": "red", "north/3-20-0.jpg": None}, whole_events=True)
    search.labels.export_csv("answers.csv")
    other = find("trap", out="elsewhere/searches/s")
    other.labels.import_csv("answers.csv", other.pool)
    assert_frame_equal(other.scores, search.scores)


def test_unsure_about_one_frame_takes_back_what_its_event_said_of_it(search):
    search.answer({"north/0-0-2.jpg": "red"}, whole_events=True)
    [frame] = Shown.of(search.pool, search.frames("north/0-0-2.jpg").row.to_numpy()[-1:])
    search.store().add([frame.answer("review", "unsure", "red")])
    assert confirmed(search) == {"north/0-0-1.jpg", "north/0-0-2.jpg", "north/0-0-3.jpg"}


def test_an_audit_draws_single_images_within_the_limit(search):
    answer_events(search, 8)
    search.limit("south")
    before, audit = search.state.feedback.verdicts, search.certify(0.5)
    page = audit.page()
    audit.answer({id: colour(id) == "red" for id in page.id})
    assert len(page)
    assert page.id.str.startswith("south/").all()
    assert search.state.feedback.verdicts.keys() - before.keys() == set(page.row)


def test_the_command_line_limits_a_search_takes_a_box_and_counts_events(search, capsys):
    line = ["find", "trap", "--out", str(search.path)]
    assert not main([*line, "--like", "red=birds/red/0.jpg#box=6,11,30,22", "--folder", "north", "--since", "2024-07"])
    said = capsys.readouterr().out
    assert "240 images in 60 events" in said
    assert "0 in 0 events confirmed" in said
    assert "Limited to the 60 images in north from 2024-07." in said
    assert "0.25" in (search.path / "search.json").read_text()
    assert not main([*line, "--no-limit", "--event-gap", "0"])
    assert "240 images for" in capsys.readouterr().out
    assert not search.folder.record().limit
    assert main([*line, "--like", "birds/red/0.jpg#box=left"])
    assert "is no box" in capsys.readouterr().err


def test_a_clip_is_an_event_and_the_notes_on_it_are_said_once(find, capsys):
    film("clips/a.mp4")
    shot("clips/undated.jpg")
    search = find("clips", like=["clips/a.mp4#t=1", "birds/red/0.jpg"])
    Search.open(search.path)
    assert "".join(capsys.readouterr()).count("Videos read as frames, 1 a second: 1.") == 1
    assert search.classes == ("a",)
    assert sorted(search.page().frames) == [1, 3]
    with pytest.raises(OdstError, match="would be overwritten"):
        odstkit.predict(search, "birds", "clips/a.mp4")
