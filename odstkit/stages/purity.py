"""The chance that a pool image with a given score is right, and the cut that meets a purity. It is ours, not ODST's.

The chance is taken to be a logistic curve of the score that levels off near 1. Held-out labelled images place the
curve with no answers at all, because they pile up against the pool in proportion to it: this is mixture proportion
estimation. Answers measure it directly. Every curve of a grid is weighed by both, so a few images more or less move
the result only a little. docs/purity.md has the method, and how well it does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc, expit, logit, softmax

from odstkit.stages.evidence import BINS, REACH, Evidence
from odstkit.stages.scores import NOTHING, Scores

DRAWS = 1000
"""How many curves are drawn from the posterior."""
LOG_SLOPE, MIDDLE = (1.25, 0.22), (-0.4, 0.7)
"""The centre and scale of two Student's t priors, in standard deviations of the right images' scores."""
CEILINGS = np.array([0.3, 0.48, 0.6, 0.7, 0.78, 0.85, 0.9, 0.94, 0.97, 0.99, 0.998])
CEILING_PRIOR = (12, 60)
"""The plateau's height is Beta(a, 1/2), where a is half of the labelled images that are right, within this range."""
LOOK_ALIKES = np.array([0.006, 0.01, 0.02, 0.04, 0.05, 0.06, 0.05, 0, 0, 0, 0])
"""More prior weight for the low plateaus. Outliers that look exactly like a class cause them, and only answers tell.
It shrinks from four classes on, since most of them would have to have such look-alikes."""
TILTS, TILT_PRIOR = np.array([0.0, 1.5]), np.array([0.1, 0.9])
"""How fast the plateau's log-odds rise, by standard deviation. Most look-alikes thin out towards the top, so mistakes
near the cut do not condemn the surest images. Only wrong answers show that, and without any the plateau is level."""
CAUTION, SLACK = 0.05, 0.4
"""However pure the rest is, an image is taken only if all but CAUTION of the curves put it within SLACK of the target.
So the cut is stricter while the curves disagree, and eases as answers come in."""
POSITIONS = np.linspace(-REACH, REACH, 2 * BINS + 1)[1::2]
NO_CURVE = np.empty((2, 0))


def chance_at(curve: np.ndarray, score: np.ndarray) -> np.ndarray:
    """The chance that an image with this score is of its predicted class. NaN without a curve.

    A curve is two rows: rising scores, and the chance at each.
    """
    return np.interp(score, *curve) if curve.size else np.full(np.shape(score), np.nan)


def confidence_at(curve: np.ndarray, score: np.ndarray) -> np.ndarray:
    """The chance that an image is right, by the curve. Without a curve it is the model's own confidence."""
    return np.where(score == np.inf, 1, chance_at(curve, score)) if curve.size else expit(score)


