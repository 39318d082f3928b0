"""The ways to choose from a scored pool: the paper's quota, our purity, or a compared method's own view."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from odstkit import stages
from odstkit.errors import OdstError, some
from odstkit.files import atomic, read_arrays, read_json, write_json
from odstkit.labels.feedback import Feedback
from odstkit.progress import say
from odstkit.runs.teaching import Teaching
from odstkit.stages import Scores, Selection
from odstkit.stages.purity import longest_as_pure, pool_cut
from odstkit.stages.scores import BLOCK, NOTHING
from odstkit.stages.selection import OOD_THRESHOLD, cut_for_counts
from odstkit.training.method import Relevance

if TYPE_CHECKING:
    from odstkit.runs.run import Run

SURE = 0.97
ACCEPTED_SLACK = 0.05
"""How much less pure than the selection, by estimate, the pool images that a round's model accepts may be."""


class QuotaRule:
    name, cross_fitted = "quota", False

    def __init__(self, run: Run) -> None:
        self.run, self.recipe = run, run.recipe

    @property
    def selects(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"the paper's quota rule, alpha {self.recipe.alpha:g}"

    def select(self, round: int, said: Feedback) -> Selection:
        task = self.run.task
        validation = self.run.score(round, "validation").log_odds()
        inside = stages.in_thresholds(validation, torch.tensor(task.validation.labels), self.recipe.alpha)
        quota = stages.quota(len(task.labelled), len(task.classes), round + 1, self.recipe.quota)
        outside = self.ood_threshold(round, said)
        pool = self.run.score(round)
        return stages.select(pool, inside.numpy(), outside, quota=quota, barred=said.barred_under(pool))

    def outliers(self, round: int, said: Feedback) -> Scores | None:
        """The OOD-validation set's scores: the labelled random draws if the round used any, else the task's own."""
        if len(said.ood):
            pool = self.run.score(round)
            return Scores(pool.logits[said.ood], pool.classes, pool.temperature)
        if self.run.task.ood_validation is None:
            return None
        every = self.run.score(round, "ood_validation")
        used = np.random.default_rng(self.run.seed).permutation(len(every))[: self.recipe.ood_validation_size]
        return replace(every, logits=every.logits[used])

    def ood_threshold(self, round: int, said: Feedback) -> np.ndarray | None:
        outliers = self.outliers(round, said) if self.run.uses_outliers else None
        return None if outliers is None else stages.ood_thresholds(outliers.log_odds(), self.recipe.alpha).numpy()

    def accepts_from(self, round: int) -> np.ndarray:
        """For each class, the score from which the round's model is as strict as the selection."""
        return self.run.select(round).cut

    def for_training(self, selection: Selection, round: int) -> np.ndarray:
        return stages.balance(selection, np.random.default_rng([self.run.seed, round]))

    def usable(self, rows: list[dict[str, Any]]) -> list[int]:
        """The rounds that may be reported, from their rows of metrics.csv."""
        return [row["round"] for row in rows]

    def best(self, accuracies: list[float]) -> int:
        """The best validation accuracy, and the later round on a tie."""
        return max(range(len(accuracies)), key=lambda round: (accuracies[round], round))


class PurityRule(QuotaRule):
    name, cross_fitted = "purity", True

    def __str__(self) -> str:
        return f"odstkit's purity rule, target {self.recipe.purity:g}"

    def select(self, round: int, said: Feedback) -> Selection:
        """The cut is placed as if nothing were reviewed, so reviews add to the purity and never lower the bar."""
        assert self.recipe.purity is not None
        pool, curve = self.run.score(round), self.run.estimator.curve(round)
        cut = math.inf if curve is None else pool_cut(pool, curve, self.recipe.purity)
        outside = self.ood_threshold(round, said)
        barred = said.barred_under(pool)
        selection = stages.select(pool, np.full(pool.classes, cut), outside, quota=len(pool) + 1, barred=barred)
        reasons = np.where(selection.stopped_by == OOD_THRESHOLD, OOD_THRESHOLD, "purity target")
        return replace(selection, stopped_by=reasons, quota=0)

    def accepts_from(self, round: int) -> np.ndarray:
        """The cut is on the fold models' scores. The round's model gets one that as many pool images pass, or fewer
        where it ranks them so much worse that they would be less pure. That judgement is rough, so half always pass.
        """
        pool, own, curve = self.run.score(round), self.run.model_scores(round), self.run.estimator.curve(round)
        if curve is None:
            return np.full(pool.classes, np.inf)
        selected = stages.select(pool, self.run.select(round).cut, quota=len(pool) + 1)
        accepted = stages.select(own, cut_for_counts(own, selected.counts), quota=len(pool) + 1)
        label, score = pool.top(accepted.index)
        chance, counts = curve.at(score) * (label == accepted.label), selected.counts
        for each in np.flatnonzero(counts):
            wanted = curve.at(selected.score[selected.label == each]).mean() - ACCEPTED_SLACK
            counts[each] = longest_as_pure(chance[accepted.label == each], wanted)
        half = (selected.counts + 1) // 2
        if poor := [name for name, short in zip(self.run.classes, counts < half, strict=True) if short]:
            say(
                f"Warning: this round's model ranks the pool worse than the selection does for {some(poor)}, so "
                "what `predict` accepts may be less pure. Look it over, or label more images."
            )
        return cut_for_counts(own, np.maximum(counts, half))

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

    def usable(self, rows: list[dict[str, Any]]) -> list[int]:
        """Not one that is too weak, nor one whose selection has collapsed to a tenth of an earlier round's."""
        rounds, largest = [], 0
        for row in rows:
            if not row.get("too_weak") and row["selected"] >= largest / 10:
                rounds.append(row["round"])
            if row.get("purity_low") is not None:
                largest = max(largest, row["selected"])
        return rounds

    def best(self, accuracies: list[float]) -> int:
        """The last round whose validation accuracy is within two standard errors of the best, or last if unknown."""
        images, top = self.run.info["fingerprint"]["validation"]["images"], max(accuracies)
        rate = (top * images + 1) / (images + 2)
        slack = 2 * math.sqrt(2 * rate * (1 - rate) / images)
        return max(round for round, accuracy in enumerate(accuracies) if not accuracy < top - slack)


class OwnRule(QuotaRule):
    """A compared method's view of the pool. Labels and confidences are its model's, uncalibrated."""

    name = "own"

    def __str__(self) -> str:
        return read_json(self._saved())["rule"] or "no rule: it uses all of the pool or none"

    def _saved(self) -> Path:
        def make(path: Path) -> None:
            run = self.run
            pool, method = replace(run.score(0), temperature=1), run.trained_method()
            if (view := method.relevance(run.train(0), run.material(0)[0], pool)) is not None:
                arrays = {
                    name: np.asarray(torch.as_tensor(part).cpu())
                    for name, part in view._asdict().items()
                    if part is not None
                }
                if any(array.shape != (len(pool),) for array in arrays.values()) or arrays["selected"].dtype != bool:
                    raise OdstError("relevance() must give a score and a true or false for each pool image.")
                with atomic(path.with_suffix(".npz")) as draft:
                    np.savez(draft, allow_pickle=False, **arrays)
            write_json(path, {"rule": view and method.rule})

        return self.run.folder.stage(self.run.folder.round(0) / "relevance.json", make)

    @property
    def selects(self) -> bool:
        return read_json(self._saved())["rule"] is not None

    def accepts_from(self, round: int) -> np.ndarray:
        """The method's own score may not exist for a new image. Its model gets a cut that as many pool images pass."""
        return cut_for_counts(self.run.score(round), self.run.select(round).counts)

    def view(self) -> Relevance | None:
        if not self.selects:
            return None
        return Relevance(**read_arrays(self._saved().with_suffix(".npz")))

    def select(self, round: int, said: Feedback) -> Selection:
        pool, view = replace(self.run.score(round), temperature=1), self.view()
        rows = NOTHING if view is None else np.setdiff1d(np.flatnonzero(view.selected), said.barred_under(pool))
        tops = [pool.top(block) for block in np.array_split(rows, len(rows) // BLOCK + 1)]
        label, score = map(np.concatenate, zip(*tops, strict=True))
        label = label if view is None or view.label is None else view.label[rows].astype(np.int64)
        lowest, counts = np.full(pool.classes, np.inf), np.bincount(label, minlength=pool.classes)
        np.minimum.at(lowest, label, score)
        reasons = np.full(pool.classes, "the method's own rule")
        return Selection(rows, label, score, 0, counts, lowest, np.full(pool.classes, -np.inf), reasons).plus(
            NOTHING, NOTHING
        )
