"""Judge the images nearest a run's cut, so that the next round learns from them."""

import numpy as np

from odstkit.api.results import RunLike, as_run
from odstkit.figures.galleries import with_boxes
from odstkit.figures.sheets import Tile
from odstkit.labels import Feedback
from odstkit.labels.sampling import disputed_rows, review_order
from odstkit.runs.run import Run
from odstkit.runs.siblings import later_sibling

from .marking import Marking, next_step
from .marks import CHECK, Marks


def superseded(run: Run, round: int) -> str:
    """A warning if a later run or round has taken the place of this one."""
    later = later_sibling(run.path)
    if later:
        return f"This is about {run.path.name}, and {later.name} is newer. Run this cell again for that."
    return f"This is about round {round}, and the run reports round {run.best}." if round != run.best else ""


class Review(Marking):
    """The candidates nearest the cut, whose labels help most. A new run, or a further round, learns from them."""

    drawn, rule = "review", CHECK

    def __init__(self, run: RunLike, round: int | None = None, *, goal: int = 100, page_size: int = 40) -> None:
        self.run, self.goal = as_run(run), goal
        self.round = self.run.best if round is None else round
        self.title = f"Review of {self.run.path.name}, round {self.round},"
        self.goal_reached = f"The goal is reached. {next_step('Run again to learn from these answers.')}"
        self._result = self.run.result(self.round)
        super().__init__(self.run.task, self.run.labels, page_size)

    @property
    def feedback(self) -> Feedback:
        """People's answers so far. Its `confirmed` and `rejected` are pool rows."""
        return Feedback.of(self.store.history(), self.task)

    def _next_rows(self, count: int) -> np.ndarray:
        """The images on which two people disagree, and then those nearest the cut."""
        near_cut = review_order(self.run.ranking(self.round), self.run.select(self.round), self.feedback, count)
        return np.array(list(dict.fromkeys([*disputed_rows(self.store, self.task.pool), *near_cut]))[:count], np.int64)

    def _out_of_date(self) -> str:
        return superseded(self.run, self.round)

    def _show(self, rows: np.ndarray, marks: Marks, notice: str = "", cursor: int | None = None) -> None:
        predicted = self.run.score(self.round).top(rows)[0]
        self._predicted = {row: self.run.classes[label] for row, label in zip(rows.tolist(), predicted, strict=True)}
        self._predicted |= {row: each.label for row, each in disputed_rows(self.store, self.task.pool).items()}
        super()._show(rows[np.argsort(predicted, kind="stable")], marks, notice, cursor)  # Grouped by class.

    def _proposal(self, row: int) -> str:
        return self._predicted[row]

    def _annotated(self, rows: np.ndarray, found: list[Tile]) -> list[Tile]:
        return with_boxes(found, self._result, rows, self._labels(rows))

    def _progress(self) -> tuple[int, int, str]:
        feedback = self.feedback.only("review")
        words = f"Saved: {len(feedback.confirmed[0]):,} confirmed and {len(feedback.negatives[0]):,} rejected."
        return len(feedback.seen), self.goal, words
