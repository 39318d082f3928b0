"""The embeddings of a set of images, as a view into a larger array."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from odstkit.embeddings.regions import Regions

ABSENT = -1
BLOCK = 20_000


@dataclass(frozen=True, eq=False)
class Features:
    vectors: np.ndarray
    """The stored embeddings, as (any number, width). They may be mapped from disk."""
    slots: np.ndarray
    """Each image's row in `vectors`. An image that was not embedded is ABSENT, and reads as zeros."""
    regions: Regions | None = None
    """The same images' regions, if the encoder and the view give any."""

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

        def placed(own: np.ndarray) -> np.ndarray:
            slots = np.full(count, ABSENT)
            slots[rows] = own
            return slots

        return Features(self.vectors, placed(self.slots), self.regions and self.regions.at(placed(self.regions.slots)))

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For `queries` (Q, width), return the rows (Q, count) with the nearest first, and their cosines."""
        directions = F.normalize(torch.tensor(queries, dtype=torch.float32))
        cosines = torch.empty(len(queries), 0)
        best = torch.empty(len(queries), 0, dtype=torch.long)
        for block in torch.arange(len(self)).split(BLOCK):
            vectors = F.normalize(torch.from_numpy(self.take(block.numpy())))
            cosines = torch.cat([cosines, directions @ vectors.T], dim=1)
            cosines, kept = cosines.topk(min(count, cosines.shape[1]))
            best = torch.cat([best, block.expand(len(queries), -1)], dim=1).gather(1, kept)
        return best.numpy(), cosines.numpy()
