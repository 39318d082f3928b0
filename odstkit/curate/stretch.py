"""An exact bound on what the next stretch of a class's ranking holds, from random draws that found nothing.

The stretch is the best unanswered images as they ranked at the class's last find, so it was fixed before any of the
later answers. Its images have a random order, which no score or answer has a say in. If the first n of N in that order
are all answered and none is a find, a stretch with K finds would have shown that with a hypergeometric probability.
The bound is the largest K for which that is above 5%. It holds whenever a person stops, since it fails only if the
first find lies beyond one fixed place in the order. A find begins a new stretch.
"""

from dataclasses import dataclass

import numpy as np

from odstkit.curate.answer_log import PASSED_OVER, ClassAnswers
from odstkit.data.shuffle import shuffled

DROUGHT = 20
"""After so many answers without a find, ordinary pages begin to draw from the stretch."""
STRETCH = 200
"""The stretch's size. It grows by as much each time that so many answers have found nothing."""
RISK = 0.05


@dataclass(frozen=True)
class Bound:
    unseen: int
    """How many images of the stretch have no answer."""
    draws: int
    """How many of its images, in their random order, have been answered."""
    at_most: int
    """How many of the unseen are of the class, with 95% confidence."""


def most_finds(size: int, clean_draws: int) -> int:
    """The most finds that `size` images can hold if so many uniform draws are to miss them all, at the given risk."""
    finds = np.arange(size - clean_draws)
    all_missed = np.cumprod((size - clean_draws - finds) / (size - finds))
    return int(np.sum(all_missed > RISK))


def in_random_order(rows: np.ndarray, hashes: np.ndarray, seed: int) -> np.ndarray:
    """An order that follows from the images' content and the seed, and not from their scores or their names."""
    return rows[np.argsort(hashes)][shuffled(np.arange(len(rows)), len(rows), seed)] if len(rows) else rows


def bound_on(stretch: np.ndarray, answers: ClassAnswers) -> Bound:
    """`stretch` is in its random order, and none of its answers is a find. Images that were passed over leave it."""
    stretch = stretch[~np.isin(stretch, answers.rows[answers.status == PASSED_OVER])]
    unseen = np.flatnonzero(~np.isin(stretch, answers.rows))
    draws = int(unseen[0]) if len(unseen) else len(stretch)
    return Bound(len(unseen), draws, min(len(unseen), most_finds(len(stretch), draws)))
