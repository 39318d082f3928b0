"""A run: self-training's steps A to F, each saved once in a folder."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from functools import cached_property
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
from odstkit.files import atomic, cache_root, read_json, write_json
from odstkit.methods import METHODS, MethodLike, Procedure, find_method, name_of
from odstkit.methods.settings import recipe_for
from odstkit.models.model import Model
from odstkit.progress import say
from odstkit.recipe import Recipe
from odstkit.runs import asking, forecast, results, robustness, setup
from odstkit.runs.crossfit import CrossFit
from odstkit.runs.estimate import Estimate, Estimator
from odstkit.runs.feedback import Feedback
from odstkit.runs.fitting import Fitter, Material
from odstkit.runs.folder import RunFolder
from odstkit.runs.inputs import Inputs
from odstkit.runs.labels import LabelStore
from odstkit.runs.rules import OwnRule, PurityRule, QuotaRule
from odstkit.runs.teaching import Teaching
from odstkit.stages import Calibration, Ranking, Scores, Selection, Targets
from odstkit.training.device import choose_device
from odstkit.training.method import Method, Relevance
from odstkit.training.scoring import ScoreFile
from odstkit.training.team import Team


class Run:
    """Round 0 is the base model. Any step may be called first: it computes what is missing and reuses the rest."""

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
        """`settings` override the task's recipe. `labels` moves the label store from labels/<task>.sqlite."""
        name = name_of(method)
        folder = RunFolder(out or setup.default_folder(task, name, seed))
        setup.prepare(folder, task, name, recipe_for(name, task.defaults, settings, len(task.labelled)), seed, labels)
        self._attach(folder, labels)
        self.task = task

    @classmethod
    def open(cls, folder: str | Path) -> Run:
        """A run from its folder alone, even while another process trains it."""
        run = cls.__new__(cls)
        run._attach(RunFolder(folder), None)
        return run

    def _attach(self, folder: RunFolder, labels: str | Path | None) -> None:
        self.folder, self.path, self.info = folder, folder.path, folder.info()
        self.method, self.seed, self.recipe = self.info["method"], self.info["seed"], build(Recipe, self.info["recipe"])
        self.classes: tuple[str, ...] = tuple(self.info["fingerprint"]["classes"])
        known = METHODS.get(self.method, Procedure(Method))  # Reading a run needs no user's code.
        self.rounds, self.uses_outliers = self.recipe.rounds if known.student else 0, known.ood_threshold
        self.rule = (OwnRule if not known.self_training else PurityRule if self.recipe.purity else QuotaRule)(self)
        self.estimator = Estimator(self)
        self.labels = LabelStore(labels or folder.path / self.info["labels"])
        self._rankings: dict[int, Ranking] = {}

    def __repr__(self) -> str:
        done = f"{len(self.metrics)} of {self.rounds + 1} models done"
        return f"<Run {self.method} on {self.info['task']}, seed {self.seed}: {done}, in {self.path}>"

    @cached_property
    def task(self) -> Task:
        task = restore_task(self.path)
        if changes := differences(self.info["fingerprint"], task.fingerprint):
            raise OdstError(f"The images of {self.path} have changed: {'; '.join(changes)}. Restore them, or run anew.")
        return task

    def reopened(self) -> Run:
        """The same run as its folder has it now, holding nothing on the device."""
        run = Run.__new__(Run)
        run._attach(self.folder, self.labels.path)
        run.task = self.task
        return run

    def __reduce__(self) -> tuple[Any, ...]:
        return Run.open, (self.path,)

    @cached_property
    def procedure(self) -> Procedure:
        found = find_method(self.method)
        return found.with_background() if len(self.classes) == 1 else found

    @cached_property
    def fitter(self) -> Fitter:
        device = choose_device(self.recipe.precision, self.info["device"])
        inputs = Inputs(self.task, self.recipe, device, self.info["backbone"])
        return Fitter(self.folder, inputs, self.procedure, self.recipe, self.seed)

    @cached_property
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
        return np.load(path, mmap_mode="r")

    def write_scores(self, round: int, role: str, path: Path, team: Team) -> ScoreFile:
        inputs = self.fitter.inputs
        rows = inputs.pool if role == "pool" else inputs.rows(self.task.sets[role], f"{role} images")
        return self.fitter.write_scores(self.train(round), rows, path, role, team)

    def feedback(self, round: int = 0) -> Feedback:
        """The labels that this round's selection uses: a snapshot, so that later ones count from the next round."""

        def make(path: Path) -> None:
            (asking.ood_labels(self) + asking.corrections(self, round)).save(path)

        return Feedback.load(self.folder.stage(self._file(round, "labels.json"), make), self.classes)

    def select(self, round: int = 0) -> Selection:
        """Step C: what this round's model selects for the next student."""

        def make(path: Path) -> None:
            self.score(round)
            said = self.feedback(round)
            with atomic(path) as draft:
                np.savez(draft, **vars(self.rule.select(round, said).plus(*said.confirmed)))

        with np.load(self.folder.stage(self._file(round, "selection.npz"), make)) as saved:
            return Selection(**{**saved, "quota": int(saved["quota"])})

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
        targets, earlier = self.targets(round - 1), self.feedback(round - 1).only("random")

        def make(path: Path) -> None:
            (earlier + asking.corrections(self, round)).save(path)

        said = Feedback.load(self.folder.stage(self._file(round, "training-labels.json"), make), self.classes)
        return Teaching(labelled, targets, self.rule.for_training(targets.selection, round), said)

    def ranking(self, round: int = 0) -> Ranking:
        """The pool's candidates in order of score, for browsing."""
        if round not in self._rankings:
            cache_root().mkdir(parents=True, exist_ok=True)
            self._rankings[round] = Ranking.of(self.score(round), self.feedback(round).barred, cache_root())
        return self._rankings[round]

    def estimate(self, round: int | None = None) -> Estimate:
        """How many relevant images the pool holds, and how pure the selection is, without its hidden labels."""
        number = self.best if round is None else round
        path = self._file(number, "estimate.json")
        self.folder.stage(path, lambda path: write_json(path, asdict(self.estimator.estimate(number))))
        return Estimate(**read_json(path))

    def evaluate(self, round: int = 0) -> dict[str, Any]:
        """This round's row of metrics.csv."""

        def make(path: Path) -> None:
            write_json(path, row := results.measure(self, round))
            say(results.summary(row))

        return read_json(self.folder.stage(self._file(round, "metrics.json"), make))

    def forecast(self, round: int | None = None) -> forecast.Forecast:
        """The time and disk that the work up to `round`, or all of it, still needs. It times a few steps here."""
        return forecast.forecast(self, self.rounds if round is None else round)

    def fit(self) -> Run:
        """Step F: every round in turn."""
        with self.folder.locked():
            if self.uses_outliers and self.task.ood_validation is None and not self.finished:
                asking.ood_labels(self)  # Too few labels is better said before the base model trains.
            forecast.check_disk(self)
            for round in range(self.rounds + 1):
                self.calibrate(round)
                self.score(round)
                self.select(round)
                self.evaluate(round)
                robustness.measure(self, round)
                results.write_tables(self)
                if self.finished and round == len(self._rows()) - 1:
                    break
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
        return len(found) > self.rounds or (self.recipe.stop_early and len(found) > 1 and found[-1] < found[-2])

    @property
    def pending(self) -> bool:
        """Whether `fit` has work left: rounds, or corruptions whose files came later."""
        return not self.finished or any(robustness.missing(self, row["round"]) for row in self._rows())

    @property
    def best(self) -> int:
        """The round to report, among those evaluated so far. Only validation data decides."""
        return self.rule.best(self._accuracies()) if self._rows() else 0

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
