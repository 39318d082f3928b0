"""What people have said about a pool's images, as one round sees it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from odstkit.data.task import Task
from odstkit.files import read_json, write_json
from odstkit.metrics import OUTLIER, UNKNOWN
from odstkit.runs.labels import Label

JUDGED = ("flag", "review", "audit", "imported")
"""Labels on images that were picked, not drawn at random. They correct a selection, and set no threshold."""


@dataclass(frozen=True)
class Feedback:
    labels: tuple[tuple[int, Label], ...]
    """Pool rows with their labels, oldest first."""
    classes: tuple[str, ...]
    simulated: bool = False

    @classmethod
    def of(cls, labels: Iterable[Label], task: Task) -> Feedback:
        """The labels that concern the task's pool. Every copy of an image gets its label."""
        labels = list(labels)
        rows = task.pool.find(np.array([label.hash for label in labels], np.uint64))
        by_hash: dict[int, list[int]] = {}
        for row, content in zip(rows.tolist(), task.pool.hashes_at(rows).tolist(), strict=True):
            by_hash.setdefault(content, []).append(row)
        return cls(tuple((row, label) for label in labels for row in by_hash.get(label.hash, ())), task.classes)

    @classmethod
    def simulate(cls, rows: np.ndarray, drawn: str, task: Task) -> Feedback:
        """The answers of a person who knows the dataset's truth."""
        assert task.truth is not None
        labels = []
        for row, content, image in zip(rows.tolist(), task.pool.hashes_at(rows), task.pool.ids_at(rows), strict=True):
            true = task.truth[row]
            answer = {OUTLIER: "ood", UNKNOWN: "unsure"}.get(true, "relevant")
            labels.append((row, Label(int(content), image, drawn, answer, task.classes[true] if true >= 0 else None)))
        return cls(tuple(labels), task.classes, simulated=True)

    def __add__(self, later: Feedback) -> Feedback:
        return Feedback(self.labels + later.labels, self.classes, self.simulated or later.simulated)

    def only(self, drawn: str) -> Feedback:
        return replace(self, labels=tuple(pair for pair in self.labels if pair[1].drawn == drawn))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _verdicts(self) -> dict[int, Label]:
        return {row: label for row, label in self.labels if label.drawn in JUDGED and label.answer != "unsure"}

    @property
    def ood(self) -> np.ndarray:
        """Outliers among the random draws: an OOD-validation set."""
        return _rows(row for row, label in self.labels if (label.drawn, label.answer) == ("random", "ood"))

    @property
    def seen(self) -> np.ndarray:
        return _rows(row for row, label in self.labels if label.drawn in JUDGED)

    @property
    def confirmed(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their classes."""
        rows = _rows(row for row, label in self._verdicts.items() if label.name in self.classes)
        rows = _rows(row for row in rows if self._verdicts[row].answer == "relevant")
        return rows, np.array([self.classes.index(str(self._verdicts[row].name)) for row in rows], np.int64)

    @property
    def rejected(self) -> np.ndarray:
        return _rows(row for row, label in self._verdicts.items() if label.answer == "ood")

    @property
    def flagged(self) -> np.ndarray:
        """Wrongly selected, though perhaps of another of the task's classes."""
        return _rows(row for row, label in self._verdicts.items() if label.answer == "mistake")

    @property
    def barred(self) -> np.ndarray:
        """Rows that no model's score may select, because a person has decided them."""
        return _rows([*self.ood, *self.rejected, *self.flagged, *self.confirmed[0]])

    def save(self, path: Path) -> None:
        labels = [[row, f"{label.hash:016x}", *label[1:]] for row, label in self.labels]
        write_json(path, {"simulated": self.simulated, "columns": ["row", *Label._fields], "labels": labels})

    @classmethod
    def load(cls, path: Path, classes: tuple[str, ...]) -> Feedback:
        saved = read_json(path)
        labels = tuple((row, Label(int(content, 16), *rest)) for row, content, *rest in saved["labels"])
        return cls(labels, classes, saved["simulated"])


def _rows(rows: Iterable[int]) -> np.ndarray:
    return np.unique(np.fromiter(rows, np.int64))
