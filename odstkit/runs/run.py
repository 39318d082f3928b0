"""A run: self-training's steps A to F, each saved once in a folder."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from odstkit import stages
from odstkit.data.images import join
from odstkit.data.snapshot import restore_task
from odstkit.data.task import Task, differences
from odstkit.errors import OdstError, unknown
from odstkit.fields import build
from odstkit.files import atomic, cache_root, map_array, read_arrays, read_json, write_json
from odstkit.labels.curation import Curated
from odstkit.labels.feedback import Feedback
from odstkit.methods import METHODS, MethodLike, Procedure, find_method, name_of
from odstkit.methods.settings import recipe_for
from odstkit.models.model import Model
from odstkit.progress import say
from odstkit.recipe import Recipe
from odstkit.runs import asking, forecast, results, robustness, setup
from odstkit.runs.crossfit import CrossFit
from odstkit.runs.estimate import Estimate, Estimator
from odstkit.runs.fitting import Fitter, Material
from odstkit.runs.folder import FromFile, FromTaskFile, RunFolder
from odstkit.runs.inputs import Inputs
from odstkit.runs.rules import OwnRule, PurityRule, QuotaRule
from odstkit.runs.store_link import RunLabels
from odstkit.runs.teaching import Teaching
from odstkit.stages import Calibration, Ranking, Scores, Selection, Targets
from odstkit.training.device import choose_device
from odstkit.training.method import Method, Relevance
from odstkit.training.scoring import ScoreFile
from odstkit.training.team import Team

LISTENERS: list[Callable[[Run], None]] = []
"""Each is called when a run's rounds or answers have changed. The report follows its run in this way."""


