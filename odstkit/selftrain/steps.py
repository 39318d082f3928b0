"""The steps of `self_train`. Each takes plain values and gives one back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from odstkit import stages
from odstkit.data import Images
from odstkit.errors import OdstError
from odstkit.labels import AnswerSource, Feedback, LabelStore
from odstkit.methods.rules import Candidates
from odstkit.progress import say
from odstkit.selftrain.models import Models, ScoreSpec
from odstkit.selftrain.training_sets import learns_outliers, with_teacher
from odstkit.stages import NOTHING, Calibration, Curves, HeldOut, Scores, Selection, Targets, checked_fit, select_rows
from odstkit.stages.purity import chance_at, top_of
from odstkit.training import Model, Relevance, TrainingSet

FOLD_MIN_CHANCE = 0.8
"""Fold models learn as many pool images as have at least this chance of being right.

It is high because each look-alike outlier that they learnt would lift others of its kind, in every fold.
"""
SHORTLIST = 3
"""Each fold model picks the pool images that it learns from a shortlist of this many times as many."""


class Teacher(NamedTuple):
    round: int
    models: list[Model]
    """The round's model, and under the purity rule its fold models after it."""
    answers: Feedback
    """The answers that the models were trained on."""


class Round(NamedTuple):
    teacher: Teacher
    calibration: Calibration
    candidates: Candidates
    answers: Feedback
    selection: Selection


