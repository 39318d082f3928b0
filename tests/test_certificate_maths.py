"""The sequential test behind a certificate: its arithmetic, its error rate, and how it hands out draws."""

import json
from dataclasses import asdict, replace
from itertools import combinations, product

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.stats import binom, kstest

from odstkit.stages import certificate
from odstkit.stages.certificate import Aim, Plan, PurityTest, Strategy, Tally, make_plan, timers

UNKNOWN = np.full(3000, np.nan)


def ranking(seed: int = 0, size: int = 3000, middle: int = 900) -> np.ndarray:
    """Whether each rank is right: nearly all at the top, and half at `middle`."""
    return np.random.default_rng(seed).random(size) < 0.995 / (1 + (np.arange(size) / middle) ** 8)


def pages(plan: Plan, truth: np.ndarray, size: int = 20) -> list[tuple[PurityTest, dict[int, bool]]]:
    """The test and its answers before each page, and at the end."""
    history = [(PurityTest(plan, {}), dict[int, bool]())]
    while not history[-1][0].finished:
        test, answers = history[-1]
        answers = answers | {rank: bool(truth[rank]) for rank in test.next_draws(size).tolist()}
        history.append((PurityTest(plan, answers), answers))
    return history


def certified(test: PurityTest, answers: dict[int, bool]) -> np.ndarray:
    return np.setdiff1d(np.arange(test.cut), list(answers)).astype(int)


def is_false(truth: np.ndarray, test: PurityTest, answers: dict[int, bool]) -> bool:
    named = np.setdiff1d(np.arange(test.cut), [rank for rank, right in answers.items() if not right]).astype(int)
    allowed = (1 - test.plan.purity) * min(len(named), 2 * len(certified(test, answers)))
    return bool(np.sum(~truth[named]) > allowed + 1e-9)


def add(tally: Tally, stakes: list[float], elapsed: list[float], draws: list[tuple[int, float, bool]]) -> None:
    bands, at, right = (np.array([draw[k] for draw in draws], kind) for k, kind in enumerate((int, float, bool)))
    tally.add(np.array(stakes), np.array(elapsed), bands, at, right)


def test_two_rounds_worked_by_hand():
    tally = Tally(np.array([100, 10]), 0.95)
    add(tally, [0.5, 0.2], [0.4, 0.5], [(0, 0.1, True), (0, 0.3, False), (1, 0.5, True)])
    # The wrong image's factor is 0.5 exp(0.15), so the allowance is ln 40 - 0.15. Exposures are 0.2 and 0.1.
    assert tally.allowance == pytest.approx(3.53888, abs=1e-5)
    # The first band hides at most 3.54 / 0.2 = 17. With the second, 9 cost 0.1 each, and 13 more fit in.
    assert tally.most_wrong.tolist() == [1 + 17, 1 + 9 + 13]
    add(tally, [0.8, 0.2], [0.25, 0.0], [(0, 0.25, False)])
    # This factor is 0.2 exp(0.2 + 0.2). The first band now hides 4.75 / 0.4 = 11, and both hide 9 + 9.
    assert tally.allowance == pytest.approx(4.74832, abs=1e-5)
    assert tally.most_wrong.tolist() == [2 + 11, 2 + 9 + 9]


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_is_the_worst_of_all_placements(seed):
    random, widths = np.random.default_rng(seed), np.array([3, 2, 4, 2])
    stakes, elapsed = random.uniform(0, 1, 4) * (random.random(4) < 0.8), random.uniform(0, 2, 4)
    tally = Tally(widths, 0.8)
    add(tally, stakes.tolist(), elapsed.tolist(), [])
    exposure = np.repeat(stakes * elapsed, widths)
    placements = np.array(list(product([0, 1], repeat=11)))
    possible = placements[np.exp(placements @ exposure) < 5]
    assert tally.most_wrong.tolist() == [possible[:, :end].sum(axis=1).max() for end in np.cumsum(widths)]


