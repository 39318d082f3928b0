"""One class's model: its head, its ranking of the pool, its probabilities, and the images that it selects unseen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit

from odstkit.curate.answer_log import ClassAnswers
from odstkit.curate.forecast import Forecast, HitRateModel
from odstkit.curate.head_data import HeadData
from odstkit.curate.pool import EmbeddedPool
from odstkit.curate.rerank import reranked
from odstkit.curate.scope import Scope
from odstkit.curate.scorer import Scorer

KNOTS = 64
FEWEST_FINDS = 5
"""With fewer finds than this, nothing is selected unseen."""
CAUTION = 0.2
"""A selection goes by this quantile of the plausible probabilities."""
RECENT = 40
SHORTLIST, CANDIDATES = 600, 2000
"""How many of the best unanswered images are reranked, and among how many a find's neighbours are sought."""
NEIGHBOURS = 2
KINDS_PER_LOOK = 4
"""A class with finds looks at one in so many of the pool's kinds of image. One without finds looks at them all."""


@dataclass(frozen=True, eq=False)
class ClassModel:
    """A class's fitted heads, with their scores on the pool and all that is estimated from them.

    It follows from `answers` alone, and so is kept from page to page until the class has new ones. Ranks and
    counts are of events, each of which scores as its best frame.
    """

    pool: EmbeddedPool
    answers: ClassAnswers
    scorer: Scorer
    scores: np.ndarray
    scope: Scope

    @property
    def data(self) -> HeadData:
        return self.scorer.data

    @property
    def can_rank(self) -> bool:
        """Whether the class has an example, a find or words to rank by."""
        return bool(self.data.positive.any())

    @property
    def held_out(self) -> np.ndarray:
        """The score that each answered image and example would have without its own answer."""
        return self.scorer.held_out

    def held_out_at(self, rows: np.ndarray) -> np.ndarray:
        """The scores of any rows, none of which is helped by its own answer."""
        scores, known = self.scores[rows], np.isin(rows, self.data.rows)
        scores[known] = self.held_out[np.searchsorted(self.data.rows, rows[known])]
        return scores

    @cached_property
    def _ascending(self) -> np.ndarray:
        """The embedded events' scores in order. An answered event ranks by its held-out score."""
        scores = self.scope.maxima(self.scores)
        scores[self.scope.events[self.data.rows]] = self.held_out[: len(self.data.rows)]
        scores.sort()
        return scores[np.searchsorted(scores, np.float32(-np.inf), side="right") :]

    def ranks_of(self, scores: np.ndarray) -> np.ndarray:
        return len(self._ascending) - np.searchsorted(self._ascending, scores.astype(np.float32), side="right") + 1

    def score_at(self, ranks: np.ndarray) -> np.ndarray:
        return self._ascending[-np.clip(np.round(ranks), 1, len(self._ascending)).astype(np.int64)]

    @cached_property
    def hit_rate(self) -> HitRateModel:
        data = self.data
        scores = self.held_out[: len(data.rows)]
        misses = np.sort(np.append(scores[~data.found], self.scores[data.easy_rows]))
        return HitRateModel(self.ranks_of(scores[data.found]), self.ranks_of(misses), len(self._ascending))

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The calibration curve: ascending scores, and the log-odds at each. It is linear between them."""
        ranks = np.geomspace(len(self._ascending), 1, KNOTS).round()
        chances = self.hit_rate.chances(ranks).mean(axis=0, dtype=float) if self.can_rank else np.zeros(KNOTS)
        return self.score_at(ranks), logit(chances.clip(min=1e-9))

    def log_odds(self, scores: np.ndarray | float) -> np.ndarray:
        return np.interp(scores, *self.curve)

    def highest(self, count: int, values: np.ndarray | None = None, *, untouched: bool = False) -> np.ndarray:
        """The unanswered rows within the limit that have the highest scores or `values`, in order.

        There is one for all copies of an image, and one for an event. `untouched` leaves out the events that have any
        answer.
        """
        values = np.where(self.pool.embedded & self.scope.offered, self.scores if values is None else values, -np.inf)
        values[self.scope.frames(self.answers.rows) if untouched else self.answers.rows] = -np.inf
        return self.scope.best(values, count)

    def best_among(self, rows: np.ndarray) -> np.ndarray:
        """Like `highest`, but all that there are among these rows."""
        rows = rows[self.pool.embedded[rows] & self.scope.offered[rows] & ~np.isin(rows, self.answers.rows)]
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        return rows[self.scope.firsts(rows)]

    @cached_property
    def candidates(self) -> np.ndarray:
        return self.highest(CANDIDATES)

    @cached_property
    def likeliest(self) -> np.ndarray:
        """The candidates in the order in which to offer them."""
        rows, data, scorer = self.candidates[:SHORTLIST], self.data, self.scorer
        crowding = (1 - scorer.region_share) * self.pool.crowding(rows) if len(data.rows) else None
        order = reranked(scorer.head, scorer.inputs(rows), scorer.known, data.positive[: data.known], crowding)
        return np.append(rows[order], self.candidates[SHORTLIST:])

    @cached_property
    def neighbours(self) -> np.ndarray:
        """The unanswered images that are among the nearest of some find or example, the likeliest first."""
        known, rows = self.scorer.known, self.candidates
        finds = np.flatnonzero(self.data.positive[: self.data.known])
        similarity = known[finds] @ np.concatenate([known, self.scorer.inputs(rows)]).T
        similarity[np.arange(len(finds)), finds] = -np.inf
        places = []
        for _ in range(NEIGHBOURS):
            places.append(similarity.argmax(axis=1))
            similarity[np.arange(len(finds)), places[-1]] = -np.inf
        nearest = np.unique(places) - len(known)
        return rows[nearest[nearest >= 0]]

    @cached_property
    def other_kinds(self) -> np.ndarray:
        """The likeliest image of each further kind that the class has to look at, the likeliest first."""
        pool, own = self.pool, self.answers.own_rows
        seen = np.unique(pool.kinds_of(own[pool.embedded[own]]))
        wanted = -(-len(pool.kinds) // KINDS_PER_LOOK) if self.answers.found.any() else len(pool.kinds)
        if len(seen) >= wanted:
            return np.empty(0, np.int64)
        rows = np.union1d(self.candidates, self.best_among(self.scope.frames(pool.sample)))
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        kinds, firsts = np.unique(pool.kinds_of(rows), return_index=True)
        return rows[np.sort(firsts[~np.isin(kinds, seen)])[: wanted - len(seen)]]

    @cached_property
    def forecast(self) -> Forecast:
        """How many events of the class are left within the limit."""
        scope, leads = self.scope, self.answers.leads
        if scope.limited:
            untouched = scope.events_inside.copy()
            untouched[scope.events[leads]] = False
            scores = np.sort(scope.maxima(self.scores)[untouched])
            unanswered = self.hit_rate.binned(self.ranks_of(scores[np.isfinite(scores)]))
            unranked = int(np.isinf(scores).sum())
        else:
            binned = self.hit_rate.binned(self.ranks_of(np.sort(self.held_out_at(leads[self.pool.embedded[leads]]))))
            unanswered = (np.diff(self.hit_rate.edges) - binned).clip(min=0)
            unranked = len(scope.sizes) - len(self._ascending)
        confirmed = int(scope.inside[self.answers.confirmed_leads].sum())
        return self.hit_rate.left(unanswered, confirmed, unranked, int(self.answers.found[-RECENT:].sum()))

    @cached_property
    def _cautious(self) -> np.ndarray:
        """A cautious reading of the hit rate in each bin of ranks."""
        return np.quantile(self.hit_rate.chances(self.hit_rate.ranks), CAUTION, axis=0)

    @cached_property
    def _likely_rows(self) -> np.ndarray:
        """The rows that are more likely of the class than not, by a cautious reading, the best first."""
        if self.data.found.sum() < FEWEST_FINDS or self._cautious[0] < 0.5:
            return np.empty(0, np.int64)
        lowest = self.score_at(self.hit_rate.ranks[self._cautious >= 0.5][-1])
        rows = np.flatnonzero((self.scores >= lowest) & self.scope.inside)
        return rows[np.argsort(-self.scores[rows], kind="stable")]

    def unseen_selection(self, answered: np.ndarray, purity: float) -> np.ndarray:
        """The most rows outside `answered` that are pure enough together, by a cautious estimate."""
        rows = self._likely_rows[~np.isin(self._likely_rows, answered)]
        if not len(rows):
            return rows
        chances = np.interp(self.ranks_of(self.scores[rows]), self.hit_rate.ranks, self._cautious)
        return rows[: _pure_enough(chances, np.ones(len(rows)), purity)]

    def accepts_from(self, purity: float) -> float:
        """The score from which new images like the pool's would have this purity."""
        hit_rate = self.hit_rate
        bins = _pure_enough(hit_rate.chances(hit_rate.ranks).mean(axis=0), np.diff(hit_rate.edges), purity)
        if not bins or self.data.found.sum() < FEWEST_FINDS:
            return np.inf
        return float(self.score_at(hit_rate.edges[bins] - 1))

    @property
    def recalls_from(self) -> float:
        """The held-out score that 95% of the confirmed images and examples reach."""
        scores = self.held_out[self.data.positive[: self.data.known]]
        return float(np.quantile(scores, 0.05)) if len(scores) > 1 else np.inf


def _pure_enough(chances: np.ndarray, counts: np.ndarray, purity: float) -> int:
    """How many of the falling `chances` have a weighted mean of at least `purity`."""
    return int(np.sum(np.cumsum(chances * counts) >= purity * np.cumsum(counts)))
