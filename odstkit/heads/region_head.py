"""A class's head on regions. An image scores as its best region, so the head learns from the one behind an answer.

That is the region in a person's box or under their click, and otherwise the one that the head likes best. No region of
a rejected image is of the class, so the head learns from those that it likes best too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odstkit.embeddings.region_scaling import unit
from odstkit.embeddings.regions import boxes_of
from odstkit.heads.linear import Head, fit_head, held_out_changes
from odstkit.heads.pool_regions import PoolRegions
from odstkit.labels import Box

AVERAGINGS, FITS = 2, 2
"""How often the regions are chosen again: by the mean of those so far, and then by a fitted head."""
NEGATIVES_AN_IMAGE, MOST_NEGATIVES = 2, 1000
BACKGROUND_WEIGHT = 0.04
MIDDLE = Box(0.25, 0.25, 0.75, 0.75)
"""Where a lone example's subject is first taken to be, if it has no box."""
GUESSED_FROM, COMPARED = 4, 32
"""Where nobody has marked a place, the regions of so many finds are compared with those of so many."""
CLICK_REACH = 2.0
"""A click may mean any region whose middle is within this squared distance of it, in units of that one's half sides."""


@dataclass(frozen=True, eq=False)
class RegionFit:
    head: Head
    known: np.ndarray
    """For each image that it learnt from, the region that stands for it."""
    held_out: np.ndarray
    """The score of each such image's best region, had the head been fitted without that image."""
    without: np.ndarray
    """For each such image, the weights and then the bias of that head."""


class Known(NamedTuple):
    """The images that a head learns from."""

    records: np.ndarray
    positive: np.ndarray
    places: Sequence[Sequence[Box]]
    """Each image's boxes and clicks."""
    boxed: Mapping[int, np.ndarray]
    """By their place among the images, the examples' regions of just what their boxes hold."""


def fit_regions(pool: PoolRegions, known: Known, answered: np.ndarray) -> RegionFit:
    """Fit the head on images of which some are positive. The `answered` pool rows are no background."""
    regions, finds, misses = pool.scaled(known.records), np.flatnonzero(known.positive), np.flatnonzero(~known.positive)
    subjects = Subjects(regions[finds], boxes_of(known.records[finds]), [known.places[each] for each in finds.tolist()])
    for place, image in enumerate(finds.tolist()):
        if image in known.boxed:
            subjects.pooled[place], subjects.boxed[place] = pool.scaling(known.boxed[image]), True
    unanswered = np.flatnonzero(~np.isin(pool.sample, answered))
    background = pool.sampled[unanswered, unanswered % regions.shape[1]]

    direction = subjects.first_guess(pool.sampled)
    for _ in range(AVERAGINGS):
        direction = subjects.under(direction).mean(axis=0)
    for _ in range(FITS):
        chosen, (owners, negatives) = subjects.under(direction), _hardest(regions, misses, direction)
        sizes = [len(finds), len(owners), len(background)]
        data = (
            np.concatenate([chosen, negatives, background]),
            np.repeat([True, False, False], sizes),
            np.repeat([1, 1, BACKGROUND_WEIGHT], sizes),
        )
        head = fit_head(*data)
        direction = head.weight

    without = np.tile(np.append(head.weight, np.float32(head.bias)), (len(regions), 1))
    np.add.at(without, np.append(finds, owners), held_out_changes(head, *data, sum(sizes[:2])).astype(np.float32))
    held_out = (regions @ without[:, :-1, None]).max(axis=(1, 2)) + without[:, -1]
    best = regions[np.arange(len(regions)), (regions @ head.weight).argmax(axis=1)]
    best[finds] = chosen
    return RegionFit(head, best, held_out, without)


class Subjects:
    """The regions of a class's confirmed images and examples, and what people have said of the subjects' places."""

    def __init__(self, regions: np.ndarray, boxes: np.ndarray, places: Sequence[Sequence[Box]]) -> None:
        self.regions = regions
        self.placed = np.array([bool(each) for each in places])
        self.boxed = np.array([not all(box.is_click for box in each) for each in places])
        self.allowed = np.array([candidates(*pair) for pair in zip(boxes, places, strict=True)])
        weights = np.array(
            [sum(_weights(own, box) for box in each or [MIDDLE]) for own, each in zip(boxes, places, strict=True)]
        )
        self.pooled = unit((weights[:, None].astype(np.float32) @ regions)[:, 0])
        """What each image shows at its places, or in its middle."""

    def first_guess(self, sampled: np.ndarray) -> np.ndarray:
        """What people have marked. Failing that, the region that the images share and the `sampled` ones lack."""
        if self.placed.any() or len(self.regions) == 1:
            return self.pooled[self.placed | ~self.placed.any()].mean(axis=0)
        own = self.regions[:COMPARED]
        guesses = own[:GUESSED_FROM].reshape(-1, own.shape[2])
        ours, theirs = (
            (each.reshape(-1, own.shape[2]) @ guesses.T).reshape(len(each), -1, len(guesses)).max(axis=1)
            for each in (own, sampled[: 4 * COMPARED])
        )
        shared = (ours.sum(axis=0) - 1) / (len(own) - 1)  # A guess matches its own image exactly.
        return guesses[np.argmax((shared - theirs.mean(axis=0)) / theirs.std(axis=0).clip(min=1e-6))]

    def under(self, direction: np.ndarray) -> np.ndarray:
        """The vector that stands for each image: its box's, or that of the allowed region furthest in a direction."""
        best = np.where(self.allowed, self.regions @ direction, -np.inf).argmax(axis=1)
        return np.where(self.boxed[:, None], self.pooled, self.regions[np.arange(len(best)), best])


def candidates(boxes: np.ndarray, places: Sequence[Box]) -> np.ndarray:
    """A mask of one image's regions that a click may mean. Without a click, it is all of them."""
    clicks = [_distances(boxes, box) for box in places if box.is_click]
    near = [distances <= max(distances.min(), CLICK_REACH) for distances in clicks]
    return np.any(near, axis=0) if near else np.ones(len(boxes), bool)


def _distances(boxes: np.ndarray, box: Box) -> np.ndarray:
    """The squared distance from each region's middle to that of `box`, in units of the region's half sides."""
    middles, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clip(min=1e-3) / 2
    return np.sum(((middles - np.add(box[:2], box[2:]) / 2) / halves) ** 2, axis=1)


def _weights(boxes: np.ndarray, box: Box) -> np.ndarray:
    """How much each region tells of what is in `box`: their overlap, times the region's share that lies inside."""
    overlaps = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(min=0).prod(axis=1)
    weights = overlaps**2 / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).clip(min=1e-6)
    if not weights.any():
        weights[_distances(boxes, box).argmin()] = 1
    return weights / weights.sum()


def _hardest(regions: np.ndarray, misses: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The regions of the rejected images that go furthest in this direction: the image of each, and the vectors."""
    scores = (regions @ direction)[misses]
    places = np.argsort(-scores, axis=1, kind="stable")[:, :NEGATIVES_AN_IMAGE]
    kept = np.argsort(-np.take_along_axis(scores, places, axis=1).ravel(), kind="stable")[:MOST_NEGATIVES]
    owners = np.repeat(misses, places.shape[1])[kept]
    return owners, regions[owners, places.ravel()[kept]]
