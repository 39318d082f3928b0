"""Regions as the cache keeps them: a byte for each number of a region's vector, and four for its box."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

LARGEST, AT_ONCE = 127, 64


def as_records(vectors: Tensor, boxes: Tensor) -> np.ndarray:
    """Pack unit vectors (N, regions, width) and their boxes into int8 (N, regions, width + 4)."""
    scaled = LARGEST * vectors / vectors.abs().amax(dim=2, keepdim=True).clamp(min=1e-12)
    corners = torch.cat([(2 * LARGEST * boxes[..., :2]).floor(), (2 * LARGEST * boxes[..., 2:]).ceil()], dim=2)
    return torch.cat([scaled.round(), corners - LARGEST], dim=2).nan_to_num(0).to(torch.int8).cpu().numpy()


def vectors_of(records: np.ndarray) -> np.ndarray:
    """The regions' unit vectors, in float32."""
    vectors = records[..., :-4].astype(np.float32)
    vectors /= np.sqrt(np.einsum("...i,...i->...", vectors, vectors)).clip(min=1)[..., None]
    return vectors


def boxes_of(records: np.ndarray) -> np.ndarray:
    """The regions' x0, y0, x1 and y1, as shares of the upright image."""
    return (records[..., -4:].astype(np.float32) + LARGEST) / (2 * LARGEST)


@dataclass(frozen=True, eq=False)
class Regions:
    """The regions of a set of images, as a view into a larger array."""

    records: np.ndarray
    """(any number, regions, width + 4). They may be mapped from disk."""
    slots: np.ndarray
    """Each image's row in `records`. An image that was not embedded has a negative one, and reads as zeros."""
    release: Callable[[int, int], None] = lambda start, end: None
    """Gives back the memory of a span of bytes that was read. A large pool's regions would fill it."""

    @property
    def width(self) -> int:
        return self.records.shape[2] - 4

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The records of these rows, for `vectors_of` and `boxes_of`."""
        slots, size = self.slots[rows], self.records.strides[0]
        found, order = np.zeros((len(rows), *self.records.shape[1:]), np.int8), np.argsort(slots)[np.sum(slots < 0) :]
        for start in range(0, len(order), AT_ONCE):
            places = order[start : start + AT_ONCE]
            found[places] = self.records[slots[places]]
            self.release(int(slots[places[0]]) * size, int(slots[places[-1]] + 1) * size)
        return found

    def boxes(self, rows: np.ndarray) -> np.ndarray:
        """The boxes of these rows' regions, as (rows, regions, 4)."""
        blocks = np.array_split(rows, len(rows) // (16 * AT_ONCE) + 1)
        return np.concatenate([boxes_of(self.take(block)) for block in blocks])

    def at(self, slots: np.ndarray) -> "Regions":
        return replace(self, slots=slots)
