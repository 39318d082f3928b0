"""A run: self-training in a folder, from its start through each round's measures to the round that it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from odstkit.data import corruptions
from odstkit.data.task import Task
from odstkit.errors import OdstError
from odstkit.labels import Answer, Curated, Feedback, RunLabels
from odstkit.labels.audit import Audit
from odstkit.methods import MethodLike, name_of
from odstkit.methods.settings import recipe_for
from odstkit.progress import progress, say
from odstkit.result import Result
from odstkit.runs import migrations, setup, siblings, tables
from odstkit.runs import round_files as files
from odstkit.runs.folder import RunFolder
from odstkit.runs.saved_run import SavedRun
from odstkit.selftrain import cost, evaluation, handover, self_train, stopping
from odstkit.selftrain.estimate import estimate
from odstkit.selftrain.models import ScoreSpec
from odstkit.stages import Acceptance, Estimate, HeldOut
from odstkit.stages.diagnostics import NOTHING_HELD_OUT
from odstkit.storage.files import read_json, write_json
from odstkit.training import Callback

ON_CHANGE: list[Callable[[Run], None]] = []
"""Each is called when a run's rounds or answers have changed. The report follows its run in this way."""
ON_FINISH: list[Callable[[Run], object]] = []
"""Each is called at the end of `fit`."""


class _NoAnswers(RunLabels):
    """A label store that looks empty. The run's folder keeps its link to the real one."""

    def history(self, among: Iterable[int] | None = None) -> list[Answer]:
        return []


