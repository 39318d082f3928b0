"""The estimate's intervals and warnings, on scores from known distributions."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import answer

import odstkit
from odstkit import Run, stages
from odstkit.stages import Scores, diagnostics
from odstkit.stages.estimate import Estimate, right_by_curve, summarise
from odstkit.stages.purity import HeldOut, fit_purity, longest_as_pure, pool_cut
from odstkit.stages.uncertainty import leak_factors, likely_curves

NAMES = ("a", "b", "c")


def scores(values, labels):
    """Each image has the log-odds `values` for its class in `labels`."""
    logits = np.full((len(values), 4), -50.0)
    logits[:, 3], logits[np.arange(len(values)), labels] = 0, values
    return Scores(logits, 3)


def mixture(seed, relevant=(200, 200, 200), means=(4, 4, 4), held_out=30, outliers=10_000):
    """Outliers score N(0, 1), and the images of class k N(means[k], 1). Also gives the pool's truth."""
    random, means = np.random.default_rng(seed), np.array([*means, 0])
    truth, labels = np.repeat([0, 1, 2, -1], [*relevant, outliers]), np.repeat([0, 1, 2], held_out)
    pool = scores(random.normal(means[truth]), np.where(truth < 0, random.integers(3, size=len(truth)), truth))
    return HeldOut(pool, scores(random.normal(means[labels]), labels), labels), truth


def curve_of(held):
    return fit_purity(held.pool, held.score[held.right], len(held.labels))


def estimated(held):
    curve, random = curve_of(held), np.random.default_rng(0)
    selection = stages.select(held.pool, np.full(3, pool_cut(held.pool, curve, 0.9)), quota=len(held.pool))
    parts = [selection.score, *(selection.score[selection.label == label] for label in range(3))]
    curves = likely_curves(held, curve, random)
    right = [right_by_curve(each, score, random) for each, score in zip(curves, parts, strict=True)]
    return summarise(selection, NAMES, [each.count for each in curves], right), selection


def test_the_intervals_hold_and_are_narrow_enough_to_say_something():
    purity, count, widths = [], [], []
    for seed in range(20):
        held, truth = mixture(seed, means=(3.5,) * 3)
        found, selection = estimated(held)
        purity.append(found.purity_low <= np.mean(truth[selection.index] == selection.label) <= found.purity_high)
        count.append(found.low <= 600 <= found.high)
        widths.append(found.purity_high - found.purity_low)
    assert np.mean(purity) >= 0.85 and np.mean(count) >= 0.85 and np.mean(widths) < 0.3


def test_fewer_held_out_images_give_wider_intervals():
    few, many = (estimated(mixture(0, held_out=size)[0])[0] for size in (5, 100))
    assert few.high / few.low > many.high / many.low
    assert few.purity_high - few.purity_low > many.purity_high - many.purity_low


def test_a_students_count_is_raised_most_where_labels_are_few():
    few, many = (np.log(leak_factors(size, np.random.default_rng(0))).mean() for size in (25, 2500))
    assert (few, many) == pytest.approx((0.3 * np.sqrt(2 / np.pi), 0.03 * np.sqrt(2 / np.pi)), abs=0.02)


def test_each_class_has_its_own_count_and_a_class_that_is_mostly_missed_shows_it():
    held, truth = mixture(1, relevant=(600, 100, 300), means=(5, 5, 2), held_out=60)
    found, selection = estimated(held)
    table = found.by_class
    assert table["class"].tolist() == list(NAMES) and table["selected"].sum() == len(selection)
    assert ((table["relevant_low"] <= [600, 100, 300]) & (table["relevant_high"] >= [600, 100, 300])).all()
    recall = np.bincount(selection.label, truth[selection.index] == selection.label) / [600, 100, 300]
    assert recall[2] < 0.5 and table["recall_high"][2] < 0.8 < table["recall"][0]


def test_a_model_whose_best_scores_are_mostly_outliers_is_too_weak():
    held = mixture(0)[0]
    assert diagnostics.weakness(held, curve := curve_of(held), NAMES) is None
    assert "hardly higher" in diagnostics.weakness(held, replace(curve, middle=6, count=3000), NAMES)


def test_a_model_that_confuses_two_classes_is_too_weak_and_names_them():
    held = mixture(0)[0]
    held = held._replace(labels=np.where((held.labels < 2) & (np.arange(90) % 3 > 0), 1 - held.labels, held.labels))
    reason = diagnostics.weakness(held, curve_of(held), NAMES)
    assert "too weak" in reason and "confuses 'a' with 'b'" in reason


def test_thin_evidence_is_warned_of_only_when_it_is_thin():
    sure, unsure = (Estimate(purity=0.9, purity_low=low) for low in (0.7, 0.5))
    assert diagnostics.thin_evidence(sure, 10) is None
    assert "Audit" in diagnostics.thin_evidence(sure, 9) and "Audit" in diagnostics.thin_evidence(unsure, 50)


def test_the_longest_front_that_is_pure_enough_by_hand():
    chance = np.array([1, 0.5, 1, 0.5, 0])  # The running means are 1, 0.75, 0.83, 0.75 and 0.6.
    assert [longest_as_pure(chance, wanted) for wanted in (1.1, 0.9, 0.8, 0.75, 0.5)] == [0, 1, 3, 4, 5]


def test_fifteen_labels_a_class_need_no_warning(start):
    estimate = start().estimate()
    assert not estimate.warnings and estimate.purity_low < estimate.purity < estimate.purity_high
    assert estimate.low <= 60 <= estimate.high and len(estimate.by_class) == 3


def test_a_weak_model_gets_no_estimate_and_no_further_round_until_there_are_answers(task, capsys):
    run = odstkit.run(task, purity=0.9, steps=1, lr=1e-9, rounds=2)
    assert run.estimate().too_weak and run.estimate().purity is None and not len(run.select(0))
    assert run.finished and len(run.metrics) == 1 and "too weak for a further round" in capsys.readouterr().out
    assert run.estimate().warnings[0][:40] in (run.path / "report.html").read_text()
    answer(run, [0], "ood")
    assert not run.finished and len(run.fit().metrics) == 2


@pytest.mark.parametrize(
    ("selected", "weak", "reported"), [([500, 600, 700], [], 2), ([500, 600, 0], [2], 1), ([500, 9, 40], [], 0)]
)
def test_a_weak_or_collapsed_round_is_not_reported(task, selected, weak, reported):
    rows = [
        {"round": number, "selected": size, "too_weak": number in weak, "purity_low": 0.7, "validation_accuracy": 1}
        for number, size in enumerate(selected)
    ]
    assert Run(task, purity=0.9).rule.reported(rows, 60) == reported
