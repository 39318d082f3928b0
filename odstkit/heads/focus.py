"""Where a run looks in each image: the labelled images' heads on regions, and the rows that follow from them.

The heads are fitted once, before any model trains, as a search would fit them on those images.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from odstkit.data import Images, Task
from odstkit.data.groups import split_groups
from odstkit.embeddings import Features
from odstkit.embeddings.region_scaling import unit
from odstkit.embeddings.regions import boxes_of, vectors_of
from odstkit.heads.linear import fit_head, held_out_scores
from odstkit.heads.pool_regions import PoolRegions
from odstkit.heads.region_head import BACKGROUND_WEIGHT, Known, RegionFit, Subjects, candidates, fit_regions
from odstkit.heads.share import SHARES, prior_share, share_costs
from odstkit.labels import Box
from odstkit.models.focus import Focus, blend
from odstkit.progress import progress

MOST_FINDS, MOST_MISSES = 100, 200
"""A head learns from at most so many images of its class, and so many of the other classes."""
BLOCK = 256
CLEAR_LEAD = 10.0
"""By how many nats regions alone must beat the frame alone, to count whatever share is best."""
Places = Mapping[tuple[int, int], Sequence[Box]]
"""People's boxes and clicks, by the image's content hash and the class's number."""


def places_of(task: Task) -> dict[tuple[int, int], list[Box]]:
    found: dict[tuple[int, int], list[Box]] = {}
    for content, name, *corners in task.boxes:
        found.setdefault((content, task.classes.index(name)), []).append(Box(*corners))
    return found


@dataclass(frozen=True, eq=False)
class FocusedFeatures:
    """A set's rows under a focus. They are read like `Features`."""

    focus: Focus
    frames: Features
    subjects: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.focus.width,)

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, rows: np.ndarray) -> np.ndarray:
        frames, subjects = torch.from_numpy(self.frames.take(rows)), torch.from_numpy(self.subjects[rows])
        return self.focus.joined(frames, subjects.float()).numpy()


@dataclass(frozen=True, eq=False)
class FittedFocus:
    focus: Focus
    hashes: np.ndarray
    labels: np.ndarray
    held_out: np.ndarray
    """For each of those labelled images, its subject as chosen by heads that learnt neither it nor its event."""

    @classmethod
    def of(cls, task: Task, known: Features, pool: Features) -> FittedFocus:
        """Fit it to the embeddings of `task.known` and of the pool."""
        fitter, fits = _Fitter(task, known, pool), []
        with progress("Looking for the subjects", len(task.classes), "classes") as bar:
            for label in range(len(task.classes)):
                fits.append(fitter.fit(label))
                bar.update()
        shares, heads, scaling = [fit.share for fit in fits], [fit.regions.head for fit in fits], fitter.pool.scaling
        focus = Focus(
            fitter.frame_centre,
            row_share(np.array([fit.costs for fit in fits])),
            centre=scaling.centre,
            damping=scaling.matrix,
            shares=shares,
            weight=[head.weight for head in heads],
            bias=[head.bias for head in heads],
        )
        rows = np.arange(len(known) if focus.share else 0)
        held_out = np.concatenate([fitter.held_out(fits, block) for block in _blocks(rows)])
        return cls(focus, fitter.hashes[rows], fitter.labels[rows], held_out)

    def arrays(self) -> dict[str, Any]:
        weights = {name: value.numpy() for name, value in self.focus.state_dict().items()}
        known = {"hashes": self.hashes, "labels": self.labels, "held_out": self.held_out}
        return weights | known | {"share": self.focus.share}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> FittedFocus:
        known = [arrays.pop(name) for name in ("hashes", "labels", "held_out")]
        return cls(Focus(**arrays), *known)

    @cached_property
    def _known(self) -> dict[tuple[int, int], int]:
        return {key: row for row, key in enumerate(zip(self.hashes.tolist(), self.labels.tolist(), strict=True))}

    def rows(self, images: Images, features: Features, places: Places | None = None) -> Features | FocusedFeatures:
        """The rows to score images by, in which no labelled image's own label or box has had a say.

        With `places`, they are rows to learn from instead, whose subjects are where people have put them.
        """
        rows = focused(self.focus, features)
        if isinstance(rows, Features):
            return rows
        assert features.regions is not None
        labelled = np.flatnonzero(images.labels >= 0)
        keys = zip(images.hashes_at(labelled).tolist(), images.labels[labelled].tolist(), strict=True)
        for row, key in zip(labelled.tolist(), keys, strict=True):
            if places is None and key in self._known:
                rows.subjects[row] = self.held_out[self._known[key]]
            elif places and key in places:
                records = features.regions.take(np.array([row]))
                scaled = self.focus.scaled(torch.from_numpy(vectors_of(records))).numpy()
                subjects = Subjects(scaled, boxes_of(records), [places[key]])
                rows.subjects[row] = subjects.under(self.focus.weight[key[1]].numpy())[0]
        return rows


def row_share(costs: np.ndarray) -> float:
    """The subject's share in a row, which all classes have in common. `costs` is (classes, SHARES).

    It is 0 unless regions serve some class better than the frame does. Otherwise they would only add noise to the rows.
    """
    shares = SHARES[costs.argmin(axis=1)]
    return float(shares.mean()) if np.any((shares > 0.5) | (costs[:, -1] < costs[:, 0] - CLEAR_LEAD)) else 0.0


