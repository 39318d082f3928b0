"""What a run's folder holds: the run's settings and task, and the result of each of the paper's steps."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

from odstkit.data.snapshot import restore_task
from odstkit.data.task import Task, differences
from odstkit.errors import OdstError, unknown
from odstkit.labels import AnswerSource, Feedback, RunLabels
from odstkit.methods import METHODS, find_method
from odstkit.methods.procedure import Outline, standard_rule
from odstkit.methods.rules import OwnRule, QuotaRule
from odstkit.methods.settings import short
from odstkit.models.encoders import find_backbone
from odstkit.models.focus import Focus
from odstkit.runs import round_files as files
from odstkit.runs.folder import RunFolder
from odstkit.runs.models import SavedModels
from odstkit.runs.steps import SavedSteps
from odstkit.selftrain.crossfit import Folds
from odstkit.selftrain.first_look import FirstLook
from odstkit.selftrain.models import ScoreSpec
from odstkit.stages import Calibration, HeldOut, Ranking, Scores, Selection, Targets
from odstkit.storage.files import FromFile, map_array
from odstkit.training import Method, Model, Recipe, Relevance, choose_device
from odstkit.validation import build

T = TypeVar("T")


class SavedRun:
    """The base of `Run`. Each step reads its file from the folder, after computing it if it is missing."""

    folder: RunFolder
    path: Path
    labels: RunLabels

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
        changes = differences(self.info["fingerprint"], task.fingerprint)
        if changes:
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
        return OwnRule(self.recipe, lambda: self._read(0, files.OWN_RULE, lambda steps: steps.round(0)))

    @property
    def answers(self) -> AnswerSource:
        return AnswerSource(self.task, self.recipe, self.seed, self.uses_outliers, self.labels)

    @FromFile
    def steps(self) -> SavedSteps:
        """The steps that compute new results. Reading saved ones needs no device and none of the user's code."""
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

    def _read(self, round: int, file: files.File[T], compute: Callable[[SavedSteps], object]) -> T:
        """Read one of a round's files. If it is missing, `compute` is called first, and saves it."""
        path = self.folder.round(self._checked(round)) / file.name
        return file.read(self.folder.ensure(path, lambda: compute(self.steps)))

    def train(self, round: int = 0) -> Model:
        """The base model (Eq. 1), or step E: the student of the round before (Eq. 3)."""
        return deepcopy(self.steps.model(self._checked(round)))

    def calibrate(self, round: int = 0) -> Calibration:
        """Step A: the temperature with the lowest ECE on the validation set."""
        return self._read(round, files.CALIBRATION, lambda steps: steps.calibrate(steps.teacher(round)))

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
        first_look = self.first_look()
        passed = first_look.passed[spec.role] if first_look else None
        return Scores.of(outputs, len(self.classes), temperature, "ood_score" in self.outline.replaced, passed)

    def focus(self) -> Focus | None:
        """Where the models look in each image, and which gives its box. None if the run has no regions."""
        if not self.recipe.may_use_regions:
            return None
        saved = (self.folder.round(0) / files.FOCUS.name).exists()
        if not (saved or find_backbone(self.recipe.model, self.info["backbone"]).region_width):
            return None
        return self._read(0, files.FOCUS, lambda steps: steps.models.fit_focus()).focus

    def first_look(self) -> FirstLook | None:
        """Which images of each set the first encoder passed on to the second. None without a second look."""
        if not self.recipe.second_look:
            return None
        return self._read(0, files.FIRST_LOOK, lambda steps: steps.models.look_first())

    def feedback(self, round: int = 0) -> Feedback:
        """The answers that this round's selection uses: a snapshot, so that later ones count from the next round."""
        return self._read(round, files.answers(self.classes), lambda steps: steps.answers(steps.teacher(round)))

    def select(self, round: int = 0) -> Selection:
        """Step C: what this round's model selects for the next student."""
        return self._read(round, files.SELECTION, lambda steps: steps.round(round))

    def targets(self, round: int = 0) -> Targets:
        """Step D: this round's soft labels for the pool."""
        return self.steps.targets(self.steps.round(self._checked(round)))

    # What follows from the steps

    def trained_method(self) -> Method:
        """The method object of a compared method, with its state at the end of training."""
        return self.steps.models.trained_method(self.train(0), self.steps.base_set())

    def relevance(self) -> Relevance | None:
        """A compared method's own score and choice for each pool image. None for a method without such a view."""
        if self.outline.self_training:
            return None
        return self._read(0, files.RELEVANCE, lambda steps: steps.round(0))[0]

    @FromFile
    def _rankings(self) -> dict[int, Ranking]:
        return {}

    def ranking(self, round: int = 0) -> Ranking:
        """The pool's candidates in order of score, for browsing."""
        if round not in self._rankings:
            self._rankings[round] = self.feedback(round).ranking(self.score(round))
        return self._rankings[round]

    def _training_answers(self, round: int) -> Feedback:
        """The answers that the round's models were trained on."""
        if round == 0:
            return Feedback((), self.classes)
        file = files.answers(self.classes, files.TRAINING_ANSWERS)
        return self._read(round, file, lambda steps: steps.teacher(round))

    def held_out(self, round: int = 0, answers: Feedback | None = None, alone: bool = False) -> HeldOut:
        """The held-out scores that an estimate rests on, with the round's answers unless others are given.

        `alone` scores each image without its neighbours. Under the paper's rule, only round 0 on frozen features is
        cross-fitted, since its heads are cheap to train.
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
