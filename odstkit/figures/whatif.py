"""What the paper's rule would select at another alpha or quota. It reads saved scores, and never retrains."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from odstkit import stages
from odstkit.figures.browse import RankedImages
from odstkit.methods.user_methods import MethodNotGiven
from odstkit.metrics import UNKNOWN
from odstkit.runs.run import Run
from odstkit.stages.scores import FILTERED
from odstkit.stages.selection import stop_reasons

BINS = 60
STRIDE = 1024
"""Running counts of the truth are kept at every this many places of a class's ranking."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """The selection at one alpha and quota, with an entry for each class. What needs the truth is None without it."""

    in_threshold: np.ndarray
    ood_threshold: np.ndarray
    accepted: np.ndarray
    selected: np.ndarray
    stopped_by: np.ndarray
    accepted_relevant: np.ndarray | None
    precision: float | None
    alpha: float
    quota: int
    use_ood: bool


class WhatIf:
    """Gives a round's `Outcome` at any alpha and quota. The pool is sorted once, so each is a few binary searches."""

    def __init__(self, run: Run, round: int) -> None:
        self.run, self.round = run, round
        self.ranking = run.ranking(round)
        self.curve = run.select(round).curve
        known, labels = run.score(round, "validation"), run.task.validation.labels
        if run.rule.cross_fitted:
            held = run.held_out(round)
            known, labels = held.known, held.labels
        given = None
        with suppress(MethodNotGiven):  # That set may not be scored yet.
            given = run.score(round, "ood_validation") if run.task.ood_validation else None
        outliers = run.answers.outliers(run.score(round), given, run.feedback(round))
        self.validation, self.labels = known.log_odds(), torch.tensor(labels)
        self.outliers = None if outliers is None else outliers.log_odds()
        self._running: list[np.ndarray] = []
        if run.task.truth is not None:
            for label, rows in enumerate(self.ranking.rows):
                steps = [self._tally(label, start, start + STRIDE) for start in range(0, len(rows), STRIDE)]
                self._running.append(np.cumsum([np.zeros(3, np.int64), *steps], axis=0))

    def at(self, alpha: float, quota: int, use_ood: bool) -> Outcome:
        inside = stages.in_thresholds(self.validation, self.labels, alpha).numpy()
        if not (self.run.task.held_out or self.run.rule.cross_fitted):
            inside = np.full(len(inside), -np.inf)
        outside = np.full(len(inside), -np.inf)
        if self.outliers is not None:
            outside = stages.ood_thresholds(self.outliers, alpha).numpy()
        applied = outside if use_ood else np.full(len(inside), -np.inf)
        accepted = self.ranking.accepted(np.maximum(inside, applied))
        selected = np.minimum(accepted, quota)
        relevant = precision = None
        if self._running:
            relevant = self._tally_top(accepted)[0]
            _, right, unsure = self._tally_top(selected)
            precision = right.sum() / selected.sum() if selected.any() and not unsure.any() else None
        reasons = stop_reasons(accepted, quota, inside, applied)
        return Outcome(inside, outside, accepted, selected, reasons, relevant, precision, alpha, quota, use_ood)

    def levels(self, outcome: Outcome, label: int) -> tuple[float, float, float]:
        """A class's two thresholds, and its cut: the score of the last image that is selected."""
        scores = self.ranking.top(label, outcome.selected[label])[1]
        inside, outside = (
            each[label] if each[label] > FILTERED + 1 else -np.inf
            for each in (outcome.in_threshold, outcome.ood_threshold)
        )
        return inside, outside, scores[-1] if len(scores) else np.inf

    def _tally(self, label: int, start: int, end: int) -> np.ndarray:
        """Count the relevant, the right and the unknown images from `start` to `end` of a class's ranking."""
        true = np.asarray(self.run.task.truth)[self.ranking.top(label, end)[0][start:]]
        return np.array([np.sum(true >= 0), np.sum(true == label), np.sum(true == UNKNOWN)])

    def _tally_top(self, top: np.ndarray) -> np.ndarray:
        """The counts of `_tally` among each class's `top` most confident images, as (3, classes)."""
        whole = top // STRIDE
        parts = enumerate(zip(self._running, whole, top, strict=True))
        return np.transpose([sums[n] + self._tally(label, n * STRIDE, end) for label, (sums, n, end) in parts])

    def histograms(self, label: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Histograms of one class's log-odds: the bin edges, and the counts of each set. The pool comes first."""
        scores, mine = self.validation[:, label].numpy(), (self.labels == label).numpy()
        sets = {"validation, this class": scores[mine], "validation, other classes": scores[~mine]}
        if self.outliers is not None:
            sets["OOD-validation"] = self.outliers[:, label].numpy()
        pool = self.ranking.scores[label]
        sets = {name: values[values > FILTERED] for name, values in sets.items()}
        edges = np.histogram_bin_edges(np.concatenate([*sets.values(), pool[:1], pool[-1:]]), BINS)
        counts = {"pool, predicted as this class": np.diff(np.append(np.searchsorted(pool, edges[:-1]), len(pool)))}
        return edges, counts | {name: np.histogram(values, edges)[0] for name, values in sets.items()}

    def around_cut(self, label: int, selected: int, count: int) -> tuple[RankedImages, RankedImages]:
        """The last `count` images that are selected, and the first `count` that are not."""
        rows, score = self.ranking.top(label, selected + count)
        ranked = RankedImages(rows, np.broadcast_to(label, len(rows)), score, self.curve)
        return ranked.page(max(0, selected - count), min(count, selected)), ranked.page(selected, count)