def focused(focus: Focus, features: Features) -> Features | FocusedFeatures:
    """The rows of images that nobody has labelled."""
    if not (focus.share and features.regions):
        return features
    subjects = np.empty((len(features), features.regions.width), np.float16)
    with progress("Looking for the subjects", len(features), "images") as bar:
        for rows in _blocks(np.arange(len(features))):
            subjects[rows] = focus.subjects(torch.from_numpy(vectors_of(features.regions.take(rows)))).numpy()
            bar.update(len(rows))
    return FocusedFeatures(focus, features, subjects)


def boxes_in(focus: Focus, features: Features, labels: np.ndarray, clicks: np.ndarray | None = None) -> np.ndarray:
    """Where each image shows the class of its label, near its click (x, y) if it has one. NaN if it is not embedded."""
    found, regions = np.full((len(labels), 4), np.nan), features.regions
    assert regions is not None
    for rows in _blocks(np.flatnonzero((regions.slots >= 0) & (labels >= 0))):
        records = regions.take(rows)
        boxes, allowed = boxes_of(records), np.ones(records.shape[:2], bool)
        for place, (x, y) in enumerate(() if clicks is None else clicks[rows].tolist()):
            if np.isfinite(x):
                allowed[place] = candidates(boxes[place], [Box(x, y, x, y)])
        found[rows] = focus.boxes(*map(torch.from_numpy, (vectors_of(records), boxes, labels[rows, None], allowed)))
    return found


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // BLOCK + 1)


class _ClassFit(NamedTuple):
    rows: np.ndarray
    """The labelled images that the head learnt from."""
    regions: RegionFit
    costs: np.ndarray

    @property
    def share(self) -> float:
        return float(SHARES[self.costs.argmin()])


class _Fitter:
    """Fits each class's head on one image of each event or group of copies, so that it can leave out a whole one."""

    def __init__(self, task: Task, known: Features, pool: Features) -> None:
        assert known.regions is not None
        assert pool.regions is not None
        self.hashes, self.labels, self.places = task.known.hashes(), task.known.labels, places_of(task)
        self.groups, self.frames, self.regions = split_groups(task.known, task.copies), known, known.regions
        hashes = task.pool.hashes()
        self.pool = PoolRegions(pool.regions, np.unique(hashes, return_index=True)[1], hashes)
        sampled = pool.take(self.pool.sample)
        self.frame_centre = sampled.mean(axis=0)
        self.background, self.stands_for = unit(sampled - self.frame_centre), len(pool) / len(sampled)
        keys = zip(self.hashes.tolist(), self.labels.tolist(), strict=True)
        self.order = np.lexsort((self.hashes, np.array([key not in self.places for key in keys])))
        """The labelled images with boxes come first, and otherwise the order is as good as random."""

    def _one_a_group(self, wanted: np.ndarray) -> np.ndarray:
        rows = self.order[wanted[self.order]]
        return rows[np.sort(np.unique(self.groups[rows], return_index=True)[1])]

    def fit(self, label: int) -> _ClassFit:
        own = self.labels == label
        finds = self._one_a_group(own)[:MOST_FINDS]
        rows = np.append(finds, self._one_a_group(~np.isin(self.groups, self.groups[own]))[:MOST_MISSES])
        places = [self.places.get((content, label), []) for content in self.hashes[rows].tolist()]
        regions = fit_regions(self.pool, Known(self.regions.take(rows), own[rows], places, {}), rows[:0])
        prior = prior_share([box for each in places for box in each])
        costs = self._costs(rows, own[rows], regions, prior) if len(finds) > 1 else np.abs(SHARES - prior)
        return _ClassFit(rows, regions, costs)

    def _costs(self, rows: np.ndarray, positive: np.ndarray, regions: RegionFit, prior: float) -> np.ndarray:
        sizes = [len(rows), len(self.background)]
        data = (
            np.concatenate([unit(self.frames.take(rows) - self.frame_centre), self.background]),
            np.append(positive, np.zeros(sizes[1], bool)),
            np.repeat([1, BACKGROUND_WEIGHT], sizes),
        )
        head = fit_head(*data)
        held_out = np.column_stack([held_out_scores(head, *data, len(rows)), regions.held_out])
        sample = np.column_stack([head(self.background), regions.head(self.pool.sampled).max(axis=1)])
        return share_costs(held_out[positive], held_out[~positive], sample, self.stands_for, prior)

    def held_out(self, fits: Sequence[_ClassFit], rows: np.ndarray) -> np.ndarray:
        """The subjects of some labelled images. A photo of several classes is no rival to itself."""
        scaled = self.pool.scaled(self.regions.take(rows))
        scores = np.full(scaled.shape[:2], -np.inf, np.float32)
        for label, fit in enumerate(fits):
            head = fit.regions.head
            heads = np.tile(np.append(head.weight, np.float32(head.bias)), (len(rows), 1))
            here, learnt = np.nonzero(self.groups[rows, None] == self.groups[fit.rows])
            heads[here] = fit.regions.without[learnt]
            own = (scaled @ heads[:, :-1, None])[..., 0] + heads[:, -1:]
            own[np.isin(self.hashes[rows], self.hashes[self.labels == label]) & (self.labels[rows] != label)] = -np.inf
            scores = np.maximum(scores, own)
        return blend(torch.from_numpy(scaled), torch.from_numpy(scores)).numpy().astype(np.float16)
