"""A sequential test that certifies the purity of the top of a ranking, from answers about random draws.

A cut is the ranks below some number. All ranks get one random order, and each cut reads the answered start of its own
ranks in that order, which is a sample without replacement. The chance of that sample under a fixed guess, divided by
its chance under the cut's true number of wrong images, is a martingale. By Ville's inequality it ever reaches 1 / delta
with a chance of at most delta. The cuts share 1 - confidence equally, so all their bounds hold at every moment.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln


@dataclass(frozen=True)
class Plan:
    """All that is fixed before the first answer. Only the top `size` ranks can be drawn or certified."""

    purity: float
    confidence: float
    size: int
    seed: int
    budget: int
    cuts: tuple[int, ...]


def make_plan(
    chances: np.ndarray, proposed: int, purity: float, confidence: float, seed: int, budget: int | None = None
) -> Plan:
    """Choose the cuts to test. `chances` and `proposed` are the model's own opinion, and cannot void the guarantee."""
    size = min(len(chances), max(2 * proposed, 400))
    cuts = sorted({round(size / 1.4**step) for step in range(7)} - {0})
    return Plan(purity, confidence, size, seed, 300 if budget is None else budget, tuple(cuts))


def random_order(size: int, seed: int) -> np.ndarray:
    """Shuffle range(size) by the SplitMix64 hash, which is the same on every machine and NumPy version."""
    key = (np.arange(size, dtype=np.uint64) + np.uint64((seed << 32) % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.argsort(key ^ (key >> np.uint64(31)))


def _log_falling(total: int, count: int) -> float:
    return float(gammaln(total + 1) - gammaln(total - count + 1)) if count <= total else -np.inf


class PurityTest:
    """The test, given whether each answered rank is right. The unanswered ranks below `cut` are certified."""

    def __init__(self, plan: Plan, answers: Mapping[int, bool]) -> None:
        self.plan = plan
        self._spent = len(answers)
        known = np.full(plan.size, -1)
        known[list(answers)] = list(answers.values())
        order = random_order(plan.size, plan.seed)
        allowed = 1 - plan.purity
        self.cut = 0
        target = min(plan.cuts, default=0)
        for cut in plan.cuts:
            sample = known[order[order < cut]]
            left = int(np.sum(sample < 0))
            drawn = int(np.argmax(sample < 0)) if left else cut
            wrong = int(np.sum(sample[:drawn] == 0))
            too_many = int(np.sum(sample == 0)) + int(allowed * left + 1e-9) + 1
            null = (
                _log_falling(too_many, wrong) + _log_falling(cut - too_many, drawn - wrong) - _log_falling(cut, drawn)
            )
            guess = wrong * np.log(allowed / 4) + (drawn - wrong) * np.log1p(-allowed / 4)
            refuted = guess - null >= np.log(len(plan.cuts) / (1 - plan.confidence))
            if not left or (refuted and too_many * drawn >= wrong * (cut + 1)):
                self.cut = cut
            if drawn >= 10 and wrong <= 0.4 * allowed * drawn:
                target = cut
        target = max(target, min((cut for cut in plan.cuts if cut > self.cut), default=0))
        self._draws = order[(order < target) & (known[order] < 0)]
        self.finished = self._spent >= plan.budget or self.cut == plan.size or not len(self._draws)
        self._expected = len(self._draws)

    def next_draws(self, count: int) -> np.ndarray:
        """The next unanswered ranks to ask about."""
        return self._draws[: 0 if self.finished else min(count, self.plan.budget - self._spent)]

    def outlook(self) -> tuple[int, int] | None:
        """A number of further answers, and about how many images would then be certified."""
        further = min(50, self.plan.budget - self._spent, self._expected)
        return None if self.finished else (further, self._expected - further)
