"""Under the purity rule, whether a round is better than the one that the run would hand over without it.

A count or a cut moves with every refit of the purity curve. So rounds are compared by where they rank the very same
images, which they did not learn: the labelled ones, and those that people confirmed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from odstkit.methods.rules import latest_as_accurate
from odstkit.stages import HeldOut
from odstkit.stages.scores import FILTERED

MARGIN = 0.03
"""A round that has learnt newer answers is passed over only if its merit is lower by this much."""
MIN_DEPTH = 10
"""The lowest `depth` that a ranking's merit is measured at."""


def ranking_merit(held: HeldOut, confirmed: tuple[np.ndarray, np.ndarray], depth: float) -> float:
    """How near the top the labelled and `confirmed` images rank, from 0 to 1.

    An image counts 1 at the very top, a half behind `depth` unconfirmed pool images, and nothing in a wrong class.
    """
    rows, labels = confirmed
    predicted, score = held.pool.top(rows)
    right = np.append(held.right, (predicted == labels) & (score > FILTERED))
    score = np.append(held.score, score)
    ahead = np.zeros(len(score))
    for _, _, others in held.pool.blocks(rows):
        ahead += len(others) - np.searchsorted(np.sort(others), score)
    return float(np.mean(right / (1 + (ahead / depth) ** 2)))


def improves(
    new: dict[str, Any],
    old: dict[str, Any],
    rankings: Callable[[int], Sequence[HeldOut]],
    confirmed: tuple[np.ndarray, np.ndarray],
    newer_answers: bool,
    validation_images: int,
) -> bool:
    """Whether the round of the metrics row `new` beats `old`'s. `rankings` gives a round's held-out scores."""
    if new["too_weak"] and not old.get("too_weak"):
        return False
    if old.get("too_weak") and not new["too_weak"]:
        return True
    if latest_as_accurate([old, new], validation_images) != new["round"]:
        return False
    if new["too_weak"]:
        return True
    depth = max(MIN_DEPTH, new["estimated_relevant"] - len(confirmed[0]))
    now, before = (
        np.mean([ranking_merit(held, confirmed, depth) for held in rankings(row["round"])]) for row in (new, old)
    )
    return bool(now > before - (MARGIN if newer_answers else 0))
