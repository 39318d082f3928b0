import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score, roc_curve

from odstkit import metrics

tied_scores = st.lists(st.integers(0, 8), min_size=1, max_size=90)


@given(tied_scores, tied_scores)
def test_detection_metrics_agree_with_scikit_learn(inside, outside):
    truth, scores = [1] * len(inside) + [0] * len(outside), inside + outside
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    pair = torch.tensor(inside).double(), torch.tensor(outside).double()
    assert metrics.auroc(*pair) == pytest.approx(roc_auc_score(truth, scores))
    assert metrics.fpr95(*pair) == pytest.approx(false[true >= 0.95 - 1e-12][0])


@given(st.integers(0, 1000))
def test_ece_agrees_with_brute_force(seed):
    random = np.random.default_rng(seed)
    logits, labels = (
        torch.tensor(random.integers(-2, 3, (50, 3)) * random.choice([1.0, 30.0])),
        random.integers(3, size=50),
    )
    confidence, predicted = (part.numpy() for part in logits.softmax(dim=1).max(dim=1))
    bins = [(confidence * 20 > edge) & (confidence * 20 <= edge + 1) for edge in range(20)]
    gaps = [
        each.mean() * abs((predicted == labels)[each].mean() - confidence[each].mean()) for each in bins if each.any()
    ]
    assert metrics.ece(logits, torch.tensor(labels)) == pytest.approx(sum(gaps))


def test_ece_by_hand():
    logits = torch.tensor([[0.82, 0.18], [0.82, 0.18], [0.38, 0.62]]).log()
    assert metrics.ece(logits, torch.tensor([0, 1, 1])) == pytest.approx(2 / 3 * 0.32 + 1 / 3 * 0.38)


def test_log_odds_keep_the_order_where_softmax_saturates():
    logits = torch.tensor([[60.0, 0, 0], [90, 0, 0], [1, 2, 3]])
    odds, probability = metrics.log_odds(logits), logits[2].double().softmax(dim=0)
    assert logits.softmax(dim=1)[0, 0] == logits.softmax(dim=1)[1, 0] == 1
    assert odds[:2, 0].tolist() == pytest.approx([60 - math.log(2), 90 - math.log(2)])
    assert torch.allclose(odds[2], probability.logit())
    assert torch.equal(metrics.top_score(logits)[0], odds.amax(dim=1))


def test_a_background_column_competes_but_is_never_predicted():
    score, label = metrics.top_score(torch.tensor([[0.1, 0.2, 0.7]]).log(), classes=2)
    assert (score.sigmoid().item(), label.item()) == (pytest.approx(0.2), 1)


def test_selection_quality_by_hand():
    truth = np.array([0, 1, -2, 1, 0, -1])
    found = metrics.selection_quality(np.array([0, 1, 2]), np.array([0, 0, 1]), truth)
    assert found == pytest.approx({"precision": 1 / 3, "recall": 1 / 4, "relevant_share": 2 / 3})
    assert math.isnan(metrics.selection_quality(np.array([0, 5]), np.array([0, 0]), truth)["precision"])


@pytest.mark.parametrize(("right", "count"), [(0, 10), (10, 10), (91, 100), (1, 2)])
def test_the_binomial_interval_is_scipys_exact_one(right, count):
    assert metrics.binomial_interval(right, count) == pytest.approx(
        binomtest(right, count).proportion_ci(method="exact")
    )


@pytest.mark.parametrize(("purity", "size"), [(0.9, 100), (0.99, 50), (0.3, 200)])
def test_the_interval_covers_the_truth_in_simulated_audits(purity, size):
    right = np.random.default_rng(0).hypergeometric(round(600 * purity), round(600 * (1 - purity)), size, 2000)
    assert np.mean([low <= purity <= high for low, high in (metrics.binomial_interval(n, size) for n in right)]) >= 0.95
