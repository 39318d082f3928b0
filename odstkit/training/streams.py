"""Batches. Each follows from the seed and the step alone, so resuming needs no sampler state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from odstkit.compute.device import send
from odstkit.compute.distributed import SINGLE, Process
from odstkit.data.shuffle import shuffled
from odstkit.errors import check_known
from odstkit.stages import NOTHING
from odstkit.training.rows import TrainingSet

SOURCES = ("labelled", "pool", "both", "negatives")


@dataclass(frozen=True, eq=False)
class Stream:
    """A batch that a method wants at every step. In "both", pool row i has the index len(labelled) + i."""

    source: Literal["labelled", "pool", "both", "negatives"]
    views: Sequence[str] = ("strong",)
    ratio: float = 1
    """The batch's size, in units of the recipe's batch size."""
    rows: np.ndarray | None = None
    """Draw only these indices; one that is listed twice is drawn twice as often."""
    without: np.ndarray | Sequence[int] = ()
    """Indices that are never drawn."""

    def __post_init__(self) -> None:
        check_known("stream source", [self.source], SOURCES)


@dataclass(frozen=True, eq=False)
class Part:
    """One stream's share of a batch. `part.strong` is the first view of that name."""

    rows: np.ndarray
    index: Tensor
    """The same as `rows`, on the device."""
    labels: Tensor
    """Each image's class, or -1 for a pool image."""
    names: Sequence[str]
    views: list[Tensor]

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.__dict__.get("names", ()):
            raise AttributeError(f"this stream has no view {name!r}")
        return self.views[self.names.index(name)]


Batch = dict[str, Part]


class Sampler:
    """One rank's share of a stream. The ranks together draw what one process would."""

    def __init__(
        self, stream: Stream, data: TrainingSet, batch_size: int, key: Sequence[int], process: Process = SINGLE
    ) -> None:
        if stream.source == "negatives":  # Negatives are drawn like a pool of their own.
            data = replace(data, pool=data.negatives or data.pool, withheld=NOTHING)
            stream = stream if data.negatives else replace(stream, rows=NOTHING)
        self.stream, self.data, self.process = stream, data, process
        self.key = int(np.random.default_rng(key).integers(1 << 63))
        self.first_pool_row = 0 if stream.source in ("pool", "negatives") else len(data.labelled)
        self.count = self.first_pool_row + (0 if stream.source == "labelled" else len(data.pool))
        without = np.union1d(data.withheld + self.first_pool_row, stream.without).astype(np.int64)
        without = without[without < self.count]
        self.gaps = without - np.arange(len(without))
        self.only = None if stream.rows is None else stream.rows[~np.isin(stream.rows, without)]
        self.count = self.count - len(without) if self.only is None else len(self.only)
        self.size = math.ceil(stream.ratio * batch_size / process.world_size) if self.count else 0

    def rows(self, first: int, batches: int = 1) -> np.ndarray:
        """The indices (batches, size) of the batches from number `first` on, each with its labelled rows first."""
        whole = self.size * self.process.world_size
        places = np.arange(first * whole + self.process.rank, (first + batches) * whole, self.process.world_size)
        drawn = shuffled(places, self.count, self.key)
        drawn = drawn + np.searchsorted(self.gaps, drawn, side="right") if self.only is None else self.only[drawn]
        drawn = drawn.reshape(batches, self.size)
        return np.take_along_axis(drawn, np.argsort(drawn >= self.first_pool_row, axis=1, kind="stable"), axis=1)

    def fetch(self, rows: np.ndarray, view: str = "plain") -> Tensor:
        """The images or features of these indices, on the device."""
        known = rows < self.first_pool_row
        parts = [self.data.labelled.view(rows[known], view)] if known.any() else []
        if not known.all():
            parts.append(self.data.pool.view(rows[~known] - self.first_pool_row, view))
        if len(parts) == 1:
            return parts[0]
        places = np.argsort(np.argsort(~known, kind="stable"))
        return torch.cat(parts).index_select(0, send(places, self.data.device.name))

    def labels(self, rows: np.ndarray) -> Tensor:
        """The labels of these indices, on the device, with -1 for a pool image."""
        known, labels = rows < self.first_pool_row, np.full(rows.shape, -1)
        labels[known] = self.data.labels[rows[known]]
        return send(labels, self.data.device.name)

    def prefetch(self, rows: np.ndarray) -> None:
        self.data.pool.prefetch(rows[rows >= self.first_pool_row] - self.first_pool_row)
