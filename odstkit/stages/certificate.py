"""A sequential test that certifies the purity of the top of a ranking, from answers about random draws.

The claim is about all images of a cut that were not found wrong: the undrawn ones, and the draws that were right.
No more right draws are counted than there are undrawn images, so the undrawn alone hold at most twice the allowed share
of mistakes.

The ranks are split into bands. Each image has a timer, an independent Exp(1) variable, and is drawn when that runs
out. For each round of draws, the earlier answers set each band's rate, at which its timers run, and its stake s < 1.
An image's exposure is the sum of stake x timer used, until it is drawn.

Proof. Give each WRONG image the factor exp(exposure), times 1 - s once it is drawn. While dt of its timer runs, the
factor grows by a share s dt, and with a chance of dt it loses a share s. So the product over the wrong images is a
martingale that starts at 1. By Ville's inequality it stays under 1 / (1 - confidence) for ever, with a chance of at
least `confidence`. That one event bounds the exposure of all undrawn wrong images together, and so their number in
every cut at every moment. No choice of cut, rates, stakes or stop costs any confidence: those affect only the yield.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

ROUND = 20
"""The draws between two choices of rates and stakes."""
UNSEEN_MARGIN = 0.6
"""A cut's undrawn images alone must be expected to have at most this share of the mistakes that the purity allows."""


@dataclass(frozen=True)
class Plan:
    """All that is fixed before the first answer. Only the top `size` ranks can be drawn or certified."""

    purity: float
    confidence: float
    size: int
    seed: int
    centre: int
    """The rank at which the model expects half of the images to be wrong, or 0 if it cannot tell."""
    edges: tuple[int, ...]
    """The bands' boundaries, from 0 to `size`. A cut is one of them."""
    stops: tuple[int, ...]
    """The numbers of answers at which it aims to have a result. The last is the budget."""


