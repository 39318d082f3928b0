"""What is known about a ranking of the pool: held-out labelled images, and people's answers about pool images.

Every score here comes from a model that did not learn the image, so labelled, answered and unseen images compare.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from odstkit.stages.scores import FILTERED, NOTHING, Scores

BINS, REACH = 400, 6.0
"""Scores are counted in bins that reach this many standard deviations from the right images' median."""
STRETCH = 16
"""How many bins make one stretch of the ranking. Picked answers bound the number of right images in each."""
FEWEST_LEFT = 0.25
"""However many mistakes were picked out of a stretch, this share of those that a curve expects may remain."""
FEWEST_RIGHT = 10
"""The fewest images that must be known to be right for any estimate."""
ODD = 0.03
"""The share of labelled images that may score like any pool image: odd photos, and wrong labels."""
TRUSTED = 150
"""The curve is only roughly logistic, so more labelled images than this do not make its shape surer."""


class Judged(NamedTuple):
    """Images of which a person has said whether their predicted class is right. Each array has an entry an image."""

    rows: np.ndarray = NOTHING
    right: np.ndarray = np.empty(0, bool)
    drawn: np.ndarray = np.empty(0, bool)
    """True if the kit drew the image, by chance or by score. False if a person picked it, perhaps for its answer."""


class HeldOut(NamedTuple):
    """Comparable scores for the pool and for the labelled images, with the labels and the answers."""

    pool: Scores
    known: Scores
    labels: np.ndarray
    answered: Judged = Judged()
    """People's answers about pool images."""
    from_pool: Judged = Judged()
    """The answers about labelled images that were taken out of the pool, such as a search's finds."""

    @property
    def predicted(self) -> np.ndarray:
        return self.known.top()[0]

    @property
    def score(self) -> np.ndarray:
        return self.known.top()[1]

    @property
    def right(self) -> np.ndarray:
        """Which labelled images are classified rightly. One that a first look filtered out counts as wrong."""
        return (self.predicted == self.labels) & (self.score > FILTERED)

    @property
    def right_scores(self) -> np.ndarray:
        """The scores of the labelled images that are classified rightly, and then those of the confirmed ones."""
        confirmed = self.pool.top(self.answered.rows[self.answered.right])[1]
        return np.append(self.score[self.right], confirmed[confirmed > FILTERED])

    def passing(self, cut: np.ndarray) -> np.ndarray:
        """Which held-out images a selection with each class's `cut` would take, and rightly."""
        return self.right & (self.score >= cut[self.labels])


