"""Places in answers."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from odstkit import OdstError
from odstkit.labels import Box, Feedback, LabelStore, Shown
from odstkit.labels.history import HistoryReader
from odstkit.labels.merging import merge_store, unmerge_store

IMAGE, LEFT, RIGHT = Shown("a.jpg", 1, 2), Box(0, 0.25, 0.5, 1), Box(0.5, 0, 1, 1 / 3)


def confirm(store, box=None, image=IMAGE):
    return store.add(image.confirmed("review", ["cat"], None, boxes={"cat": box}))


def test_a_box_in_pixels_becomes_shares():
    assert Box.of((0, 25, 100, 100), "a.jpg", (200, 100)) == LEFT
    assert Box.of((50, 50), "a.jpg", (200, 100)) == (0.25, 0.5, 0.25, 0.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((0, 0, 100, 200), r"not inside a.jpg, which reaches from \(0, 0\) to \(200, 100\)"),
        ((-1, 5), "not inside"),
        ((50, 50, 20, 60), "is empty"),
        ((50, 50, 50, 50), "is empty"),
        ((1, 2, 3), "four numbers"),
        ((1, 2, 3, np.nan), "four numbers"),
        ("left", "four numbers"),
    ],
)
def test_a_bad_box_is_refused(given, message):
    with pytest.raises(OdstError, match=message):
        Box.of(given, "a.jpg", (200, 100))


def test_a_box_lasts_until_it_is_corrected_or_its_class_is_taken_back():
    store, reader = LabelStore("a.sqlite"), HistoryReader()
    confirm(store, LEFT)
    store.undo(confirm(store, RIGHT))
    assert reader.read(store)[-1].box == LEFT
    confirm(store)
    assert reader.read(store)[-1].box == LEFT
    store.add([IMAGE.answer("review", "ood")])
    confirm(store)
    assert reader.read(store)[-1].box is None


def test_a_page_with_a_bad_box_saves_nothing():
    store = LabelStore("a.sqlite")
    with pytest.raises(OdstError, match="not inside"):
        confirm(store, Box(0, 0, 2, 1))
    with pytest.raises(OdstError, match="not confirmed"):
        store.add([IMAGE.answer("review", "ood")._replace(box=LEFT)])
    assert not store.history()


def test_boxes_go_through_a_merge_and_a_table():
    ours = LabelStore("a.sqlite")
    confirm(ours, LEFT)
    theirs = LabelStore(shutil.copy("a.sqlite", "b.sqlite"))
    confirm(theirs, RIGHT)
    confirm(theirs, Box(0.5, 0.5, 0.5, 0.5), Shown("b.jpg", 3, 4))
    number, _ = merge_store(theirs, ours)
    ours.export_csv("a.csv")
    assert [LabelStore("c.sqlite").import_csv("a.csv") for _ in range(2)] == [2, 0]
    assert [each.box for each in LabelStore("c.sqlite").answers()] == [RIGHT, (0.5,) * 4]
    unmerge_store(ours, number)
    assert [each.box for each in ours.answers()] == [LEFT]
    Path("a.csv").write_text(Path("a.csv").read_text().replace("1.0", "640"))
    with pytest.raises(OdstError, match=r"Row 2 .* as shares"):
        ours.import_csv("a.csv")


def test_a_result_gives_the_boxes_of_its_answers(run):
    boxed, clicked = Shown.of(run.task.pool, np.arange(2))
    run.labels.add(boxed.confirmed("review", run.classes[:2], None, boxes={run.classes[1]: LEFT}))
    run.labels.add(clicked.confirmed("review", run.classes[:1], None, boxes={run.classes[0]: Box(0, 0, 0, 0)}))
    result = run.result()
    np.testing.assert_array_equal(result.boxes([0, 0, 1, 2], [1, 0, 0, 0]), [LEFT, *np.full((3, 4), np.nan)])
    result.answers.save(Path("labels.json"))
    assert Feedback.load(Path("labels.json"), run.classes).boxes == {(0, 1): LEFT, (1, 0): (0, 0, 0, 0)}
