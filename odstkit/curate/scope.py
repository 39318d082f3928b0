"""How a search divides its pool into events, and to which part of the pool it is limited."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from odstkit.curate.pool import HashIndex
from odstkit.data import Images
from odstkit.data.limits import When, within

Folders = str | Path | Sequence[str | Path] | None


@dataclass(frozen=True)
class Limit:
    """The folders and the dates that a search is limited to. It is false if there are none."""

    folders: tuple[str, ...] = ()
    since: str = ""
    until: str = ""

    @classmethod
    def of(cls, folders: Folders = None, since: When = None, until: When = None) -> Limit:
        names = [folders] if isinstance(folders, str | Path) else folders or ()
        return cls(tuple(str(name) for name in names if name), _date_text(since), _date_text(until))

    def __bool__(self) -> bool:
        return bool(self.folders or self.since or self.until)

    def __str__(self) -> str:
        parts = {"in": ", ".join(self.folders), "from": self.since, "until": self.until}
        return " ".join(f"{word} {text}" for word, text in parts.items() if text)

    def mask(self, images: Images) -> np.ndarray | None:
        """The images within the limit, or None without one. A limit that leaves no image is refused."""
        return within(images, self.folders, self.since, self.until) if self else None


def _date_text(when: When) -> str:
    return str(when.replace(tzinfo=None) if isinstance(when, datetime) else when or "")


class Scope:
    """A pool's events, and the images within a search's limit. An image of no burst or clip is an event alone."""

    def __init__(
        self,
        by_hash: HashIndex,
        events: np.ndarray | None = None,
        in_time: np.ndarray | None = None,
        inside: np.ndarray | None = None,
    ) -> None:
        """`events` numbers each row's event by first rows, and `in_time` has the rows of longer ones in time order.

        An event of which any frame is `inside` the limit lies within it as a whole.
        """
        self._by_hash, size = by_hash, len(by_hash.hashes)
        self.events = np.arange(size) if events is None else events
        self.sizes = np.bincount(self.events)
        self.has_bursts = len(self.sizes) < size
        """Whether any event has several frames."""
        self.limited = inside is not None
        self.events_inside = np.ones(len(self.sizes), bool)
        if inside is not None:
            self.events_inside = np.bincount(self.events[inside], minlength=len(self.sizes)) > 0
        self.inside = self.events_inside[self.events]
        self._in_time = np.empty(0, np.int64) if in_time is None else in_time

    @cached_property
    def _order(self) -> np.ndarray:
        """The rows by event, and then by time."""
        places = np.zeros(len(self.events), np.int64)
        places[self._in_time] = np.arange(len(self._in_time))
        return np.lexsort((places, self.events))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def offered(self) -> np.ndarray:
        """A mask of the rows that a page may show: one copy of each image within the limit."""
        if not self.limited:
            return self._by_hash.is_first
        rows, mask = np.flatnonzero(self.inside), np.zeros(len(self.events), bool)
        mask[rows[np.unique(self._by_hash.hashes[rows], return_index=True)[1]]] = True
        return mask

    @cached_property
    def counted(self) -> np.ndarray:
        """A mask of the rows whose answers count towards the progress: those within the limit, and their copies."""
        hashes = self._by_hash.hashes
        return np.isin(hashes, hashes[self.inside]) if self.limited else self.inside

    def frames(self, rows: np.ndarray) -> np.ndarray:
        """All the frames of these rows' events, each event in order of time."""
        return self._frames_of(np.unique(self.events[rows]))

    def _frames_of(self, events: np.ndarray) -> np.ndarray:
        if not self.has_bursts:
            return events
        sizes = self.sizes[events]
        return self._order[np.repeat(self._starts[events] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())]

    def count(self, rows: np.ndarray) -> int:
        """How many events these rows belong to."""
        return len(np.unique(self.events[rows]))

    def firsts(self, rows: np.ndarray) -> np.ndarray:
        """The places in `rows` at which an event comes for the first time, in order."""
        return np.sort(np.unique(self.events[rows], return_index=True)[1])

    def maxima(self, values: np.ndarray) -> np.ndarray:
        """Each event's highest value, given one for every row."""
        return np.maximum.reduceat(values[self._order], self._starts) if self.has_bursts else values.copy()

    def best(self, values: np.ndarray, count: int) -> np.ndarray:
        """The best frames of the `count` best events, in order. A row whose value is minus infinity is left out."""
        maxima = self.maxima(values)
        rows = self._frames_of(np.argpartition(-maxima, min(count, len(maxima) - 1))[:count])
        rows = rows[np.lexsort((rows, -values[rows]))]
        rows = rows[self.firsts(rows)]
        return rows[np.isfinite(values[rows])]

    def open_events(self, answered: np.ndarray) -> int:
        """How many events within the limit have a frame that is not among the distinct rows `answered`."""
        events, counts = np.unique(self.events[answered[self.inside[answered]]], return_counts=True)
        return int(self.events_inside.sum() - np.sum(counts == self.sizes[events]))
