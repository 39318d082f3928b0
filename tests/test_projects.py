"""Answers belong to a project, follow it, and mean the same to every reader."""

import shlex
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import answer, photo, training_set

import odstkit
from odstkit import LabelStore, OdstError, Run, widgets
from odstkit.cli import main
from odstkit.labels.feedback import Feedback
from odstkit.methods.nsst import NoisyStudent, without_classes
from odstkit.methods.purity import Background
from odstkit.runs.notices import notices

pytestmark = pytest.mark.usefixtures("no_model")


def said(run):
    return Feedback.of(run.labels.history(), run.task)


def exported(run):
    table = pd.read_csv(odstkit.export(run, "out") / "selection.csv")
    return dict(zip(map(run.task.pool.ids.index, table["id"]), table["label"], strict=True))


def rows_of(run, colour):
    return np.flatnonzero([id[5] == str(colour) for id in run.task.pool.ids])


def write_classes(folder, colours, first_seed):
    for name, colour in colours.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(16):
            photo(colour, first_seed + 100 * colour + number).save(f"{folder}/{name}/{number}.jpg", quality=95)


def test_two_projects_with_the_same_folder_and_class_names_share_no_answers(start):
    write_classes("first/train", {"a": 0, "b": 1}, 1000)
    write_classes("second/train", {"a": 2, "b": 1}, 2000)
    first = start("first/train", out="runs/first")
    answer(first, rows_of(first, 2), "ood")
    second = start("second/train", out="runs/second")
    assert not len(second.feedback(0))
    assert np.isin(rows_of(second, 2), second.select(0).index).sum() >= 10
    answer(second, rows_of(second, 0)[:5], "ood")
    assert [len(said(Run.open(run.path))) for run in (first, second)] == [20, 5]


def test_a_rejection_says_nothing_of_a_class_that_is_added_later(start):
    Path("birds/blue").rename("blue")
    before = start(out="runs/before")
    answer(before, blue := rows_of(before, 2), "ood")
    Path("blue").rename("birds/blue")
    after = start(out="runs/after")
    assert {verdict.rejected for verdict in said(after).verdicts.values()} == {frozenset({"red", "=green"})}
    found = [name for row, name in exported(after).items() if row in blue]
    assert len(found) >= 10
    assert set(found) == {"blue"}
    assert set(blue) <= set(said(before).rejected)


def test_answers_follow_a_renamed_folder_and_renamed_or_swapped_classes(start):
    before = start()
    answer(before, [0], "relevant", "red"), answer(before, [1], "relevant", "blue"), answer(before, [2], "ood")
    Path("birds/red").rename("birds/crimson"), Path("birds/blue").rename("birds/red"), Path("birds").rename("fowl")
    after = start("fowl")
    assert [each.name for each in after.feedback(0).verdicts.values()] == ["crimson", "red", None]
    answer(after, [3], "relevant", "crimson")
    assert [each.name for each in said(before).verdicts.values()] == ["red", "blue", None, "red"]
    assert said(after).rejected.tolist() == [2]


def test_answers_follow_a_copied_run_and_a_moved_project(start, tmp_path_factory, monkeypatch):
    run = start()
    answer(run, rejected := run.select(0).index[:4], "ood")
    copy = shutil.copytree(run.path, tmp_path_factory.mktemp("elsewhere") / "run")
    assert set(odstkit.resume(copy, rounds=1).feedback(1).rejected) == set(rejected)
    Path("moved").mkdir(), Path("runs").rename("moved/runs"), Path("labels").rename("moved/labels")
    assert len(said(Run.open("moved/runs/birds/odst-0"))) == 4


def test_answers_of_a_project_with_new_labelled_images_are_pointed_to_and_can_be_attached(start):
    answer(start(), [0, 1], "ood")
    write_classes("better", {"red": 0, "=green": 1, "blue": 2}, 3000)
    run = start("better")
    [notice] = notices(run)
    assert not len(said(run))
    assert main(shlex.split(notice.split("`")[1])[1:]) == 0
    assert said(run).rejected.tolist() == [0, 1]