def test_a_wrong_images_factor_has_a_mean_of_one_over_rounds():
    rounds, mean, start = [(0.8, 0.3), (0.0, 0.2), (0.35, 1.1)], 0.0, 0.0
    nodes, weights = np.polynomial.legendre.leggauss(12)
    for number, (stake, elapsed) in enumerate(rounds):
        for at, weight in zip(elapsed * (nodes + 1) / 2, weights * elapsed / 2, strict=True):
            tally = Tally(np.array([1]), 0.95)
            for earlier in rounds[:number]:
                add(tally, [earlier[0]], [earlier[1]], [])
            add(tally, [stake], [elapsed], [(0, at, False)])
            mean += weight * np.exp(-start - at) * np.exp(np.log(20) - tally.allowance)
        start += elapsed
    assert mean + np.exp(-start) * np.exp(tally.exposure[0]) == pytest.approx(1, abs=1e-12)


def fix_the_strategy(monkeypatch: pytest.MonkeyPatch) -> None:
    """Rounds of two draws, whose bold stakes and uneven rates follow the answers. Every proven cut is taken."""

    def choose(self: Strategy, tally: Tally, rooms: list[int]) -> Aim | None:
        rates, stakes = np.array([1, 1 + tally.wrong.sum()]), np.array([0.95, 0.9]) / (1 + tally.wrong)
        return Aim(rates, stakes, 1, 0, 1) if rooms else None

    def start(self: Strategy, plan: Plan) -> None:
        self.edges, self.allowed, self.price = np.array(plan.edges), 1 - plan.purity, 0

    monkeypatch.setattr(certificate, "ROUND", 2)
    monkeypatch.setattr(Strategy, "__init__", start)
    monkeypatch.setattr(Strategy, "choose", choose)
    monkeypatch.setattr(Strategy, "errors", lambda self, tally: np.zeros(2))


def test_every_placement_on_a_small_set_errs_rarely_enough_whenever_one_stops(monkeypatch):
    fix_the_strategy(monkeypatch)
    plan, seeds, rates = Plan(0.7, 0.6, 6, 0, 0, (0, 3, 6), (5,)), 40, []
    # Within a band the images are exchangeable, so a placement is the number of wrong ones in each.
    for first, second in product(range(4), repeat=2):
        truth = np.append(np.arange(3) >= first, np.arange(3) >= second)
        false = 0
        for seed in range(seeds):
            false += any(is_false(truth, *state) for state in pages(replace(plan, seed=seed), truth, 1))
        rates.append(false / seeds)
    assert max(rates) <= 0.4
    assert max(rates) > 0.15


def test_the_exact_chance_of_a_false_bound_is_within_the_confidence():
    """Every set of wrong images that three rounds can draw, with timers taken at their ends, where they help most."""
    stake, elapsed, worst = 0.7, 0.25, 0.0
    for wrong in range(1, 9):
        chance = 0.0
        for counts in (each for each in product(range(wrong + 1), repeat=3) if sum(each) <= wrong):
            tally, left, weight = Tally(np.array([40]), 0.8), wrong, 1.0
            for count in counts:
                weight *= binom.pmf(count, left, 1 - np.exp(-elapsed))
                add(tally, [stake], [elapsed], [(0, elapsed, False)] * count)
                left -= count
            chance += weight * (tally.most_wrong[0] < wrong)
        worst = max(worst, chance)
    assert 0.05 < worst <= 0.2


@pytest.mark.parametrize("proposed", [0, 3000])
def test_a_ranking_just_under_the_purity_is_rarely_certified_whatever_the_model_says(proposed):
    truth = np.arange(3000) % 9 != 0
    plans = [make_plan(UNKNOWN, proposed, 0.9, 0.7, seed, 80) for seed in range(10)]
    false = [any(is_false(truth, *state) for state in pages(plan, truth)) for plan in plans]
    assert np.mean(false) <= 0.3


def test_timers_are_exponential_and_unrelated_between_seeds():
    plan = Plan(0.9, 0.95, 4000, 0, 0, (0, 4000), (4000,))
    values = [
        each[np.argsort(ranks)] for ranks, each in (timers(replace(plan, seed=seed)) for seed in (0, 1, 2**28, -1))
    ]
    assert kstest(np.concatenate(values), "expon").pvalue > 0.01
    assert max(abs(np.corrcoef(a, b)[0, 1]) for a, b in combinations(values, 2)) < 0.05
    assert values[0][0] == pytest.approx(-np.log(0xE220A8397B1DCDAF / 2**64))  # SplitMix64's first output.


