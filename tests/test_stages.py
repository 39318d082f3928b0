import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from odstkit import metrics, stages
from odstkit.stages import Scores

seeds = st.integers(0, 10_000)
alphas = st.sampled_from([0.5, 0.75, 0.9, 0.98])


@given(seeds, alphas)
def test_in_thresholds_agree_with_brute_force_under_ties(seed, alpha):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=30)
    scores = random.integers(6, size=(30, 3)) + 3.0 * np.eye(3)[labels] * random.integers(2, size=(30, 1))
    wanted = [
        min((t for t in scores[:, c] if np.mean(labels[scores[:, c] >= t] == c) >= alpha), default=math.inf)
        for c in range(3)
    ]
    assert stages.in_thresholds(torch.tensor(scores), torch.tensor(labels), alpha).tolist() == wanted


def test_the_threshold_goes_past_the_first_failure():
    scores = torch.tensor([5.0, 4, 3, 2, 1])[:, None]
    assert stages.in_thresholds(scores, torch.tensor([0, 1, 0, 0, 1]), 0.75).item() == 2


@given(seeds, alphas)
def test_ood_thresholds_lie_just_above_numpys_quantile(seed, alpha):
    scores = np.random.default_rng(seed).integers(40, size=(50 + seed % 60, 3)).astype(float)
    found = stages.ood_thresholds(torch.tensor(scores), alpha).numpy()
    assert np.array_equal(np.nextafter(found, -np.inf), np.quantile(scores, alpha, axis=0, method="inverted_cdf"))
    assert np.all((scores >= found).mean(axis=0) <= 1 - alpha + 1e-9)


def test_the_papers_numbers():
    assert [stages.quota(4000, 10, round) for round in (1, 5)] == [2000, 10_000]
    assert [stages.ood_labels_needed(alpha) for alpha in (0.98, 0.998)] == [200, 2000]


@given(seeds, st.integers(1, 30), st.integers(3, 300))
def test_selection_in_blocks_agrees_with_brute_force(seed, quota, block):
    random = np.random.default_rng(seed)
    scores = Scores(random.integers(4, size=(200, 3)).astype(np.float32), 3, 0.5)
    inside, outside, barred = random.uniform(-1, 4, 3), random.uniform(-1, 4, 3), random.choice(200, 20)
    label, score = scores.top()
    with patch("odstkit.stages.scores.BLOCK", block):
        found = stages.select(scores, inside, outside, quota=quota, barred=barred)
        ranking = stages.Ranking.of(scores, barred)
    for c in range(3):
        passed = [i for i in range(200) if label[i] == c and score[i] >= max(inside[c], outside[c]) and i not in barred]
        wanted = sorted(passed, key=lambda i: (-score[i], i))[:quota]
        reason = "OOD threshold" if outside[c] > inside[c] else "in-distribution threshold"
        assert found.index[found.label == c].tolist() == wanted == ranking.top(c, len(wanted))[0].tolist()
        assert found.accepted[c] == len(passed) == ranking.accepted(found.threshold)[c]
        assert found.stopped_by[c] == ("quota" if len(passed) >= quota else reason)


def test_saturated_images_are_still_ranked():
    scores = Scores(np.array([[50, 0], [90, 0], [70, 0]], np.float32), 2)
    assert stages.select(scores, np.zeros(2), quota=2).index.tolist() == [1, 2]


def test_targets_by_hand():
    scores = Scores(2 * np.log(np.array([[0.9, 0.1], [0.8, 0.2]], np.float32)), 2, temperature=2)
    selection = stages.select(scores, np.zeros(2), quota=1)
    for weight, rest in [(0.5, [0.65, 0.35]), (0, [0.5, 0.5]), (1, [0.8, 0.2])]:
        assert stages.Targets(scores, selection, weight)[np.arange(2)] == pytest.approx(np.array([[0.9, 0.1], rest]))


def test_a_short_class_repeats_up_to_the_quota_and_an_empty_one_stays_empty():
    scores = Scores(9 * np.eye(3, dtype=np.float32)[[0] * 9 + [1] * 2], 3)
    selection = stages.select(scores, np.zeros(3), quota=7)
    rows = stages.balance(selection, np.random.default_rng(0))
    assert selection.counts.tolist() == [7, 2, 0]
    assert (np.sum(rows < 9), sorted(np.bincount(rows)[9:])) == (7, [3, 4])


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    found = stages.calibrate(0.5 * logits, logits.softmax(dim=1).multinomial(1)[:, 0])
    assert found.temperature == pytest.approx(0.5, rel=0.1)
    assert found.ece_after < found.ece_before
    assert not found.on_edge


@pytest.mark.parametrize("margin", [1, 8])
def test_perfect_accuracy_does_not_make_targets_hard(margin):
    labels = torch.arange(98) % 2
    logits = margin * torch.eye(2)[labels]
    found = stages.calibrate(logits, labels)
    assert found.on_edge
    assert metrics.ece(logits / found.temperature, labels) == pytest.approx(1 / 100, abs=0.002)
