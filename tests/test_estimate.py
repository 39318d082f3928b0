"""The purity curve, its cut, and the estimate with its warnings, on scores from known distributions."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import answer
from scipy.stats import binom

import odstkit
from odstkit import stages
from odstkit.selftrain.estimate import estimate
from odstkit.stages import Curves, HeldOut, Judged, Scores, checked_fit
from odstkit.stages.acceptance import by_purity
from odstkit.stages.estimate import shown_range
from odstkit.stages.evidence import BINS, Evidence
from odstkit.stages.purity import NO_CURVE, chance_at, lowest_pure_bin

NAMES = ("a", "b", "c")


def scores(values, labels):
    """Each image has the log-odds `values` for its class in `labels`."""
    logits = np.full((len(values), 4), -50.0)
    logits[:, 3], logits[np.arange(len(values)), labels] = 0, values
    return Scores(logits, 3)


def mixture(seed, relevant=(200, 200, 200), means=(4, 4, 4), held_out=30, outliers=10_000, look_alikes=0):
    """Outliers score N(0, 1), class k N(means[k], 1), and look-alikes as class 0 does. Also gives the truth."""
    random, means = np.random.default_rng(seed), np.array([*means, 0])
    truth, labels = np.repeat([0, 1, 2, -1], [*relevant, outliers]), np.repeat([0, 1, 2], held_out)
    centre = np.where(np.arange(len(truth)) < len(truth) - look_alikes, means[truth], means[0])
    pool = scores(random.normal(centre), np.where(truth < 0, random.integers(3, size=len(truth)), truth))
    return HeldOut(pool, scores(random.normal(means[labels]), labels), labels), truth


def answered(held, truth, rows, drawn=True):
    right = held.pool.top(rows)[0] == truth[rows]
    return held._replace(answered=Judged(rows, right, np.full(len(rows), drawn)))


def surest(held, count):
    return np.argsort(-held.pool.top()[1])[:count]


def curves_of(held):
    return Curves.of(Evidence.of(held))


def new_cut(held, alone=None):
    return by_purity(curves_of(held), held, alone or held, 0.9).cut[0]


def estimated(held, target=0.9):
    rows, right, _ = held.answered
    cut = np.full(3, curves_of(held).cut(target))
    selection = stages.select(held.pool, cut, quota=len(held.pool), barred=rows)
    selection = replace(selection, quota=0).plus(rows[right], held.pool.top(rows[right])[0])
    return estimate(selection, NAMES, held, np.random.default_rng(0)), selection


def purity(selection, truth):
    return np.mean(truth[selection.index] == selection.label)


def test_the_cut_by_hand():
    """From the top, the running purities are 1, 0.9, 0.8 and 0.6."""
    chances, images = np.array([[0.4, 0.7, 0.8, 1.0]]), np.array([4, 2, 1, 1])
    assert [lowest_pure_bin(chances, images, target) for target in (0.95, 0.89, 0.79)] == [3, 2, 1]
    assert lowest_pure_bin(chances, np.array([1, 0, 0, 99]), 0.9) == 1  # The lowest bin is too far under the target.
    assert lowest_pure_bin(0.8 * chances, images, 0.9) is None


def test_a_cut_is_cautious_where_the_curves_disagree():
    images, agreeing, disagreeing = np.array([1]), np.full((4, 1), 0.91), np.array([[1], [1], [1], [0.3]])
    assert lowest_pure_bin(agreeing, images, 0.9) == 0
    assert lowest_pure_bin(disagreeing, images, 0.9) is None


def test_a_chance_is_read_off_the_curve():
    assert chance_at(np.array([[0, 2], [0.2, 0.8]]), np.array([-1, 1, 9])) == pytest.approx([0.2, 0.5, 0.8])
    assert np.isnan(chance_at(NO_CURVE, np.array([1.0]))).all()


def test_drawn_answers_have_a_binomial_likelihood():
    nothing, right, wrong = (np.zeros((1, BINS), int) for _ in range(3))
    right[0, 9], wrong[0, 9] = 7, 3
    evidence = Evidence(np.arange(BINS + 1.0), nothing, nothing, right, wrong, nothing, nothing)
    found = evidence.log_likelihood(np.repeat([[0.5], [0.7]], BINS, axis=1))
    assert found + math.log(math.comb(10, 7)) == pytest.approx(binom.logpmf(7, 10, [0.5, 0.7]))


@pytest.mark.parametrize("seed", range(4))
def test_a_known_count_is_found_and_the_target_met(seed):
    held, truth = mixture(seed, (333,) * 3, (3.5,) * 3, held_out=170, outliers=30_000)
    found, selection = estimated(held)
    assert found.relevant == pytest.approx(1000, rel=0.2)
    assert purity(selection, truth) == pytest.approx(0.93, abs=0.05)


def test_the_chances_are_calibrated():
    gaps = []
    for seed in range(8):
        held, truth = mixture(seed, means=(3.5,) * 3)
        label, score = held.pool.top()
        chance = chance_at(curves_of(held).curve, score)
        bands = (chance > 0.5) & (chance < 0.9), chance >= 0.9
        gaps.append([np.mean(label[band] == truth[band]) - chance[band].mean() for band in bands])
    assert np.abs(np.mean(gaps, axis=0)).max() < 0.1


def test_wrongly_classified_images_count_as_relevant():
    held = mixture(0, held_out=100)[0]
    half_wrong = held._replace(labels=(held.labels + (held.score < np.median(held.score))) % 3)
    assert estimated(half_wrong)[0].relevant > 1.5 * curves_of(half_wrong).right


def test_the_intervals_hold_and_are_narrow_enough_to_say_something():
    holds, widths = [], []
    for seed in range(20):
        held, truth = mixture(seed, means=(3.5,) * 3)
        found, selection = estimated(held)
        holds.append(
            (found.purity_low <= purity(selection, truth) <= found.purity_high, found.low <= 600 <= found.high)
        )
        widths.append(found.purity_high - found.purity_low)
    assert np.mean(holds, axis=0).min() >= 0.8
    assert np.mean(widths) < 0.35


def test_fewer_held_out_images_give_a_wider_count():
    few, many = (estimated(mixture(0, held_out=size)[0])[0] for size in (8, 100))
    assert few.high / few.low > many.high / many.low


@pytest.mark.parametrize("count", [100, 400, 700, 10_600])
@pytest.mark.parametrize("drawn", [True, False])
def test_answering_the_surest_images_leaves_the_count_and_the_cut_for_new_images(count, drawn):
    held, truth = mixture(0)
    after = answered(held, truth, surest(held, count), drawn)
    label, score = held.pool.top()
    accepted = score >= new_cut(after)
    assert np.sum(label[accepted] == truth[accepted]) >= 0.85 * np.sum(score >= new_cut(held))
    assert np.mean(label[accepted] == truth[accepted]) > 0.85
    assert estimated(after)[0].relevant == pytest.approx(600, rel=0.15)


def test_answers_near_the_cut_do_not_spoil_the_acceptance_by_a_noisier_score():
    """Those of them that the noise lifts to the top are often wrong, unlike the unanswered images there."""
    held, truth = mixture(0)
    label, score = held.pool.top()
    noisy = np.random.default_rng(1).normal(score, 0.7)
    alone = held._replace(pool=scores(noisy, label))
    accepted = noisy >= new_cut(answered(held, truth, surest(held, 800)[500:]), alone)
    assert accepted.sum() > 400
    assert np.mean(label[accepted] == truth[accepted]) > 0.87


@pytest.mark.parametrize("seed", range(4))
def test_mistakes_near_the_cut_do_not_condemn_the_surest_images(seed):
    """The look-alikes score a little lower than the class, and the answers are those of a review."""
    held, truth = mixture(seed, relevant=(45, 45, 45), held_out=15, outliers=1000)
    label, score = held.pool.top()
    score[-60:] = np.random.default_rng(seed).normal(2.8, 0.8, 60)
    held = held._replace(pool=scores(score, label))
    before = estimated(held)[1]
    after = answered(held, truth, surest(held, len(before) + 20)[-40:])
    selection = estimated(after)[1]
    assert np.isfinite(selection.score).sum() > 30
    assert purity(selection, truth) > 0.85
    assert np.sum(score >= new_cut(after)) > 50


def test_with_every_image_answered_the_count_is_exact():
    held, truth = mixture(0, outliers=1000)
    found, _ = estimated(answered(held, truth, np.arange(1600)))
    assert (found.low, found.high, found.purity_low, found.warnings) == (600, 600, 1, [])


def test_answers_reveal_look_alikes_that_no_score_can():
    held, truth = mixture(0, look_alikes=400)
    assert purity(estimated(held)[1], truth) < 0.7
    sample = np.random.default_rng(0).permutation(surest(held, 1000))[:120]
    found, selection = estimated(answered(held, truth, sample))
    assert np.isinf(selection.score).all()
    assert found.low <= 600 <= found.high


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flagged", [0.3, 1])
def test_flagging_mistakes_is_no_sample_and_does_not_empty_the_selection(flagged, seed):
    held, truth = mixture(seed, look_alikes=50)
    before = estimated(held)[1]
    mistakes = np.random.default_rng(0).permutation(before.index[truth[before.index] != before.label])
    assert len(mistakes) > 30
    after = estimated(answered(held, truth, mistakes[: round(flagged * len(mistakes))], drawn=False))[1]
    assert len(after) > 0.95 * (len(before) - len(mistakes))
    assert purity(after, truth) > purity(before, truth) - 0.01


def test_importing_only_right_images_does_not_lower_the_cut():
    held, truth = mixture(0, means=(3,) * 3)
    selection = estimated(answered(held, truth, np.flatnonzero(truth >= 0)[::2], drawn=False))[1]
    assert purity(selection.subset(np.isfinite(selection.score)), truth) > 0.85


def test_each_class_has_its_own_count_and_a_class_that_is_mostly_missed_shows_it():
    held, truth = mixture(1, relevant=(600, 100, 300), means=(5, 5, 2), held_out=60)
    found, selection = estimated(held)
    table = found.by_class
    assert table["class"].tolist() == list(NAMES)
    assert table["selected"].sum() == len(selection)
    assert table["relevant"].tolist() == pytest.approx([600, 100, 300], rel=0.3)
    recall = np.bincount(selection.label, truth[selection.index] == selection.label) / [600, 100, 300]
    assert recall[2] < 0.5
    assert table["recall_high"][2] < 0.8 < table["recall"][0]


@pytest.mark.parametrize(
    ("relevant", "mean", "warning"),
    [(1000, 4, None), (0, 4, "next to nothing")],
)
def test_warnings_on_known_score_distributions(relevant, mean, warning):
    held = mixture(0, (relevant // 3,) * 3, (mean,) * 3, outliers=30_000)[0]
    usual = mixture(0, held_out=170)[0]
    warnings = estimated(held._replace(known=usual.known, labels=usual.labels), 0.7)[0].warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(("right", "wanted"), [(40, [0.66, 0.94]), (25, [0.57, 0.94]), (24, [0.55, 0.94]), (23, None)])
def test_a_shown_range_by_hand(right, wanted):
    """The draws' 5% and 95% quantiles are 0.71 and 0.89. Of 100 answers, only the 40 best-scoring ones count."""
    rows = np.arange(100)
    pool = scores(-rows, np.zeros(100, int))
    held = HeldOut(pool, pool, rows, Judged(rows, (rows < right) | (rows >= 40), np.full(100, True)))
    assert shown_range(np.linspace(0.7, 0.9, 101), held) == wanted


