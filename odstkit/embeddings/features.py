"""The embeddings of a set of images, as a view into a larger array."""

from dataclasses import dataclass

import numpy as np

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Features:
    vectors: np.ndarray
    """The stored embeddings, as (any number, width). They may be mapped from disk."""
    slots: np.ndarray
    """Each image's row in `vectors`. An image that was not embedded is ABSENT, and reads as zeros."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.vectors.shape[1:]

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, rows: np.ndarray) -> np.ndarray:
        slots = self.slots[rows]
        found = self.vectors[slots]
        found[slots == ABSENT] = 0
        return found

    def spread(self, rows: np.ndarray, count: int) -> "Features":
        """Place these embeddings at `rows` in a set of `count` images, whose other images are ABSENT."""
        slots = np.full(count, ABSENT)
        slots[rows] = self.slots
        return Features(self.vectors, slots)
