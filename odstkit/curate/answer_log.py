"""A search's answers as arrays, so that a page costs little however many answers came before it.

The log has one entry for each answer and pool row, and only grows. Its first entries are therefore the log as it was
at an earlier time, from which a class's model can be fitted again.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from odstkit.curate.pool import HashIndex
from odstkit.labels import Answer, Box
from odstkit.labels.answers import WITH_EVENT
from odstkit.labels.verdict import Verdict, verdict

UNKNOWN, YES, NO, OTHER_CLASS, PASSED_OVER = range(5)
"""What is known of an image and a class. PASSED_OVER is neither a yes nor a no, as when somebody was unsure."""


@dataclass(frozen=True, eq=False)
class ClassAnswers:
    """What was known about one class at one time."""

    rows: np.ndarray
    """The pool rows that nobody need be asked about, with all their copies."""
    status: np.ndarray
    """The status of each of those rows."""
    own_rows: np.ndarray
    """The images that were offered as this class or confirmed as it, in order, without copies and examples."""
    own_status: np.ndarray
    own_entries: np.ndarray
    """The entry of the log at which each of those was first answered."""
    boxes: Mapping[int, Box] = field(default_factory=dict)
    """By row, the box or the click of its latest confirmation, where that has one."""
    with_event: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The rows that have their status only from an answer for their whole event."""
    places: np.ndarray | slice = field(default_factory=lambda: slice(None))
    """The places of the `leads` among the rows."""

    @property
    def leads(self) -> np.ndarray:
        """For each event that has an answer, the frame that stands for it."""
        return self.rows[self.places]

    @property
    def confirmed_leads(self) -> np.ndarray:
        return self.leads[self.status[self.places] == YES]

    @cached_property
    def found(self) -> np.ndarray:
        return self.own_status == YES

    @cached_property
    def since_last_find(self) -> int:
        finds = np.flatnonzero(self.found)
        return len(self.found) - int(finds[-1] + 1 if len(finds) else 0)


