"""Which new images a round's models accept."""

from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import gaussian_filter1d

from odstkit.stages.evidence import BINS, HeldOut
from odstkit.stages.purity import NO_CURVE, Curves, confidence_at, lowest_pure_bin
from odstkit.stages.scores import FILTERED, Scores

BANDWIDTH = 8
"""The bins over which a new image's chance is averaged: a quarter of the right images' standard deviation."""
AGREEING = 0.25
"""The share of the curves that must find the accepted images pure enough. It is under a half, because a new image is
scored by all the fold models, and so more exactly than the pool's images, which have one each."""


@dataclass(frozen=True, eq=False)
class Acceptance:
    cut: np.ndarray
    """For each class, the score from which an image is accepted. Infinity accepts none."""
    by_folds: bool = False
    """Whether that score is the mean of the fold models' scores, and not the main model's."""
    curve: np.ndarray = field(default_factory=lambda: NO_CURVE)
    """The purity curve: the chance that an image with a given score is right."""

    @property
    def confidence(self) -> np.ndarray:
        """The cut as a confidence, which is 1 where nothing is accepted."""
        return confidence_at(self.curve, self.cut)


def by_purity(curves: Curves, held: HeldOut, alone: HeldOut, purity: float) -> Acceptance:
    """The cut at which new images meet the purity, if they are mixed as the pool was before any answer.

    The `curves` belong to `held`'s scores. A new image has no neighbours, and is scored as in `alone`. So each pool
    image counts at that score, with its answer if it has one, and otherwise with its chance of being right.
    """
    evidence = curves.evidence
    pairs, right, images = np.zeros((BINS, BINS)), np.zeros(BINS), np.zeros(BINS)

    def placed(fitted: Scores, new: Scores, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's bin by both scores, and whether they give it the same class."""
        (label, score), (new_label, new_score) = fitted.top(rows), new.top(rows)
        return evidence.bins(score), evidence.bins(new_score), (label == new_label) & (score > FILTERED)

    unseen = [(held.pool, alone.pool, rows, 1.0) for rows, _, _ in held.pool.blocks(held.answered.rows)]
    # One more image is spread like the labelled ones, so that a pool with no relevant image left is no obstacle.
    unseen.append((held.known, alone.known, np.flatnonzero(held.right), 1 / max(1, held.right.sum())))
    for fitted, new, rows, weight in unseen:
        before, after, same = placed(fitted, new, rows)
        np.add.at(pairs, (before[same], after[same]), weight)
        np.add.at(images, after, weight)
    for fitted, new, judged in ((held.pool, alone.pool, held.answered), (held.known, alone.known, held.from_pool)):
        _, after, same = placed(fitted, new, judged.rows)
        np.add.at(right, after[same & judged.right], 1)
        np.add.at(images, after, 1)

    expected = curves.unseen_chances @ pairs + right
    nearby = gaussian_filter1d(expected, BANDWIDTH) / gaussian_filter1d(images, BANDWIDTH).clip(min=1e-9)
    chances = np.maximum.accumulate(nearby.clip(max=1), axis=1)
    lowest = lowest_pure_bin(chances, images, purity, AGREEING)
    cut = np.full(held.pool.classes, np.inf if lowest is None else evidence.edges[lowest])
    return Acceptance(cut, True, np.stack([evidence.scores, chances.mean(axis=0)]))
