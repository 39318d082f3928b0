"""Label an OOD-validation set, as in appendix B.6 of the paper."""

from pathlib import Path

import numpy as np

from odstkit.api.training import label_store
from odstkit.data import Task
from odstkit.labels import LabelStore, Project
from odstkit.labels.sampling import RandomDraws
from odstkit.recipe import resolve
from odstkit.runs.run import Run
from odstkit.stages import ood_labels_needed

from .marking import Marking, next_step
from .marks import RANDOM


class OodLabeller(Marking):
    """Pool images drawn at random, with no model's score in sight. Mark the few relevant ones, and confirm the page."""

    drawn, rule = "random", RANDOM
    title = "Random pool images"

    def __init__(
        self,
        source: Task | Run,
        *,
        alpha: float | None = None,
        page_size: int = 100,
        single: bool = False,
        labels: str | Path | None = None,
        seed: int = 0,
    ) -> None:
        """A run gives its task, alpha and label store. Two people who label at once should use different seeds."""
        task = source.task if isinstance(source, Run) else source
        if labels:
            store = LabelStore(labels, Project.of(task))
        else:
            store = source.labels if isinstance(source, Run) else label_store(task)
        recipe = source.info["recipe"] if isinstance(source, Run) else task.defaults
        self.alpha = resolve(recipe, {} if alpha is None else {"alpha": alpha}).alpha
        self.needed = ood_labels_needed(self.alpha)
        self._draws = RandomDraws(task.pool, store, seed)
        self.goal_reached = f"That is enough labels. {next_step('Run the cells below to use them.')}"
        self._scores = source.score(source.best) if isinstance(source, Run) and len(source.metrics) else None
        super().__init__(task, store, page_size, single)

    @property
    def counts(self) -> dict[str, int]:
        """The saved answers, by kind."""
        return self._draws.counts()

    @property
    def enough(self) -> bool:
        return self.counts["ood"] >= self.needed

    def undo(self) -> None:
        self._draws.rewind()
        super().undo()

    def _next_rows(self, count: int) -> np.ndarray:
        return self._draws.next(count)

    def _likeliest(self, row: int) -> str | None:
        """The run's likeliest class. It shows only once the image is marked, so it cannot sway what is relevant."""
        if self._scores is None:
            return super()._likeliest(row)
        return self.task.classes[self._scores.top(np.array([row]))[0][0]]

    def _progress(self) -> tuple[int, int, str]:
        counts = self.counts
        goal = "enough for" if counts["ood"] >= self.needed else f"of the {self.needed:,} needed for"
        outliers = f"{counts['ood']:,} out-of-distribution, {goal} alpha {self.alpha:g}"
        words = f"Saved: {outliers}; {counts['relevant']:,} relevant; {counts['unsure']:,} unsure."
        return counts["ood"], self.needed, words
