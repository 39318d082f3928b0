"""The best region's share in a class's score, beside that of the whole frame."""

from collections.abc import Sequence

import numpy as np

from odstkit.labels import Box

SHARES = np.linspace(0, 1, 5)
"""The shares that the best region may have in a score. The frame has the rest."""
SMALL = 0.3
"""A subject is small if its box covers less than this share of the image."""
PRIOR_WEIGHT, PRIOR_WEIGHT_A_FIND = 3.0, 0.1
"""The evidence, in nats, that it takes to move the share from one end to the other."""


def prior_share(places: Sequence[Box]) -> float:
    """Regions serve a class whose subjects were marked as small or clicked on, and the frame serves any other."""
    areas = [(box.x1 - box.x0) * (box.y1 - box.y0) for box in places]
    sizes = [area for area in areas if area] or areas
    return float(bool(sizes) and np.median(sizes) < SMALL)


def best_share(finds: np.ndarray, misses: np.ndarray, sample: np.ndarray, weight: float, prior: float) -> float:
    """The share under which the finds rank highest, unless the evidence is too weak to leave the `prior`."""
    return float(SHARES[share_costs(finds, misses, sample, weight, prior).argmin()])


def share_costs(finds: np.ndarray, misses: np.ndarray, sample: np.ndarray, weight: float, prior: float) -> np.ndarray:
    """The cost of each of SHARES: that of the finds' ranks, and of its distance from the `prior`.

    Each row is an image's scores by frame and by region, held out for the `finds` and `misses`. Each image of the
    unanswered `sample` stands for `weight` images. A find at rank r costs log r.
    """
    costs = (PRIOR_WEIGHT + PRIOR_WEIGHT_A_FIND * len(finds)) * np.abs(SHARES - prior)
    for place, share in enumerate(SHARES):
        mixture = np.array([1 - share, share])
        above = [len(each) - np.searchsorted(np.sort(each @ mixture), finds @ mixture) for each in (misses, sample)]
        costs[place] += np.log(1 + above[0] + weight * above[1]).sum()
    return costs
