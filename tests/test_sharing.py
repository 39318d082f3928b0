"""Two people on one project."""

import shutil
from pathlib import Path

import pytest
from helpers import answer, contents
from searching import answer_page

import odstkit
from odstkit import OdstError, Run, Search, widgets
from odstkit.cli import main


def elsewhere(shared, empty_cache):
    """The folder on a machine that has none of the originals."""
    empty_cache()
    Path("far").mkdir()
    for name in ("birds", "roll", "labels"):
        Path(name).rename(f".{name}")
    return shutil.move(shared, "far/away")


def back_home():
    for name in ("birds", "roll", "labels"):
        Path(f".{name}").rename(name)


@pytest.fixture
def pair(find, monkeypatch):
    """Ann has answered blue and Bo green, which is new, and they disagree about one red image."""
    ours = find(like={"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"})
    ours.answer({"2021/0-3.jpg": "red", "2020/0-6.jpg": "red"})
    theirs = Search.open(odstkit.share(ours, "shared"))
    monkeypatch.setenv("ODSTKIT_USER", "Ann")
    answer_page(ours, "blue", size=7)
    ours.answer({"2020/0-0.jpg": "red"})
    monkeypatch.setenv("ODSTKIT_USER", "Bo")
    theirs.add("=green", like="birds/=green/0.jpg")
    answer_page(theirs, "=green", size=5)
    theirs.answer({"2020/0-0.jpg": None, "2020/0-6.jpg": None})
    return ours, theirs


def test_a_shared_search_opens_whole_elsewhere(find, empty_cache, no_model):
    search = find()
    answer_page(search)
    progress = search.progress
    assert main(["share", str(search.path), "--out", "shared"]) == 0
    copy = Search.open(elsewhere("shared", empty_cache))
    assert copy.progress.equals(progress)
    assert len(contents(odstkit.export(copy) / "images")) == progress.selected.item()


def test_a_shared_run_opens_elsewhere_and_its_answers_come_back(start, empty_cache, no_model):
    run = start()
    first, second = run.select(0).index[:2]
    answer(run, [first], "ood")
    copy = Run.open(elsewhere(odstkit.share(run, "shared"), empty_cache))
    answer(copy, [second], "ood")
    assert len(contents(odstkit.export(copy) / "images")) == len(copy.select(0)) - 2
    back_home()
    assert main(["merge", str(copy.path), "--into", str(run.path)]) == 0
    assert run.curated().removed == 2


def test_a_merge_is_the_same_in_either_direction_and_lists_true_conflicts(pair):
    ours, theirs = pair
    twin = Search.open(odstkit.share(ours, "twin"))
    conflicts = odstkit.merge(theirs, into=ours)
    assert conflicts.values.tolist() == [["2020/0-0.jpg", "red", "Ann", "Bo"]]
    assert odstkit.merge(twin, into=theirs).equals(conflicts)
    assert ours.progress.confirmed.to_dict() == {"red": 2, "blue": 7, "=green": 5}
    assert ours.progress.equals(theirs.progress)


def test_answering_again_settles_a_conflict_in_both_copies(pair):
    ours, theirs = pair
    odstkit.merge(theirs, into=ours)
    screen = widgets.Curator(ours)
    screen.mode = "conflicts"
    assert ours.pool.ids_at(screen.marking.page) == ["2020/0-0.jpg"]
    screen.marking.confirm()
    assert not ours.labels.conflicts()
    assert odstkit.merge(ours, into=theirs).empty
    assert theirs.progress.confirmed["red"] == 1


def test_a_merge_is_undone_and_can_be_made_again(pair):
    ours, theirs = pair
    before = ours.progress
    odstkit.merge(theirs, into=ours)
    odstkit.merge(theirs, into=ours)
    merged = ours.progress
    assert main(["unmerge", str(ours.path)]) == 0
    assert ours.progress.equals(before)
    with pytest.raises(OdstError, match="nothing to take back"):
        odstkit.unmerge(ours)
    odstkit.merge(theirs, into=ours)
    assert ours.progress.equals(merged)


def test_another_project_or_a_taken_folder_is_refused(find):
    first, second = find(), find(out="searches/other")
    with pytest.raises(OdstError, match="different projects"):
        odstkit.merge(second, into=first)
    with pytest.raises(OdstError, match="not empty"):
        odstkit.share(first, "roll")
