"""What a student learns from: labelled images, its teacher's selection, and people's corrections."""

from dataclasses import replace

import numpy as np

from odstkit.data import Images, Task, join
from odstkit.labels import Feedback
from odstkit.stages import Targets
from odstkit.training import Inputs, Recipe, TrainingSet


def learns_outliers(task: Task, recipe: Recipe, ood_threshold: bool) -> bool:
    """Whether students learn the task's OOD-validation set. By default a manifest's serves only the + methods."""
    wanted = "manifest" not in (task.origin or {}) if recipe.learn_outliers is None else recipe.learn_outliers
    return wanted and not ood_threshold and task.ood_validation is not None


def with_teacher(
    inputs: Inputs,
    labelled: Images,
    held_out: np.ndarray,
    targets: Targets,
    selected: np.ndarray,
    answers: Feedback,
    outliers: Images | None,
) -> TrainingSet:
    """A student's training set, without the pool rows `held_out`. `outliers` are negatives from outside the pool."""
    pool = inputs.task.pool
    rows, labels = answers.confirmed
    negatives, excluded = answers.negatives
    usable = ~np.isin(rows, held_out)
    confirmed = replace(pool.subset(rows[usable]), labels=labels[usable], classes=labelled.classes)
    usable = ~np.isin(negatives, held_out)
    known = join([pool.subset(negatives[usable]), *([outliers] if outliers else [])])
    hashes = pool.hashes_at(np.array([row for row, _ in answers.boxes], np.int64)).tolist()
    places = {(content, label): [box] for content, ((_, label), box) in zip(hashes, answers.boxes.items(), strict=True)}
    return replace(
        inputs.training_set(join([labelled, confirmed]), places),
        withheld=np.concatenate([held_out, answers.ood, answers.flagged, answers.rejected, answers.unnamed, rows]),
        negatives=inputs.rows(known, "known negatives") if len(known) else None,
        excluded=np.concatenate([excluded[usable], np.ones((len(outliers or ()), len(answers.classes)), bool)]),
        targets=targets,
        selected=selected[~np.isin(selected, answers.barred_under(targets.scores))],
    )
