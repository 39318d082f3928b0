"""Step D: what the student is taught on each pool image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from odstkit.stages.scores import Scores
from odstkit.stages.selection import Selection


@dataclass(frozen=True, eq=False)
class Targets:
    """`targets[rows]` is (len(rows), K): the calibrated teacher on the selection, and Eq. 2 on the rest of the pool.

    They are worked out when asked for, so a pool of any size needs only its logits on disk.
    """

    scores: Scores
    selection: Selection
    teacher_weight: float = 0.5
    """The teacher's share outside the selection. The remainder is uniform."""

    @cached_property
    def _selected(self) -> np.ndarray:
        return np.append(np.sort(self.selection.index), -1)  # The last entry answers for rows past the highest.

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows)
        teacher = self.scores.probabilities(rows)
        selected = self._selected[np.searchsorted(self._selected[:-1], rows)] == rows
        weight = np.where(selected, 1, self.teacher_weight)[..., None]
        return (weight * teacher + (1 - weight) / teacher.shape[-1]).astype(np.float32)


def balance(selection: Selection, random: np.random.Generator) -> np.ndarray:
    """The selected rows, with those of a short class repeated at random up to the quota. For training only."""
    parts = [selection.index]
    for label, count in enumerate(selection.counts):
        if 0 < count < selection.quota:
            parts.append(
                np.resize(random.permutation(selection.index[selection.label == label]), selection.quota - count)
            )
    return np.concatenate(parts)