class AnswerLog:
    def __init__(
        self,
        by_hash: HashIndex,
        classes: tuple[str, ...],
        examples: Collection[int],
        history: Sequence[Answer],
        earlier: AnswerLog | None = None,
    ) -> None:
        """`earlier` is a log on the same pool, classes and examples. The entries that it shares are taken over."""
        self.classes, self.history = classes, history
        self.entries: tuple[tuple[int, Answer], ...]
        if earlier and history[: len(earlier.history)] == earlier.history:
            self.entries = earlier.entries + by_hash.feedback(history[len(earlier.history) :], classes).answers
        else:
            self.entries = by_hash.feedback(history, classes).answers
        self.shared: int = _common_start(earlier.entries, self.entries) if earlier else 0
        """How many of the first entries are those of `earlier`."""

        def continued(name: str, new: np.ndarray) -> np.ndarray:
            return np.concatenate([getattr(earlier, name)[: self.shared], new]) if earlier else new

        new = self.entries[self.shared :]
        rows = np.array([row for row, _ in new], np.int64)
        self.rows = continued("rows", rows)
        previous, status, said, looked_at = self._read_new_entries()
        self.previous = continued("previous", previous)
        """The entry before each one that is about the same row, or -1."""
        self.status = continued("status", status)
        """(entries, classes): the row's status once the entry's answer is given."""
        self.said = continued("said", said)
        """(entries, classes): the status that the entry's answer would give on its own."""
        shown = np.array([each.label.drawn != WITH_EVENT for _, each in new], bool)
        self.shown = continued("shown", shown)
        """Whether an entry's frame was before a person, and did not merely get its event's answer."""
        counts = shown & by_hash.is_first[rows] & np.array([each.label.hash not in examples for _, each in new], bool)
        self.counts = continued("counts", counts)
        """Whether an entry is about the first copy of an image that was shown, and is no example."""
        self._first_looks = continued("_first_looks", counts & ~looked_at)
        before = np.where(previous[:, None] >= 0, self.status[previous], UNKNOWN)
        numbers = {name: label for label, name in enumerate(classes)}
        named = np.array([numbers.get(each.label.name or "", -1) for _, each in new], np.int64)
        confirms = np.where([each.label.answer == "relevant" for _, each in new], named, -1)
        self.confirms = continued("confirms", confirms)
        """The class that each entry confirms, or -1."""
        has_box = np.array([each.box is not None for _, each in new], bool)
        changes = (status != before) | (has_box[:, None] & (confirms[:, None] == np.arange(len(classes))))
        changes |= (shown & ~looked_at)[:, None] & (said == status) & (status != UNKNOWN)
        self.changes = continued("changes", changes)
        """(entries, classes): whether the entry changed the row's status, gave it a box, or was a first look at it."""
        corrects = np.array([each.label.answer == "relevant" and len(each.about or ()) == 2 for _, each in new], bool)
        own = (named[:, None] == np.arange(len(classes))) | (corrects[:, None] & (said == NO))
        own |= (said == YES) | (before == YES)
        self.own = continued("own", own & changes)
        """(entries, classes): whether the entry changed a class that the image was offered or confirmed as."""
        reverses = ((before == YES) & (status == NO)) | ((before == NO) & (status == YES))
        self.reverses = continued("reverses", reverses.any(axis=1) & counts & looked_at)
        """Whether the entry turned a yes into a no, or a no into a yes."""
        repeats = np.isin(before, (YES, NO)) & np.isin(said, (YES, NO, PASSED_OVER))
        self.repeats = continued("repeats", repeats.any(axis=1) & counts & looked_at)
        """Whether the entry is about a class for which its image already had a yes or a no."""
        self._replaced_at = np.full(len(self), len(self))
        self._replaced_at[self.previous[self.previous >= 0]] = np.flatnonzero(self.previous >= 0)

    def __len__(self) -> int:
        return len(self.entries)

    def _read_new_entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each new entry: the previous one on its row, the status after it, what it says, and if it was seen."""
        by_row: dict[int, list[int]] = {}
        for entry in np.flatnonzero(np.isin(self.rows[: self.shared], self.rows[self.shared :])).tolist():
            by_row.setdefault(int(self.rows[entry]), []).append(entry)
        known: dict[tuple[object, ...], np.ndarray] = {}

        def status_after(entries: list[int]) -> np.ndarray:
            answers = [self.entries[entry][1] for entry in entries]
            key = tuple((*each.label[2:], each.about, each.marked) for each in answers)
            if key not in known:
                found = verdict(answers, self.classes)
                known[key] = np.array([_status(found, name) for name in self.classes], np.int8)
            return known[key]

        previous, status, said, looked_at = [], [], [], []
        for entry in range(self.shared, len(self)):
            entries = by_row.setdefault(self.entries[entry][0], [])
            previous.append(entries[-1] if entries else -1)
            looked_at.append(any(self.entries[each][1].label.drawn != WITH_EVENT for each in entries))
            entries.append(entry)
            status.append(status_after(entries))
            said.append(status_after([entry]))
        shape = (len(previous), len(self.classes))
        return (
            np.array(previous, np.int64),
            np.array(status, np.int8).reshape(shape),
            np.array(said, np.int8).reshape(shape),
            np.array(looked_at, bool),
        )

    def about(self, label: int, end: int | None = None) -> ClassAnswers:
        """What the first `end` entries say about a class."""
        end = len(self) if end is None else end
        latest = np.flatnonzero((self._replaced_at[:end] >= end) & (self.status[:end, label] != UNKNOWN))
        rows, status = self.rows[latest], self.status[latest, label]
        own = np.flatnonzero(self.own[:end, label] & self.counts[:end])
        own = np.sort(own[np.unique(self.rows[own], return_index=True)[1]])
        own = own[np.isin(self.rows[own], rows)]
        kept = np.flatnonzero(np.isin(rows, self.rows[own]))
        kept = kept[np.argsort(rows[kept])]
        own_status = status[kept[np.searchsorted(rows[kept], self.rows[own])]]
        confirmations = dict(self.entries[entry] for entry in np.flatnonzero(self.confirms[:end] == label).tolist())
        boxes = {row: answer.box for row, answer in confirmations.items() if answer.box}
        return ClassAnswers(rows, status, self.rows[own], own_status, own, boxes, self._with_event(label, latest, end))

    def _with_event(self, label: int, latest: np.ndarray, end: int) -> np.ndarray:
        """The rows of those `latest` entries whose status no answer about the frame itself has given."""
        shown, statuses = np.flatnonzero(self.shown[:end]), PASSED_OVER + 1
        if len(shown) == end:
            return np.empty(0, np.int64)
        said = self.rows[shown] * statuses + self.said[shown, label]
        return self.rows[latest][~np.isin(self.rows[latest] * statuses + self.status[latest, label], said)]

    def latest(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have any answer, and their present status as (rows, classes)."""
        entries = np.flatnonzero(self._replaced_at == len(self))
        return self.rows[entries], self.status[entries]

    def times_said(self, label: int, rows: np.ndarray) -> np.ndarray:
        """(rows, statuses): how many of each row's own answers gave it each status for this class."""
        entries, order = np.flatnonzero(np.isin(self.rows, rows) & self.shown), np.argsort(rows)
        counts = np.zeros((len(rows), PASSED_OVER + 1), np.int64)
        np.add.at(counts, (order[np.searchsorted(rows[order], self.rows[entries])], self.said[entries, label]), 1)
        return counts

    @cached_property
    def images_seen(self) -> np.ndarray:
        """How many distinct images a person had looked at by each entry."""
        return np.cumsum(self._first_looks)


def _status(found: Verdict, name: str) -> int:
    if name in found.names:
        return YES
    if name in found.excluded:
        return NO
    if found.names:
        return OTHER_CLASS
    return PASSED_OVER if name in found.barred or name in found.unsure else UNKNOWN


def _common_start(first: Sequence[object], second: Sequence[object]) -> int:
    if second[: len(first)] == first:
        return len(first)
    return next((place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(second))
