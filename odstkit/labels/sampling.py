"""Which images to put before a person: random draws, in which no model has a say, or those near the cut."""

from collections import Counter
from itertools import zip_longest

import numpy as np

from odstkit.data import Images
from odstkit.data.shuffle import shuffled
from odstkit.labels.feedback import Feedback
from odstkit.labels.rows import Conflict
from odstkit.labels.store import LabelStore
from odstkit.stages import Ranking, Selection


class RandomDraws:
    """Draws unanswered images in the order of one fixed shuffle of the pool. Other kernels may answer meanwhile."""

    def __init__(self, pool: Images, store: LabelStore, seed: int = 0) -> None:
        self.pool, self.store, self.seed = pool, store, seed
        self._start = 0
        self._in_pool: dict[int, bool] = {}

    def rewind(self) -> None:
        self._start = 0

    def next(self, count: int) -> np.ndarray:
        found: dict[int, int] = {}
        step = max(256, 2 * count)
        for start in range(self._start, len(self.pool), step):
            rows = shuffled(np.arange(start, min(start + step, len(self.pool))), len(self.pool), self.seed)
            done = {row for row, _ in Feedback.about_rows(self.store, self.pool, rows, ()).only("random").answers}
            pictures = self.pool.pictures_at(rows).tolist()
            for place, (row, picture) in enumerate(zip(rows.tolist(), pictures, strict=True)):
                if not found:
                    self._start = start + place
                if row not in done:
                    found.setdefault(picture, row)
            if len(found) >= count:
                break
        return np.array(list(found.values())[:count], np.int64)

    def counts(self) -> dict[str, int]:
        """How many of this pool's images have each answer."""
        latest = {each.key: each for each in self.store.answers() if each.label.drawn == "random"}
        new = [each for key, each in latest.items() if key not in self._in_pool]
        if new:
            present = {each.key for _, each in Feedback.on(self.pool, new, ()).answers}
            self._in_pool |= {each.key: each.key in present for each in new}
        counts = Counter(each.label.answer for key, each in latest.items() if self._in_pool[key])
        return {answer: counts[answer] for answer in ("ood", "relevant", "unsure")}


def disputed_rows(store: LabelStore, pool: Images) -> dict[int, Conflict]:
    """The pool's rows on which two people disagree, each with one of its conflicts."""
    conflicts = {conflict.key: conflict for conflict in reversed(store.conflicts())}
    rows = pool.find(np.array(list(conflicts), np.uint64))
    keys = zip(rows.tolist(), pool.hashes_at(rows).tolist(), pool.pictures_at(rows).tolist(), strict=True)
    return {row: conflicts.get(picture) or conflicts[file] for row, file, picture in keys}


def review_order(ranking: Ranking, selection: Selection, feedback: Feedback, count: int) -> np.ndarray:
    """The `count` unseen rows whose labels help most: those nearest the cut, from either side in turn.

    There the model is least sure. Above the cut an answer removes a mistake, and below it finds a missed image.
    Images that were called relevant without a class come before them.
    """
    sides: tuple[list[tuple[float, int]], ...] = ([], [])
    seen = np.union1d(feedback.settled, feedback.unnamed)
    reach = count + len(feedback)
    for label, (rows, scores) in enumerate(zip(ranking.rows, ranking.scores, strict=True)):
        cut = selection.cut[label]
        place = int(np.searchsorted(scores, cut))
        level = cut if np.isfinite(cut) else max((each[-1] for each in ranking.scores if len(each)), default=0)
        for side, span in zip(sides, (slice(place, place + reach), slice(max(0, place - reach), place)), strict=True):
            unseen = ~np.isin(rows[span], seen) & ~feedback.overrules(rows[span], np.full(len(rows[span]), label))
            side.extend(zip(np.abs(scores[span][unseen] - level).tolist(), rows[span][unseen].tolist(), strict=True))
    turns = zip_longest(*map(sorted, sides))
    return np.array([*feedback.unnamed, *(entry[1] for pair in turns for entry in pair if entry)][:count], np.int64)
