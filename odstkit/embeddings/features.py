"""The embeddings of a set of images, as a view on where they lie."""

from dataclasses import dataclass

import numpy as np

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Features:
    vectors: np.ndarray
    """(any number, width), perhaps mapped from disk."""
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
        """These images as the `rows` of a set of `count`."""
        slots = np.full(count, ABSENT)
        slots[rows] = self.slots
        return Features(self.vectors, slots)
