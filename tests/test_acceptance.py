"""What `predict` and the standalone model accept."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import odstkit
from odstkit import OdstError
from odstkit.stages import Scores
from odstkit.stages.selection import cut_for_counts


def test_the_cut_for_a_count_by_hand():
    logits = np.array([[3, 0], [1, 0], [2, 0], [0, 4.0]])
    assert cut_for_counts(Scores(logits, 2), np.array([2, 0])) == pytest.approx([2, np.inf])


def test_under_the_papers_rule_the_pool_images_that_are_accepted_are_the_selection(finished, task):
    run = finished["odst"]
    accepted = odstkit.predict(run, task.pool)["accepted"]
    assert np.flatnonzero(accepted).tolist() == sorted(run.select(run.best).index)
    assert odstkit.predict(run, task.pool, accept="recall")["accepted"].sum() > accepted.sum()


def test_under_the_purity_rule_about_as_many_are_accepted_as_were_selected(start):
    run = start(rounds=1, steps=100, hidden=64)
    selection, table = run.select(run.best), odstkit.predict(run, "roll")
    accepted, names = table[table["accepted"]], {"0": "red", "1": "=green", "2": "blue"}
    ids = run.task.pool.ids_at(selection.index)
    purity = np.mean([names.get(id[5]) == run.classes[label] for id, label in zip(ids, selection.label, strict=True)])
    assert np.mean(accepted["id"].str[5].map(names) == accepted["label"]) > purity - 0.05
    assert 0.8 * len(selection) <= len(accepted) <= len(selection)


def test_a_model_that_ranks_worse_than_the_selection_accepts_half_and_says_so(start, capsys):
    run = start(rounds=1, steps=100)  # On these features, a linear head cannot stay undecided on grey.
    assert "what `predict` accepts may be less pure" in capsys.readouterr().out
    table = odstkit.predict(run, "roll")
    counts = table["label"][table["accepted"]].value_counts()[list(run.classes)].to_numpy()
    assert (counts >= run.select(run.best).counts / 2).all() and counts.sum() < 0.7 * len(run.select(run.best))


def test_an_empty_selection_accepts_nothing_and_says_why(task, capsys):
    run = odstkit.run(task, purity=0.9, steps=1, lr=1e-9, rounds=0)
    assert not odstkit.predict(run, task.pool)["accepted"].any()
    assert "because the run selected none" in capsys.readouterr().out
    out = odstkit.export(run, "out")
    model = torch.export.load(out / "model.pt2").module()
    assert not model(torch.tensor(task.labelled[0]).permute(2, 0, 1))[1]
    facts = json.loads(Path("out/export.json").read_text(), parse_constant=pytest.fail)
    assert facts["accepts_from_confidence"] == 1 and facts["estimate"]["too_weak"]


def test_an_unknown_way_to_accept_is_refused(finished, task):
    with pytest.raises(OdstError, match="Did you mean 'recall'"):
        odstkit.predict(finished["odst"], task.pool, accept="recal")
