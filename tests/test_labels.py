"""The label store, and what runs do with its labels."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import training_set

import odstkit
from odstkit import LabelStore, OdstError, Run
from odstkit.cli import main
from odstkit.labels import Answer, Feedback, Label
from odstkit.training.streams import Sampler


def say(run_or_task, store, rows, drawn, answer=None, name=None):
    """Put labels in a store: the truth's, unless an answer is given."""
    task = getattr(run_or_task, "task", run_or_task)
    labels = [each.label for _, each in Feedback.simulate(np.asarray(rows), drawn, task).answers]
    store.add([Answer(label._replace(answer=answer, name=name) if answer else label) for label in labels])


@pytest.fixture
def drawn(monkeypatch):
    """The pool rows that each trained model has seen."""
    seen, fetch = [], Sampler.fetch
    monkeypatch.setattr(
        Sampler, "fetch", lambda self, rows: (seen.extend(rows - self.first_pool_row), fetch(self, rows))[1]
    )
    return seen


def test_the_latest_answer_counts_and_undo_brings_back_the_one_before():
    store, first = LabelStore("a.sqlite"), Label(2**64 - 1, "x'); DROP TABLE answers; --", "random", "ood")
    flag, second = first._replace(drawn="flag", answer="mistake"), first._replace(answer="relevant", name="cat")
    store.add([Answer(first), Answer(flag)])
    action = store.add([Answer(second), Answer(flag._replace(answer="withdrawn"))])
    assert LabelStore("a.sqlite").labels() == [second]
    store.undo(action)
    assert store.labels("random") == [first]
    assert [each.label for each in store.history([first.hash])] == [first, flag]


def test_writers_at_once_lose_nothing():
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: LabelStore("a.sqlite").add([Answer(Label(n, "", "random", "ood"))]), range(60)))
    assert sorted(label.hash for label in LabelStore("a.sqlite").labels()) == list(range(60))


def test_a_newer_or_damaged_store_is_refused():
    sqlite3.connect("new.sqlite").execute("PRAGMA user_version = 9").connection.close()
    Path("bad.sqlite").write_text("no database " * 100)
    for name, message in [("new.sqlite", "Upgrade odstkit"), ("bad.sqlite", "not a database")]:
        with pytest.raises(OdstError, match=message):
            LabelStore(name).labels()


def test_csv_round_trip_keeps_text_as_text():
    labels = [Label(12345, "=1+1.png", "random", "relevant", "@cat"), Label(7, "'é, b.png", "flag", "mistake")]
    LabelStore("a.sqlite").add([Answer(label) for label in labels])
    LabelStore("a.sqlite").export_csv("a.csv")
    assert ",'=1+1.png," in Path("a.csv").read_text()
    assert [LabelStore("b.sqlite").import_csv("a.csv") for _ in range(2)] == [2, 0]
    assert LabelStore("b.sqlite").labels() == labels


def test_a_table_by_id_is_imported_whole_or_not_at_all(run, capsys):
    first, second = run.task.pool.ids[:2]
    Path("a.csv").write_text(f"My labels\n\nID;Answer\n{first};Out-of-distribution\n;\n{second};maybe\n")
    assert main(["labels", str(run.path), "--import", "a.csv"]) == 1
    assert "Row 6" in capsys.readouterr().err
    assert not run.labels.labels()
    Path("a.csv").write_text(Path("a.csv").read_text().replace("maybe", "Unsure"))
    assert main(["labels", str(run.path), "--import", "a.csv", "--export", "b.csv"]) == 0
    assert [label[1:4] for label in run.labels.labels()] == [(first, "imported", "ood"), (second, "imported", "unsure")]


def test_odst_plus_uses_enough_random_labels_and_keeps_them_out_of_training(task, drawn, capsys):
    store, rows = odstkit.label_store(task), np.arange(0, 600, 10)
    say(task, store, rows[:39], "random")
    say(task, store, np.arange(1, 99, 2), "flag", "mistake")
    few = Run(task, "odst+", out="runs/few")
    assert len(few.feedback(0).ood) == 0
    assert "39 OOD labels are too few for alpha 0.9" in capsys.readouterr().out
    with pytest.raises(OdstError, match="39 labelled outliers are too few"):
        Run(replace(task, ood_validation=None), "nsst+").fit()

    say(task, store, rows[39:], "random")
    run = Run(task, "odst+", steps=60)
    wanted = np.quantile(run.score(0).log_odds()[rows], 0.9, axis=0, method="inverted_cdf")
    assert run.select(0).ood_threshold == pytest.approx(wanted)
    assert run.feedback(0).ood.tolist() == rows.tolist()
    drawn.clear()
    run.train(1)
    assert len(set(drawn)) > 500
    assert set(drawn).isdisjoint(rows)

    say(task, store, [598], "random")
    assert [len(run.feedback(round).ood) for round in (0, 1)] == [60, 61]
    assert len(few.feedback(0).ood) == 0
    assert len(Run(task, "odst").feedback(0).ood) == 0


def test_simulated_labels_stay_in_their_run_and_never_mix(task):
    say(task, odstkit.label_store(task), np.arange(50), "random")
    run = odstkit.run(task, "odst+", ood_labels=45, rounds=0)
    assert run.feedback(0).simulated
    assert len(run.feedback(0).ood) == 45
    assert len(run.labels.labels()) == 50
    assert "45 simulated answers" in (run.path / "report.html").read_text()


@pytest.mark.parametrize("purity", [None, 0.8])
def test_the_next_round_learns_from_a_review(task, purity, drawn, capsys):
    run = Run(task, purity=purity, rounds=0).fit()
    rejected, flagged, corrected = run.select(0).index[:3]
    missed = np.setdiff1d(np.flatnonzero(task.truth < 0), run.select(0).index)[0]
    say(run, run.labels, [rejected], "review", "ood")
    say(run, run.labels, [flagged], "flag", "mistake")
    say(run, run.labels, [corrected, missed], "review", "relevant", "blue")
    odstkit.resume(run)
    assert "about 4 images came after" in capsys.readouterr().out

    run = odstkit.resume(run, rounds=1)
    chosen = dict(zip(run.select(1).index, run.select(1).label, strict=True))
    assert chosen[corrected] == chosen[missed] == 2
    assert rejected not in chosen
    assert flagged not in chosen
    data = training_set(run, 1)
    assert data.labels[18:].tolist() == [2, 2]
    assert {flagged, corrected} <= set(data.withheld)
    assert rejected in data.withheld
    assert rejected not in data.selected
    assert rejected in run.select(0).index


def test_simulated_reviews_add_up_to_the_number_asked_for(task):
    run = Run(task, purity=0.8, review=25, steps=15).fit()
    assert run.metrics["reviewed"].tolist() == [0, 12, 25]
    assert not run.labels.path.exists()
    said, selection = run.feedback(2), run.select(2)
    assert set(said.rejected).isdisjoint(selection.index)
    assert set(said.confirmed[0]) <= set(selection.index)