def reviewed(held, truth, drawn=True):
    """Answer the 60 images around the cut."""
    return answered(held, truth, surest(held, len(estimated(held)[1]) + 30)[-60:], drawn)


@pytest.mark.parametrize("look_alikes", [0, 30, 150])
def test_a_range_is_shown_once_a_review_bears_it_out_and_it_holds(look_alikes):
    held, truth = mixture(0, look_alikes=look_alikes)
    found, selection = estimated(reviewed(held, truth))
    low, high = found.proposed_purity
    assert low <= purity(selection.subset(np.isfinite(selection.score)), truth) <= high
    assert re.findall(r"\d+", str(found)) == [f"{100 * low:.0f}", f"{100 * high:.0f}"]


@pytest.mark.parametrize("answers", ["none", "picked", "outliers", "review"])
def test_look_alikes_get_no_number(answers):
    held, truth = mixture(0, look_alikes=900)
    given = {
        "none": held,
        "picked": answered(held, truth, np.arange(60), drawn=False),
        "outliers": answered(held, truth, surest(held, len(truth))[-200:]),
        "review": reviewed(held, truth),
    }
    found = estimated(given[answers])[0]
    assert found.proposed_purity is None
    assert not re.search(r"\d", f"{found} {found!r}")


def test_a_model_whose_best_scores_are_mostly_outliers_is_too_weak():
    held, truth = mixture(0, look_alikes=9000, relevant=(1000,) * 3)
    assert "hardly higher" in checked_fit(answered(held, truth, surest(held, 3000)[::10]), NAMES).weakness


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_cannot_tell_its_classes_from_the_pool_selects_nothing(seed):
    held, truth = mixture(seed, means=(0, 0, 0), held_out=15)
    assert "score like most of the pool" in checked_fit(held, NAMES).weakness
    assert checked_fit(answered(held, truth, surest(held, 40)), NAMES).curves is None


