"""Which round a run hands over, and handing over another."""

import json

import numpy as np
import pandas as pd
import pytest

import odstkit
from odstkit import OdstError
from odstkit.runs.migrations import with_improves
from odstkit.selftrain.handover import improves, ranking_merit
from odstkit.stages import NOTHING, HeldOut, Scores


def held(pool, known, labels=None):
    def scores(values):
        return Scores(np.stack([values, np.full(len(values), -99), np.zeros(len(values))], axis=1).astype(float), 2)

    return HeldOut(scores(pool), scores(known), np.array(labels or [0] * len(known)))


def test_the_merit_by_hand():
    """One image is at the top, one behind two unconfirmed ones, and one in a wrong class. Row 0 is confirmed."""
    found = ranking_merit(held([8, 7, 6, 1], [9, 5, 9], [0, 0, 1]), (np.array([0]), np.array([0])), depth=2)
    assert found == pytest.approx((1 + 0.5 + 0 + 1) / 4)


@pytest.mark.parametrize(
    ("rank", "changes", "newer_answers", "wanted"),
    [
        (20, {}, False, True),
        (80, {}, False, False),
        (52, {}, True, True),
        (80, {}, True, False),
        (20, {"too_weak": 1}, True, False),
        (20, {"validation_accuracy": 0.7}, True, False),
    ],
)
def test_a_round_improves_if_it_ranks_the_same_images_higher(rank, changes, newer_answers, wanted):
    old = {"round": 0, "too_weak": 0, "validation_accuracy": 0.95, "estimated_relevant": 100}
    rankings = [[held(-np.arange(200), [0.5 - place])] for place in (50, rank)]
    new = old | {"round": 1} | changes
    assert improves(new, old, rankings.__getitem__, (NOTHING, NOTHING), newer_answers, 60) == wanted


@pytest.mark.parametrize(
    ("selected", "weak", "reported"), [([500, 600, 700], [], 2), ([500, 600, 0], [2], 1), ([500, 9, 40], [], 0)]
)
def test_a_run_of_an_earlier_format_keeps_its_reported_round(selected, weak, reported):
    rows = [
        {"round": number, "selected": size, "too_weak": number in weak, "purity_low": 0.7, "validation_accuracy": 1}
        for number, size in enumerate(selected)
    ]
    assert [row["round"] for row in with_improves(rows, 60) if row["improves"]] == [reported]


def test_a_student_that_learns_nothing_is_not_handed_over(task):
    run = odstkit.Run(task, purity=0.9, rounds=1, student_schedules=[{"scale": 1e-3}]).fit()
    assert run.metrics["improves"].tolist() == [1, 0]
    assert run.best == 0


def test_any_finished_round_can_be_exported_and_predicted_with(run, no_model):
    other = 1 - min(run.best, 1)
    out = odstkit.export(run, round=other)
    assert pd.read_csv(out / "selection.csv")["id"].tolist() == run.task.pool.ids_at(run.select(other).index)
    assert json.loads((out / "export.json").read_text())["round"] == other
    accepted = odstkit.predict(run, run.task.pool, round=other)["accepted"]
    assert np.flatnonzero(accepted).tolist() == sorted(run.select(other).index)
    with pytest.raises(OdstError, match="rounds 0 to 2, and no round 3"):
        odstkit.export(run, round=3)
