"""Which answers a round uses: people's from the store or simulated ones, and never both."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from odstkit.errors import OdstError
from odstkit.labels.feedback import Feedback
from odstkit.labels.sampling import review_order
from odstkit.metrics import OUTLIER
from odstkit.progress import say
from odstkit.stages import ood_labels_needed

if TYPE_CHECKING:
    from odstkit.runs.run import Run


def simulates(run: Run) -> bool:
    return bool(run.recipe.review or run.recipe.ood_labels)


def people(run: Run) -> Feedback:
    """All that the store holds now. For a `+` method, enough outliers among the random draws set the threshold."""
    said = Feedback.of(run.labels.history(), run.task)
    enough = len(said.random_outliers) >= ood_labels_needed(run.recipe.alpha)
    return replace(said, sets_threshold=run.uses_outliers and enough)


def answers_for(run: Run, round: int) -> Feedback:
    """What `round` would use if it began now. Simulated reviews are spread evenly over the rounds."""
    task, recipe = run.task, run.recipe
    if not simulates(run):
        return people(run)
    said = Feedback((), run.classes, simulated=True)
    if run.uses_outliers and recipe.ood_labels:
        assert task.truth is not None
        order = np.random.default_rng([run.seed, 0x00D]).permutation(len(task.pool))
        outliers = order[task.truth[order] == OUTLIER][: recipe.ood_labels]
        said = replace(Feedback.simulate(outliers, "random", task), sets_threshold=True)
    if not (round and recipe.review):
        return said
    said += (earlier := run.feedback(round - 1).only("review"))
    count = (recipe.review - len(earlier)) // max(1, recipe.rounds - round + 1)
    rows = review_order(run.ranking(round - 1), run.select(round - 1), said, count)
    return said + Feedback.simulate(rows, "review", task)


def check_ood_set(run: Run, said: Feedback) -> None:
    """For a `+` method, say where the OOD threshold comes from, and refuse if there is nothing to take it from."""
    if not run.uses_outliers:
        return
    needed, count = ood_labels_needed(run.recipe.alpha), len(said.random_outliers)
    too_few = f"too few for alpha {run.recipe.alpha:g}, which needs {needed:,}."
    if said.sets_threshold:
        whose = "simulated labels" if said.simulated else f"labels in {run.labels.path}"
        say(f"OOD threshold from {count:,} {whose}." + (f" That is {too_few}" if count < needed else ""))
        return
    if run.task.ood_validation is None:
        raise OdstError(
            f"{run.method} needs an OOD-validation set, and {count} labelled outliers are {too_few} "
            "Label more with the OOD labeller, or give --ood-validation."
        )
    if count:
        say(f"{count} OOD labels are {too_few} Using the task's own set.")
    if (own := len(run.task.ood_validation.index[: run.recipe.ood_validation_size])) < needed:
        say(f"The {own} OOD-validation images are {too_few}")


def late_answers(run: Run, round: int) -> int:
    """How many images' verdicts have changed since `round`'s model was trained."""
    if simulates(run):
        return 0
    taught = run.folder.round(round) / "training-labels.json"
    used = Feedback.load(taught, run.classes) if taught.exists() else run.feedback(round)
    return people(run).differences(used)
