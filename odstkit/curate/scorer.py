"""How a class scores an image: by its frame, by its best region, or by a mixture, as its held-out answers suggest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from odstkit.curate.answer_log import ClassAnswers
from odstkit.curate.head_data import HeadData
from odstkit.curate.pool import EmbeddedPool
from odstkit.curate.seeds import Seeds
from odstkit.curate.threads import map_in_threads
from odstkit.heads.linear import Head, held_out_scores
from odstkit.heads.region_head import Known, RegionFit, candidates, fit_regions
from odstkit.heads.share import best_share, prior_share
from odstkit.labels import Box
from odstkit.models.regions import subject_boxes


@dataclass(frozen=True, eq=False)
class Scorer:
    pool: EmbeddedPool
    data: HeadData
    frame_head: Head
    regions: RegionFit | None = None
    """None without regions, or until the class has an example or a find."""
    prior_share: float = 0

    @classmethod
    def fit(
        cls, pool: EmbeddedPool, answers: ClassAnswers, seeds: Seeds, example_rows: np.ndarray, name: str
    ) -> Scorer:
        own = seeds.shows[:, seeds.classes.index(name)]
        data = HeadData.of(pool, answers, example_rows, pool.scaled(seeds.vectors), own, seeds.matches.get(name))
        if not (pool.regions and data.has_positives):
            return cls(pool, data, data.fit())
        records, positive = pool.regions.stored.take(data.rows), data.positive[: data.known]
        records = records if seeds.regions is None else np.concatenate([records, seeds.regions])
        answered = [[answers.boxes[row]] if row in answers.boxes else [] for row in data.rows.tolist()]
        boxes, in_boxes = seeds.boxes.get(name, {}), seeds.boxed.get(name, {})
        places = [*answered, *(boxes.get(content, []) for content in seeds.examples)]
        numbered = enumerate(seeds.examples, len(data.rows))
        boxed = {place: in_boxes[content] for place, content in numbered if content in in_boxes}
        known = Known(records, positive, places, boxed)
        regions = fit_regions(pool.regions, known, np.append(answers.rows, example_rows))
        prior = prior_share([box for each in np.flatnonzero(positive) for box in places[each]])
        return cls(pool, data, data.fit(), regions, prior)

    @cached_property
    def _frame_held_out(self) -> np.ndarray:
        data = self.data
        return held_out_scores(self.frame_head, data.inputs, data.positive, data.weights, data.known)

    @cached_property
    def region_share(self) -> float:
        """The best region's share in the score. One image alone cannot be held out, so then it is the prior's."""
        pool, positive = self.pool, self.data.positive[: self.data.known]
        if not (self.regions and pool.regions) or positive.sum() < 2:
            return self.prior_share
        sample, head = pool.regions.sample, self.regions.head
        frames, best = self.frame_head(pool.background[: len(sample)]), head(pool.regions.sampled).max(axis=1)
        unanswered = np.column_stack([frames, best])[~np.isin(sample, self.data.rows)]
        held_out = np.column_stack([self._frame_held_out, self.regions.held_out])
        weight = pool.count / len(sample)
        return best_share(held_out[positive], held_out[~positive], unanswered, weight, self.prior_share)

    @cached_property
    def held_out(self) -> np.ndarray:
        """The score that each answered image and example would have without its own answer."""
        frames = self._frame_held_out
        return frames + self.region_share * (self.regions.held_out - frames) if self.regions else frames

    def _pool_scores(self, frame_products: np.ndarray) -> np.ndarray:
        frames = frame_products + np.float32(self.frame_head.bias)
        return self._with_regions(frames, self.regions.head) if self.regions else frames

    def similarity_to(self, row: int) -> np.ndarray:
        """How much each image of the pool is like this one, in what the class looks at."""
        rows = np.array([row])
        frames = self.pool.products(self.pool.take(rows))[0]
        return self._with_regions(frames, Head(self._best_regions(rows)[0], 0)) if self.regions else frames

    def _with_regions(self, frames: np.ndarray, head: Head) -> np.ndarray:
        share = self.region_share
        if not (share and self.pool.regions):
            return frames
        offsets = np.where(self.pool.embedded, frames, 0) * (1 - share) + share * head.bias
        return self.pool.regions.best_products(share * head.weight, offsets)

    # An image's frame and best region, joined into one unit vector, on which the score is linear

    def _joined(self, frames: np.ndarray, regions: np.ndarray) -> np.ndarray:
        parts = zip((1 - self.region_share, self.region_share), (frames, regions), strict=True)
        return np.concatenate([share**0.5 * vectors for share, vectors in parts if share], axis=-1)

    def _best_regions(self, rows: np.ndarray) -> np.ndarray:
        assert self.regions is not None
        assert self.pool.regions is not None
        best = self.pool.regions.products(self.regions.head.weight, rows).argmax(axis=1)
        return self.pool.regions.scaled(self.pool.regions.stored.take(rows)[np.arange(len(rows)), best])

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        frames = self.pool.take(rows)
        return self._joined(frames, self._best_regions(rows)) if self.region_share else frames

    @cached_property
    def known(self) -> np.ndarray:
        """The inputs of the answered images and the examples."""
        frames = self.data.inputs[: self.data.known]
        return self._joined(frames, self.regions.known) if self.regions else frames

    @property
    def head(self) -> Head:
        """The score as one head on `inputs`."""
        if not self.regions:
            return self.frame_head
        frame, region = self.frame_head, self.regions.head
        bias = frame.bias + self.region_share * (region.bias - frame.bias)
        return Head(self._joined(frame.weight, region.weight), bias)

    # Places

    def boxes(self, rows: np.ndarray, given: Sequence[Box | None]) -> np.ndarray:
        """Where the class seems to be in each row: the `given` box, the regions around a given click, or the best."""
        found, regions = np.full((len(rows), 4), np.nan), self.pool.regions
        if self.regions and regions:
            products, boxes = regions.products(self.regions.head.weight, rows), regions.stored.boxes(rows)
            for place, box in enumerate(given):
                if box:
                    products[place, ~candidates(boxes[place], [box])] = -np.inf
            found[:] = subject_boxes(torch.from_numpy(products), torch.from_numpy(boxes), self.region_share).numpy()
            found[~self.pool.embedded[rows]] = np.nan
        for place, box in enumerate(given):
            if box and not box.is_click:
                found[place] = box
        return found


def pool_scores(pool: EmbeddedPool, scorers: Sequence[Scorer]) -> list[np.ndarray]:
    """Each scorer's score for every image. The frames' embeddings are read once, and only if a score has them in it."""
    shares = map_in_threads(lambda scorer: scorer.region_share, scorers)
    if min(shares) < 1:
        products = pool.products(np.array([scorer.frame_head.weight for scorer in scorers]))
    else:
        products = np.zeros((len(scorers), len(pool)), np.float32)
    return map_in_threads(lambda place: scorers[place]._pool_scores(products[place]), range(len(scorers)))
