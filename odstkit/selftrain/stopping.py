"""Reasons to stop before the last round. `rows` are the rows of metrics.csv so far."""

from typing import Any

from odstkit.labels import AnswerSource
from odstkit.recipe import Recipe
from odstkit.selftrain.training_sets import learns_outliers


def accuracy_fell(rows: list[dict[str, Any]], recipe: Recipe) -> bool:
    """Whether `stop_early` is set and the last round's validation accuracy is below the one before."""
    accuracies = [row["validation_accuracy"] or 0 for row in rows]
    return recipe.stop_early and len(rows) > 1 and accuracies[-1] < accuracies[-2]


def too_weak(rows: list[dict[str, Any]], recipe: Recipe) -> bool:
    """Whether the last round was too weak for the purity rule, and neither reviews nor a quota teach the next."""
    taught = recipe.review or recipe.train_on == "quota"
    return bool(rows and recipe.purity and rows[-1].get("too_weak") and not taught)


def has_extra_labels(source: AnswerSource) -> bool:
    """Whether there are answers or known negatives, which a student learns from and a base model does not."""
    answers, outliers = source.current(), learns_outliers(source.task, source.recipe, source.ood_threshold)
    return bool(outliers or len(answers.confirmed[0]) or len(answers.negatives[0]))
