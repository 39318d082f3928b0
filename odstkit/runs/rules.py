"""The two ways to choose from a scored pool: the paper's quota, and our purity."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from odstkit import stages
from odstkit.runs.feedback import Feedback
from odstkit.runs.teaching import Teaching
from odstkit.stages import Scores, Selection
from odstkit.stages.purity import purity_cut, top_of
from odstkit.stages.selection import OOD_THRESHOLD

if TYPE_CHECKING:
    from odstkit.runs.run import Run

SURE = 0.97


class QuotaRule:
    cross_fitted = False

    def __init__(self, run: Run) -> None:
        self.run, self.recipe = run, run.recipe

    def __str__(self) -> str:
        return f"the paper's quota rule, alpha {self.recipe.alpha:g}"

    def select(self, round: int, said: Feedback) -> Selection:
        task = self.run.task
        validation = self.run.score(round, "validation").log_odds()
        inside = stages.in_thresholds(validation, torch.tensor(task.validation.labels), self.recipe.alpha)
        quota = stages.quota(len(task.labelled), len(task.classes), round + 1, self.recipe.quota)
        outside = self.ood_threshold(round, said)
        return stages.select(self.run.score(round), inside.numpy(), outside, quota=quota, barred=said.barred)

    def outliers(self, round: int, said: Feedback) -> Scores | None:
        """The OOD-validation set's scores: the labelled random draws if the round used any, else the task's own."""
        if len(said.ood):
            pool = self.run.score(round)
            return Scores(pool.logits[said.ood], pool.classes, pool.temperature)
        return None if self.run.task.ood_validation is None else self.run.score(round, "ood_validation")

    def ood_threshold(self, round: int, said: Feedback) -> np.ndarray | None:
        outliers = self.outliers(round, said) if self.run.procedure.ood_threshold else None
        return None if outliers is None else stages.ood_thresholds(outliers.log_odds(), self.recipe.alpha).numpy()

    def for_training(self, selection: Selection, round: int) -> np.ndarray:
        return stages.balance(selection, np.random.default_rng([self.run.seed, round]))

    def best(self, accuracies: list[float]) -> int:
        """The best validation accuracy, and the later round on a tie."""
        return max(range(len(accuracies)), key=lambda round: (accuracies[round], round))


class PurityRule(QuotaRule):
    cross_fitted = True

    def __str__(self) -> str:
        return f"odstkit's purity rule, target {self.recipe.purity:g}"

    def select(self, round: int, said: Feedback) -> Selection:
        """The cut is placed as if nothing were reviewed, so reviews add to the purity and never lower the bar."""
        assert self.recipe.purity is not None
        pool, curve = self.run.score(round), self.run.estimator.curve(round)
        cut = math.inf if curve is None else purity_cut(top_of(pool, curve.floor)[2], curve, self.recipe.purity)
        outside = self.ood_threshold(round, said)
        selection = stages.select(pool, np.full(pool.classes, cut), outside, quota=len(pool) + 1, barred=said.barred)
        reasons = np.where(selection.stopped_by == OOD_THRESHOLD, OOD_THRESHOLD, "purity target")
        return replace(selection, stopped_by=reasons, quota=0)

    def for_training(self, selection: Selection, round: int) -> np.ndarray:
        return selection.index

    def fold_teaching(self, round: int) -> Teaching:
        """The models that rank the pool learn only the surest of the selection. Each look-alike outlier that they
        learnt would lift others of its kind, in every fold.
        """
        teaching = self.run.teaching(round)
        if round == 0 or (curve := self.run.estimator.curve(round - 1)) is None:
            return teaching
        selection = self.run.select(round - 1)
        return replace(teaching, chosen=selection.index[curve.at(selection.score) >= SURE])

    def best(self, accuracies: list[float]) -> int:
        """The last round whose validation accuracy is within two standard errors of the best, or last if unknown."""
        images, top = len(self.run.task.validation), max(accuracies)
        rate = (top * images + 1) / (images + 2)
        slack = 2 * math.sqrt(2 * rate * (1 - rate) / images)
        return max(round for round, accuracy in enumerate(accuracies) if not accuracy < top - slack)
