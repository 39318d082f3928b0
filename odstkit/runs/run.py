"""A run: the front to a folder, in which `selftrain.self_train` saves each of its steps once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from odstkit.data import corruptions
from odstkit.data.snapshot import restore_task
from odstkit.data.task import Task, differences
from odstkit.errors import OdstError, unknown
from odstkit.labels import AnswerSource, Curated, Feedback, RunLabels
from odstkit.methods import METHODS, MethodLike, find_method, name_of
from odstkit.methods.procedure import Outline, standard_rule
from odstkit.methods.rules import OwnRule, QuotaRule
from odstkit.methods.settings import recipe_for, short
from odstkit.progress import progress, say
from odstkit.runs import earlier_formats, setup, siblings, tables
from odstkit.runs import round_files as files
from odstkit.runs.folder import RunFolder
from odstkit.runs.models import SavedModels
from odstkit.runs.steps import SavedSteps
from odstkit.selftrain import cost, evaluation, handover, stopping
from odstkit.selftrain.crossfit import Folds
from odstkit.selftrain.estimate import estimate
from odstkit.selftrain.first_look import FirstLook
from odstkit.selftrain.models import ScoreSpec
from odstkit.stages import Acceptance, Calibration, Estimate, HeldOut, Ranking, Scores, Selection, Targets
from odstkit.stages.diagnostics import NOTHING_HELD_OUT, never_taught_outliers
from odstkit.storage.files import FromFile, map_array, read_json, write_json
from odstkit.training import Callback, Method, Model, Recipe, Relevance, choose_device
from odstkit.validation import build

T = TypeVar("T")
ON_CHANGE: list[Callable[[Run], None]] = []
"""Each is called when a run's rounds or answers have changed. The report follows its run in this way."""
ON_FINISH: list[Callable[[Run], object]] = []
"""Each is called at the end of `fit`."""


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
        variant: str | None = None,
        **settings: Any,
    ) -> None:
        """`settings` override the task's recipe. `labels` attaches a label store other than the project's own.

        Without `out`, the folder is the one that holds this very run, or a new one beside those that differ. It is
        named for the method, or for `variant`.
        """
        name = name_of(method)
        request = setup.Request(task, name, recipe_for(name, task.defaults, settings, len(task.labelled)), seed)
        if out:
            setup.prepare(folder := RunFolder(out), request)
        else:
            folder = siblings.folder_for(setup.default_folder(task, variant or name, seed), request, labels)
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

    @classmethod
    def of(cls, run: RunLike) -> Run:
        return run if isinstance(run, Run) else cls.open(run)

    def _attach(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path
        self.info = folder.info()
        self.labels = RunLabels(folder.path, lambda: self.task, self.notify)

    def reopened(self) -> Run:
        """The same run, holding nothing on the device."""
        run = Run.open(self.path)
        run.task = self.task
        return run

    def __reduce__(self) -> tuple[Any, ...]:
        return Run.open, (self.path,)

    def __repr__(self) -> str:
        done = f"{len(self.metrics)} of {self.rounds + 1} models done"
        return f"<Run {self.method} on {self.info['task']}, seed {self.seed}: {done}, in {self.path}>"

    def notify(self) -> None:
        for listener in ON_CHANGE:
            listener(self)

    # What the run is

    @FromFile
    def info(self) -> dict[str, Any]:
        return self.folder.info()

    @FromFile
    def recipe(self) -> Recipe:
        return build(Recipe, self.info["recipe"])

    def _saved_task(self) -> Task:
        return self.checked(restore_task(self.path))

    task = FromFile(_saved_task, "task.json")

    def checked(self, task: Task) -> Task:
        """Return `task`, or refuse it if its images are not those that the run began with."""
        if changes := differences(self.info["fingerprint"], task.fingerprint):
            raise OdstError(f"The images of {self.path} have changed: {'; '.join(changes)}. Restore them, or run anew.")
        return task

    @property
    def method(self) -> str:
        return self.info["method"]

    @property
    def seed(self) -> int:
        return self.info["seed"]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.info["fingerprint"]["classes"])

    @FromFile
    def outline(self) -> Outline:
        return METHODS[self.method].outline() if self.method in METHODS else Outline(**self.info.get("outline", {}))

    @property
    def rounds(self) -> int:
        return self.recipe.rounds if self.outline.student else 0

    @property
    def uses_outliers(self) -> bool:
        return self.outline.ood_threshold

    @property
    def rule(self) -> QuotaRule:
        if "select" in self.outline.replaced:
            return OwnRule(self.recipe, lambda: f"the rule of {short(self.method)}")
        if self.outline.self_training:
            return standard_rule(self.recipe)
        return OwnRule(self.recipe, lambda: self._step(0, files.OWN_RULE))

    @property
    def answers(self) -> AnswerSource:
        return AnswerSource(self.task, self.recipe, self.seed, self.uses_outliers, self.labels)

    @FromFile
    def steps(self) -> SavedSteps:
        """The steps that do new work. Reading needs neither these, nor a device, nor any code of the user's."""
        procedure = find_method(self.method)(self.recipe)
        device = choose_device(self.recipe.precision, self.info["device"])
        backbones = self.info["backbone"], self.info.get("second_backbone")
        models = SavedModels(self.folder, self.task, procedure, self.seed, device, *backbones)
        return SavedSteps(models, self.labels)

    # The paper's steps

    def _checked(self, round: int) -> int:
        if not 0 <= round <= self.rounds:
            raise OdstError(f"This {self.method} run has the rounds 0 to {self.rounds}, and no round {round}.")
        return round

    def _step(self, round: int, file: files.File[T]) -> T:
        path = self.folder.round(self._checked(round)) / file.name
        return file.read(self.folder.ensure(path, lambda: self.steps.run_until(round, path)))

    def train(self, round: int = 0) -> Model:
        """The base model (Eq. 1), or step E: the student of the round before (Eq. 3)."""
        return deepcopy(self.steps.model(self._checked(round)))

    def calibrate(self, round: int = 0) -> Calibration:
        """Step A: the temperature with the lowest ECE on the validation set."""
        return self._step(round, files.CALIBRATION)

    def score(self, round: int = 0, role: str = "pool") -> Scores:
        """Step B: the scores that the rule selects on, for the pool, or calibrated ones for another of `task.sets`."""
        if self.rule.cross_fitted and role in ("pool", "ood_validation"):
            return self._scores(ScoreSpec(round, role, cross_fitted=True))
        return self.model_scores(round, role)

    def model_scores(self, round: int = 0, role: str = "pool") -> Scores:
        """The calibrated scores of the round's own model, also where the rule selects on cross-fitted ones."""
        return self._scores(ScoreSpec(round, role), self.calibrate(round).temperature)

    def _scores(self, spec: ScoreSpec, temperature: float = 1.0) -> Scores:
        roles = [name for name in self.info["fingerprint"] if name != "classes"]
        if spec.role not in roles and not (spec.cross_fitted and spec.role == "known"):
            raise unknown("set", spec.role, roles)
        self._checked(spec.round)
        outputs = map_array(self.folder.ensure(self.folder.scores(spec), lambda: self.steps.write_scores(spec)))
        passed = first_look.passed[spec.role] if (first_look := self.first_look()) else None
        return Scores.of(outputs, len(self.classes), temperature, "ood_score" in self.outline.replaced, passed)

    def first_look(self) -> FirstLook | None:
        """With a second look: which images of each set the first encoder passed on to it."""
        return self._step(0, files.FIRST_LOOK) if self.recipe.second_look else None

    def feedback(self, round: int = 0) -> Feedback:
        """The answers that this round's selection uses: a snapshot, so that later ones count from the next round."""
        return self._step(round, files.answers(self.classes))

    def select(self, round: int = 0) -> Selection:
        """Step C: what this round's model selects for the next student."""
        return self._step(round, files.SELECTION)

    def targets(self, round: int = 0) -> Targets:
        """Step D: this round's soft labels for the pool."""
        self.select(round)
        return self.steps.targets(next(self.steps.resume(round)))

    def fit(self, callback: Callback | None = None) -> Run:
        """Step F: every round in turn. `callback` is called at each logged step of each model that trains."""
        with self.folder.locked():
            try:
                for round in range(len(self._rows())):
                    self._measure_corruptions(round)
                if self.finished:
                    self._write_tables()
                else:
                    self._train_to_the_end(callback)
                self.acceptance(self.best)  # Now, so that predicting never needs the pool.
            finally:
                self.notify()
            for listener in ON_FINISH:
                listener(self)
        return self

    def _train_to_the_end(self, callback: Callback | None) -> None:
        steps = self.steps
        steps.models.inputs.device.announce(again=True)
        if self.task.ood_validation is None:  # It is better said before the base model trains.
            steps.source.check_ood_set(steps.source.current())
        cost.check_disk(steps.models, self._unscored(self.rounds), self.path)
        steps.models.callback = callback and (lambda name, *rest: callback(f"{self.path.name}/{name}", *rest))
        try:
            for round in steps.resume(len(self._rows())):
                self._measure_corruptions(round.teacher.round)
                self._evaluate(round.teacher.round)
                if self.finished:
                    break
        finally:
            steps.models.callback = None

    # What follows from them

    def trained_method(self) -> Method:
        """The method object of a compared method, with its state at the end of training."""
        return self.steps.models.trained_method(self.train(0), self.steps.base_set())

    def relevance(self) -> Relevance | None:
        """A compared method's own score and choice for each pool image. None for a method without such a view."""
        return None if self.outline.self_training else self._step(0, files.RELEVANCE)[0]

    @FromFile
    def _rankings(self) -> dict[int, Ranking]:
        return {}

    def ranking(self, round: int = 0) -> Ranking:
        """The pool's candidates in order of score, for browsing."""
        if round not in self._rankings:
            self._rankings[round] = self.feedback(round).ranking(self.score(round))
        return self._rankings[round]

    def curated(self, round: int | None = None) -> Curated:
        """A round's selection, by default the reported one, after every answer so far. It is what an export holds."""
        number = self.best if round is None else round
        return Curated.of(self.select(number), self.verdicts(number))

    def verdicts(self, round: int) -> Feedback:
        """People's answers as they are now, after any simulated ones that the round used."""
        simulated = self.feedback(round) if self.recipe.simulates else Feedback((), self.classes)
        return simulated + self.answers.people()

    def _learnt(self, round: int) -> Feedback:
        """The answers that the round's models were trained on."""
        return (
            self._step(round, files.answers(self.classes, "training-labels.json"))
            if round
            else Feedback((), self.classes)
        )

    def late_answers(self, round: int) -> int:
        """How many images' verdicts have changed since the round's model was trained. An audit only measures it."""
        if self.recipe.simulates:
            return 0
        used = self._learnt(round) if round else self.feedback(0)
        return self.answers.people().without("audit").differences(used.without("audit"))

    def acceptance(self, round: int = 0) -> Acceptance:
        """Which new images this round accepts."""

        def make() -> Acceptance:
            selection, purity = self.select(round), self.rule.name == "purity"
            if purity and "improves" not in self.evaluate(round):
                return earlier_formats.acceptance(
                    self.folder.round(round), selection, partial(self.model_scores, round)
                )
            return self.rule.acceptance(selection, scores, self.classes)

        def scores(alone: bool) -> HeldOut:
            return self.held_out(round, alone=alone) if self.rule.name == "purity" else self._on_validation(round)

        return self.folder.saved(self._checked(round), files.ACCEPTANCE, make)

    def held_out(self, round: int = 0, answers: Feedback | None = None, alone: bool = False) -> HeldOut:
        """The scores that an estimate rests on, with the round's answers or others. `alone` leaves out the neighbours.

        Heads on frozen features are cheap enough to cross-fit for the estimate alone.
        """
        answers = self.feedback(round) if answers is None else answers
        if not self.rule.cross_fitted and (round or self.recipe.kind != "frozen"):
            pool, known = self.score(round), self.score(round, "validation")
            return self.answers.held_out(pool, known, self.task.validation, answers)
        specs = (ScoreSpec(round, role, True, alone=alone and self.recipe.smooths) for role in ("pool", "known"))
        pool, known = map(self._scores, specs)
        return self.answers.held_out(pool, known, Folds(self.task, self.recipe).known, answers)

    def _on_validation(self, round: int) -> HeldOut:
        return HeldOut(self.model_scores(round), self.model_scores(round, "validation"), self.task.validation.labels)

    def estimate(self, round: int | None = None) -> Estimate:
        """How many relevant images the pool holds, and how pure the selection is, without its hidden labels."""
        number = self.best if round is None else self._checked(round)
        saved = self.folder.saved(number, files.ESTIMATE, lambda: asdict(self._estimate(number)))
        if "classes" not in saved:  # Format 1 has no intervals, and no check for a weak model.
            with suppress(OdstError, OSError):
                return self._estimate(number)
        return Estimate(**saved)

    def _estimate(self, round: int) -> Estimate:
        """Under the paper's rule the count is the base model's, since students have trained on their own selection."""
        if self.rule.name == "own":  # Its model may have trained on the pool, and its choice need not be a cut.
            return Estimate()
        if not (self.task.held_out or self.rule.cross_fitted):
            return Estimate(warnings=[NOTHING_HELD_OUT], too_weak=True)
        if not (self.outline.sees_outliers or self.rule.cross_fitted or self.recipe.kind == "frozen"):
            return Estimate(warnings=[never_taught_outliers(self.method)])
        source, validation = (round, None) if self.rule.cross_fitted else (0, self._on_validation(round))
        held, random = self.held_out(source, self.feedback(round)), np.random.default_rng([self.seed, round])
        return estimate(self.select(round), self.classes, held, random, validation)

    def evaluate(self, round: int = 0) -> dict[str, Any]:
        """This round's row of metrics.csv."""
        if not (path := self.folder.round(self._checked(round)) / files.METRICS.name).exists():
            with self.folder.locked():
                self._evaluate(round)
            self.notify()
        return read_json(path)

    def _evaluate(self, round: int) -> None:
        def make() -> dict[str, Any]:
            selection, answers = self.select(round), self.feedback(round)
            row = evaluation.metrics_row(
                round,
                evaluation.classifier_measures(self.task, partial(self.model_scores, round), self.recipe),
                evaluation.selection_measures(
                    selection if self.rule.selects else None, self.relevance(), self.task.truth
                ),
                self._detector_measures() if self.outline.detects else {},
                self.estimate(round).measures(),
                evaluation.provenance(self.rule.name, answers, read_json(self.folder.round(round) / "training.json")),
            )
            if self.rule.name == "purity":
                row["improves"] = int(not round or self._improves(row))
            say(evaluation.summary(row))
            return row

        self.folder.saved(round, files.METRICS, make)
        self._write_tables()

    def _improves(self, row: dict[str, Any]) -> bool:
        round, rows = row["round"], [self.evaluate(earlier) for earlier in range(row["round"])]
        old = self._reported(rows)

        def rankings(round: int) -> list[HeldOut]:
            return [self.held_out(round, alone=alone) for alone in {False, self.recipe.smooths}]

        newer, confirmed = self._learnt(round).differences(self._learnt(old)) > 0, self.feedback(round).confirmed
        return handover.improves(row, rows[old], rankings, confirmed, newer, len(self.task.validation))

    def _detector_measures(self) -> dict[str, float]:
        return evaluation.detector_measures(self.trained_method(), self.steps.model(0), self.steps.models.inputs)

    def _write_tables(self) -> None:
        if self._rows():
            tables.write_tables(self.folder, self.task, self.metrics, self.select(self.best))

    def _unmeasured_corruptions(self, round: int) -> dict[str, Path]:
        done = tables.corrupted_accuracies(self.folder, round)
        return {name: path for name, path in corruptions.files_of(self.task).items() if name not in done}

    def _measure_corruptions(self, round: int) -> None:
        """Corruptions are measured apart from the rest, because their files may arrive after the run."""
        todo = self._unmeasured_corruptions(round)
        with progress("Scoring corrupted images", len(todo), "corruptions") as bar:
            for name, path in todo.items():
                found = evaluation.corrupted_accuracies(self.steps.model(round), self.steps.models.inputs, path)
                write_json(self.folder.round(round) / "corruptions" / f"{name}.json", found)
                bar.update()

    # How far it has come

    def _rows(self) -> list[dict[str, Any]]:
        rounds = range(min(self.folder.finished_rounds, self.rounds + 1))
        return [read_json(self.folder.round(round) / files.METRICS.name) for round in rounds]

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each round evaluated so far."""
        return tables.metrics_table(self.folder, self._rows(), self.best)

    @property
    def best(self) -> int:
        """The round to report, among those evaluated so far. Neither the test set nor the pool's truth decides."""
        return self._reported(rows) if (rows := self._rows()) else 0

    def _reported(self, rows: list[dict[str, Any]]) -> int:
        images = self.info["fingerprint"]["validation"]["images"]
        judged = earlier_formats.with_improves(rows, images) if self.rule.name == "purity" else rows
        return self.rule.reported(judged, images)

    @property
    def finished(self) -> bool:
        rows = self._rows()
        return len(rows) > self.rounds or stopping.accuracy_fell(rows, self.recipe) or self.stalled

    @property
    def stalled(self) -> bool:
        """Whether the purity rule's last model was too weak to select with, and the next has nothing new to learn."""
        if not stopping.too_weak(rows := self._rows(), self.recipe):
            return False
        return not (self.late_answers(len(rows) - 1) if len(rows) > 1 else stopping.has_extra_labels(self.answers))

    @property
    def pending(self) -> bool:
        """Whether `fit` has work left: rounds, or corruptions whose files came later."""
        return not self.finished or any(self._unmeasured_corruptions(row["round"]) for row in self._rows())

    def _unscored(self, last: int) -> list[int]:
        pools = [self.folder.scores(ScoreSpec(round, "pool", self.rule.cross_fitted)) for round in range(last + 1)]
        return [round for round, path in enumerate(pools) if not path.exists()]

    def estimate_cost(self, round: int | None = None) -> cost.Cost:
        """The time and disk that the work up to `round`, or all of it, still needs. It times a few steps here."""
        last = self.rounds if round is None else round
        untrained = [each for each in range(last + 1) if not (self.folder.round(each) / "model.pt").exists()]
        if self.finished or not (untrained or self._unscored(last)):
            return cost.Cost({"embedding": 0.0, "training": 0.0, "scoring": 0.0}, 0)
        return cost.estimate_cost(self.steps.models, untrained, self._unscored(last))

    forecast = estimate_cost  # Its name in release 0.1.


RunLike = Run | str | Path
"""A run, or its folder."""
