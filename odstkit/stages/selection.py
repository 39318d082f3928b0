"""Step C: choose pool images from their saved logits, a block at a time."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from odstkit.stages.purity import NO_CURVE, chance_at, confidence_at
from odstkit.stages.scores import BLOCK, NOTHING, Scores

QUOTA, IN_THRESHOLD, OOD_THRESHOLD = "quota", "in-distribution threshold", "OOD threshold"


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Chosen pool rows, by class and the most confident first.

    `index`, `label` and `score` have an entry for each image, and the arrays from `accepted` to `stopped_by` one for
    each class.
    """

    index: np.ndarray
    label: np.ndarray
    score: np.ndarray
    """Each image's score, which is infinite if a person confirmed it."""
    quota: int
    accepted: np.ndarray
    """How many images passed the threshold, inside the quota or not."""
    in_threshold: np.ndarray
    ood_threshold: np.ndarray
    stopped_by: np.ndarray
    curve: np.ndarray = field(default_factory=lambda: NO_CURVE)
    """The purity curve of these scores, if there is one."""

    @property
    def chance(self) -> np.ndarray:
        """How likely each image is to be right: 1 if it is confirmed, and otherwise NaN without a purity curve."""
        return np.where(self.score == np.inf, 1, chance_at(self.curve, self.score))

    @property
    def confidence(self) -> np.ndarray:
        return confidence_at(self.curve, self.score)

    @property
    def threshold(self) -> np.ndarray:
        return np.maximum(self.in_threshold, self.ood_threshold)

    @property
    def cut(self) -> np.ndarray:
        """Each class's effective cut: its threshold, or its lowest selected score if the quota stopped it."""
        lowest = np.full(len(self.accepted), np.inf)
        np.minimum.at(lowest, self.label, self.score)
        return np.where(self.stopped_by == QUOTA, lowest, self.threshold)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.label, minlength=len(self.accepted))

    def plus(self, rows: np.ndarray, label: np.ndarray, score: np.ndarray | float = np.inf) -> Selection:
        """A copy that holds these images too. Without a `score`, they are confirmed ones."""
        index, label = np.append(self.index, rows), np.append(self.label, label)
        score = np.append(self.score, np.broadcast_to(score, len(rows)))
        order = np.lexsort((index, -score, label))
        return replace(self, index=index[order], label=label[order], score=score[order])

    def subset(self, kept: np.ndarray) -> Selection:
        return replace(self, index=self.index[kept], label=self.label[kept], score=self.score[kept])

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"<Selection: {len(self):,} images; by class {self.counts.tolist()}>"


def quota(labelled: int, classes: int, round: int, factor: float = 5) -> int:
    """How many images of each class the student of round r gets: k = 5 N r / K."""
    return max(1, int(factor * labelled * round / classes + 1e-9))


def stop_reasons(accepted: np.ndarray, quota: int, in_threshold: np.ndarray, ood_threshold: np.ndarray) -> np.ndarray:
    return np.where(accepted >= quota, QUOTA, np.where(ood_threshold > in_threshold, OOD_THRESHOLD, IN_THRESHOLD))


def select(
    scores: Scores,
    in_threshold: np.ndarray,
    ood_threshold: np.ndarray | None = None,
    *,
    quota: int,
    barred: np.ndarray = NOTHING,
) -> Selection:
    """Each class's `quota` most confident images among those that pass its thresholds. Ties go to the lower row.

    An image is a candidate for its predicted class only.
    """
    classes = scores.classes
    in_threshold = np.asarray(in_threshold, np.float64)
    ood_threshold = np.full(classes, -np.inf) if ood_threshold is None else np.asarray(ood_threshold, np.float64)
    threshold, cut = np.maximum(in_threshold, ood_threshold), np.full(classes, -np.inf)
    accepted = np.zeros(classes, np.int64)
    parts = [(NOTHING, NOTHING, np.empty(0))]

    def best() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, label, score = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((rows, -score, label))
        rank = np.arange(len(order)) - np.searchsorted(label[order], label[order])
        cut[label[order[rank == quota - 1]]] = score[order[rank == quota - 1]]  # No later image at or below it can win.
        return rows[order[rank < quota]], label[order[rank < quota]], score[order[rank < quota]]

    for rows, label, score in scores.blocks(barred):
        passed = score >= threshold[label]
        accepted += np.bincount(label[passed], minlength=classes)
        passed &= score > cut[label]
        parts.append((rows[passed], label[passed], score[passed]))
        if sum(len(part[0]) for part in parts) > 2 * quota * classes:
            parts = [best()]
    reasons = stop_reasons(accepted, quota, in_threshold, ood_threshold)
    return Selection(*best(), quota, accepted, in_threshold, ood_threshold, reasons)


