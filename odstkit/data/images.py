"""A set of images: an index into packed shards. Splits and mixtures never copy a pixel."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from odstkit.data.shard import Shard, as_text
from odstkit.progress import progress

T = TypeVar("T")
UNLABELLED = -1
BLOCK = 50_000


class Skipped(NamedTuple):
    path: str
    reason: str


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Alphabetical without regard to case, and numbers by value: 0, 1, 2, 10, ant, Bee."""

    def key(name: str) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]{1,18})", name.casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    return tuple(sorted({as_text(name) for name in names}, key=key))


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """`images[i]` is a uint8 array (H, W, 3). `labels[i]` indexes `classes`, and is -1 for an unlabelled image."""

    shards: tuple[Shard, ...]
    index: np.ndarray
    """For each image, its row in the shards laid end to end."""
    labels: np.ndarray
    classes: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    """What the source held that could not be read."""
    notes: tuple[str, ...] = ()
    """The choices that were made in reading it, in words."""
    splits: tuple[tuple[str, str], ...] = ()
    """If the source has train, validation and test folders: each one's role, and how its ids begin."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.take(np.array([row]))[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<Images: {len(self):,} in {len(self.classes)} classes, {len(self.skipped):,} skipped>"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.shards[0].pixels.shape[1:]

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.shards)])

    def by_shard(self, rows: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        """Each shard that holds some of `rows`, their places in `rows`, and their rows in the shard."""
        wanted = self.index[np.asarray(rows, np.int64)]
        owner = np.searchsorted(self._starts, wanted, side="right") - 1
        for number in np.unique(owner):
            places = np.flatnonzero(owner == number)
            yield self.shards[number], places, wanted[places] - self._starts[number]

    def gather(self, rows: np.ndarray, read: Callable[[Shard, np.ndarray], Sequence[T]]) -> list[T]:
        found: dict[int, T] = {}
        for shard, places, local in self.by_shard(rows):
            found.update(zip(places.tolist(), read(shard, local), strict=True))
        return [found[place] for place in range(len(rows))]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), H, W, 3)."""
        pixels = np.empty((len(rows), *self.shape), np.uint8)
        for shard, places, local in self.by_shard(rows):
            pixels[places] = shard.take(local)
        return pixels

    def ids_at(self, rows: np.ndarray) -> list[str]:
        return self.gather(rows, Shard.ids)

    @cached_property
    def ids(self) -> list[str]:
        """Every id. For a few images of a huge set, use `ids_at`."""
        return self.ids_at(np.arange(len(self)))

    def hashes_at(self, rows: np.ndarray) -> np.ndarray:
        """uint64 content hashes, which depend on neither the name nor the size that an image is packed at."""
        hashes = np.empty(len(rows), np.uint64)
        for shard, places, local in self.by_shard(rows):
            hashes[places] = shard.hashes(local)
        return hashes

    def blocks(self, size: int = BLOCK) -> Iterator[np.ndarray]:
        return (np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """The rows whose content is among `hashes`, in order."""
        found = [np.empty(0, np.int64)]
        with progress("Checking the images' content", len(self), "images") as bar:
            for rows in self.blocks() if len(hashes) else ():
                found.append(rows[np.isin(self.hashes_at(rows), hashes)])
                bar.update(len(rows))
        return np.concatenate(found)

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def subset(self, rows: np.ndarray) -> Images:
        """By row numbers, or by a mask."""
        return replace(self, index=self.index[rows], labels=self.labels[rows])

    def unlabelled(self) -> Images:
        return replace(self, labels=np.broadcast_to(np.int32(UNLABELLED), len(self)), classes=())

    def relabelled(self, classes: Sequence[str]) -> Images:
        """Map the labels by name onto `classes`. An image of another class becomes unlabelled."""
        number = {name: place for place, name in enumerate(classes)}
        table = np.array([*(number.get(name, UNLABELLED) for name in self.classes), UNLABELLED], np.int32)
        return replace(self, labels=table[self.labels], classes=tuple(classes))

    def prefixed(self, prefix: str) -> Images:
        shards = tuple(replace(shard, prefix=prefix + shard.prefix) for shard in self.shards)
        skipped = tuple(Skipped(prefix + path, reason) for path, reason in self.skipped)
        splits = tuple((role, prefix + start) for role, start in self.splits)
        return replace(self, shards=shards, skipped=skipped, splits=splits)


def join(parts: Sequence[Images]) -> Images:
    """One set after another. Classes are matched by name, and keep their order if every part agrees on it."""
    orders = {part.classes for part in parts if part.classes}
    classes = orders.pop() if len(orders) == 1 else class_order(name for order in orders for name in order)
    starts = np.cumsum([0, *(sum(map(len, part.shards)) for part in parts)])
    return Images(
        shards=tuple(shard for part in parts for shard in part.shards),
        index=np.concatenate([part.index + start for part, start in zip(parts, starts, strict=False)]),
        labels=np.concatenate([part.relabelled(classes).labels for part in parts]),
        classes=classes,
        skipped=tuple(dict.fromkeys(entry for part in parts for entry in part.skipped)),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        splits=tuple(split for part in parts for split in part.splits),
    )
