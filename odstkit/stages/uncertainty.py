"""How unsure a purity curve is: many curves that fit the scores about as well, for the pool and for each class.

An interval is the middle 90% of what these curves say. They differ for three reasons. The held-out images are few.
Outliers that look exactly like a class lower the plateau, and no score can show by how much. And each class has a
curve of its own. docs/purity.md describes the priors, and measures how often the intervals hold.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, softmax

from odstkit.stages.purity import HeldOut, PurityCurve

DRAWS, BINS = 1000, 48
TRUSTED = 100
"""The curve is only roughly logistic, so more right held-out images than this do not make its shape surer."""
LOG_SLOPE, MIDDLE = (1.2, 0.3), (-0.6, 0.8)
"""The centre and scale of each prior, in standard deviations of the right held-out scores and from their median."""
HEIGHT = (5, 16)
"""The plateau's height is Beta(a, 1/2), where a is a quarter of the right held-out images, kept within this range."""
CLASS_SHIFT = 0.6
"""How far a class's curve may lie from the pool's, in standard deviations of the right held-out scores."""
DRIFT = 0.1
"""The standard deviation that log(count) has on top, because pool images never score quite like labelled ones."""
LEAK, LEAK_DRIFT = 1.5, 0.15


@dataclass(frozen=True, eq=False)
class Curves:
    """Equally likely purity curves. Each array has an entry a curve."""

    slope: np.ndarray
    middle: np.ndarray
    height: np.ndarray
    count: np.ndarray
    """Relevant images in the pool."""

    def purity(self, score: np.ndarray) -> np.ndarray:
        """By each curve, the expected share of right images among pool images with these scores."""
        typical = np.quantile(score, (np.arange(BINS) + 0.5) / BINS, method="inverted_cdf")
        return self.height * expit(self.slope[:, None] * (typical - self.middle[:, None])).mean(axis=1)


def likely_curves(held: HeldOut, curve: PurityCurve, random: np.random.Generator) -> list[Curves]:
    """Draws from the posterior of `curve`, followed by draws from that of each class's own curve."""
    pool, labels, score, right = held.pool, held.labels, held.score, held.right
    centre, spread = np.median(score[right]), score[right].std()
    edges = np.linspace(curve.floor, score[right].max() + spread, BINS + 1)
    position = (edges[1:] + edges[:-1]) / 2

    def table(label: np.ndarray, score: np.ndarray) -> np.ndarray:
        return np.histogram2d(label, score.clip(max=edges[-1]), [np.arange(pool.classes + 1), edges])[0]

    in_pool = np.sum([table(label, score) for _, label, score in pool.blocks()], axis=0)
    in_known = table(labels[right], score[right])

    def fitted(slope: np.ndarray, middle: np.ndarray, which: np.ndarray) -> Curves:
        log_purity = log_expit(slope[:, None] * (position - middle[:, None]))
        kept, ratio = _resample(log_purity, in_pool[which].sum(axis=0), in_known[which].sum(axis=0), random)
        height = random.beta(np.clip(np.sum(which[labels] & right) / 4, *HEIGHT), 0.5, DRAWS)
        count = height * which[labels].sum() / ratio
        height *= len(pool) / count.clip(min=len(pool))  # No more images are relevant than the pool holds.
        count = count * random.lognormal(0, DRIFT, DRAWS)
        return Curves(slope[kept], middle[kept], height, count.clip(max=len(pool)))

    slope = np.exp(LOG_SLOPE[0] + LOG_SLOPE[1] * random.standard_t(5, 4 * DRAWS).clip(-5, 5)) / spread
    middle = centre + spread * (MIDDLE[0] + MIDDLE[1] * random.standard_t(5, 4 * DRAWS))
    whole = fitted(slope, middle, np.ones(pool.classes, bool))
    if pool.classes == 1:
        return [whole, whole]
    shifts = random.normal(0, CLASS_SHIFT * spread, (pool.classes, DRAWS))
    each = np.eye(pool.classes, dtype=bool)
    return [whole, *(fitted(whole.slope, whole.middle + shifts[k], each[k]) for k in range(pool.classes))]


def _resample(
    log_purity: np.ndarray, pool: np.ndarray, known: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pick among curves (rows, over the bins) by their likelihood. Also gives each pick's ratio of held-out images
    to relevant pool images.
    """
    # Half an image on each side keeps the ratio finite where one side has none.
    known = known + 0.5 * softmax(log_purity.mean(axis=0) + np.log(pool + 1e-9))
    pool = pool + 0.5 * known / known.sum()
    log_ratio = np.log(known.sum() / (np.exp(log_purity) @ pool + 1e-300))[:, None]
    for _ in range(8):  # Newton's method.
        share = expit(log_ratio + log_purity)
        information = (share * (1 - share)) @ (known + pool) + 1e-9
        log_ratio += ((known.sum() - share @ (known + pool)) / information).clip(-2, 2)[:, None]
    odds = log_ratio + log_purity
    likelihood = log_expit(odds) @ known + log_expit(-odds) @ pool
    kept = random.choice(len(odds), DRAWS, p=softmax(likelihood * min(1, TRUSTED / known.sum())))
    return kept, np.exp(random.normal(log_ratio[kept, 0], np.minimum(3, information[kept] ** -0.5)))


def leak_factors(held_out: int, random: np.random.Generator) -> np.ndarray:
    """Draws of how many times too low a student's count is, if it was cross-fitted on the labelled images.

    Its teacher learnt those images and selected their look-alikes, so they score better than other relevant ones do.
    """
    return np.exp(np.abs(random.normal(0, LEAK / np.sqrt(held_out), DRAWS)) + random.normal(0, LEAK_DRIFT, DRAWS))


def share_draws(hits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws of the chance behind a row of hits and misses, under Jeffreys' prior."""
    return random.beta(hits.sum() + 0.5, np.sum(~hits) + 0.5, DRAWS)
