"""The purity rule in a run. Its formulas are tested with the other stages."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import tiny_task

import odstkit
from odstkit import Run
from odstkit.selftrain.estimate import estimate
from odstkit.stages import Scores, select
from odstkit.stages.diagnostics import checked_fit
from odstkit.stages.purity import HeldOut, pool_cut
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

    def recorded(self, images, what):
        images_of[found := rows_of(self, images, what)] = images
        return found

    images_of, rows_of = {}, Inputs.rows
    monkeypatch.setattr(Inputs, "rows", recorded)
    monkeypatch.setattr(Trainer, "fit", lambda self, what: (current.append(self.folder.name), fit(self, what)))
    monkeypatch.setattr(Sampler, "fetch", watched)
    model = {"model": backbone, "neighbours": 0, "lr": 0.03} if frozen else {}
    run = Run(task, purity=0.8, rounds=1, review=20, steps=30, **model).fit()
    folds = run.steps.models.folds
    assert len(seen) == (5 if frozen else 2) and len(folds.known) == (78 if frozen else 60)
    for number in range(len(seen)):
        model, pool = run.steps.model(1, number + 1), folds.pool_rows(number + 1)
        known = np.flatnonzero(folds.of("known", np.arange(len(folds.known))) == number + 1)
        held_out = {*task.pool.hashes_at(pool).tolist(), *folds.known.hashes_at(known).tolist()}
        assert seen[f"fold-{number + 1}"].isdisjoint(held_out) and len(seen[f"fold-{number + 1}"]) > 300
        logits = model(model.prepare(run.steps.models.inputs.pool[pool])).detach()
        assert run.score(1).logits[pool] == pytest.approx(logits.numpy(), abs=1e-4)


def test_the_rule_meets_its_target_and_names_itself(tmp_path):
    run = odstkit.run(tiny_task(tmp_path, validation=200, relevant=600), purity=0.9, rounds=1)
    row = run.metrics.iloc[run.best]
    assert row["precision"] > 0.85 and row["recall"] > 0.25 and 450 < row["estimated_relevant"] < 750
    assert row["rule"] == "purity" and "purity rule, target 0.9" in (run.path / "report.html").read_text()


def test_the_last_round_is_reported_unless_accuracy_has_clearly_fallen(task):
    rule = Run(task, purity=0.9).rule
    for accuracies, wanted in (([0.9, 0.92, 0.88], 2), ([0.9, 0.89, 0.7], 1), ([None] * 3, 2)):
        rows = [{"round": n, "validation_accuracy": each, "selected": 9} for n, each in enumerate(accuracies)]
        assert rule.reported(rows, 60) == wanted


def test_a_quota_beyond_the_pools_supply_is_warned_of(task, finished):
    greedy = odstkit.run(task, quota=20, rounds=0)
    assert "exceeds what the pool can supply" in (greedy.path / "report.html").read_text()
    assert greedy.estimate().purity == pytest.approx(greedy.metrics["precision"][0], abs=0.15)
    assert not any("exceeds" in warning for warning in finished["odst"].estimate(0).warnings)


def test_an_estimate_from_a_model_that_never_saw_outliers_is_doubted(finished):
    doubted = {name: "never taught" in str(run.estimate().warnings) for name, run in finished.items()}
    assert not doubted["odst"] and (doubted["nsst"] or "looks broken" in str(finished["nsst"].estimate().warnings))


@pytest.mark.parametrize(
    ("relevant", "mean", "warning"),
    [(1000, 4, None), (3000, 3.5, "looks broken"), (0, 4, "next to nothing"), (60_000, 4, "most of the pool")],
)
def test_warnings_on_known_score_distributions(relevant, mean, warning):
    random = np.random.default_rng(0)

    def scores(values):
        return Scores(np.stack([values, values - 50, values - 50, 0 * values], axis=1), 3)

    pool = scores(np.concatenate([random.normal(0, 1, 30_000), random.normal(mean, 1, relevant)]))
    known = scores(random.normal(4, 1, 500))
    fit = checked_fit(held := HeldOut(pool, known, np.zeros(500, int)), "abc")
    selection = select(pool, np.full(3, pool_cut(pool, fit.curve, 0.7)), quota=len(pool))
    warnings = estimate(replace(selection, quota=0), "abc", held, fit, random).warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_too_little_validation_data_gives_no_estimate_and_no_selection(task):
    run = odstkit.run(replace(task, validation=task.validation.subset(np.arange(9))), purity=0.9, rounds=0)
    assert run.estimate().relevant is None and "too scant" in run.estimate().warnings[0] and not len(run.select(0))


def test_neighbours_agree_with_scikit_learn(task, backbone):
    from sklearn.neighbors import NearestNeighbors

    pool, rows = Run(task, model=backbone).steps.models.inputs.pool, np.arange(720)
    features = pool[rows]
    wanted = NearestNeighbors(n_neighbors=5, metric="cosine").fit(features - features.mean(dim=0)).kneighbors()[1]
    found = (neighbours := Neighbours(pool, 5)).of(features, rows)
    assert np.mean(np.sort(found) == np.sort(wanted)) > 0.99
    assert neighbours.smooth(features, found)[0] == pytest.approx((features[0] + features[found[0]].mean(dim=0)) / 2)
