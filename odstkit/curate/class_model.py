"""One class of a search: its ranking of the pool, its probabilities, what is left, and when to stop."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from odstkit.curate.forecast import ENOUGH, Forecast, HitRateModel
from odstkit.curate.heads import Head, fit_head, held_out_scores

KNOTS = 64
FEWEST_FINDS = 5
"""With fewer finds than this, nothing is selected unseen."""
CAUTION = 0.2
"""A selection goes by this quantile of the plausible probabilities."""
SURE, FEWEST_MISSES = 0.85, 40
RECENT = 40
DROUGHT, DROUGHT_WITH_NO_FIND = 100, 80


@dataclass(frozen=True, eq=False)
class HeadData:
    """What one head learns from: the answered rows first, then the examples, then weak guesses and the background."""

    rows: np.ndarray
    """The pool rows that have an answer, without copies."""
    inputs: np.ndarray
    positive: np.ndarray
    weights: np.ndarray
    known: int
    """How many of the inputs are answers or examples."""

    def fit(self) -> Head:
        return fit_head(self.inputs, self.positive, self.weights)

    @property
    def has_positives(self) -> bool:
        return bool(self.positive[: self.known].any())


@dataclass(frozen=True, eq=False)
class History:
    """The answers about one class, in the order in which they were given."""

    found: np.ndarray
    """For each image that was offered as this class or confirmed as it, in order: whether it is of the class."""
    stale: bool = False
    """Whether the pool has grown, and hardly an answer has been given since."""


class ClassModel:
    """A class's fitted head, with its scores on the pool and all that is estimated from them."""

    def __init__(
        self,
        data: HeadData,
        head: Head,
        scores: np.ndarray,
        answered_rows: np.ndarray,
        confirmed: int,
        history: History,
        purity: float,
    ) -> None:
        """`answered_rows` are the pool rows that nobody need be asked about for this class. `scores` are the head's."""
        self.data, self.head, self.scores, self.answered_rows = data, head, scores, answered_rows
        self.confirmed, self.history, self.purity = confirmed, history, purity
        self.can_rank = bool(data.positive.any())
        """Whether the class has an example, a find or words to rank by."""
        self._found = data.positive[: len(data.rows)]
        self._held_out = held_out_scores(head, data.inputs, data.positive, data.weights, data.known)
        self._ranking_scores = scores.copy()
        """An answered image ranks by the score that it would have without its own answer."""
        self._ranking_scores[data.rows] = self._held_out[: len(data.rows)]
        ascending = np.sort(self._ranking_scores)
        self._ascending = ascending[np.searchsorted(ascending, -np.inf, side="right") :]
        ranks = self.ranks_of(self._ranking_scores[data.rows])
        self.hit_rate = HitRateModel(ranks[self._found], ranks[~self._found], len(self._ascending))
        self.left = self._forecast()

    def ranks_of(self, scores: np.ndarray) -> np.ndarray:
        return len(self._ascending) - np.searchsorted(self._ascending, scores, side="right") + 1

    def score_at(self, ranks: np.ndarray) -> np.ndarray:
        return self._ascending[-np.clip(np.round(ranks), 1, len(self._ascending)).astype(np.int64)]

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The calibration curve: ascending scores, and the log-odds at each. It is linear between them."""
        ranks = np.geomspace(len(self._ascending), 1, KNOTS).round()
        chances = self.hit_rate.chances(ranks).mean(axis=0) if self.can_rank else np.zeros(KNOTS)
        return self.score_at(ranks), logit(chances.clip(min=1e-9))

    def log_odds(self, scores: np.ndarray | float) -> np.ndarray:
        return np.interp(scores, *self.curve)

    def highest(self, count: int, values: np.ndarray | None = None) -> np.ndarray:
        """The unanswered rows with the highest scores, or other `values`, in order."""
        values = np.where(np.isfinite(self.scores), self.scores if values is None else values, -np.inf)
        values[self.answered_rows] = -np.inf
        rows = np.argpartition(-values, min(count, len(values) - 1))[:count]
        rows = rows[np.lexsort((rows, -values[rows]))]
        return rows[np.isfinite(values[rows])]

    def _forecast(self) -> Forecast:
        ranked = self._ranking_scores[self.answered_rows][np.isfinite(self._ranking_scores[self.answered_rows])]
        unanswered = (np.diff(self.hit_rate.edges) - self.hit_rate.binned(self.ranks_of(ranked))).clip(min=0)
        still_open = len(self.scores) - len(self.answered_rows)
        if not still_open:
            return Forecast(0, 0, 0, 1.0)
        unranked = len(self.scores) - len(self._ascending)
        recent = int(self.history.found[-RECENT:].sum())
        left = self.hit_rate.left(unanswered, self.confirmed, unranked, recent)
        high = left.high if self.can_rank and len(self.data.rows) else still_open
        count, low, high = (min(each, still_open) for each in (left.count, left.low, high))
        return Forecast(count, low, high, left.chance_enough)

    @property
    def can_tell(self) -> bool:
        """Whether the interval is narrow enough to be worth showing."""
        narrow = self.confirmed + self.left.high <= 4 * (self.confirmed + self.left.low) + 10
        return self.done or (narrow and len(self.history.found) >= RECENT)

    @cached_property
    def done_reason(self) -> str | None:
        found = self.history.found
        dry = len(found) - (np.flatnonzero(found)[-1] + 1 if found.any() else 0)
        if len(self.answered_rows) == len(self.scores):
            return "every image has an answer"
        if self.history.stale or len(self._ascending) < len(self.scores):
            return None
        if self._found.any() and np.sum(~found) >= FEWEST_MISSES and self.left.chance_enough >= SURE:
            return f"at least {ENOUGH:.0%} is likely found"
        if not found.any() and dry >= DROUGHT_WITH_NO_FIND:
            return f"{dry:,} answers found none. The pool seems to lack it, or it needs another example"
        may_be_enough = self.confirmed >= ENOUGH * (self.confirmed + self.left.low)  # Not if the best were passed over.
        return f"the last {dry:,} answers found nothing" if dry >= DROUGHT and may_be_enough else None

    @property
    def done(self) -> bool:
        return self.done_reason is not None

    @property
    def status(self) -> str:
        if self.done:
            return f"done: {self.done_reason}"
        if not self.can_rank:
            return "needs an example, or words"
        return "worth more looking" if self.can_tell else "cannot tell yet what is left"

    def unseen_selection(self, answered_rows: np.ndarray) -> np.ndarray:
        """The most rows outside `answered_rows` that are pure enough together, by a cautious estimate."""
        cautious = np.quantile(self.hit_rate.chances(self.hit_rate.ranks), CAUTION, axis=0)
        if self._found.sum() < FEWEST_FINDS or cautious[0] < 0.5:
            return np.empty(0, np.int64)
        rows = np.flatnonzero(self.scores >= self.score_at(self.hit_rate.ranks[cautious >= 0.5][-1]))
        rows = np.setdiff1d(rows, answered_rows)
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        chances = np.interp(self.ranks_of(self.scores[rows]), self.hit_rate.ranks, cautious)
        return rows[: _pure_enough(chances, np.ones(len(rows)), self.purity)]

    @property
    def accepts_from(self) -> float:
        """The score from which new images like the pool's would be pure enough."""
        hit_rate = self.hit_rate
        bins = _pure_enough(hit_rate.chances(hit_rate.ranks).mean(axis=0), np.diff(hit_rate.edges), self.purity)
        return float(self.score_at(hit_rate.edges[bins] - 1)) if bins and self._found.sum() >= FEWEST_FINDS else np.inf

    @property
    def recalls_from(self) -> float:
        """The held-out score that 95% of the confirmed images and examples reach."""
        scores = self._held_out[self.data.positive[: self.data.known]]
        return float(np.quantile(scores, 0.05)) if len(scores) > 1 else np.inf


def _pure_enough(chances: np.ndarray, counts: np.ndarray, purity: float) -> int:
    """How many of the falling `chances` have a weighted mean of at least `purity`."""
    return int(np.sum(np.cumsum(chances * counts) >= purity * np.cumsum(counts)))