def select_rows(scores: Scores, rows: np.ndarray, labels: np.ndarray | None = None) -> Selection:
    """The selection of exactly these rows, as their predicted classes unless `labels` are given."""
    tops = [scores.top(block) for block in np.array_split(rows, len(rows) // BLOCK + 1)]
    label, score = map(np.concatenate, zip(*tops, strict=True))
    label = label if labels is None else labels.astype(np.int64)
    lowest, counts = np.full(scores.classes, np.inf), np.bincount(label, minlength=scores.classes)
    np.minimum.at(lowest, label, score)
    reasons = np.full(scores.classes, "the method's own rule")
    return Selection(rows, label, score, 0, counts, lowest, np.full(scores.classes, -np.inf), reasons)


def cut_for_counts(scores: Scores, counts: np.ndarray) -> np.ndarray:
    """For each class, the score that its `counts` most confident images reach. Infinity for a count of 0."""
    top = select(scores, np.full(scores.classes, -np.inf), quota=max(1, counts.max()))
    rank = np.arange(len(top)) - np.searchsorted(top.label, top.label)
    cut, inside = np.full(scores.classes, np.inf), rank < counts[top.label]
    np.minimum.at(cut, top.label[inside], top.score[inside])
    return cut


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """For each class, all of its candidates with the least confident first. Any cut is then a binary search."""

    rows: list[np.ndarray]
    scores: list[np.ndarray]

    @classmethod
    def of(cls, scores: Scores, barred: np.ndarray = NOTHING, scratch: Path | None = None) -> Ranking:
        """Sort the pool in a temporary file under `scratch`. It takes 16 bytes an image while the ranking lives."""
        counts = sum(np.bincount(label, minlength=scores.classes) for _, label, _ in scores.blocks(barred))
        ends = np.append(0, np.cumsum(counts))
        with TemporaryFile(dir=scratch) as file:
            for _ in range(0, max(1, ends[-1]), BLOCK):  # A full disk is an error here, and a crash inside a map.
                file.write(bytes(16 * BLOCK))
            file.flush()
            pairs = np.asarray(np.memmap(file, np.complex128, "r+", shape=max(1, ends[-1])))
        filled = ends[:-1].copy()
        for rows, label, score in scores.blocks(barred):
            order = np.argsort(label, kind="stable")
            rank = np.arange(len(order)) - np.searchsorted(label[order], label[order])
            places = filled[label[order]] + rank
            pairs.real[places], pairs.imag[places] = score[order], -rows[order]
            filled += np.bincount(label, minlength=scores.classes)
        for start, end in pairwise(ends):
            pairs[start:end].sort()  # In place, by the real part and then the imaginary one.
        rows = pairs.view(np.int64)[1::2]
        for start in range(0, len(pairs), BLOCK):
            rows[start : start + BLOCK] = -pairs.imag[start : start + BLOCK]
        spans = [slice(*span) for span in pairwise(ends)]
        return cls([rows[span] for span in spans], [pairs.real[span] for span in spans])

    def accepted(self, threshold: np.ndarray) -> np.ndarray:
        """How many images of each class pass its threshold."""
        return np.array(
            [len(each) - np.searchsorted(each, cut) for each, cut in zip(self.scores, threshold, strict=True)]
        )

    def top(self, label: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Views on the rows and scores of a class's `count` most confident images, the most confident first."""
        return self.rows[label][::-1][:count], self.scores[label][::-1][:count]
