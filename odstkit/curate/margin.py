"""How many images of a class are missed, from how far its finds stand above the images that nobody has seen.

A missed image is one more image of the class, so the finds' held-out scores show how the missed ones score. The margin
is their mean, less the score of the unanswered image a page down the ranking. The missed images, as a share of the
finds, fall exponentially with the margin, at much the same rate for every size of class. The constants are fitted to
simulated searches of the photos and the CIFAR haystack; `benchmarks/searches.py` measures how often the stop is right.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import nbdtr, nbdtrik

FRONTIER = 20
SHARE_AT_NO_MARGIN, DECAY = 2.2, 0.9
DROUGHT_DECAY, LONGEST_DROUGHT = 0.003, 300
"""The count also falls with each answer since the last find, up to so many."""
EXTRA_FINDS = 5
"""They are added to the finds, since the mean of a few held-out scores is uncertain."""
DISPERSION = 3
"""The count is negative binomial with this shape, since classes with the same margin differ."""


@dataclass(frozen=True)
class Missed:
    """The distribution of the number of images that a class has missed."""

    margin: float
    found: int
    since_last_find: int

    @property
    def mean(self) -> float:
        decay = DECAY * self.margin + DROUGHT_DECAY * min(self.since_last_find, LONGEST_DROUGHT)
        return (self.found + EXTRA_FINDS) * SHARE_AT_NO_MARGIN * float(np.exp(-decay))

    def chance_of_at_most(self, count: int) -> float:
        return float(nbdtr(count, DISPERSION, DISPERSION / (DISPERSION + self.mean)))

    def quantile(self, probability: float) -> int:
        """The least count that is not exceeded with this probability."""
        if self.chance_of_at_most(0) >= probability:
            return 0
        return int(np.ceil(nbdtrik(probability, DISPERSION, DISPERSION / (DISPERSION + self.mean))))


def may_be_missed(found: int) -> int:
    """How many images a class that is done may still lack: a tenth of it, or one."""
    return max(1, found // 9)
