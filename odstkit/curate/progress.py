"""How far the search for one class has come: what is known, what must still be looked at, and whether it is done."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from odstkit.curate.answer_log import YES, AnswerLog, ClassAnswers
from odstkit.curate.class_model import RECENT, ClassModel
from odstkit.curate.doubts import Doubts, doubts_about
from odstkit.curate.forecast import Forecast
from odstkit.curate.margin import FRONTIER, Missed, may_be_missed
from odstkit.curate.stretch import DROUGHT, RISK, Bound, bound_on

FEWEST_ANSWERS = 40
"""With fewer answers of its own, a class has no forecast and none of its answers is asked for again."""
FEWEST_MISSES, SURE = 40, 0.87
"""A class with finds is done after so many misses, when it is this likely that few enough are missed."""
SURE_OF_ONE = 0.91
"""It takes the place of SURE where only one image may be missed, since a few finds' margin is high by luck at times."""
MOST_RECENT_FINDS = 6
"""With more among its last RECENT answers, a head is still learning, and its margin says too little."""
ABSENT_AFTER, ABSENT_SHARE, ABSENT_AT_LEAST = 360, 0.05, 80
"""A class is absent after so many answers without a find. In a small pool this share of it is enough, within limits."""
CLEAR_MARGIN = 1.5
"""Below this margin the encoder hardly tells the class from the rest, and much may be left that no forecast sees."""
OUTSIDE = 0.002
"""The probability beyond each end of the margin's range. It is small since no real class follows the model exactly."""
FEWEST_DRAWS = 10
"""A bound from fewer draws is true, and says next to nothing."""
CANNOT_TELL = "cannot tell yet what is left"


