"""What `predict` and the standalone model accept."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import answer

import odstkit
from odstkit import OdstError
from odstkit.labels.sampling import review_order
from odstkit.runs.acceptance import Decide
from odstkit.stages import Acceptance, Scores
from odstkit.stages.selection import cut_for_counts


def test_the_cut_for_a_count_by_hand():
    logits = np.array([[3, 0], [1, 0], [2, 0], [0, 4.0]])
    assert cut_for_counts(Scores(logits, 2), np.array([2, 0])) == pytest.approx([2, np.inf])


def test_under_the_papers_rule_the_pool_images_that_are_accepted_are_the_selection(finished, task):
    run = finished["odst"]
    accepted = odstkit.predict(run, task.pool)["accepted"]
    assert np.flatnonzero(accepted).tolist() == sorted(run.select(run.best).index)
    assert odstkit.predict(run, task.pool, accept="recall")["accepted"].sum() > accepted.sum()


def right(table):
    return table["id"].str[5].map({"0": "red", "1": "=green", "2": "blue"}) == table["label"]


@pytest.mark.parametrize("hidden", [0, 64])
def test_under_the_purity_rule_what_is_accepted_meets_the_purity_whatever_the_rounds_own_model(start, hidden):
    table = odstkit.predict(start(rounds=1, steps=100, hidden=hidden), "roll")
    assert table["accepted"].sum() > 40
    assert right(table)[table["accepted"]].mean() > 0.85
    assert (table["confidence"] - right(table))[table["accepted"]].mean() == pytest.approx(0, abs=0.1)


def test_true_answers_never_make_the_model_accept_fewer_right_images(start):
    run = start(rounds=1)
    truth = [{"0": "red", "1": "=green", "2": "blue"}.get(id[5]) for id in run.task.pool.ids]
    recalls = []
    for count in (0, 40, 40, 40, 300):
        for row in review_order(run.ranking(run.best), run.select(run.best), run.answers.people(), count):
            answer(run, [row], "relevant" if truth[row] else "ood", truth[row])
        table = odstkit.predict(run := start(rounds=1), "roll")
        recalls.append(np.sum(right(table) & table["accepted"]) / 60)
        assert right(table)[table["accepted"]].mean() > 0.85
    assert len(run.answers.people()) == 300
    assert np.diff(recalls).min() >= -0.05
    assert recalls[-1] > 0.9


def test_a_method_without_a_selection_accepts_nothing_unless_asked(task, capsys):
    run = odstkit.Run(task, "supervised", steps=10).fit()
    assert not odstkit.predict(run, task.pool)["accepted"].any()
    assert "supervised makes no selection" in capsys.readouterr().out
    assert odstkit.predict(run, task.validation, accept="recall")["accepted"].mean() >= 0.95


def test_the_probabilities_by_hand():
    """The folds' log-odds are 1 and 3, so the curve gives 0.6. The own model's other class gets 0.6 * 0.2 / 0.8."""
    decide = Decide(Acceptance(np.array([2.0, 9.0]), True, np.array([[0, 4], [0.2, 1]])), 1.0, own_score=False)
    folds = [torch.tensor([[score, -99.0, 0.0]]) for score in (1, 3)]
    label, score, probabilities, accepted = decide(torch.tensor([[0.8, 0.2]]).log(), folds)
    assert (label.item(), accepted.item()) == (0, True)
    assert score.item() == pytest.approx(2)
    assert probabilities[0].tolist() == pytest.approx([0.6, 0.15])


def test_an_empty_selection_accepts_nothing_and_says_why(task, capsys):
    run = odstkit.run(task, purity=0.9, steps=1, lr=1e-9, rounds=0)
    assert not odstkit.predict(run, task.pool)["accepted"].any()
    assert "no score is known to be safe" in capsys.readouterr().out
    out = odstkit.export(run, "out", onnx=False)
    model = torch.export.load(out / "model.pt2").module()
    assert not model(torch.tensor(task.labelled[0]).permute(2, 0, 1)[None])[1]
    facts = json.loads(Path("out/export.json").read_text(), parse_constant=pytest.fail)
    assert facts["accepts_from_confidence"] == 1
    assert facts["estimate"]["too_weak"]


def test_an_unknown_way_to_accept_is_refused(finished, task):
    with pytest.raises(OdstError, match="Did you mean 'recall'"):
        odstkit.predict(finished["odst"], task.pool, accept="recal")
