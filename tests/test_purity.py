"""The purity rule in a run. Its formulas are tested with the other stages."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import tiny_task

import odstkit
from odstkit import Run
from odstkit.training import Inputs
from odstkit.training.loop import Trainer
from odstkit.training.neighbours import Neighbours
from odstkit.training.streams import Sampler


@pytest.mark.parametrize("frozen", [False, True])
def test_no_image_is_scored_by_a_model_that_trained_on_it(task, backbone, empty_cache, monkeypatch, frozen):
    empty_cache()
    seen, fetch, fit, current = {}, Sampler.fetch, Trainer.fit, []

    def watched(self, rows):
        images = task.pool if self.stream.source == "pool" else images_of[self.data.labelled]
        if current[-1].startswith("fold"):
            seen.setdefault(current[-1], set()).update(images.hashes_at(rows).tolist())
        return fetch(self, rows)

    def recorded(self, images, *rest):
        images_of[found := rows_of(self, images, *rest)] = images
        return found

    images_of, rows_of = {}, Inputs.rows
    monkeypatch.setattr(Inputs, "rows", recorded)
    monkeypatch.setattr(Trainer, "fit", lambda self, what: (current.append(self.folder.name), fit(self, what)))
    monkeypatch.setattr(Sampler, "fetch", watched)
    model = {"model": backbone, "neighbours": 0, "lr": 0.03} if frozen else {}
    run = Run(task, purity=0.8, rounds=1, review=20, steps=30, **model).fit()
    folds = run.steps.models.folds
    assert len(seen) == (5 if frozen else 2)
    assert len(folds.known) == (78 if frozen else 60)
    for number in range(len(seen)):
        model, pool = run.steps.model(1, number + 1), folds.pool_rows(number + 1)
        known = np.flatnonzero(folds.of("known", np.arange(len(folds.known))) == number + 1)
        held_out = {*task.pool.hashes_at(pool).tolist(), *folds.known.hashes_at(known).tolist()}
        assert seen[f"fold-{number + 1}"].isdisjoint(held_out)
        assert len(seen[f"fold-{number + 1}"]) > 300
        logits = model(model.prepare(run.steps.models.inputs.pool[pool])).detach()
        assert run.score(1).logits[pool] == pytest.approx(logits.numpy(), abs=1e-4)


def test_the_rule_meets_its_target_and_names_itself(tmp_path):
    run = odstkit.run(tiny_task(tmp_path, validation=200, relevant=600), purity=0.9, rounds=1)
    row = run.metrics.iloc[run.best]
    assert row["precision"] > 0.85
    assert row["recall"] > 0.25
    assert 450 < row["estimated_relevant"] < 750
    assert row["rule"] == "purity"
    assert "purity rule, target 0.9" in (run.path / "report.html").read_text()


def test_a_quota_beyond_the_pools_supply_is_warned_of(task, finished):
    greedy = odstkit.run(task, quota=20, rounds=0)
    assert "exceeds what the pool can supply" in (greedy.path / "report.html").read_text()
    assert greedy.estimate().purity == pytest.approx(greedy.metrics["precision"][0], abs=0.15)
    assert not any("exceeds" in warning for warning in finished["odst"].estimate(0).warnings)


def test_a_model_that_never_saw_outliers_gives_no_estimate(finished):
    assert finished["odst"].estimate().purity is not None
    assert finished["nsst"].estimate().purity is None
    assert finished["nsst"].metrics["estimated_purity"].isna().all()


def test_the_purity_of_such_a_method_is_judged_by_models_that_have_seen_them(task):
    row = odstkit.Run(task, "nsst", purity=0.9, rounds=0).evaluate(0)
    assert row["selected"] > 20
    assert row["precision"] > 0.85


def test_too_little_validation_data_gives_no_estimate_and_no_selection(task):
    run = odstkit.run(replace(task, validation=task.validation.subset(np.arange(9))), purity=0.9, rounds=0)
    assert run.estimate().relevant is None
    assert "too few" in run.estimate().warnings[0]
    assert not len(run.select(0))


def test_neighbours_agree_with_scikit_learn(task, backbone):
    from sklearn.neighbors import NearestNeighbors

    pool, rows = Run(task, model=backbone).steps.models.inputs.pool, np.arange(720)
    features = pool[rows]
    wanted = NearestNeighbors(n_neighbors=5, metric="cosine").fit(features - features.mean(dim=0)).kneighbors()[1]
    found = (neighbours := Neighbours(pool, 5, np.arange(len(pool)))).of(features, rows)
    assert np.mean(np.sort(found) == np.sort(wanted)) > 0.99
    assert neighbours.smooth(features, found)[0] == pytest.approx((features[0] + features[found[0]].mean(dim=0)) / 2)