@dataclass(frozen=True, eq=False)
class ClassProgress:
    """`answers` are the class's present ones. Other classes' pages may have added to those that `model` learnt from.

    What is left, and whether the class is done, are about the events within the search's limit.
    """

    log: AnswerLog
    label: int
    model: ClassModel
    answers: ClassAnswers
    stretch: np.ndarray | None
    """The next stretch in its random order, once the class has gone DROUGHT answers without a find."""
    stale: bool
    """Whether the pool has grown, and the class has had hardly an answer since."""

    @property
    def confirmed(self) -> int:
        """How many images are confirmed, in the whole pool."""
        return int(np.sum(self.answers.status == YES))

    @cached_property
    def unanswered_count(self) -> int:
        """How many events within the limit have a frame without an answer."""
        return self.model.scope.open_events(self.answers.rows)

    def unanswered(self, rows: np.ndarray) -> np.ndarray:
        return rows[~np.isin(rows, self.answers.rows)]

    def highest(self, count: int, values: np.ndarray | None = None) -> np.ndarray:
        """The unanswered rows with the highest scores or `values`, in order."""
        newly_answered = np.sum(~np.isin(self.answers.rows, self.model.answers.rows))
        return self.unanswered(self.model.highest(count + int(newly_answered), values))[:count]

    # What must still be looked at

    @cached_property
    def doubts(self) -> Doubts:
        return doubts_about(self.log, self.label, self.model, self.answers)

    @cached_property
    def to_ask_again(self) -> np.ndarray:
        """The rows whose answers are doubted."""
        enough = len(self.answers.found) >= FEWEST_ANSWERS or not self.unanswered_count
        return self.doubts.pending if enough else np.empty(0, np.int64)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """The finds' nearest neighbours that have no answer."""
        return self.unanswered(self.model.neighbours)

    @cached_property
    def other_kinds(self) -> np.ndarray:
        """One image of each kind that the class has yet to look at."""
        return self.unanswered(self.model.other_kinds)

    @cached_property
    def open_frames(self) -> np.ndarray:
        """The best unanswered frame of each event of which only some frames were confirmed."""
        frames = self.model.scope.frames(self.answers.confirmed_leads)
        return self.model.best_among(self.unanswered(frames))

    @property
    def looks_elsewhere(self) -> bool:
        """Whether the best images yield so little that pages should hold the neighbours and the other kinds too."""
        dry = len(self.answers.found) >= FEWEST_ANSWERS and self.answers.since_last_find >= DROUGHT
        return dry or self.nearly_done

    # What is left

    @property
    def _still_finding(self) -> bool:
        return bool(self.answers.found[-RECENT:].sum() > MOST_RECENT_FINDS)

    @cached_property
    def _believed(self) -> np.ndarray:
        """The finds within the limit that are not doubted, without copies."""
        finds = self.model.data.rows[self.model.data.found]
        return np.setdiff1d(finds[self.model.scope.counted[finds]], self.to_ask_again)

    @cached_property
    def missed(self) -> Missed | None:
        """How many events the finds' margin says are missed. None without a find, or with nothing to compare with."""
        best, events = self.model.candidates, self.model.scope.events
        untouched = best[~np.isin(events[best], events[self.model.answers.rows])]
        best = (untouched if len(untouched) else best)[: FRONTIER + 1]
        if not len(self._believed) or not len(best):
            return None
        margin = self.model.held_out_at(self._believed).mean() - self.model.scores[best[-1]]
        believed = np.flatnonzero(np.isin(self.answers.own_rows, self._believed))
        drought = len(self.answers.found) - 1 - int(believed.max(initial=-1))
        return Missed(float(margin), len(self._believed), drought)

    @cached_property
    def left(self) -> Forecast | None:
        """How many events of the class nobody has confirmed, or None where the forecast cannot be trusted."""
        if not self.unanswered_count:
            return Forecast(0, 0, 0)
        if len(self.answers.found) < FEWEST_ANSWERS or not self.missed:
            return None
        middle, low, high = self.model.forecast
        confirmed = int(self.model.scope.inside[self.answers.confirmed_leads].sum())
        if self.missed.margin >= CLEAR_MARGIN and not self._still_finding and self.model.pool.complete:
            low = min(low, self.missed.quantile(OUTSIDE))
            middle, high = self.missed.quantile(0.5), self.missed.quantile(1 - OUTSIDE)
        elif not self._still_finding and 2 * low < confirmed:  # The hit rate holds only where much is left.
            return None
        middle, low, high = (min(each, self.unanswered_count) for each in (middle, low, high))
        narrow = confirmed + high <= 4 * (confirmed + low) + 10
        return Forecast(middle, low, high) if narrow else None

    @cached_property
    def bound(self) -> Bound | None:
        """The exact bound on the next stretch, once there are enough draws for one that is worth showing."""
        bound = None if self.stretch is None else bound_on(self.stretch, self.answers)
        return bound if bound and bound.draws >= FEWEST_DRAWS and bound.unseen else None

    # When to stop

    @cached_property
    def nearly_done(self) -> bool:
        """Whether the class is done, apart from its doubted answers and the other places to look."""
        pool, misses = self.model.pool, int(np.sum(~self.answers.found))
        if not self.unanswered_count:
            return True
        if self.stale or not pool.complete or misses < FEWEST_MISSES:
            return False
        if not self.missed:
            return misses >= np.clip(ABSENT_SHARE * self.model.scope.events_inside.sum(), ABSENT_AT_LEAST, ABSENT_AFTER)
        if self._still_finding:
            return False
        allowed = may_be_missed(self.missed.found)
        sure = SURE if allowed > 1 else SURE_OF_ONE
        # The forecast notices where the best images were passed over.
        return self.missed.chance_of_at_most(allowed) >= sure and self.model.forecast.low <= allowed

    @cached_property
    def done(self) -> bool:
        if not self.nearly_done:
            return False
        return not (len(self.to_ask_again) or len(self.neighbours) or len(self.other_kinds) or len(self.open_frames))

    # In words

    @property
    def verdict(self) -> str:
        """Whether to go on, in a few words."""
        scope = self.model.scope
        done, where = ("done within the limit", "that part") if scope.limited else ("done", "the pool")
        if self.done and not self.unanswered_count:
            return f"{done}: every image has an answer"
        if self.done and not self.missed:
            return f"{done}: {where} seems to lack it, or it needs another example"
        if self.done and self.missed:
            allowed = may_be_missed(self.missed.found)
            events = f" event{'s' * (allowed > 1)}" if scope.has_bursts else ""
            return f"{done}: likely no more than {allowed:,}{events} {'is' if allowed == 1 else 'are'} missed"
        if not self.model.can_rank:
            return "needs an example, or words"
        if self.nearly_done:
            return "nearly done: a few more images need a look"
        return "worth more looking" if self.left else CANNOT_TELL

    @property
    def known(self) -> str:
        """What is known for certain, or by an exact bound, in sentences. It is empty while finds are still coming."""
        dry, bound = self.answers.since_last_find, self.bound
        if dry < DROUGHT or not self.unanswered_count:
            return ""
        text = f"The last {dry:,} answers found none." if self.answers.found.any() else f"{dry:,} answers found none."
        if bound:
            images = "events' best frames in" if self.model.scope.has_bursts else "images of"
            text += (
                f" {bound.draws:,} of them were random draws, by which the next {bound.unseen:,} {images} the "
                f"ranking hold at most {bound.at_most:,}, with {1 - RISK:.0%} confidence."
            )
        return text

    @property
    def status(self) -> str:
        return f"{self.verdict}. {self.known}" if self.known else self.verdict