def test_a_stored_plan_replays_as_it_always_has():
    """An unfinished audit goes on from its plan and answers, so these figures should not change between releases."""
    plan = make_plan(UNKNOWN, 700, 0.9, 0.95, 7)
    stored = TypeAdapter(Plan).validate_json(json.dumps(asdict(plan)))
    assert stored == plan
    ranks = np.arange(3000)
    history = pages(stored, (ranks % 53 != 0) & (ranks % 7 * 60 + 600 > ranks))
    assert history[0][0].next_draws(5).tolist() == [731, 779, 1721, 2309, 816]
    assert [test.cut for test, _ in history[5::5]] == [518, 663]
    assert sum(history[-1][1]) == 166614


@pytest.mark.parametrize(("proposed", "size"), [(0, 20), (100, 50), (700, 12), (3000, 20)])
def test_a_good_ranking_is_certified_with_any_page_size_and_opinion(proposed, size):
    truth = ranking()
    test, answers = pages(make_plan(UNKNOWN, proposed, 0.9, 0.95, 1), truth, size)[-1]
    assert len(answers) <= 300
    assert len(certified(test, answers)) > 300
    assert truth[certified(test, answers)].mean() >= 0.9
    assert test.outlook() is None
    assert not len(test.next_draws(20))


def test_draws_stay_until_they_are_answered():
    plan, truth = make_plan(UNKNOWN, 700, 0.9, 0.95, 2), ranking()
    test, answers = pages(plan, truth)[3]
    page = test.next_draws(20).tolist()
    assert PurityTest(plan, dict(reversed(answers.items()))).next_draws(30).tolist()[:20] == page
    some = answers | {rank: bool(truth[rank]) for rank in page[1::2]}
    assert PurityTest(plan, some).next_draws(10).tolist() == page[::2]


def test_skipping_the_wrong_images_earns_nothing():
    plan, truth, answers = make_plan(UNKNOWN, 700, 0.9, 0.95, 3), np.arange(3000) % 3 != 0, dict[int, bool]()
    for _ in range(15):
        test = PurityTest(plan, answers)
        answers |= {rank: True for rank in test.next_draws(20).tolist() if truth[rank]}
        assert test.cut == 0
    assert len(answers) > 20


def test_an_undone_answer_is_asked_again_first():
    plan = make_plan(UNKNOWN, 700, 0.9, 0.95, 4)
    answers = pages(plan, ranking())[-1][1]
    undone = list(answers)[30]
    test = PurityTest(plan, {rank: right for rank, right in answers.items() if rank != undone})
    assert test.cut == 0
    assert test.next_draws(1).tolist() == [undone]


@pytest.mark.parametrize("size", [0, 1, 5, 40])
def test_a_small_set_is_looked_at_whole(size):
    test, answers = pages(make_plan(np.ones(size), size, 0.9, 0.95, 0), np.ones(size, bool))[-1]
    assert sorted(answers) == list(range(size))
    assert test.cut == 0


def test_a_useless_ranking_finishes_soon():
    test, answers = pages(make_plan(UNKNOWN, 500, 0.9, 0.95, 0), np.zeros(3000, bool))[-1]
    assert len(answers) <= 60
    assert test.cut == 0


def test_the_budget_is_kept_and_the_outlook_is_near_the_outcome():
    history = pages(make_plan(UNKNOWN, 700, 0.9, 0.95, 5, budget=130), ranking())
    assert len(history[-1][1]) == 130
    further, forecast = history[4][0].outlook()
    assert further == 50
    assert forecast == pytest.approx(len(certified(*history[-1])), rel=0.3)


@pytest.mark.parametrize("purity", [0.05, 0.8, 0.95, 0.99])
def test_any_purity_can_be_certified(purity):
    truth = np.arange(100_000) < 30_000
    test, answers = pages(make_plan(truth * 0.9, 30_000, purity, 0.95, 0, 500), truth)[-1]
    assert test.cut > 5000
    assert truth[certified(test, answers)].mean() >= purity