def make_plan(
    chances: np.ndarray, proposed: int, purity: float, confidence: float, seed: int, budget: int | None = None
) -> Plan:
    """`chances`, best first, and `proposed` are the model's own opinion. They only say where to look first."""
    centre = max(int(proposed), int(np.count_nonzero(chances > 0.5)))
    size = min(len(chances), max(4 * centre, 5000))
    edges = np.unique(np.geomspace(100, size + 100, 50).round().astype(int) - 100)
    fewest = np.log(1 - confidence) / np.log(purity)  # The draws that it takes if none is wrong.
    step = ROUND * max(5, round(1.7 * fewest / ROUND))
    budget = 3 * step if budget is None else int(budget)
    stops = (*range(step, min(budget, size) - step // 2, step), budget)
    return Plan(purity, confidence, size, int(seed), centre, tuple(edges.tolist()), stops)


@lru_cache(maxsize=8)
def timers(plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The ranks that the budget could reach, and their timers. The SplitMix64 hash is the same on every machine."""
    key = (np.arange(plan.size, dtype=np.uint64) + np.uint64((plan.seed << 32) % 2**64)) + np.uint64(1)
    key *= np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    uniform = (((key ^ (key >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2**52
    bands = np.split(np.arange(plan.size), plan.edges[1:-1])
    ranks = np.concatenate([band[np.argsort(-uniform[band], kind="stable")[: plan.stops[-1]]] for band in bands])
    return ranks, -np.log(uniform[ranks])


class Tally:
    """What the draws have shown, band by band."""

    def __init__(self, widths: np.ndarray, confidence: float) -> None:
        self.left, self.right, self.wrong = widths.astype(float), np.zeros(len(widths)), np.zeros(len(widths))
        self.exposure = np.zeros(len(widths))
        """That of each undrawn image."""
        self.allowance = -np.log(1 - confidence)
        """The logarithm of Ville's bound, less those of the drawn wrong images' factors."""
        self.most_wrong = np.cumsum(self.left)
        """The most wrong images, drawn or not, that the cut after each band can hold."""

    def add(
        self, stakes: np.ndarray, elapsed: np.ndarray, bands: np.ndarray, at: np.ndarray, right: np.ndarray
    ) -> None:
        """Count a round in which each band's timers ran by `elapsed`. Its draws had `at` left on theirs before it."""
        stake = stakes[bands[~right]]
        self.allowance -= np.sum(self.exposure[bands[~right]] + stake * at[~right] + np.log1p(-stake))
        self.exposure += stakes * elapsed
        np.subtract.at(self.left, bands, 1)
        np.add.at(self.right, bands, right)
        np.add.at(self.wrong, bands, ~right)
        # Raise every undrawn image of a cut to some level of exposure. Its wrong ones then have at least that level
        # each, and together at most the allowance plus all that was added. Every level gives a bound.
        levels = self.exposure[self.exposure > 0, None]
        added = np.cumsum(self.left * np.maximum(levels - self.exposure, 0), axis=1)
        undrawn = np.floor((max(self.allowance, 0) + added) / levels + 1e-9).min(axis=0, initial=np.inf)
        bound = np.cumsum(self.wrong) + np.minimum(undrawn, np.cumsum(self.left))
        self.most_wrong = np.minimum(self.most_wrong, bound)


class Aim(NamedTuple):
    """A way to spend the next answers, and its forecast."""

    rates: np.ndarray
    stakes: np.ndarray
    answers: int
    certified: int
    gain: float
    """The right images that it should add, less the price of its answers."""


class Strategy:
    """Chooses rates and stakes from the earlier draws. The guarantee rests on none of those choices.

    A stored audit goes on by replaying its draws through it, so a change here would set unfinished ones back.
    """

    def __init__(self, plan: Plan) -> None:
        self.edges, self.allowed = np.array(plan.edges), 1 - plan.purity
        self.price = plan.purity / 2  # An image that is less likely to be right is worth no answer and no place.
        self.levels = np.geomspace(1 / (self.allowed * plan.size + 1), 1, 24)[:, None]
        # The share of wrong images is taken to rise from a floor, along a logistic curve of the rank's logarithm.
        floors = np.minimum(self.allowed, 0.2) * np.array([0.05, 0.2, 0.5, 1.2, 3])
        grid = np.meshgrid(floors, [2, 3.5, 6], np.geomspace(5, 4 * plan.size + 100, 40))
        floor, slope, middle = (each.reshape(-1, 1) for each in grid)
        rise = expit(slope * np.log((self.edges[1:] + self.edges[:-1]) / 2 / middle))
        self.curves = np.minimum(floor + (1 - floor) * rise, 0.99)
        self.log_wrong, self.log_right = np.log(self.curves), np.log1p(-self.curves)
        off = np.log(middle / plan.centre) / 0.4 if plan.centre else np.log(middle / 500) / 1.5
        self.log_prior = (-2 * np.log1p(off**2 / 3) - np.log(floor)).ravel()  # Student's t, for its long tails.

    def errors(self, tally: Tally, power: int = 1) -> np.ndarray:
        """The posterior mean of each band's share of wrong images, or of a power of that."""
        log_weights = self.log_prior + self.log_wrong @ tally.wrong + self.log_right @ tally.right
        weights = np.exp(log_weights - log_weights.max())
        return weights @ self.curves**power / weights.sum()

    def cut(self, tally: Tally, left: np.ndarray, wrong: np.ndarray) -> int:
        """How many bands are certified, if each has `left` unanswered images and `wrong` known mistakes."""
        error, kept = self.errors(tally), np.minimum(np.cumsum(np.diff(self.edges) - wrong), 2 * np.cumsum(left))
        proven = tally.most_wrong - np.cumsum(wrong) <= self.allowed * kept + 1e-9
        return int(np.flatnonzero(proven & self._clean(left, error) & (1 - error > self.price)).max(initial=-1)) + 1

    def _clean(self, undrawn: np.ndarray, error: np.ndarray) -> np.ndarray:
        """For each cut, whether its undrawn images are expected to be pure enough without the confirmed ones."""
        return np.cumsum(undrawn * error, axis=-1) <= UNSEEN_MARGIN * self.allowed * np.cumsum(undrawn, axis=-1)

    def choose(self, tally: Tally, rooms: list[int]) -> Aim | None:
        """The next round's aim, if any pays. `rooms` are the numbers of draws before the next stops."""
        if rooms and tally.left.sum() == self.edges[-1]:
            # The first round stakes nothing, and draws where the share of wrong images is least known.
            variance = self.errors(tally, 2) - self.errors(tally) ** 2 + 1e-6
            return Aim(variance * np.diff(np.log(self.edges + 30)) / tally.left, 0 * variance, ROUND, 0, np.inf)
        return next((aim for aim in (self.aim(tally, room) for room in rooms) if aim.gain > 0.5), None)

    def aim(self, tally: Tally, answers: int) -> Aim:
        """Try to bring each cut to each level of exposure, and look at the images after it with the spare answers."""
        left, error, done = tally.left, self.errors(tally), self.cut(tally, tally.left, tally.wrong)
        useful = 1 - error > self.price
        images, right = (np.append(0, np.cumsum(left * useful * share)) for share in (1, 1 - error))

        def outcome(before: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reach = np.minimum(before + answers - draws, images[-1])
            return reach, np.interp(reach, images, right) - right[done] - self.price * (draws + reach - before)

        # The axes are boldness, level and band. A band with more mistakes gets a lower stake, and so more draws.
        boldness = self.allowed * np.array([0.5, 1, 2])[:, None, None]
        stakes = np.minimum(boldness / (boldness + error), 0.8)
        time = np.maximum(self.levels - tally.exposure, 0) / stakes
        drawn = -np.expm1(-time)
        cost = drawn * (-np.log1p(-stakes) - tally.exposure - stakes) + stakes * time * (1 - drawn)  # Per wrong image.
        draws, undrawn = np.cumsum(left * drawn, axis=2), np.cumsum(left * (1 - drawn), axis=2)
        kept = undrawn + np.minimum(undrawn, np.cumsum(tally.right + left * drawn * (1 - error), axis=2))
        slack = self.levels * (self.allowed * kept + 0.5) - tally.allowance - np.cumsum(left * error * cost, axis=2)
        variance = np.cumsum(left * error * cost**2 / (drawn + 1e-9), axis=2)
        success = expit(2 * slack / np.sqrt(0.2 + variance)) * self._clean(left * (1 - drawn), error)
        reach, gain = outcome(images[1:], draws)
        gain -= (1 - success) * np.cumsum(left * (1 - drawn) * (1 - error), axis=2)
        gain = np.where(useful & (draws >= 1) & (draws <= answers), gain.round(6), -np.inf)  # Rounded, to fix ties.
        best = np.unravel_index(gain.argmax(), gain.shape)

        end, by_looking = outcome(images[done], np.zeros(()))
        if gain[best] <= by_looking + 1e-3:
            rates = np.clip((end - images[:-1]) / np.maximum(left, 1), 0, 1) * useful * (np.arange(len(left)) >= done)
            return Aim(rates, 0 * rates, round(end - images[done]), 0, float(by_looking))
        inside = np.arange(len(left)) <= best[2]
        looked_at = np.clip((reach[best] - images[:-1]) / np.maximum(left, 1), 0, 1) * useful
        rates = np.where(inside, drawn[best[:2]], 0.6 * looked_at)
        # The bands that add slack go first, so that bad luck later shortens the cut and does not void it.
        core = max(slack[best[:2]][inside].round(6).argmax(), np.searchsorted(np.cumsum(left * rates), 1.25 * ROUND))
        rates[core + 1 :] /= 100
        needed = round(draws[best] + reach[best] - images[1:][best[2]])
        return Aim(
            rates, stakes[best[0], 0] * inside, needed, round(undrawn[best]) * int(success[best] > 0.5), gain[best]
        )


class PurityTest:
    """The test, given whether each answered rank is right. The unanswered ranks below `cut` are certified."""

    def __init__(self, plan: Plan, answers: Mapping[int, bool]) -> None:
        self.plan, self._room = plan, plan.stops[-1] - len(answers)
        self.cut, self._queue = 0, np.empty(0, np.int64)
        if plan.size:
            known = np.full(plan.size, -1, np.int8)
            known[list(answers)] = list(answers.values())
            self._strategy, self.tally = Strategy(plan), Tally(np.diff(plan.edges), plan.confidence)
            self._queue = self._replay(known)
            # Answers that came out of turn are no evidence, but their images leave the cut like the others.
            left, wrong = (np.add.reduceat(known == value, plan.edges[:-1], dtype=int) for value in (-1, 0))
            bands = self._strategy.cut(self.tally, left, wrong)
            self._certified = int(left[:bands].sum())
            self.cut = plan.edges[bands] if self._certified else 0
        self.finished = self._room <= 0 or not len(self._queue)
        """Whether more answers are unlikely to be worth their price, or the budget is spent."""

    def _replay(self, known: np.ndarray) -> np.ndarray:
        """Count the draws in their order, up to the first that has no answer. Returns the unanswered ones to come."""
        ranks, remaining = timers(self.plan)
        bands = np.searchsorted(self.plan.edges, ranks, side="right") - 1
        while True:
            rooms = self._rooms()
            aim = self._strategy.choose(self.tally, rooms)
            if aim is None:
                return ranks[:0]
            running = np.flatnonzero((aim.rates[bands] > 0) & np.isfinite(remaining))
            order = running[np.argsort(remaining[running] / aim.rates[bands[running]], kind="stable")]
            due = order[: min(ROUND, rooms[0])]
            drawn = due[np.logical_and.accumulate(known[ranks[due]] >= 0)]
            if len(drawn):
                elapsed = aim.rates * remaining[drawn[-1]] / aim.rates[bands[drawn[-1]]]
                self.tally.add(aim.stakes, elapsed, bands[drawn], remaining[drawn], known[ranks[drawn]] == 1)
                remaining = remaining - elapsed[bands]
                remaining[drawn] = np.inf
            if len(drawn) < max(1, len(due)):
                return ranks[order][known[ranks[order]] < 0]

    def _rooms(self) -> list[int]:
        """The draws that are left before each of the next three stops."""
        counted = self.plan.size - int(self.tally.left.sum())
        return [stop - counted for stop in self.plan.stops if stop > counted][:3]

    def next_draws(self, count: int) -> np.ndarray:
        """The next unanswered ranks to ask about. At most a round's are given, since later ones rest on those."""
        return self._queue[: max(0, min(count, ROUND, self._room))]

    def outlook(self) -> tuple[int, int] | None:
        """A number of further answers, and about how many images would then be certified."""
        if self.finished:
            return None
        aims = [self._strategy.aim(self.tally, min(room, self._room)) for room in self._rooms()]
        aim = next((each for each in aims if each.certified > self._certified), aims[0])
        return max(1, aim.answers), max(aim.certified, self._certified)
