"""Step D: what the student is taught on each pool image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from odstkit.stages.scores import Scores
from odstkit.stages.selection import Selection


def soft_targets(teacher: np.ndarray, selected: np.ndarray, teacher_weight: float = 0.5) -> np.ndarray:
    """The teacher's probabilities (N, K) where `selected`, and elsewhere Eq. 2: their mixture with the uniform."""
    weight = np.where(selected, 1, teacher_weight)[..., None]
    return weight * teacher + (1 - weight) / teacher.shape[-1]


@dataclass(frozen=True, eq=False)
class Targets:
    """The pool's soft labels. `targets[rows]` is (len(rows), K), and is computed from the logits on demand."""

    scores: Scores
    selection: Selection
    teacher_weight: float = 0.5
    rule: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """A function that takes the place of `soft_targets`."""

    @cached_property
    def _selected(self) -> np.ndarray:
        return np.append(np.sort(self.selection.index), -1)  # A search past the highest row finds the -1.

    @cached_property
    def _labels(self) -> np.ndarray:
        return self.selection.label[np.argsort(self.selection.index)]

    def labels(self, selected: np.ndarray) -> np.ndarray:
        """The classes that these rows were selected as."""
        return self._labels[np.searchsorted(self._selected[:-1], selected)]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows)
        teacher = self.scores.probabilities(rows)
        selected = self._selected[np.searchsorted(self._selected[:-1], rows)] == rows
        found = self.rule(teacher, selected) if self.rule else soft_targets(teacher, selected, self.teacher_weight)
        return np.asarray(found, np.float32)


def balance(selection: Selection, random: np.random.Generator) -> np.ndarray:
    """The selected rows for training, with those of a class that fell short repeated at random up to the quota."""
    parts = [selection.index]
    for label, count in enumerate(selection.counts):
        if 0 < count < selection.quota:
            rows = random.permutation(selection.index[selection.label == label])
            parts.append(np.resize(rows, selection.quota - count))
    return np.concatenate(parts)