@dataclass(frozen=True, eq=False)
class Evidence:
    """Counts of images, each as an array (predicted class, bin of the score)."""

    edges: np.ndarray
    unseen: np.ndarray
    """Pool images without an answer."""
    labelled: np.ndarray
    """Labelled images that are right. They are taken to be a fair sample of the relevant ones."""
    drawn_right: np.ndarray
    drawn_wrong: np.ndarray
    picked_right: np.ndarray
    picked_wrong: np.ndarray

    @classmethod
    def of(cls, held: HeldOut) -> Evidence | None:
        """Count the images by class and score. Gives None if too few are known to be right."""
        typical = held.score[held.right] if held.right.sum() >= FEWEST_RIGHT else held.right_scores
        if len(typical) < FEWEST_RIGHT or not typical.std() > 0:
            return None
        edges = np.median(typical) + typical.std() * np.linspace(-REACH, REACH, BINS + 1)

        def counts(label: np.ndarray, score: np.ndarray) -> np.ndarray:
            place = label * BINS + np.searchsorted(edges[1:-1], score, side="right")
            return np.bincount(place[score > FILTERED], minlength=held.pool.classes * BINS).reshape(-1, BINS)

        tops = held.pool.top(held.answered.rows), held.known.top(held.from_pool.rows)
        label, score = map(np.concatenate, zip(*tops, strict=True))
        _, right, drawn = map(np.concatenate, zip(held.answered, held.from_pool, strict=True))
        kinds = (drawn & right, drawn & ~right, ~drawn & right, ~drawn & ~right)
        sample = held.right
        sample[held.from_pool.rows[held.from_pool.drawn]] = False  # Images found by score are no fair sample.
        return cls(
            edges,
            np.sum([counts(*block[1:]) for block in held.pool.blocks(held.answered.rows)], axis=0),
            counts(held.labels[sample], held.score[sample]),
            *(counts(label[kind], score[kind]) for kind in kinds),
        )

    def of_class(self, label: int) -> Evidence:
        return replace(self, **{each.name: getattr(self, each.name)[[label]] for each in fields(self)[1:]})

    @property
    def scores(self) -> np.ndarray:
        """The middle of each bin."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def population(self) -> np.ndarray:
        """How many images each bin held before any was answered or taken out of the pool.

        One more image is spread like the labelled ones, so that no pool is quite empty at the top.
        """
        labelled = self.labelled.sum(axis=0)
        pool = self.unseen + self.drawn_right + self.drawn_wrong + self.picked_right + self.picked_wrong
        return pool.sum(axis=0) + labelled / max(1, labelled.sum())

    def bins(self, score: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[1:-1], score, side="right")

    def without_picked_mistakes(self, chances: np.ndarray) -> np.ndarray:
        """Each curve's chances for the unseen images, which hold the mistakes that people did not pick out."""
        right, wrong, unseen = self._stretches
        stretches = chances.reshape(len(chances), -1, STRETCH).copy()
        for stretch in np.flatnonzero(wrong.any(axis=1) & unseen.any(axis=1)):
            errors = 1 - stretches[:, stretch]
            left = errors @ (right + wrong + unseen)[stretch] - wrong[stretch].sum()
            share = (left / (errors @ unseen[stretch])).clip(FEWEST_LEFT, 1)
            stretches[:, stretch] = 1 - errors * share[:, None]
        return stretches.reshape(chances.shape)

    @property
    def _stretches(self) -> list[np.ndarray]:
        """The picked right, the picked wrong and the unseen images, each as (stretch, bin in it)."""
        return [each.sum(axis=0).reshape(-1, STRETCH) for each in (self.picked_right, self.picked_wrong, self.unseen)]

    def log_likelihood(self, chances: np.ndarray) -> np.ndarray:
        """How well each curve explains the counts. `chances` (curves, bins) is the share of each bin that is right."""
        return self._of_labelled(chances) + self._of_drawn(chances) + self._of_picked(chances)

    def _of_labelled(self, chances: np.ndarray) -> np.ndarray:
        """The log-likelihood of the labelled images, which fall into bins in proportion to the right pool images."""
        labelled, population = self.labelled.sum(axis=0), self.population
        seen = labelled > 0
        odd = ODD / max(1, population.sum())
        density = (1 - ODD) * chances[:, seen] / (chances @ population + 1e-12)[:, None] + odd
        return np.log(density) @ labelled[seen] * min(1, TRUSTED / max(1, labelled.sum()))

    def _of_drawn(self, chances: np.ndarray) -> np.ndarray:
        """The log-likelihood of the drawn answers. An image drawn by chance or by score is a fair sample of its bin."""
        right, wrong = self.drawn_right.sum(axis=0), self.drawn_wrong.sum(axis=0)
        hits = np.log(chances[:, right > 0].clip(min=1e-3)) @ right[right > 0]
        return hits + np.log1p(-chances[:, wrong > 0]) @ wrong[wrong > 0]

    def _of_picked(self, chances: np.ndarray) -> np.ndarray:
        """The log-likelihood of the picked answers, which only bound the number of right images in their stretch.

        A person is taken to have picked an unknown share of its mistakes, so any number up to all is as likely. Without
        that, a few flags would fit best with a selection that is mostly wrong.
        """
        right, wrong, unseen = self._stretches
        found = np.zeros(len(chances))
        for stretch in np.flatnonzero((right + wrong).any(axis=1)):
            images = right[stretch] + wrong[stretch] + unseen[stretch]
            total, least = images.sum(), right[stretch].sum()
            share = chances[:, stretch * STRETCH : (stretch + 1) * STRETCH] @ images / total
            within = binom.cdf(total - wrong[stretch].sum(), total, share) - binom.cdf(least - 1, total, share)
            found += np.log(within.clip(min=1e-12 if share.max() > 0.01 else 1))
            if wrong[stretch].any():
                found -= np.log1p(np.maximum(wrong[stretch].sum(), total * (1 - share)))
        return found