class Run:
    """Round 0 is the base model. Any step may be called first: it computes what is missing and reuses the rest.

    It shows the present state of its folder, whoever has changed that.
    """

    def __init__(
        self,
        task: Task,
        method: MethodLike = "odst",
        *,
        seed: int = 0,
        out: str | Path | None = None,
        labels: str | Path | None = None,
        **settings: Any,
    ) -> None:
        """`settings` override the task's recipe. `labels` attaches a label store other than the project's own."""
        name = name_of(method)
        folder = RunFolder(out or setup.default_folder(task, name, seed))
        setup.prepare(folder, task, name, recipe_for(name, task.defaults, settings, len(task.labelled)), seed)
        self._attach(folder)
        self.task = task
        if labels:
            self.labels.attach(labels)
        else:
            self.labels.remember()

    @classmethod
    def open(cls, folder: str | Path) -> Run:
        """A run from its folder alone, even while another process trains it."""
        run = cls.__new__(cls)
        run._attach(RunFolder(folder))
        return run

    def _attach(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path
        self.info = folder.info()
        self.labels = RunLabels(folder, lambda: self.task, self.announce)

    def announce(self) -> None:
        """Tell the `LISTENERS` that the run has changed."""
        for listener in LISTENERS:
            listener(self)

    @FromFile
    def info(self) -> dict[str, Any]:
        return self.folder.info()

    @FromFile
    def recipe(self) -> Recipe:
        return build(Recipe, self.info["recipe"])

    @property
    def method(self) -> str:
        return self.info["method"]

    @property
    def seed(self) -> int:
        return self.info["seed"]

    @FromFile
    def classes(self) -> tuple[str, ...]:
        return tuple(self.info["fingerprint"]["classes"])

    @property
    def _outline(self) -> Procedure:
        """As much of the procedure as reading a run needs, which is none of a user's code."""
        return METHODS.get(self.method, Procedure(Method))

    @property
    def has_student(self) -> bool:
        return self._outline.student is not None

    @property
    def rounds(self) -> int:
        return self.recipe.rounds if self.has_student else 0

    @property
    def uses_outliers(self) -> bool:
        return self._outline.ood_threshold

    @property
    def learns_outliers(self) -> bool:
        """Whether students learn the task's OOD-validation set. A manifest's is kept for the `+` methods alone."""
        wanted = self.recipe.learn_outliers
        wanted = "manifest" not in (self.task.origin or {}) if wanted is None else wanted
        return wanted and not self.uses_outliers

    @FromFile
    def rule(self) -> QuotaRule:
        return (OwnRule if not self._outline.self_training else PurityRule if self.recipe.purity else QuotaRule)(self)

    @FromFile
    def estimator(self) -> Estimator:
        return Estimator(self)

    @FromFile
    def _rankings(self) -> dict[int, Ranking]:
        return {}

    def __repr__(self) -> str:
        done = f"{len(self.metrics)} of {self.rounds + 1} models done"
        return f"<Run {self.method} on {self.info['task']}, seed {self.seed}: {done}, in {self.path}>"

    @FromTaskFile
    def task(self) -> Task:
        return self.checked(restore_task(self.path))

    def checked(self, task: Task) -> Task:
        """`task`, if it has the images that the run began with."""
        if changes := differences(self.info["fingerprint"], task.fingerprint):
            raise OdstError(f"The images of {self.path} have changed: {'; '.join(changes)}. Restore them, or run anew.")
        return task

    def reopened(self) -> Run:
        """The same run, holding nothing on the device."""
        run = Run.__new__(Run)
        run._attach(self.folder)
        run.task = self.task
        return run

    def __reduce__(self) -> tuple[Any, ...]:
        return Run.open, (self.path,)

    @FromFile
    def procedure(self) -> Procedure:
        found = find_method(self.method)
        return found.with_background() if len(self.classes) == 1 else found

    @FromFile
    def fitter(self) -> Fitter:
        device = choose_device(self.recipe.precision, self.info["device"])
        inputs = Inputs(self.task, self.recipe, device, self.info["backbone"])
        return Fitter(self.folder, inputs, self.procedure, self.recipe, self.seed)

    @FromFile
    def crossfit(self) -> CrossFit:
        fitter = replace(self.fitter, procedure=self.procedure.with_background())
        return CrossFit(fitter, PurityRule(self).fold_teaching)

    def _file(self, round: int, name: str) -> Path:
        if not 0 <= round <= self.rounds:
            raise OdstError(f"This {self.method} run has the rounds 0 to {self.rounds}, and no round {round}.")
        return self.folder.round(round) / name

    def train(self, round: int = 0) -> Model:
        """The base model (Eq. 1), or step E: the student of the round before (Eq. 3)."""
        self._file(round, "model.pt")
        return self.fitter.model(round, 0, lambda: self.material(round))

    def material(self, round: int) -> Material:
        return self.teaching(round).prepare(self.fitter.inputs)

    def trained_method(self) -> Method:
        """The method object of a compared method, with its state at the end of training."""
        return self.fitter.trained_method(self.train(0), self.material(0))

    def relevance(self) -> Relevance | None:
        """A compared method's own score and choice for each pool image. None for a method without such a view."""
        return self.rule.view() if isinstance(self.rule, OwnRule) else None

    def calibrate(self, round: int = 0) -> Calibration:
        """Step A: the temperature with the lowest ECE on the validation set."""

        def make(path: Path) -> None:
            logits = torch.tensor(self._logits(round, "validation")[:, : len(self.classes)])
            found = stages.calibrate(logits, torch.tensor(self.task.validation.labels))
            if found.on_edge:
                say(
                    f"Round {round}: ECE is lowest at the edge of the grid, so T = {found.temperature:.2f} "
                    "is a fallback."
                )
            write_json(path, asdict(found))

        return Calibration(**read_json(self.folder.stage(self._file(round, "calibration.json"), make)))

    def score(self, round: int = 0, role: str = "pool") -> Scores:
        """Step B: calibrated scores for the pool, or for another of `task.sets`."""
        if self.rule.cross_fitted and role in ("pool", "ood_validation") and role in self.info["fingerprint"]:
            return self.crossfit.score(round, role)
        return self.model_scores(round, role)

    def model_scores(self, round: int = 0, role: str = "pool") -> Scores:
        """The calibrated scores of the round's own model, also where the rule selects on cross-fitted ones."""
        return Scores(self._logits(round, role), len(self.classes), self.calibrate(round).temperature)

    def _logits(self, round: int, role: str) -> np.ndarray:
        roles = [name for name in self.info["fingerprint"] if name != "classes"]
        if role not in roles:
            raise unknown("set", role, roles)

        def make(path: Path) -> None:
            with self.fitter.summon("share_scoring", round, role, path) as team:
                file = self.write_scores(round, role, path, team)
            file.finish()

        path = self._file(round, "scores") / f"{role if role.isidentifier() else f'set-{roles.index(role)}'}.npy"
        if not path.exists():
            self.train(round)
            self.folder.stage(
                path, self.fitter.shared(make, role, "pool.json") if (round, role) == (0, "pool") else make
            )
        return map_array(path)

    def write_scores(self, round: int, role: str, path: Path, team: Team) -> ScoreFile:
        inputs = self.fitter.inputs
        rows = inputs.pool if role == "pool" else inputs.rows(self.task.sets[role], f"{role} images")
        return self.fitter.write_scores(self.train(round), rows, path, role, team)

    def feedback(self, round: int = 0) -> Feedback:
        """The labels that this round's selection uses: a snapshot, so that later ones count from the next round."""

        def make(path: Path) -> None:
            said = asking.answers_for(self, round)
            asking.check_ood_set(self, said)
            self.labels.remember()
            said.save(path)

        return Feedback.load(self.folder.stage(self._file(round, "labels.json"), make), self.classes)

    def select(self, round: int = 0) -> Selection:
        """Step C: what this round's model selects for the next student."""

        def make(path: Path) -> None:
            self.score(round)
            said = self.feedback(round)
            with atomic(path) as draft:
                np.savez(draft, **vars(self.rule.select(round, said).plus(*said.confirmed)))

        saved = read_arrays(self.folder.stage(self._file(round, "selection.npz"), make))
        return Selection(quota=int(saved.pop("quota")), **saved)

    def accepts_from(self, round: int = 0) -> np.ndarray:
        """For each class, the log-odds from which this round's model is as strict with a new image as its selection."""

        def make(path: Path) -> None:
            thresholds = self.rule.accepts_from(round)
            with atomic(path) as draft:
                np.save(draft, thresholds)

        return np.array(map_array(self.folder.stage(self._file(round, "accepts-from.npy"), make)))

    def curated(self) -> Curated:
        """The reported selection after every answer that people have given so far. It is what an export holds."""
        selection = self.select(self.best)
        simulated = self.feedback(self.best) if asking.simulates(self) else Feedback((), self.classes)
        return Curated.of(selection, simulated + asking.people(self))

    def targets(self, round: int = 0) -> Targets:
        """Step D: this round's soft labels for the pool."""
        scores = self.score(round)
        temperature = max(scores.temperature, self.recipe.min_target_temperature)
        teacher = Scores(scores.logits[:, : scores.classes], scores.classes, temperature)
        return Targets(teacher, self.select(round), self.recipe.teacher_weight)

    def teaching(self, round: int) -> Teaching:
        """What the round's models learn from."""
        labelled = (
            join([self.task.labelled, self.task.validation]) if self.recipe.learn_validation else self.task.labelled
        )
        if round == 0:
            return Teaching(labelled)
        targets = self.targets(round - 1)

        def make(path: Path) -> None:
            asking.answers_for(self, round).save(path)

        said = Feedback.load(self.folder.stage(self._file(round, "training-labels.json"), make), self.classes)
        outliers = self.task.ood_validation if self.learns_outliers else None
        return Teaching(labelled, targets, self.rule.for_training(targets.selection, round), said, outliers)

    def ranking(self, round: int = 0) -> Ranking:
        """The pool's candidates in order of score, for browsing."""
        if round not in self._rankings:
            cache_root().mkdir(parents=True, exist_ok=True)
            pool = self.score(round)
            self._rankings[round] = Ranking.of(pool, self.feedback(round).barred_under(pool), cache_root())
        return self._rankings[round]

    def estimate(self, round: int | None = None) -> Estimate:
        """How many relevant images the pool holds, and how pure the selection is, without its hidden labels."""
        number = self.best if round is None else round
        return self.estimator.saved(number, self._file(number, "estimate.json"))

    def evaluate(self, round: int = 0) -> dict[str, Any]:
        """This round's row of metrics.csv."""
        path = self._file(round, "metrics.json")
        if not path.exists():
            with self.folder.locked():
                self._evaluate(round)
            self.announce()
        return read_json(path)

    def _evaluate(self, round: int) -> None:
        def make(path: Path) -> None:
            write_json(path, row := results.measure(self, round))
            say(results.summary(row))

        self.folder.stage(self._file(round, "metrics.json"), make)
        if self._rows():
            results.write_tables(self)

    def forecast(self, round: int | None = None) -> forecast.Forecast:
        """The time and disk that the work up to `round`, or all of it, still needs. It times a few steps here."""
        return forecast.forecast(self, self.rounds if round is None else round)

    def fit(self) -> Run:
        """Step F: every round in turn."""
        with self.folder.locked():
            if self.task.ood_validation is None and not self.finished:  # Better said before the base model trains.
                asking.check_ood_set(self, asking.answers_for(self, 0))
            forecast.check_disk(self)
            try:
                for round in range(self.rounds + 1):
                    self.calibrate(round)
                    self.score(round)
                    self.select(round)
                    robustness.measure(self, round)
                    self._evaluate(round)
                    if round == len(self._rows()) - 1 and self.finished:
                        break
                self.accepts_from(self.best)  # Now, so that predicting never needs the pool.
            finally:
                self.announce()
        return self

    def _rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        while len(rows) <= self.rounds and (path := self.folder.round(len(rows)) / "metrics.json").exists():
            rows.append(read_json(path))
        return rows

    def _accuracies(self) -> list[float]:
        return [math.nan if row["validation_accuracy"] is None else row["validation_accuracy"] for row in self._rows()]

    @property
    def finished(self) -> bool:
        found = self._accuracies()
        fell = self.recipe.stop_early and len(found) > 1 and found[-1] < found[-2]
        return len(found) > self.rounds or fell or self.stalled

    @property
    def stalled(self) -> bool:
        """Whether the purity rule's last model was too weak to select with, and the next has nothing new to learn."""
        rows = self._rows()
        if not (rows and self.rule.cross_fitted and rows[-1].get("too_weak")) or self.recipe.review:
            return False
        if len(rows) == 1:  # The base model has learnt from no answer and no known negative.
            said = Feedback((), self.classes) if asking.simulates(self) else asking.people(self)
            outliers = self.learns_outliers and self.task.ood_validation is not None
            return not (outliers or len(said.confirmed[0]) or len(said.negatives[0]))
        return not asking.late_answers(self, len(rows) - 1)

    @property
    def pending(self) -> bool:
        """Whether `fit` has work left: rounds, or corruptions whose files came later."""
        return not self.finished or any(robustness.missing(self, row["round"]) for row in self._rows())

    @property
    def best(self) -> int:
        """The round to report, among those evaluated so far. Neither the test set nor the pool's truth decides."""
        if not (rows := self._rows()):
            return 0
        accuracies = self._accuracies()
        usable = self.rule.usable(rows) or list(range(len(rows)))
        return usable[self.rule.best([accuracies[round] for round in usable])]

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each round evaluated so far."""
        best = self.best
        rows = [{"round": row["round"], "best": int(row["round"] == best)} | row for row in self._rows()]
        corrupted = [robustness.saved(self, row["round"]) for row in rows]
        for row, found in zip(rows, corrupted, strict=True) if any(corrupted) else ():
            row["corruption_accuracy"] = robustness.mean_accuracy(found)
        return pd.DataFrame(
            [{name: math.nan if value is None else value for name, value in row.items()} for row in rows]
        )
