"""The steps of self-training, each saved once in a run's folder and read back from there."""

from collections.abc import Sequence
from functools import partial

from odstkit.labels import Feedback, RunLabels
from odstkit.methods.rules import Candidates
from odstkit.runs import round_files as files
from odstkit.runs.models import SavedModels
from odstkit.selftrain import self_train
from odstkit.selftrain.models import ScoreSpec
from odstkit.selftrain.steps import Round, Steps, Teacher
from odstkit.stages import Calibration, Scores, Selection
from odstkit.training import Model, Relevance


class SavedSteps(Steps):
    models: SavedModels

    def __init__(self, models: SavedModels, store: RunLabels) -> None:
        super().__init__(models, store)
        self.folder, self.store = models.folder, store
        self._training_answers = files.answers(self.task.classes, files.TRAINING_ANSWERS)

    def calibrate(self, teacher: Teacher) -> Calibration:
        return self.folder.saved(teacher.round, files.CALIBRATION, partial(super().calibrate, teacher))

    def relevance(self, teacher: Teacher, pool: Scores) -> tuple[Relevance | None, str | None]:
        return self.folder.saved(0, files.RELEVANCE, partial(super().relevance, teacher, pool))

    def answers(self, teacher: Teacher) -> Feedback:
        def snapshot() -> Feedback:
            self.store.remember()
            return Steps.answers(self, teacher)

        return self.folder.saved(teacher.round, files.answers(self.task.classes), snapshot)

    def select(self, candidates: Candidates, answers: Feedback) -> Selection:
        return self.folder.saved(candidates.round, files.SELECTION, partial(super().select, candidates, answers))

    def training_answers(self, previous: Round) -> Feedback:
        make = partial(super().training_answers, previous)
        return self.folder.saved(previous.teacher.round + 1, self._training_answers, make)

    def round(self, number: int) -> Round:
        """A round as far as its selection. Only the steps that are not saved yet are computed."""
        return next(self_train(self, self.teacher(number)))

    def teacher(self, round: int, folds: Sequence[int] | None = None) -> Teacher:
        """A round's models, or only those of some `folds`. Missing ones are trained, after any earlier rounds."""
        specs = [self.models.spec(round, fold) for fold in folds or self.folds]
        if all(self.models.weights(spec).exists() for spec in specs):
            path = self.folder.round(round) / files.TRAINING_ANSWERS
            answers = self._training_answers.read(path) if round else Feedback((), self.task.classes)
            return Teacher(round, [self.models.load(spec) for spec in specs], answers)
        if round == 0:
            return self.train_base(folds)
        previous = self.round(round - 1)
        return self.train_student(previous, self.targets(previous), folds)

    def model(self, round: int, fold: int = 0) -> Model:
        """Load one of a round's models, and train it first if it is missing."""
        spec = self.models.spec(round, fold)
        return self.models.load(spec) if self.models.weights(spec).exists() else self.teacher(round, [fold]).models[0]

    def write_scores(self, spec: ScoreSpec) -> None:
        folds = range(1, 1 + self.models.folds.recipe.folds) if spec.cross_fitted else [0]
        self.models.write_outputs(spec, [self.model(spec.round, fold) for fold in folds])
