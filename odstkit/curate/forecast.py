"""How many images of a class are still to be found, from how quickly the finds thin out down the ranking.

The chance that the image at rank r is of the class is taken to be `ceiling / (1 + (r / cut) ** slope)`. Answers say
which cuts and slopes are plausible, and each of those says how many finds the unanswered ranks hold. docs/results.md
has the measured coverage.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

BINS, DRAWS = 64, 500
SLOPES = np.geomspace(1.1, 16, 14)
USUAL_SLOPE, SLOPE_SPREAD = 3.0, 0.7
CEILINGS = np.array([0.75, 0.9, 0.99])
TRUST = 0.7
"""The weight of an answer. Like images come up together, so answers are not independent."""
ONCE_PROMISING = 0.01
"""An answered image ranked high when it was offered. So one that now ranks low still has this chance."""
RARE, SCEPTICAL = 0.3, 2.0
"""Past the number found, the prior falls as this power of the cut. The interval's lower end takes the sceptical one."""
TAIL, TAIL_SPREAD, SCEPTICAL_TAIL = 0.3, 0.5, 0.4
"""Where the chance is below TAIL the curve is mostly extrapolated, and may be off by a factor of e ** TAIL_SPREAD.
Finds often end sooner than a curve says, so the interval's lower end counts only a share of that tail."""
LEARNING = 2
"""A head that is still finding much is still learning, and may yet lift images from far down. The interval's upper end
allows this many for each recent find."""
UNLIKE_SHARE, UNLIKE_COUNT = 0.025, 0.5
"""The mean allowance for images that resemble nothing found so far: a share of those found, plus a count."""
OUTSIDE = 0.015
"""The probability beyond each end of the interval. It is small since no real class follows the curve exactly."""


class Forecast(NamedTuple):
    """How many images of a class nobody has confirmed: an estimate and its interval."""

    middle: int
    low: int
    high: int


class HitRateModel:
    """The plausible curves, given the ranks of the finds and of the misses among `size` images. Ranks start at 1."""

    def __init__(self, finds: np.ndarray, misses: np.ndarray, size: int) -> None:
        self.edges = np.unique(np.geomspace(1, size + 1, BINS + 1).round())
        self.ranks = np.sqrt(self.edges[:-1] * (self.edges[1:] - 1))
        self._finds, self._misses = self.binned(finds), self.binned(misses)
        cuts = np.linspace(np.log(0.1), np.log(4 * size), 48)
        curves, log_weights = self._grid(cuts)
        plausible, step = curves[0, log_weights > log_weights.max() - 12], cuts[1] - cuts[0]
        self._curves, self._log_weights = self._grid(np.linspace(plausible.min() - step, plausible.max() + step, 64))

    def binned(self, ranks: np.ndarray) -> np.ndarray:
        return np.histogram(ranks, self.edges)[0]

    def _grid(self, log_cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Curves as (log cut, slope, ceiling) by column, and how well each explains the answers."""
        curves = np.array(np.meshgrid(log_cuts, SLOPES, CEILINGS)).reshape(3, -1)
        seen = self._finds + self._misses > 0
        chances = np.maximum(_chances(curves, self.ranks[seen]), ONCE_PROMISING)
        finds, misses = self._finds[seen].astype(np.float32), self._misses[seen].astype(np.float32)
        fit = np.log(chances) @ finds + np.log(1 - chances) @ misses
        return curves, TRUST * fit - (np.log(curves[1] / USUAL_SLOPE) / SLOPE_SPREAD) ** 2 / 2

    def _drawn(self, rarity: float) -> np.ndarray:
        """Curves at evenly spaced quantiles of the posterior, so that no randomness is involved."""
        prior = -rarity * np.maximum(self._curves[0], np.log(max(1, self._finds.sum())))
        total = np.cumsum(softmax(self._log_weights + prior))
        return self._curves[:, np.searchsorted(total, (np.arange(DRAWS) + 0.5) / DRAWS * total[-1])]

    @cached_property
    def _draws(self) -> np.ndarray:
        return self._drawn(RARE)

    def chances(self, ranks: np.ndarray) -> np.ndarray:
        """The hit rate at each rank under each plausible curve, as (DRAWS, ranks)."""
        return _chances(self._draws, ranks)

    def cuts(self, quantiles: np.ndarray) -> np.ndarray:
        """Plausible ranks at which about every second image is of the class."""
        return np.exp(np.quantile(self._draws[0], quantiles))

    def left(self, unanswered: np.ndarray, confirmed: int, unranked: int, recent_finds: int) -> Forecast:
        """Forecast the finds among the `unanswered` images of each bin, and the `unranked` that are not embedded."""
        random, most = np.random.default_rng(0), unanswered.sum() + unranked

        def counts(curves: np.ndarray, tail: float, allowance: float) -> np.ndarray:
            chances = _chances(curves, self.ranks)
            off = np.where(chances < TAIL, tail * random.lognormal(0, TAIL_SPREAD, (DRAWS, 1)), 1)
            mean = (chances * off) @ unanswered + allowance * random.exponential(size=DRAWS)
            mean += (mean + confirmed) * unranked / (self.edges[-1] - 1)
            return np.minimum(random.poisson(mean), most)

        drawn = counts(self._draws, 1, UNLIKE_SHARE * confirmed + UNLIKE_COUNT)
        low = np.quantile(counts(self._drawn(SCEPTICAL), SCEPTICAL_TAIL, 0), OUTSIDE)
        count, high = np.median(drawn), min(most, np.quantile(drawn, 1 - OUTSIDE) + LEARNING * recent_finds)
        return Forecast(round(count), int(min(low, count)), int(np.ceil(high)))


def _chances(curves: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    log_cut, slope, ceiling = curves[:, :, None].astype(np.float32)
    return ceiling / (1 + np.exp((slope * (np.log(ranks, dtype=np.float32) - log_cut)).clip(-30, 30)))
