"""An answer is one fact about one picture and one class, and it belongs to one project."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import answer, photo, tag
from searching import answer_page, colour, until_done

import odstkit
from odstkit import OdstError, Search
from odstkit.labels import Feedback

BOTH = {"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"}


def confirmed(search):
    return search.progress.confirmed.to_dict()


def test_two_searches_from_one_photo_have_their_own_answers_unless_asked(find):
    first = find()
    page = answer_page(first, size=10)
    second = find(like={"red things": "birds/red/0.jpg"}, out="searches/other")
    assert confirmed(second) == {"red things": 0}
    second.answer(dict.fromkeys(page.id))
    assert confirmed(first) == {"red": 10}
    assert confirmed(find(out="searches/third", labels=first.labels.path)) == {"red": 10}


def test_a_run_beside_a_search_for_the_same_classes_changes_nothing_of_it(find, start):
    search = find(like={"red": "birds/red/0.jpg", "blues": "birds/blue/0.jpg"})
    search.answer({"2020/0-0.jpg": "red", "2020/2-2.jpg": "blues"})
    run = start()
    answer(run, [run.task.pool.ids.index("2020/2-2.jpg")], "relevant", "blue")
    assert run.labels.path != search.labels.path
    assert confirmed(search) == {"red": 1, "blues": 1}
    assert run.curated().selection.counts.min() > 10


def test_a_mark_for_a_class_that_is_not_sought_vetoes_nothing(find):
    search = find(like=BOTH)
    search.answer({"2020/0-0.jpg": "blue"})
    search.remove("blue")
    assert "2020/0-0.jpg" in search.page("red", 40).id.tolist()


def test_answers_outlast_replacing_all_labelled_images(start):
    run = start()
    answer(run, [0], "relevant", "red")
    for number, file in enumerate(sorted(Path("birds").glob("*/*.jpg"))):
        photo(["red", "=green", "blue"].index(file.parent.name), 5000 + number).save(file)
    again = start()
    assert Feedback.of(again.labels.history(), again.task).verdicts[0].names == ("red",)


def test_merging_a_new_class_in_keeps_the_rejections(find):
    search = find()
    rejected = search.page(size=16).id[::2].tolist()
    until_done(search)
    search.answer(dict.fromkeys(rejected))
    search.add("crimson", like="birds/red/1.jpg")
    search.merge("crimson", "red")
    scores = search.scores.set_index("id").loc[rejected]
    assert scores.rejected.all()
    assert scores.selected_as.isna().all()


def test_a_class_comes_back_whole_after_merging_renaming_and_removing(find):
    search = find(like=BOTH | {"=green": "birds/=green/0.jpg"})
    for name in BOTH:
        answer_page(search, name, size=8)
    search.merge("blue", "red")
    search.rename("red", "purple")
    search.remove("purple")
    Search.open(search.path).add("purple")
    assert confirmed(search)["purple"] == 16
    for _ in range(4):
        Search.open(search.path).undo_class_change()
    assert confirmed(search) == {"red": 8, "blue": 8, "=green": 0}


def test_a_photo_of_two_classes_is_counted_and_exported_for_each(find, no_model):
    search = find(like=BOTH)
    search.answer({"2020/0-0.jpg": ["red", "blue"], "2021/0-3.jpg": "red"})
    search.answer({"2021/0-3.jpg": "blue"})
    assert confirmed(search) == {"red": 2, "blue": 2}
    out = odstkit.export(search)
    assert all((out / "images" / name / "0-0.jpg").exists() for name in BOTH)


def test_two_rows_of_a_table_give_a_photo_two_classes(find):
    search = find(like=BOTH)
    pd.DataFrame({"id": "2020/0-0.jpg", "answer": "yes", "class": list(BOTH)}).to_csv("two.csv", index=False)
    assert search.labels.import_csv("two.csv", search.pool) == 2
    assert confirmed(search) == {"red": 1, "blue": 1}


def test_a_table_of_answers_carries_them_whole_to_another_store(find):
    first, second = find(like=BOTH), find(like=BOTH, out="searches/other")
    first.answer({"2020/0-0.jpg": ["red", "blue"], "2021/0-3.jpg": None})
    first.labels.export_csv("answers.csv")
    tag("roll/2020/0-0.jpg", "five stars")
    second.grow()
    second.labels.import_csv("answers.csv", second.pool)
    assert second.state.feedback.verdicts == first.state.feedback.verdicts


def test_an_answer_is_about_the_picture_that_was_shown(find):
    search = find()
    id = search.page().id[0]
    shutil.move(Path("roll", id), "shown.jpg")
    photo(3, 77).save(Path("roll", id))
    search.grow()
    search.answer({id: "red"})
    assert confirmed(search) == {"red": 0}
    shutil.move("shown.jpg", "roll/back.jpg")
    search.grow()
    assert search.scores.dropna(subset="confirmed_as").id.tolist() == ["back.jpg"]


def test_a_run_keeps_its_answers_about_tagged_photos(start):
    run = start()
    answer(run, [0], "ood")
    tag(Path("roll", run.task.pool.ids[0]), "holiday")
    again = start()
    assert Feedback.of(again.labels.history(), again.task).rejected.tolist() == [0]


@pytest.mark.parametrize("again", [True, False])
def test_giving_a_rejected_photo_as_an_example_confirms_it(find, again):
    search = find()
    search.answer({"2020/0-0.jpg": None})
    if again:
        search = find(like={"red": "roll/2020/0-0.jpg"})
    else:
        search.add("red", like="roll/2020/0-0.jpg")
    assert confirmed(search) == {"red": 1}
    search.answer({"2020/0-0.jpg": None})
    assert confirmed(Search.open(search.path)) == {"red": 0}


def test_after_new_photos_each_class_needs_answers_of_its_own(find):
    for file in Path("roll").glob("*/2-*.jpg"):
        file.rename(file.name)
    search = until_done(find(like=BOTH))
    for file in Path().glob("2-*.jpg"):
        file.rename(Path("roll", file.name))
    search.grow()
    page = search.page("red", size=80)
    search.answer({id: None for id in page.id if colour(id) is None})
    assert search.progress.done.to_dict() == {"red": True, "blue": False}


def test_a_store_that_is_moved_while_it_is_in_use_is_not_started_anew(task):
    labeller = odstkit.widgets.OodLabeller(task, page_size=5)
    labeller.confirm()
    path = labeller.store.path
    path.rename("moved.sqlite")
    with pytest.raises(OdstError, match="has been moved or deleted"):
        labeller.confirm()
    assert not path.exists()