class Run(SavedRun):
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
        answers: bool = True,
        **settings: Any,
    ) -> None:
        """`settings` override the task's recipe. `labels` attaches a label store other than the project's own.

        Without `out`, the folder is the one that holds this very run, or a new one beside those that differ. It is
        named for the method, or for `variant`. Without `answers`, the run learns from nobody's, as in a comparison.
        """
        name = name_of(method)
        recipe = recipe_for(name, task.defaults, settings, len(task.labelled))
        request = setup.Request(task, name, recipe, seed, names_view="field_of_view" in {*task.defaults, *settings})
        if out:
            folder = RunFolder(out)
            setup.prepare(folder, request)
        else:
            folder = siblings.folder_for(setup.default_folder(task, variant or name, seed), request, labels, answers)
        self._attach(folder, answers)
        if self.recipe.field_of_view == recipe.field_of_view:  # Or else the task is read from the folder.
            self.task = task
        if labels:
            self.labels.attach(labels)
        elif answers:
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

    def _attach(self, folder: RunFolder, answers: bool = True) -> None:
        self.folder, self.path = folder, folder.path
        self.info = folder.info()
        self.labels = (RunLabels if answers else _NoAnswers)(folder.path, lambda: self.task, self.notify)

    def reopened(self, answers: bool = True) -> Run:
        """The same run, holding nothing on the device."""
        run = Run.__new__(Run)
        run._attach(RunFolder(self.path), answers)
        run.task = self.task
        return run

    def __reduce__(self) -> tuple[Any, ...]:
        return Run.open, (self.path,)

    def __repr__(self) -> str:
        done = f"{len(self.metrics)} of {self.rounds + 1} models done"
        return f"<Run {self.method} on {self.info['task']}, seed {self.seed}: {done}, in {self.path}>"

    def notify(self, listeners: Sequence[Callable[[Run], object]] = ON_CHANGE) -> None:
        """Call the listeners. They see people's answers, even if this object does not."""
        for listener in listeners:
            listener(self.reopened() if isinstance(self.labels, _NoAnswers) else self)

    # Training to the end

    def fit(self, callback: Callback | None = None, *, report: bool = True) -> Run:
        """Step F: every round in turn. `callback` is called at each logged step of each model that trains.

        With `report=False`, a run that has no report.html yet gets none.
        """
        with self.folder.locked():
            try:
                for round in range(len(self._rows())):
                    self._measure_corruptions(round)
                if self.finished:
                    self._write_tables()
                else:
                    self._train_to_the_end(callback)
                self.acceptance(self.best)  # It is saved here so that predicting never needs the pool.
            finally:
                self.notify()
            if report:
                self.notify(ON_FINISH)
        return self

    def _train_to_the_end(self, callback: Callback | None) -> None:
        steps = self.steps
        steps.models.inputs.device.announce(again=True)
        if self.task.ood_validation is None:  # A + method is refused before its base model trains.
            steps.source.check_ood_set(steps.source.current())
        cost.check_disk(steps.models, self._unscored(self.rounds), self.path)
        steps.models.callback = callback and (lambda name, *rest: callback(f"{self.path.name}/{name}", *rest))
        try:
            for round in self_train(steps, steps.teacher(len(self._rows()))):
                self._measure_corruptions(round.teacher.round)
                self._evaluate(round.teacher.round)
                if self.finished:
                    break
        finally:
            steps.models.callback = None

    # What a round hands over, and its measures

    def curated(self, round: int | None = None) -> Curated:
        """A round's selection, by default the reported one, after every answer so far. It is what an export holds."""
        number = self.best if round is None else round
        return Curated.of(self.select(number), self.verdicts(number))

    def certify(self, purity: float | None = None, name: str | None = None, *, again: bool = False) -> Audit:
        """Begin or go on with an audit. See `Result.certify`."""
        return self.result().certify(purity, name, again=again)

    def result(self, round: int | None = None) -> Result:
        """A round, by default the reported one, in the form that a search has too."""
        return Result.of(self, round)

    def verdicts(self, round: int) -> Feedback:
        """People's answers as they are now, after any simulated ones that the round used."""
        simulated = self.feedback(round) if self.recipe.simulates else Feedback((), self.classes)
        return simulated + self.answers.people()

    def late_answers(self, round: int) -> int:
        """How many images' verdicts have changed since the round's model was trained. An audit only measures it."""
        if self.recipe.simulates:
            return 0
        used = self._training_answers(round) if round else self.feedback(0)
        return self.answers.people().without("audit").differences(used.without("audit"), self.folder.learns_boxes)

    def acceptance(self, round: int = 0) -> Acceptance:
        """Which new images this round accepts."""

        def make() -> Acceptance:
            selection = self.select(round)
            if self.rule.name == "purity" and migrations.lacks_improves(self.evaluate(round)):
                return migrations.acceptance(self.folder.round(round), selection, partial(self.model_scores, round))
            return self.rule.acceptance(selection, scores, self.classes)

        def scores(alone: bool) -> HeldOut:
            return self.held_out(round, alone=alone) if self.rule.name == "purity" else self._on_validation(round)

        return self.folder.saved(self._checked(round), files.ACCEPTANCE, make)

    def estimate(self, round: int | None = None) -> Estimate:
        """The estimates that steer the rounds. They use no hidden labels, and are no claim: `certify` makes one."""
        number = self.best if round is None else self._checked(round)
        saved = self.folder.saved(number, files.ESTIMATE, lambda: asdict(self._estimate(number)))
        if migrations.lacks_intervals(saved):
            with suppress(OdstError, OSError):
                return self._estimate(number)
        return Estimate(**migrations.without_claims(saved))

    def _estimate(self, round: int) -> Estimate:
        """Make the estimate. The paper's rule counts by the base model, since students have learnt their selection."""
        if self.rule.name == "own":  # Its model may have trained on the pool, and its choice need not be a cut.
            return Estimate()
        if not (self.task.held_out or self.rule.cross_fitted):
            return Estimate(warnings=[NOTHING_HELD_OUT], too_weak=True)
        if not (self.outline.sees_outliers or self.rule.cross_fitted or self.recipe.kind == "frozen"):
            return Estimate()  # A model that was never taught outliers may score them as highly as relevant images.
        validation = None if self.rule.cross_fitted else self._on_validation(round)
        held = self.held_out(round if self.rule.cross_fitted else 0, self.feedback(round))
        random = np.random.default_rng([self.seed, round])
        return estimate(self.select(round), self.classes, held, random, validation)

    def evaluate(self, round: int = 0) -> dict[str, Any]:
        """This round's row of metrics.csv."""
        path = self.folder.round(self._checked(round)) / files.METRICS.name
        if not path.exists():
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
        """Whether the round of `row` is better than the one that would be reported without it."""
        round = row["round"]
        rows = [self.evaluate(earlier) for earlier in range(round)]
        old = self._reported(rows)

        def rankings(round: int) -> list[HeldOut]:
            return [self.held_out(round, alone=alone) for alone in {False, self.recipe.smooths}]

        newer = self._training_answers(round).differences(self._training_answers(old), self.folder.learns_boxes) > 0
        confirmed = self.feedback(round).confirmed
        return handover.improves(row, rows[old], rankings, confirmed, newer, len(self.task.validation))

    def _detector_measures(self) -> dict[str, float]:
        return evaluation.detector_measures(self.trained_method(), self.steps.model(0), self.steps.models.inputs)

    def _write_tables(self) -> None:
        if self._rows():
            tables.write_tables(self.folder, self.task, self.metrics, self.select(self.best))

    def _unmeasured_corruptions(self, round: int) -> list[str]:
        done = tables.corrupted_for(self.task).accuracies(self.folder, round)
        return [kind for kind in corruptions.available(self.task) if kind not in done]

    def _measure_corruptions(self, round: int) -> None:
        """Save the accuracy on each corrupted test set that lacks one. Their files may arrive after the run."""
        todo = self._unmeasured_corruptions(round)
        with progress("Scoring corrupted images", len(todo), "corruptions") as bar:
            for kind in todo:
                found = evaluation.corrupted_accuracies(self.steps.model(round), self.steps.models.inputs, kind)
                write_json(tables.corrupted_for(self.task).file(self.folder, round, kind), found)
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
        rows = self._rows()
        return self._reported(rows) if rows else 0

    def _reported(self, rows: list[dict[str, Any]]) -> int:
        images = self.info["fingerprint"]["validation"]["images"]
        judged = migrations.with_improves(rows, images) if self.rule.name == "purity" else rows
        return self.rule.reported(judged, images)

    @property
    def finished(self) -> bool:
        rows = self._rows()
        return len(rows) > self.rounds or stopping.accuracy_fell(rows, self.recipe) or self.stalled

    @property
    def stalled(self) -> bool:
        """Whether the purity rule's last model was too weak to select with, and the next has nothing new to learn."""
        rows = self._rows()
        if not stopping.too_weak(rows, self.recipe):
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

    forecast = estimate_cost


RunLike = Run | str | Path
"""A run, or its folder."""
