"""A pool with as many of its embeddings as there are so far, centred and scaled to unit length."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from odstkit.data import Images
from odstkit.embeddings import Embedder
from odstkit.embeddings.features import ABSENT
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.heads.pool_regions import PoolRegions
from odstkit.labels import Answer, Feedback

AnyEmbedder = Embedder | GivenEmbeddings
SAMPLE = 2000
BLOCK = 2048
CROWD = 10
"""So many of an image's nearest in the sample say how crowded its surroundings are."""
KINDS, IMAGES_A_KIND, K_MEANS_STEPS = 128, 15, 6


class HashIndex:
    """An index of a pool's rows by content. Hashes are as good as random, so the lowest are a fair sample."""

    def __init__(self, images: Images) -> None:
        self.hashes = images.hashes_at(np.arange(len(images)))
        self._order = np.argsort(self.hashes, kind="stable")
        self._sorted = self.hashes[self._order]
        self.distinct = self._order[np.append(True, self._sorted[1:] != self._sorted[:-1])]
        """One row for all copies of an image, in the order of their hashes."""
        self.is_first = np.zeros(len(images), bool)
        self.is_first[self.distinct] = True
        self._images = images

    def rows_of(self, hashes: np.ndarray) -> np.ndarray:
        """The first row of each hash that the pool has."""
        places = np.searchsorted(self._sorted, hashes).clip(max=len(self._sorted) - 1)
        return self._order[places[self._sorted[places] == hashes]]

    def feedback(self, answers: Sequence[Answer], classes: tuple[str, ...]) -> Feedback:
        """The answers by pool row, like `Feedback.on` but with no pass over the pool."""
        wanted = np.unique(np.array([key for each in answers for key in (each.label.hash, each.key)], np.uint64))
        rows = [np.empty(0, np.int64)]
        for order, keys in ((self._order, self._sorted), self._by_picture):
            starts, ends = (np.searchsorted(keys, wanted, side) for side in ("left", "right"))
            rows += [order[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return Feedback.on(self._images, answers, classes, np.unique(np.concatenate(rows)))

    @cached_property
    def _by_picture(self) -> tuple[np.ndarray, np.ndarray]:
        pictures = self._images.pictures_at(np.arange(len(self._images)))
        order = np.argsort(pictures)
        return order, pictures[order]


class EmbeddedPool:
    """A pool's embeddings. Scoring is one exact pass over them, which at a million is as quick as an index."""

    def __init__(self, images: Images, by_hash: HashIndex, embedder: AnyEmbedder) -> None:
        self.images, self.by_hash, self.features = images, by_hash, embedder.cached(images)
        self.embedded = self.features.slots != ABSENT
        self.count = int(self.embedded.sum())
        self.sample = by_hash.distinct[self.embedded[by_hash.distinct]][:SAMPLE]
        self._crowding = np.full(len(images), np.nan, np.float32)
        self.regions = (
            PoolRegions(self.features.regions, self.sample, by_hash.hashes) if self.features.regions else None
        )

    def __len__(self) -> int:
        return len(self.images)

    @property
    def complete(self) -> bool:
        return self.count == len(self)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.features.take(self.sample).mean(axis=0)

    def scaled(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self.centre
        return centred / _lengths(centred)[:, None]

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.scaled(self.features.take(rows))

    @cached_property
    def background(self) -> np.ndarray:
        return self.take(self.sample)

    def products(self, directions: np.ndarray) -> np.ndarray:
        """Dot products with the scaled embeddings, as (directions, pool). Minus infinity where none is there yet.

        Each direction is multiplied on its own, so that its rounding does not depend on which others are given.
        """
        found = np.full((len(directions), len(self)), -np.inf, np.float32)
        offsets, lengths = (directions * self.centre).sum(axis=1, keepdims=True), self._lengths
        for rows, vectors, places in self._blocks():
            found[:, rows] = ((vectors @ directions[:, :, None])[:, places, 0] - offsets) / lengths[rows]
        return found

    def similarity(self, direction: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The dot product of a direction with the scaled embeddings of some embedded rows."""
        return (self.features.take(rows) @ direction - direction @ self.centre) / self._lengths[rows]

    def crowding(self, rows: np.ndarray) -> np.ndarray:
        """Each row's mean similarity to its nearest images in the pool's sample. It is computed once a row."""
        new = rows[np.isnan(self._crowding[rows])]
        similarity = self.take(new) @ self.background.T
        similarity[new[:, None] == self.sample] = -1
        self._crowding[new] = np.sort(similarity, axis=1)[:, -CROWD:].mean(axis=1)
        return self._crowding[rows]

    @cached_property
    def kinds(self) -> np.ndarray:
        """The centres of the pool's kinds of image, by spherical k-means on its sample."""
        centres = self.background[: max(1, min(KINDS, len(self.sample) // IMAGES_A_KIND))]
        for _ in range(K_MEANS_STEPS):
            members = (self.background @ centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]
            centres = members.astype(np.float32) @ self.background
            centres /= _lengths(centres)[:, None]
        return centres

    def kinds_of(self, rows: np.ndarray) -> np.ndarray:
        """The number of each row's kind."""
        return (self.features.take(rows) @ self.kinds.T - self.kinds @ self.centre).argmax(axis=1)

    @cached_property
    def _lengths(self) -> np.ndarray:
        found = np.ones(len(self), np.float32)
        for rows, vectors, places in self._blocks():
            found[rows] = _lengths(vectors - self.centre)[places]
        return found

    @cached_property
    def _stored_order(self) -> np.ndarray:
        return np.argsort(self.features.slots, kind="stable")[len(self) - self.count :]

    def _blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | slice]]:
        """Rows, some embeddings, and the rows' places among those. Embeddings that lie together are not copied."""
        for start in range(0, self.count, BLOCK):
            rows = self._stored_order[start : start + BLOCK]
            slots = self.features.slots[rows]
            if slots[-1] - slots[0] < 2 * len(slots):
                yield rows, self.features.vectors[slots[0] : slots[-1] + 1], slots - slots[0]
            else:
                yield rows, self.features.vectors[slots], slice(None)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)
