"""Where a run's answers come from: people's from the store, or simulated ones from the pool's truth, and never both."""

from dataclasses import dataclass, replace

import numpy as np

from odstkit.data import Images, Task
from odstkit.errors import OdstError
from odstkit.labels.feedback import DRAWN_BY_THE_KIT, Feedback
from odstkit.labels.sampling import review_order
from odstkit.labels.store import LabelStore
from odstkit.metrics import OUTLIER
from odstkit.progress import say
from odstkit.recipe import Recipe
from odstkit.stages import HeldOut, Judged, Scores, Selection, ood_labels_needed


@dataclass(frozen=True)
class AnswerSource:
    task: Task
    recipe: Recipe
    seed: int
    ood_threshold: bool
    """Whether the method is a + method, for which outliers among the random draws set a threshold."""
    store: LabelStore | None = None

    def people(self) -> Feedback:
        """All the answers that the store holds now."""
        answers = Feedback.of(self.store.history() if self.store else (), self.task)
        enough = len(answers.random_outliers) >= ood_labels_needed(self.recipe.alpha)
        return replace(answers, sets_threshold=self.ood_threshold and enough)

    def current(self) -> Feedback:
        """People's answers, or else the simulated OOD labels that every round has."""
        if not self.recipe.simulates:
            return self.people()
        if not (self.ood_threshold and self.recipe.ood_labels):
            return Feedback((), self.task.classes, simulated=True)
        assert self.task.truth is not None
        order = np.random.default_rng([self.seed, 0x00D]).permutation(len(self.task.pool))
        outliers = order[self.task.truth[order] == OUTLIER][: self.recipe.ood_labels]
        return replace(Feedback.simulate(outliers, "random", self.task), sets_threshold=True)

    def after(self, round: int, pool: Scores, selection: Selection, used: Feedback) -> Feedback:
        """The answers that a round's student learns from. Simulated reviews are spread evenly over the rounds."""
        if not self.recipe.review:
            return self.current()
        reviews = used.only("review")
        answers = self.current() + reviews
        count = (self.recipe.review - len(reviews)) // max(1, self.recipe.rounds - round)
        rows = review_order(used.ranking(pool), selection, answers, count)
        return answers + Feedback.simulate(rows, "review", self.task)

    def held_out(self, pool: Scores, known: Scores, images: Images, answers: Feedback) -> HeldOut:
        """Pair held-out scores with what is known of their images. `known` are the scores of the labelled `images`.

        A labelled image that was taken out of the pool is still evidence about the pool. One that a search found counts
        as drawn by its score.
        """
        in_pool = {copy.match for copy in self.task.left_out if copy.set == "pool"}
        rows = np.flatnonzero([id in in_pool for id in images.ids]) if in_pool else np.empty(0, np.int64)
        said = Feedback.about_rows(self.store, images, rows, images.classes).answers if self.store and len(rows) else ()
        drawn = [row for row, answer in said if answer.label.drawn in DRAWN_BY_THE_KIT]
        from_pool = Judged(rows, known.top(rows)[0] == images.labels[rows], np.isin(rows, drawn))
        return HeldOut(pool, known, images.labels, answers.judged(pool), from_pool)

    def outliers(self, pool: Scores, given: Scores | None, answers: Feedback) -> Scores | None:
        """The OOD-validation set's scores: of the labelled random draws if there are enough, else of the task's set."""
        if len(answers.ood):
            return pool.subset(answers.ood)
        if given is None:
            return None
        return given.subset(np.random.default_rng(self.seed).permutation(len(given))[: self.recipe.ood_validation_size])

    def check_ood_set(self, answers: Feedback) -> None:
        """For a + method, say where the OOD threshold comes from, and refuse if there is nothing to take it from."""
        if not self.ood_threshold:
            return
        needed, count = ood_labels_needed(self.recipe.alpha), len(answers.random_outliers)
        too_few = f"too few for alpha {self.recipe.alpha:g}, which needs {needed:,}."
        if answers.sets_threshold:
            whose = "simulated labels" if answers.simulated or not self.store else f"labels in {self.store.path}"
            return say(f"OOD threshold from {count:,} {whose}." + (f" That is {too_few}" if count < needed else ""))
        if self.task.ood_validation is None:
            raise OdstError(
                f"A + method needs an OOD-validation set, and {count} labelled outliers are {too_few} "
                "Label more with the OOD labeller, or give --ood-validation."
            )
        if count:
            say(f"{count} OOD labels are {too_few} Using the task's own set.")
        own = len(self.task.ood_validation.index[: self.recipe.ood_validation_size])
        if own < needed:
            say(f"The {own} OOD-validation images are {too_few}")
