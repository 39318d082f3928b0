"""The steps of self-training, each saved once in a run's folder and read back from there."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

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
        self._training_answers = files.answers(self.task.classes, "training-labels.json")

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

    def resume(self, last: int) -> Iterator[Round]:
        """Self-train from the latest round up to `last` whose models are all saved."""
        for round in range(last, -1, -1):
            specs = [self.models.spec(round, fold) for fold in self.folds]
            if all(self.models.weights(spec).exists() for spec in specs):
                path = self.folder.round(round) / self._training_answers.name
                answers = self._training_answers.read(path) if round else Feedback((), self.task.classes)
                return self_train(self, Teacher(round, list(map(self.models.load, specs)), answers))
        return self_train(self)

    def run_until(self, round: int, goal: Path) -> None:
        """Self-train only as far as the step that saves `goal`, a file of `round`."""
        with self.folder.stopping_at(goal):
            for _ in self.resume(round):
                pass

    def model(self, round: int, fold: int = 0) -> Model:
        """Load one of a round's models, and train it first if it is missing."""
        spec = self.models.spec(round, fold)
        if not self.models.weights(spec).exists():
            if round == 0:
                return self.models.fit(spec, self.base_set(fold))
            self.run_until(round, self.models.weights(spec))
        return self.models.load(spec)

    def write_scores(self, spec: ScoreSpec) -> None:
        folds = range(1, 1 + self.models.folds.recipe.folds) if spec.cross_fitted else [0]
        self.models.write_outputs(spec, [self.model(spec.round, fold) for fold in folds])
