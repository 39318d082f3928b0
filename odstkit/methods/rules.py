"""Step C's rules: the paper's quota, and a method's own choice. Our purity rule is in purity.py."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from odstkit import stages
from odstkit.stages import NOTHING, Acceptance, Curves, HeldOut, Scores, Selection, cut_for_counts, select_rows
from odstkit.training import Recipe, Relevance


@dataclass(frozen=True, eq=False)
class Candidates:
    """All that a rule may choose by. The pool's true labels are not included."""

    round: int
    pool: Scores
    validation: Scores
    """The scores of held-out labelled images, whose classes are `labels`."""
    labels: np.ndarray
    quota: int
    """How many images of each class the paper would take in this round."""
    outliers: Scores | None = None
    """The scores of the OOD-validation set, for a + method."""
    barred: np.ndarray = field(default_factory=lambda: NOTHING)
    """Pool rows that people have already decided."""
    curves: Curves | None = None
    """The purity curves, if `purity` is set and the model is not too weak."""
    relevance: Relevance | None = None
    """A compared method's own view of the pool."""
    held_out: bool = True
    """False if the task has no validation set, so that `validation` are images that the model has learnt."""

    def in_thresholds(self, alpha: float) -> np.ndarray:
        """Each class's threshold. Without held-out images there is none, since learnt ones score far too high."""
        if not self.held_out:
            return np.full(self.pool.classes, -np.inf)
        return stages.in_thresholds(self.validation.log_odds(), torch.tensor(self.labels), alpha).numpy()


class QuotaRule:
    """The paper's rule: each class's most confident images above its thresholds, up to the quota."""

    name, selects = "quota", True

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.cross_fitted = recipe, bool(recipe.purity)

    def __str__(self) -> str:
        return f"the paper's quota rule, alpha {self.recipe.alpha:g}"

    def select(self, found: Candidates) -> Selection:
        inside, outside = found.in_thresholds(self.recipe.alpha), self.ood_threshold(found)
        return stages.select(found.pool, inside, outside, quota=found.quota, barred=found.barred)

    def ood_threshold(self, found: Candidates) -> np.ndarray | None:
        if found.outliers is None:
            return None
        return stages.ood_thresholds(found.outliers.log_odds(), self.recipe.alpha).numpy()

    def acceptance(self, selection: Selection, scores: Callable[[bool], HeldOut], names: Sequence[str]) -> Acceptance:
        """Which new images the round accepts. `scores(alone)` gives its held-out scores, with neighbours or without."""
        return Acceptance(selection.cut)

    def reported(self, rows: list[dict[str, Any]], validation_images: int) -> int:
        """The round to report, from rows of metrics.csv: the most accurate on validation, or the later on a tie."""
        if self.recipe.report == "latest":
            return latest_as_accurate(rows, validation_images)
        return max(rows, key=lambda row: (row["validation_accuracy"] or 0, row["round"]))["round"]


def latest_as_accurate(rows: list[dict[str, Any]], validation_images: int) -> int:
    """The last round whose validation accuracy is within two standard errors of the best."""
    accuracy = {row["round"]: row["validation_accuracy"] or 0 for row in rows}
    rate = (max(accuracy.values()) * validation_images + 1) / (validation_images + 2)
    lowest = max(accuracy.values()) - 2 * math.sqrt(2 * rate * (1 - rate) / validation_images)
    return max(round for round in accuracy if accuracy[round] >= lowest)


class OwnRule(QuotaRule):
    """The rule of a compared method, or of a user's `select`. `describe` gives it in words, or None for no rule."""

    name = "own"

    def __init__(self, recipe: Recipe, describe: Callable[[], str | None] = str) -> None:
        super().__init__(recipe)
        self._describe = describe

    def __str__(self) -> str:
        return self._describe() or "no rule: it uses all of the pool or none"

    @property
    def selects(self) -> bool:  # type: ignore[override]
        return self._describe() is not None

    def select(self, found: Candidates) -> Selection:
        """Select what the method takes to be relevant, with its model's labels and uncalibrated confidences."""
        view = found.relevance
        rows = NOTHING if view is None else np.setdiff1d(np.flatnonzero(view.selected), found.barred)
        labels = None if view is None or view.label is None else view.label[rows]
        return select_rows(replace(found.pool, temperature=1), rows, labels)

    def acceptance(self, selection: Selection, scores: Callable[[bool], HeldOut], names: Sequence[str]) -> Acceptance:
        """Accept from the score that as many pool images reach as were selected. The rule may not suit new images."""
        return Acceptance(cut_for_counts(scores(True).pool, selection.counts))