@pytest.mark.parametrize("loss", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_lost_store_is_an_error_with_a_way_on(start, loss, capsys):
    run = start()
    answer(run, run.select(0).index[:4], "ood")
    wanted = exported(odstkit.resume(run, rounds=1))
    loss(run.labels.path)
    for command in (["export", "--out", "out"], ["resume", "--rounds", "2"], ["report"], ["labels"]):
        assert main([command[0], str(run.path), *command[1:]]) == 1
        assert "--recover" in capsys.readouterr().err
    assert main(["labels", str(run.path), "--recover"]) == 0
    assert exported(run) == wanted


@pytest.mark.parametrize(("format", "release"), [(1, "release_0_1"), (2, "release_0_2")])
def test_an_older_store_is_upgraded_whole_and_a_copy_is_kept(tmp_path, format, release):
    def rows(path):
        with closing(sqlite3.connect(path)) as database:
            found = database.execute("SELECT hash, id, drawn, answer FROM answers ORDER BY rowid").fetchall()
            return database.execute("PRAGMA user_version").fetchone()[0], found

    shutil.unpack_archive(next((Path(__file__).parent / release).glob("*.tar.*")), tmp_path, filter="data")
    _, before = rows("labels/birds.sqlite")
    for _ in range(2):
        assert LabelStore("labels/birds.sqlite").labels()
    assert rows("labels/birds.sqlite") == (4, before)
    assert rows(f"labels/birds.sqlite.format-{format}") == (format, before)
    assert len(list(Path("labels").glob("birds.sqlite.*"))) == 1


@pytest.mark.parametrize("labelled", ["birds/red", "birds"])
def test_imported_relevant_images_are_confirmed_or_offered_for_their_class(start, labelled):
    run = start(labelled)
    rows = np.setdiff1d(rows_of(run, 3), run.select(0).index)[:5]
    Path("a.csv").write_text("id,answer\n" + "".join(f"{id},relevant\n" for id in run.task.pool.ids_at(rows)))
    assert main(["labels", str(run.path), "--import", "a.csv"]) == 0
    if labelled == "birds":
        review = widgets.Review(run, page_size=5)
        assert set(review.page) == set(rows)
        assert not len(said(run).confirmed[0])
        review.confirm({row: {"answer": "relevant", "name": "red"} for row in rows})
    assert [exported(run).get(row) for row in rows] == ["red"] * 5


def test_a_class_given_in_the_labeller_teaches_and_is_exported(run):
    labeller = widgets.OodLabeller(run, page_size=30)
    row = np.setdiff1d(labeller.page, run.select(run.best).index)[0]
    labeller.confirm({row: {"answer": "relevant", "name": "blue"}})
    assert exported(run)[row] == "blue"
    data = training_set(odstkit.resume(run, rounds=3), 3)
    assert data.labels[len(run.task.labelled) :].tolist() == [2]
    assert len(data.excluded) == 29


def test_an_unmarked_tile_never_overrides_a_flag(run):
    review, gallery = widgets.Review(run, page_size=10), widgets.SelectionGallery(run)
    row = np.intersect1d(review.page, gallery._pager.ranked.rows)[0]
    gallery.flag([row])
    review.confirm()
    assert row not in exported(run)
    assert row not in review.feedback.confirmed[0]
    assert gallery.flagged.tolist() == [row]

    answer(run, [row], "relevant", "blue")  # A person's later word does.
    assert exported(run)[row] == "blue"
    assert not len(gallery.flagged)


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_kernels_with_one_page_the_one_that_marks_is_heard(task, order):
    marking, passing = (widgets.OodLabeller(task, page_size=6) for _ in range(2))
    row = marking.page[0]
    for labeller, marks in [(marking, {row: {"answer": "relevant", "name": "blue"}}), (passing, {})][::order]:
        labeller.confirm(marks)
    assert passing.counts == {"ood": 5, "relevant": 1, "unsure": 0}
    assert Feedback.of(passing.store.history(), task).confirmed[0].tolist() == [row]


def test_known_negatives_from_outside_the_pool_teach_or_are_named(start):
    Path("birds/blue").rename("blue")
    without, given = (
        start(out=name, rounds=1, **more) for name, more in [("without", {}), ("given", {"ood_validation": "blue"})]
    )
    scores = [odstkit.predict(run, "blue")["score"].mean() for run in (without, given)]
    assert len(training_set(given, 1).excluded) == 16
    assert scores[1] < scores[0]
    assert not notices(given)
    assert "16 images of --ood-validation are not used" in notices(start(out="unused", ood_validation="blue"))[0]
    assert "--ood-test are not used" in notices(start(out="untested", ood_test="blue"))[0]


@pytest.mark.parametrize(("method", "purity"), [("odst", None), ("nsst", None), ("odst", 0.8)])
def test_rejected_images_are_in_every_batch_however_large_the_pool(task, method, purity, monkeypatch):
    run = Run(replace(task, truth=None), method, purity=purity, rounds=1, steps=20)
    answer(run, [5, 6], "ood")
    run.select(0)
    student = Background if purity else NoisyStudent
    drawn, loss = [], student.loss

    def watched(self, model, batch, step):
        drawn.append(len(batch["negatives"].rows))
        return loss(self, model, batch, step)

    monkeypatch.setattr(student, "loss", watched)
    run.score(1)  # Under the purity rule, the models that rank the pool are the two folds'.
    assert len(drawn) == (40 if purity else 20)
    assert min(drawn) >= 1


def test_the_target_of_a_known_negative_by_hand():
    excluded = torch.tensor([[True, False, False, False], [True, True, True, True], [False, False, False, True]])
    found = without_classes(torch.tensor([[0.85, 0.05, 0.05, 0.05]] * 3), excluded)
    assert found.numpy() == pytest.approx(np.array([[0.25] * 4, [0.25] * 4, [0.85, 0.05, 0.05, 0.05]]))


def test_a_table_of_answers_about_other_classes_is_refused(start):
    Path("birds/blue").rename("blue")
    first, second = start(), start("blue")
    answer(first, [0], "ood")
    first.labels.export_csv("a.csv")
    with pytest.raises(OdstError, match="has none of those classes"):
        second.labels.import_csv("a.csv", second.task.pool)
