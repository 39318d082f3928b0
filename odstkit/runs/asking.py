"""Which labels a round uses: people's from the store or simulated ones, and never both."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from odstkit.errors import OdstError
from odstkit.metrics import OUTLIER
from odstkit.progress import say
from odstkit.runs.feedback import JUDGED, Feedback
from odstkit.stages import Ranking, Selection, ood_labels_needed

if TYPE_CHECKING:
    from odstkit.runs.run import Run


def review_order(ranking: Ranking, selection: Selection, seen: np.ndarray, count: int) -> np.ndarray:
    """The `count` unseen rows whose labels help most: those nearest the cut, from either side in turn.

    There the model is least sure. Above the cut an answer removes a mistake, and below it finds a missed image.
    """
    sides: tuple[list[tuple[float, int]], ...] = ([], [])
    reach = count + len(seen)
    for label, (rows, scores) in enumerate(zip(ranking.rows, ranking.scores, strict=True)):
        cut = selection.cut[label]
        place = int(np.searchsorted(scores, cut))
        level = cut if np.isfinite(cut) else max(each[-1] for each in ranking.scores if len(each))
        for side, span in zip(sides, (slice(place, place + reach), slice(max(0, place - reach), place)), strict=True):
            unseen = ~np.isin(rows[span], seen)
            side.extend(zip(np.abs(scores[span][unseen] - level).tolist(), rows[span][unseen].tolist(), strict=True))
    turns = zip_longest(*map(sorted, sides))
    return np.array([entry[1] for pair in turns for entry in pair if entry][:count], np.int64)


def corrections(run: Run, round: int) -> Feedback:
    """Reviews and flags for `round` to use. Simulated reviews are spread evenly over the rounds."""
    recipe = run.recipe
    if not (recipe.review or recipe.ood_labels):
        return Feedback.of(run.labels.labels(*JUDGED), run.task)
    if not (round and recipe.review):
        return Feedback((), run.classes, simulated=True)
    earlier = run.feedback(round - 1).only("review")
    count = (recipe.review - len(earlier)) // max(1, recipe.rounds - round + 1)
    rows = review_order(run.ranking(round - 1), run.select(round - 1), earlier.seen, count)
    return earlier + Feedback.simulate(rows, "review", run.task)


def ood_labels(run: Run) -> Feedback:
    """For a `+` method, outliers among random draws, if there are enough to replace the task's own set."""
    task, recipe, nothing = run.task, run.recipe, Feedback((), run.classes)
    if not run.uses_outliers:
        return nothing
    if recipe.ood_labels:
        assert task.truth is not None
        order = np.random.default_rng([run.seed, 0x00D]).permutation(len(task.pool))
        found = Feedback.simulate(order[task.truth[order] == OUTLIER][: recipe.ood_labels], "random", task)
    else:
        drawn = [] if recipe.review else run.labels.labels("random")
        found = Feedback.of([label for label in drawn if label.answer == "ood"], task)
    needed, own = ood_labels_needed(recipe.alpha), 0 if task.ood_validation is None else len(task.ood_validation)
    count, own = len(found.ood), min(own, recipe.ood_validation_size or own)
    if count >= needed or found.simulated:
        few = f" That is too few for alpha {recipe.alpha:g}, which needs {needed:,}." * (count < needed)
        say(
            f"OOD threshold from {count:,} "
            + ("simulated labels." if found.simulated else f"labels in {run.labels.path}.")
            + few
        )
        return found
    if not own:
        raise OdstError(
            f"{run.method} needs an OOD-validation set, and {count} labelled outliers are too few for alpha "
            f"{recipe.alpha:g}, which needs {needed:,}. Label more with the OOD labeller, or give --ood-validation."
        )
    if count:
        say(
            f"{count} OOD labels are too few for alpha {recipe.alpha:g}, which needs {needed:,}. Using the "
            "task's own set."
        )
    if own < needed:
        say(f"The {own} OOD-validation images are too few for alpha {recipe.alpha:g}, which needs {needed:,}.")
    return nothing


def unused_labels(run: Run) -> list[str]:
    """A warning if people have given labels that came too late for the run's last round."""
    if run.recipe.review or run.recipe.ood_labels:
        return []
    drawn = run.labels.labels("random") if run.uses_outliers else []
    outliers = Feedback.of([label for label in drawn if label.answer == "ood"], run.task)
    usable = corrections(run, 0).labels + outliers.labels * (len(outliers) >= ood_labels_needed(run.recipe.alpha))
    if not (new := set(usable) - set(run.feedback(len(run.metrics) - 1).labels)):
        return []
    return [
        f"{len(new):,} labels came after this run's last round. Raise `rounds`, or use a new --out, to learn from them."
    ]
