"""A pool's regions as a head sees them, and each image's best score under a linear head."""

import threading
from functools import cached_property

import numpy as np

from odstkit.data.shard import content_hash
from odstkit.embeddings.region_scaling import RegionScaling
from odstkit.embeddings.regions import Regions, vectors_of
from odstkit.heads.region_signs import RegionSigns
from odstkit.storage.files import digest

SAMPLE = 1000
SHORTLIST = 4000
"""In a larger pool, only so many images are scored exactly. The signs of their regions choose them."""
CACHED_FROM = 50_000
"""From this size on, the signs of a pool that is wholly embedded are kept in the cache."""
BLOCK = 32
"""The regions of so many images stay in the processor's cache."""


class PoolRegions:
    def __init__(self, stored: Regions, sample: np.ndarray, hashes: np.ndarray) -> None:
        """`sample` is a fair sample of the embedded rows, and `hashes` are every row's content."""
        self.stored, self.sample, self._hashes = stored, sample[:SAMPLE], hashes
        self._rows = np.flatnonzero(stored.slots >= 0)
        self._rows = self._rows[np.argsort(stored.slots[self._rows], kind="stable")]
        self._lock = threading.Lock()

    @cached_property
    def scaling(self) -> RegionScaling:
        return RegionScaling.of(vectors_of(self.stored.take(self.sample)))

    def scaled(self, records: np.ndarray) -> np.ndarray:
        return self.scaling(vectors_of(records))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The scaled regions of these rows, as (rows, regions, width)."""
        return self.scaled(self.stored.take(rows))

    @cached_property
    def sampled(self) -> np.ndarray:
        return self.take(self.sample)

    def products(self, weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The dot products of `weight` with the scaled regions of these rows, as (rows, regions)."""
        found = np.empty((len(rows), self.stored.records.shape[1]), np.float32)
        order = np.argsort(self.stored.slots[rows], kind="stable")
        for start in range(0, len(rows), BLOCK):
            places = order[start : start + BLOCK]
            vectors = self.stored.take(rows[places])[..., :-4].astype(np.float32)
            products = self.scaling.products(vectors.reshape(-1, len(weight)), weight)
            found[places] = products.reshape(len(vectors), -1)
        return found

    @cached_property
    def _signs(self) -> RegionSigns:
        lasting = len(self._rows) == len(self._hashes) >= CACHED_FROM
        key = digest(content_hash(self._hashes[self._rows]), content_hash(self.scaling.matrix)) if lasting else None
        return RegionSigns(self.take, self._rows, key)

    def best_products(self, weight: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Each image's highest product, plus its offset. Minus infinity where an image is not embedded.

        The highest are exact. In a pool larger than the SHORTLIST, the others are estimates.
        """
        found, rows = np.full(len(offsets), -np.inf, np.float32), self._rows
        if len(rows) > SHORTLIST:
            with self._lock:  # The classes' threads share one index.
                signs = self._signs
            found[rows] = signs.agreements(weight)
            agreements, exact = found[self.sample].astype(float), (self.sampled @ weight).max(axis=1)
            slope = np.cov(agreements, exact)[0, 1] / max(agreements.var(ddof=1), 1e-9)
            found[rows] = exact.mean() + slope * (found[rows] - agreements.mean())
            rows = rows[np.sort(np.argpartition(-found[rows] - offsets[rows], SHORTLIST)[:SHORTLIST])]
        found[rows] = self.products(weight, rows).max(axis=1)
        return found + offsets
