"""Random draws from a pool for a person to label. No model has a say in them."""

from collections import Counter

import numpy as np

from odstkit.data.images import Images
from odstkit.runs.labels import LabelStore
from odstkit.training.streams import shuffled


class RandomDraws:
    """One fixed shuffle of the pool, read from its first unlabelled image on. Other kernels may label meanwhile."""

    def __init__(self, pool: Images, store: LabelStore, seed: int = 0) -> None:
        self.pool, self.store, self.seed = pool, store, seed
        self._start = 0
        self._in_pool: dict[int, bool] = {}

    def rewind(self) -> None:
        self._start = 0

    def next(self, count: int) -> np.ndarray:
        found: dict[int, int] = {}
        for start in range(self._start, len(self.pool), step := max(256, 2 * count)):
            rows = shuffled(np.arange(start, min(start + step, len(self.pool))), len(self.pool), self.seed)
            hashes = self.pool.hashes_at(rows).tolist()
            self._in_pool |= dict.fromkeys(hashes, True)
            done = {label.hash for label in self.store.labels("random", among=hashes)}
            for place, (row, content) in enumerate(zip(rows.tolist(), hashes, strict=True)):
                if not found:
                    self._start = start + place
                if content not in done:
                    found.setdefault(content, row)
            if len(found) >= count:
                break
        return np.array(list(found.values())[:count], np.int64)

    def counts(self) -> dict[str, int]:
        """How many of this pool's images have each answer."""
        labels = self.store.labels("random")
        if new := [label.hash for label in labels if label.hash not in self._in_pool]:
            present = self.pool.hashes_at(self.pool.find(np.array(new, np.uint64))).tolist()
            self._in_pool |= dict.fromkeys(new, False) | dict.fromkeys(present, True)
        counts = Counter(label.answer for label in labels if self._in_pool[label.hash])
        return {answer: counts[answer] for answer in ("ood", "relevant", "unsure")}
