"""Posterior draws, one for each purity curve, of the pool's relevant images and of a selection's right ones."""

from dataclasses import replace

import numpy as np

from odstkit.stages.evidence import BINS, HeldOut
from odstkit.stages.purity import DRAWS, Curves
from odstkit.stages.scores import FILTERED

CLASS_SHIFT = 0.6
"""How far a class's curve may lie from the pool's, in standard deviations of the right images' scores."""
DRIFT = 0.1
"""Extra noise on the log of a count, as a standard deviation. Pool images never score quite like labelled ones."""
FLOOR = 0.15
"""The share of right images with the lowest scores. The curve fits too badly among them to count them."""


def class_curves(whole: Curves, label: int, random: np.random.Generator) -> Curves:
    """One class's curves: the pool's, moved at random, and weighed by that class's evidence."""
    if len(whole.evidence.unseen) == 1:
        return whole
    middle = whole.middle + random.normal(0, CLASS_SHIFT, DRAWS)
    return replace(whole, evidence=whole.evidence.of_class(label), middle=middle).resampled()


def unseen_relevant(curves: Curves, held: HeldOut, classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws of how many relevant images of these `classes` nobody has answered.

    The curve counts those above a floor. The labelled images show which share lies under it, or in a wrong class.
    """
    evidence, mine = curves.evidence, np.isin(held.labels, classes)
    floor = evidence.bins(np.quantile(held.right_scores, FLOOR))
    unseen = evidence.unseen.sum(axis=0)
    above = curves.unseen_chances[:, floor:] @ unseen[floor:]
    share = share_draws((held.right & (evidence.bins(held.score) >= floor))[mine], random)
    found = (evidence.drawn_right + evidence.picked_right).sum(axis=0)
    below = (above + found[floor:].sum()) * (1 - share) / share - found[:floor].sum()
    count = (above + below.clip(min=0)) * random.lognormal(0, DRIFT, DRAWS)
    return count.clip(max=len(held.pool) - len(held.answered.rows))


def right_by_curve(curves: Curves, score: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws of how many unanswered images with these scores are right."""
    images = np.bincount(curves.evidence.bins(score[score > FILTERED]), minlength=BINS)
    return random.binomial(len(score), curves.unseen_chances @ images / max(1, len(score)))


def share_draws(hits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws of the hit rate behind an array of hits and misses, under Jeffreys' prior."""
    return random.beta(hits.sum() + 0.5, np.sum(~hits) + 0.5, DRAWS).clip(min=1e-3)