class Steps:
    """Computes each step in memory. `runs.SavedSteps` overrides the steps to save their results."""

    def __init__(self, models: Models, store: LabelStore | None = None) -> None:
        self.models, self.task = models, models.task
        self.procedure, self.recipe = models.procedure, models.recipe
        self.source = AnswerSource(self.task, self.recipe, models.seed, self.procedure.ood_threshold, store)
        self.rounds = self.recipe.rounds if self.procedure.student else 0
        self.folds = range(self.recipe.models_a_round)
        """Fold 0 is a round's main model."""

    def train_base(self, folds: Sequence[int] | None = None) -> Teacher:
        """Train round 0's models, or only those of some `folds`: by Eq. 1 for ODST, and on the labels for NSST."""
        models = [self.models.fit(self.models.spec(0, fold), self.base_set(fold)) for fold in folds or self.folds]
        return Teacher(0, models, Feedback((), self.task.classes))

    def calibrate(self, teacher: Teacher) -> Calibration:
        """Step A: find the temperature on the validation set."""
        if not self.task.held_out:
            return stages.uncalibrated()
        scores = self.models.scores(ScoreSpec(teacher.round, "validation"), teacher.models[:1])
        logits = torch.tensor(scores.logits[:, : scores.classes])
        found = stages.calibrate(logits, torch.tensor(self.task.validation.labels))
        if found.on_edge:
            fallback = f"so T = {found.temperature:.2f} is a fallback"
            say(f"Round {teacher.round}: ECE is lowest at the edge of the grid, {fallback}.")
        return found

    def score(self, teacher: Teacher, calibration: Calibration) -> Candidates:
        """Step B: score the sets that the rule selects on. The purity rule takes its fold models' raw scores."""

        def scores(role: str) -> Scores:
            if self.recipe.purity:
                return self.models.scores(ScoreSpec(teacher.round, role, cross_fitted=True), teacher.models[1:])
            found = self.models.scores(ScoreSpec(teacher.round, role), teacher.models)
            return replace(found, temperature=calibration.temperature)

        if self.recipe.purity:
            held = HeldOut(scores("pool"), scores("known"), self.models.folds.known.labels)
        else:
            held = HeldOut(scores("pool"), scores("validation"), self.task.validation.labels)
        return Candidates(
            teacher.round,
            held.pool,
            held.known,
            held.labels,
            quota=stages.quota(len(self.task.labelled), len(self.task.classes), teacher.round + 1, self.recipe.quota),
            outliers=scores("ood_validation") if self.procedure.ood_threshold and self.task.ood_validation else None,
            relevance=None if self.procedure.outline().self_training else self.relevance(teacher, held.pool)[0],
            held_out=self.task.held_out,
        )

    def fit_purity(self, candidates: Candidates, answers: Feedback) -> Curves | None:
        """The likely purity curves of cross-fitted scores. None under the paper's rule, or if the model is too weak."""
        if not self.recipe.purity:
            return None
        return checked_fit(self.held_out(candidates, answers), self.task.classes).curves

    def held_out(self, candidates: Candidates, answers: Feedback) -> HeldOut:
        """The purity rule's cross-fitted scores, together with the labels and the answers."""
        return self.source.held_out(candidates.pool, candidates.validation, self.models.folds.known, answers)

    def relevance(self, teacher: Teacher, pool: Scores) -> tuple[Relevance | None, str | None]:
        """A compared method's own view of the pool, and its rule in words."""
        data = self.base_set()
        method = self.models.trained_method(teacher.models[0], data)
        view = method.relevance(teacher.models[0], data, replace(pool, temperature=1))
        if view is None:
            return None, None
        arrays = [np.asarray(torch.as_tensor(part).cpu()) for part in view if part is not None]
        if any(array.shape != (len(pool),) for array in arrays) or arrays[1].dtype != bool:
            raise OdstError("relevance() must give a score and a true or false for each pool image.")
        return Relevance(*arrays), method.rule

    def answers(self, teacher: Teacher) -> Feedback:
        """People's answers as they are now, or the simulated ones that the teacher learnt from."""
        answers = teacher.answers if teacher.answers.simulated else self.source.current()
        self.source.check_ood_set(answers)
        return answers

    def select(self, candidates: Candidates, answers: Feedback) -> Selection:
        """Step C: apply the rule. Images that people rejected then stay out, and those they confirmed come in."""
        pool, barred = candidates.pool, answers.barred_under(candidates.pool)
        outliers = self.source.outliers(pool, candidates.outliers, answers)
        curves = self.fit_purity(candidates, answers)
        chosen = self.procedure.select(replace(candidates, outliers=outliers, barred=barred, curves=curves))
        if not isinstance(chosen, Selection):
            chosen = select_rows(pool, np.setdiff1d(_as_rows(np.asarray(chosen), len(pool)), barred))
        if curves:
            chosen = replace(chosen, curve=curves.unseen_curve)
        return chosen.subset(~np.isin(chosen.index, barred)).plus(*answers.confirmed)

    def targets(self, finished: Round) -> Targets:
        """Step D: the student's soft labels for the pool."""
        pool, selection = finished.candidates.pool, finished.selection
        if self.recipe.purity and self.recipe.train_on == "quota":
            pool, selection = self._filled_quota(finished)
        temperature = self.recipe.target_temperature or max(pool.temperature, self.recipe.min_target_temperature)
        teacher = Scores(pool.logits[:, : pool.classes], pool.classes, temperature)
        return Targets(teacher, selection, self.recipe.teacher_weight, self.procedure.targets)

    def _filled_quota(self, finished: Round) -> tuple[Scores, Selection]:
        """For `train_on = "quota"`: the main model's scores, and each class's quota of the best by them."""
        teacher, no_threshold = finished.teacher, np.full(len(self.task.classes), -np.inf)
        pool = self.models.scores(ScoreSpec(teacher.round, "pool"), teacher.models[:1])
        barred = finished.answers.barred_under(pool)
        return pool, stages.select(pool, no_threshold, quota=finished.candidates.quota, barred=barred)

    def train_student(self, previous: Round, targets: Targets, folds: Sequence[int] | None = None) -> Teacher:
        """Step E: train the next round's models, or only those of some `folds`."""
        round, answers = previous.teacher.round + 1, self.training_answers(previous)
        shortlist = self._shortlist(previous, answers)
        models = []
        for fold in folds or self.folds:
            parent = previous.teacher.models[fold]
            own = replace(targets, selection=self._fold_selection(previous, parent, shortlist)) if fold else targets
            data = self.student_set(round, own, answers, fold)
            models.append(self.models.fit(self.models.spec(round, fold), data, parent))
        return Teacher(round, models, answers)

    def _shortlist(self, previous: Round, answers: Feedback) -> np.ndarray:
        """The unanswered pool rows from which fold models pick what to learn, the most confident first."""
        pool, curves = previous.candidates.pool, self.fit_purity(previous.candidates, answers)
        if curves is None:
            return NOTHING
        barred, curve = answers.barred_under(pool), curves.unseen_curve
        sure = sum(int(np.sum(chance_at(curve, score) >= FOLD_MIN_CHANCE)) for _, _, score in pool.blocks(barred))
        return top_of(pool, SHORTLIST * sure, barred)[0] if sure else NOTHING

    def _fold_selection(self, previous: Round, parent: Model, shortlist: np.ndarray) -> Selection:
        """The pool images that a fold model learns: the best of the shortlist, as its own `parent` ranks them.

        The other folds' models have learnt its held-out labelled images, and favour their look-alikes. Learning by
        their ranking would make the held-out images score too well.
        """
        pool, count = previous.candidates.pool, len(shortlist) // SHORTLIST
        if not (count and self.models.folds.splits_labels):
            return select_rows(pool, shortlist[:count])
        label, score = self.models.scores_by(parent, previous.teacher.round, shortlist).top()
        best = np.argsort(-score, kind="stable")[:count]
        return select_rows(pool, shortlist[best], label[best])

    def training_answers(self, previous: Round) -> Feedback:
        return self.source.after(previous.teacher.round, previous.candidates.pool, previous.selection, previous.answers)

    def base_set(self, fold: int = 0) -> TrainingSet:
        data = self.models.inputs.training_set(self._labelled(fold))
        return self._without_filtered(replace(data, withheld=self._own_fold(fold)))

    def student_set(self, round: int, targets: Targets, answers: Feedback, fold: int = 0) -> TrainingSet:
        selected = stages.balance(targets.selection, np.random.default_rng([self.models.seed, round]))
        learns = learns_outliers(self.task, self.recipe, self.source.ood_threshold)
        outliers = self.task.ood_validation if learns else None
        labelled, held_out = self._labelled(fold), self._own_fold(fold)
        data = with_teacher(self.models.inputs, labelled, held_out, targets, selected, answers, outliers)
        return self._without_filtered(data)

    def _labelled(self, fold: int) -> Images:
        if fold:
            return self.models.folds.labelled(fold)
        return self.task.known if self.recipe.learn_validation else self.task.labelled

    def _own_fold(self, fold: int) -> np.ndarray:
        return self.models.folds.pool_rows(fold) if fold else NOTHING

    def _without_filtered(self, data: TrainingSet) -> TrainingSet:
        """Withhold the pool images that a first look filtered out, which have no second embedding."""
        first_look = self.models.first_look
        if first_look is None:
            return data
        return replace(data, withheld=np.union1d(data.withheld, np.flatnonzero(~first_look.passed["pool"])))


def _as_rows(chosen: np.ndarray, size: int) -> np.ndarray:
    """The pool rows that a user's `select` gave, as rows or as a mask."""
    if chosen.dtype == bool and chosen.shape == (size,):
        return np.flatnonzero(chosen)
    are_rows = not chosen.size or (chosen.dtype.kind in "iu" and 0 <= chosen.min() <= chosen.max() < size)
    if chosen.ndim != 1 or not are_rows:
        raise OdstError(f"select() must give a Selection, rows from 0 to {size - 1}, or a mask of {size} images.")
    return chosen.astype(np.int64)