@dataclass(frozen=True, eq=False)
class Curves:
    """Equally likely curves for the `evidence`. Each array has an entry a curve."""

    evidence: Evidence
    slope: np.ndarray
    middle: np.ndarray
    ceiling: np.ndarray
    tilt: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> Curves:
        """Weigh a grid of curves by the prior and the evidence, and draw from them."""
        tilts = len(TILTS) if evidence.drawn_wrong.any() else 1
        axes = np.linspace(-0.2, 3, 17), np.linspace(1 - REACH, REACH - 2, 91), range(len(CEILINGS)), range(tilts)
        log_slope, middle, level, tilt = (axis.ravel() for axis in np.meshgrid(*axes))
        strength = np.clip(evidence.labelled.sum() / 2, *CEILING_PRIOR)
        shares = np.diff(betainc(strength, 0.5, [0, *(CEILINGS[1:] + CEILINGS[:-1]) / 2, 1]))
        shares += LOOK_ALIKES * min(1, 3 / len(evidence.unseen)) ** 2
        prior = _log_t(log_slope, *LOG_SLOPE) + _log_t(middle, *MIDDLE) + np.log(shares[level] * TILT_PRIOR[tilt])
        return cls(evidence, np.exp(log_slope), middle, CEILINGS[level], TILTS[tilt]).resampled(prior)

    def resampled(self, log_prior: np.ndarray | float = 0.0) -> Curves:
        """DRAWS of these curves, evenly from the posterior and with no randomness."""
        total = np.cumsum(softmax(log_prior + self.evidence.log_likelihood(self.chances)))
        kept = np.searchsorted(total, np.linspace(0, total[-1], 2 * DRAWS + 1)[1::2])
        return replace(
            self, slope=self.slope[kept], middle=self.middle[kept], ceiling=self.ceiling[kept], tilt=self.tilt[kept]
        )

    @cached_property
    def chances(self) -> np.ndarray:
        """The chance (curves, bins) that an image is right. The lowest bin holds all lower scores, and gets 0."""
        ceiling, tilt, plateau_of = _distinct_pairs(self.ceiling, self.tilt)
        slope, middle, rise_of = _distinct_pairs(self.slope, self.middle)
        found = expit(logit(ceiling) + tilt * POSITIONS.clip(min=-1))[plateau_of]
        found *= expit(slope * (POSITIONS - middle))[rise_of]
        found[:, 0] = 0
        return found

    @cached_property
    def unseen_chances(self) -> np.ndarray:
        """The `chances` for the unanswered images, among which fewer remain of the kind that people picked out."""
        evidence = self.evidence
        picked, unseen = (evidence.picked_right + evidence.picked_wrong).sum(axis=0), evidence.unseen.sum(axis=0)
        surplus = evidence.picked_right.sum() - self.chances.mean(axis=0) @ picked
        if surplus <= 0:
            return evidence.without_picked_mistakes(self.chances)
        shifts, typical = np.linspace(0, 8, 81), logit(self.chances.mean(axis=0))
        left = expit(typical - shifts[:, None]) @ unseen
        return expit(logit(self.chances) - np.interp(surplus, left[0] - left, shifts))

    @property
    def curve(self) -> np.ndarray:
        """The mean curve, for the pool as it was before any answer."""
        return np.stack([self.evidence.scores, self.chances.mean(axis=0)])

    @property
    def unseen_curve(self) -> np.ndarray:
        """The mean curve for the unanswered images."""
        return np.stack([self.evidence.scores, self.unseen_chances.mean(axis=0)])

    @property
    def right(self) -> float:
        """How many of the pool's images are expected to be of their predicted class, at any score."""
        return float(self.curve[1] @ self.evidence.population)

    def cut(self, purity: float) -> float:
        """The lowest score from which the unseen images meet the purity by themselves. Infinity if there is none."""
        lowest = lowest_pure_bin(self.unseen_chances, self.evidence.unseen.sum(axis=0), purity)
        return math.inf if lowest is None else float(self.evidence.edges[lowest])


def _distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of two arrays as two columns, and each pair's row in those. A grid of curves has few."""
    pairs, rows = np.unique(first + 1j * second, return_inverse=True)
    return pairs.real[:, None], pairs.imag[:, None], rows


def _log_t(values: np.ndarray, centre: float, scale: float) -> np.ndarray:
    """Student's t with five degrees of freedom, up to a constant."""
    return -3 * np.log1p(((values - centre) / scale) ** 2 / 5)


def lowest_pure_bin(chances: np.ndarray, images: np.ndarray, purity: float, agreeing: float = 0.5) -> int | None:
    """The lowest bin from which upwards the `images` meet the purity, by the share `agreeing` of the curves.

    `chances` is (curves, bins).
    """
    taken = np.cumsum(images[::-1])[::-1]
    shares = np.cumsum((chances * images)[:, ::-1], axis=1)[:, ::-1] / taken.clip(min=1)
    enough = np.quantile(shares, 1 - agreeing, axis=0) >= purity
    enough &= np.quantile(chances, CAUTION, axis=0) >= purity - SLACK
    return int(np.argmax(enough)) if enough.any() else None


def top_of(pool: Scores, most: int, barred: np.ndarray = NOTHING) -> list[np.ndarray]:
    """The rows, predicted classes and scores of the `most` most confident pool images, the best first."""

    def best(blocks: list[list[np.ndarray]]) -> list[np.ndarray]:
        whole = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
        order = np.argsort(-whole[2], kind="stable")[:most]
        return [part[order] for part in whole]

    kept: list[list[np.ndarray]] = []
    floor = -np.inf
    for block in pool.blocks(barred):
        kept.append([part[block[2] >= floor] for part in block])
        if sum(len(each[0]) for each in kept) > 2 * most:
            kept = [best(kept)]
            floor = kept[0][2][-1]
    return best(kept)
