"""A search's formulas, against scikit-learn, hand-worked cases and pools with a known truth."""

from unittest.mock import MagicMock

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info, threadpool_limits

from odstkit.curate.class_model import _pure_enough
from odstkit.curate.forecast import HitRateModel, _chances
from odstkit.curate.pool import EmbeddedPool, HashIndex
from odstkit.curate.rerank import likely_errors
from odstkit.curate.threads import map_in_threads
from odstkit.embeddings.features import ABSENT, Features
from odstkit.heads.linear import fit_head, held_out_scores


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    positive = np.arange(260) < 25
    inputs = normalize(random.normal(size=(260, 12)) + 1.5 * positive[:, None] * np.eye(12)[0]).astype(np.float32)
    return inputs, positive, np.repeat([1, 0.02], [60, 200])


def test_the_head_is_scikit_learns_logistic_regression(data):
    head, theirs = fit_head(*data), LogisticRegression(C=10, tol=1e-8).fit(*data)
    assert np.allclose(head(data[0]), theirs.decision_function(data[0]), atol=0.02)


def test_held_out_scores_are_those_of_refitting_without_each_row(data):
    head = fit_head(*data)
    refitted = [fit_head(*(np.delete(each, row, axis=0) for each in data))(data[0][row]) for row in range(60)]
    assert np.abs(held_out_scores(head, *data, 60) - refitted).max() < 0.2
    assert np.abs(head(data[0][:60]) - refitted).max() > 0.5


def test_the_likely_errors_are_scikit_learns_kernel_ridge_regression(data):
    inputs, errors = data[0], np.random.default_rng(1).normal(size=60)
    theirs = KernelRidge(alpha=0.5, kernel="rbf", gamma=2).fit(inputs[:60], errors)
    assert np.allclose(likely_errors(inputs[60:], inputs[:60], errors), theirs.predict(inputs[60:]), atol=1e-4)


def test_a_curve_halves_at_its_cut():
    assert np.allclose(_chances(np.array([[np.log(10)], [2], [0.9]]), np.array([5, 10, 30])), [[0.72, 0.45, 0.09]])


def test_a_selection_reaches_as_far_as_its_mean_is_pure_enough():
    chances = np.array([1, 0.9, 0.7, 0.5])
    assert _pure_enough(chances, np.ones(4), 0.9) == 2
    assert _pure_enough(chances, np.array([8, 1, 1, 1]), 0.9) == 4


def left_after(truth, asked, unranked=0):
    ranks, found = np.arange(1, asked + 1), truth[:asked]
    hit_rate = HitRateModel(ranks[found], ranks[~found], len(truth))
    return hit_rate.left(np.diff(hit_rate.edges) - hit_rate.binned(ranks), found.sum(), unranked, found[-40:].sum())


def test_the_interval_holds_where_its_assumption_does_and_narrows_with_answers():
    random, held, widths = np.random.default_rng(0), [], []
    for _ in range(30):
        cut, slope = random.uniform(20, 100), random.uniform(1.5, 5)
        truth = random.random(5000) < 0.97 / (1 + (np.arange(1, 5001) / cut) ** slope)
        lefts = {asked: left_after(truth, asked) for asked in (100, 400)}
        held += [left.low <= truth[asked:].sum() <= left.high for asked, left in lefts.items()]
        widths.append([left.high - left.low for left in lefts.values()])
    assert np.mean(held) >= 0.93
    assert np.median(widths, axis=0)[1] < np.median(widths, axis=0)[0] / 3


def test_images_that_are_not_yet_embedded_count_as_like_the_others():
    truth = np.arange(1000) < 50
    assert left_after(truth, 200).middle < 5
    assert 130 < left_after(truth, 200, unranked=3000).middle < 175


@pytest.mark.parametrize("spread", [1, 5])
def test_scores_are_cosines_about_the_pools_mean_wherever_the_embeddings_lie(spread):
    random = np.random.default_rng(spread)
    vectors, slots = random.normal(3, 1, (300 * spread, 8)).astype(np.float32), random.permutation(300) * spread
    slots[:20] = ABSENT
    images = MagicMock(hashes_at=lambda rows: rows.astype(np.uint64), **{"__len__.return_value": 300})
    pool = EmbeddedPool(images, HashIndex(images), MagicMock(cached=lambda images: Features(vectors, slots)))
    directions, present = random.normal(size=(2, 8)).astype(np.float32), vectors[slots[20:]]
    found = pool.products(directions)
    assert np.allclose(found[:, 20:], directions @ normalize(present - present.mean(axis=0)).T, atol=1e-4)
    assert np.all(found[:, :20] == -np.inf)
    assert pool.count == 280


def test_classes_are_worked_on_in_order_and_the_libraries_get_their_threads_back():
    def threads():
        return min((each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"), default=1)

    with threadpool_limits(2, "blas"):
        before = threads()
        assert map_in_threads(lambda item: (item, threads()), range(5)) == [(item, 1) for item in range(5)]
        with pytest.raises(ZeroDivisionError):
            map_in_threads(lambda item: 1 / item, [1, 0, 2])
        assert threads() == before