def test_a_pool_that_is_mostly_relevant_is_believed_after_a_page_of_answers():
    held, truth = mixture(0, outliers=100)
    assert "most of the pool is relevant" in checked_fit(held, NAMES).weakness
    assert purity(estimated(answered(held, truth, surest(held, 20)))[1], truth) > 0.88
    assert checked_fit(answered(held, truth, surest(held, 20)), NAMES).weakness is None


def test_a_model_that_confuses_two_classes_is_too_weak_and_names_them():
    held = mixture(0)[0]
    assert checked_fit(held, NAMES).weakness is None
    held = held._replace(labels=np.where((held.labels < 2) & (np.arange(90) % 3 > 0), 1 - held.labels, held.labels))
    reason = checked_fit(held, NAMES).weakness
    assert "too weak" in reason
    assert "confuses 'a' with 'b'" in reason


def test_few_labels_vouch_for_nothing_until_people_confirm_more():
    held, truth = mixture(0, held_out=5)
    assert "odstkit find" in checked_fit(held, NAMES).weakness
    assert checked_fit(answered(held, truth, surest(held, 40)), NAMES).curves is not None


def test_fifteen_labels_a_class_need_no_warning(start):
    found = start().estimate()
    assert not found.warnings
    assert found.purity_low < found.purity <= found.purity_high
    assert found.low <= 60 <= found.high
    assert len(found.by_class) == 3


