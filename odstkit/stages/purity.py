"""How many relevant images a pool holds, and how pure a cut through its ranking is, with no extra labels.

This is our addition to ODST, a form of mixture proportion estimation; docs/purity.md derives it. If relevant pool
images score like held-out labelled ones, then at any score s

    (labelled images that are right) / (pool images)  =  purity(s) x labelled / relevant

where purity(s) is the share of pool images at s that are right. It levels off at 1 for high scores, and that plateau
reveals the count. Taking purity(s) to be a logistic curve lets every held-out image help to place the plateau.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from odstkit.stages.scores import FILTERED, Scores

FLOOR = 0.05
"""The lowest-scoring share of the right held-out images. The curve fits badly among them, deep in the outliers."""
MOST_MARGIN = 0.2
BINS = 2000
TOO_FEW = 10


class HeldOut(NamedTuple):
    """Comparable scores for the pool and for held-out labelled images, and those images' labels."""

    pool: Scores
    known: Scores
    labels: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return self.known.top()[0]

    @property
    def score(self) -> np.ndarray:
        return self.known.top()[1]

    @property
    def right(self) -> np.ndarray:
        """One that a first look filtered out is not right. So the count allows for the pool's that it filtered."""
        return (self.predicted == self.labels) & (self.score > FILTERED)

    def passing(self, cut: np.ndarray) -> np.ndarray:
        """Which held-out images a selection with each class's `cut` would take, and rightly."""
        return self.right & (self.score >= cut[self.labels])


@dataclass(frozen=True)
class PurityCurve:
    count: float
    """Relevant images in the pool, whether or not the model classifies them rightly."""
    error: float
    """The standard error of log(count)."""
    slope: float
    middle: float
    """The score at which half of the pool's images are right."""
    floor: float
    margin: float = 0.0
    """How far the cut moves `middle` up, to be on the safe side: its standard error, within a limit."""

    def at(self, score: np.ndarray) -> np.ndarray:
        """The chance that a pool image with this score is of its predicted class."""
        return np.where(score >= self.floor, expit(self.slope * (score - self.middle)), 0)


def top_of(pool: Scores, floor: float, most: int) -> list[np.ndarray]:
    """Rows, predicted classes and scores of the `most` confident pool images at or above `floor`, in that order."""

    def best(blocks: list[list[np.ndarray]]) -> list[np.ndarray]:
        whole = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
        order = np.argsort(-whole[2], kind="stable")[:most]
        return [part[order] for part in whole]

    kept: list[list[np.ndarray]] = []
    for block in pool.blocks():
        kept.append([part[block[2] >= floor] for part in block])
        if sum(len(each[0]) for each in kept) > 2 * most:
            kept = [best(kept)]
            floor = kept[0][2][-1]
    return best(kept)


def expected_right(pool: Scores, curve: PurityCurve) -> np.ndarray:
    """For each class, how many of the images predicted as it are right, by the curve."""
    return np.sum([np.bincount(label, curve.at(score), pool.classes) for _, label, score in pool.blocks()], axis=0)


def pool_cut(pool: Scores, curve: PurityCurve, target: float) -> float:
    """`purity_cut` for a whole pool. No selection larger than its right images over the target can reach that."""
    most = int(expected_right(pool, curve).sum() / target) + 2
    return purity_cut(top_of(pool, curve.floor, most)[2], curve, target)


def fit_purity(scores: Scores, right: np.ndarray, held_out: int) -> PurityCurve | None:
    """Fit by maximum likelihood on telling held-out images from pool images. None if too few are there to tell.

    scores: the pool's. right: the scores of those of the `held_out` labelled images that the model got right.
    """
    if len(right) < TOO_FEW or not right.std() > 0:
        return None
    curve = _fit(scores, right, held_out, float(np.quantile(right, FLOOR)))
    if curve.middle < curve.floor:  # The pool is still mostly right down there, so go on to the last held-out image.
        return _fit(scores, right, held_out, float(right.min()))
    return curve


def _fit(scores: Scores, right: np.ndarray, held_out: int, floor: float) -> PurityCurve:
    centre, spread = np.median(right), right.std()
    edges = np.linspace(floor, right.max() + spread, BINS + 1)
    blocks = (score[score >= floor].clip(max=edges[-1]) for _, _, score in scores.blocks())
    pool = np.sum([np.histogram(block, edges)[0] for block in blocks], axis=0)
    known = np.histogram(right, edges)[0]
    if not pool.any():
        return PurityCurve(0.0, 0.0, 1.0, math.inf, floor)
    position = ((edges[1:] + edges[:-1]) / 2 - centre) / spread

    def cost(guess: np.ndarray) -> float:
        log_slope, middle, log_ratio = guess
        odds = log_ratio + log_expit(np.exp(log_slope) * (position - middle))
        # Weak priors settle the fit when held-out images are few, or the pool's top is all relevant or all not.
        return ((log_slope - 1) ** 2 + (middle + 1) ** 2) / 2 - known @ log_expit(odds) - pool @ log_expit(-odds)

    start = math.log(known.sum() / pool.sum())
    bounds = [(-2, 4), (-20, position[-1]), (-30, 15)]
    fits = [minimize(cost, [1, middle, start + more], bounds=bounds) for middle, more in ((-3, 0), (0, 2), (1, 5))]
    best = min(fits, key=lambda fit: fit.fun).x
    steps = 1e-3 * np.eye(3)
    curvature = [
        [cost(best + a + b) - cost(best + a - b) - cost(best - a + b) + cost(best - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.abs(np.linalg.pinv(np.array(curvature) / 4e-6, hermitian=True).diagonal()))
    return PurityCurve(
        count=min(held_out / math.exp(best[2]), float(len(scores))),
        error=float(errors[2]),
        slope=math.exp(best[0]) / spread,
        middle=centre + spread * best[1],
        floor=floor,
        margin=spread * min(MOST_MARGIN, errors[1]),
    )


def purity_cut(score: np.ndarray, curve: PurityCurve, target: float) -> float:
    """The lowest of the descending scores above which `target` is expected to be right; else infinity."""
    expected = np.cumsum(replace(curve, middle=curve.middle + curve.margin).at(score)) / np.arange(1, len(score) + 1)
    enough = (expected >= target) & np.append(score[:-1] > score[1:], True)[: len(score)]
    return float(score[enough][-1]) if enough.any() else math.inf


def longest_as_pure(chance: np.ndarray, wanted: float) -> int:
    """The most images from the front of a ranking whose mean `chance` of being right is at least `wanted`."""
    enough = np.cumsum(chance) / np.arange(1, len(chance) + 1) >= wanted
    return int(np.flatnonzero(enough)[-1]) + 1 if enough.any() else 0