def test_without_answers_a_run_shows_no_estimate(task, capsys):
    run = odstkit.run(replace(task, truth=None), purity=0.8, rounds=0)
    printed, report = capsys.readouterr().out, (run.path / "report.html").read_text()
    assert run.estimate().purity is not None
    for text in (printed, re.sub(r'src="[^"]*"', "", report)):
        assert "Nothing is certified. How many of the proposed images are right is not known" in text
        assert not re.search("estimate|assumes|chance", text, re.IGNORECASE)
    assert re.search(r"score -?\d+\.\d</figure>", report)


def test_a_range_is_shown_only_while_the_proposed_images_are_the_rounds_own(start):
    run = start()
    path = run.folder.round(run.best) / "estimate.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"proposed_purity": [0.8, 0.99]}))
    assert "80% to 99% of the proposed images" in run.result().how_pure()
    answer(run, run.select(run.best).index[:1], "ood")
    assert "80%" not in run.result().how_pure()
    assert run.result().describe().facts["estimate"]["proposed_purity"] is None


def test_a_weak_model_gets_no_estimate_and_no_further_round_until_there_are_answers(task, capsys):
    run = odstkit.run(task, purity=0.9, steps=1, lr=1e-9, rounds=2)
    assert run.estimate().too_weak
    assert run.estimate().purity is None
    assert not len(run.select(0))
    assert run.finished
    assert len(run.metrics) == 1
    assert "too weak for a further round" in capsys.readouterr().out
    assert run.estimate().warnings[0][:40] in (run.path / "report.html").read_text()
    answer(run, [0], "ood")
    assert not run.finished
    assert len(run.fit().metrics) == 2
